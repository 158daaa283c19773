// The path of a head-worn device, as poses of the central pupil frame (CPF) at about 30 a second.
#pragma once

#include <filesystem>

#include "engine/core/tensor.h"
#include "models/geometry/pose.h"

namespace kinema::data {

struct HeadPath {
  /// A pose that does not follow from the one before it.
  struct Break {
    int64_t pose;
    std::string cause;
  };

  std::vector<geometry::Pose> poses;
  std::vector<int64_t> timestamps_ns;
  std::vector<Break> breaks;

  /// Evenly timed, from 0.
  static HeadPath of(std::vector<geometry::Pose> poses);
  /// The same from [frames, 7], which is checked. `source` is for messages.
  static HeadPath of(const Tensor& poses, const std::string& source);
  /// Not counting the time that is lost in breaks.
  double fps() const;
  /// Refuses the poses [first, first + count) if they span a break, and names the longest stretch that has none.
  void require_unbroken(int64_t first, int64_t count, const std::string& source) const;
};

/// Poses [frames, 7]: a .npy file, or Ts_world_cpf or T_world_cpf in an .npz, which may also have timestamps_ns.
HeadPath read_head_poses(const std::filesystem::path& path);

/// closed_loop_trajectory.csv, from Project Aria's machine perception services. Of r poses a second, every
/// floor(r / 30)-th is kept. A gap in time is a break, and so is a change of graph_uid, which starts another world
/// frame.
HeadPath read_aria_trajectory(const std::filesystem::path& path, const geometry::Pose& device_from_cpf);

}  // namespace kinema::data
