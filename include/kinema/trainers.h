// kinema::trainers: the training loop and its command line, for a recipe of your own; and a trained robot policy.
#pragma once

#include "data.h"
#include "trainers/core/program.h"
#include "trainers/vpp/policy.h"
