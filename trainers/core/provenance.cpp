#include "trainers/core/provenance.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <fstream>
#include <set>
#include <sstream>

#include "engine/dist/communicator.h"
#include "kernels/backend/backend.h"
#include "trainers/core/settings.h"

namespace kinema::trainers {
namespace {

io::Object command_line() {
  io::Object words = io::Object::list();
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.append(word);
  return words;
}

}  // namespace

// Those that are really mapped, whatever the build was linked against.
std::vector<std::string> loaded_libraries() {
  constexpr std::array kTelling{"libdnnl",    "libhwy",   "libgomp",   "libavcodec", "libavfilter", "libavformat",
                                "libswscale", "libhdf5",  "libmpi",    "libcuda",    "libcublas",   "libcudnn",
                                "libnccl",    "libnvrtc", "libstdc++", "libkinema"};
  std::set<std::string> names;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::string name = line.substr(line.rfind('/') + 1);
    if (std::any_of(kTelling.begin(), kTelling.end(), [&](const char* start) { return name.starts_with(start); }))
      names.insert(name);
  }
  return {names.begin(), names.end()};
}

std::string describe_process(Device device, int64_t first_step) {
  utsname system{};
  uname(&system);
  std::array<char, 32> time{};
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::strftime(time.data(), time.size(), "%FT%TZ", gmtime_r(&now, &utc));
  std::error_code ignored;
  const std::vector<std::string> libraries = loaded_libraries();

  std::string text;
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, io::Object>>{
           {"version", 1},
           {"time", time.data()},
           {"first_step", first_step},
           {"command", command_line()},
           {"folder", std::filesystem::current_path(ignored).string()},
           {"commit", kCommit},
           {"compiler", __VERSION__},
           {"libraries", io::Object::list({libraries.begin(), libraries.end()})},
           {"host", system.nodename},
           {"system", concat(system.sysname, " ", system.release, " ", system.machine)},
           {"processor", device_name(Device::cpu())},
           {"threads", kernels::cpu_threads()},
           {"device", device_name(device)},
           {"ranks", dist::current_group().size()}}) {
    text += concat(text.empty() ? "{\"" : ", \"", name, "\": ", to_toml(value));  // these TOML values are JSON too
  }
  return text + "}";
}

bool was_started_like_this(const std::filesystem::path& folder) {
  const auto without_resume = [](std::string text) {
    constexpr std::string_view kFlag = ", \"--resume\"";
    for (size_t at = 0; (at = text.find(kFlag)) != text.npos;) text.erase(at, kFlag.size());
    return text;
  };
  const std::string command = without_resume("\"command\": " + to_toml(command_line()));
  std::ifstream starts(folder / "starts.jsonl");
  for (std::string line; std::getline(starts, line);) {
    if (without_resume(line).find(command) != line.npos) return true;
  }
  return false;
}

int64_t resident_bytes() {
  int64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kib;
  }
  return 1024 * kib;
}

double process_age() {
  constexpr int kFieldsBeforeStart = 19;  // after the program's name, which may hold spaces
  std::ifstream stat("/proc/self/stat");
  std::string line;
  std::getline(stat, line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int i = 0; i < kFieldsBeforeStart; ++i) fields >> line;
  double ticks = 0;
  fields >> ticks;
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec) -
         ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace kinema::trainers
