// Which clips there are, and which make up a split.
#include <algorithm>
#include <set>

#include "data/hdf5.h"
#include "data/motion/motion_dataset.h"
#include "data/motion/text_file.h"
#include "models/geometry/tensors.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMirrored = "_reflect";

const std::map<std::string, Names>& splits() {
  static const std::map<std::string, Names> kSplits{
      {"train",
       {"ACCAD", "BMLhandball", "BMLmovi", "BioMotionLab_NTroje", "CMU", "DFaust_67", "DanceDB", "EKUT",
        "Eyes_Japan_Dataset", "KIT", "MPI_Limits", "TCD_handMocap", "TotalCapture", std::string(kBvhDataset)}},
      {"val", {"HumanEva", "MPI_HDM05", "MPI_mosh", "SFU"}},
      {"test", {"Transitions_mocap", "SSM_synced"}},
      {"test_humor", {"Transitions_mocap", "HumanEva"}},
      {"just_humaneva", {"HumanEva"}}};
  return kSplits;
}

Dims shape_of(const std::string& array, int64_t frames) {
  if (array == "betas") return {1, 16};
  if (array == "body_quats") return {frames, 21, 4};
  if (array == "hand_quats") return {frames, 30, 4};
  if (array == "joints_wrt_cpf") return {frames, 21, 3};
  return {frames, array == "contacts" ? 21 : array == "height_from_floor" ? 1 : 7};
}

template <class Range>
std::string joined(const Range& names) {
  std::string text;
  for (const std::string& name : names) text += concat(text.empty() ? "" : ", ", name);
  return text;
}

bool is_in(const std::string& clip, const std::string& split) {
  const std::string dataset = dataset_of(clip);
  return splits().contains(split) ? std::ranges::count(splits().at(split), dataset) > 0 : split == dataset;
}

std::string unmirrored(std::string clip) {
  const size_t stem_end = clip.size() - fs::path(clip).extension().native().size();
  if (clip.substr(0, stem_end).ends_with(kMirrored)) clip.erase(stem_end - kMirrored.size(), kMirrored.size());
  return clip;
}

Names in_splits(const MotionSet& set, const Names& chosen) {
  Names names = set.names();
  for (const std::string& split : chosen) {
    require(splits().contains(split) || std::ranges::any_of(names, [&](auto& clip) { return is_in(clip, split); }),
            "unknown split '", split, "': expected train, val, test, test_humor, just_humaneva, or a data set of ",
            set.source);
  }
  std::erase_if(names, [&](const std::string& clip) {
    return std::ranges::none_of(chosen, [&](const std::string& split) { return is_in(clip, split); });
  });
  return names;
}

/// By the data sets that the rules name.
Partition by_data_sets(const MotionSet& set, const SplitRules& rules) {
  const auto is_trained_on = [&](const std::string& clip) {
    return std::ranges::any_of(rules.train, [&](const std::string& split) { return is_in(clip, split); });
  };
  Partition partition{in_splits(set, rules.train), in_splits(set, rules.validation)};
  Names test = rules.held_out.empty() ? in_splits(set, rules.test) : Names();
  std::erase_if(partition.validation, is_trained_on);
  if (!rules.scores) std::erase_if(test, is_trained_on);
  partition.hold_out(test);
  return partition;
}

}  // namespace

std::string dataset_of(const std::string& clip) { return clip.substr(0, clip.find('/')); }

bool is_in_a_split(const std::string& clip) {
  return std::ranges::any_of(splits(), [&](const auto& split) { return is_in(clip, split.first); });
}

std::string mirrored_name(const std::string& clip) {
  return concat(fs::path(clip).replace_extension(), kMirrored, fs::path(clip).extension());
}

Names MotionSet::names() const {
  Names all;
  for (const MotionClip& clip : clips) all.push_back(clip.name);
  return all;
}

MotionSet MotionSet::only(const Names& names) const {
  const std::set<std::string> kept(names.begin(), names.end());
  MotionSet set = *this;
  std::erase_if(set.clips, [&](const MotionClip& clip) { return !kept.contains(clip.name); });
  return set;
}

void MotionSet::add(const std::string& name, const StateDict& arrays) {
  clips.push_back(
      {name, arrays.at("T_world_root").size(0), [arrays](const std::string& array) { return arrays.at(array); }});
}

fs::path default_file_list(const fs::path& hdf5) { return concat(fs::path(hdf5).replace_extension(), "_files.txt"); }

MotionSet open_motion_hdf5(const fs::path& hdf5, const fs::path& list) {
  const Hdf5File file(hdf5);
  require(fs::exists(list), "there is no list of ", hdf5, "'s clips at ", list, ". Give it as data.files");
  MotionSet set{hdf5};
  TextFile lines(list);
  while (const auto line = lines.line()) {
    // A set that was prepared on Windows may have backslashes in its own names.
    const bool is_verbatim = line->find('\\') == line->npos || file.shape(concat(*line, "/T_world_root"));
    const std::string name = is_verbatim ? std::string(*line) : with_forward_slashes(*line),
                      where = concat(hdf5, ", clip ", name, ": ");
    const std::optional<Dims> roots = file.shape(name + "/T_world_root");
    lines.require(roots && !roots->empty(), hdf5, " has no group '", name, "' with the array T_world_root");
    const auto read = [=, frames = (*roots)[0]](const std::string& array) {
      const std::optional<Dims> shape = file.shape(concat(name, '/', array));
      const Dims expected = shape_of(array, frames);
      if (!shape && array == "hand_quats")
        return geometry::pack(std::vector<geometry::Quat>(frames * expected[1]), expected);
      require(shape.has_value(), where, "the array ", array, " is missing");
      require(shape == expected, where, array, " is ", *shape, ", expected ", expected);
      Tensor values = file.read(concat(name, '/', array));
      require_finite(values, where + array);
      return values;
    };
    set.clips.push_back({name, (*roots)[0], read});
  }
  return set;
}

Items items_of(const MotionSet& set, const SplitRules& rules, int64_t frames) {
  require(!set.clips.empty(), set.source, " has no clips");
  const Partition named = by_data_sets(set, rules);
  Items items{set.source, set.names(), named, rules.held_out,
              concat(joined(rules.train), "; ", joined(rules.validation), "; ", joined(rules.test))};
  items.may_hold_out = [](const std::string& clip) { return dataset_of(clip) == kBvhDataset; };
  items.recording_of = [](const std::string& clip) {  // as a folder of the BVH files would name it
    return Items::without_extension(unmirrored(clip))
        .substr(dataset_of(clip) == kBvhDataset ? kBvhDataset.size() + 1 : 0);
  };

  std::set<std::string> long_enough;
  for (const MotionClip& clip : set.clips) {
    if (clip.frames > frames) long_enough.insert(clip.name);
  }
  items.is_long_enough = [long_enough](const std::string& clip) { return long_enough.contains(clip); };

  if (const Partition folders = split_by_folders(named.train); !folders.held_out().empty()) {
    items.own.train = folders.train;
    std::ranges::copy(folders.validation, std::back_inserter(items.own.validation));
    items.own.hold_out(folders.test);
  }

  // Its settings name any clips that it chose. A data set could be both trained on and scored.
  const Partition listed{
      in_splits(set, rules.train), {}, rules.held_out.empty() ? in_splits(set, rules.test) : Names()};
  items.format_1_split = [listed, source = set.source, names = items.names, patterns = rules.held_out] {
    std::set<std::string> recordings;
    for (const NameIndex find(names); const std::string& pattern : patterns) {
      require(!find(pattern).empty(), source, " lacks ", pattern,
              ", which this run holds out. Restore the data, or set data.held_out=[] and accept.data=true to split it "
              "again");
      for (const std::string& clip : find(pattern)) recordings.insert(unmirrored(clip));
    }
    Names held_out = names;
    std::erase_if(held_out, [&](const std::string& clip) { return !recordings.contains(unmirrored(clip)); });
    Partition partition = listed;
    partition.hold_out(held_out);
    return partition;
  };
  return items;
}

MotionSet clips_of(const MotionSet& set, const SplitRules& rules, const Partition& partition, Split split) {
  if (split == Split::all && partition.held_out().empty()) return set;
  MotionSet chosen = set.only(partition.of(split));
  std::set<std::string> datasets;
  for (const MotionClip& clip : set.clips) datasets.insert(dataset_of(clip.name));
  require(!chosen.clips.empty(), "no clip of ", set.source, " matches the splits [",
          joined(split == Split::train ? rules.train : rules.test),
          "]. The first part of a clip's name is its data set, and these are [", joined(datasets),
          "]; name them in data.", split == Split::train ? "train_splits" : "test_splits");
  return chosen;
}

}  // namespace kinema::data
