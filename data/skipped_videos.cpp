#include "data/skipped_videos.h"

namespace kinema::data {

OnUnreadable skip_a_few(std::function<void(const std::string&)> on_note) {
  struct Skipped {
    std::mutex mutex;
    std::set<std::string> names;
  };
  return [on_note = std::move(on_note), skipped = std::make_shared<Skipped>()](const std::string& video,
                                                                               std::string_view reason, int64_t among) {
    const std::scoped_lock lock(skipped->mutex);
    const bool is_new = skipped->names.insert(video).second;
    const int64_t count = std::ssize(skipped->names);
    require(100 * count <= among, count, " of ", among, " videos cannot be used, which is over 1%. The latest is ",
            video, ": ", reason);
    if (is_new) on_note(concat("warning: skipping ", video, " (", count, " of ", among, " videos so far): ", reason));
  };
}

StateDict read_or_replace(const Dataset& dataset, int64_t index, ItemRandom& random,
                          const std::function<StateDict(int64_t)>& read,
                          const std::function<void(int64_t, std::string_view)>& skip) {
  constexpr int kAttempts = 1000;
  require(index >= 0 && index < dataset.size(), "there is no clip ", index, " among ", dataset.size());
  for (int attempt = 0;; ++attempt) {
    try {
      return read(index);
    } catch (const InputError& error) {
      if (attempt == kAttempts) throw;
      skip(index, error.what());
      index = random.below(concat("instead ", attempt), dataset.size());
    }
  }
}

}  // namespace kinema::data
