#include "engine/ops/attention.h"

#include <cmath>

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/ops/biased_attention.h"
#include "engine/ops/empty.h"
#include "engine/ops/index.h"
#include "engine/ops/matmul.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "kernels/attention/attention.h"

namespace kinema {
namespace {

/// For each row of a square table, the columns that are set, as starts and a list. The list is never empty.
std::pair<Tensor, Tensor> compress_rows(int64_t size, const std::function<bool(int64_t, int64_t)>& is_set,
                                        Device device) {
  std::vector<int32_t> starts{0}, columns;
  for (int64_t row = 0; row < size; ++row) {
    for (int64_t column = 0; column < size; ++column) {
      if (is_set(row, column)) columns.push_back(static_cast<int32_t>(column));
    }
    starts.push_back(static_cast<int32_t>(columns.size()));
  }
  if (columns.empty()) columns.push_back(0);
  return {from_vector(starts, device), from_vector(columns, device)};
}

kernels::BlockSparsity sparsity_of(const BlockMask& mask) {
  return {mask.block,
          mask.allowed,
          mask.row_starts,
          mask.key_tiles,
          mask.column_starts,
          mask.query_tiles,
          static_cast<double>(mask.allowed_blocks * mask.block * mask.block),
          mask.most_key_tiles};
}

/// The type to compute in.
DType check_heads(const char* op, const Tensor& q, const Tensor& k, const Tensor& v) {
  const DType dtype = product_dtype(op, {q, k, v});
  require(dtype != DType::f64, op, ": f64 is not supported; convert the arguments to f32");
  require((q.rank() == 4 || q.rank() == 5) && k.rank() == q.rank() && v.rank() == q.rank() &&
              k.shape().with(-2, 0) == q.shape().with(-2, 0) && v.shape().with(-1, 0) == k.shape().with(-1, 0) &&
              q.size(-1) > 0,
          op,
          ": expected q, k and v of [batch, (group,) heads, length, head size], where q and k share the head size and "
          "k and v "
          "the length; got ",
          q.shape(), ", ", k.shape(), " and ", v.shape());
  return dtype;
}

Tensor with_dense_rows(const Tensor& x, DType dtype) {
  const Tensor converted = rounded(x, dtype);
  return converted.stride(-1) == 1 || converted.size(-1) == 1 ? converted : converted.contiguous();
}

kernels::View heads(const Tensor& x) {
  kernels::View view = x.rank() == 4 ? x.detach().unsqueeze(1) : x;
  view.strides[-1] = 1;
  return view;
}

Tensor empty_output(const Tensor& q, const Tensor& v) {
  const Dims shape = q.shape().with(-1, v.size(-1));
  Dims order = memory_order(q.shape().slice(0, q.rank() - 1), q.strides().slice(0, q.rank() - 1));
  order.push_back(q.rank() - 1);
  return empty_strided(shape, strides_in_order(shape, order), q.dtype(), q.device());
}

/// As bool or f32 with dense rows, of the shape `pairs`. Only what is distinct in it is ever copied.
Tensor kernel_bias(Tensor bias, const Dims& pairs) {
  if (!bias.defined()) return bias;
  bias = bias.detach();
  for (int axis = 0; axis + 1 < bias.rank(); ++axis) {
    if (bias.stride(axis) == 0) bias = bias.narrow(axis, 0, 1);
  }
  if (bias.dtype() != DType::boolean) bias = bias.to(DType::f32);
  bias = bias.expand(bias.shape().with(-1, pairs[-1]));
  return (bias.stride(-1) == 1 ? bias : bias.contiguous()).expand(pairs);
}

float default_scale(const Tensor& q) { return 1 / std::sqrt(static_cast<float>(q.size(-1))); }

bool fits_a_tile(const Tensor& q, const Tensor& v) { return std::max(q.size(-1), v.size(-1)) <= kernels::kMaxHeadSize; }

/// A head too wide for the fused kernels makes two products that are efficient on their own, so its scores are stored.
Tensor wide_attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  require(!options.causal && options.blocks.block == 0 && !options.key_valid.defined() &&
              options.dropout.probability == 0 && !options.rotary.defined(),
          "attention: masks, dropout and rotation need a head size of at most ", kernels::kMaxHeadSize, ", got ",
          q.shape(), " and ", v.shape(), ". Use more heads");
  return matmul(softmax(matmul(q * options.scale.value_or(default_scale(q)), k.transpose(-1, -2)), -1), v);
}

}  // namespace

BlockMask::BlockMask(int64_t length, int block, const std::function<bool(int64_t, int64_t)>& sees, Device device)
    : length(length), block(block) {
  require(length > 0 && block > 0, "a block mask needs a positive length and block, got ", length, " and ", block);
  constexpr int64_t kTile = kernels::BlockSparsity::kTile;
  const int64_t blocks = ceil_div(length, block), tiles = ceil_div(length, kTile);
  const auto first_tile = [&](int64_t i) { return i * block / kTile; };
  const auto last_tile = [&](int64_t i) { return (std::min((i + 1) * block, length) - 1) / kTile; };

  std::vector<uint8_t> table(blocks * blocks), touched(tiles * tiles);
  for (int64_t i = 0; i < blocks; ++i) {
    for (int64_t j = 0; j < blocks; ++j) {
      if (!sees(i, j)) continue;
      table[i * blocks + j] = 1;
      ++allowed_blocks;
      for (int64_t row = first_tile(i); row <= last_tile(i); ++row) {
        for (int64_t column = first_tile(j); column <= last_tile(j); ++column) touched[row * tiles + column] = 1;
      }
    }
  }
  for (auto row = touched.begin(); row != touched.end(); row += tiles)
    most_key_tiles = std::max(most_key_tiles, static_cast<int>(std::count(row, row + tiles, 1)));
  allowed = from_host(table.data(), {blocks, blocks}, DType::boolean, device);
  std::tie(row_starts, key_tiles) = compress_rows(
      tiles, [&](int64_t i, int64_t j) { return touched[i * tiles + j]; }, device);
  std::tie(column_starts, query_tiles) = compress_rows(
      tiles, [&](int64_t j, int64_t i) { return touched[i * tiles + j]; }, device);
}

Tensor rotary_table(const Tensor& positions, const Tensor& frequencies) {
  require(positions.rank() == 1 && frequencies.rank() == 1, "rotary_table: expected two vectors, got ", positions,
          " and ", frequencies);
  // In f32 a far position's angle would lose digits.
  const Tensor angles = positions.detach().to(DType::f64).unsqueeze(1) * frequencies.detach();
  return stack({cos(angles), sin(angles)}, -1).flatten(1).to(DType::f32).contiguous();
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  return biased_attention(q, k, v, {}, options);
}

Tensor biased_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& bias,
                        const AttentionOptions& options) {
  const DType dtype = check_heads("attention", q, k, v);
  if (q.numel() == 0 || v.numel() == 0)
    return empty_result("attention", q.shape().with(-1, v.size(-1)), dtype, {q, k, v, bias});
  if (!fits_a_tile(q, v)) return wide_attention(q, k, v, options);
  const Device device =
      common_device("attention", {q, k, v, bias, options.key_valid, options.blocks.allowed, options.rotary});
  const int64_t queries = q.size(-2), keys = k.size(-2);
  require(options.blocks.block == 0 || (options.blocks.length == queries && keys == queries),
          "attention: the block mask is for length ", options.blocks.length, ", got ", queries, " queries and ", keys,
          " keys");
  const Tensor key_valid = options.key_valid.defined() ? options.key_valid.contiguous() : Tensor();
  require(!key_valid.defined() || (key_valid.dtype() == DType::boolean && key_valid.shape() == Dims{q.size(0), keys}),
          "attention: key_valid must be bool[", q.size(0), ", ", keys, "], got ", key_valid);

  const Tensor rotary = options.rotary.defined() ? options.rotary.detach().contiguous() : Tensor();
  require(!rotary.defined() || (rotary.dtype() == DType::f32 && rotary.rank() == 2 && q.size(-1) % 2 == 0 &&
                                rotary.size(0) >= std::max(queries, keys) && rotary.size(1) == q.size(-1)),
          "attention: rotary needs an even head size, and an f32 table of at least ", std::max(queries, keys),
          " rows of ", q.size(-1), ", got ", rotary);

  const DropoutMask dropout(options.dropout.name, options.dropout.probability,
                            q.shape().slice(1, q.rank() - 1).product() * round_up(keys, 8), device);
  const auto problem = [scale = static_cast<float>(options.scale.value_or(default_scale(q))), causal = options.causal,
                        blocks = options.blocks, dropout](const Tensor& q, const Tensor& k, const Tensor& v,
                                                          const Tensor& key_valid, const Tensor& rotary,
                                                          const Tensor& added) {
    const kernels::AttentionMask mask{causal, sparsity_of(blocks), key_valid,
                                      added.defined() ? heads(added) : kernels::View()};
    return kernels::AttentionProblem{heads(q), heads(k), heads(v), scale, mask, dropout, rotary};
  };
  // Under a learned bias PyTorch's CPU path works in f32, and its gradients have a third of the error of 16 bits.
  const DType work = device == Device::cpu() && bias.defined() && bias.requires_grad() ? DType::f32 : dtype;
  const Tensor query = with_dense_rows(q, work), key = with_dense_rows(k, work), value = with_dense_rows(v, work);
  const Tensor out = empty_output(query, value), log_sum = empty(heads(query).sizes.slice(0, 4), DType::f32, device);
  const Tensor added = kernel_bias(bias, q.shape().with(-1, keys));
  const bool corrects = added.defined() && is_floating(added.dtype());
  const Tensor correction = corrects ? empty(q.shape().with(-1, 1), DType::f32, device) : Tensor();
  launch(device, kernels::AttentionForward{heads(out), log_sum, problem(query, key, value, key_valid, rotary, added),
                                           correction});

  const auto backward = [problem](Backward& b) {
    const Tensor upstream = b.saved(8).defined() ? b.upstream() * b.saved(8) : b.upstream();
    const Tensor dout = with_dense_rows(upstream, b.upstream().dtype());
    Tensor gradients[3];
    for (int i = 0; i < 3; ++i) gradients[i] = empty_output(b.saved(i), b.saved(i));
    Tensor dbias = b.needs(3) ? empty(b.saved(7).shape(), DType::f32, dout.device()) : Tensor();
    launch(dout.device(),
           kernels::AttentionBackward{heads(gradients[0]), heads(gradients[1]), heads(gradients[2]), heads(dout),
                                      heads(b.saved(4)), b.saved(5),
                                      problem(b.saved(0), b.saved(1), b.saved(2), b.saved(3), b.saved(6), b.saved(7)),
                                      dbias.defined() ? dbias.flatten(0, -3) : dbias});
    // A lone key's weight is 1 whatever its score. The kernels leave rounding noise there, which Adam would amplify.
    if (b.saved(1).size(-2) == 1) {
      for (int i : {0, 1}) gradients[i].fill_(0);
      if (dbias.defined()) dbias.fill_(0);
    }
    for (int i = 0; i < 3; ++i) b.give(i, gradients[i]);
    if (dbias.defined()) b.give(3, dbias);
  };
  const Tensor result = record("attention", out, {q, k, v, bias},
                               {query, key, value, key_valid, out, log_sum, rotary, added, correction}, backward);
  return result.to(dtype);
}

Tensor attention_decode(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& position,
                        const BlockMask& blocks) {
  const DType dtype = check_heads("attention_decode", q, k, v);
  require(fits_a_tile(q, v), "attention_decode: the head size is at most ", kernels::kMaxHeadSize, ", got ", q.shape(),
          " and ", v.shape(), ". Use more heads");
  const Device device = common_device("attention_decode", {q, k, v, position, blocks.allowed});
  require(!is_recorded({{q, k, v}}), "attention_decode has no gradient: call it under NoGrad, or use attention");
  require(q.size(-2) == 1 && v.numel() > 0, "attention_decode: expected one query and some values, got ", q.shape(),
          " and ", v.shape());
  require(!position.defined() || (position.dtype() == DType::i64 && position.numel() == 1),
          "attention_decode: the position must be one i64, got ", position);
  require(blocks.block == 0 || (position.defined() && blocks.length == k.size(-2)),
          "attention_decode: a block mask of length ", blocks.length,
          " needs a position and a cache of that length, got ", k.shape());

  const Tensor query = with_dense_rows(q, dtype), key = with_dense_rows(k, dtype), value = with_dense_rows(v, dtype);
  Tensor out = empty_output(query, value);
  launch(device, kernels::AttentionDecode{heads(out), heads(query), heads(key), heads(value), position,
                                          default_scale(q), sparsity_of(blocks)});
  return out;
}

}  // namespace kinema
