#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/resample/resample.h"
#include "kernels/resample/specialised_pool.cuh"

namespace kinema::kernels::cuda::jit {
namespace {

/// What larger windows meet would not fit in registers.
template <class Call>
bool run_pool(const Context& context, const Call& call, std::string_view chain, const View& own, const View& other) {
  const auto [depth, rows, columns] = call.window;
  const auto& [stride, padding] = call.geometry;
  const bool pools_images = depth == 1 && stride[0] == 1 && padding[0] == 0 && own.size(1) == other.size(1);
  if (!pools_images || rows > 3 || columns > 3 || padding[1] < 0 || padding[2] < 0 || own.size(4) % kPack != 0 ||
      !suits_flat(own.numel()) || !suits_flat(other.numel()) || !have_packs(own, other) ||
      !is_aligned(call.winner.data, kPack) || !is_wanted(context, call.bytes())) {
    return false;
  }
  const auto size = [&](int axis) { return static_cast<int>(other.size(axis)); };
  const PoolCall pool{own.data,
                      other.data,
                      static_cast<uint8_t*>(call.winner.data),
                      own.size(4) / kPack,
                      own.size(3),
                      own.size(2),
                      size(3),
                      size(2),
                      padding[2],
                      padding[1]};
  const std::string type = instance(chain, type_of(own), rows, columns, stride[1], stride[2]);
  run_flat(context, {{"kernels/resample/specialised_pool.cuh", type}, &pool}, own.numel());
  return true;
}

}  // namespace

bool run(const Context& context, const MaxPoolForward& call) {
  return run_pool(context, call, "MaxPool", call.y, call.x);
}

bool run(const Context& context, const MaxPoolBackward& call) {
  return run_pool(context, call, "MaxPoolGradient", call.dx, call.dy);
}

}  // namespace kinema::kernels::cuda::jit
