// The data sets: the authors' files as they are, and a user's own clips.
#pragma once

#include "data/genmo/clips.h"
#include "data/genmo/records.h"
#include "data/holdout.h"

namespace kinema::genmo {

inline constexpr const char* kOwnSet = "own";

/// A whole sequence to estimate, and its truth.
struct Sequence {
  io::Object conditions;  ///< for `inputs_of`
  BodyParams truth;       ///< in the world
  std::vector<Pose> cameras;
  std::string gender = "neutral";
};

struct TestSet {
  std::string name;
  Bodies::Family truth = Bodies::Family::smplx;
  bool in_camera = true, in_world = true;  ///< the errors that are reported
  std::vector<std::pair<std::string, std::function<Sequence()>>> sequences;
};

// From training_sets.cpp and test_sets.cpp. The maker, and what it refers to, outlive the results.

void need_training_set(Needs& needs, const std::string& set, const ClipMaker& maker);
void add_training_set(Clips& clips, const std::string& set, const ClipMaker& maker);
void need_test_set(Needs& needs, const std::string& set, const ClipMaker& maker);
TestSet open_test_set(const std::string& set, const ClipMaker& maker);

/// From two thirds of `frames` to half as many again, for resampling to `frames`.
Range draw_span(int64_t available, int64_t frames, DrawStream& draws);
/// The sound of those frames, with silence where the recording has ended.
Tensor audio_of(const Tensor& samples, Range range);
/// Where a set's preprocessed files come from.
std::string origin_of(const std::string& set);

// From own_set.cpp.

struct OwnClip {
  std::string name;
  io::Object arrays;
  std::string file;  ///< the name with its extension
};

/// The .npz and BVH files under a folder, or the one that it is, in the order of their names.
std::vector<OwnClip> read_own_clips(const std::filesystem::path& path, const ClipMaker& maker);

class OwnSet {
 public:
  OwnSet(const ClipMaker& maker, data::Holdout& holdout);

  void add_to(Clips& clips) const;
  TestSet test_set(data::Split split) const;
  /// [63], of the training clips.
  Tensor mean_pose() const;

 private:
  std::vector<OwnClip> clips_in(data::Split split) const;

  const ClipMaker& maker_;
  data::Holdout& holdout_;
  std::vector<OwnClip> clips_;
  data::Items items_;
};

}  // namespace kinema::genmo
