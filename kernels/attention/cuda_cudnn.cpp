// Attention through cuDNN. The forward pass is its SDPA operation, which takes no mask. The backward pass, which may be
// causal, is a graph of small operations that it knows by their pattern.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/attention/cuda_name.h"
#include "kernels/common/hopper.h"
#include "kernels/route/cuda.h"
#include "kernels/route/cuda_cudnn_graph.h"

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

/// Arrays of heads as cuDNN can take them.
class Heads {
 public:
  Heads(const Context& context, std::initializer_list<View> all) : copies_(context) {
    const auto all_merge = [&](int i) { return std::ranges::all_of(all, [&](const View& v) { return merges(v, i); }); };
    axis_ = !all_merge(0) && all_merge(1) ? 1 : 0;
  }

  int merged_axis() const { return axis_; }
  View input(const View& view) const { return copies_.input(view, suits(view)); }
  View output(const View& view) { return copies_.output(view, suits(view)); }
  Copies& copies() { return copies_; }

 private:
  bool suits(const View& view) const {
    const bool is_broadcast = view.bytes() < view.numel() * size_of(view.dtype);
    return is_chunked(view) && merges(view, axis_) && !is_broadcast;
  }

  Copies copies_;
  int axis_;
};

class Forward final : public Task {
 public:
  enum Id : size_t { kOut, kLogSum, kQ, kK, kV, kScale };

  Forward(const AttentionForward& call, int merged_axis) : scale_(call.problem.scale), merged_axis_(merged_axis) {
    dtype = call.problem.q.dtype;
    outputs = 2;
    name = name_of(call);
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
    // Ours is the logarithm to base two.
    map<fn::Multiply>(context, flat(v[kLogSum]), {flat(v[kLogSum])}, {.value = std::numbers::log2e});
  }

 private:
  float scale_;
  int merged_axis_;
};

class Backward final : public Task {
 public:
  enum Id : size_t { kDq, kDk, kDv, kDout, kOut, kLogSum, kQ, kK, kV, kDelta, kScale, kOne, kHidden, kFirstInside };

  Backward(const AttentionBackward& call, int merged_axis) : problem_(call.problem), merged_axis_(merged_axis) {
    dtype = problem_.q.dtype;
    outputs = 3;
    name = name_of(call);
  }

  void prepare_trial(const Context& context, const Views& v) const override {
    own_backend().kernels.run(context, AttentionForward{v[kOut], v[kLogSum], problem_on(v)});
  }

  void run_own(const Context& context, const Views& v) const override {
    own_backend().kernels.run(context,
                              AttentionBackward{v[kDq], v[kDk], v[kDv], v[kDout], v[kOut], v[kLogSum], problem_on(v)});
  }

  /// The pattern is that of NVIDIA's cudnn-frontend, to the letter. With dq straight from a product, and not by way of
  /// an f32 sum in memory, it asks for the deterministic engines.
  std::vector<cudnn::Descriptor> operations(const Views& views) const override {
    using Value = cudnn::Graph::Value;
    cudnn::Graph g(kFirstInside);
    const auto rows = [&](Id id) { return Value(id, merged(views[id], merged_axis_)); };
    const auto columns = [&](Id id) { return Value(id, cudnn::transposed(merged(views[id], merged_axis_))); };
    const Value q = rows(kQ), k = columns(kK), v = columns(kV), dout = rows(kDout);
    const View per_query = dense_view(nullptr, DType::f32, q.view.sizes.with(3, 1));
    const Value log_sum(kLogSum, per_query), delta(kDelta, per_query), scale = Value::scalar(kScale);

    const Value sums = g.sum_rows(g.apply(CUDNN_POINTWISE_MUL, dout, rows(kOut)));
    g.apply(CUDNN_POINTWISE_MUL, sums, Value::scalar(kOne), delta);

    const Value scores = g.apply(CUDNN_POINTWISE_MUL, g.matmul(q, k), scale);
    const Value logs = g.apply(CUDNN_POINTWISE_SUB, scores, log_sum);
    const Value p = g.apply(CUDNN_POINTWISE_EXP, problem_.mask.causal ? g.lower_triangle(logs, kHidden) : logs);
    g.matmul(g.transpose(p, dtype), dout, rows(kDv));

    const Value dp = g.apply(CUDNN_POINTWISE_SUB, g.matmul(dout, v), delta);
    const Value dscores = g.apply(CUDNN_POINTWISE_MUL, g.apply(CUDNN_POINTWISE_MUL, dp, p), scale);
    g.matmul(g.transpose(dscores, dtype), q, rows(kDk));
    g.matmul(dscores, g.transpose(k, DType::f32), rows(kDq));
    return g.operations();
  }

  void run_plan(const Context& context, const Views& v, const cudnn::Plan& plan) const override {
    struct alignas(cudnn::kAlignment) Scalar {
      float value;
    } scale{problem_.scale}, one{1}, hidden{-INFINITY};
    std::vector<void*> addresses(kFirstInside);
    std::ranges::transform(v, addresses.begin(), &View::data);
    const View natural = context.scratch(DType::f32, {v[kLogSum].numel()});
    map<fn::Multiply>(context, natural, {flat(v[kLogSum])}, {.value = std::numbers::ln2});
    addresses[kLogSum] = natural.data;
    addresses[kDelta] = context.scratch<float>(natural.numel());
    addresses[kScale] = &scale;
    addresses[kOne] = &one;
    if (problem_.mask.causal) addresses[kHidden] = &hidden;
    plan.run(context, addresses);
  }

 private:
  AttentionProblem problem_on(const Views& v) const { return {v[kQ], v[kK], v[kV], problem_.scale, problem_.mask}; }

  const AttentionProblem& problem_;
  int merged_axis_;
};

bool suits_cudnn(const AttentionProblem& problem, const View& out) {
  const auto& [q, k, v, scale, mask, dropout, rotary] = problem;
  const bool is_plain = mask.sparsity.block == 0 && !mask.key_valid && !mask.bias && !dropout.active() && !rotary;
  return is_plain && is_half(q.dtype) && q.size(4) % 8 == 0 && v.size(4) % 8 == 0 &&
         std::max({q.numel(), k.numel(), v.numel(), out.numel()}) <= std::numeric_limits<int32_t>::max();
}

/// Shorter sequences are bound by memory, and ours.
bool is_long(const AttentionProblem& problem) { return std::min(problem.q.size(3), problem.k.size(3)) >= 256; }

/// On an H100, cuDNN took half our time at each long shape.
void attention_forward(const Context& context, const AttentionForward& call) {
  const auto& [out, log_sum, p, correction] = call;
  const Rule rule{call.flops(), is_long(p), !is_long(p) || may_use_hopper(context, out.dtype)};
  if (p.mask.causal || !suits_cudnn(p, out) || !wants_cudnn(rule)) return own_backend().kernels.run(context, call);

  Heads heads(context, {p.q, p.k, p.v, out});
  route(context, rule, Forward(call, heads.merged_axis()),
        {heads.output(out), heads.copies().output(log_sum, is_aligned(log_sum.data, cudnn::kAlignment)),
         heads.input(p.q), heads.input(p.k), heads.input(p.v)});
  heads.copies().write_back();
}

/// Nobody has timed cuDNN's deterministic engines, so they have to win on the clock.
void attention_backward(const Context& context, const AttentionBackward& call) {
  const auto& [dq, dk, dv, dout, out, log_sum, p, dbias] = call;
  const Rule rule{call.flops(), /*prefers_cudnn=*/false, !is_long(p)};
  const bool suits = suits_cudnn(p, out) && p.q.size(3) > 1 && std::max(p.q.size(4), p.v.size(4)) <= 128;
  // Up to cuDNN 9.15, a ragged number of keys needs a padding mask.
  if (!suits || !wants_cudnn(rule) || (p.k.size(3) % 128 != 0 && cudnn::version() < 91600))
    return own_backend().kernels.run(context, call);

  Heads heads(context, {dq, dk, dv, dout, out, p.q, p.k, p.v});
  route(context, rule, Backward(call, heads.merged_axis()),
        {heads.output(dq), heads.output(dk), heads.output(dv), heads.input(dout), heads.input(out), log_sum,
         heads.input(p.q), heads.input(p.k), heads.input(p.v)});
  heads.copies().write_back();
}

}  // namespace

void add_attention_routes(KernelTable& table) {
  table.add(attention_forward);
  table.add(attention_backward);
}

}  // namespace kinema::kernels::cuda
