#include "trainers/egoallo/recipe.h"
#include "trainers/egoallo/replay.h"

using namespace kinema::trainers;

int main(int argc, char** argv) { return run_program(with_replay(egoallo_program(), replay_egoallo), argc, argv); }
