// Which clips there are, and which make up a split.
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "data/hdf5.h"
#include "data/motion/motion_dataset.h"
#include "data/motion/text_file.h"
#include "data/video_dataset.h"
#include "models/geometry/tensors.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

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

/// Finds clips by their name, file name or stem. Only a glob is tried on every clip.
class Finder {
 public:
  explicit Finder(const MotionSet& set) {
    for (const MotionClip& clip : set.clips) {
      const fs::path path = clip.name;
      for (const fs::path& name : {path, path.filename(), path.stem()}) clips_.emplace(name, clip.name);
    }
  }

  Names operator()(const std::string& pattern) const {
    const bool is_glob = pattern.find_first_of("*?[\\") != pattern.npos;
    Names found;
    for (auto [entry, end] = is_glob ? std::pair(clips_.begin(), clips_.end()) : clips_.equal_range(pattern);
         entry != end; ++entry) {
      if (entry->first == pattern || ::fnmatch(pattern.c_str(), entry->first.c_str(), 0) == 0)
        found.push_back(entry->second);
    }
    return found;
  }

 private:
  std::multimap<std::string, std::string> clips_;
};

template <class Predicate>
MotionSet filtered(MotionSet set, Predicate keeps) {
  std::erase_if(set.clips, [&](const MotionClip& clip) { return !keeps(clip.name); });
  return set;
}

MotionSet in_splits(const MotionSet& set, const Names& chosen) {
  for (const std::string& split : chosen) {
    const auto belongs = [&](const MotionClip& clip) { return is_in(clip.name, split); };
    require(splits().contains(split) || std::ranges::any_of(set.clips, belongs), "unknown split '", split,
            "': expected train, val, test, test_humor, just_humaneva, or a data set of ", set.source);
  }
  return filtered(set, [&](const std::string& clip) {
    return std::ranges::any_of(chosen, [&](const std::string& split) { return is_in(clip, split); });
  });
}

}  // namespace

std::string dataset_of(const std::string& clip) { return clip.substr(0, clip.find('/')); }

bool is_in_a_split(const std::string& clip) {
  return std::ranges::any_of(splits(), [&](const auto& split) { return is_in(clip, split.first); });
}

std::string mirrored_name(const std::string& clip) {
  return concat(fs::path(clip).replace_extension(), kMirrored, fs::path(clip).extension());
}

void require_finite(const Tensor& array, const std::string& what) {
  const std::vector<float> values = array.to_vector<float>();
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (bad == values.end()) return;
  fail(what, " holds ", std::isnan(*bad) ? "NaN" : "an infinity",
       array.rank() > 1 ? concat(" in row ", (bad - values.begin()) / array[0].numel()) : "");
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

MotionSet matching(const MotionSet& set, const Names& patterns, bool with_mirror_images) {
  std::set<std::string> found;
  const auto key = [&](const std::string& clip) { return with_mirror_images ? unmirrored(clip) : clip; };
  const Finder find(set);
  for (const std::string& pattern : patterns) {
    for (const std::string& clip : find(pattern)) found.insert(key(clip));
  }
  return filtered(set, [&](const std::string& clip) { return found.contains(key(clip)); });
}

MotionSet held_out_clips(const MotionSet& set, const SplitRules& rules) {
  return rules.held_out.empty() ? in_splits(set, rules.test) : matching(set, rules.held_out, true);
}

MotionSet clips_of(const MotionSet& set, const SplitRules& rules, Split split) {
  require(!set.clips.empty(), set.source, " has no clips");
  MotionSet chosen = held_out_clips(set, rules);
  if (split == Split::all) return chosen.clips.empty() ? set : chosen;
  const Finder find(set);
  for (const std::string& pattern : rules.held_out) {
    require(!find(pattern).empty(), "data.held_out: \"", pattern, "\" matches no clip of ", set.source,
            "; give a name such as \"", fs::path(set.clips[0].name).stem(), "\" or a glob");
  }
  if (split == Split::train) {
    std::set<std::string> excluded;
    for (const MotionClip& clip : matching(set, rules.held_out, true).clips) excluded.insert(clip.name);
    chosen = filtered(in_splits(set, rules.train), [&](const std::string& clip) { return !excluded.contains(clip); });
    require(!chosen.clips.empty() || excluded.empty(), "data.held_out leaves no clip of ", set.source, " to train on");
  }
  std::set<std::string> datasets;
  for (const MotionClip& clip : set.clips) datasets.insert(dataset_of(clip.name));
  require(!chosen.clips.empty(), "no clip of ", set.source, " matches the splits [",
          joined(split == Split::train ? rules.train : rules.test),
          "]. The first part of a clip's name is its data set, and these are [", joined(datasets),
          "]; name them in data.", split == Split::train ? "train_splits" : "test_splits");
  return chosen;
}

Names choose_held_out(const MotionSet& set, int64_t frames) {
  std::set<std::string> recordings;
  for (const MotionClip& clip : set.clips) {
    if (dataset_of(clip.name) == kBvhDataset && clip.frames > frames && clip.name == unmirrored(clip.name))
      recordings.insert(clip.name);
  }
  const int64_t all = std::ssize(recordings), count = all > 1 ? ceil_div(all, 10) : 0;
  const Names sorted(recordings.begin(), recordings.end());
  Names chosen;
  for (int64_t i = 0; i < count; ++i) chosen.push_back(sorted[(2 * i + 1) * all / (2 * count)]);
  return chosen;
}

}  // namespace kinema::data
