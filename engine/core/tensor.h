#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/core/device.h"
#include "kernels/common/error.h"
#include "kernels/common/view.h"

namespace kinema {

class Storage;
struct Node;

/// A handle to a strided array on some device, with PyTorch's semantics. Copies of the handle share the elements.
/// A default tensor is undefined, which is how optional arguments are left out.
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::shared_ptr<Storage> storage, DType dtype, const Dims& shape, const Dims& strides, int64_t offset);

  bool defined() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  Device device() const;
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  int rank() const { return shape_.size(); }
  int64_t size(int axis) const { return shape_[wrap(axis)]; }
  int64_t stride(int axis) const { return strides_[wrap(axis)]; }
  int64_t numel() const { return shape_.product(); }
  int64_t nbytes() const { return numel() * size_of(dtype_); }
  bool is_contiguous() const;

  /// `axis` counted from the front; an error if there is no such axis.
  int wrap(int64_t axis) const;

  // Views. They share memory with this tensor, cost nothing, and are differentiable.

  /// Copies only if the strides cannot express the shape. One size may be -1.
  Tensor reshape(const Dims& shape) const;
  Tensor flatten(int first = 0, int last = -1) const;
  Tensor unflatten(int axis, const Dims& sizes) const;
  Tensor permute(const Dims& order) const;
  Tensor transpose(int a, int b) const;
  Tensor movedim(int from, int to) const;
  Tensor unsqueeze(int axis) const;
  Tensor squeeze(int axis) const;
  Tensor narrow(int axis, int64_t start, int64_t length) const;
  Tensor select(int axis, int64_t index) const;
  Tensor operator[](int64_t index) const { return select(0, index); }
  Tensor expand(const Dims& shape) const;

  // Differentiable copies. All but `clone` return this tensor if it already is what was asked for.

  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor contiguous() const;
  Tensor clone() const;

  // In place. Not recorded, and an error for a tensor in a graph; backward reports a saved tensor that has changed.

  /// Broadcasts, converts, and crosses devices.
  void copy_(const Tensor& source) const;
  void fill_(double value) const;
  void add_(const Tensor& other) const;

  // Reading on the host. On a GPU these wait for the device, so they have no place inside a training step.

  double item() const;
  /// The elements in row-major order, converted to T.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values(numel());
    read_into(values.data(), dtype_of<T>());
    return values;
  }
  /// The first element's address, on the tensor's device. In compiled work, what was held back is run first.
  template <class T>
  T* data() const {
    require(dtype_ == dtype_of<T>(), "data: the tensor holds ", dtype_, ", not ", dtype_of<T>());
    return static_cast<T*>(raw_data());
  }
  void* raw_data() const;

  // Autograd; see engine/autograd/autograd.h.

  bool requires_grad() const { return node_ != nullptr; }
  /// The same elements, outside any graph.
  Tensor detach() const { return as_strided(shape_, strides_, offset_); }
  const std::shared_ptr<Node>& node() const { return node_; }
  /// Which of its node's outputs this is.
  int output_index() const { return output_index_; }
  void attach(std::shared_ptr<Node> node, int output_index);

  // For those who write ops.

  const std::shared_ptr<Storage>& storage() const { return storage_; }
  /// In elements, from the start of the storage.
  int64_t offset() const { return offset_; }
  /// Any view of the storage. Not differentiable.
  Tensor as_strided(const Dims& shape, const Dims& strides, int64_t offset) const;
  /// For a contract, and not for reading: in compiled work its address is no real one. An undefined tensor is absent.
  operator kernels::View() const;
  /// A dense tensor's, under other sizes.
  kernels::View viewed_as(const Dims& sizes) const;

 private:
  void* address() const;
  void read_into(void* destination, DType dtype) const;

  std::shared_ptr<Storage> storage_;
  std::shared_ptr<Node> node_;
  Dims shape_, strides_;
  int64_t offset_ = 0;
  int output_index_ = 0;
  DType dtype_ = DType::f32;
};

/// "f32[2, 3] on cpu"
std::string to_string(const Tensor& tensor);

Tensor empty(const Dims& shape, DType dtype = DType::f32, Device device = {});
Tensor full(const Dims& shape, double value, DType dtype = DType::f32, Device device = {});
Tensor zeros(const Dims& shape, DType dtype = DType::f32, Device device = {});
Tensor ones(const Dims& shape, DType dtype = DType::f32, Device device = {});

/// Dense, with its axes in the same order in memory as `like`'s.
Tensor empty_like(const Tensor& like);
Tensor empty_like(const Tensor& like, DType dtype);
Tensor zeros_like(const Tensor& like);

/// A CPU tensor over memory that `owner` keeps alive, such as a mapped file. `data` is aligned to the element type.
Tensor borrow(void* data, const Dims& shape, DType dtype, std::shared_ptr<void> owner);

/// A copy of row-major host memory.
Tensor from_host(const void* data, const Dims& shape, DType dtype, Device device = {});

template <class T>
Tensor from_vector(const std::vector<T>& values, Device device = {}) {
  return from_host(values.data(), {static_cast<int64_t>(values.size())}, dtype_of<T>(), device);
}

}  // namespace kinema
