#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/replay.h"

using namespace kinema::trainers;

int main(int argc, char** argv) { return run_program(with_replay(videogpt_program(), replay_videogpt), argc, argv); }
