// Attention's forward pass through cuDNN's SDPA operation, which takes no mask. The backward pass is always ours:
// cuDNN's is a composite graph, of the kind that cudnn-frontend builds, and not one operation.
#include <algorithm>
#include <limits>
#include <numbers>

#include "kernels/attention/attention.h"
#include "kernels/route/cuda.h"

namespace kinema::kernels::cuda {
namespace {

/// Whether `axis` and the next can be taken for one.
bool merges(const View& view, int axis) {
  return view.size(axis) == 1 || view.size(axis + 1) == 1 ||
         view.stride(axis) == view.size(axis + 1) * view.stride(axis + 1);
}

/// cuDNN has one batch axis, so the inner one joins a neighbour. It also checks the strides of axes of size 1.
View merged(View view, int axis) {
  if (view.size(axis + 1) == 1) view.strides[axis + 1] = view.stride(axis);
  view.sizes[axis + 1] *= view.size(axis);
  view.sizes.erase(axis);
  view.strides.erase(axis);
  for (int i = 2; i >= 0; --i) {
    if (view.size(i) == 1) view.strides[i] = view.size(i + 1) * view.stride(i + 1);
  }
  return view;
}

bool is_broadcast(const View& view) { return view.bytes() < view.numel() * size_of(view.dtype); }

class Attention final : public Task {
 public:
  enum Id : size_t { kOut, kLogSum, kQ, kK, kV, kScale };

  Attention(const AttentionProblem& problem, int merged_axis) : scale_(problem.scale), merged_axis_(merged_axis) {
    dtype = problem.q.dtype;
    outputs = 2;
    name = concat(AttentionForward::kName, ' ', dtype, " q ", problem.q.sizes, " v ", problem.v.sizes, " scale ",
                  double{scale_});
  }

  void run_own(const Context& context, const Views& v) const override {
    own_backend().kernels.run(context, AttentionForward{v[kOut], v[kLogSum], {v[kQ], v[kK], v[kV], scale_}});
  }

  std::vector<cudnn::Descriptor> operations(const Views& v) const override {
    const auto rows = [&](Id id) { return cudnn::tensor(id, merged(v[id], merged_axis_)); };
    const View log_sum = dense_view(nullptr, DType::f32, merged(v[kQ], merged_axis_).sizes.with(3, 1));
    const View scale = dense_view(nullptr, DType::f32, {1, 1, 1, 1});
    return {cudnn::Descriptor(
        CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, rows(kQ)},
         {CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, rows(kK)},
         {CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, rows(kV)},
         {CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, rows(kOut)},
         {CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, cudnn::tensor(kLogSum, log_sum)},
         {CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, cudnn::tensor(kScale, scale, cudnn::Place::host)}})};
  }

  void run_plan(const Context& context, const Views& v, const cudnn::Plan& plan) const override {
    alignas(cudnn::kAlignment) float scale = scale_;
    plan.run(context, {v[kOut].data, v[kLogSum].data, v[kQ].data, v[kK].data, v[kV].data, &scale});
    // Our backward pass wants the logarithm to base two.
    map<fn::Multiply>(context, flat(v[kLogSum]), {flat(v[kLogSum])}, {.value = std::numbers::log2e});
  }

 private:
  float scale_;
  int merged_axis_;
};

bool suits_cudnn(const AttentionForward& call) {
  const auto& [q, k, v, scale, mask, dropout, rotary] = call.problem;
  const bool is_plain = !mask.causal && mask.sparsity.block == 0 && !mask.key_valid && !dropout.active() && !rotary;
  return is_plain && is_half(q.dtype) && q.size(4) % 8 == 0 && v.size(4) % 8 == 0 &&
         std::max({q.numel(), k.numel(), v.numel(), call.out.numel()}) <= std::numeric_limits<int32_t>::max();
}

/// The fixed rule.
bool is_long(const AttentionProblem& problem) { return std::min(problem.q.size(3), problem.k.size(3)) >= 256; }

void attention_forward(const Context& context, const AttentionForward& call) {
  const AttentionProblem& problem = call.problem;
  if (!suits_cudnn(call) || !wants_cudnn(is_long(problem))) return own_backend().kernels.run(context, call);

  const auto all_merge = [&](int axis) {
    return merges(problem.q, axis) && merges(problem.k, axis) && merges(problem.v, axis) && merges(call.out, axis);
  };
  const int axis = !all_merge(0) && all_merge(1) ? 1 : 0;
  Copies copies(context);
  const auto suits = [&](const View& view) { return is_chunked(view) && merges(view, axis) && !is_broadcast(view); };
  const auto input = [&](const View& view) { return copies.input(view, suits(view)); };
  route(context, Attention(problem, axis),
        {copies.output(call.out, suits(call.out)),
         copies.output(call.log_sum, is_aligned(call.log_sum.data, cudnn::kAlignment)), input(problem.q),
         input(problem.k), input(problem.v)});
  copies.write_back();
}

}  // namespace

void add_attention_routes(KernelTable& table) { table.add(attention_forward); }

}  // namespace kinema::kernels::cuda
