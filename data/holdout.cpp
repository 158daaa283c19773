#include "data/holdout.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "data/tsv.h"
#include "kernels/common/philox.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using NameSet = std::set<std::string>;

constexpr const char* kFormat1Rule = "that of checkpoint format 1";
constexpr std::pair<const char*, Names Partition::*> kLists[] = {{"class", &Partition::classes},
                                                                 {"test", &Partition::test},
                                                                 {"validation", &Partition::validation},
                                                                 {"train", &Partition::train}};

NameSet set_of(const Names& names) { return {names.begin(), names.end()}; }

Names among(Names names, const Names& others) {
  std::erase_if(names, [known = set_of(others)](const std::string& name) { return !known.contains(name); });
  return names;
}

Names without(Names names, const Names& others) {
  std::erase_if(names, [known = set_of(others)](const std::string& name) { return known.contains(name); });
  return names;
}

Names joined(Names names, const Names& more) {
  names.insert(names.end(), more.begin(), more.end());
  return names;
}

std::string first_of(const Names& names) {
  return concat(names[0], names.size() > 1 ? concat(" and ", names.size() - 1, " more") : "");
}

bool is_same_place(const std::string& a, const std::string& b) {
  std::error_code absent;
  return a == b || fs::equivalent(a, b, absent);
}

Names names_of(const Items& items, const NameSet& recordings) {
  Names names = items.names;
  std::erase_if(names, [&](const std::string& name) { return !recordings.contains(items.recording_of(name)); });
  return names;
}

/// What the data and the user say.
Partition as_asked(const Items& items) {
  if (items.patterns.empty()) return items.own;
  const NameIndex find(items.names);
  NameSet recordings;
  for (const std::string& pattern : items.patterns) {
    const Names found = find(pattern);
    require(!found.empty(), "data.held_out: \"", pattern, "\" matches nothing in ",
            items.source.empty() ? "the data" : items.source, "; give a name such as \"",
            fs::path(items.names.at(0)).stem(), "\" or a glob, or leave data.held_out empty");
    for (const std::string& name : found) recordings.insert(items.recording_of(name));
  }
  Partition partition{items.own.train, items.own.validation, {}, items.own.classes};
  partition.hold_out(names_of(items, recordings));
  return partition;
}

/// Of the recordings of `pool`, or none if training would be left without a long enough one.
Names a_tenth(const Items& items, const Names& pool, const Partition& earlier) {
  const NameSet was_trained_on = set_of(earlier.train), was_held_out = set_of(earlier.held_out());
  std::map<std::tuple<bool, bool, uint32_t, std::string>, std::string> ranked;
  for (const std::string& name : pool) {
    const std::string recording = items.recording_of(name);
    if (items.may_hold_out(name))
      ranked.emplace(
          std::tuple(was_trained_on.contains(name), !was_held_out.contains(name), holdout_rank(recording), recording),
          name);
  }
  Names order;
  for (const auto& [rank, name] : ranked) order.push_back(name);
  if (order.size() < 2) return {};

  const auto is_unseen = [&](const std::string& name) { return !was_trained_on.contains(name); };
  const int64_t tenth = std::max<int64_t>((std::ssize(order) + 5) / 10, 1),
                unseen = std::ranges::count_if(order, is_unseen);
  Names chosen(order.begin(), order.begin() + (unseen > 0 ? std::min(tenth, unseen) : tenth));
  if (std::ranges::none_of(chosen, items.is_long_enough)) {
    if (const auto spare = std::ranges::find_if(order, items.is_long_enough); spare != order.end())
      chosen.push_back(*spare);
  }
  NameSet recordings;
  for (const std::string& name : chosen) recordings.insert(items.recording_of(name));
  const Names held_out = names_of(items, recordings);
  return std::ranges::any_of(without(pool, held_out), items.is_long_enough) ? held_out : Names();
}

}  // namespace

const Names& Partition::of(Split split) const {
  if (split == Split::train || (split == Split::all && test.empty() && validation.empty())) return train;
  return test.empty() || (split == Split::validation && !validation.empty()) ? validation : test;
}

Names Partition::held_out() const { return joined(validation, test); }

void Partition::hold_out(const Names& names) {
  train = without(train, names);
  validation = without(validation, names);
  test = joined(without(test, names), names);
}

std::optional<Split> split_in_name(const std::string& name) {
  for (std::string folder : fs::path(name).parent_path()) {
    std::ranges::transform(folder, folder.begin(), [](unsigned char c) { return std::tolower(c); });
    if (folder == "train" || folder == "training") return Split::train;
    if (folder == "val" || folder == "valid" || folder == "validation") return Split::validation;
    if (folder == "test") return Split::test;
  }
  return std::nullopt;
}

Partition split_by_folders(const Names& names) {
  Partition partition;
  Names others;
  for (const std::string& name : names) {
    const std::optional<Split> split = split_in_name(name);
    (!split                  ? others
     : split == Split::train ? partition.train
     : split == Split::test  ? partition.test
                             : partition.validation)
        .push_back(name);
  }
  if (partition.train.empty()) partition.train = others;
  return partition.train.empty() || partition.held_out().empty() ? Partition{names} : partition;
}

NameIndex::NameIndex(const Names& names) {
  for (const std::string& name : names) {
    const fs::path path = name;
    for (const std::string& alias : NameSet{name, Items::without_extension(name), path.filename(), path.stem()})
      names_.emplace(alias, name);
  }
}

Names NameIndex::operator()(const std::string& pattern) const {
  const bool is_name = names_.contains(pattern);  // even if it has brackets
  Names found;
  for (auto [entry, end] = is_name ? names_.equal_range(pattern) : std::pair(names_.begin(), names_.end());
       entry != end; ++entry) {
    if (is_name || ::fnmatch(pattern.c_str(), entry->first.c_str(), 0) == 0) found.push_back(entry->second);
  }
  return found;
}

std::string Items::without_extension(const std::string& name) { return fs::path(name).replace_extension(); }

uint32_t holdout_rank(const std::string& recording) {
  return kernels::make_philox(0, 0, kernels::hash_name(recording))(0).word[0];
}

const Partition& Holdout::settle(const Items& items) {
  if (settled_) return settled_->partition;
  std::optional<Partition> partition = recalled(items);
  if (!partition) partition = chosen(items);
  if (partition->test.empty()) partition->test.swap(partition->validation);
  if (partition->cut == 0) partition->train = without(partition->train, partition->held_out());
  require(!options.trains || items.patterns.empty() || items.own.train.empty() || !partition->train.empty(),
          "data.held_out leaves nothing to train on");
  return settled_.emplace(Record{items.source, items.rule, items.patterns, std::move(*partition)}).partition;
}

std::optional<Partition> Holdout::recalled(const Items& items) const {
  if (!past_ || options.accepts_changes || past_->patterns != items.patterns) return std::nullopt;
  const bool has_moved = !is_same_place(past_->source, items.source);
  if (past_->rule == kFormat1Rule) {
    if (has_moved && !items.own.held_out().empty()) return std::nullopt;
    const Partition derived = items.format_1_split ? items.format_1_split() : items.own;
    return has_moved && derived.held_out().empty() ? std::nullopt : std::optional(derived);
  }
  if (past_->rule != items.rule) return std::nullopt;

  Partition kept = past_->partition;
  const Names held_out = kept.held_out(), gone = without(held_out, items.names);
  if (has_moved && among(held_out.empty() ? kept.train : held_out, items.names).empty()) return std::nullopt;
  if (!gone.empty()) {
    const std::string problem = concat(items.source, " lacks ", first_of(gone), ", which this run holds out");
    require(has_moved, problem, ". Restore the data, or set accept.data=true to split it again");
    options.on_note("warning: " + problem);
  }

  const Names added = without(items.names, joined(kept.train, held_out));
  const Names joining = options.trains && !added.empty() ? among(added, as_asked(items).train) : Names();
  if (!joining.empty()) options.on_note(concat("the training split gains ", first_of(joining)));
  kept.train = joined(kept.train, joining);
  for (Names* names : {&kept.train, &kept.validation, &kept.test}) *names = among(items.names, *names);
  return kept;
}

Partition Holdout::chosen(const Items& items) const {
  const Partition earlier = past_ ? past_->partition : Partition();
  Partition partition = as_asked(items);
  if (partition.held_out().empty()) partition.hold_out(a_tenth(items, partition.train, earlier));
  if (!partition.classes.empty() && without(partition.classes, earlier.classes).empty())
    partition.classes = earlier.classes;
  if (const Names seen = among(partition.held_out(), without(earlier.train, earlier.held_out()));
      !seen.empty() && is_same_place(past_->source, items.source))
    options.on_note(concat("warning: these weights were trained on ", first_of(seen), ", which is now held out"));
  return partition;
}

std::string Holdout::record() const { return settled_ ? table_of(*settled_) : past_ ? table_of(*past_) : ""; }

std::string Holdout::table_of(const Record& record) {
  const Partition& partition = record.partition;
  std::string text = tsv_row({"source", record.source}) + tsv_row({"rule", record.rule});
  for (const std::string& pattern : record.patterns) text += tsv_row({"pattern", pattern});
  if (partition.cut > 0) text += tsv_row({"cut", concat(partition.cut)});
  for (const auto& [role, list] : kLists) {
    for (const std::string& name : partition.*list) text += tsv_row({role, name});
  }
  return text;
}

std::string Holdout::format_1_record(const std::string& source, const Names& patterns) {
  return table_of({source, kFormat1Rule, patterns});
}

void Holdout::recall(const std::string& record) {
  if (record.empty()) return;
  Record& past = past_.emplace();
  for (const std::vector<std::string>& row : tsv_rows(record)) {
    require(row.size() == 2, "the record of the split is damaged");
    const std::string &role = row[0], &value = row[1];
    if (role == "source") past.source = value;
    if (role == "rule") past.rule = value;
    if (role == "pattern") past.patterns.push_back(value);
    if (role == "cut") past.partition.cut = std::atoll(value.c_str());
    for (const auto& [name, list] : kLists) {
      if (role == name) (past.partition.*list).push_back(value);
    }
  }
}

}  // namespace kinema::data
