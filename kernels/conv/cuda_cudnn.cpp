// Convolution through cuDNN, with no more rounding than the contract allows.
//
// Its precompiled engines write the type that they read, and fuse an epilogue only into the forward direction, and only
// with a bias. Any other epilogue starts from the bias or the addend in the output, and lets cuDNN add to that. A ReLU
// is a pass of our own. An f32 gradient of a 16-bit filter takes an engine that cuDNN compiles on the spot.
#include <cmath>
#include <limits>

#include "kernels/common/hopper.h"
#include "kernels/conv/cuda_name.h"
#include "kernels/route/cuda.h"

namespace kinema::kernels::cuda {
namespace {

using cudnn::Descriptor;

/// What each direction calls its output and its two factors.
struct Direction {
  std::string_view name;
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t out, a, b, geometry, alpha, beta;
};

constexpr Direction kForward{ConvForward::kName,
                             CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
constexpr Direction kDataGradient{ConvDataGradient::kName,
                                  CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
constexpr Direction kFilterGradient{ConvFilterGradient::kName,
                                    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};

/// A convolution as the forward direction sees it.
struct Shape {
  View y, x, filter;
  ConvGeometry geometry;

  /// Zeros after the last position. The fast engines like as many as before the first, where that gives the same size.
  int64_t end_padding(int axis) const {
    const int64_t stride = geometry.stride[axis], before = geometry.padding[axis];
    const int64_t least = (y.size(axis + 1) - 1) * stride + filter.size(axis + 1) - x.size(axis + 1) - before;
    return before >= least && before < least + stride ? before
                                                      : std::min(std::max<int64_t>(least, 0), least + stride - 1);
  }

  /// cuDNN does not crop, and only some of its engines count past 2^31.
  bool suits_cudnn() const {
    for (int axis = 0; axis < 3; ++axis) {
      if (geometry.padding[axis] < 0 || end_padding(axis) < 0) return false;
    }
    return std::max({y.numel(), x.numel(), filter.numel()}) <= std::numeric_limits<int32_t>::max();
  }

  /// Ours pad narrow or ragged channels as they go, and skip the taps that meet only padding.
  bool is_large_and_dense() const {
    const double flops = conv_flops(y, x, filter, geometry);
    const bool uses_every_tap =
        flops == 2.0 * static_cast<double>(y.numel()) * static_cast<double>(filter.sizes.slice(1, 5).product());
    const auto is_wide = [](int64_t channels) { return channels >= 32 && channels % 8 == 0; };
    return flops >= 0x1p30 && uses_every_tap && is_wide(x.size(4)) && is_wide(y.size(4));
  }

  /// Where our forward kernel beat cuDNN on an H100: with full, wide tiles, if the filter is short or cuDNN's ReLU
  /// would be a pass of its own; and with narrow ones that make one wave.
  bool favours_hopper(const Context& context, Activation activation) const {
    if (!may_use_hopper(context, x.dtype) || x.size(4) % kPanel != 0) return false;
    const int64_t channels = y.size(4), down = ceil_div(y.numel() / channels, 128);
    const int64_t wave = gpu_of(context).multiprocessors;
    if (channels == 128) return 4 * down > 3 * wave && down <= wave;
    const bool fills_the_gpu = 4 * down * (channels / 256) > 3 * wave;
    return channels % 256 == 0 &&
           (filter.sizes.slice(1, 4).product() <= 3 || (activation == Activation::relu && fills_the_gpu));
  }

  /// Images have engines of their own.
  int first_axis() const {
    return x.size(1) == 1 && y.size(1) == 1 && filter.size(1) == 1 && geometry.padding[0] == 0 ? 1 : 0;
  }
};

/// From both routes' times on an H100, at every shape of the published models.
Rule rule_for(const Context& context, const Direction& direction, const Shape& shape, Activation activation) {
  const double flops = conv_flops(shape.y, shape.x, shape.filter, shape.geometry);
  const bool is_dense = shape.is_large_and_dense(), is_forward = &direction == &kForward;
  if (is_half(shape.x.dtype)) {
    // Engines that write f32 are slow to build, and not cuDNN's tuned ones.
    if (&direction == &kFilterGradient) return {flops, false, true};
    return {flops, is_dense && !(is_forward && shape.favours_hopper(context, activation)), false};
  }
  if (!context.tf32) return {flops, is_dense && !is_forward, false};  // its exact engines transpose their operands
  const bool was_timed = is_dense && &direction != &kFilterGradient && may_use_hopper(context, DType::bf16);
  return {flops, is_dense, was_timed};  // by 1.4 times or more
}

class Convolution final : public Task {
 public:
  enum Id : size_t { kOut, kA, kB, kBias, kAddend, kFirstInside };

  /// `in_place` stands for an addend that is the output itself, and so is not among the views.
  Convolution(const Direction& direction, const Shape& shape, const Views& views, bool in_place, Activation activation)
      : direction_(direction),
        shape_(shape),
        activation_(activation),
        is_fused_(&direction == &kForward && views[kBias]),
        widens_(views[kOut].dtype != views[kA].dtype) {
    accumulates = in_place;
    dtype = views[kA].dtype;
    name = concat(name_of(direction.name, shape.y, shape.x, shape.filter, shape.geometry), views[kBias] ? " bias" : "",
                  views[kAddend] ? " addend" : "", accumulates ? " accumulate" : "",
                  activation == Activation::relu ? " relu" : "");
  }

  /// Sums then come out about as large as the bias and the addend.
  float amplitude(size_t view) const override {
    const int64_t terms = (&direction_ == &kFilterGradient ? shape_.y : shape_.filter).numel() /
                          (&direction_ == &kDataGradient ? shape_.x : shape_.y).size(4);
    return view == kB ? 1 / std::sqrt(static_cast<float>(terms)) : 1;
  }

  void run_own(const Context& context, const Views& v) const override {
    const KernelTable& own = own_backend().kernels;
    const Epilogue epilogue{v[kBias], addend(v), activation_};
    if (&direction_ == &kForward)
      return own.run(context, ConvForward{v[kOut], v[kA], v[kB], shape_.geometry, epilogue});
    if (&direction_ == &kDataGradient)
      return own.run(context, ConvDataGradient{v[kOut], v[kA], v[kB], shape_.geometry, epilogue});
    own.run(context, ConvFilterGradient{v[kOut], v[kA], v[kB], shape_.geometry, accumulates});
  }

  std::vector<Descriptor> operations(const Views& v) const override {
    std::vector<std::pair<cudnnPointwiseMode_t, std::optional<Descriptor>>> steps;
    if (widens_) steps.emplace_back(CUDNN_POINTWISE_IDENTITY, std::nullopt);
    if (is_fused_) {  // in the only order that the precompiled engines know
      if (addend(v)) steps.emplace_back(CUDNN_POINTWISE_ADD, tensor(kAddend, dtype, v[kOut].sizes));
      steps.emplace_back(CUDNN_POINTWISE_ADD, tensor(kBias, dtype, {1, 1, 1, 1, v[kOut].size(4)}));
    }
    std::vector<Descriptor> results;
    for (size_t i = 0; i < steps.size(); ++i)
      results.push_back(tensor(kFirstInside + i, DType::f32, v[kOut].sizes, cudnn::Place::inside_the_graph));
    results.push_back(tensor(kOut, v[kOut].dtype, v[kOut].sizes));

    const bool adds_to_output = steps.empty() && (v[kBias] || addend(v));
    std::vector<Descriptor> operations{
        Descriptor(direction_.operation, {{direction_.out, results[0]},
                                          {direction_.a, tensor(kA, dtype, v[kA].sizes)},
                                          {direction_.b, tensor(kB, dtype, v[kB].sizes)},
                                          {direction_.geometry, geometry()},
                                          {direction_.alpha, 1.0F},
                                          {direction_.beta, adds_to_output ? 1.0F : 0.0F}})};
    for (size_t i = 0; i < steps.size(); ++i)
      operations.push_back(cudnn::pointwise(steps[i].first, results[i + 1], results[i], steps[i].second));
    return operations;
  }

  void run_plan(const Context& context, const Views& v, const cudnn::Plan& plan) const override {
    convolve(context, v, plan);
    if (activation_ == Activation::relu) rectify(context, v[kOut]);
  }

 private:
  void convolve(const Context& context, const Views& v, const cudnn::Plan& plan) const {
    const View& out = v[kOut];
    if (is_fused_) {
      const View bias = dtype == DType::f32 ? v[kBias] : context.scratch(dtype, v[kBias].sizes);
      if (dtype != DType::f32) copy(context, bias, v[kBias]);
      return plan.run(context, {out.data, v[kA].data, v[kB].data, bias.data, addend(v).data});
    }
    if (widens_ && accumulates) {
      const View sums = context.scratch(out.dtype, {out.numel()});
      plan.run(context, {sums.data, v[kA].data, v[kB].data});
      return copy(context, flat(out), sums, true);
    }
    if (v[kAddend]) copy(context, flat(out), flat(v[kAddend]));
    if (v[kBias]) {
      const Dims rows{out.numel() / out.size(4), out.size(4)};
      copy(context, dense_view(out.data, out.dtype, rows), {v[kBias].data, DType::f32, rows, {0, 1}}, bool(addend(v)));
    }
    plan.run(context, {out.data, v[kA].data, v[kB].data});
  }

  const View& addend(const Views& v) const { return v[accumulates ? kOut : kAddend]; }

  /// cuDNN lists the channels second, wherever they lie.
  Descriptor tensor(size_t id, DType type, Dims sizes, cudnn::Place place = cudnn::Place::device) const {
    if (shape_.first_axis() == 1) sizes.erase(1);
    View view = dense_view(nullptr, type, sizes);
    for (Dims* dims : {&view.sizes, &view.strides}) std::rotate(dims->begin() + 1, dims->end() - 1, dims->end());
    return cudnn::tensor(static_cast<int64_t>(id), view, place);
  }

  Descriptor geometry() const {
    Dims strides, before, after;
    for (int axis = shape_.first_axis(); axis < 3; ++axis) {
      strides.push_back(shape_.geometry.stride[axis]);
      before.push_back(shape_.geometry.padding[axis]);
      after.push_back(shape_.end_padding(axis));
    }
    return {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
            {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT},
             {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION},
             {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{strides.size()}},
             {CUDNN_ATTR_CONVOLUTION_DILATIONS, Dims::filled(strides.size(), 1)},
             {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides},
             {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, before},
             {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, after}}};
  }

  const Direction& direction_;
  const Shape& shape_;
  Activation activation_;
  bool is_fused_, widens_;
};

/// Does nothing, and says so, if the call is not for cuDNN.
bool try_cudnn(const Context& context, const Direction& direction, const Shape& shape, const View& out, const View& a,
               const View& b, const Epilogue& epilogue) {
  const bool rounds_twice = &direction == &kDataGradient && is_half(out.dtype) && epilogue.bias && epilogue.addend;
  const Rule rule = rule_for(context, direction, shape, epilogue.activation);
  if (!shape.suits_cudnn() || rounds_twice || !wants_cudnn(rule)) return false;

  Copies copies(context);
  const auto suits = [](const View& view) { return is_aligned(view.data, cudnn::kAlignment); };
  const auto dense = [](const View& view) { return view ? dense_view(view.data, view.dtype, view.sizes) : view; };
  const auto input = [&](const View& view) { return copies.input(dense(view), suits(view)); };
  const bool accumulates = epilogue.addend.data == out.data;
  const Task::Views views{copies.output(dense(out), suits(out), accumulates), input(a), input(b), input(epilogue.bias),
                          accumulates ? View() : input(epilogue.addend)};
  route(context, rule, Convolution(direction, shape, views, accumulates, epilogue.activation), views);
  copies.write_back();
  return true;
}

void conv_forward(const Context& context, const ConvForward& call) {
  const auto& [y, x, filter, geometry, epilogue] = call;
  if (!try_cudnn(context, kForward, {y, x, filter, geometry}, y, x, filter, epilogue))
    own_backend().kernels.run(context, call);
}

void conv_data_gradient(const Context& context, const ConvDataGradient& call) {
  const auto& [dx, dy, filter, geometry, epilogue] = call;
  if (!try_cudnn(context, kDataGradient, {dy, dx, filter, geometry}, dx, dy, filter, epilogue))
    own_backend().kernels.run(context, call);
}

void conv_filter_gradient(const Context& context, const ConvFilterGradient& call) {
  const auto& [dfilter, x, dy, geometry, accumulate] = call;
  const Epilogue epilogue{.addend = accumulate ? dfilter : View()};
  if (!try_cudnn(context, kFilterGradient, {dy, x, dfilter, geometry}, dfilter, x, dy, epilogue))
    own_backend().kernels.run(context, call);
}

}  // namespace

void add_conv_routes(KernelTable& table) {
  table.add(conv_forward);
  table.add(conv_data_gradient);
  table.add(conv_filter_gradient);
}

}  // namespace kinema::kernels::cuda
