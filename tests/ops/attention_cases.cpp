// Attention, defined by a softmax over stored scores.
#include <cmath>
#include <memory>

#include "engine/ops/masked_attention.h"
#include "tests/ops/op_case.h"

namespace kinema::testing {
namespace {

struct Shape {
  int64_t batch, group, heads, queries, keys, head_size;
  int64_t value_size = head_size;
};

struct Variant {
  bool causal = false;
  int block = 0;
  bool padded = false;
  double dropout = 0;
  bool rotary = false;
};

/// VideoGPT's pattern: a few blocks back, and the same block of each earlier frame.
bool sees(const Shape& s, int block, int64_t i, int64_t j) {
  const bool published = s.queries >= 4096;
  return j <= i && (i - j <= (published ? 4 : 1) || (i - j) % (published ? 1024 / block : 3) == 0);
}

/// Made once for each device, as a model would.
auto block_mask(const Shape& s, int block) {
  return [=, mask = std::make_shared<BlockMask>()](Device device) -> const BlockMask& {
    if (block > 0 && (!mask->allowed.defined() || mask->allowed.device() != device)) {
      *mask = BlockMask(
          s.keys, block, [&](int64_t i, int64_t j) { return sees(s, block, i, j); }, device);
    }
    return *mask;
  };
}

/// Inputs are [batch, length, group, heads, size], as a projection of a grid leaves them.
Tensor sequences(const Tensor& x) { return x.permute({0, 2, 3, 1, 4}); }

std::vector<Input> projections(const Shape& s) {
  return {activation({s.batch, s.queries, s.group, s.heads, s.head_size}).around(0, 2),
          activation({s.batch, s.keys, s.group, s.heads, s.head_size}).around(0, 2),
          activation({s.batch, s.keys, s.group, s.heads, s.value_size})};
}

/// Sixteenths, so that each angle is exact in f32.
Tensor frequencies(const Shape& s) { return (arange(s.head_size / 2).to(DType::f32) + 1) / 16; }

/// Turns the neighbouring pairs of columns of [..., length, size].
Tensor turned(const Shape& s, const Tensor& x) {
  const Tensor angles = arange(x.size(-2)).to(DType::f64).unsqueeze(1) * frequencies(s),
               pairs = x.unflatten(-1, {-1, 2});
  const Tensor a = pairs.select(-1, 0), b = pairs.select(-1, 1);
  return stack({a * cos(angles) - b * sin(angles), b * cos(angles) + a * sin(angles)}, -1).flatten(-2).to(x.dtype());
}

Tensor plain_attention(const Shape& s, const Variant& variant, const Tensors& x) {
  std::vector<uint8_t> pairs;
  for (int64_t i = 0; i < s.queries; ++i) {
    for (int64_t j = 0; j < s.keys; ++j) {
      pairs.push_back((!variant.causal || j <= i) &&
                      (variant.block == 0 || sees(s, variant.block, i / variant.block, j / variant.block)));
    }
  }
  Tensor allowed = from_host(pairs.data(), {s.queries, s.keys}, DType::boolean);
  if (variant.padded) allowed = allowed * x[3].reshape({s.batch, 1, 1, 1, s.keys});
  const auto operand = [&](int i) { return variant.rotary ? turned(s, sequences(x[i])) : sequences(x[i]); };
  const Tensor scores = matmul(operand(0), operand(1).transpose(-1, -2)) / std::sqrt(s.head_size);
  const Tensor p = where(allowed, softmax(where(allowed, scores, -1e4), -1), 0);
  return matmul(variant.dropout > 0 ? p * dropout_factors(p, variant.dropout, 8) : p, sequences(x[2]));
}

std::string describe(const Shape& s, const Variant& v) {
  return concat(label({s.batch, s.group, s.heads}), " L", label({s.queries, s.keys}), " D", s.head_size,
                s.value_size != s.head_size ? concat("x", s.value_size) : "", v.causal ? " causal" : "",
                v.block > 0 ? concat(" block", v.block) : "", v.padded ? " padded" : "",
                v.dropout > 0 ? " dropout" : "", v.rotary ? " rotary" : "");
}

OpCase attention_case(const Shape& s, const Variant& variant = {}) {
  std::vector<Input> inputs = projections(s);
  if (variant.padded) inputs.push_back(mask({s.batch, s.keys}));
  return {.name = "attention/" + describe(s, variant),
          .inputs = inputs,
          .op =
              [=, blocks = block_mask(s, variant.block)](const Tensors& x) {
                const Device device = x[0].device();
                AttentionOptions options{
                    variant.causal, blocks(device), variant.padded ? x[3] : Tensor(), {variant.dropout}};
                if (variant.rotary)
                  options.rotary = rotary_table(arange(std::max(s.queries, s.keys), device), frequencies(s).to(device));
                return attention(sequences(x[0]), sequences(x[1]), sequences(x[2]), options);
              },
          .plain = [=](const Tensors& x) { return plain_attention(s, variant, x); },
          .has_dropout = variant.dropout > 0};
}

/// A padded case in which the first sample has no valid key.
OpCase with_no_keys_at_first(OpCase padded) {
  for (Function* function : {&padded.op, &padded.plain}) {
    *function = [whole = *function](Tensors x) {
      x[3] = x[3] * (arange(x[3].size(0), x[3].device()).unsqueeze(1) > 0);
      return whole(x);
    };
  }
  return padded;
}

/// With a mask of the shape `pairs`, of bools or of a bias that learns. It hides some pairs at random, and the later
/// half of the keys from the first 40 queries, so whole tiles too.
OpCase masked_case(const Shape& s, const Dims& pairs, bool is_bias, const Variant& variant = {}) {
  std::vector<Input> inputs = projections(s);
  inputs.push_back(mask(pairs));
  if (is_bias) inputs.push_back(weight(pairs).around(0, 2));
  const auto allowed = [](const Tensors& x) {
    const Tensor query = arange(x[3].size(-2), x[3].device()), key = arange(x[3].size(-1), x[3].device());
    return where(query.unsqueeze(1) < 40, x[3] * (key < x[3].size(-1) / 2), x[3]);
  };
  const auto heads = [](const Tensor& x) { return sequences(x).squeeze(1); };
  return {.name = concat("attention/", describe(s, variant), is_bias ? " bias " : " mask ", label(pairs)),
          .inputs = inputs,
          .op =
              [=](const Tensors& x) {
                return masked_attention(heads(x[0]), heads(x[1]), heads(x[2]),
                                        is_bias ? where(allowed(x), x[4], -INFINITY) : allowed(x),
                                        {.causal = variant.causal, .dropout = {variant.dropout}});
              },
          .plain =
              [=](const Tensors& x) {
                const Tensor earlier = arange(s.keys) <= arange(s.queries).unsqueeze(1);
                const Tensor seen = variant.causal ? allowed(x) * earlier : allowed(x);
                const Tensor scores = matmul(heads(x[0]), heads(x[1]).transpose(-1, -2)) / std::sqrt(s.head_size);
                const Tensor weights = softmax(where(seen, is_bias ? scores + x[4] : scores, -1e4), -1);
                const Tensor p = where(seen, weights, 0).to(scores.dtype());
                return matmul(variant.dropout > 0 ? p * dropout_factors(p, variant.dropout, 8) : p, heads(x[2]));
              },
          .has_dropout = variant.dropout > 0};
}

/// Decoding gives row `position` of causal attention; with a negative position, a row of unmasked attention.
OpCase decode_case(const Shape& s, int block, int64_t position) {
  const Variant variant{position >= 0, block};
  const int64_t row = std::max<int64_t>(position, 0);
  return {concat("attention/decode ", describe(s, variant), " at ", row), projections(s),
          [=, blocks = block_mask(s, block)](const Tensors& x) {
            const Device device = x[0].device();
            return attention_decode(
                sequences(x[0].detach()).narrow(3, row, 1), sequences(x[1].detach()), sequences(x[2].detach()),
                position >= 0 ? full({}, static_cast<double>(position), DType::i64, device) : Tensor(), blocks(device));
          },
          [=](const Tensors& x) { return plain_attention(s, variant, x).detach().narrow(3, row, 1); }};
}

}  // namespace

void add_attention_cases(CaseTable& table) {
  table.test(attention_case({2, 1, 3, 19, 19, 7}));
  table.test(attention_case({1, 1, 2, 129, 129, 128}, {.causal = true}));
  table.test(attention_case({1, 1, 2, 150, 150, 32}, {.causal = true}));
  table.test(attention_case({2, 1, 2, 70, 45, 48}, {.padded = true}));
  table.test(attention_case({3, 1, 1, 9, 9, 64}, {.causal = true, .padded = true}));
  table.test(attention_case({1, 1, 2, 37, 70, 144, 60}));
  table.test(attention_case({1, 1, 1, 35, 35, 256}, {.causal = true}));
  table.test(attention_case({2, 1, 1, 21, 21, 512}));
  table.test(attention_case({1, 9, 2, 16, 16, 48}));
  table.test(attention_case({2, 5, 2, 4, 4, 120}));
  table.test(attention_case({1, 7, 2, 8, 8, 120}));
  table.test(attention_case({3, 2, 2, 32, 32, 120}));
  table.test(attention_case({2, 11, 3, 5, 5, 3}));
  table.test(attention_case({1, 1, 2, 224, 224, 128}, {.causal = true, .block = 32}));
  table.test(attention_case({2, 1, 2, 75, 75, 24}, {.causal = true, .block = 3}));
  table.test(attention_case({2, 1, 2, 67, 67, 40}, {.causal = true, .dropout = 0.3}));
  table.test(attention_case({2, 3, 2, 6, 11, 16}, {.dropout = 0.3}));
  table.test(attention_case({1, 1, 1, 192, 192, 64}, {.causal = true, .block = 32}));  // threads share one sequence
  table.test(attention_case({1, 19, 2, 3, 4, 8}, {.causal = true, .dropout = 0.3}));   // several sequences in a tile
  table.test(attention_case({3, 1, 1, 40, 100, 12, 136}, {.causal = true, .padded = true}));
  table.test(attention_case({1, 1, 1, 100, 100, 200}, {.block = 64, .dropout = 0.3}));
  table.test(attention_case({1, 1, 2, 1030, 9, 132, 7}, {.padded = true}));  // blocks share the queries of a few keys
  table.test(attention_case({1, 1, 1, 129, 129, 128}, {.padded = true, .rotary = true}));
  table.test(attention_case({2, 5, 2, 7, 5, 6}, {.dropout = 0.3, .rotary = true}));
  table.test(attention_case({1, 1, 1, 35, 70, 140, 20}, {.rotary = true}));
  table.test(attention_case({1, 1, 1, 1030, 9, 10}, {.rotary = true}));
  // Long enough for Hopper's kernels.
  table.test(attention_case({2, 1, 2, 200, 193, 48}, {.padded = true, .dropout = 0.3}));
  table.test(attention_case({1, 2, 1, 261, 261, 120}, {.causal = true}));
  table.test(attention_case({1, 1, 1, 195, 195, 20}, {.causal = true, .block = 3}));
  table.test(attention_case({1, 1, 1, 420, 420, 8}, {.block = 96, .dropout = 0.3}));
  table.test(attention_case({3, 1, 45, 200, 200, 8}, {.causal = true, .block = 32}));  // a block takes several shares
  table.test(attention_case({1, 1, 1, 193, 400, 8}, {.causal = true}));                // some keys meet no query
  table.test(attention_case({1, 1, 1, 1030, 192, 8, 72}));                             // blocks share the queries
  table.test(attention_case({2, 1, 1, 650, 201, 72}));                                 // few keys
  // A few rows against many.
  table.test(attention_case({2, 1, 2, 277, 20, 64}));
  table.test(attention_case({1, 2, 1, 256, 3, 64}));
  table.test(attention_case({2, 1, 2, 14, 270, 64}));
  table.test(attention_case({1, 2, 1, 3, 256, 64}));
  // A whole head to a block.
  table.test(attention_case({2, 2, 1, 131, 144, 72}, {.rotary = true}));
  table.test(with_no_keys_at_first(
      attention_case({2, 1, 2, 120, 120, 128}, {.padded = true, .dropout = 0.1, .rotary = true})));
  table.test(attention_case({1, 2, 1, 101, 107, 88}, {.dropout = 0.6, .rotary = true}));
  table.test(attention_case({2, 1, 2, 120, 50, 128}, {.dropout = 0.1}));
  table.test(with_no_keys_at_first(attention_case({3, 1, 1, 99, 37, 104}, {.padded = true, .dropout = 0.3})));
  table.test(attention_case({3, 2, 1, 19, 27, 72}, {.padded = true}));
  table.test(with_no_keys_at_first(attention_case({9, 1, 2, 13, 5, 128}, {.padded = true})));
  // More heads than a GPU runs at once, so that a block takes one after another.
  table.test(attention_case({9, 5, 3, 129, 129, 72}, {.padded = true, .rotary = true}));
  OpCase many_heads = attention_case({2, 1, 192, 97, 33, 72}, {.dropout = 0.3});
  many_heads.has_dropout = false;  // finite differences would triple its time, and the small cases take them
  table.test(many_heads);
  table.test(masked_case({2, 1, 2, 77, 133, 24}, {77, 133}, false));
  table.test(masked_case({3, 1, 2, 5, 4, 16}, {3, 1, 5, 4}, false, {.causal = true}));  // some queries see no key
  table.test(masked_case({1, 1, 1, 200, 200, 64}, {200, 200}, false, {.dropout = 0.3}));
  table.test(masked_case({2, 1, 2, 70, 101, 40}, {2, 70, 101}, true, {.causal = true}));
  table.test(masked_case({2, 1, 3, 19, 27, 128}, {2, 1, 1, 27}, true, {.dropout = 0.3}));
  table.test(masked_case({1, 1, 1, 1030, 9, 136, 8}, {1030, 9}, true));
  table.test(decode_case({1, 1, 2, 600, 600, 256}, 0, 70));  // most of the cache is still empty
  table.test(decode_case({2, 1, 3, 50, 50, 7}, 0, 33));
  table.test(decode_case({2, 1, 2, 288, 288, 128}, 32, 270));
  table.test(decode_case({2, 1, 2, 75, 75, 24}, 3, 70));
  table.test(decode_case({2, 1, 2, 1, 300, 144, 60}, 0, -1));

  const auto shape_of = [](const CaseName& name) {
    const Dims &outer = name.sizes(0, 3), &lengths = name.sizes(1, 2);
    return Shape{outer[0], outer[1], outer[2], lengths[0], lengths[1], name.size(2)};
  };
  const auto block_of = [](const CaseName& name) { return name.has("block") ? static_cast<int>(name.size(3)) : 0; };
  table.family("attention/BATCHxGROUPxHEADS LQUERIESxKEYS DSIZE [causal] [blockN] [padded] [dropout] [rotary]",
               [=](const CaseName& name) {
                 return attention_case(shape_of(name), {name.has("causal"), block_of(name), name.has("padded"),
                                                        name.has("dropout") ? 0.1 : 0, name.has("rotary")});
               });
  table.family("attention/decode BATCHxGROUPxHEADS LQUERIESxKEYS DSIZE [causal] [blockN] at ROW",
               [=](const CaseName& name) {
                 return decode_case(shape_of(name), block_of(name),
                                    name.has("causal") ? name.size(name.has("block") ? 4 : 3) : -1);
               });

  const int64_t n = table.batch();
  table.bench(attention_case({n, 1024, 2, 8, 8, 120}));
  table.bench(attention_case({n * 8, 32, 2, 32, 32, 120}));
  table.bench(attention_case({n, 1, 4, 8192, 8192, 128}, {.causal = true, .block = 32}));
  table.bench(attention_case({n, 1, 4, 2048, 2048, 128}, {.causal = true}));
  table.bench(attention_case({n, 1, 4, 8192, 256, 128}));
  table.bench(attention_case({n * 8, 1, 4, 128, 128, 128}));
  table.bench(attention_case({n * 8, 1, 4, 129, 129, 128}));
  table.bench(attention_case({n * 8, 1, 4, 129, 129, 128}, {.padded = true, .rotary = true}));
  table.bench(attention_case({n * 2, 1024, 5, 16, 16, 64}));
  table.bench(attention_case({n * 2, 1, 1, 1024, 1024, 512}));
  table.bench(decode_case({n, 1, 4, 8192, 8192, 128}, 0, 8191));
  table.bench(attention_case({n * 16, 1, 8, 120, 120, 128}, {.padded = true, .dropout = 0.1, .rotary = true}));
  table.bench(attention_case({n * 32, 1, 5, 1024, 1024, 64}));
  table.bench(attention_case({n * 8, 1, 8, 120, 50, 128}, {.dropout = 0.1}));
}

}  // namespace kinema::testing
