#include "kernels/route/cuda_trial.h"

#include <algorithm>

#include "kernels/common/extent.h"
#include "kernels/random/random.h"
#include "kernels/reduce/reduce.h"

namespace kinema::kernels::cuda {
namespace {

const Backend* unrouted = nullptr;

/// Noise repeats after this many elements, a prime, so that no stride is a multiple of it.
constexpr int64_t kPeriod = 65537;

/// Rows of noise that cover the view.
Dims periods_of(const View& view) {
  const int64_t extent = extent_of(view);
  return {ceil_div(extent, kPeriod), std::min(extent, kPeriod)};
}

View span_of(const View& view) { return dense_view(view.data, view.dtype, {extent_of(view)}); }

/// The largest difference, over the largest result: a few roundings, and far less than a missing term.
float tolerance(DType factors, bool tf32) {
  return factors == DType::bf16 ? 0x1p-6F : factors == DType::f16 || tf32 ? 0x1p-8F : 0x1p-13F;
}

}  // namespace

const Backend& own_backend() { return *unrouted; }
void keep_own_backend(const Backend& backend) { unrouted = new Backend(backend); }

Trial::Trial(const Context& context, const Work& work, const Work::Views& views)
    : context_(context), scratch_(context), work_(work), views_(views) {
  for (View& view : views_) view = stand_in(view);
  fill(views_, views_.size());
  work_.prepare_trial(scratch_.again(), views_);
}

View Trial::stand_in(const View& view) const {
  return view ? View{context_.scratch(view.dtype, periods_of(view)).data, view.dtype, view.sizes, view.strides} : view;
}

/// The first `count` views. Outputs get noise too: some are added to, and the rest must be overwritten.
void Trial::fill(const Work::Views& views, size_t count) {
  const Context& context = scratch_.again();
  auto* const clock = context.scratch<int64_t>(2);
  auto* const noise = context.scratch<float>(kPeriod);
  clear(context, clock, 2 * sizeof(int64_t));
  for (size_t i = 0; i < count; ++i) {
    if (!views[i]) continue;
    const Dims periods = periods_of(views[i]);
    const float amplitude = work_.amplitude(i);
    own_backend().kernels.run(context, RandomFill{dense_view(noise, DType::f32, {periods[1]}), Distribution::uniform,
                                                  Draw{clock, i}, 2 * amplitude, -amplitude});
    copy(context, dense_view(views[i].data, views[i].dtype, periods), {noise, DType::f32, periods, {0, 1}});
  }
}

/// NaN if there is one. It overwrites the values.
float Trial::largest_magnitude(const View& values) {
  const Context& context = scratch_.again();
  const View result = context.scratch(DType::f32, {1, 1});
  map<fn::Abs>(context, values, {values});
  own_backend().kernels.run(
      context, Reduce{Reduction::max, result, dense_view(values.data, values.dtype, {1, values.numel(), 1})});
  float largest = 0;
  own_backend().runtime->download(&largest, result.data, sizeof largest, context.stream);
  return largest;
}

bool Trial::agrees(const Rival& rival) {
  Work::Views others = views_;
  for (size_t i = 0; i < work_.outputs; ++i) others[i] = stand_in(views_[i]);
  fill(views_, work_.outputs);
  fill(others, work_.outputs);
  work_.run_own(scratch_.again(), views_);
  rival(scratch_.again(), others);
  for (size_t i = 0; i < work_.outputs; ++i) {
    const View ours = span_of(views_[i]), theirs = span_of(others[i]);
    map<fn::Subtract>(context_, theirs, {theirs}, {ours});
    const float difference = largest_magnitude(theirs);
    const View alone = context_.scratch(ours.dtype, views_[i].sizes);  // without the noise between a band's rows
    copy(context_, alone, views_[i]);
    if (!(difference <= tolerance(work_.dtype, context_.tf32) * largest_magnitude(span_of(alone)))) return false;
  }
  return true;
}

}  // namespace kinema::kernels::cuda
