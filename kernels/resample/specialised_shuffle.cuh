// Regrouping with its types, layouts and channels known. A thread makes one pack of a cell's slots. In a fine view
// those are a few channels of each of four pixels, so its accesses are narrow, but a warp's are neighbours.
#pragma once

#include "kernels/jit/chains.cuh"

namespace kinema::kernels::cuda::jit {

/// So many neighbouring elements, a power of two, and aligned to their size or to 16 bytes.
template <class T, int kCount>
struct Neighbours {
  static constexpr int kBytes = kCount * sizeof(T);
  uint32_t word[(kBytes + 3) / 4];

  KINEMA_DEVICE void fetch(const T* from) {
    if constexpr (kBytes == 2) {
      word[0] = from->bits;
    } else if constexpr (kBytes == 4) {
      asm volatile("ld.global.u32 %0, [%1];" : "=r"(word[0]) : "l"(from));
    } else if constexpr (kBytes == 8) {
      asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "l"(from));
    } else {
#pragma unroll
      for (int k = 0; k < kBytes / 4; k += 4) {
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word[k]), "=r"(word[k + 1]), "=r"(word[k + 2]), "=r"(word[k + 3])
                     : "l"(reinterpret_cast<const uint32_t*>(from) + k));
      }
    }
  }

  KINEMA_DEVICE float operator[](int i) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(word[i]);
    } else {
      return i % 2 == 0 ? widen_pair<T>(word[i / 2]).x : widen_pair<T>(word[i / 2]).y;
    }
  }
};

struct Slot {
  unsigned cell, line, width;  ///< cells and their lines are counted over all images
  unsigned number;             ///< in its cell
};

// The layouts of a view whose cells have kSlots. `read<kCount>` gives so many of them from `slot`.

template <class T, int Slots>
struct Coarse {
  static constexpr int kSlots = Slots;

  template <int kCount>
  static KINEMA_DEVICE auto read(const void* view, Slot slot) {
    Neighbours<T, kCount> slots;
    slots.fetch(static_cast<const T*>(view) + int64_t{slot.cell} * kSlots + slot.number);
    return slots;
  }
  static KINEMA_DEVICE void write(void* view, Slot slot, const Pack& x) {
    store<T>(view, int64_t{slot.cell} * kSlots + slot.number, x);
  }
};

template <class T, int Slots>
struct Fine {
  static constexpr int kSlots = Slots, kChannels = kSlots / 4;

  template <int kCount>
  struct Pixels {
    Neighbours<T, kCount / 4> channels[4];

    KINEMA_DEVICE float operator[](int slot) const { return channels[slot % 4][slot / 4]; }
  };

  static KINEMA_DEVICE int64_t offset(Slot slot, int pixel) {
    const unsigned pair = slot.cell + (slot.line + pixel / 2) * slot.width;
    return int64_t{pair} * 2 * kChannels + slot.number / 4 + pixel % 2 * kChannels;
  }

  template <int kCount>
  static KINEMA_DEVICE auto read(const void* view, Slot slot) {
    Pixels<kCount> slots;
#pragma unroll
    for (int pixel = 0; pixel < 4; ++pixel)
      slots.channels[pixel].fetch(static_cast<const T*>(view) + offset(slot, pixel));
    return slots;
  }
  static KINEMA_DEVICE void write(void* view, Slot slot, const Pack& x) {
#pragma unroll
    for (int pixel = 0; pixel < 4; ++pixel) {
      T* const to = static_cast<T*>(view) + offset(slot, pixel);
      if constexpr (sizeof(T) == 4) {
        *reinterpret_cast<float2*>(to) = {x[pixel], x[pixel + 4]};
      } else {
        *reinterpret_cast<uint32_t*>(to) = narrow_pair<T>(x[pixel], x[pixel + 4]);
      }
    }
  }
};

/// For a view that a call lacks.
template <int Slots>
struct NoSlots {
  static constexpr int kSlots = Slots;

  template <int kCount>
  static KINEMA_DEVICE Pack read(const void*, Slot) {
    return -0.0F;
  }
};

struct RegroupCall {
  void* out;
  const void *base, *source;
  Divisor<int> width;
  float scale;
};

template <class Out, class Base, class Source>
struct Regrouped : RegroupCall {
  static constexpr int kTerms = (Source::kSlots + Out::kSlots - 1) / Out::kSlots;
  static constexpr int kRepeats = (Out::kSlots + Source::kSlots - 1) / Source::kSlots;
  static constexpr int kGiven = (kPack * kTerms + kRepeats - 1) / kRepeats, kPacks = Out::kSlots / kPack;

  struct Inputs {
    decltype(Base::template read<kPack>(nullptr, {})) base;
    decltype(Source::template read<kGiven>(nullptr, {})) source;
  };

  KINEMA_DEVICE Slot first_slot(unsigned pack) const {
    const unsigned cell = pack / kPacks, line = width.divide(static_cast<int>(cell)).quotient;
    return {cell, line, static_cast<unsigned>(width.value()), pack % kPacks * kPack};
  }
  KINEMA_DEVICE Inputs inputs(unsigned pack) const {
    const Slot own = first_slot(pack), given{own.cell, own.line, own.width, own.number * kTerms / kRepeats};
    return {Base::template read<kPack>(base, own), Source::template read<kGiven>(source, given)};
  }
  KINEMA_DEVICE void apply(unsigned pack, const Inputs& in) const {
    const auto slot = [&](int i) {
      float sum = in.source[i * kTerms / kRepeats];
#pragma unroll
      for (int term = 1; term < kTerms; ++term) sum += in.source[i * kTerms + term];
      return fmaf(sum, scale, in.base[i]);
    };
    Out::write(out, first_slot(pack), make_pack(slot));
  }
  KINEMA_DEVICE void operator()(unsigned pack) const { apply(pack, inputs(pack)); }
};

}  // namespace kinema::kernels::cuda::jit
