#include <algorithm>

#include "kernels/jit/chains.cuh"
#include "kernels/jit/cuda_chains.h"

namespace kinema::kernels::cuda::jit {
namespace {

constexpr int64_t kMostItems = int64_t{1}
                               << 30;   ///< elements, packs or rows, with room to step past the last in 32 bits
constexpr int64_t kMostPlanes = 65535;  ///< along a grid's y or z

/// A block has `levels` rows of `lanes` threads, each of which has `ahead` rows in flight.
struct Strips {
  int64_t lanes, levels, ahead;

  unsigned bands(const Dims& shape) const { return ceil_div(shape[2], lanes * kPack); }
  int64_t tiles(const Dims& shape) const { return ceil_div(shape[1], ahead * levels); }

  void run(const Context& context, const Chain& chain, const Dims& shape, dim3 grid, float* const* parts) const {
    const auto rows = static_cast<unsigned>(shape[1]);
    launch(context, {chain.type.header, instance("strip_kernel", chain.type.name, shape[2], lanes, levels, ahead)},
           grid, static_cast<int>(lanes * levels), {chain.call, &rows, parts});
  }
};

}  // namespace

bool suits_flat(int64_t elements) { return elements % kPack == 0 && elements / kPack <= kMostItems; }

void run_flat(const Context& context, const Chain& chain, int64_t elements) {
  const auto packs = static_cast<unsigned>(elements / kPack);
  launch(context, {chain.type.header, instance("flat_kernel", chain.type.name)}, ceil_div(packs, kBlock), kBlock,
         {chain.call, &packs});
}

bool suits_elements(int64_t elements) { return elements <= kMostItems; }

void run_elements(const Context& context, const Chain& chain, int64_t elements, bool are_narrow) {
  const int ahead = are_narrow ? 8 : 4;
  const auto count = static_cast<unsigned>(elements);
  launch(context, {chain.type.header, instance("element_kernel", chain.type.name, ahead)},
         ceil_div(count, ahead * kBlock), kBlock, {chain.call, &count});
}

bool suits_rows(const Dims& shape) {
  return shape[0] <= kMostPlanes && shape[0] * shape[1] <= kMostItems && shape[2] % kPack == 0 &&
         shape[2] <= kMostItems;
}

/// A thread has 64 bytes in flight. Blocks are small and short, so that several fit whatever their registers.
void run_strips(const Context& context, const Chain& chain, const Dims& shape, int64_t bytes) {
  constexpr int64_t kThreads = 160;
  const int64_t packs = shape[2] / kPack, lanes = packs <= kThreads ? packs : kWarp;
  const Strips strips{lanes, kThreads / lanes, ceil_div(64, bytes * kPack)};
  float* const no_parts = nullptr;
  strips.run(context, chain, shape, dim3(strips.bands(shape), std::min(strips.tiles(shape), kMostPlanes), shape[0]),
             &no_parts);
}

/// Narrow bands leave few pieces to add up, and none if there are many groups. A thread has 128 bytes in flight.
void sum_strips(const Context& context, const Chain& chain, const Dims& shape, int sums, int64_t bytes) {
  const auto packs = static_cast<uint64_t>(shape[2] / kPack);
  const int64_t lanes = packs % 16 == 0 ? 16 : std::min<uint64_t>(std::bit_ceil(packs), 8), levels = kBlock / lanes;
  const int64_t ahead = std::bit_floor<uint64_t>(std::clamp<int64_t>(shape[1] / levels, 1, 128 / (bytes * kPack)));
  const Strips strips{lanes, levels, ahead};
  const int64_t wanted = 4 * gpu_of(context).multiprocessors / (strips.bands(shape) * shape[0]);
  const dim3 grid(strips.bands(shape), count_pieces(strips.tiles(shape), wanted), shape[0]);
  const Parts parts(context, grid, sums, shape[2]);
  strips.run(context, chain, shape, grid, parts.address());
  parts.finish(chain);
}

unsigned count_pieces(int64_t tiles, int64_t wanted) {
  return ceil_div(tiles, ceil_div(tiles, std::max<int64_t>(wanted, 1)));
}

Parts::Parts(const Context& context, dim3 grid, int sums, int64_t width)
    : context_(context),
      groups_(grid.z),
      pieces_(static_cast<int>(grid.y)),
      width_(static_cast<int>(width)),
      parts_(pieces_ > 1 ? context.scratch<float>(width * sums * pieces_ * groups_) : nullptr) {}

void Parts::finish(const Chain& totals) const {
  if (parts_ == nullptr) return;
  launch(context_, {totals.type.header, instance("total_kernel", totals.type.name)},
         dim3(ceil_div(width_, kTotalColumns), 1, groups_), kBlock, {totals.call, &parts_, &pieces_, &width_});
}

bool suits_packs(const Dropout& dropout) {
  return !dropout.active() || (dropout.draw.offset % kPack == 0 && dropout.probability < 1);
}

}  // namespace kinema::kernels::cuda::jit
