#include <dlfcn.h>
#include <fmt/core.h>

#include <fstream>
#include <future>

#include "cli/commands.h"
#include "cli/self_check.h"
#include "engine/core/device_state.h"
#include "trainers/core/config_file.h"
#include "trainers/core/provenance.h"
#include "trainers/registry.h"

namespace kinema::cli {
namespace {

namespace fs = std::filesystem;
using namespace trainers;

void show(std::string_view what, std::string_view text) { fmt::print("{:<10} {}\n", what, text); }

std::string describe(Device device) {
  return concat(device_name(device), ", ", format_bytes(static_cast<double>(device_state(device).info.total_bytes)),
                has_native_bf16(device) ? ", native bf16" : "");
}

std::string driver() {
  std::string line;
  return std::getline(std::ifstream("/proc/driver/nvidia/version"), line) ? line : "NVIDIA's is not loaded";
}

std::string state_of_nccl() {
  const fs::path library = fs::path(cuda_library_path()).replace_filename("libkinema_nccl.so");
  return dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr ? "loads" : concat("one GPU a job: ", dlerror());
}

std::string state_of_cudnn() {
  const char* chosen = std::getenv("KINEMA_CUDNN_LIBRARY");
  void* library = dlopen(chosen != nullptr ? chosen : "libcudnn.so.9", RTLD_NOW | RTLD_LOCAL);
  void* version = library != nullptr ? dlsym(library, "cudnnGetVersion") : nullptr;
  if (version == nullptr) return concat("our kernels take every shape: ", dlerror());
  const size_t number = reinterpret_cast<size_t (*)()>(version)();
  return concat(number / 10000, '.', number / 100 % 100, '.', number % 100);
}

bool examine(const std::string& device_word) {
  show("kinema", concat(KINEMA_VERSION, ", commit ", kCommit));
  show("cpu", concat(describe(Device::cpu()), ", ", kernels::cpu_threads(), " threads"));
  show("driver", driver());
  const Device device = Device::parse(device_word);
  if (!why_no_cuda().empty()) {
    show("cuda", "none: " + why_no_cuda());
  } else {
    show("cuda", concat(cuda_device_count(), " GPU(s), through ", cuda_library_path()));
    if (device != Device::cpu()) show("gpu", describe(device));
    show("cudnn", state_of_cudnn());
    show("nccl", state_of_nccl());
  }
  std::string libraries;
  for (const std::string& name : loaded_libraries()) libraries += concat(libraries.empty() ? "" : " ", name);
  show("libraries", libraries);

  fmt::print("self-check on {}:\n", to_string(device));
  return self_check(device);
}

bool knows_every_key(const Program& program, const Recipe& recipe, const fs::path& config) {
  try {
    return std::ranges::all_of(read_config(find_config(config, recipe.name), program),
                               [&](const Assignment& a) { return recipe.settings.has(a.key); });
  } catch (const InputError&) {
    return false;
  }
}

/// The only trainer that knows all of the file's keys, or else the one that its folder is named after.
Program trainer_of(const fs::path& config) {
  std::vector<Program> fitting;
  std::optional<Program> named;
  for (const auto& [name, make] : shipped_models()) {
    const Program program = make();
    const std::unique_ptr<Recipe> recipe = program.make_recipe();
    if (knows_every_key(program, *recipe, config)) fitting.push_back(program);
    if (fs::absolute(config).lexically_normal().parent_path().filename() == name) named = program;
  }
  if (fitting.size() == 1) return fitting[0];
  if (named) return *named;
  if (fitting.empty() && config.extension() == ".toml") read_toml(config);  // for its error, if it has one
  fail(config, fitting.empty() ? " is no trainer's configuration" : " would suit several trainers",
       ". Ask the one that you mean: kinema-MODEL doctor ", config);
}

}  // namespace

bool examine_machine(const std::string& device, double seconds) {
  std::future<bool> passed = std::async(std::launch::async, examine, device);
  if (passed.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready) return passed.get();
  std::fflush(stdout);
  fmt::print(stderr,
             "kinema: no verdict after {} s: the device hangs, or its driver is still compiling. See --seconds\n",
             seconds);
  std::_Exit(1);  // a thread that waits for a device cannot be stopped
}

int examine_config(std::span<char* const> words) {
  std::vector<const char*> line{"kinema", "doctor"};
  line.insert(line.end(), words.begin(), words.end());
  return run_program(trainer_of(words[0]), static_cast<int>(line.size()), line.data());
}

}  // namespace kinema::cli
