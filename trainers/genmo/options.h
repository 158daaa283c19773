// The settings of kinema-genmo beyond those of the shared loop.
#pragma once

#include "models/genmo/config.h"
#include "models/genmo/synthetic_camera.h"
#include "trainers/core/settings.h"

namespace kinema::genmo {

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

  std::filesystem::path root() const { return path.empty() ? "inputs" : path; }
  /// Where the authors keep a set's files.
  std::filesystem::path support(const char* set) const { return root() / set / "hmr4d_support"; }
};

struct SampleOptions {
  std::filesystem::path input, audio, music, text_model;
  std::string prompt, clip;
  int64_t frames = 0, video_size = 320, video_frames = 900;
};

/// The rate is multiplied by `gamma` at each milestone.
struct Milestones {
  enum class Interval { epoch, step };

  std::vector<double> at{500, 750};
  double gamma = 0.5;
  Interval interval = Interval::epoch;
};

struct Options : Config {
  void declare(trainers::Settings& settings);
  /// What no single key can check.
  void check() const;

  DataOptions data;
  SampleOptions sample;
  Milestones milestones;
  std::optional<bool> postproc;
  int64_t worst = 5;
  bool scores_mean_pose = false;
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
