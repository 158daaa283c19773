// kinema::data: data sets, video among them, and the loader.
#pragma once

#include "data/dataset.h"
#include "data/loader.h"
#include "data/video_dataset.h"
#include "engine.h"
