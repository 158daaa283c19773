// NVRTC has no standard library. This is the little of it that the embedded headers name.
#pragma once

using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;

namespace std {

using ::abs, ::erf, ::exp, ::floor, ::log, ::pow, ::sqrt, ::tanh;

template <class A, class B>
inline constexpr bool is_same_v = false;
template <class T>
inline constexpr bool is_same_v<T, T> = true;

template <class T>
inline constexpr bool is_class_v = __is_class(T);

template <bool kFirst, class A, class B>
struct conditional {
  using type = A;
};
template <class A, class B>
struct conditional<false, A, B> {
  using type = B;
};
template <bool kFirst, class A, class B>
using conditional_t = typename conditional<kFirst, A, B>::type;

template <class T>
using make_unsigned_t = conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class To, class From>
constexpr To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

namespace numbers {
inline constexpr double inv_pi = 0.318309886183790671538;
template <class T>
inline constexpr T inv_pi_v = static_cast<T>(inv_pi);
}  // namespace numbers

// Only the host's code uses these, so they need only parse.
template <class T>
int bit_width(T value);

struct string_view {
  const char* text;

  constexpr string_view(const char* literal) : text(literal) {}
  constexpr const char* begin() const { return text; }
  constexpr const char* end() const { return text; }
};

}  // namespace std
