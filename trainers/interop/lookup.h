// Finding things as the authors' scripts name them.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "engine/io/object.h"

namespace kinema::trainers {

/// In nested mappings, by a path such as "model.optimizer.betas".
std::optional<io::Object> find_path(const io::Object& tree, std::string_view path);
io::Object with_path(io::Object tree, std::string_view path, const io::Object& value);

/// A weight's name after each rule in turn has replaced the first part that it matches.
std::string respelled(std::string name, std::span<const std::pair<std::string_view, std::string_view>> rules);

/// How many of PREFIX0., PREFIX1., ... have weights.
int64_t count_layers(const StateDict& weights, const std::string& prefix);

/// A file that `referrer` names from wherever a script ran: the working folder, or else the nearest folder above
/// `referrer` that has it. If none does, it is `named` again.
std::filesystem::path find_above(const std::filesystem::path& named, const std::filesystem::path& referrer);

}  // namespace kinema::trainers
