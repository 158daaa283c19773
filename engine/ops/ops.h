// The ops that the shipped models are made of. <kinema/ops.h> has the rest.
#pragma once

#include "engine/ops/attention.h"
#include "engine/ops/choose.h"
#include "engine/ops/conv.h"
#include "engine/ops/dropout.h"
#include "engine/ops/index.h"
#include "engine/ops/loss.h"
#include "engine/ops/matmul.h"
#include "engine/ops/norm.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
