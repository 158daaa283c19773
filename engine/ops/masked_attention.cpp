#include "engine/ops/masked_attention.h"

#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>

#include "engine/autograd/autograd.h"
#include "engine/core/layout.h"
#include "engine/core/storage.h"
#include "engine/ops/index.h"
#include "engine/ops/matmul.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "engine/ops/wide.h"
#include "kernels/attention/attention.h"

namespace kinema {
namespace {

/// In the largest blocks within which a bool [length, length] is constant.
BlockMask read_blocks(const Tensor& mask) {
  const int64_t length = mask.size(0);
  const std::vector<uint8_t> table = mask.to_vector<uint8_t>();
  int64_t block = 0;
  for (int64_t i = 0; i < length && block != 1; ++i) {
    const uint8_t* row = &table[i * length];
    if (i > 0 && std::memcmp(row, row - length, length) == 0) continue;
    block = std::gcd(block, i);
    for (int64_t j = 1; j < length; ++j) {
      if (row[j] != row[j - 1]) block = std::gcd(block, j);
    }
  }
  if (block == 0) block = length;
  return {length, static_cast<int>(block), [&](int64_t i, int64_t j) { return table[(i * length + j) * block] != 0; },
          mask.device()};
}

/// Remembers the masks that are alive and unchanged, since every layer and step is likely to bring the same one.
BlockMask blocks_of(const Tensor& mask) {
  struct Known {
    std::weak_ptr<Storage> storage;
    uint64_t version;
    Dims view;
    BlockMask blocks;
  };
  static thread_local auto& known = *new std::deque<Known>;  // never freed: at exit the device may be gone
  const std::shared_ptr<Storage>& storage = mask.storage();
  if (!storage->owns_memory()) return read_blocks(mask);  // another library may change it unseen
  std::erase_if(known, [](const Known& entry) {
    const auto alive = entry.storage.lock();
    return alive == nullptr || alive->version() != entry.version;
  });
  const Dims view{mask.size(0), mask.stride(0), mask.stride(1), mask.offset()};
  for (const Known& entry : known) {
    if (entry.storage.lock() == storage && entry.view == view) return entry.blocks;
  }
  constexpr size_t kMost = 256;
  if (known.size() == kMost) known.pop_front();
  return known.emplace_back(Known{storage, storage->version(), view, read_blocks(mask)}).blocks;
}

Tensor with_stored_scores(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, int64_t first_query,
                          const AttentionOptions& options) {
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.size(-1))));
  Tensor scores = wide_real(matmul(wide_real(q) * scale, wide_real(k).transpose(-1, -2)));
  scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY) : scores + mask;
  if (options.causal) {
    const Tensor rows = iota(q.size(-2), q.device()).unsqueeze(1) + first_query;
    scores = where(iota(k.size(-2), q.device()) <= rows, scores, -INFINITY);
  }
  const Tensor top = amax(scores.detach(), {-1}, true), sees_none = equal(top, -INFINITY);
  const Tensor powers = exp(scores - where(sees_none, 0, top));
  const Tensor kept = options.dropout.probability > 0 ? dropout(powers, options.dropout) : powers;
  return (matmul(kept, wide_real(v)) / where(sees_none, 1, sum(powers, {-1}, true)))
      .to(product_dtype("attention", {q, k, v}));
}

Tensor in_bands(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                const AttentionOptions& options) {
  constexpr int64_t kScoresAtOnce = 1 << 23;
  const int64_t queries = q.size(2);
  const int64_t band = std::max<int64_t>(kScoresAtOnce / (q.size(0) * q.size(1) * k.size(2)), 64);
  if (band >= queries) return with_stored_scores(q, k, v, mask, 0, options);
  std::vector<Tensor> parts;
  for (int64_t first = 0; first < queries; first += band) {
    const int64_t count = std::min(band, queries - first);
    const Tensor rows = mask.size(2) == 1 ? mask : mask.narrow(2, first, count);
    parts.push_back(recompute([=](const Tensor& part) { return with_stored_scores(part, k, v, rows, first, options); },
                              q.narrow(2, first, count)));
  }
  return cat(parts, 2);
}

/// A call of the fused kernels for each sample or head that has a mask of its own.
Tensor in_blocks(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, AttentionOptions options) {
  for (const int axis : {0, 1}) {
    if (mask.size(axis) == 1 || mask.stride(axis) == 0) continue;
    std::vector<Tensor> parts;
    for (int64_t i = 0; i < mask.size(axis); ++i) {
      const auto own = [&](const Tensor& x) { return x.narrow(axis, i, 1); };
      parts.push_back(in_blocks(own(q), own(k), own(v), own(mask), options));
    }
    return cat(parts, axis);
  }
  const BlockMask blocks = blocks_of(mask[0][0]);
  // The CPU's kernel takes three times as long over a tile that is cut finely.
  const int64_t tiles = blocks.row_starts.numel() - 1;
  if (q.device() == Device::cpu() && blocks.block < 8 && 3 * blocks.key_tiles.numel() > tiles * tiles)
    return in_bands(q, k, v, mask, options);
  options.blocks = blocks;
  return attention(q, k, v, options);
}

}  // namespace

Tensor masked_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& given,
                        const AttentionOptions& options) {
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
          "attention: expected [batch, heads, length, head size], got ", q, ", ", k, " and ", v);
  require(options.blocks.block == 0 && !options.key_valid.defined() && !options.rotary.defined(),
          "masked_attention takes no other mask but `causal`, and no rotation");
  const int64_t queries = q.size(2), keys = k.size(2);
  const Dims pairs = q.shape().with(3, keys);
  const bool is_bool = given.dtype() == DType::boolean;
  require((is_bool || is_floating(given.dtype())) && broadcast_shapes("attention", given.shape(), pairs) == pairs,
          "attention: expected a mask of bool or floats that broadcasts to ", pairs, ", got ", given);
  if (pairs.product() == 0) return attention(q, k, v, options);
  Tensor mask = given;
  while (mask.rank() < 4) mask = mask.unsqueeze(0);

  if (is_bool && std::max(q.size(3), v.size(3)) <= kernels::kMaxHeadSize && q.dtype() != DType::f64) {
    if (mask.size(1) == 1 && mask.size(2) == 1) {
      AttentionOptions by_key = options;
      by_key.key_valid = mask.flatten(1).expand({q.size(0), keys});
      return attention(q, k, v, by_key);
    }
    constexpr int64_t kWorthReading = 256;
    if (queries == keys && keys >= kWorthReading && q.device() != Device::meta())
      return in_blocks(q, k, v, mask.expand({-1, -1, keys, keys}), options);
  }

  return in_bands(q, k, v, mask, options);
}

}  // namespace kinema
