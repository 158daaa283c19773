// The one rule for which items are held out of training. They are chosen once, by name, and a run keeps the names.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace kinema::data {

using Names = std::vector<std::string>;

struct Partition {
  Names train, validation, test;
  Names classes;    ///< in the order of their labels
  int64_t cut = 0;  ///< of a lone video, which is in both splits: the first frame that is held out

  /// Split::all is the test split, or without one the training split.
  const Names& of(Split split) const;
  Names held_out() const;
  /// Moves items to the test split.
  void hold_out(const Names& names);
};

/// From the first folder in an item's name that is train/ or training/, val/, valid/ or validation/, or test/.
std::optional<Split> split_in_name(const std::string& name);
/// As those folders say. An item outside them is for training, unless there is a training folder. If that leaves
/// nothing to hold out or to train on, the folders mean nothing.
Partition split_by_folders(const Names& names);

/// Finds items by a name or a glob, for the whole name or its last part, with or without the extension.
class NameIndex {
 public:
  explicit NameIndex(const Names& names);
  Names operator()(const std::string& pattern) const;

 private:
  std::multimap<std::string, std::string> names_;
};

/// The data as it is now.
struct Items {
  std::string source;  ///< its path, if it has one
  Names names;
  Partition own;     ///< by its folders or its lists; all for training, if it has none
  Names patterns;    ///< the user's choice of test items, in place of its own
  std::string rule;  ///< any other settings that `own` follows from
  /// Without patterns or a split of its own, a tenth of the items that pass this is held out.
  std::function<bool(const std::string&)> may_hold_out = [](const std::string&) { return true; };
  /// If none of that tenth is long enough to be scored, one that is joins it.
  std::function<bool(const std::string&)> is_long_enough = [](const std::string&) { return true; };
  /// Items with one recording, such as a clip and its mirror image, stay together. By default it is the name without
  /// its extension.
  std::function<std::string(const std::string&)> recording_of = without_extension;
  /// What a run of checkpoint format 1, which stored no names, held out. By default that is `own`.
  std::function<Partition()> format_1_split;

  /// What the patterns match, with the rest of each recording.
  Names matching() const;
  static std::string without_extension(const std::string& name);
};

/// Orders recordings for holding out, by a hash of their names, so that adding some moves few others.
uint32_t holdout_rank(const std::string& recording);

class Holdout {
 public:
  struct Options {
    bool trains = false;           ///< items that were added to the data join the training split
    bool accepts_changes = false;  ///< choose again, from items that were never trained on if there are any
    std::function<void(const std::string&)> on_note = [](const std::string&) {};
    bool resumes = false;  ///< training goes on from the recalled run, so the loss of a held-out item is an error
  } options;

  /// Takes up the `record` of an earlier run.
  void recall(const std::string& record);
  /// The first call decides. A resumed run keeps the recalled split wherever its data now is. A new run does so only in
  /// the same place, and elsewhere prefers the items that were held out.
  const Partition& settle(const Items& items);
  /// For scoring data that is given in place of the run's: its own split, or the recalled one if it is a copy.
  Partition of_other_data(const Items& items) const;

  /// Null before `settle`.
  const Partition* partition() const { return settled_ ? &settled_->partition : nullptr; }
  bool has_validation() const { return settled_ && !settled_->partition.validation.empty(); }
  /// The recalled ones, for labelling other data.
  Names known_classes() const { return past_ ? past_->partition.classes : Names(); }

  /// Of the items in the recalled split.
  Names known_names() const;

  /// What was settled or else recalled, as a table of names.
  std::string record() const;
  /// Stands for what a checkpoint of format 1 lacks.
  static std::string format_1_record(const std::string& source, const Names& patterns);

 private:
  struct Record {
    std::string source, rule;
    Names patterns;
    Partition partition;
  };

  static std::string table_of(const Record& record);
  std::optional<Partition> recalled(const Items& items) const;
  Partition chosen(const Items& items) const;
  Partition earlier(const Items& items) const;

  std::optional<Record> past_, settled_;
};

}  // namespace kinema::data
