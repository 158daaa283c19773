#include "engine/nn/attention.h"

#include "engine/core/precision.h"
#include "engine/ops/index.h"

namespace kinema::nn {
namespace {

/// [batch, length, heads * size] to [batch, heads, length, size], and back.
Tensor split(const Tensor& x, int64_t heads) {
  require(x.rank() == 3 && x.size(2) % heads == 0,
          "attention needs [batch, length, width] with a width divisible by its ", heads, " heads, got ", x);
  return x.unflatten(2, {heads, -1}).transpose(1, 2);
}

Tensor merge(const Tensor& x) { return x.transpose(1, 2).flatten(2); }

}  // namespace

Tensor Attention::operator()(const Tensor& x, const Tensor& context, const AttentionOptions& options) const {
  return out(attend(x, context, options));
}

Tensor Attention::attend(const Tensor& x, const Tensor& context, const AttentionOptions& options) const {
  return merge(attention(split(query(x), heads), split(key(context), heads), split(value(context), heads), options));
}

Tensor Attention::along(int axis, const Tensor& x) const {
  axis = x.wrap(axis);
  const int64_t before = x.shape().slice(0, axis).product(), after = x.shape().slice(axis + 1, x.rank() - 1).product();
  const auto sequences = [&](const Linear& projection) {  // [before, after, heads, length, size]
    return projection(x).reshape({before, x.size(axis), after, heads, -1}).permute({0, 2, 3, 1, 4});
  };
  const Tensor attended = attention(sequences(query), sequences(key), sequences(value));
  return out(attended.permute({0, 3, 1, 2, 4}).reshape(x.shape().with(-1, -1)));
}

KeyValueCache Attention::empty_cache(int64_t batch, int64_t length) const {
  const auto room = [&](const Linear& projection) {
    return empty({batch, heads, length, projection.output_count / heads}, dtype_of(current_precision()),
                 projection.weight.device());
  };
  return {room(key), room(value)};
}

KeyValueCache Attention::cache_of(const Tensor& context) const {
  return {split(key(context), heads).contiguous(), split(value(context), heads).contiguous()};
}

Tensor Attention::decode(const Tensor& x, const KeyValueCache& cache, const Tensor& position,
                         const BlockMask& blocks) const {
  if (position.defined()) {
    index_copy_(cache.keys, 2, position, split(key(x), heads));
    index_copy_(cache.values, 2, position, split(value(x), heads));
  }
  return out(merge(attention_decode(split(query(x), heads), cache.keys, cache.values, position, blocks)));
}

Tensor Attention::decode(const Tensor& x, const KeyValueCache& context) const { return decode(x, context, {}); }

}  // namespace kinema::nn
