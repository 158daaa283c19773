// EgoAllo: egoallo::Denoiser, egoallo::Loss, egoallo::sample and trainers::EgoAlloRecipe.
#pragma once

#include "trainers.h"
#include "trainers/egoallo/recipe.h"
