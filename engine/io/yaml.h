// YAML, as PyYAML and OmegaConf write and read it.
#pragma once

#include <filesystem>
#include <map>

#include "engine/io/object.h"

namespace kinema::io {

/// The file's one document, with its anchors and `<<` merges expanded. `yes`, `no`, `on` and `off` are booleans, and
/// `1e-4` is a number. Nothing is executed: `!!python/tuple` makes a tuple, and any other tag that is not YAML's own
/// makes an inert instance, whose state is a tagged mapping and whose arguments are a tagged sequence or scalar.
Object read_yaml(const std::filesystem::path& path);
/// For messages: the line of each key that the file spells out, by its path, such as "train.optim_g.lr".
std::map<std::string, int64_t> yaml_key_lines(const std::filesystem::path& path);

/// Replaces OmegaConf's `${a.b}` in each string by the value at that path from the root. A string that is nothing but a
/// reference takes the value's type.
Object resolve_references(const Object& root);
/// The same for one part of the tree, whatever the rest holds.
Object resolve_references(const Object& root, const Object& part);

}  // namespace kinema::io
