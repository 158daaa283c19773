// kinema::engine's further ops, which ordinary PyTorch code has. They have a header of their own since their names are
// common.
#pragma once

#include "engine/ops/algebra.h"
#include "engine/ops/criteria.h"
#include "engine/ops/draws.h"
#include "engine/ops/gather.h"
#include "engine/ops/general_conv.h"
#include "engine/ops/general_norm.h"
#include "engine/ops/interpolate.h"
#include "engine/ops/masked_attention.h"
#include "engine/ops/math.h"
#include "engine/ops/ops.h"
#include "engine/ops/order.h"
#include "engine/ops/patches.h"
#include "engine/ops/pool.h"
#include "engine/ops/rearrange.h"
#include "engine/ops/recurrent.h"
#include "engine/ops/select.h"
#include "engine/ops/statistics.h"
