// Making tensors, writing them in place and reading them. Views and differentiable copies are in ops/view.cpp.
#include "engine/core/tensor.h"

#include <cstring>

#include "engine/compiler/trace.h"
#include "engine/core/graph.h"
#include "engine/core/layout.h"
#include "engine/core/map.h"
#include "engine/core/storage.h"
#include "engine/core/stream.h"

namespace kinema {
namespace {

void before_write(std::string_view op, const Tensor& tensor) {
  require(tensor.defined(), op, ": the tensor is undefined");
  require(!tensor.requires_grad(), op, ": cannot write in place to ", tensor, ", which is in a graph. Use detach()");
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    require(tensor.size(axis) <= 1 || tensor.stride(axis) != 0, op, ": cannot write to an expanded tensor");
  }
  tensor.storage()->mark_changed();
}

/// `source`, or a copy of it where a pointwise kernel could overwrite an element before reading it.
Tensor apart_from(const Tensor& destination, const Tensor& source) {
  if (source.storage() != destination.storage()) return source;
  const bool same_elements = source.offset() == destination.offset() && source.shape() == destination.shape() &&
                             has_strides(source, destination.strides());
  return same_elements ? source : source.detach().clone();
}

/// Copies between two dense tensors of one type and layout, of which exactly one is on the CPU.
void transfer(const Tensor& to, const Tensor& from) {
  const bool uploading = from.device() == Device::cpu();
  const Device gpu = uploading ? to.device() : from.device();
  const compiler::Untraced now{to.storage(), from.storage()};
  note_host_contact();
  kernels::Runtime& runtime = activate(gpu).runtime();
  if (uploading) {
    runtime.upload(to.raw_data(), from.raw_data(), to.nbytes(), Stream::current(gpu).handle());
  } else {
    runtime.download(to.raw_data(), from.raw_data(), to.nbytes(), Stream::current(gpu).handle());
  }
}

}  // namespace

Tensor::Tensor(std::shared_ptr<Storage> storage, DType dtype, const Dims& shape, const Dims& strides, int64_t offset)
    : storage_(std::move(storage)), shape_(shape), strides_(strides), offset_(offset), dtype_(dtype) {}

Device Tensor::device() const {
  require(defined(), "the tensor is undefined");
  return storage_->device();
}

bool Tensor::is_contiguous() const { return has_strides(*this, contiguous_strides(shape_)); }

int Tensor::wrap(int64_t axis) const {
  require(axis >= -rank() && axis < rank(), "there is no axis ", axis, " in ", *this);
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

void* Tensor::raw_data() const {
  if (!defined()) return nullptr;
  if (compiler::Trace* trace = compiler::Trace::on(device())) trace->expose(storage_);
  require(storage_->has_memory(), "data: ", *this,
          " has not been computed: the compiled work that made it has failed, or is still running on another thread");
  if (storage_->data() == nullptr) return nullptr;
  if (Graph* graph = Graph::recording()) graph->uses(storage_);
  return static_cast<char*>(storage_->data()) + offset_ * size_of(dtype_);
}

void* Tensor::address() const {
  compiler::Trace* trace =
      defined() && storage_->bytes() > 0 && !storage_->is_lost() ? compiler::Trace::on(device()) : nullptr;
  if (trace == nullptr) return raw_data();
  if (Graph* graph = Graph::recording()) graph->uses(storage_);
  return trace->address_of(storage_, offset_ * size_of(dtype_));
}

Tensor::operator kernels::View() const { return {address(), dtype_, shape_, strides_}; }

kernels::View Tensor::viewed_as(const Dims& sizes) const {
  return defined() ? kernels::dense_view(address(), dtype_, sizes) : kernels::View();
}

void Tensor::attach(std::shared_ptr<Node> node, int output_index) {
  node_ = std::move(node);
  output_index_ = output_index;
}

Tensor Tensor::as_strided(const Dims& shape, const Dims& strides, int64_t offset) const {
  return {storage_, dtype_, shape, strides, offset};
}

void Tensor::copy_(const Tensor& source) const {
  before_write("copy_", *this);
  broadcast_strides("copy_", source, shape_);
  if (numel() == 0) return;
  if (source.device() == device()) return map_into<fn::Copy>("copy", *this, apart_from(*this, source));
  if (device() == Device::meta()) return;
  require(source.device() != Device::meta(), "copy_: ", source, " has no elements to read");
  if (source.device() != Device::cpu() && device() != Device::cpu()) return copy_(source.detach().to(Device::cpu()));

  const Tensor dense = is_dense(source) ? source : source.detach().contiguous();
  if (dense.dtype() == dtype_ && dense.shape() == shape_ && has_strides(*this, dense.strides())) {
    return transfer(*this, dense);
  }
  const Tensor arrived = empty_strided(dense.shape(), dense.strides(), dense.dtype(), device());
  transfer(arrived, dense);
  map_into<fn::Copy>("copy", *this, arrived);
}

void Tensor::fill_(double value) const {
  before_write("fill_", *this);
  map_into<fn::Copy>("copy", *this, value);
}

void Tensor::add_(const Tensor& other) const {
  before_write("add_", *this);
  map_into<fn::Add>("add", *this, *this, apart_from(*this, other));
}

double Tensor::item() const {
  require(defined() && numel() == 1, "item: expected one element, got ", *this);
  return to_vector<double>()[0];
}

void Tensor::read_into(void* destination, DType dtype) const {
  borrow(destination, shape_, dtype, nullptr).copy_(*this);
}

std::string to_string(const Tensor& tensor) {
  return tensor.defined() ? concat(tensor.dtype(), tensor.shape(), " on ", tensor.device()) : "an undefined tensor";
}

Tensor empty(const Dims& shape, DType dtype, Device device) {
  shape.product();  // refuses overflow before strides are formed
  return empty_strided(shape, contiguous_strides(shape), dtype, device);
}

Tensor full(const Dims& shape, double value, DType dtype, Device device) {
  Tensor tensor = empty(shape, dtype, device);
  tensor.fill_(value);
  return tensor;
}

Tensor zeros(const Dims& shape, DType dtype, Device device) { return full(shape, 0, dtype, device); }
Tensor ones(const Dims& shape, DType dtype, Device device) { return full(shape, 1, dtype, device); }

Tensor empty_like(const Tensor& like) { return empty_like(like, like.dtype()); }

Tensor empty_like(const Tensor& like, DType dtype) {
  const Dims& shape = like.shape();
  return empty_strided(shape, strides_in_order(shape, memory_order(shape, like.strides())), dtype, like.device());
}

Tensor zeros_like(const Tensor& like) {
  Tensor tensor = empty_like(like);
  tensor.fill_(0);
  return tensor;
}

Tensor borrow(void* data, const Dims& shape, DType dtype, std::shared_ptr<void> owner) {
  auto storage = std::make_shared<Storage>(Device::cpu(), data, shape.product() * size_of(dtype), std::move(owner));
  return {std::move(storage), dtype, shape, contiguous_strides(shape), 0};
}

Tensor from_host(const void* data, const Dims& shape, DType dtype, Device device) {
  Tensor tensor = empty(shape, dtype, device);
  if (device == Device::cpu() && tensor.numel() > 0) {
    const compiler::Untraced now{tensor.storage()};
    std::memcpy(tensor.raw_data(), data, tensor.nbytes());  // `data` need not be aligned
  } else {
    tensor.copy_(borrow(const_cast<void*>(data), shape, dtype, nullptr));
  }
  return tensor;
}

}  // namespace kinema
