#include "trainers/vpp/recipe.h"
#include "trainers/vpp/replay.h"

using namespace kinema::trainers;

int main(int argc, char** argv) { return run_program(with_replay(vpp_program(), replay_vpp), argc, argv); }
