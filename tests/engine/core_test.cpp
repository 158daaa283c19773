// Tensors, memory, streams and random draws. Arithmetic is checked by the table of op cases.
#include <cmath>
#include <set>

#include "engine/core/layout.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/core/stream.h"
#include "engine/ops/ops.h"
#include "tests/support/expect.h"

namespace kinema::testing {
namespace {

using ::testing::ElementsAre;

TEST(Tensor, ViewsShareMemory) {
  const Tensor x = arange(24, test_device()).reshape({2, 3, 4});
  const Tensor view = x.permute({2, 0, 1}).narrow(0, 1, 2).flatten(1).unsqueeze(0);
  EXPECT_EQ(view.storage(), x.storage());
  EXPECT_THAT(values_of(view), ElementsAre(1, 5, 9, 13, 17, 21, 2, 6, 10, 14, 18, 22));
  view.fill_(-1);
  EXPECT_THAT(values_of(x[-1][-1]), ElementsAre(20, -1, -1, 23));
}

TEST(Tensor, ReshapeAgreesWithACopyForEveryLayout) {
  const Tensor x = arange(48).reshape({2, 4, 1, 6});
  for (Dims order{0, 1, 2, 3}; std::next_permutation(order.begin(), order.end());) {
    for (const Tensor& view : {x.permute(order), x.narrow(1, 1, 2).expand({2, 2, 2, 6}).permute(order)}) {
      for (const Dims& shape :
           {Dims{48}, Dims{2, 24}, Dims{8, 1, 6}, Dims{2, 2, 2, 2, 3}, Dims{6, 8}, Dims{4, 2, -1}}) {
        EXPECT_EQ(values_of(view.reshape(shape)), values_of(view)) << to_string(order) << " to " << to_string(shape);
      }
    }
  }
}

TEST(Tensor, OverlappingCopyReadsBeforeItWrites) {
  const Tensor x = arange(5, test_device());
  x.narrow(0, 1, 4).copy_(x.narrow(0, 0, 4));
  EXPECT_THAT(values_of(x), ElementsAre(0, 0, 1, 2, 3));
}

TEST(Tensor, PromotesAsPyTorchDoes) {
  const auto of = [](DType dtype, const Dims& shape = {2}) { return ones(shape, dtype); };
  EXPECT_EQ((of(DType::bf16) + of(DType::f16)).dtype(), DType::f32);
  EXPECT_EQ((of(DType::bf16) * of(DType::f64, {})).dtype(), DType::bf16);
  EXPECT_EQ((of(DType::i64) * of(DType::f64, {})).dtype(), DType::f64);
  EXPECT_EQ((of(DType::u8) + 1).dtype(), DType::u8);
  EXPECT_EQ((of(DType::boolean) + 1).dtype(), DType::i64);
  EXPECT_EQ((of(DType::i32) + 0.5).dtype(), DType::f32);
  EXPECT_EQ((of(DType::i64) / of(DType::i64)).dtype(), DType::f32);
  EXPECT_EQ(sum(of(DType::u8)).dtype(), DType::i64);
}

TEST(Tensor, ResultsKeepTheLayoutOfTheirInput) {
  const Dims shape{2, 3, 4, 5};
  const Tensor x = laid_out(zeros(shape), channels_last_strides(shape), DType::f32);
  for (const Tensor& y :
       {relu(x), ones({3, 1, 1}) + x, x.to(DType::bf16), cat({x, x}, 1), conv(zeros(shape), zeros({6, 3, 3, 3}))}) {
    EXPECT_TRUE(has_strides(y, channels_last_strides(y.shape()))) << to_string(y.strides());
  }
}

TEST(Tensor, EmptyTensorsPassThrough) {
  const Tensor none = empty({0, 3}, DType::f32, test_device());
  EXPECT_EQ(exp(none).shape(), (Dims{0, 3}));
  EXPECT_THAT(values_of(sum(none, {0})), ElementsAre(0, 0, 0));
  EXPECT_EQ(values_of(matmul(none.transpose(0, 1), none)), std::vector<double>(9));
}

TEST(Tensor, MistakesNameTheOpAndTheShapes) {
  EXPECT_REFUSED(zeros({2, 3}) + zeros({4}), "add: shapes [2, 3] and [4] do not broadcast");
  EXPECT_REFUSED(zeros({2, 3}).reshape({4, -1}), "cannot make [4, -1] of f32[2, 3]");
  EXPECT_REFUSED(zeros({2, 3}).narrow(1, 2, 2), "do not fit axis 1");
  EXPECT_REFUSED(linear(zeros({2, 3}), zeros({5, 4})), "linear: expected");
  EXPECT_REFUSED(conv(zeros({1, 2, 2}), zeros({1, 2, 3})), "larger than the padded input");
  EXPECT_REFUSED(zeros({2}) * zeros({2}, DType::f32, Device::meta()), "must be on one device");
  EXPECT_REFUSED(zeros({1}).expand({3}).fill_(1), "expanded");
  EXPECT_REFUSED(index_select(zeros({3}), 0, full({1}, 3, DType::i64)), "3");
  EXPECT_REFUSED(Device::parse("gpu"), "expected auto, cpu, cuda");
}

TEST(HalfTypes, EveryValueSurvivesARoundTrip) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const auto half = std::bit_cast<Float16>(static_cast<uint16_t>(bits));
    const auto brain = std::bit_cast<BFloat16>(static_cast<uint16_t>(bits));
    ASSERT_TRUE(std::isnan(half) ? (bits & 0x7fff) > 0x7c00 : Float16(static_cast<float>(half)).bits == bits) << bits;
    ASSERT_TRUE(std::isnan(brain) || BFloat16(static_cast<float>(brain)).bits == bits) << bits;
  }
  EXPECT_EQ(Float16(2049.0F), 2048.0F);  // ties go to even
  EXPECT_EQ(Float16(65520.0F), INFINITY);
  EXPECT_EQ(BFloat16(259.0F), 260.0F);
}

TEST(Memory, TheMetaDeviceCountsAndAllocatesNothing) {
  const int64_t allocations = memory_stats(Device::cpu()).system_allocations;
  const double before = flops_launched();
  reset_peak_memory(Device::meta());
  const Tensor huge = zeros({1 << 20, 1 << 20}, DType::f32, Device::meta());
  matmul(huge, huge);
  EXPECT_EQ(flops_launched() - before, 0x1p61);
  EXPECT_EQ(memory_stats(Device::meta()).peak_bytes, int64_t{8} << 40);
  EXPECT_EQ(memory_stats(Device::cpu()).system_allocations, allocations);
}

TEST(Memory, TheHostsCacheStaysNearWhatWasNeeded) {
  release_cached_memory(Device::cpu());
  const int64_t before = memory_stats(Device::cpu()).reserved_bytes;
  for (int64_t mib = 400; mib < 600; mib += 10) empty({mib << 20}, DType::u8);  // none fits in an earlier one
  EXPECT_LE(memory_stats(Device::cpu()).reserved_bytes - before, int64_t{2} << 30);
  release_cached_memory(Device::cpu());
}

TEST(Memory, FreedNeighboursServeALargerTensor) {
  release_cached_memory(test_device());
  empty({96 << 20}, DType::u8, test_device());
  const MemoryStats before = memory_stats(test_device());
  if (before.reserved_bytes == before.live_bytes) GTEST_SKIP() << "the cache is off";
  std::vector<Tensor> parts(9);
  for (Tensor& part : parts) part = empty({10 << 20}, DType::u8, test_device());
  for (size_t i : {1, 3, 2, 0, 8, 6, 4, 5, 7}) parts[i] = {};
  empty({95 << 20}, DType::u8, test_device());
  EXPECT_EQ(memory_stats(test_device()).system_allocations, before.system_allocations);
  EXPECT_EQ(memory_stats(test_device()).live_bytes, before.live_bytes);
}

TEST(Memory, RunningOutIsAnErrorThatSaysWhatToDo) {
  EXPECT_REFUSED(empty({1 << 22, 1 << 22}, DType::f32, test_device()), "64.0 TiB more is needed");
  EXPECT_EQ(sum(ones({3}, DType::f32, test_device())).item(), 3);
}

TEST(Streams, WorkIsOrderedByWaiting) {
  const Stream main = Stream::current(test_device()), side = Stream::create(test_device());
  Tensor x = full({1000}, 2, DType::f32, test_device()), y;
  side.wait_for(main);
  {
    const StreamScope scope(side);
    side.uses(x);
    y = x * x;
  }
  x = {};
  x = zeros({1000}, DType::f32, test_device());  // may take the block that the side stream read
  main.wait_for(side);
  main.uses(y);
  EXPECT_EQ(sum(x + y).item(), 4000);
}

TEST(Random, PhiloxMatchesThePublishedVectors) {
  EXPECT_THAT((kernels::Philox{0, 0}(0).word), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT((kernels::Philox{~0ULL, ~0ULL}(~0ULL).word), ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
}

Tensor drawn(int64_t seed, int64_t step, const std::string& name, Device device = test_device()) {
  const RandomScope scope(seed, step, device);
  return random_uniform(name, {4, 7});
}

TEST(Random, ADrawDependsOnItsSeedStepAndNameAlone) {
  EXPECT_EQ(values_of(drawn(1, 2, "a")), values_of(drawn(1, 2, "a", Device::cpu())));
  for (const Tensor& other : {drawn(2, 2, "a"), drawn(1, 3, "a"), drawn(1, 2, "b")}) {
    EXPECT_EQ(sum(equal(other, drawn(1, 2, "a"))).item(), 0);
  }
  const RandomScope scope(1, 2, test_device());
  random_uniform("a", {4, 7});
  EXPECT_EQ(sum(equal(random_uniform("a", {4, 7}), drawn(1, 2, "a"))).item(), 0) << "a second use is another draw";
}

TEST(Random, ASampleDrawsTheSameHoweverTheBatchIsSplit) {
  const auto draw = [](int64_t first, int64_t count) {
    const RandomScope scope({from_vector<int64_t>({5, 6}, test_device()), first});
    const Tensor x = ones({count, 13}, DType::f32, test_device());
    return cat({random_normal("noise", x.shape()), dropout(x, {0.5})}, 1);
  };
  EXPECT_EQ(values_of(cat({draw(0, 1), draw(1, 3)}, 0)), values_of(draw(0, 4)));
}

TEST(Random, DistributionsHaveTheirMoments) {
  const RandomScope scope(0, 0, test_device());
  const Tensor normal = random_normal("n", {40000}), uniform = random_uniform("u", {40000});
  EXPECT_NEAR(mean(normal).item(), 0, 0.02);
  EXPECT_NEAR(mean(normal * normal).item(), 1, 0.03);
  EXPECT_NEAR(mean(pow(normal, 4)).item(), 3, 0.2);
  EXPECT_NEAR(mean(uniform).item(), 0.5, 0.006);
  EXPECT_NEAR(mean(equal(dropout(uniform + 1, {0.3}), 0).to(DType::f32)).item(), 0.3, 0.01);
}

TEST(Random, RowsAreDistinctAndDifferByGroup) {
  const auto rows = [](Device device) {
    const RandomScope scope(0, 0, device);
    return random_rows("rows", 2, 37, 37);
  };
  const std::vector<double> first = values_of(rows(test_device())[0]);
  EXPECT_THAT(std::set(first.begin(), first.end()), ::testing::ElementsAreArray(values_of(arange(37))));
  EXPECT_NE(first, values_of(rows(test_device())[1]));
  EXPECT_EQ(values_of(rows(test_device())), values_of(rows(Device::cpu())));
}

TEST(Random, SuppliedDrawsReplaceTheGenerators) {
  const RandomScope scope({.clock = zeros({2}, DType::i64, test_device()), .supplied = {{"u", ones({2})}}});
  EXPECT_THAT(values_of(random_uniform("u", {2})), ElementsAre(1, 1));
  EXPECT_REFUSED(random_uniform("u", {3}), "has shape [2], expected [3]");
}

TEST(Random, CategoricalInvertsTheDistribution) {
  const Tensor logits = (log(tensor_of({0.1F, 0.2F, 0.3F, 0.4F})) * 2).expand({6, 4});
  EXPECT_THAT(values_of(sample_categorical(logits, tensor_of({0, 0.09F, 0.11F, 0.59F, 0.61F, 1}), 2)),
              ElementsAre(0, 0, 1, 2, 3, 3));
  const Tensor five = log(tensor_of({0.1F, 0.4F, 0.15F, 0.15F, 0.2F})).expand({3, 5}),
               draws = tensor_of({0, 0.65F, 0.99F});
  EXPECT_THAT(values_of(sample_categorical(five, draws, 1, {.top_k = 2})), ElementsAre(1, 1, 4));
  EXPECT_THAT(values_of(sample_categorical(five, draws, 1, {.top_k = 3})), ElementsAre(1, 3, 4)) << "a tie stays";
  EXPECT_THAT(values_of(sample_categorical(five, draws, 1, {.top_p = 0.5})), ElementsAre(1, 1, 4));
  EXPECT_THAT(values_of(sample_categorical(five, draws, 1, {.top_k = 2, .top_p = 0.5})), ElementsAre(1, 1, 1));
  EXPECT_EQ(sample_categorical(zeros({1, 1000}, DType::f32, test_device()), tensor_of({0.7775F})).item(), 777);
}

TEST(Ops, AConstantRowNormalisesToTheBias) {
  const Tensor bias = tensor_of({1, 2, 3, 4});
  EXPECT_EQ(values_of(layer_norm(zeros_like(bias) + 0.5, bias, bias, {0, 1e-5})), values_of(bias));
}

TEST(Ops, BilinearResizingUsesHalfPixelCentres) {
  EXPECT_THAT(values_of(resize_bilinear(tensor_of({0, 4}).reshape({1, 2}), 1, 4)), ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(values_of(resize_bilinear(tensor_of({0, 2, 4, 8}).reshape({4, 1}), 2, 1)), ElementsAre(1, 6));
}

TEST(Ops, IndexCopyWritesOnlyTheNamedRows) {
  const Tensor x = zeros({2, 3}, DType::f32, test_device());
  index_copy_(x, 1, from_vector<int64_t>({2}, test_device()), tensor_of({5, 6}).unsqueeze(1));
  EXPECT_THAT(values_of(x), ElementsAre(0, 0, 5, 0, 0, 6));
}

}  // namespace
}  // namespace kinema::testing
