// kinema::engine: tensors, autograd, ops, layers, the optimiser, and files of weights.
#pragma once

#include "engine/autograd/autograd.h"
#include "engine/autograd/record.h"
#include "engine/core/own_kernel.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/nn/attention.h"
#include "engine/nn/codebook.h"
#include "engine/nn/group_norm.h"
#include "engine/nn/layers.h"
#include "engine/ops/ops.h"
#include "engine/optim/adamw.h"
#include "engine/optim/schedule.h"
#include "kernels.h"
