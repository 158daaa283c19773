// What training shows the network: keypoints as a detector might report them, and conditions that come and go.
#pragma once

#include "engine/core/operand.h"
#include "models/genmo/network.h"
#include "models/geometry/mesh.h"
#include "models/geometry/view.h"

namespace kinema::genmo {

/// The draws of one mode of a step. Their first axis counts clips.
struct ModeDraws {
  Tensor uniform(const std::string& name, const Dims& shape) const;
  Tensor normal(const std::string& name, const Dims& shape) const;
  /// 1 with that probability, else 0.
  Tensor chance(const std::string& name, const Dims& shape, double probability) const;
  /// Whole numbers in [low, high), as f32.
  Tensor integer(const std::string& name, const Dims& shape, const Operand& low, const Operand& high) const;

  std::string mode;
};

/// Sets "obs" and "f_cliffcam". `visible` and `trusted` are [batch, frames, 17]; a keypoint is seen if it is both.
void set_keypoints(Conditions& conditions, const Tensor& points, const Tensor& visible, const Tensor& trusted,
                   const Tensor& box_description);

class Observer {
 public:
  struct Observation {
    Box box;
    Conditions conditions;  ///< all but the value of "encoded_audio"
  };

  Observer(const Config& config, int64_t frames, Device device);

  /// `truth` is in the camera's frame.
  Observation operator()(const StateDict& batch, const Body::Points& truth, const ModeDraws& draws) const;

 private:
  Tensor jittered(const Tensor& keypoints, const ModeDraws& draws) const;
  /// [batch, frames, 17]: 1 where chance has not hidden a keypoint.
  Tensor unhidden(const Tensor& length, const ModeDraws& draws) const;
  /// [batch, spans, frames]: 1 within each span that applies.
  Tensor spans(const std::string& name, const SpanMask& mask, const Tensor& length, const ModeDraws& draws) const;
  Tensor between(const Tensor& start, const Tensor& count) const;
  /// 1 where neither a keypoint nor one that it hangs from is hidden.
  Tensor with_whole_limb(const Tensor& hidden) const;

  const Config& config_;
  Tensor frames_, slots_, lineage_, legs_;
  Tensor bias_, jitter_, peak_, peak_rarity_;
};

}  // namespace kinema::genmo
