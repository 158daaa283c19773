// A block takes one head of one sample. S and its gradient stay in shared memory, and the rows pass by in tiles.
#include "kernels/common/pack.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/linear_attention/cuda.h"

namespace kinema::kernels::cuda {
namespace {

constexpr int kRows = 32;  ///< in a tile
constexpr int kTiles = 3;

/// In shared memory. Pitches are odd, so that neither a row nor a column has two elements in one bank.
struct Matrix {
  float* data;
  int row_stride, column_stride;

  KINEMA_DEVICE float& operator()(int row, int column) const { return data[row * row_stride + column * column_stride]; }
  KINEMA_DEVICE Matrix transposed() const { return {data, column_stride, row_stride}; }

  /// The first `count` elements from this one along its row, then zeros.
  KINEMA_DEVICE Pack get(int row, int column, int count) const {
    return make_pack([&](int i) { return i < count ? (*this)(row, column + i) : 0; });
  }
  KINEMA_DEVICE void set(int row, int column, int count, const Pack& x) const {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (i < count) (*this)(row, column + i) = x[i];
    }
  }
};

/// Calls `body(row, column)` for each element, and waits for the whole block.
template <class Body>
KINEMA_DEVICE void for_each_element(int rows, int columns, Body body) {
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * columns; i += kBlock) body(i / columns, i % columns);
  __syncthreads();
}

/// The same with `body(row, column, count)` for each pack.
template <class Body>
KINEMA_DEVICE void for_each_pack(int rows, int columns, Body body) {
  for_each_element(rows, (columns + kPack - 1) / kPack,
                   [&](int row, int pack) { body(row, pack * kPack, pack_count(columns - pack * kPack)); });
}

KINEMA_DEVICE float product_at(Matrix a, Matrix b, int row, int column, int depth) {
  float sum = 0;
#pragma unroll 4
  for (int j = 0; j < depth; ++j) sum = fmaf(a(row, j), b(j, column), sum);
  return sum;
}

class Head {
 public:
  enum Part { kQuery, kKey, kValue };

  Head(const View& qkv, float given_epsilon)
      : d(static_cast<int>(qkv.size(4))),
        epsilon(given_epsilon),
        qkv_(qkv),
        length_(qkv.size(1)),
        heads_(qkv.size(2)),
        blocks_(qkv.size(0) * heads_) {}

  /// With room for the tiles, and `squares` matrices like S.
  Grid grid(const Context& context, int squares) const {
    const int64_t bytes = (kTiles * kRows + int64_t{squares} * d) * pitch() * int64_t{sizeof(float)};
    require(bytes <= gpu_of(context).shared_bytes, "linear attention with heads of ", d, " needs ", format_bytes(bytes),
            " of shared memory, and this GPU has ", format_bytes(gpu_of(context).shared_bytes), ". Use smaller heads");
    return {blocks_, kBlock, static_cast<int>(bytes)};
  }

  KINEMA_DEVICE Matrix tile(int i) const { return {shared_memory<float>() + i * kRows * pitch(), pitch(), 1}; }
  KINEMA_DEVICE Matrix square(int i) const { return {tile(kTiles).data + i * d * pitch(), pitch(), 1}; }

  /// Of an element of y, and of one of qkv.
  KINEMA_DEVICE int64_t in_y(int64_t row, int column) const {
    return ((blockIdx.x / heads_ * length_ + row) * heads_ + blockIdx.x % heads_) * d + column;
  }
  KINEMA_DEVICE int64_t in_qkv(int64_t row, Part part, int column) const {
    return 3 * in_y(row, 0) + part * d + column;
  }

  /// Calls `body(first row, rows)` for each tile.
  template <class Body>
  KINEMA_DEVICE void for_each_tile(Body body) const {
#pragma unroll 1
    for (int64_t top = 0; top < length_; top += kRows) body(top, static_cast<int>(min(length_ - top, int64_t{kRows})));
  }

  /// Rows of Q, K or V, the last with its ones.
  KINEMA_DEVICE void load(Matrix to, Part part, int64_t top, int rows) const {
    for_each_pack(rows, d, [&](int row, int column, int count) {
      const Pack x = qkv_.load(in_qkv(top + row, part, column), count);
      to.set(row, column, count, part == kValue ? x : relu(x));
      if (part == kValue && column == 0) to(row, d) = 1;
    });
  }

  /// Writes `element(row, column)` to rows of one part of a tensor like qkv. They pass through the last tile.
  template <class Element>
  KINEMA_DEVICE void store(Span to, Part part, int64_t top, int rows, Element element) const {
    const Matrix staged = tile(kTiles - 1);
    for_each_element(rows, d, [&](int row, int column) { staged(row, column) = element(row, column); });
    for_each_pack(rows, d, [&](int row, int column, int count) {
      to.store(in_qkv(top + row, part, column), staged.get(row, column, count), count);
    });
  }

  /// sum += a^T b for two tiles; the first tile starts the sum.
  KINEMA_DEVICE void add_product(Matrix sum, Matrix a, Matrix b, int64_t top, int rows) const {
    for_each_element(d, d + 1, [&](int i, int j) {
      sum(i, j) = (top > 0 ? sum(i, j) : 0) + product_at(a.transposed(), b, i, j, rows);
    });
  }

  KINEMA_DEVICE void find_s(Matrix s) const {
    for_each_tile([&](int64_t top, int rows) {
      load(tile(0), kKey, top, rows);
      load(tile(1), kValue, top, rows);
      add_product(s, tile(0), tile(1), top, rows);
    });
  }

  KINEMA_DEVICE void find_n(Matrix n, Matrix q, Matrix s, int64_t top, int rows) const {
    load(q, kQuery, top, rows);
    for_each_element(rows, d + 1, [&](int row, int column) { n(row, column) = product_at(q, s, row, column, d); });
  }

  int d;
  float epsilon;

 private:
  __host__ __device__ int pitch() const { return (d + 1) | 1; }

  Span qkv_;
  int64_t length_, heads_, blocks_;
};

__global__ void __launch_bounds__(kBlock) linear_attention_kernel(Span y, Head head) {
  const Matrix s = head.square(0), q = head.tile(0), n = head.tile(1);
  head.find_s(s);
  head.for_each_tile([&](int64_t top, int rows) {
    head.find_n(n, q, s, top, rows);
    for_each_pack(rows, head.d, [&](int row, int column, int count) {
      const Pack x = n.get(row, column, count);
      const float total = n(row, head.d) + head.epsilon;
      y.store(head.in_y(top + row, column), make_pack([&](int i) { return x[i] / total; }), count);
    });
  });
}

__global__ void __launch_bounds__(kBlock) linear_attention_backward_kernel(Span dqkv, Span dy, Head head) {
  const int d = head.d;
  const Matrix s = head.square(0), ds = head.square(1);
  head.find_s(s);

  head.for_each_tile([&](int64_t top, int rows) {
    const Matrix q = head.tile(0), g = head.tile(1), upstream = head.tile(2);
    for_each_pack(rows, d, [&](int row, int column, int count) {
      upstream.set(row, column, count, dy.load(head.in_y(top + row, column), count));
    });
    head.find_n(g, q, s, top, rows);
#pragma unroll 1
    for (int row = warp_index(); row < rows; row += kBlock / kWarp) {  // N becomes G, a warp to a row
      const float inverse = 1 / (g(row, d) + head.epsilon);
      float along = 0;
#pragma unroll 1
      for (int column = lane_index(); column < d; column += kWarp) {
        along = fmaf(upstream(row, column), g(row, column) * inverse, along);
        g(row, column) = upstream(row, column) * inverse;
      }
      along = warp_reduce(along);
      __syncwarp();
      if (lane_index() == 0) g(row, d) = -along * inverse;
    }
    __syncthreads();
    head.store(dqkv, Head::kQuery, top, rows, [&](int row, int column) {
      return q(row, column) <= 0 ? 0 : product_at(g, s.transposed(), row, column, d + 1);
    });
    head.add_product(ds, q, g, top, rows);
  });

  head.for_each_tile([&](int64_t top, int rows) {
    const Matrix k = head.tile(0), v = head.tile(1);
    head.load(k, Head::kKey, top, rows);
    head.load(v, Head::kValue, top, rows);
    head.store(dqkv, Head::kKey, top, rows, [&](int row, int column) {
      return k(row, column) <= 0 ? 0 : product_at(v, ds.transposed(), row, column, d + 1);
    });
    head.store(dqkv, Head::kValue, top, rows, [&](int row, int column) { return product_at(k, ds, row, column, d); });
  });
}

void linear_attention_forward(const Context& context, const LinearAttentionForward& call) {
  if (run_on_tensor_cores(context, call)) return;
  const Head head(call.qkv, call.epsilon);
  launch(context, linear_attention_kernel, head.grid(context, 1), call.y, head);
}

void linear_attention_backward(const Context& context, const LinearAttentionBackward& call) {
  if (run_on_tensor_cores(context, call)) return;
  const Head head(call.qkv, call.epsilon);
  launch(context, linear_attention_backward_kernel, head.grid(context, 2), call.dqkv, call.dy, head);
}

}  // namespace

void add_linear_attention(KernelTable& table) {
  table.add(linear_attention_forward);
  table.add(linear_attention_backward);
}

}  // namespace kinema::kernels::cuda
