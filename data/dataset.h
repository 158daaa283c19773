#pragma once

#include <map>
#include <string>
#include <string_view>

#include "data/parallel.h"
#include "engine/core/state_dict.h"

namespace kinema::data {

/// `all` is for scoring: the whole of a path without splits, and the test split of one that has them. Where data has
/// one held-out part, that is `test`, and nobody asks for `validation`.
enum class Split : uint8_t { train, test, all, validation };

/// The random choices of one item. Each is a pure function of (seed, epoch, item, name), so it does not depend on the
/// thread, the process or the order of the calls.
class ItemRandom {
 public:
  ItemRandom(uint64_t seed = 0, int64_t epoch = 0, int64_t item = 0) : seed_(seed), epoch_(epoch), item_(item) {}

  /// Uniform in [0, count).
  int64_t below(std::string_view name, int64_t count) const;
  /// Uniform in [0, 1).
  double uniform(std::string_view name) const;

  /// Makes the draw of that name return `value`.
  ItemRandom& supply(const std::string& name, double value);

 private:
  uint64_t bits(std::string_view name) const;

  uint64_t seed_;
  int64_t epoch_, item_;
  std::map<std::string, double, std::less<>> supplied_;
};

/// Numbered items, each a few named CPU tensors whose shapes are the same in every item. Safe to share among threads.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual StateDict get(int64_t index, ItemRandom& random) const = 0;
  /// Where the item comes from, such as "walk.mp4, frames 16 to 31".
  virtual std::string item_name(int64_t index) const = 0;
  /// One line for the log.
  virtual std::string describe() const { return concat(size(), " items"); }
  /// For each tensor of RGB pixels, channels-last in memory: f32 [256, 3], the value that each colour has for each
  /// byte, rising evenly. With it they can travel to a GPU as bytes.
  virtual StateDict pixel_levels() const { return {}; }

  /// Does ahead of time what the first epoch would put into a cache on disk.
  virtual void fill_cache(const Progress& /*on_progress*/) const {}
  /// A sentence for a user whose run waits for these items: the cause and its cure, if one is known.
  virtual std::string why_slow() const { return {}; }
};

}  // namespace kinema::data
