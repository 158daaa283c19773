// VideoGPT's prior: videogpt::Prior and trainers::PriorRecipe.
#pragma once

#include "trainers.h"
#include "trainers/videogpt/prior_recipe.h"
