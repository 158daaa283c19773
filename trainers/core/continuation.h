// `sample --video FILE --context N --frames M`, for every model that can continue a video.
#pragma once

#include "trainers/core/program.h"

namespace kinema::trainers {

/// Clips are f32 [clips, frames, 3, H, W] in [0, 1].
class Continuation {
 public:
  /// Declares sample.video, sample.context and sample.frames.
  explicit Continuation(Settings& settings);
  /// `others`, and the flags for those keys.
  static std::vector<Alias> with_flags(std::vector<Alias> others);

  /// What the model was trained on.
  struct Shape {
    int64_t height, width, frame_interval;
    int64_t n_frames, context;  ///< of a clip, and how many of them are given unless the user says
    bool antialiases = true;
  };
  struct Model {
    Shape shape;
    /// Clips to continue when no file is named: "video", and whatever else `roll_out` needs.
    std::function<StateDict(int64_t context)> held_out;
    /// The first `context` frames of the clips, and `count` more that follow from them.
    std::function<Tensor(const StateDict& clips, int64_t context, int64_t count)> roll_out;
    double fps;
  };

  /// Whether any of the three keys is set.
  bool is_asked() const { return !video_.empty() || context_ >= 0 || frames_ > 0; }
  /// How many frames to make after `context`.
  int64_t frames(int64_t context, int64_t clip_frames) const;
  /// Writes the given, the generated and the true frames side by side, and returns the file to open first. The given
  /// ones stand still once they end, and the true ones turn black. An .npz file's `actions` reach `roll_out` as
  /// "action".
  std::filesystem::path sample(const SampleRequest& request, const Model& model) const;

 private:
  StateDict read(const Shape& shape, int64_t context, int64_t count) const;

  std::filesystem::path video_;
  int64_t context_ = -1, frames_ = 0;
};

/// The first `context` frames of clips, and then the last of those again, up to `total`.
Tensor held_still(const Tensor& clips, int64_t context, int64_t total);

/// i64 [clips, context + count]: the clips' own "action" as far as that goes, and then `none`. If any are `asked`, the
/// new frames take those in turn.
Tensor chosen_actions(const StateDict& clips, const std::vector<double>& asked, int64_t context, int64_t count,
                      int64_t none);

/// Of `count` evenly spaced items, or all if there are fewer, a batch of at most `most` from the `first`. With `shift`,
/// each gives way to a later one of them.
StateDict spread_batch(const data::Dataset& items, int64_t count, int64_t first = 0, int64_t most = INT32_MAX,
                       int64_t shift = 0);

}  // namespace kinema::trainers
