// Configuration. Each key is declared once, bound to the variable that holds its default; files, overrides, flags and
// checkpoints are all lists of assignments to those keys.
#pragma once

#include <algorithm>
#include <deque>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>

#include "engine/io/object.h"

namespace kinema::trainers {

/// `given` is by a configuration, a preset or table.key=value.
enum class Source { given, flag, checkpoint };

struct Assignment {
  std::string key;               ///< "table.key"
  io::Object value;              ///< text is parsed as the key's type
  std::string origin;            ///< for messages: "run.toml line 14", "--lr"
  std::filesystem::path folder;  ///< where else a relative path may lead from
  Source source = Source::given;
};

using Assignments = std::vector<Assignment>;

/// The keys of a TOML file, in its order.
Assignments read_toml(const std::filesystem::path& path);

/// From "table.key=value".
Assignment parse_override(std::string_view text, std::string origin = "the command line");

/// The last assignment to `key`, or null.
const Assignment* find_assignment(const Assignments& assignments, std::string_view key);

/// Those whose keys begin with one of `starts`.
Assignments only(Assignments assignments, const std::vector<std::string>& starts);
void append(Assignments& assignments, const Assignments& later);

class Settings {
 public:
  class Key {
   public:
    /// Bounds on a number, or on each number of a list.
    Key& at_least(double low) { return low_ = low, *this; }
    Key& above(double low) { return low_ = low, excludes_low_ = true, *this; }
    Key& below(double high) { return high_ = high, *this; }
    Key& length(int count) { return length_ = count, *this; }

   private:
    friend class Settings;
    void check(double value) const;
    Dims checked_dims(const io::Object& list) const;

    std::string name_, help_, origin_;
    Source source_ = Source::given;
    std::function<io::Object()> get_;
    std::function<void(const Assignment&)> set_;
    double low_ = -std::numeric_limits<double>::infinity(), high_ = std::numeric_limits<double>::infinity();
    bool excludes_low_ = false;
    int length_ = 0;
  };

  Settings() = default;
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  Key& add(const std::string& name, bool& variable, std::string help);
  /// Unset is written "auto".
  Key& add(const std::string& name, std::optional<bool>& variable, std::string help);
  Key& add(const std::string& name, int64_t& variable, std::string help);
  Key& add(const std::string& name, double& variable, std::string help);
  Key& add(const std::string& name, std::string& variable, std::string help);
  /// Made absolute, from the working folder or, if nothing is there, from the folder of the file that names it.
  Key& add(const std::string& name, std::filesystem::path& variable, std::string help);
  Key& add(const std::string& name, Dims& variable, std::string help);
  Key& add(const std::string& name, std::vector<Dims>& variable, std::string help);
  Key& add(const std::string& name, std::vector<double>& variable, std::string help);
  Key& add(const std::string& name, std::vector<std::string>& variable, std::string help);

  /// `choices` name the enumeration's values, in order.
  template <class Enum>
  Key& add_choice(const std::string& name, Enum& variable, std::vector<std::string> choices, const std::string& help) {
    return add_indexed(
        name, [&] { return static_cast<size_t>(variable); }, [&](size_t i) { variable = static_cast<Enum>(i); },
        std::move(choices), help);
  }

  /// An unknown key or an unfit value is an error that says where it came from.
  void apply(const Assignments& assignments);

  bool has(std::string_view name) const { return find(name) != nullptr; }
  io::Object value(std::string_view name) const;
  /// For messages: where the key was last set. Empty if it has its default.
  const std::string& origin(std::string_view name) const;
  bool is_set(std::string_view name) const { return !origin(name).empty(); }
  bool is_set_by(Source source, std::string_view name) const { return is_set(name) && find(name)->source_ == source; }
  /// By the user now, not by a checkpoint.
  bool is_given(std::string_view name) const { return is_set(name) && !is_set_by(Source::checkpoint, name); }

  /// Every key's value now.
  Assignments values() const;
  /// The same as a TOML file, with each key's help.
  std::string to_toml() const;

 private:
  Key& declare(const std::string& name, std::string help, std::function<io::Object()> get);
  Key& add_indexed(const std::string& name, std::function<size_t()> get, std::function<void(size_t)> set,
                   std::vector<std::string> choices, const std::string& help);
  const Key* find(std::string_view name) const;
  std::string unknown_key_message(const Assignment& assignment) const;

  std::deque<Key> keys_;
};

/// As TOML writes it.
std::string to_toml(const io::Object& value);

}  // namespace kinema::trainers
