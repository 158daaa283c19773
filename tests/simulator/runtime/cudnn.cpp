// cuDNN's graph API. The real library checks the descriptors, runs its heuristics and builds its plans: where the
// program gives it a handle, it gets the simulated GPU's properties, with which it needs no device. Plans then run on
// the host.
#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "tests/simulator/runtime/cudnn_graph.h"
#include "tests/simulator/runtime/graphs.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace kinema::sim::cudnn {
namespace {

/// The library may have been loaded locally, where the dynamic linker would not look for us.
void* real_function(const char* name) {
  void* library = dlopen(text("libcudnn.so.", CUDNN_MAJOR).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* function = library ? dlsym(library, name) : nullptr;
  if (!function) fault(text("cannot find ", name, ": the real cuDNN must be loaded, as a shared library"));
  return function;
}

#define KINEMA_REAL(name)                                                                    \
  [] {                                                                                       \
    static const auto kFunction = reinterpret_cast<decltype(&::name)>(real_function(#name)); \
    return kFunction;                                                                        \
  }()

/// cuDNN opens libcuda.so.1 by name, and finds this one if it is loaded already.
void load_driver() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_driver), &own);
  const auto path = std::filesystem::path(own.dli_fname).replace_filename("libkinema_sim_driver.so");
  if (!dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) fault(text("cuDNN needs the simulator's driver: ", dlerror()));
}

/// The keys are those of cuDNN 9.19; CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stdout names any that another version
/// misses.
std::string properties_as_json() {
  const cudaDeviceProp p = chosen_properties();
  const auto attribute = [](cudaDeviceAttr which) {
    int value = 0;
    cudaDeviceGetAttribute(&value, which, 0);
    return value;
  };
  const auto triple = [](const int* v) { return text('[' + text(v[0]), ",", v[1], ",", v[2], "]"); };
  const std::pair<const char*, std::string> fields[] = {
      {"deviceVer", text(p.major * 100 + p.minor * 10)},
      {"deviceName", text("\"", +p.name, "\"")},
      {"driverVer", text(CUDART_VERSION)},
      {"cudaDeviceId", "0"},
      {"pciDeviceId", "0"},
      {"isTccDriver", "0"},
      {"supportCoopLaunch", "1"},
      {"warpSize", text(p.warpSize)},
      {"multiProcessorCount", text(p.multiProcessorCount)},
      {"maxSharedMemoryPerBlock", text(p.sharedMemPerBlock)},
      {"maxSharedMemoryPerBlockOptin", text(p.sharedMemPerBlockOptin)},
      {"reservedSharedMemoryPerBlock", text(p.reservedSharedMemPerBlock)},
      {"maxRegistersPerSM", text(p.regsPerMultiprocessor)},
      {"regsPerBlock", text(p.regsPerBlock)},
      {"maxCtasPerSM", text(p.maxBlocksPerMultiProcessor)},
      {"maxThreadsPerBlock", text(p.maxThreadsPerBlock)},
      {"maxThreadsPerSM", text(p.maxThreadsPerMultiProcessor)},
      {"maxBlockSize", triple(p.maxThreadsDim)},
      {"maxGridSize", triple(p.maxGridSize)},
      {"totalGlobalMem", text(p.totalGlobalMem)},
      {"l2CacheSize", text(p.l2CacheSize)},
      {"smClockRateKHz", text(attribute(cudaDevAttrClockRate))},
      {"memClockRateKHz", text(attribute(cudaDevAttrMemoryClockRate))}};
  std::string json;
  for (const auto& [key, value] : fields) json += text(json.empty() ? "{\"" : ",\"", key, "\":", value);
  return json + "}";
}

cudnnStatus_t set_device(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name) {
  static const cudnnBackendDescriptor_t kDevice = [] {
    const std::string json = properties_as_json();
    cudnnBackendDescriptor_t made = nullptr;
    if (KINEMA_REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made) ||
        KINEMA_REAL(cudnnBackendSetAttribute)(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                              std::ssize(json), json.data()) ||
        KINEMA_REAL(cudnnBackendFinalize)(made))
      fault("this version of cuDNN refuses the simulated GPU's properties: " + json);
    return made;
  }();
  return KINEMA_REAL(cudnnBackendSetAttribute)(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &kDevice);
}

/// Of the descriptors that are alive.
class Records {
 public:
  void add(void* descriptor, cudnnBackendDescriptorType_t type) {
    const std::lock_guard lock(mutex_);
    records_[descriptor] = std::make_shared<Record>(Record{type});
  }
  void remove(void* descriptor) {
    const std::lock_guard lock(mutex_);
    require(records_.erase(descriptor) == 1, "a descriptor is destroyed twice");
  }
  std::shared_ptr<Record> of(void* descriptor) {
    const std::lock_guard lock(mutex_);
    require(records_.contains(descriptor), "a descriptor was destroyed or never made");
    return records_.at(descriptor);
  }

 private:
  std::mutex mutex_;
  std::map<void*, std::shared_ptr<Record>> records_;
};

Records& records() {
  static auto* const instance = new Records;
  return *instance;
}

size_t size_of(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR: return 8;
    default: return 4;
  }
}

/// Copies into its record what the real library says of a descriptor.
void note_attribute(Record& record, void* descriptor, Record::Name name, cudnnBackendAttributeType_t type,
                    int64_t most) {
  std::vector<char>& bytes = record.values[name];
  bytes.resize(most * size_of(type));
  int64_t count = 0;
  require(!KINEMA_REAL(cudnnBackendGetAttribute)(descriptor, name, type, most, &count, bytes.data()),
          text("cuDNN will not give attribute ", name));
  bytes.resize(count * size_of(type));
}

/// What a plan needs of a configuration that the heuristic has filled in: its graph, and its engine's notes.
void note_configuration(void* configuration, const Record& heuristic) {
  Record& record = *records().of(configuration);
  record.parts = heuristic.parts;
  cudnnBackendDescriptor_t engine = nullptr;
  int64_t count = 0;
  KINEMA_REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  KINEMA_REAL(cudnnBackendGetAttribute)
  (configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine);
  note_attribute(record, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                 CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  KINEMA_REAL(cudnnBackendDestroyDescriptor)(engine);
}

/// What KINEMA_SIM_CUDNN plants.
bool is_planted(std::string_view trouble) {
  const char* setting = std::getenv("KINEMA_SIM_CUDNN");
  const std::string_view planted = setting ? setting : "";
  if (!planted.empty() && planted != "no_plan" && planted != "wrong" && planted != "fails" && planted != "slow")
    fault(text("KINEMA_SIM_CUDNN is '", planted, "'; expected no_plan, wrong, fails or slow"));
  return planted == trouble;
}

Execution execution_of(const Record& plan, const Record& pack) {
  const Record& configuration = plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  Execution call{configuration.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)};
  for (const int note : configuration.list<int>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)) {
    call.on_tensor_cores |= note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    require(
        note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE || note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP,
        text("the engine has numerical note ", note, ", so its results are not the ones that would be computed here"));
  }
  call.bind(pack);
  return call;
}

}  // namespace

KINEMA_EXPORT cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  use_current_gpu(__func__);
  const auto device = Device::get();
  forbid_if_any_is_captured(__func__);
  load_driver();
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

KINEMA_EXPORT cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

KINEMA_EXPORT cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  if (!handle) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

KINEMA_EXPORT cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                                         cudnnBackendDescriptor_t* descriptor) {
  const cudnnStatus_t status = KINEMA_REAL(cudnnBackendCreateDescriptor)(type, descriptor);
  if (status != CUDNN_STATUS_SUCCESS) return status;
  records().add(*descriptor, type);
  return type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR ? set_device(*descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP)
                                                     : status;
}

KINEMA_EXPORT cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  records().remove(descriptor);
  return KINEMA_REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

KINEMA_EXPORT cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                                     cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                                     int64_t count, const void* elements) {
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE) return set_device(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  Record& record = *records().of(descriptor);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    Record::Parts& parts = record.parts[name] = {};
    for (int64_t i = 0; i < count; ++i) parts.push_back(records().of(static_cast<void* const*>(elements)[i]));
  } else {
    const auto* bytes = static_cast<const char*>(elements);
    record.values[name].assign(bytes, bytes + count * size_of(type));
  }
  return KINEMA_REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, elements);
}

KINEMA_EXPORT cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Record& record = *records().of(descriptor);
  if (record.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return KINEMA_REAL(cudnnBackendFinalize)(descriptor);
  {
    const auto device = Device::get();
    forbid_unless_relaxed("the building of a cuDNN plan, which may load a kernel");
  }
  if (is_planted("no_plan")) return CUDNN_STATUS_NOT_SUPPORTED;
  const cudnnStatus_t status = KINEMA_REAL(cudnnBackendFinalize)(descriptor);
  if (status == CUDNN_STATUS_SUCCESS)
    note_attribute(record, descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1);
  return status;
}

KINEMA_EXPORT cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                                     cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                                     int64_t most, int64_t* count, void* elements) {
  const auto record = records().of(descriptor);
  const cudnnStatus_t status = KINEMA_REAL(cudnnBackendGetAttribute)(descriptor, name, type, most, count, elements);
  if (status == CUDNN_STATUS_SUCCESS && name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    for (int64_t i = 0; i < std::min(most, *count); ++i) note_configuration(static_cast<void**>(elements)[i], *record);
  }
  return status;
}

KINEMA_EXPORT cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                                cudnnBackendDescriptor_t variant_pack) {
  if (!handle) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  if (is_planted("fails")) return CUDNN_STATUS_EXECUTION_FAILED;
  const Record &planned = *records().of(plan), &pack = *records().of(variant_pack);
  require(planned.values.contains(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE), "the plan was not finalised");
  const auto bytes = planned.value<uint64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  const auto workspace = pack.value<uint64_t>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  require(workspace % 16 == 0, "the workspace must be aligned to 16 bytes");

  submit(__func__, handle->stream, [=, call = execution_of(planned, pack)](cudaStream_t on) {
    const auto device = Device::get();
    ++device->calls.cudnn_executions;
    device->operate("cudnnBackendExecute", on, [&] {
      const bool ends_only = is_switched_on("KINEMA_SIM_ENDS_ONLY");
      if (bytes > 0) device->memory.record_write(workspace, ends_only ? 1 : bytes);
      if (bytes > 0) device->memory.record_write(workspace + bytes - 1, 1);
      ends_only ? call.touch_ends(device->memory) : call.run(device->memory, is_planted("wrong"));
    });
    for (int delay = is_planted("slow") ? 1 << 20 : 0; delay > 0; --delay) device->timeline.tick();
  });
  return CUDNN_STATUS_SUCCESS;
}

/// For tests, while they run.
KINEMA_EXPORT uint64_t kinema_sim_cudnn_executions() { return Device::get()->calls.cudnn_executions; }

}  // namespace kinema::sim::cudnn
