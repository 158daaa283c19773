// Workers share out single items, so even the first batch uses them all. They launch no kernels, which would start an
// OpenMP team on each of them.
#include "data/loader.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <numeric>
#include <thread>

#include "data/pixels.h"
#include "kernels/common/philox.h"

namespace kinema::data {
namespace {

/// The tensor's axes from the outermost in memory to the innermost.
Dims memory_order(const Tensor& tensor) {
  Dims order = Dims::filled(tensor.rank(), 0);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return tensor.stride(a) > tensor.stride(b); });
  return order;
}

/// Writes the elements in row-major order, and returns their end.
char* pack(const Tensor& tensor, char* out) {
  if (tensor.numel() == 0) return out;
  if (tensor.is_contiguous()) return std::copy_n(static_cast<const char*>(tensor.raw_data()), tensor.nbytes(), out);
  for (int64_t i = 0; i < tensor.size(0); ++i) out = pack(tensor[i], out);
  return out;
}

StateDict collate(const Dataset& dataset, const std::vector<int64_t>& indices, const std::vector<StateDict>& items) {
  StateDict batch;
  for (const auto& [name, first] : items[0]) {
    const Dims order = memory_order(first);
    Dims stored{std::ssize(items)}, restore = Dims::filled(first.rank() + 1, 0);
    for (int i = 0; i < order.size(); ++i) {
      stored.push_back(first.shape()[order[i]]);
      restore[order[i] + 1] = i + 1;
    }
    const Tensor stacked = empty(stored, first.dtype());
    auto* out = static_cast<char*>(stacked.raw_data());
    for (size_t i = 0; i < items.size(); ++i) {
      const Tensor part = items[i].find(name);
      if (!part.defined() || part.shape() != first.shape() || part.dtype() != first.dtype() ||
          part.device() != Device{})
        fail("cannot put ", dataset.item_name(indices[i]), " in a batch: its ", name, " is ",
             part.defined() ? to_string(part) : "missing", ", and ", first.dtype(), first.shape(),
             " on cpu was expected");
      out = pack(part.permute(order), out);
    }
    batch.set(name, stacked.permute(restore));
  }
  return batch;
}

}  // namespace

class Loader::Pipeline {
 public:
  Pipeline(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options)
      : dataset_(std::move(dataset)), options_(options), size_(dataset_->size()), planned_(options.first_batch) {
    require(options.rank >= 0 && options.rank < options.world_size, "there is no rank ", options.rank, " among ",
            options.world_size, " processes");
    require(options.batch_size > 0 && options.batch_size % options.world_size == 0, "the batch size, ",
            options.batch_size, ", must be a positive multiple of the number of processes, ", options.world_size);
    require(options.workers >= -1, "the number of loader threads cannot be ", options.workers);
    require(options.prefetch > 0, "the loader must prefetch at least one batch, not ", options.prefetch);
    require(options.first_batch >= 0, "the loader cannot start at batch ", options.first_batch);
    batches_per_epoch = options.drop_last ? size_ / options.batch_size : ceil_div(size_, options.batch_size);
    require(batches_per_epoch > 0, "the data set has ", size_, " items, too few for a batch of ", options.batch_size);
    end_ = options.one_epoch ? (planned_ / batches_per_epoch + 1) * batches_per_epoch : INT64_MAX;

    for (int i = 0; i < options.prefetch; ++i) plan();
    const int64_t most_busy = options.prefetch * options.batch_size / options.world_size;
    const int64_t threads = options.workers >= 0 ? options.workers : std::min<int64_t>(loading_threads(), most_busy);
    for (int64_t i = 0; i < threads; ++i) {
      workers_.emplace_back([this](const std::stop_token& stop) {
        std::unique_lock lock(mutex_);
        while (changed_.wait(lock, stop, [&] { return unclaimed() != nullptr; }) && !stop.stop_requested()) work(lock);
      });
    }
  }

  std::optional<Batch> next() {
    const auto start = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    if (jobs_.empty()) return {};
    while (workers_.empty() && !jobs_.front().done) work(lock);
    changed_.wait(lock, [&] { return jobs_.front().done; });
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    plan();
    seconds_waited += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (job.error) std::rethrow_exception(job.error);
    return std::move(job.batch);
  }

  int64_t batches_per_epoch = 0;
  double seconds_waited = 0;

 private:
  struct Job {
    Batch batch;
    std::vector<StateDict> items;
    size_t claimed = 0, loaded = 0;
    std::exception_ptr error;
    bool done = false;
  };

  /// Queues the next batch, if there is one.
  void plan() {
    if (planned_ == end_) return;
    Job& job = jobs_.emplace_back();
    Batch& batch = job.batch;
    batch.number = planned_++;
    batch.epoch = batch.number / batches_per_epoch;
    const int64_t start = batch.number % batches_per_epoch * options_.batch_size;
    const int64_t share = ceil_div(std::min(options_.batch_size, size_ - start), options_.world_size);
    batch.first_position = options_.rank * share;

    const uint64_t seed = options_.seed + (options_.per_rank_shuffle ? options_.rank : 0);
    const kernels::Philox order = kernels::make_philox(seed, batch.epoch, kernels::hash_name("order"));
    for (int64_t i = 0; i < share; ++i) {
      const int64_t position = start + batch.first_position + i;
      batch.items.push_back(options_.shuffle ? kernels::permuted(order, position % size_, size_) : position % size_);
      if (position >= size_) ++batch.repeats;
    }
    job.items.resize(share);
    changed_.notify_all();
  }

  Job* unclaimed() {
    for (Job& job : jobs_)
      if (job.claimed < job.items.size()) return &job;
    return nullptr;
  }

  /// Loads one item, and collates its batch if it was the last. The lock is released meanwhile.
  void work(std::unique_lock<std::mutex>& lock) {
    Job& job = *unclaimed();
    const auto attempt = [&](const auto& task) {
      if (job.error) return;
      std::exception_ptr error;
      lock.unlock();
      try {
        task();
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      if (!job.error) job.error = error;
    };

    const size_t slot = job.claimed++;
    attempt([&] {
      ItemRandom random(options_.seed, job.batch.epoch, job.batch.items[slot]);
      job.items[slot] = dataset_->get(job.batch.items[slot], random);
    });
    if (++job.loaded < job.items.size()) return;
    attempt([&] { job.batch.tensors = pack_pixels(collate(*dataset_, job.batch.items, job.items), levels_); });
    job.items.clear();
    job.done = true;
    changed_.notify_all();
  }

  std::shared_ptr<const Dataset> dataset_;
  LoaderOptions options_;
  StateDict levels_ = options_.packs_pixels ? dataset_->pixel_levels() : StateDict();
  int64_t size_, planned_, end_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job> jobs_;
  std::vector<std::jthread> workers_;  // last, so that they stop before anything they use is destroyed
};

Loader::Loader(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options)
    : pipeline_(std::make_unique<Pipeline>(std::move(dataset), options)) {}
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

std::optional<Batch> Loader::next() { return pipeline_->next(); }
int64_t Loader::batches_per_epoch() const { return pipeline_->batches_per_epoch; }
double Loader::seconds_waited() const { return pipeline_->seconds_waited; }

}  // namespace kinema::data
