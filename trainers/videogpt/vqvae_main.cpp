#include "trainers/videogpt/replay.h"
#include "trainers/videogpt/vqvae_recipe.h"

using namespace kinema::trainers;

int main(int argc, char** argv) { return run_program(with_replay(vqvae_program(), replay_videogpt), argc, argv); }
