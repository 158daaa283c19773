// cuDNN's graph API, loaded on first use. A handle or a plan serves one thread at a time, so callers hold the router's
// lock for all but `why_unusable`.
#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <optional>
#include <vector>

#include "kernels/backend/cuda.h"

namespace kinema::kernels::cuda::cudnn {

/// Of every tensor's address, in bytes. The fast engines need this much, and none gains from more.
inline constexpr int64_t kAlignment = 16;

/// Loads the library. Empty if that worked.
const std::string& why_unusable();
int64_t version();

class Failure : public Error {
 public:
  Failure(const std::string& message, bool is_refusal) : Error(message), is_refusal(is_refusal) {}

  bool is_refusal;  ///< cuDNN does not do this problem, and nothing is broken
};

struct Attribute;

/// Shares one of cuDNN's descriptors, and keeps alive those that it refers to.
class Descriptor {
 public:
  /// Blank, for cuDNN to fill in.
  explicit Descriptor(cudnnBackendDescriptorType_t type);
  /// Finalised.
  Descriptor(cudnnBackendDescriptorType_t type, const std::vector<Attribute>& attributes);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

 private:
  std::shared_ptr<void> handle_;
  std::vector<Descriptor> parts_;
};

/// A name and a value, or a list of values, whose C++ type gives cuDNN's.
struct Attribute {
  template <class T>
  Attribute(cudnnBackendAttributeName_t name, const T& value) : name(name) {
    if constexpr (requires { value.begin(); }) {
      for (const auto& element : value) add(element);
    } else {
      add(value);
    }
  }

  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type{};
  int64_t count = 0;
  std::vector<char> bytes;
  std::vector<Descriptor> parts;

 private:
  void add(bool x) { append(CUDNN_TYPE_BOOLEAN, x); }
  void add(int64_t x) { append(CUDNN_TYPE_INT64, x); }
  void add(float x) { append(CUDNN_TYPE_FLOAT, x); }
  void add(void* x) { append(CUDNN_TYPE_VOID_PTR, x); }
  void add(cudnnHandle_t x) { append<void*>(CUDNN_TYPE_HANDLE, x); }
  void add(cudnnDataType_t x) { append(CUDNN_TYPE_DATA_TYPE, x); }
  void add(cudnnConvolutionMode_t x) { append(CUDNN_TYPE_CONVOLUTION_MODE, x); }
  void add(cudnnPointwiseMode_t x) { append(CUDNN_TYPE_POINTWISE_MODE, x); }
  void add(cudnnNanPropagation_t x) { append(CUDNN_TYPE_NAN_PROPOGATION, x); }
  void add(cudnnBackendHeurMode_t x) { append(CUDNN_TYPE_HEUR_MODE, x); }
  void add(cudnnReduceTensorOp_t x) { append(CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, x); }
  void add(const Descriptor& x) { append(CUDNN_TYPE_BACKEND_DESCRIPTOR, parts.emplace_back(x).get()); }

  template <class T>
  void append(cudnnBackendAttributeType_t kind, T x) {
    type = kind;
    ++count;
    bytes.insert(bytes.end(), reinterpret_cast<const char*>(&x), reinterpret_cast<const char*>(&x) + sizeof(T));
  }
};

enum class Place { device, host, inside_the_graph };

/// Of the view's type, sizes and strides. `id` is the place of its address in what `Plan::run` is given.
Descriptor tensor(int64_t id, const View& view, Place place = Place::device);

/// y = mode(x, b), in f32.
Descriptor pointwise(cudnnPointwiseMode_t mode, const Descriptor& y, const Descriptor& x,
                     const std::optional<Descriptor>& b = {});

class Plan {
 public:
  explicit Plan(const Descriptor& plan);

  /// Null addresses are left out. The workspace is scratch memory.
  void run(const Context& context, const std::vector<void*>& addresses) const;
  int64_t workspace_bytes() const { return workspace_bytes_; }

 private:
  Descriptor plan_;
  int64_t workspace_bytes_ = 0;
};

/// The ways that cuDNN's heuristic offers to run some operations, best first, less those that are not deterministic or
/// that round more than our kernels do.
class Engines {
 public:
  /// `needs_f32` rules out tensor cores, which would round f32 inputs to TF32.
  Engines(const Context& context, const std::vector<Descriptor>& operations, bool needs_f32);

  int size() const { return static_cast<int>(engines_.size()); }
  /// Whether `plan` has to compile it, which takes about a second.
  bool is_compiled(int position) const { return engines_[position].is_compiled; }
  /// Nothing if there is no such engine, it refuses after all, or it wants too much workspace.
  std::optional<Plan> plan(int position) const;

 private:
  struct Engine {
    Descriptor configuration;
    bool is_compiled;
  };

  cudnnHandle_t handle_;
  std::optional<Descriptor> heuristic_;
  std::vector<Engine> engines_;
};

}  // namespace kinema::kernels::cuda::cudnn
