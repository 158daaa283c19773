#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "data/dataset.h"

namespace kinema::data {

struct LoaderOptions {
  int64_t batch_size = 1;  ///< over all ranks; a multiple of `world_size`
  bool shuffle = true;
  uint64_t seed = 0;
  int rank = 0;
  int world_size = 1;
  bool per_rank_shuffle = false;  ///< each rank shuffles with a seed of its own, so shards overlap
  int workers = 2;                ///< threads; with none, `next` does the work itself; -1: one a core
  int prefetch = 2;               ///< batches in the making
  bool drop_last = false;         ///< leave out each epoch's last, smaller batch
  int64_t first_batch = 0;        ///< counted over all epochs: the number of steps already taken
  bool one_epoch = false;         ///< stop at the end of `first_batch`'s epoch
  bool packs_pixels = false;      ///< as bytes, where that loses nothing; `Recipe::to_device` restores them
};

/// One rank's share of a global batch: consecutive positions of it, as many on every rank.
struct Batch {
  StateDict tensors;           ///< the items stacked on a new first axis, each keeping its order in memory
  std::vector<int64_t> items;  ///< their indices in the data set
  int64_t number = 0;          ///< counted over all epochs
  int64_t epoch = 0;
  int64_t first_position = 0;  ///< of `items[0]` in the global batch
  /// An epoch is filled up to a multiple of the world size with items from its start. This many, at the end of
  /// `items`, are such repeats, which an exact mean leaves out.
  int64_t repeats = 0;

  int64_t size() const { return static_cast<int64_t>(items.size()); }
};

/// Prefetches batches. What a batch holds is a pure function of the options and its number.
class Loader {
 public:
  Loader(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options);
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;
  ~Loader();

  /// Empty only at the end of `one_epoch`. Throws what the data set threw for any of the batch's items.
  std::optional<Batch> next();

  int64_t batches_per_epoch() const;
  /// All the time that `next` has kept its caller waiting.
  double seconds_waited() const;

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace kinema::data
