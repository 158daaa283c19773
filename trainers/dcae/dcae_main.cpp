#include "trainers/dcae/recipe.h"
#include "trainers/dcae/replay.h"

using namespace kinema::trainers;

int main(int argc, char** argv) { return run_program(with_replay(dcae_program(), replay_dcae), argc, argv); }
