// Training clips: what any set makes of its files, and the one shape in which the loader stacks them.
#pragma once

#include "data/dataset.h"
#include "data/genmo/bodies.h"

namespace kinema::genmo {

inline constexpr Vec3 kGravityAlongY{0, -1, 0}, kGravityAlongZ{0, 0, -1};

/// Tensors have the frames first. What a set lacks is left undefined.
struct Clip {
  BodyParams in_camera, in_world;  ///< without the second, only the camera's frame is supervised
  Tensor intrinsics, camera_turns, to_gravity_view;
  Tensor boxes, keypoints, image_features, music;
  Tensor audio, text;
  int64_t length = 0;  ///< 0: all of its frames
  bool has_camera = true, has_contacts = true;
};

/// The first `frames` rows, with the last repeated or with zeros if there are fewer.
Tensor padded(const Tensor& rows, int64_t frames, bool with_zeros = false);

struct ClipMaker {
  int64_t frames() const { return options.motion_frames; }

  /// Motion as the cameras see it. They take points from the world.
  Clip seen_by(const BodyParams& world, const std::vector<Pose>& cameras, const Vec3& gravity) const;
  /// Motion with +Y up, through a synthetic camera.
  Clip filmed(const BodyParams& world, CameraKind kind, const std::string& gender, DrawStream& draws) const;
  /// With a slightly different shape, and a random heading.
  static BodyParams varied(BodyParams world, DrawStream& draws);

  /// Padded, and with zeros and false for what it lacks, under the authors' names.
  StateDict item(const Clip& clip) const;

  const DataOptions& options;
  ClipFormat format;
  const Bodies& bodies;
};

class Clips : public data::Dataset {
 public:
  using Make = std::function<Clip(DrawStream&)>;

  explicit Clips(const ClipMaker& maker, int64_t repeats = 1) : maker_(maker), repeats_(repeats) {}

  /// `count` items of one sequence of a set.
  void add(const std::string& set, const std::string& sequence, int64_t count, Make make);

  int64_t size() const override { return std::ssize(items_) * repeats_; }
  StateDict get(int64_t index, data::ItemRandom& random) const override;
  StateDict get(int64_t index, DrawStream& draws) const;
  std::string item_name(int64_t index) const override { return sequences_[sequence_of(index)].first; }
  std::string describe() const override;

 private:
  size_t sequence_of(int64_t index) const { return items_[index % std::ssize(items_)]; }

  ClipMaker maker_;
  int64_t repeats_;
  std::vector<std::pair<std::string, Make>> sequences_;
  std::vector<size_t> items_;
  std::vector<std::pair<std::string, int64_t>> counts_;
};

}  // namespace kinema::genmo
