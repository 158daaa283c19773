// One split of CALVIN (Mees et al., arXiv:2112.03227) as it is downloaded: an npz file a frame, and annotations that
// give an instruction to a stretch of frames.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "data/image_transform.h"

namespace kinema::data {

struct CalvinOptions {
  std::string lang_folder = "lang_clip_resnet50";
  int64_t actions = 10;          ///< of a window
  int64_t min_window_size = 21;  ///< a window starts at least this far before its annotation's end
  int64_t skip_frames = 1;
  ImageTransform transform;
  /// The names of the arrays in a frame's file.
  std::vector<std::string> cameras{"rgb_static", "rgb_gripper"};
  std::string action_key = "rel_actions", state_key = "robot_obs";
};

/// Demonstrations that are kept in some other way than CALVIN's files.
struct Recording {
  struct Episode {
    int64_t first, end;  ///< frames
    std::string instruction;
  };

  std::string source;  ///< for messages
  std::vector<Episode> episodes;
  /// One array of a frame, on the CPU. Threads call it at once.
  std::function<Tensor(int64_t frame, const std::string& name)> read;
};

/// Opening it lists the folder once and reads no frame. Threads may share it.
class CalvinSplit {
 public:
  CalvinSplit(const std::filesystem::path& folder, CalvinOptions options);
  /// It has a window wherever an episode has enough actions left.
  CalvinSplit(const Recording& recording, CalvinOptions options);

  struct Window {
    int64_t frame, annotation;
  };
  int64_t size() const { return windows_before_.back(); }
  Window window(int64_t index) const;

  const std::filesystem::path& source() const { return folder_; }
  /// By annotation.
  const std::vector<std::string>& instructions() const { return instructions_; }
  const std::filesystem::path& annotations_file() const { return annotations_file_; }
  /// In a recording, only a name for messages.
  std::filesystem::path file_of(int64_t frame) const;

  /// f32 [cameras, 3, size, size], letterboxed. With `random` they are shifted.
  Tensor images(int64_t frame, const ItemRandom* random = nullptr) const;
  /// f32 [options.actions, width]: the actions from this frame on. Each frame's is read only once.
  Tensor actions(int64_t frame) const;
  /// f32 [width], as it is stored.
  Tensor state(int64_t frame) const;
  /// f32 [8]: the hand's pose and opening and the last grip, normalised by statistics.yaml if there is one.
  Tensor robot_state(int64_t frame) const;

 private:
  Tensor read(int64_t frame, const std::string& name) const;
  std::vector<float> vector_in(int64_t frame, const std::string& name) const;
  std::vector<int64_t> list_frames();
  void read_annotations(const std::vector<int64_t>& frames);

  std::filesystem::path folder_, annotations_file_;
  CalvinOptions options_;
  decltype(Recording::read) recorded_;
  std::string prefix_;
  size_t digits_ = 0;
  std::vector<std::string> instructions_;
  std::vector<int64_t> starts_, windows_before_{0};
  struct Actions;
  std::shared_ptr<Actions> actions_;
};

}  // namespace kinema::data
