// Long work on files, spread over all cores.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace kinema::data {

/// Is told after each task, by one thread at a time. `doing` has a place for the count: "opened {} videos".
using Progress = std::function<void(std::string_view doing, int64_t done, int64_t total)>;

/// Threads for reading data: as many as this process's share of the cores, and at least two.
int loading_threads();

/// Runs each task once, in rising order of their starts. The first exception stops the rest, and is thrown.
void run_tasks(int64_t count, const std::function<void(int64_t)>& task, std::string_view doing,
               const Progress& on_progress);

}  // namespace kinema::data
