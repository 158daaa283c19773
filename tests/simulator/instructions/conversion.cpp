// Moves between registers, and conversions between types.
#include <limits>

#include "tests/simulator/fp8.h"
#include "tests/simulator/instructions/types.h"

namespace kinema::sim {
namespace {

/// `mov`, which also packs `{a, b}` into one register and unpacks it.
void move(Decoder& d) {
  const Type type = d.type();
  const Decoder::Slots to = d.slots(0), from = d.slots(1);
  const size_t parts = std::max(to.size(), from.size()), bits = 8 * type.bytes / parts;
  if (parts == 1) return d.move(to[0], from[0], type.bytes);
  for (size_t i = 0; i < parts; ++i) {
    const Slot half = i * bits / 32, shift = d.constant(i * bits % 32);
    if (from.size() == 1) {
      d.map([](uint32_t x, uint32_t n) { return x >> n; }, {to[i], from[0] + half, shift});
    } else if (i * bits % 32 == 0) {
      d.move(to[0] + half, from[i]);
    } else {
      const auto append = [](uint32_t low, uint32_t x, uint32_t n) { return (low & ~(~0u << n)) | x << n; };
      d.map(append, {to[0] + half, to[0] + half, from[i], shift});
    }
  }
}

/// Emits `to = from` for an integer of `type`, filling at least 32 bits.
void fill_word(Decoder& d, Type type, Slot to, Slot from) {
  if (type.bytes >= 4) return d.move(to, from, type.bytes);
  const Decoder::Slots slots = {to, from, d.constant(32 - 8 * type.bytes)};
  type.is_signed() ? d.map([](int32_t x, int n) { return x << n >> n; }, slots)
                   : d.map([](uint32_t x, int n) { return x << n >> n; }, slots);
}

/// Makes an integer source at least 32 bits wide.
void promote(Decoder& d, Type& type, Slot& slot) {
  if (type.bytes >= 4) return;
  const Slot narrow = std::exchange(slot, d.temporary());
  fill_word(d, type, slot, narrow);
  type.bytes = 4;
}

/// Emits a clamp of `from` to the range of `to_type`, as 64 bits.
Slot clamp_integer(Decoder& d, Type to_type, Type from_type, Slot from) {
  const uint64_t most = ~0ull >> (64 - 8 * to_type.bytes + to_type.is_signed()),
                 least = to_type.is_signed() ? ~most : 0;
  const auto f = []<class T>(T x, int64_t low, uint64_t high) {
    return static_cast<uint64_t>(std::clamp<__int128_t>(x, low, high));
  };
  Slot out = kNoSlot;
  with_integer(d, from_type, [&]<class T>() { out = d.compute<T>(f, {from, d.constant(least), d.constant(most)}); });
  return out;
}

void integer_to_integer(Decoder& d, Type to_type, Type from_type, Slot to, Slot from) {
  promote(d, from_type, from);
  if (d.accept("sat")) return fill_word(d, to_type, to, clamp_integer(d, to_type, from_type, from));
  if (to_type.bytes <= from_type.bytes) return fill_word(d, to_type, to, from);
  d.move(to, from);
  d.extend(to, from_type);
}

/// .rni, .rzi, .rmi or .rpi, if there is one.
Slot round_to_integer(Decoder& d, Type type, Slot x) {
  const int rounding = d.choose({"rni", "rzi", "rmi", "rpi"});
  with_float(d, type, [&]<class T>() {
    if (rounding == kNearest) x = d.compute([](T v) { return std::nearbyint(v); }, {x});
    if (rounding == kTowardZero) x = d.compute([](T v) { return std::trunc(v); }, {x});
    if (rounding == kDown) x = d.compute([](T v) { return std::floor(v); }, {x});
    if (rounding == kUp) x = d.compute([](T v) { return std::ceil(v); }, {x});
  });
  return x;
}

// Saturates. NaN becomes zero, or the sign bit alone where either type has 64 bits.
void float_to_integer(Decoder& d, Type to_type, Type from_type, Slot to, Slot from) {
  d.accept("sat");
  const Type word = to_type.bytes == 1 ? Type{Type::kSigned, 4} : to_type;
  with_float(d, from_type, [&]<class From>() {
    with_integer(d, word, [&]<class To>() {
      const auto f = [](From x) -> To {
        constexpr To kLeast = std::numeric_limits<To>::min(), kMost = std::numeric_limits<To>::max();
        constexpr To kOfNan = sizeof(From) == 8 || sizeof(To) == 8 ? To(1ull << (8 * sizeof(To) - 1)) : 0;
        return std::isnan(x) ? kOfNan : x <= From(kLeast) ? kLeast : x >= From(kMost) ? kMost : static_cast<To>(x);
      };
      d.map(f, {to, from});
    });
  });
  if (word != to_type) d.move(to, clamp_integer(d, to_type, word, to));
}

template <class H>
uint32_t narrow_directed(double x, int rounding) {
  if (x == 0 || !std::isfinite(x)) return H::narrow(static_cast<float>(x));
  const bool away = rounding == (x < 0 ? kDown : kUp);
  const double step = std::ldexp(1.0, std::max(std::ilogb(x), H::kMinExponent) + 1 - H::kPrecision);
  const double steps = std::fabs(x) / step;
  const double magnitude = away ? std::ceil(steps) * step : std::min(std::floor(steps) * step, H::kMax);
  return H::narrow(static_cast<float>(std::copysign(magnitude, x)));
}

/// Emits `to = from`, from f32, f64 or a promoted integer to any floating type.
void to_floating(Decoder& d, Type to_type, Type from_type, Rounding rounding, Slot to, Slot from) {
  const auto with_source = [&](auto f) {
    from_type.is_floating() ? with_float(d, from_type, f) : with_integer(d, from_type, f);
  };
  if (to_type.kind == Type::kTf32) {
    if (d.accept("rna")) return d.map([](float x) { return round_tf32(x); }, {to, from});
    if (rounding == kTowardZero) return d.map([](float x) { return truncate_tf32(x); }, {to, from});
    return d.map([](uint32_t u) { return (std::isnan(float_of(u)) ? ~0u >> 1 : u + 0xfff + (u >> 13 & 1)) & ~0x1fffu; },
                 {to, from});
  }
  if (!to_type.is_half()) {
    return with_rounding(d, rounding, [&] {
      with_source([&]<class From>() {
        with_float(d, to_type, [&]<class To>() { d.map([](From x) { return static_cast<To>(x); }, {to, from}); });
      });
    });
  }
  with_half(to_type, [&]<class H>() {
    if (from_type == kF32 && rounding == kNearest) return d.map([](float x) { return H::narrow(x); }, {to, from});
    const Slot exact = d.temporary();
    to_floating(d, kF64, from_type, rounding, exact, from);
    if (rounding == kNearest) return d.map([](double x) { return H::narrow(sticky_float(x)); }, {to, exact});
    d.map([](double x, int mode) { return narrow_directed<H>(x, mode); }, {to, exact, d.constant(rounding)});
  });
}

template <class Format>
void to_fp8_pair(Decoder& d) {
  if (!d.accept("rn") || !d.accept("satfinite") || d.type() != kF32) d.unsupported();
  d.map([](float high, float low) { return Format::narrow(high) << 8 | Format::narrow(low); },
        {d.slot(0), d.slot(1), d.slot(2)});
}

void convert(Decoder& d) {
  if (d.accept("e4m3x2")) return to_fp8_pair<E4m3>(d);
  if (d.accept("e5m2x2")) return to_fp8_pair<E5m2>(d);
  const Type to_type = d.type(), written_type = d.type();
  const Slot to = d.slot(0);
  if (!to_type.is_floating() && !written_type.is_floating()) {
    integer_to_integer(d, to_type, written_type, to, d.slot(1));
    return d.extend(to, to_type);
  }
  if (written_type.is_half() && to_type == kF32 && !d.has("ftz") && !d.has("sat")) {
    choose_rounding(d);
    return widen_half(d, written_type, to, d.slot(1));
  }

  const Rounding rounding = choose_rounding(d);
  const bool flushes = d.accept("ftz"), relu = d.accept("relu"), saturates = to_type.is_floating() && d.accept("sat");
  Type type = written_type.is_half() ? kF32 : written_type;
  const auto source = [&](size_t i) {
    Slot x = d.slot(i);
    if (written_type.is_half()) widen_half(d, written_type, x = d.temporary(), d.slot(i));
    if (!type.is_floating()) {
      promote(d, type, x);
      return x;
    }
    if (flushes && type == kF32) x = flushed(d, type, x);
    x = round_to_integer(d, type, x);
    with_float(d, type, [&]<class T>() {  // 0 and 1 are exact in every format, so clamping may come first
      if (saturates) x = d.compute([](T v) { return saturate(v); }, {x});
      if (relu) x = d.compute([](T v) { return v <= 0 ? T(0) : v; }, {x});
    });
    return x;
  };
  if (saturates && !type.is_floating()) d.unsupported();

  const Slot first = source(1);
  if (!to_type.is_floating()) {
    float_to_integer(d, to_type, type, to, first);
    d.extend(to, to_type);
  } else if (d.operand_count() == 3) {
    const Slot high = d.temporary(), low = d.temporary();
    to_floating(d, to_type, type, rounding, high, first);
    to_floating(d, to_type, type, rounding, low, source(2));
    d.map([](uint32_t h, uint32_t l) { return h << 16 | l; }, {to, high, low});
  } else {
    to_floating(d, to_type, type, rounding, to, first);
    if (flushes && to_type == kF32) flush(d, kF32, to, to);
  }
}

}  // namespace

Opcodes conversion_opcodes() { return {{"mov", move}, {"cvt", convert}}; }

}  // namespace kinema::sim
