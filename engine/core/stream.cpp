#include "engine/core/stream.h"

#include <map>

#include "engine/compiler/trace.h"
#include "engine/core/device_state.h"
#include "engine/core/storage.h"

namespace kinema {
namespace {

void*& scoped_handle(Device device) {
  thread_local std::map<std::pair<Device::Kind, int>, void*> handles;
  return handles[{device.kind, device.index}];
}

}  // namespace

Stream Stream::create(Device device) {
  return {device, device.kind == Device::Kind::cuda ? activate(device).runtime().create_stream() : nullptr};
}

Stream Stream::current(Device device) {
  if (device.kind != Device::Kind::cuda) return {device, nullptr};
  void* scoped = scoped_handle(device);
  return {device, scoped != nullptr ? scoped : device_state(device).main_stream};
}

void Stream::wait_for(const Stream& other) const {
  if (handle_ == other.handle_ || other.handle_ == nullptr) return;
  const compiler::Untraced now;
  if (handle_ == nullptr) return activate(other.device_).runtime().synchronize(other.handle_);
  order_streams(activate(other.device_).runtime(), other.handle_, handle_);
}

void Stream::uses(const Tensor& tensor) const {
  const compiler::Untraced now{tensor.storage()};
  tensor.storage()->used_on(handle_);
}

StreamScope::StreamScope(const Stream& stream) : handle_(scoped_handle(stream.device()), stream.handle()) {}

StateDict Uploader::operator()(const StateDict& batch) {
  const Device device = copies_.device();
  if (device.kind != Device::Kind::cuda) return batch.to(device);
  const Stream user = Stream::current(device);
  StateDict arrived;
  {
    const StreamScope scope(copies_);
    arrived = batch.to(device);
  }
  user.wait_for(copies_);
  for (const auto& [name, tensor] : arrived) user.uses(tensor);
  // Freeing a batch makes later copies wait for its users. Done only now, that has not held this one up.
  latest_ = arrived;
  return arrived;
}

}  // namespace kinema
