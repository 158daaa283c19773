#include "python/bindings/writes.h"

#include <algorithm>

#include "engine/autograd/record.h"
#include "engine/core/layout.h"
#include "engine/core/storage.h"

namespace kinema::python {
namespace {

/// Where a view lies in its storage.
struct Place {
  explicit Place(const Tensor& view) : shape(view.shape()), strides(view.strides()), offset(view.offset()) {}
  Tensor in(const Tensor& whole) const { return whole.as_strided(shape, strides, whole.offset() + offset); }

  Dims shape, strides;
  int64_t offset;
};

/// Without its broadcasts, so that it shows each element once.
Tensor distinct(Tensor view) {
  const Dims order = memory_order(view.shape(), view.strides());
  int64_t span = 1;
  for (int i = order.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    if (view.size(axis) > 1 && view.stride(axis) == 0) view = view.narrow(axis, 0, 1);
    require(view.numel() == 0 || view.size(axis) == 1 || view.stride(axis) >= span,
            "a write in place cannot be recorded while overlapping windows show that memory. Write into a clone()");
    span += (view.size(axis) - 1) * view.stride(axis);
  }
  return view;
}

}  // namespace

Tensor memory_of(const Tensor& tensor) {
  return tensor.as_strided({tensor.storage()->bytes() / size_of(tensor.dtype())}, {1}, 0);
}

std::vector<Tensor> after_write(const std::vector<Tensor>& views, const Tensor& target, const Tensor& value,
                                Tensor whole) {
  // An element's gradient goes to the first of these that shows it.
  std::vector<Tensor> sources{value};
  std::vector<Place> places{Place(target)};
  for (const Tensor& view : views) {
    if (view.requires_grad()) places.emplace_back(sources.emplace_back(distinct(view)));
  }
  places[0].in(whole).copy_(value.detach());
  record_outputs("copy_", {&whole, 1}, sources, {}, [places](Backward& b) {
    const Tensor rest = b.upstream().clone();
    for (int i = 0; i < std::ssize(places); ++i) {
      if (b.needs(i)) b.give(i, places[i].in(rest).clone());
      if (i + 1 < std::ssize(places)) places[i].in(rest).fill_(0);
    }
  });

  std::vector<Tensor> results;
  for (const Tensor& view : views) {
    const Place place(distinct(view.detach()));
    const bool is_detached = target.requires_grad() && !view.requires_grad();
    const auto backward = [place](Backward& b) { place.in(b.accumulator(0)).add_(b.upstream()); };
    results.push_back(
        record("view", place.in(whole), {is_detached ? Tensor() : whole}, {}, backward).expand(view.shape()));
  }
  return results;
}

}  // namespace kinema::python
