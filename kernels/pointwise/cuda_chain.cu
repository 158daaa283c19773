// Any chains, interpreted: for small ones, which are over before compiling could pay, and where NVRTC is absent.
#include "kernels/jit/cuda_calls.h"
#include "kernels/pointwise/evaluate.cuh"

namespace kinema::kernels::cuda {
namespace {

using Chain = PointwiseChain;

constexpr int kThreads = 128;

struct Strided {
  Span span;
  int strides[Chain::kMostAxes] = {};  ///< the last axis comes first

  Strided() = default;
  Strided(const View& view) : span(view) {
    for (int axis = 0; view && axis < view.sizes.size(); ++axis)
      strides[axis] = view.size(-1 - axis) > 1 ? static_cast<int>(view.stride(-1 - axis)) : 0;
  }

  KINEMA_DEVICE int offset(const int (&position)[Chain::kMostAxes]) const {
    int total = 0;
#pragma unroll
    for (int axis = 0; axis < Chain::kMostAxes; ++axis) total += position[axis] * strides[axis];
    return total;
  }
};

/// The chains of one launch. Each has a range of the blocks, of the inputs and of the steps.
struct Program {
  struct Part {
    int count, first_block, first_input, first_step;
    Divisor<int> sizes[Chain::kMostAxes];
  } parts[ChainBatch::kMostChains + 1];  ///< the one after the last says where its ranges end
  struct Input {
    Strided from;
    float constant;
  } inputs[ChainBatch::kMostInputs];
  struct Step {
    Strided to;
    int8_t function, arguments[kInputs];  ///< a dropout's second is its place among `dropouts`
    DType dtype;
  } steps[ChainBatch::kMostSteps];
  Dropout dropouts[Chain::kMostDropouts];
  struct Sum {
    float* terms;
    int value;
  } sums[Chain::kMostSums];
  int part_count = 0, dropout_count = 0, sum_count = 0;

  int blocks() const { return parts[part_count].first_block; }

  void add(const Chain& chain) {
    Part &part = parts[part_count++], &end = parts[part_count];
    part.count = static_cast<int>(chain.sizes.product());
    for (int axis = 0; axis < Chain::kMostAxes; ++axis)
      part.sizes[axis] = axis < chain.sizes.size() ? chain.sizes[-1 - axis] : 1;
    end = part;
    end.first_block += static_cast<int>(ceil_div(part.count, kThreads));
    for (const Operand& input : chain.inputs) inputs[end.first_input++] = {input.view, static_cast<float>(input.value)};
    for (const Chain::Step& step : chain.steps) {
      Step& own = steps[end.first_step++];
      own = {.to = step.out, .function = static_cast<int8_t>(step.function), .dtype = step.dtype};
      std::copy(step.arguments.begin(), step.arguments.end(), own.arguments);
      if (step.function == Chain::Step::kDropout)
        dropouts[own.arguments[1] = static_cast<int8_t>(dropout_count++)] = step.dropout;
    }
  }
};
static_assert(sizeof(Program) <= 4096, "a kernel's parameters");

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
  int index = 0;
  while (blockIdx.x >= program.parts[index + 1].first_block) ++index;
  const Program::Part &part = program.parts[index], &end = program.parts[index + 1];
  const int element = (blockIdx.x - part.first_block) * kThreads + threadIdx.x;
  if (element >= part.count) return;
  int position[Chain::kMostAxes], rest = element;
#pragma unroll
  for (int axis = 0; axis < Chain::kMostAxes; ++axis) position[axis] = part.sizes[axis].peel(rest);

#pragma unroll 1
  for (int i = 0; i < end.first_input - part.first_input; ++i) {
    const auto& [from, constant] = program.inputs[part.first_input + i];
    value(i) = from.span ? from.span.get(from.offset(position)) : constant;
  }
#pragma unroll 1
  for (int i = 0; i < end.first_step - part.first_step; ++i) {
    const auto& [to, function, arguments, dtype] = program.steps[part.first_step + i];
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
  Program program{};
  program.add(chain);
  for (const Chain::Sum& sum : chain.sums)
    program.sums[program.sum_count++] = {context.scratch<float>(chain.sizes.product()), sum.value};

  launch(context, chain_kernel, {program.blocks(), kThreads}, program);
  for (int k = 0; k < program.sum_count; ++k) {
    const Chain::Sum& sum = chain.sums[k];
    sum_parts(context, sum.out, program.sums[k].terms, chain.sizes[0], chain.sizes[1], sum.accumulate);
  }
}

void run_batch(const Context& context, const ChainBatch& batch) {
  Program program{};
  for (const Chain& chain : batch.chains) program.add(chain);
  launch(context, chain_kernel, {program.blocks(), kThreads}, program);
}

}  // namespace kinema::kernels::cuda
