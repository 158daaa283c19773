// Any chain, interpreted: for small ones, which are over before compiling could pay, and where NVRTC is absent.
#include "kernels/jit/cuda_calls.h"
#include "kernels/pointwise/evaluate.cuh"

namespace kinema::kernels::cuda {
namespace {

using Chain = PointwiseChain;

constexpr int kThreads = 128;

struct Strided {
  Span span;
  int64_t strides[Chain::kMostAxes] = {};  ///< the last axis comes first

  Strided() = default;
  Strided(const View& view) : span(view) {
    for (int axis = 0; view && axis < view.sizes.size(); ++axis) strides[axis] = view.stride(-1 - axis);
  }

  KINEMA_DEVICE int64_t offset(const int64_t (&position)[Chain::kMostAxes]) const {
    int64_t total = 0;
#pragma unroll
    for (int axis = 0; axis < Chain::kMostAxes; ++axis) total += position[axis] * strides[axis];
    return total;
  }
};

struct Program {
  int64_t count;
  Divisor<int64_t> sizes[Chain::kMostAxes];
  int input_count, step_count, sum_count;
  struct Input {
    Strided from;
    float constant;
  } inputs[Chain::kMostInputs];
  struct Step {
    Strided to;
    int8_t function, arguments[kInputs];  ///< a dropout's second is its place among `dropouts`
    DType dtype;
  } steps[Chain::kMostSteps];
  Dropout dropouts[Chain::kMostDropouts];
  struct Sum {
    float* terms;
    int value;
  } sums[Chain::kMostSums];
};

KINEMA_DEVICE float rounded_to(DType dtype, float x) {
  switch (dtype) {
    case DType::bf16: return convert<float>(convert<BFloat16>(x));
    case DType::f16: return convert<float>(convert<Float16>(x));
    case DType::boolean: return x != 0;
    default: return x;
  }
}

KINEMA_DEVICE float dropped(const Dropout& dropout, int64_t element, float x) {
  element += dropout.draw.offset;
  const RandomBits bits = dropout.draw.generator()(element / 8);
  bool is_kept = false;
#pragma unroll
  for (int half = 0; half < 8; ++half) is_kept = half == element % 8 ? dropout.keeps(bits, half) : is_kept;
  return is_kept ? x * dropout.scale() : 0;
}

/// A thread takes one element, and keeps its values in shared memory, since registers cannot be indexed.
__global__ void __launch_bounds__(kThreads) chain_kernel(const __grid_constant__ Program program) {
  __shared__ float values[Chain::kMostValues][kThreads];
  const auto value = [&](int number) -> float& { return values[number][threadIdx.x]; };
  const int64_t element = thread_index();
  if (element >= program.count) return;
  int64_t position[Chain::kMostAxes], rest = element;
#pragma unroll
  for (int axis = 0; axis < Chain::kMostAxes; ++axis) position[axis] = program.sizes[axis].peel(rest);

#pragma unroll 1
  for (int i = 0; i < program.input_count; ++i) {
    const auto& [from, constant] = program.inputs[i];
    value(i) = from.span ? from.span.get(from.offset(position)) : constant;
  }
#pragma unroll 1
  for (int i = 0; i < program.step_count; ++i) {
    const auto& [to, function, arguments, dtype] = program.steps[i];
    float result;
    if (function == Chain::Step::kDropout) {
      result = dropped(program.dropouts[arguments[1]], element, value(arguments[0]));
    } else {
      const float x[] = {value(arguments[0]), value(arguments[1]), value(arguments[2])};
      result = evaluate(fn::Functions(), function, x);
    }
    value(Chain::kMostInputs + i) = rounded_to(dtype, result);
    if (to.span) to.span.set(to.offset(position), result);
  }
#pragma unroll 1
  for (int k = 0; k < program.sum_count; ++k) program.sums[k].terms[element] = value(program.sums[k].value);
}

}  // namespace

void run_chain(const Context& context, const PointwiseChain& chain) {
  if (jit::run(context, chain)) return;
  Program program{.count = chain.sizes.product()};
  for (int axis = 0; axis < Chain::kMostAxes; ++axis)
    program.sizes[axis] = axis < chain.sizes.size() ? chain.sizes[-1 - axis] : 1;
  for (const Operand& input : chain.inputs)
    program.inputs[program.input_count++] = {input.view, static_cast<float>(input.value)};
  int8_t dropouts = 0;
  for (const Chain::Step& step : chain.steps) {
    Program::Step& own = program.steps[program.step_count++];
    own = {.to = step.out, .function = static_cast<int8_t>(step.function), .dtype = step.dtype};
    std::copy(step.arguments.begin(), step.arguments.end(), own.arguments);
    if (step.function == Chain::Step::kDropout) program.dropouts[own.arguments[1] = dropouts++] = step.dropout;
  }
  for (const Chain::Sum& sum : chain.sums)
    program.sums[program.sum_count++] = {context.scratch<float>(program.count), sum.value};

  launch(context, chain_kernel, {ceil_div(program.count, kThreads), kThreads}, program);
  for (int k = 0; k < program.sum_count; ++k) {
    const Chain::Sum& sum = chain.sums[k];
    sum_parts(context, sum.out, program.sums[k].terms, chain.sizes[0], chain.sizes[1], sum.accumulate);
  }
}

}  // namespace kinema::kernels::cuda
