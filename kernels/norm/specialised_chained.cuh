// The chains that the kernels of specialised_rows.cuh run before or after a norm.
#pragma once

#include "kernels/norm/specialised_rows.cuh"
#include "kernels/pointwise/specialised_chain.cuh"

namespace kinema::kernels::cuda::jit {

/// Its value kValue is what is normed.
template <int kValue, class In, class Work>
struct ChainBefore : FusedSums<In, Work> {
  static constexpr bool kIsThere = true;
  using Inputs = In;

  KINEMA_DEVICE Pack apply(int64_t element, const In& in) const {
    Pack values[FusedCall::kValues];
    in.unpack(In::template fetch<true>(*this, this->place(element)), values);
    Work::run(*this, this->place(element), values);
    return values[kValue];
  }
};

struct ChainAfterCall {
  GainAndBias norm;
  FusedCall chain;
};

/// Its inputs kDs and kDx, unless negative, are the norm's results. Its sums follow the norm's.
template <int kDs, int kDx, class In, class Work, class... Sums>
struct ChainAfter : ChainAfterCall {
  static constexpr int kSums = sizeof...(Sums) > 0 ? 4 : 2;  // a power of two, for total_kernel
  using Inputs = In;

  KINEMA_DEVICE const auto& own() const { return static_cast<const FusedSums<In, Work, Sums...>&>(chain); }
  KINEMA_DEVICE auto constants(unsigned group, int column) const { return own().constants(group, column); }
  KINEMA_DEVICE In inputs(int64_t element) const { return own().inputs(element); }

  KINEMA_DEVICE void apply(int64_t element, const auto& constants, const In& in, const Pack& ds, const Pack& dx,
                           Pack* sums) const {
    Pack values[FusedCall::kValues];
    in.unpack(constants.columns, values);
    if constexpr (kDs >= 0) values[kDs] = ds;
    if constexpr (kDx >= 0) values[kDx] = dx;
    own().run(element, constants, values);
    (Sums::add(values, sums + GainAndBias::kSums), ...);
  }

  KINEMA_DEVICE void finish(unsigned group, int column, const float* sums) const {
    norm.finish(group, column, sums);
    own().finish(group, column, sums + GainAndBias::kSums);
  }
};

}  // namespace kinema::kernels::cuda::jit
