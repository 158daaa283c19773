// kinema::models: the two autoencoders, as layers for a model of your own.
#pragma once

#include "engine.h"
#include "models/dcae/autoencoder.h"
#include "models/videogpt/vqvae.h"
