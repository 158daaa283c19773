// Clips of motion in EgoAllo's layout, their splits, and the windows that are cut from them. docs/egoallo.md lists a
// clip's arrays.
#pragma once

#include <filesystem>
#include <functional>

#include "data/holdout.h"
#include "engine/ops/finite.h"

namespace kinema::data {

/// The data set that BVH files join by default. It is part of the split "train".
inline constexpr std::string_view kBvhDataset = "BVH";

struct MotionClip {
  std::string name;  ///< DATASET/.../FILE
  int64_t frames;
  /// One array, checked; an error names the file, the clip and the cause.
  std::function<Tensor(const std::string& array)> read;
};

struct MotionSet {
  std::string source;  ///< for messages
  std::vector<MotionClip> clips;

  void add(const std::string& name, const StateDict& arrays);
  Names names() const;
  /// The clips of those names.
  MotionSet only(const Names& names) const;
};

/// NAME_files.txt for NAME.hdf5.
std::filesystem::path default_file_list(const std::filesystem::path& hdf5);
/// The groups that `list` names, in its order.
MotionSet open_motion_hdf5(const std::filesystem::path& hdf5, const std::filesystem::path& list);

std::string dataset_of(const std::string& clip);
bool is_in_a_split(const std::string& clip);
std::string mirrored_name(const std::string& clip);

struct SplitRules {
  /// The authors' splits, or names of data sets.
  Names train{"train"}, validation{"val"}, test{"test"};
  /// If given, these clips and their mirror images are the test split.
  Names held_out;
  /// A data set in both `train` and `test` is trained on. With this it is scored instead.
  bool scores = false;
};

/// For a Holdout. Clips from BVH files follow their folders, such as val/, and only they may be chosen for holding out.
/// One that is long enough has more than `frames`.
Items items_of(const MotionSet& set, const SplitRules& rules, int64_t frames);
/// Never empty.
MotionSet clips_of(const MotionSet& set, const SplitRules& rules, const Partition& partition, Split split);

struct WindowOptions {
  enum class Strategy { deterministic, random_uniform_len, random_variable_len };

  int64_t length = 128;
  Strategy strategy = Strategy::random_uniform_len;
  double variable_proportion = 0.3;
  /// What an item holds: any of a clip's arrays, and "mask".
  std::vector<std::string> arrays;
};

/// Reads its clips into memory at once, and gives out views of them. Item i is from clip i mod their number. A short
/// window is padded with its last frame.
class MotionWindows : public Dataset {
 public:
  /// Clips shorter than a window are left out.
  MotionWindows(const MotionSet& set, WindowOptions options);

  int64_t size() const override { return frames_ / options_.length; }
  /// The draws are "start" and, for a variable length, "shortened" and "length".
  StateDict get(int64_t index, ItemRandom& random) const override;
  std::string item_name(int64_t index) const override;
  std::string describe() const override;

 private:
  struct Loaded {
    std::string name;
    int64_t frames;
    StateDict arrays;
    StateDict steady;  ///< the same in each whole window
  };

  WindowOptions options_;
  std::string source_, shortfall_;
  std::vector<Loaded> clips_;
  int64_t frames_ = 0;
};

}  // namespace kinema::data
