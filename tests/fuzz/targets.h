// What the fuzzer runs, and what the test replays.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace kinema::fuzz {

/// Gives `bytes` to a parser as a file, and uses the result. Returns whether it was accepted. Throws if a refusal is
/// not an InputError that names the file, or if what was accepted is not sound.
using Target = bool (*)(std::string_view bytes);

/// By the name of their folder in inputs/.
const std::map<std::string, Target>& targets();

}  // namespace kinema::fuzz
