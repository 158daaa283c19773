#pragma once

#include <functional>
#include <map>

#include "data/calvin.h"
#include "data/disk_cache.h"

namespace kinema::trainers {

/// CALVIN's samples as a step takes them: "images", "actions", the instruction's "context" and "goal", and
/// perhaps the robot's "state".
///
/// With a cache they also have "latents" and "cache_key". That is blank if the latents were found and the images not
/// read. Otherwise the latents mean nothing, and belong in the cache under that key once they are made.
class Windows final : public data::Dataset {
 public:
  struct Options {
    bool augment = false, has_state = false;
    std::shared_ptr<data::DiskCache> cache;
    std::string encoder;  ///< all else that latents depend on, beside the frame's file
    Dims latent_shape;
    DType latent_type = DType::f32;
  };
  /// What an item takes from another, chosen at random, to show how much the policy relies on it.
  enum class Shuffled { nothing, images, instructions };

  /// `embed` is called once for each distinct instruction, and gives a batch of one.
  Windows(data::CalvinSplit split, data::ImageTransform transform,
          const std::function<StateDict(const std::string&)>& embed, Options options);

  int64_t size() const override { return split_.size(); }
  StateDict get(int64_t index, data::ItemRandom& random) const override;
  std::string item_name(int64_t index) const override;
  std::string describe() const override;
  StateDict pixel_levels() const override;

  const data::CalvinSplit& split() const { return split_; }
  const std::string& instruction(int64_t index) const { return split_.instructions()[split_.window(index).annotation]; }
  std::shared_ptr<const Windows> with(Shuffled shuffled) const;

 private:
  StateDict observation(int64_t index, const data::ItemRandom& random) const;

  data::CalvinSplit split_;
  data::ImageTransform transform_;
  Options options_;
  std::map<std::string, StateDict> embeddings_;
  Shuffled shuffled_ = Shuffled::nothing;
};

}  // namespace kinema::trainers
