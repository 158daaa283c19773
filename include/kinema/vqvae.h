// VideoGPT's VQ-VAE: videogpt::Vqvae and trainers::VqvaeRecipe.
#pragma once

#include "trainers.h"
#include "trainers/videogpt/vqvae_recipe.h"
