// Which of GENMO's data sets to read, from where, and how.
#pragma once

#include <filesystem>
#include <functional>

#include "data/genmo/synthetic_camera.h"

namespace kinema::genmo {

inline constexpr int64_t kFps = 30, kAudioRate = 18000, kAudioPerFrame = kAudioRate / kFps;

enum class BodyKind { smplx, simple };

struct DataOptions {
  std::filesystem::path path, body_path;
  BodyKind body = BodyKind::smplx;
  std::vector<std::string> train_sets{"amass", "bedlam", "h36m", "3dpw", "aistpp", "beat2", "humanml3d", "3dpw_occ"};
  std::vector<std::string> test_sets{"emdb1", "emdb2", "3dpw", "rich"}, held_out;
  int64_t motion_frames = 120, repeats = 1;
  CameraKind camera = CameraKind::moving;
  bool generate = false, mirror = false;
  double bvh_scale = 0;
  FocalRule focal_rule = FocalRule::fov;
  bool zero_pad_text_clips = false, rich_neutral_truth = false;
  std::function<void(const std::string&)> on_note = [](const std::string&) {};

  std::filesystem::path root() const { return path.empty() ? "inputs" : path; }
  /// Where the authors keep a set's files.
  std::filesystem::path support(const char* set) const { return root() / set / "hmr4d_support"; }
};

/// What a model takes of a clip. A width of 0 leaves that condition out.
struct ClipFormat {
  int64_t imgseq_dim = 0, music_dim = 0, text_dim = 0, text_length = 0;
  bool has_audio = false;
  bool has_flipped = false;  ///< test sequences come with their mirrored videos' conditions
  bool gv_y_up = true;
};

/// The files that a command will open, so that all that are missing are reported at once.
class Needs {
 public:
  struct File {
    std::filesystem::path path;
    std::string origin, url;  ///< the second, if it can be downloaded as it is
  };

  void add(const std::filesystem::path& file, const std::string& origin, const std::string& url = "");
  const std::vector<File>& missing() const { return missing_; }
  void require_all() const;

 private:
  std::vector<File> missing_;  ///< those of one origin together
};

}  // namespace kinema::genmo
