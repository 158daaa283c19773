#include "kernels/route/cuda_cudnn.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <map>

namespace kinema::kernels::cuda::cudnn {
namespace {

constexpr int64_t kMostWorkspace = int64_t{1} << 30;

struct Library {
  Library() {
    if (file == nullptr) {
      why_unusable = dlerror();
    } else if (why_unusable.empty() && cudnnGetVersion() / 10000 != CUDNN_MAJOR) {
      why_unusable = concat("its version is ", cudnnGetVersion(), ", and Kinema needs ", CUDNN_MAJOR, ".x");
    }
  }

  static void* open() {
    const char* chosen = std::getenv("KINEMA_CUDNN_LIBRARY");
    return dlopen(chosen != nullptr ? chosen : concat("libcudnn.so.", CUDNN_MAJOR).c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  /// In the order that the loader would search, had we linked to it.
  void* find(const char* name) {
    if (file == nullptr) return nullptr;
    void* const own = dlsym(file, name);
    if (own == nullptr) why_unusable = concat("the library lacks ", name);
    void* const earlier = dlsym(RTLD_DEFAULT, name);
    return earlier != nullptr ? earlier : own;
  }

  std::string why_unusable;
  void* file = open();
#define KINEMA_IMPORT(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))
  KINEMA_IMPORT(cudnnGetVersion);
  KINEMA_IMPORT(cudnnGetErrorString);
  KINEMA_IMPORT(cudnnCreate);
  KINEMA_IMPORT(cudnnSetStream);
  KINEMA_IMPORT(cudnnBackendCreateDescriptor);
  KINEMA_IMPORT(cudnnBackendDestroyDescriptor);
  KINEMA_IMPORT(cudnnBackendSetAttribute);
  KINEMA_IMPORT(cudnnBackendGetAttribute);
  KINEMA_IMPORT(cudnnBackendFinalize);
  KINEMA_IMPORT(cudnnBackendExecute);
#undef KINEMA_IMPORT
};

const Library& library() {
  static const auto* const instance = new Library;
  return *instance;
}

void check(cudnnStatus_t status, const char* action, bool may_refuse = true) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const int category = CUDNN_STATUS_CATEGORY(status);
  const bool is_installed_badly = status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER ||
                                  status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART ||
                                  status == CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING ||
                                  status == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
  throw Failure(concat("cuDNN failed to ", action, ": ", library().cudnnGetErrorString(status)),
                may_refuse && !is_installed_badly &&
                    (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM));
}

/// One for each device, kept until the process ends.
cudnnHandle_t handle_of(const Context& context) {
  static auto* const handles = new std::map<int, cudnnHandle_t>;
  if (!handles->contains(context.device)) {
    cudnnHandle_t handle = nullptr;
    check(library().cudnnCreate(&handle), "start", /*may_refuse=*/false);
    handles->emplace(context.device, handle);
  }
  return handles->at(context.device);
}

/// At most as many values as `room` has. Descriptors in it are filled in.
template <class T>
std::vector<T> read(const Descriptor& from, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                    std::vector<T> room) {
  int64_t count = 0;
  check(library().cudnnBackendGetAttribute(from.get(), name, type, std::ssize(room), &count, room.data()),
        "read an attribute");
  room.resize(std::min(count, std::ssize(room)));
  return room;
}

/// A list of descriptors. Asking for its length first would run a heuristic twice.
std::vector<Descriptor> read_parts(const Descriptor& from, cudnnBackendAttributeName_t name,
                                   cudnnBackendDescriptorType_t type, int most) {
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> handles(most);
  for (auto& handle : handles) handle = parts.emplace_back(type).get();
  parts.erase(parts.begin() + std::ssize(read(from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles)), parts.end());
  return parts;
}

constexpr int kMostNotes = 32;  ///< a newer library may know more kinds than our header

bool is_exact_enough(const Descriptor& engine, bool needs_f32) {
  const auto notes =
      read(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::vector<int>(kMostNotes));
  return std::all_of(notes.begin(), notes.end(), [&](int note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP || (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !needs_f32);
  });
}

bool needs_compiling(const Descriptor& engine) {
  const auto notes =
      read(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::vector<int>(kMostNotes));
  return std::count(notes.begin(), notes.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

}  // namespace

const std::string& why_unusable() { return library().why_unusable; }
int64_t version() { return static_cast<int64_t>(library().cudnnGetVersion()); }

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle = nullptr;
  check(library().cudnnBackendCreateDescriptor(type, &handle), "make a descriptor");
  handle_.reset(handle, library().cudnnBackendDestroyDescriptor);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type, const std::vector<Attribute>& attributes) : Descriptor(type) {
  for (const Attribute& a : attributes) {
    check(library().cudnnBackendSetAttribute(get(), a.name, a.type, a.count, a.bytes.data()), "set an attribute");
    parts_.insert(parts_.end(), a.parts.begin(), a.parts.end());
  }
  check(library().cudnnBackendFinalize(get()), "finalise a descriptor");
}

Descriptor tensor(int64_t id, const View& view, Place place) {
  const cudnnDataType_t type = view.dtype == DType::f32    ? CUDNN_DATA_FLOAT
                               : view.dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16
                               : view.dtype == DType::f16  ? CUDNN_DATA_HALF
                               : view.dtype == DType::i32  ? CUDNN_DATA_INT32
                                                           : CUDNN_DATA_BOOLEAN;
  return {CUDNN_BACKEND_TENSOR_DESCRIPTOR,
          {{CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
           {CUDNN_ATTR_TENSOR_DATA_TYPE, type},
           {CUDNN_ATTR_TENSOR_DIMENSIONS, view.sizes},
           {CUDNN_ATTR_TENSOR_STRIDES, view.strides},
           {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kAlignment},
           {CUDNN_ATTR_TENSOR_IS_VIRTUAL, place == Place::inside_the_graph},
           {CUDNN_ATTR_TENSOR_IS_BY_VALUE, place == Place::host}}};
}

Descriptor pointwise(cudnnPointwiseMode_t mode, const Descriptor& y, const Descriptor& x,
                     const std::optional<Descriptor>& b) {
  const Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
                            {{CUDNN_ATTR_POINTWISE_MODE, mode},
                             {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT},
                             {CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN}});
  std::vector<Attribute> attributes{{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function},
                                    {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x},
                                    {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y}};
  if (b) attributes.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *b);
  return {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, attributes};
}

Plan::Plan(const Descriptor& plan)
    : plan_(plan),
      workspace_bytes_(
          read(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::vector<int64_t>(1)).at(0)) {}

void Plan::run(const Context& context, const std::vector<void*>& addresses) const {
  std::vector<int64_t> ids;
  std::vector<void*> present;
  for (int64_t id = 0; id < std::ssize(addresses); ++id) {
    if (addresses[id] == nullptr) continue;
    ids.push_back(id);
    present.push_back(addresses[id]);
  }
  void* const workspace = workspace_bytes_ > 0 ? context.scratch<char>(workspace_bytes_) : nullptr;
  const Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids},
                                                                {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, present},
                                                                {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace}});
  cudnnHandle_t handle = handle_of(context);
  check(library().cudnnSetStream(handle, stream_of(context)), "take a stream", /*may_refuse=*/false);
  check(library().cudnnBackendExecute(handle, plan_.get(), pack.get()), "run a plan", /*may_refuse=*/false);
}

Engines::Engines(const Context& context, const std::vector<Descriptor>& operations, bool needs_f32)
    : handle_(handle_of(context)) {
  constexpr int kMostEngines = 64;
  const Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                         {{CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle_}, {CUDNN_ATTR_OPERATIONGRAPH_OPS, operations}});
  // Not the fallback mode, whose engines are there to be general. So are our kernels.
  heuristic_ = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph},
                                                                {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_HEUR_MODE_A}});
  for (const Descriptor& configuration :
       read_parts(*heuristic_, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostEngines)) {
    const Descriptor engine =
        read_parts(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    if (is_exact_enough(engine, needs_f32)) engines_.push_back({configuration, needs_compiling(engine)});
  }
}

std::optional<Plan> Engines::plan(int position) const {
  if (position < 0 || position >= size()) return std::nullopt;
  try {
    const Plan plan({CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                     {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle_},
                      {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engines_[position].configuration}}});
    if (plan.workspace_bytes() <= kMostWorkspace) return plan;
  } catch (const Failure& failure) {
    if (!failure.is_refusal) throw;
  }
  return std::nullopt;
}

}  // namespace kinema::kernels::cuda::cudnn
