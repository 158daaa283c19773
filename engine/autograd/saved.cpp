// What the tape keeps for backward: a tensor, or the means to make it again.
#include "engine/autograd/node.h"
#include "engine/autograd/remake.h"
#include "engine/core/policy.h"
#include "engine/core/precision.h"
#include "engine/core/storage.h"

namespace kinema {

/// Shared by all who saved the tensor, so it is made again once, and freed after the last of them.
struct Remake {
  std::shared_ptr<Storage> storage(const char* op) {
    if (auto alive = original.lock(); alive != nullptr && alive->version() == version) return alive;
    if (made == nullptr) {
      std::vector<Tensor> values;
      values.reserve(sources.size());
      for (const SavedTensor& source : sources) values.push_back(source.checked(op));
      made = function(values).storage();
      sources.clear();
    }
    return made;
  }

  std::weak_ptr<Storage> original;
  uint64_t version;
  std::vector<SavedTensor> sources;
  RemakeFunction function;
  std::shared_ptr<Storage> made;
};

void offer_remake(const Tensor& output, std::initializer_list<Tensor> sources, RemakeFunction function) {
  // A pass over memory costs a step about 1%, but several times that beside a GPU's tensor cores.
  const bool has_exact_products = current_precision() == Precision::fp32 || current_precision() == Precision::tf32_conv;
  if (!output.requires_grad() || (!has_cpu_policy(output.device()) && !has_exact_products)) return;
  if (output.node()->recomputation != nullptr) return;  // which keeps none of the sources
  const std::shared_ptr<Storage>& storage = output.storage();
  storage->remake = output.node()->remake = std::make_shared<Remake>(Remake{
      storage, storage->version(), std::vector<SavedTensor>(sources.begin(), sources.end()), std::move(function)});
}

namespace {

std::shared_ptr<Remake> remake_of(const Tensor& tensor) {
  auto remake = tensor.defined() ? tensor.storage()->remake.lock() : nullptr;
  return remake != nullptr && remake->version == tensor.storage()->version() ? remake : nullptr;
}

}  // namespace

bool can_be_remade(const Tensor& tensor) { return remake_of(tensor) != nullptr; }

SavedTensor::SavedTensor(const Tensor& value) : remake_(remake_of(value)) {
  if (remake_ != nullptr) {
    tensor_ = {nullptr, value.dtype(), value.shape(), value.strides(), value.offset()};
  } else if (value.defined()) {
    tensor_ = value.detach();
    version_ = value.storage()->version();
  }
}

const Tensor& SavedTensor::checked(const char* op) const {
  if (remake_ != nullptr && !tensor_.defined()) {
    tensor_ = {remake_->storage(op), tensor_.dtype(), tensor_.shape(), tensor_.strides(), tensor_.offset()};
    version_ = tensor_.storage()->version();
  }
  require(!tensor_.defined() || tensor_.storage()->version() == version_, "backward: ", op, " saved ", tensor_,
          ", which has been changed in place since. Change a clone() instead");
  return tensor_;
}

}  // namespace kinema
