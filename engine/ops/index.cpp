#include "engine/ops/index.h"

#include <numeric>

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/precision.h"
#include "engine/core/storage.h"
#include "kernels/index/index.h"

namespace kinema {
namespace {

void require_rows_and_index(const char* op, const Tensor& rows, const Tensor& index) {
  require(rows.rank() == 3 && index.rank() == 2 && index.size(0) == rows.size(0) && index.dtype() == DType::i64, op,
          ": expected [groups, rows, width] and an i64 index [groups, n], got ", rows, " and ", index);
}

/// [everything before `axis`, `axis`, everything after]
Dims around(const Tensor& x, int axis) {
  return {x.shape().slice(0, axis).product(), x.size(axis), x.shape().slice(axis + 1, x.rank()).product()};
}

}  // namespace

Tensor cat(const std::vector<Tensor>& parts, int axis) {
  require(!parts.empty(), "cat: got no tensors");
  const Tensor& first = parts[0];
  axis = first.wrap(axis);
  Dims shape = first.shape().with(axis, 0);
  DType dtype = first.dtype();
  std::vector<int64_t> starts;
  for (const Tensor& part : parts) {
    require(part.rank() == first.rank() && part.shape().with(axis, 0) == first.shape().with(axis, 0), "cat: ", part,
            " and ", first, " must agree on all axes but ", axis);
    common_device("cat", {first, part});
    starts.push_back(shape[axis]);
    shape[axis] += part.size(axis);
    dtype = promote(dtype, part.dtype());
  }
  Tensor out = empty_strided(shape, strides_in_order(shape, memory_order(first.shape(), first.strides())), dtype,
                             first.device());
  for (size_t i = 0; i < parts.size(); ++i) out.narrow(axis, starts[i], parts[i].size(axis)).copy_(parts[i]);
  record_outputs("cat", {&out, 1}, parts, {}, [axis, starts](Backward& b) {
    for (int i = 0; i < std::ssize(starts); ++i) {
      if (b.needs(i)) b.give(i, b.upstream().narrow(axis, starts[i], b.shape(i)[axis]));
    }
  });
  return out;
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  std::vector<Tensor> slices;
  slices.reserve(parts.size());
  for (const Tensor& part : parts) slices.push_back(part.unsqueeze(axis));
  return cat(slices, axis);
}

Tensor arange(int64_t count, Device device) {
  require(count >= 0, "arange: the count must not be negative, got ", count);
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return from_vector(values, device);
}

Tensor gather_rows(const Tensor& table, const Tensor& index) {
  require_rows_and_index("gather_rows", table, index);
  const Device device = common_device("gather_rows", {table, index});
  const Tensor out = empty(table.shape().with(1, index.size(1)), table.dtype(), device);
  require(table.size(1) > 0 || index.numel() == 0, "gather_rows: cannot pick from the empty ", table);
  if (out.numel() > 0) launch(device, kernels::GatherRows{out, table.detach().contiguous(), index});
  return record("gather_rows", out, {table}, {index},
                [](Backward& b) { b.give(0, segment_sum(b.upstream(), b.saved(0), b.shape(0)[1]).sums); });
}

Tensor index_select(const Tensor& x, int axis, const Tensor& index) {
  if (x.rank() == 0 && index.numel() == 1) return index_select(x.reshape({1}), axis, index).reshape({});
  axis = x.wrap(axis);
  const Tensor table = x.reshape(around(x, axis));
  const Tensor picked = gather_rows(table, index.flatten().expand({table.size(0), index.numel()}));
  return picked.reshape(x.shape().with(axis, index.numel())).unflatten(axis, index.shape());
}

void index_copy_(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  axis = x.wrap(axis);
  require(x.is_contiguous() && !x.requires_grad(), "index_copy_: ", x, " must be contiguous and outside any graph");
  require(index.dtype() == DType::i64 && values.shape() == x.shape().with(axis, index.numel()), "index_copy_: ", values,
          " and the index ", index, " do not fit axis ", axis, " of ", x);
  const Device device = common_device("index_copy_", {x, index, values});
  if (values.numel() == 0) return;
  const Tensor rows = values.detach().to(x.dtype()).reshape(around(values, axis)).contiguous();
  x.storage()->mark_changed();
  launch(device, kernels::ScatterRows{x.reshape(around(x, axis)).contiguous(), rows,
                                      index.flatten().expand({rows.size(0), index.numel()})});
}

Segments segment_sum(const Tensor& values, const Tensor& index, int64_t rows) {
  require_rows_and_index("segment_sum", values, index);
  require(is_floating(values.dtype()) && index.size(1) == values.size(1),
          "segment_sum: expected one index for each floating-point row, got ", index, " for ", values);
  const Device device = common_device("segment_sum", {values, index});
  const Tensor sums = empty(values.shape().with(1, rows), promote(values.dtype(), DType::f32), device);
  const Tensor counts = empty({values.size(0), rows}, DType::f32, device);
  if (values.numel() > 0) {
    const Tensor dense_rows = values.stride(2) == 1 ? values : values.detach().contiguous();
    launch(device, kernels::SegmentSum{sums, counts, dense_rows, index});
  } else {
    sums.fill_(0);
    counts.fill_(0);
  }
  return {record("segment_sum", sums, {values}, {index},
                 [](Backward& b) { b.give(0, gather_rows(b.upstream(), b.saved(0))); }),
          counts};
}

}  // namespace kinema
