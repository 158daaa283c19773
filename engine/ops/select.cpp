#include "engine/ops/select.h"

#include <algorithm>

#include "engine/core/layout.h"
#include "engine/ops/gather.h"
#include "engine/ops/index.h"
#include "engine/ops/math.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"

namespace kinema {
namespace {

/// Row-major.
std::vector<int64_t> places_of(const char* op, const Tensor& mask) {
  require(mask.dtype() == DType::boolean, op, ": the mask must be bool, got ", mask);
  const Tensor host = mask.to(Device::cpu()).contiguous();
  const std::span truths(host.data<bool>(), host.numel());
  // Each place is written and perhaps written over, since a branch on the mask could not be predicted.
  std::vector<int64_t> places(std::count(truths.begin(), truths.end(), true) + 1);
  for (int64_t i = 0, count = 0; i < std::ssize(truths); count += truths[i++] ? 1 : 0) places[count] = i;
  places.pop_back();
  return places;
}

}  // namespace

Tensor nonzero(const Tensor& x) {
  const std::vector<int64_t> places = places_of("nonzero", x.detach().to(DType::boolean));
  std::vector<int64_t> positions(places.size() * x.rank());
  for (size_t i = 0; i < places.size() && x.rank() > 0; ++i) {
    int64_t rest = places[i];
    for (int axis = x.rank() - 1; axis > 0; rest /= x.shape()[axis--])
      positions[i * x.rank() + axis] = rest % x.shape()[axis];
    positions[i * x.rank()] = rest;
  }
  return from_host(positions.data(), {std::ssize(places), x.rank()}, DType::i64, x.device());
}

Tensor masked_rows(const Tensor& x, const Tensor& mask) {
  require(mask.rank() <= x.rank() && mask.shape() == x.shape().slice(0, mask.rank()), "masked_rows: the mask ", mask,
          " does not fit the first axes of ", x);
  const Tensor rows = mask.rank() == 0 ? x.unsqueeze(0) : x.flatten(0, mask.rank() - 1);
  return index_select(rows, 0, from_vector(places_of("masked_rows", mask), x.device()));
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const Dims shape = broadcast_shapes("masked_select", x.shape(), mask.shape());
  return index_select(x.expand(shape).flatten(), 0,
                      from_vector(places_of("masked_select", mask.expand(shape)), x.device()));
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& values) {
  const Dims shape = broadcast_shapes("masked_scatter", x.shape(), mask.shape());
  const Tensor places = from_vector(places_of("masked_scatter", mask.expand(shape)), x.device());
  require(values.numel() >= places.numel(), "masked_scatter: ", values, " cannot fill ", places.numel(), " places");
  return scatter(x.expand(shape).flatten(), 0, places, values.flatten().narrow(0, 0, places.numel())).reshape(shape);
}

Unique unique(const Tensor& x) {
  const int64_t n = x.numel(), leading = std::min<int64_t>(n, 1);
  const auto [sorted, order] = sort(x.detach().flatten(), 0);
  const Tensor is_first = cat({ones({leading}, DType::boolean, x.device()),
                               not_equal(sorted.narrow(0, leading, n - leading), sorted.narrow(0, 0, n - leading))},
                              0);
  std::vector<int64_t> edges = places_of("unique", is_first);
  edges.push_back(n);
  const Tensor starts = from_vector(edges, x.device());
  return {index_select(sorted, 0, starts.narrow(0, 0, starts.numel() - 1)),
          scatter(order, 0, order, cumsum(is_first, 0) - 1).reshape(x.shape()), diff(starts, 0)};
}

}  // namespace kinema
