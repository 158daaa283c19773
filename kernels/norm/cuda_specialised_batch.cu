#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/norm/cuda.cuh"
#include "kernels/norm/specialised_batch.cuh"

namespace kinema::kernels::cuda::jit {
namespace {

constexpr std::string_view kHeader = "kernels/norm/specialised_batch.cuh";

Dims shape_of(const View& x) { return {1, x.size(0), x.size(1)}; }

template <class Call>
bool suits(const Call& call) {
  const BatchNormTransform& given = call.transform;
  return suits_rows(shape_of(call.x)) && have_packs(call.x, given.mean, given.variance, given.gain, given.bias);
}

/// A thread's constants are several times a row's bytes, so it takes at least four rows in 16 bits.
void run_rows(const Context& context, const Chain& chain, const View& x) {
  run_strips(context, chain, shape_of(x), size_of(x.dtype));
}

}  // namespace

bool run(const Context& context, const BatchNormForward& call) {
  if (!suits(call) || !have_packs(call.y, call.skip) || !is_wanted(context, call.bytes())) return false;
  const BatchNormCall norm{call.y.data, call.x.data, call.skip.data, transform_of(call.transform)};
  const std::string type =
      instance("BatchNorm", type_of(call.y), type_of(call.x), type_of(call.skip), norm.transform.rectify);
  run_rows(context, {{kHeader, type}, &norm}, call.x);
  return true;
}

bool run(const Context& context, const BatchNormBackward& call) {
  if (!suits(call) || !have_packs(call.dx, call.dy, call.addend, call.dgain, call.dbias) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const auto sums = [&](const View& view) { return call.inverse_count == 0 ? nullptr : view.as<float>(); };
  const BatchGradientCall gradient{
      call.dx.data,     call.dy.data,     call.x.data,        call.addend.data,
      sums(call.dgain), sums(call.dbias), call.inverse_count, transform_of(call.transform)};
  const std::string type = instance("BatchGradient", type_of(call.dx), type_of(call.dy), type_of(call.x),
                                    type_of(call.addend), gradient.transform.rectify);
  run_rows(context, {{kHeader, type}, &gradient}, call.x);
  return true;
}

}  // namespace kinema::kernels::cuda::jit
