// The two halves of a kernel that overlaps those before it. Until `await_inputs` it runs beside them, and fetches and
// works out all that does not depend on them. Only the second half is on a token's critical path.
#pragma once

#include "kernels/common/tile.cuh"

namespace kinema::kernels::cuda {

/// When a kernel lets the next one start.
enum class Release { at_start, after_wait };

KINEMA_DEVICE void release_if([[maybe_unused]] bool now) {
#if __CUDA_ARCH__ >= 900
  if (now) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

KINEMA_DEVICE void start(Release release) { release_if(release == Release::at_start); }

KINEMA_DEVICE void await_inputs(Release release) {
#if __CUDA_ARCH__ >= 900
  // Never taken. It ends the basic block, to whose top ptxas would lift the wait, above the first half's work.
  while (release > Release::after_wait) asm volatile("nanosleep.u32 1;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  release_if(release == Release::after_wait);
}

/// Makes ptxas compute a value here. Otherwise it sinks index arithmetic and moves of registers below the wait.
template <class T>
KINEMA_DEVICE T pinned(T value) {
  return exchange(value, 0);
}

/// A pinned pointer into shared memory.
template <class T>
struct SharedPointer {
  uint32_t address;

  SharedPointer() = default;
  KINEMA_DEVICE explicit SharedPointer(T* pointer) : address(pinned(shared_address(pointer))) {}
  KINEMA_DEVICE T& operator[](int i) const { return static_cast<T*>(__cvta_shared_to_generic(address))[i]; }
};

/// 16 outputs by 32 terms. The order of a sum's terms is free, so each lane takes eight neighbours of two rows: 16-byte
/// loads from a plain row-major matrix, and no ldmatrix.
struct Fragments {
  FragmentA first, second;

  static KINEMA_DEVICE Fragments of(uint4 upper, uint4 lower) {
    return {{{upper.x, lower.x, upper.y, lower.y}}, {{upper.z, lower.z, upper.w, lower.w}}};
  }

  template <class T>
  KINEMA_DEVICE void multiply(Accumulator& sums, uint4 terms) const {
    mma<T>(sums, first, {{terms.x, terms.y}});
    mma<T>(sums, second, {{terms.z, terms.w}});
  }
};

}  // namespace kinema::kernels::cuda
