// FAR: far::Network, far::Loss, far::Sampler, far::Rollout and trainers::FarRecipe.
#pragma once

#include "trainers.h"
#include "trainers/far/recipe.h"
