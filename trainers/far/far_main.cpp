#include "trainers/far/recipe.h"
#include "trainers/far/replay.h"

using namespace kinema::trainers;

int main(int argc, char** argv) { return run_program(with_replay(far_program(), replay_far), argc, argv); }
