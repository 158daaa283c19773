// DC-AE: dcae::Autoencoder, dcae::Loss and trainers::DcaeRecipe.
#pragma once

#include "trainers.h"
#include "trainers/dcae/recipe.h"
