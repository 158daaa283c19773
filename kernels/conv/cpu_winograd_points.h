// The transforms of F(4, 3), which makes four outputs of three taps from six products. Included once a target.
//
// Six inputs, three taps and four outputs are each spread to values at the points 0, a, -a, b, -b and infinity. The sum
// over the points of the three values' product is the sum of input[o + k] * tap[k] * output[o]. So multiplying any two
// and gathering by the third's transposed matrix gives the convolution, or its gradient (Lavin and Gray, "Fast
// Algorithms for Convolutional Neural Networks", 2016).
#if defined(KINEMA_WINOGRAD_POINTS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KINEMA_WINOGRAD_POINTS_H
#undef KINEMA_WINOGRAD_POINTS_H
#else
#define KINEMA_WINOGRAD_POINTS_H
#endif

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::winograd::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

inline constexpr int kPoints = 6, kTaps = 3, kOutputs = 4;

/// Their powers are exact, and along each axis they magnify rounding errors less than the usual 1 and 2 do.
inline constexpr float kA = 0.625F, kB = 1.5F, kAA = kA * kA, kBB = kB * kB;
inline constexpr float kAtA = 1 / (2 * kAA * (kAA - kBB)), kAtB = 1 / (2 * kBB * (kBB - kAA));

// clang-format off
inline constexpr float kOfInput[kPoints][kPoints] = {
    {kAA * kBB,         0, -kAA - kBB,          0, 1, 0},
    {        0, -kA * kBB,       -kBB,         kA, 1, 0},
    {        0,  kA * kBB,       -kBB,        -kA, 1, 0},
    {        0, -kB * kAA,       -kAA,         kB, 1, 0},
    {        0,  kB * kAA,       -kAA,        -kB, 1, 0},
    {        0, kAA * kBB,          0, -kAA - kBB, 0, 1}};
inline constexpr float kOfFilter[kPoints][kTaps] = {
    {1 / (kAA * kBB),          0,          0},
    {           kAtA,  kA * kAtA, kAA * kAtA},
    {           kAtA, -kA * kAtA, kAA * kAtA},
    {           kAtB,  kB * kAtB, kBB * kAtB},
    {           kAtB, -kB * kAtB, kBB * kAtB},
    {              0,          0,          1}};
inline constexpr float kOfOutput[kPoints][kOutputs] = {
    {1,   0,   0,         0},
    {1,  kA, kAA,  kA * kAA},
    {1, -kA, kAA, -kA * kAA},
    {1,  kB, kBB,  kB * kBB},
    {1, -kB, kBB, -kB * kBB},
    {0,   0,   0,         1}};
// clang-format on

template <const auto& kMatrix>
inline constexpr int kSide = std::size(kMatrix[0]);

/// A weighted sum. With constant weights, those that are zero cost nothing.
struct WeightedSum {
  Floats value;
  bool empty = true;

  HWY_INLINE WeightedSum() : value(0.0F) {}
  HWY_INLINE void add(float weight, Floats term) {
    if (weight == 0) return;
    value = empty ? term * weight : multiply_add(term, weight, value);
    empty = false;
  }
};

/// points = kMatrix in. Opposite points share their even and odd parts.
template <const auto& kMatrix>
HWY_INLINE void spread(const Floats (&in)[kSide<kMatrix>], Floats (&points)[kPoints]) {
  WeightedSum zero, infinity, a[2], b[2];
#pragma GCC unroll 6
  for (int i = kSide<kMatrix> - 1; i >= 0; --i) {
    zero.add(kMatrix[0][i], in[i]);
    a[i % 2].add(kMatrix[1][i], in[i]);
    b[i % 2].add(kMatrix[3][i], in[i]);
    infinity.add(kMatrix[5][i], in[i]);
  }
  points[0] = zero.value, points[5] = infinity.value;
  points[1] = a[0].value + a[1].value, points[2] = a[0].value - a[1].value;
  points[3] = b[0].value + b[1].value, points[4] = b[0].value - b[1].value;
}

/// out = the transpose of kMatrix times points.
template <const auto& kMatrix>
HWY_INLINE void gather(const Floats (&points)[kPoints], Floats (&out)[kSide<kMatrix>]) {
  const Floats a[] = {points[1] + points[2], points[1] - points[2]};
  const Floats b[] = {points[3] + points[4], points[3] - points[4]};
#pragma GCC unroll 6
  for (int i = 0; i < kSide<kMatrix>; ++i) {
    WeightedSum sum;
    sum.add(kMatrix[0][i], points[0]);
    sum.add(kMatrix[5][i], points[5]);
    sum.add(kMatrix[1][i], a[i % 2]);
    sum.add(kMatrix[3][i], b[i % 2]);
    out[i] = sum.value;
  }
}

/// Spreads the square `read(row, column)` along both axes, to 36 vectors that lie `stride` apart.
template <const auto& kMatrix, class Read>
HWY_INLINE void spread_square(float* to, int64_t stride, const Read& read) {
  constexpr int kCount = kSide<kMatrix>;
  Floats rows[kCount][kPoints], line[kCount], points[kPoints];
#pragma GCC unroll 3
  for (int i = 0; i < kCount; ++i) {
#pragma GCC unroll 6
    for (int j = 0; j < kCount; ++j) line[j] = read(i, j);
    spread<kMatrix>(line, rows[i]);
  }
#pragma GCC unroll 6
  for (int j = 0; j < kPoints; ++j) {
#pragma GCC unroll 6
    for (int i = 0; i < kCount; ++i) line[i] = rows[i][j];
    spread<kMatrix>(line, points);
#pragma GCC unroll 6
    for (int i = 0; i < kPoints; ++i, to += stride) store(to, points[i]);
  }
}

/// The reverse, which calls `write(row, column, value)`.
template <const auto& kMatrix, class Write>
HWY_INLINE void gather_square(const float* from, int64_t stride, const Write& write) {
  constexpr int kCount = kSide<kMatrix>;
  Floats columns[kPoints][kCount], line[kCount], points[kPoints];
#pragma GCC unroll 6
  for (int j = 0; j < kPoints; ++j) {
#pragma GCC unroll 6
    for (int i = 0; i < kPoints; ++i, from += stride) points[i] = load(from);
    gather<kMatrix>(points, columns[j]);
  }
  for (int i = 0; i < kCount; ++i) {
#pragma GCC unroll 6
    for (int j = 0; j < kPoints; ++j) points[j] = columns[j][i];
    gather<kMatrix>(points, line);
#pragma GCC unroll 6
    for (int j = 0; j < kCount; ++j) write(i, j, line[j]);
  }
}

}  // namespace kinema::kernels::cpu::winograd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
