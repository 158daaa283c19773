// A block takes one head of one sample, and its warps take turns at tiles of rows. The products are TF32, which holds
// either 16-bit type exactly and has f32's range. Rows go straight from global memory to fragments: the order of a
// product's columns is free, so it is the one in which a lane's are neighbours.
#include "kernels/common/tile.cuh"
#include "kernels/jit/packed.cuh"
#include "kernels/linear_attention/cuda.h"

namespace kinema::kernels::cuda {
namespace {

using jit::Packed;

constexpr int kSize = 32, kBand = 16, kBands = 2, kTileRows = kBands * kBand, kMostWarps = 4;

KINEMA_DEVICE int quad_index() { return lane_index() / 4; }
KINEMA_DEVICE int index_in_quad() { return lane_index() % 4; }
KINEMA_DEVICE float quad_sum(float x) { return warp_reduce(x, Plus(), 4); }

KINEMA_DEVICE float reciprocal(float x) { return __fdividef(1, x); }

KINEMA_DEVICE float to_tf32(float x) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
}

KINEMA_DEVICE void multiply(Accumulator& sum, float a0, float a1, float a2, float a3, float b0, float b1) {
  mma<float>(sum, {{__float_as_uint(a0), __float_as_uint(a1), __float_as_uint(a2), __float_as_uint(a3)}},
             {{__float_as_uint(b0), __float_as_uint(b1)}});
}

/// A band's rows: a lane has pack `index_in_quad()` of rows `quad_index()` and 8 more.
template <class Row>
struct Band {
  Row rows[2];
};

/// For a product down eight rows, of which each lane has a pack. It gets columns `column_of(quad_index(), 0..3)` of row
/// `2 * index_in_quad()`, and then of the next. The whole warp calls it.
template <class T>
KINEMA_DEVICE Pack transposed(Packed<T> x) {
#pragma unroll
  for (uint32_t& word : x.word) word = transpose_block(word);
  const Pack pairs = x.values();
  return make_pack([&](int k) { return pairs[k % 4 * 2 + k / 4]; });
}

KINEMA_DEVICE int column_of(int quad, int word) { return quad / 2 * kPack + 2 * word + quad % 2; }

/// One of a head's [length, kSize] matrices in global memory. Rows past the end repeat the last.
template <class T>
struct HeadRows {
  T* data;
  int pitch, length;

  KINEMA_DEVICE Band<Packed<T>> band(int top) const {
    Band<Packed<T>> band;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = min(top + quad_index() + 8 * i, length - 1);
      band.rows[i] = jit::fetch<T>(data, row * pitch + index_in_quad() * kPack);
    }
    return band;
  }

  /// Row `i` of this lane's two in the band from `top`.
  KINEMA_DEVICE void store(int top, int i, const Pack& x) const {
    const int row = top + quad_index() + 8 * i;
    if (row < length) jit::store<T>(data, row * pitch + index_in_quad() * kPack, x);
  }
};

/// A tile of two of them.
template <class T>
struct TilePair {
  Band<Packed<T>> bands[kBands][2];

  KINEMA_DEVICE TilePair(const HeadRows<T>& a, const HeadRows<T>& b, int top)
      : bands{{a.band(top), b.band(top)}, {a.band(top + kBand), b.band(top + kBand)}} {
    __syncwarp();  // or ptxas would save registers by delaying the fetches
  }
};

/// Tensors of [batch, length, heads, parts, kSize].
struct Heads {
  Divisor<int> heads;
  int length;
  float epsilon;

  template <class T>
  KINEMA_DEVICE HeadRows<T> rows(T* tensor, int part = 0, int parts = 1) const {
    const auto [sample, head] = heads.divide(static_cast<int>(blockIdx.x));
    const int64_t first = int64_t{sample} * length * heads.value() + head;
    return {tensor + (first * parts + part) * kSize, heads.value() * parts * kSize, length};
  }

  /// Calls `body(first row)` for this warp's tiles.
  template <class Body>
  KINEMA_DEVICE void for_each_tile(Body body) const {
#pragma unroll 1
    for (int top = warp_index() * kTileRows; top < length; top += blockDim.x / kWarp * kTileRows) body(top);
  }
};

/// S or its gradient, in shared memory. The skew spares the banks, whether it is read as it is or transposed.
class Square {
 public:
  static constexpr int kPitch = kSize + 1, kSkew = 26, kFloats = kSize * kPitch + 3 * kSkew;

  KINEMA_DEVICE float& operator()(int row, int column) { return data_[row * kPitch + row / 8 * kSkew + column]; }

  /// This lane's pack of the last column.
  KINEMA_DEVICE Pack last_column() {
    return make_pack([&](int i) { return read(index_in_quad(), i, kSize); });
  }

  /// band * this, without the last column; or with kTransposed, by its transpose.
  template <bool kTransposed>
  KINEMA_DEVICE Band<Pack> after(const Band<Pack>& band) {
    const auto& [upper, lower] = band.rows;
    Band<Pack> product;
#pragma unroll
    for (int n = 0; n < kPack; n += 2) {
      const auto factor = [&](int k) {
        const int pack = quad_index() / 2, column = n + quad_index() % 2;
        return kTransposed ? read(pack, column, index_in_quad() * kPack + k)
                           : read(index_in_quad(), k, pack * kPack + column);
      };
      Accumulator sum;
#pragma unroll
      for (int k = 0; k < kPack; k += 2)
        multiply(sum, upper[k], lower[k], upper[k + 1], lower[k + 1], factor(k), factor(k + 1));
#pragma unroll
      for (int i = 0; i < 4; ++i) product.rows[i / 2][n + i % 2] = sum[i];
    }
    return product;
  }

 private:
  /// Volatile, or the whole matrix would be kept in registers.
  KINEMA_DEVICE float read(int eighth, int row, int column) const {
    return const_cast<const volatile float*>(data_)[eighth * (8 * kPitch + kSkew) + row * kPitch + column];
  }

  float data_[kFloats];
};

/// A warp's sums for a Square: a^T [b, last], over its rows.
class SquareSums {
 public:
  /// Eight rows, as `transposed` gives them.
  KINEMA_DEVICE void add(const Pack& a, const Pack& b, float2 last) {
#pragma unroll
    for (int k = 0; k < kPack; ++k) {
      const int m = k / 4 * 2, n = k % 4;
      multiply(sums_[k], a[m], a[m + 1], a[m + 4], a[m + 5], b[n], b[n + 4]);
      last_[n] = fmaf(a[k], k < 4 ? last.x : last.y, last_[n]);
    }
  }

  /// Adds up the block's into the first of `squares`, one for each warp. The whole block calls it.
  KINEMA_DEVICE Square& total(Square* squares) const {
    Square& own = squares[warp_index()];
#pragma unroll
    for (int k = 0; k < kPack; ++k) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        own(column_of(quad_index(), k / 4 * 2 + i / 2), column_of(Accumulator::column(i), k % 4)) = sums_[k][i];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float sum = quad_sum(last_[i]);
      if (index_in_quad() == 0) own(column_of(quad_index(), i), kSize) = sum;
    }
    __syncthreads();
    const int warps = blockDim.x / kWarp;
    const auto sum_at = [&](int row, int column) {
      float sum = squares[0](row, column);
#pragma unroll
      for (int warp = 1; warp < kMostWarps; ++warp) sum += warp < warps ? squares[warp](row, column) : 0;
      return sum;
    };
#pragma unroll 1
    for (int row = warp_index(); row < kSize; row += warps)
      squares[0](row, lane_index()) = to_tf32(sum_at(row, lane_index()));
    if (warp_index() == 0) squares[0](lane_index(), kSize) = sum_at(lane_index(), kSize);
    __syncthreads();
    return squares[0];
  }

 private:
  Accumulator sums_[kPack];
  float last_[4] = {};
};

template <class T>
KINEMA_DEVICE Square& find_s(Square* squares, const Heads& heads, T* qkv) {
  const HeadRows<T> k = heads.rows(qkv, 1, 3), v = heads.rows(qkv, 2, 3);
  SquareSums sums;
  heads.for_each_tile([&](int top) {
    const TilePair<T> fetched(k, v, top);
#pragma unroll
    for (int eighth = 0; eighth < 2 * kBands; ++eighth) {
      const auto& [keys, values] = fetched.bands[eighth / 2];
      const Packed<T> key = top + 8 * eighth + quad_index() < heads.length ? keys.rows[eighth % 2] : Packed<T>{};
      sums.add(relu(transposed(key)), transposed(values.rows[eighth % 2]), {1, 1});
    }
  });
  return sums.total(squares);
}

template <class T>
KINEMA_DEVICE Band<Pack> values_of(const Band<Packed<T>>& band) {
  return {{band.rows[0].values(), band.rows[1].values()}};
}

KINEMA_DEVICE Band<Pack> rectified(const Band<Pack>& band) { return {{relu(band.rows[0]), relu(band.rows[1])}}; }

template <class T>
__global__ void __launch_bounds__(kMostWarps* kWarp, 4) linear_attention_mma_kernel(T* out, T* qkv, Heads heads) {
  __shared__ Square squares[kMostWarps];
  Square& s = find_s(squares, heads, qkv);
  const HeadRows<T> q = heads.rows(qkv, 0, 3), y = heads.rows(out);
  const Pack key_sums = s.last_column();
  heads.for_each_tile([&](int top) {
    const Band<Packed<T>> fetched[kBands] = {q.band(top), q.band(top + kBand)};
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const Band<Pack> queries = rectified(values_of(fetched[b])), n = s.after<false>(queries);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float total = quad_sum(jit::dot(queries.rows[i], key_sums)) + heads.epsilon;
        y.store(top + b * kBand, i, n.rows[i] * reciprocal(total));
      }
    }
  });
}

/// N is not made again: with P = dy S^T, a row's sum of dy N is its sum of Q P.
template <class T>
KINEMA_DEVICE SquareSums find_dq(const HeadRows<T>& dq, const HeadRows<T>& q, const HeadRows<T>& dy, Square& s,
                                 const Heads& heads) {
  SquareSums ds;
  heads.for_each_tile([&](int top) {
    const TilePair<T> fetched(q, dy, top);
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const auto& [queries, grads] = fetched.bands[b];
      const Band<Pack> p = s.after<true>(values_of(grads));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Pack query = relu(queries.rows[i].values()), key_sums = s.last_column();
        const bool exists = top + b * kBand + 8 * i + quad_index() < heads.length;
        const float total = quad_sum(jit::dot(query, key_sums)) + heads.epsilon;
        const float inverse = exists ? reciprocal(total) : 0;  // G is [dy * inverse, last]
        const float last = -quad_sum(jit::dot(query, p.rows[i])) * inverse * inverse;
        dq.store(top + b * kBand, i, relu_backward(multiply_add(key_sums, last, p.rows[i] * inverse), query));

        const auto of_rows = [](float x) {
          return float2{__shfl_sync(kAllLanes, x, 8 * index_in_quad()),
                        __shfl_sync(kAllLanes, x, 8 * index_in_quad() + 4)};
        };
        const Pack grad = transposed(grads.rows[i]);
        const float2 scale = of_rows(inverse);
        ds.add(relu(transposed(queries.rows[i])),
               make_pack([&](int k) { return to_tf32(grad[k] * (k < 4 ? scale.x : scale.y)); }), of_rows(last));
      }
    }
  });
  return ds;
}

template <class T>
__global__ void __launch_bounds__(kMostWarps* kWarp, 4)
    linear_attention_backward_mma_kernel(T* dqkv, T* dy, T* qkv, Heads heads) {
  __shared__ Square squares[kMostWarps];
  Square& s = find_s(squares, heads, qkv);
  const SquareSums sums = find_dq(heads.rows(dqkv, 0, 3), heads.rows(qkv, 0, 3), heads.rows(dy), s, heads);
  __syncthreads();
  Square& ds = sums.total(squares);

  const HeadRows<T> k = heads.rows(qkv, 1, 3), v = heads.rows(qkv, 2, 3);
  const HeadRows<T> dk = heads.rows(dqkv, 1, 3), dv = heads.rows(dqkv, 2, 3);
  const Pack from_ones = ds.last_column();
  heads.for_each_tile([&](int top) {
    const TilePair<T> fetched(k, v, top);
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const Band<Pack> keys = rectified(values_of(fetched.bands[b][0]));
      const Band<Pack> dvalues = ds.after<false>(keys), dkeys = ds.after<true>(values_of(fetched.bands[b][1]));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        dv.store(top + b * kBand, i, dvalues.rows[i]);
        dk.store(top + b * kBand, i, relu_backward(dkeys.rows[i] + from_ones, keys.rows[i]));
      }
    }
  });
}

template <class... Views>
bool suit(const View& qkv, const Views&... others) {
  constexpr int64_t kMost = int64_t{1} << 30;
  return is_half(qkv.dtype) && qkv.size(4) == kSize && qkv.sizes.slice(1, 5).product() <= kMost &&
         qkv.size(0) * qkv.size(2) <= kMost && is_aligned(qkv.data, 16) &&
         ((others.dtype == qkv.dtype && is_aligned(others.data, 16)) && ...);
}

Grid grid_of(const View& qkv) {
  return {qkv.size(0) * qkv.size(2),
          kWarp * static_cast<int>(std::min<int64_t>(ceil_div(qkv.size(1), kTileRows), kMostWarps))};
}

Heads heads_of(const View& qkv, float epsilon) { return {qkv.size(2), static_cast<int>(qkv.size(1)), epsilon}; }

}  // namespace

bool run_on_tensor_cores(const Context& context, const LinearAttentionForward& call) {
  if (!suit(call.qkv, call.y)) return false;
  with_half_type(call.qkv.dtype, [&]<class T>() {
    launch(context, linear_attention_mma_kernel<T>, grid_of(call.qkv), call.y.as<T>(), call.qkv.as<T>(),
           heads_of(call.qkv, call.epsilon));
  });
  return true;
}

bool run_on_tensor_cores(const Context& context, const LinearAttentionBackward& call) {
  if (!suit(call.qkv, call.dy, call.dqkv)) return false;
  with_half_type(call.qkv.dtype, [&]<class T>() {
    launch(context, linear_attention_backward_mma_kernel<T>, grid_of(call.qkv), call.dqkv.as<T>(), call.dy.as<T>(),
           call.qkv.as<T>(), heads_of(call.qkv, call.epsilon));
  });
  return true;
}

}  // namespace kinema::kernels::cuda
