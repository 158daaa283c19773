// Dropout with its types known.
#pragma once

#include "kernels/jit/chains.cuh"

namespace kinema::kernels::cuda::jit {

struct DropoutCall {
  void* out;
  const void *x, *addend;
  PackDraw dropout;
};

template <class Drop, class Out, class X, class Addend>
struct Dropped : DropoutCall {
  KINEMA_DEVICE void operator()(unsigned pack) const {
    const int64_t i = int64_t{pack} * kPack;
    const Packed<X> input = fetch<X>(x, i);
    const Packed<Addend> added = fetch<Addend>(addend, i);
    store<Out>(out, i, Drop(dropout)(i, input.values()) + added.values());
  }
};

}  // namespace kinema::kernels::cuda::jit
