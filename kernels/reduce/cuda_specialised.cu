#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/reduce/reduce.h"
#include "kernels/reduce/specialised.cuh"

namespace kinema::kernels::cuda::jit {

/// A few rows fit in a thread's registers, and many fill a strip's levels. The general kernel is good in between.
bool run(const Context& context, const Reduce& call) {
  constexpr std::string_view kHeader = "kernels/reduce/specialised.cuh";
  const View &out = call.out, &in = call.in;
  const int64_t rows = in.size(1), width = in.size(2);
  const bool squares = call.kind == Reduction::sum_of_squares, has_few = rows <= 12 && in.size(0) == 1 && !squares;
  if ((!has_few && rows < 64) || !suits_rows(in.sizes) || !have_packs(out, in) || !is_wanted(context, call.bytes())) {
    return false;
  }
  const SumCall sum{out.data, in.data, width, static_cast<float>(call.scale), call.accumulate};
  if (has_few) {
    const std::string_view addend = type_of(call.accumulate ? out : View());
    run_flat(context, {{kHeader, instance("SumOfRows", type_of(out), type_of(in), addend, rows)}, &sum}, width);
  } else {
    sum_strips(context, {{kHeader, instance("ColumnSums", type_of(out), type_of(in), squares)}, &sum}, in.sizes, 1,
               size_of(in.dtype));
  }
  return true;
}

}  // namespace kinema::kernels::cuda::jit
