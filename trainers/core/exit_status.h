#pragma once

#include <functional>
#include <string_view>

namespace kinema::trainers {

/// The frame of every program's `main`. It returns what `work` does or, after one message, 2 for the user's mistakes
/// and 1 for any other error. A result that could not be printed is an error too.
int exit_status_of(std::string_view program, const std::function<int()>& work);

}  // namespace kinema::trainers
