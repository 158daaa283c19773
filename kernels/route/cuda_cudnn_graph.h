// Graphs of several of cuDNN's operations, written as expressions. Tensors have four axes, and sums are f32.
#pragma once

#include "kernels/route/cuda_cudnn.h"

namespace kinema::kernels::cuda::cudnn {

/// With its last two axes swapped.
View transposed(View view);

class Graph {
 public:
  struct Value {
    Value(size_t id, const View& layout, Place place = Place::device)
        : view(layout), descriptor(tensor(static_cast<int64_t>(id), layout, place)) {}
    /// One f32, on the host.
    static Value scalar(size_t id) { return {id, dense_view(nullptr, DType::f32, {1, 1, 1, 1}), Place::host}; }

    View view;
    Descriptor descriptor;
  };
  /// Where a result goes. Without one it is f32, and stays inside the graph.
  using Out = std::optional<Value>;

  /// Results inside the graph are numbered from here.
  explicit Graph(size_t first_id) : next_id_(first_id) {}

  Value apply(cudnnPointwiseMode_t mode, const Value& x, const std::optional<Value>& b = {}, const Out& out = {});
  Value matmul(const Value& a, const Value& b, const Out& out = {});
  Value sum_rows(const Value& x);
  Value transpose(const Value& x, DType dtype);
  /// With the scalar of that id above the diagonal.
  Value lower_triangle(const Value& x, size_t otherwise);

  const std::vector<Descriptor>& operations() const { return operations_; }

 private:
  Value inside(const View& layout) { return {next_id_++, layout, Place::inside_the_graph}; }
  Value inside(const Dims& sizes, DType dtype = DType::f32) { return inside(dense_view(nullptr, dtype, sizes)); }

  size_t next_id_;
  std::vector<Descriptor> operations_;
};

}  // namespace kinema::kernels::cuda::cudnn
