// GENMO: genmo::Network, genmo::Objective, genmo::estimate and trainers::GenmoRecipe.
#pragma once

#include "trainers.h"
#include "trainers/genmo/recipe.h"
