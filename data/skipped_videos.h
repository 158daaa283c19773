// What becomes of a video that cannot be read.
#pragma once

#include <functional>
#include <mutex>
#include <set>

#include "data/dataset.h"

namespace kinema::data {

/// Is told of such a video, and of the number of videos in the data. Any thread may call it. It refuses by throwing.
using OnUnreadable = std::function<void(const std::string& video, std::string_view reason, int64_t among)>;

/// Names and counts each video once, and refuses them when they are over 1% of all.
OnUnreadable skip_a_few(std::function<void(const std::string&)> on_note);

/// The item that `read` gives. Should it fail, `skip` is told, and an item drawn as "instead" takes its place.
StateDict read_or_replace(const Dataset& dataset, int64_t index, ItemRandom& random,
                          const std::function<StateDict(int64_t)>& read,
                          const std::function<void(int64_t, std::string_view reason)>& skip);

}  // namespace kinema::data
