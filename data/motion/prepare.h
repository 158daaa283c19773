// From a folder of AMASS or BVH files to clips.
#pragma once

#include <optional>

#include "data/motion/capture.h"
#include "data/motion/motion_dataset.h"

namespace kinema::data {

/// SMPL-H's model.npz.
geometry::BodyModel read_smplh(const std::filesystem::path& path, const Dims& eye_vertices);

/// From one body model's betas to another's: A betas + b, given arrays of those names.
std::vector<double> convert_betas(const std::vector<double>& betas, const Tensor& a, const Tensor& b);

struct PrepareOptions {
  /// The folder of GENDER_to_neutral.npz.
  std::filesystem::path gender_conversion;
  std::string bvh_dataset{kBvhDataset};  ///< the first part of the names of clips from BVH files
  double bvh_scale = 0;                  ///< metres a unit; 0 to judge by the legs
  bool mirror = true, fix_hands = true;
  bool skip_bad = false;  ///< a file that cannot be used is a warning, not an error
};

struct PrepareSinks {
  std::function<void(const std::string& name, const StateDict& arrays)> clip;
  std::function<void(const std::string&)> note;
  std::function<void(size_t done, size_t files)> progress;
};

/// Prepares every DATASET/**/*_poses.npz and *.bvh under `source`, or the one BVH file that it is, on all threads. The
/// sinks are called on this one, in the order of the files' names. AMASS needs SMPL-H as the body.
void prepare_motion(const std::filesystem::path& source, const geometry::BodyModel& body, const PrepareOptions& options,
                    const PrepareSinks& sinks);

}  // namespace kinema::data
