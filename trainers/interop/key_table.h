// The authors' names for settings and ours, as one table that serves both ways.
#pragma once

#include "trainers/core/settings.h"

namespace kinema::trainers {

class KeyTable {
 public:
  /// Theirs may be a path, as in "model.optimizer.betas". One that ends in '.' or '=' stands for all that start so, in
  /// `ours` and `renamed`.
  struct Row {
    Row(const char* both) : theirs(both), ours(both) {}
    Row(std::string their_name, std::string our_name) : theirs(std::move(their_name)), ours(std::move(our_name)) {}

    std::string theirs, ours;
  };

  KeyTable(std::initializer_list<Row> all) : rows(all) {}

  /// With our keys in that table.
  KeyTable in(const std::string& table) const;

  /// Empty if there is none.
  std::string ours(std::string_view theirs) const;
  std::vector<std::string> their_names() const;
  /// Keys that are not in the table stay as they are. The others follow `prefix`.
  Assignments renamed(Assignments theirs, const std::string& prefix = "") const;

  /// From their nested mappings. A missing one is an error.
  Assignments read(const io::Object& tree, const std::string& origin) const;
  /// The same for those that are there, and are not None.
  Assignments read_present(const io::Object& tree, const std::string& origin) const;
  /// The inverse, with lists as tuples.
  io::Object write(const Settings& settings, io::Object tree = io::Object::dict()) const;

  std::vector<Row> rows;
};

/// Settings under our own keys, as an export keeps those that the authors' file has no place for. And back.
io::Object dict_of(const Assignments& settings);
Assignments settings_in(const io::Object& dict, const std::string& origin);

}  // namespace kinema::trainers
