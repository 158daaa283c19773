// kinema::trainers: the training loop and its command line, for a recipe of your own; and trained models.
#pragma once

#include "data.h"
#include "trainers/core/artefacts.h"
#include "trainers/registry.h"
#include "trainers/vpp/policy.h"
