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
constexpr const char* kSplitAgain = "set accept.data=true to split it again";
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
  for (const std::string& pattern : items.patterns) {
    require(!find(pattern).empty(), "data.held_out: \"", pattern, "\" matches nothing in ",
            items.source.empty() ? "the data" : items.source, "; give a name such as \"",
            fs::path(items.names.at(0)).stem(), "\" or a glob, or leave data.held_out empty");
  }
  Partition partition{items.own.train, items.own.validation, {}, items.own.classes};
  partition.hold_out(items.matching());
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

Names Items::matching() const {
  NameSet recordings;
  for (const NameIndex find(names); const std::string& pattern : patterns) {
    for (const std::string& name : find(pattern)) recordings.insert(recording_of(name));
  }
  return names_of(*this, recordings);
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
  if (const Names both = among(partition->held_out(), partition->train); partition->cut == 0 && !both.empty())
    options.on_note(concat("warning: this run trains on ", first_of(both), ", which it also holds out"));
  require(!options.trains || items.patterns.empty() || items.own.train.empty() || !partition->train.empty(),
          "data.held_out leaves nothing to train on");
  return settled_.emplace(Record{items.source, items.rule, items.patterns, std::move(*partition)}).partition;
}

Partition Holdout::of_other_data(const Items& items) const {
  if (!past_ || is_same_place(past_->source, items.source)) return items.own;
  Partition stored = earlier(items);
  const Names& scored = items.own.of(Split::all);
  const bool is_copy = items.names.size() > 1 && !stored.held_out().empty() &&
                       set_of(joined(stored.train, stored.held_out())) == set_of(items.names);
  if (is_copy && set_of(scored) != set_of(stored.of(Split::all))) {
    options.on_note(concat(items.source, " has the names of this run's data, so only what the run held out is used"));
    return stored;
  }
  if (const Names seen = among(scored, stored.train); !seen.empty())
    options.on_note(concat("warning: this run was trained on items with the names of ", seen.size(), " of the ",
                           scored.size(), " that are used, such as ", seen[0]));
  return items.own;
}

/// The recalled split, in which a recording that has been converted has its new name.
Partition Holdout::earlier(const Items& items) const {
  if (!past_) return {};
  Partition partition = past_->partition;
  std::map<std::string, std::string> newcomers;
  for (const std::string& name : without(items.names, joined(partition.train, partition.held_out())))
    newcomers.emplace(items.recording_of(name), name);
  const NameSet present = set_of(items.names);
  for (Names* names : {&partition.train, &partition.validation, &partition.test}) {
    for (std::string& name : *names) {
      const auto newcomer = present.contains(name) ? newcomers.end() : newcomers.find(items.recording_of(name));
      if (newcomer != newcomers.end()) name = newcomer->second;
    }
  }
  return partition;
}

std::optional<Partition> Holdout::recalled(const Items& items) const {
  if (!past_ || options.accepts_changes) return std::nullopt;
  const bool has_moved = !is_same_place(past_->source, items.source);
  if (past_->rule == kFormat1Rule) {
    if (past_->patterns != items.patterns) {
      require(!options.resumes, "data.held_out, or the data that it names, is not what this run had. Restore it, or ",
              kSplitAgain);
      return std::nullopt;
    }
    const bool may_be_other = has_moved && !options.resumes;
    if (may_be_other && !items.own.held_out().empty()) return std::nullopt;
    const Partition derived = items.format_1_split ? items.format_1_split() : items.own;
    return may_be_other && derived.held_out().empty() ? std::nullopt : std::optional(derived);
  }

  Partition kept = earlier(items);
  const Names held_out = kept.held_out(), gone = without(held_out, items.names);
  if (past_->rule != items.rule || (!items.patterns.empty() && past_->patterns != items.patterns)) {
    const Names lost = options.resumes ? without(held_out, chosen(items).held_out()) : Names();
    if (lost.empty()) return std::nullopt;
    fail("these settings no longer hold out ", first_of(lost), ". Restore them, or ", kSplitAgain);
  }
  const bool starts = options.trains && !options.resumes;
  if (!gone.empty()) {
    require(!options.resumes && (starts || has_moved), items.source.empty() ? "the data" : items.source, " lacks ",
            first_of(gone), ", which this run holds out. Restore the data, or ", kSplitAgain);
    return std::nullopt;
  }
  if (has_moved && (starts || (held_out.empty() && among(kept.train, items.names).empty()))) return std::nullopt;

  const Names added = without(items.names, joined(kept.train, held_out));
  const Names joining = options.trains && !added.empty() ? among(added, as_asked(items).train) : Names();
  if (!joining.empty()) options.on_note(concat("the training split gains ", first_of(joining)));
  kept.train = joined(kept.train, joining);
  for (Names* names : {&kept.train, &kept.validation, &kept.test}) *names = among(items.names, *names);
  return kept;
}

Partition Holdout::chosen(const Items& items) const {
  const Partition before = earlier(items);
  Partition partition = as_asked(items);
  if (partition.held_out().empty()) partition.hold_out(a_tenth(items, partition.train, before));
  if (partition.cut == 0) partition.train = without(partition.train, partition.held_out());
  if (!partition.classes.empty() && without(partition.classes, before.classes).empty())
    partition.classes = before.classes;
  if (const Names seen = among(partition.held_out(), without(before.train, before.held_out()));
      !seen.empty() && (options.resumes || is_same_place(past_->source, items.source)))
    options.on_note(concat("warning: these weights were trained on ", first_of(seen), ", which is now held out"));
  return partition;
}

Names Holdout::known_names() const {
  return past_ ? joined(past_->partition.train, past_->partition.held_out()) : Names();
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
