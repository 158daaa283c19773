// Inference on a few rows: the calls that a GPU makes of it, and that they give what the ops give one by one.
#include "engine/core/precision.h"
#include "engine/ops/ops.h"
#include "tests/compiler/plans.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using Tensors = std::vector<Tensor>;

class FewRows : public CompilerTest {
 protected:
  static Tensor half(const Dims& shape, double deviation = 1) {
    return (deviation * noise(shape)).to(dtype_of(current_precision()));
  }
  static Tensor weights(int64_t columns, int64_t depth) { return half({columns, depth}, 1 / std::sqrt(depth)); }

  /// The calls' names.
  std::vector<std::string> expect_same(const std::function<Tensors()>& work) {
    const Tensors want = work();
    Tensors got;
    const auto names = calls_of([&] { got = work(); });
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_EQ(got[i].dtype(), want[i].dtype());
      EXPECT_LT(relative_error(got[i], want[i]), current_precision() == Precision::bf16 ? 0x1p-7 : 0x1p-10) << i;
    }
    return names;
  }

  PrecisionScope precision{Precision::bf16};
};

TEST_F(FewRows, APreNormMlpIsTwoCalls) {
  struct Sizes {
    int64_t rows, width, hidden;
  };
  for (const auto [rows, width, hidden] : {Sizes{1, 64, 256}, {11, 384, 64}, {37, 128, 1792}}) {
    const Tensor x = noise({rows, width}) + 3, gain = noise({width}), shift = noise({width}), bias = noise({hidden});
    const Tensor up = weights(hidden, width), down = weights(width, hidden);
    const auto mlp = [&] { return Tensors{x + linear(silu(linear(layer_norm(x, gain, shift), up, {bias})), down)}; };
    EXPECT_THAT(expect_same(mlp), ElementsAre("skinny_gemm", "skinny_gemm"));
  }
}

TEST_F(FewRows, LayersThatShareANormAreOneCall) {
  const PrecisionScope narrow(Precision::fp16);
  const Tensor x = half({19, 128}), gain = noise({128}), shift = noise({128});
  const Tensor all[] = {weights(790, 128), weights(790, 128), weights(790, 128)};
  const auto projections = [&] {
    const Tensor h = rms_norm(x, gain, shift);
    return Tensors{linear(h, all[0]), linear(h, all[1]), linear(h, all[2])};
  };
  EXPECT_THAT(expect_same(projections), ElementsAre("skinny_gemm"));
}

TEST_F(FewRows, AConstantRowIsNormedToTheShift) {
  const Tensor x = full({2, 64}, 0.5, DType::f32, test_device()), gain = noise({64}), shift = noise({64}),
               w = weights(16, 64);
  expect_same([&] { return Tensors{linear(layer_norm(x, gain, shift, {0, 1e-5}), w)}; });
}

TEST_F(FewRows, ACallDoesNotFetchWeightsThatAreStillBeingMade) {
  const Tensor x = half({16, 64}), w = weights(64, 64);
  const auto work = [&] {
    const Tensor made = linear(x, w), other = linear(made, w);
    return Tensors{linear(other, made), linear(x, linear(other, w))};
  };
  EXPECT_THAT(expect_same(work), Each("skinny_gemm"));
}

TEST_F(FewRows, AttentionAppendsToItsCacheAndReadsItInOneCall) {
  const BlockMask banded(
      416, 32, [](int64_t i, int64_t j) { return j <= i && j > 0; }, test_device());
  for (const auto& [sequences, head, mask] :
       {std::tuple(2, 128, BlockMask()), {17, 64, banded}, {1, 64, banded}, {17, 128, banded}}) {
    const Dims cache{sequences, 1, mask.block > 0 ? mask.length : 70, head}, token = cache.with(2, 1);
    const Tensor keys = half(cache), values = half(cache), q = half(token), k = half(token), v = half(token);
    for (const int64_t place : {int64_t{5}, int64_t{64}, cache[2] - 1}) {
      const Tensor position = from_vector<int64_t>({place}, test_device());
      const auto decode = [&, &mask = mask] {
        const Tensor own_keys = keys.clone(), own_values = values.clone();
        index_copy_(own_keys, 2, position, k);
        index_copy_(own_values, 2, position, v);
        return Tensors{attention_decode(q, own_keys, own_values, position, mask), own_keys, own_values};
      };
      SCOPED_TRACE(concat(cache, " at ", place));
      EXPECT_THAT(expect_same(decode), Each(::testing::AnyOf("copy", "cached_attention")));
    }
  }
}

TEST_F(FewRows, AttentionReadsAWholeContext) {
  const Tensor keys = half({2, 3, 45, 64}), values = half({2, 3, 45, 64}), q = half({2, 3, 1, 64});
  EXPECT_THAT(expect_same([&] { return Tensors{attention_decode(q, keys, values)}; }), ElementsAre("cached_attention"));
}

TEST_F(FewRows, ADrawLooksUpItsEmbedding) {
  const Tensor logits = noise({5, 300}), uniform = random_uniform("u", {5}), table = half({307, 290}),
               place = noise({290});
  const auto draw = [&] {
    const Tensor code = sample_categorical(logits, uniform, 0.8);
    return Tensors{index_select(table, 0, code + 7) + place, code};
  };
  EXPECT_THAT(expect_same(draw), ElementsAre("draw_and_embed"));
}

}  // namespace
}  // namespace kinema::testing
