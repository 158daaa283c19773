#include "kernels/route/cuda_cudnn_graph.h"

namespace kinema::kernels::cuda::cudnn {

View transposed(View view) {
  std::swap(view.sizes[2], view.sizes[3]);
  std::swap(view.strides[2], view.strides[3]);
  return view;
}

Graph::Value Graph::apply(cudnnPointwiseMode_t mode, const Value& x, const std::optional<Value>& b, const Out& out) {
  Value y = out ? *out : inside(x.view.sizes);
  operations_.push_back(pointwise(mode, y.descriptor, x.descriptor, b ? std::optional(b->descriptor) : std::nullopt));
  return y;
}

Graph::Value Graph::matmul(const Value& a, const Value& b, const Out& out) {
  Value c = out ? *out : inside(a.view.sizes.with(3, b.view.size(3)));
  const Descriptor product(CUDNN_BACKEND_MATMUL_DESCRIPTOR, {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT}});
  operations_.push_back({CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                         {{CUDNN_ATTR_OPERATION_MATMUL_DESC, product},
                          {CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor},
                          {CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor},
                          {CUDNN_ATTR_OPERATION_MATMUL_CDESC, c.descriptor}}});
  return c;
}

Graph::Value Graph::sum_rows(const Value& x) {
  Value y = inside(x.view.sizes.with(3, 1));
  const Descriptor sum(CUDNN_BACKEND_REDUCTION_DESCRIPTOR, {{CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_REDUCE_TENSOR_ADD},
                                                            {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT}});
  operations_.push_back({CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                         {{CUDNN_ATTR_OPERATION_REDUCTION_DESC, sum},
                          {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor},
                          {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y.descriptor}}});
  return y;
}

/// cuDNN's reshape gives the same memory other sizes and strides.
Graph::Value Graph::transpose(const Value& x, DType dtype) {
  Value y = inside(transposed({nullptr, dtype, x.view.sizes, x.view.strides}));
  operations_.push_back(
      {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
       {{CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor}, {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y.descriptor}}});
  return y;
}

Graph::Value Graph::lower_triangle(const Value& x, size_t otherwise) {
  const auto add = [&](cudnnPointwiseMode_t mode, DType dtype, std::vector<Attribute> operands, int64_t axis = -1) {
    Value y = inside(x.view.sizes, dtype);
    std::vector<Attribute> function{
        {CUDNN_ATTR_POINTWISE_MODE, mode},
        {CUDNN_ATTR_POINTWISE_MATH_PREC, dtype == DType::boolean ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT}};
    if (axis >= 0) function.emplace_back(CUDNN_ATTR_POINTWISE_AXIS, axis);
    operands.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                          Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, function));
    operands.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y.descriptor);
    operations_.emplace_back(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, operands);
    return y;
  };
  constexpr auto kX = CUDNN_ATTR_OPERATION_POINTWISE_XDESC, kB = CUDNN_ATTR_OPERATION_POINTWISE_BDESC;
  const Value row = add(CUDNN_POINTWISE_GEN_INDEX, DType::i32, {{kX, x.descriptor}}, 2);
  const Value column = add(CUDNN_POINTWISE_GEN_INDEX, DType::i32, {{kX, x.descriptor}}, 3);
  const Value is_kept = add(CUDNN_POINTWISE_CMP_GE, DType::boolean, {{kX, row.descriptor}, {kB, column.descriptor}});
  return add(CUDNN_POINTWISE_BINARY_SELECT, DType::f32,
             {{kX, x.descriptor},
              {kB, Value::scalar(otherwise).descriptor},
              {CUDNN_ATTR_OPERATION_POINTWISE_TDESC, is_kept.descriptor}});
}

}  // namespace kinema::kernels::cuda::cudnn
