#include "engine/core/device.h"

#include <dlfcn.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "engine/compiler/trace.h"
#include "engine/core/graph.h"
#include "engine/core/stream.h"

namespace kinema {
namespace {

struct CudaLibrary {
  kernels::Backend* backend = nullptr;
  std::string why_not;
};

CudaLibrary load_cuda() {
  if (!KINEMA_HAS_CUDA) return {nullptr, "this build has no CUDA back end"};
  void* library = dlopen(cuda_library_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, kernels::kCudaEntryPoint) : nullptr;
  if (entry == nullptr) return {nullptr, concat("the CUDA back end did not load: ", dlerror())};
  try {
    return {reinterpret_cast<kernels::CudaEntryPoint*>(entry)(), ""};
  } catch (const std::exception& error) {
    return {nullptr, error.what()};
  }
}

const CudaLibrary& cuda_library() {
  static const CudaLibrary library = load_cuda();
  return library;
}

DeviceState& cuda_state(Device device) {
  require(why_no_cuda().empty(), "cannot use ", device, ": ", why_no_cuda(), ". Use the device cpu");
  static auto* states = new std::vector<DeviceState*>(cuda_device_count());
  require(device.index >= 0 && device.index < std::ssize(*states), "there is no ", device, ": this machine has ",
          states->size(), " GPU(s), numbered from 0");
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  DeviceState*& state = (*states)[device.index];
  if (state == nullptr) state = new DeviceState(device, cuda_library().backend);
  return *state;
}

}  // namespace

std::string cuda_library_path() {
  if (const char* chosen = std::getenv("KINEMA_CUDA_LIBRARY")) return chosen;
  constexpr const char* kName = "libkinema_cuda.so";
  std::error_code ignored;
  const auto beside = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "../lib" / kName;
  return std::filesystem::exists(beside, ignored) ? beside.string() : kName;
}

DeviceState::DeviceState(Device device, kernels::Backend* backend)
    : backend(backend), info{"shapes only"}, allocator(device, backend != nullptr ? backend->runtime : nullptr) {
  if (backend == nullptr) return;
  info = runtime().info(device.index);
  runtime().select(device.index);
  if (device.kind == Device::Kind::cuda) main_stream = runtime().create_stream();
}

kernels::StreamHandle DeviceState::borrow_stream() {
  const std::lock_guard lock(mutex_);
  if (spare_streams_.empty()) return runtime().create_stream();
  const kernels::StreamHandle stream = spare_streams_.back();
  spare_streams_.pop_back();
  return stream;
}

void DeviceState::return_stream(kernels::StreamHandle stream) noexcept {
  const std::lock_guard lock(mutex_);
  spare_streams_.push_back(stream);
}

DeviceState& device_state(Device device) {
  if (device.kind == Device::Kind::cuda) return cuda_state(device);
  static auto* cpu = new DeviceState(Device::cpu(), &kernels::cpu_backend());
  static auto* meta = new DeviceState(Device::meta(), nullptr);
  return device.kind == Device::Kind::cpu ? *cpu : *meta;
}

DeviceState& activate(Device device) {
  DeviceState& state = device_state(device);
  if (device.kind == Device::Kind::cuda) state.runtime().select(device.index);
  return state;
}

void order_streams(kernels::Runtime& runtime, kernels::StreamHandle earlier, kernels::StreamHandle later) {
  const kernels::EventHandle event = runtime.record_event(earlier);
  runtime.wait_event(later, event);
  runtime.destroy_event(event);
}

Device Device::parse(std::string_view name) {
  if (name == "cpu") return cpu();
  if (name == "auto") return why_no_cuda().empty() ? parse("cuda") : cpu();
  Device device = cuda();
  const char* end = name.data() + name.size();
  const bool numbered =
      name.starts_with("cuda:") && name.size() > 5 && std::from_chars(name.data() + 5, end, device.index).ptr == end;
  require(name == "cuda" || numbered, "unknown device '", name, "': expected auto, cpu, cuda or cuda:N");
  device_state(device);
  return device;
}

std::string to_string(Device device) {
  if (device.kind != Device::Kind::cuda) return device.kind == Device::Kind::cpu ? "cpu" : "meta";
  return device.index == 0 ? "cuda" : concat("cuda:", device.index);
}

std::string device_name(Device device) { return device_state(device).info.name; }
bool has_native_bf16(Device device) { return device_state(device).info.native_bf16; }
const std::string& why_no_cuda() { return cuda_library().why_not; }
int cuda_device_count() { return why_no_cuda().empty() ? cuda_library().backend->runtime->device_count() : 0; }

void synchronize(Device device) {
  const compiler::Untraced now;
  if (device.kind != Device::Kind::cuda) return;
  note_host_contact();
  activate(device).runtime().synchronize(Stream::current(device).handle());
}

MemoryStats memory_stats(Device device) { return device_state(device).allocator.stats(); }
void reset_peak_memory(Device device) { device_state(device).allocator.reset_peak(); }
void release_cached_memory(Device device) { activate(device).allocator.release_cache(); }

}  // namespace kinema
