// FAR's YAML option files, and the command line of its train_dcae.py.
#pragma once

#include "trainers/core/settings.h"

namespace kinema::trainers {

/// With the keys of the model file that it names. An option that has no effect is reported.
Assignments read_far_options(const std::filesystem::path& file);

/// Turns `-opt FILE` and its two companions into `train FILE --out experiments/NAME --resume`, starting from the
/// authors' checkpoint that their script would resume. Of other command lines, only path.pretrain_network is added.
std::vector<std::string> translate_far_command_line(std::vector<std::string> words);

/// Our key for one of FAR's that is copied as it is, such as models.disc_weight; otherwise empty.
std::string key_for_far_option(std::string_view option);
/// schedule.shape, for their lr_scheduler.
const char* shape_of_far_schedule(const io::Object& name);
/// What their code does unless an option says otherwise, where our defaults differ.
Assignments far_defaults();

}  // namespace kinema::trainers
