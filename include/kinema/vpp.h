// Video Prediction Policy: vpp::Foresight, vpp::Planner, vpp::Policy and trainers::VppRecipe.
#pragma once

#include "trainers.h"
#include "trainers/vpp/recipe.h"
