// Sharing memory with other libraries.
#include <nanobind/ndarray.h>

#include "engine/core/device_state.h"
#include "engine/core/storage.h"
#include "engine/core/stream.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_type(DType dtype) {
  const Code code = dtype == DType::bf16      ? Code::Bfloat
                    : is_floating(dtype)      ? Code::Float
                    : dtype == DType::boolean ? Code::Bool
                    : dtype == DType::u8      ? Code::UInt
                                              : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType own_type(nb::dlpack::dtype foreign) {
  for (const DType dtype :
       {DType::f32, DType::bf16, DType::f16, DType::f64, DType::i64, DType::i32, DType::u8, DType::boolean}) {
    if (dlpack_type(dtype) == foreign) return dtype;
  }
  fail("from_dlpack: expected float32, bfloat16, float16, float64, int64, int32, uint8 or bool, got another type of ",
       int{foreign.bits}, " bits");
}

Device device_of(const nb::ndarray<>& array) {
  const int type = array.device_type();
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return Device::cpu();
  require(type == nb::device::cuda::value, "from_dlpack: the memory is on neither the CPU nor a CUDA device");
  return Device::parse(concat("cuda:", array.device_id()));
}

/// Shared memory is let go at any point of another library's code, whose current GPU must stay as it is.
template <class Work>
void on_release(Device device, Work work) noexcept {
  if (device.kind != Device::Kind::cuda) return;
  try {
    kernels::GpuRuntime& gpu = device_state(device).gpu();
    const int theirs = gpu.selected();
    work();
    gpu.select(theirs);
  } catch (const Error&) {
    return;  // The device has failed, and the next launch will say so.
  }
}

/// Its owner may use the memory again as soon as we let go, so our kernels must be done with it by then.
struct Borrowed {
  ~Borrowed() {
    on_release(device, [this] { synchronize(device); });
  }

  nb::ndarray<> array;
  Device device;
};

Tensor from_capsule(nb::handle capsule) {
  const auto borrowed = std::make_shared<Borrowed>();
  nb::ndarray<>& array = borrowed->array;
  require(nb::try_cast(capsule, array), "from_dlpack: the array is read-only. kinema.tensor makes a copy of it");
  const DType dtype = own_type(array.dtype());
  const Device device = borrowed->device = device_of(array);
  const Dims shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  if (shape.product() == 0) return empty(shape, dtype, device);

  Dims strides = contiguous_strides(shape);
  int64_t span = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) strides[axis] = array.stride(axis);
    require(strides[axis] >= 0, "from_dlpack: axis ", axis, " runs backwards. kinema.tensor makes a copy of the array");
    span += (shape[axis] - 1) * strides[axis];
  }
  require(reinterpret_cast<uintptr_t>(array.data()) % size_of(dtype) == 0,
          "from_dlpack: the elements are not aligned. kinema.tensor makes a copy of the array");
  return {std::make_shared<Storage>(device, array.data(), span * size_of(dtype), borrowed), dtype, shape, strides, 0};
}

/// We may use the memory again as soon as the consumer lets go, so our later kernels wait for its stream then.
struct Lent {
  ~Lent() {
    if (!consumer) return;
    const Device device = tensor.device();
    on_release(device, [&] { order_streams(activate(device).runtime(), *consumer, Stream::current(device).handle()); });
  }

  Tensor tensor;
  std::optional<kernels::StreamHandle> consumer;
  std::shared_ptr<Storage> memory;
};

/// What keeps a weight's present memory alive, even once an optimiser has moved the weight out of it.
std::shared_ptr<Storage> lasting_memory(const Tensor& tensor) {
  Storage& storage = *tensor.storage();
  if (storage.rounded && storage.owns_memory())
    storage.move_into(tensor.as_strided({storage.bytes() / size_of(tensor.dtype())}, {1}, 0).clone().storage(), 0);
  return storage.whole();
}

/// An object with __dlpack__. `stream` is the consumer's, as that protocol numbers them.
nb::object lend(const Tensor& tensor, int64_t stream) {
  const Device device = tensor.device();
  std::shared_ptr<Storage> memory = lasting_memory(tensor);
  const bool on_gpu = device.kind == Device::Kind::cuda;
  std::optional<kernels::StreamHandle> consumer;
  if (constexpr int64_t kNoWaiting = -1, kDefaultStream = 1; on_gpu && stream != kNoWaiting) {
    consumer = stream == kDefaultStream ? nullptr : reinterpret_cast<void*>(stream);
    const nb::gil_scoped_release released;
    synchronize(device);
  }
  const nb::capsule owner(new Lent{tensor.detach(), consumer, std::move(memory)},
                          [](void* lent) noexcept { delete static_cast<Lent*>(lent); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::cast(nb::ndarray<nb::array_api>(tensor.raw_data(), shape.size(), shape.data(), owner,
                                             tensor.strides().begin(), dlpack_type(tensor.dtype()),
                                             on_gpu ? nb::device::cuda::value : nb::device::cpu::value, device.index));
}

}  // namespace

void bind_dlpack(nb::module_& m) {
  m.def("from_capsule", from_capsule);
  m.def("lend", lend, nb::sig("def lend(tensor: kinema._tensor.Tensor, stream: int, /) -> typing.Any"));
  m.def("cuda_stream", [](int index) {
    return reinterpret_cast<uintptr_t>(Stream::current(Device::parse(concat("cuda:", index))).handle());
  });
}

}  // namespace kinema::python
