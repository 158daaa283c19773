#include "trainers/genmo/recipe.h"
#include "trainers/genmo/replay.h"

using namespace kinema::trainers;

int main(int argc, char** argv) { return run_program(with_replay(genmo_program(), replay_genmo), argc, argv); }
