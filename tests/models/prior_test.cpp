// The prior's sampler, and the plan of its blocks.
#include "models/videogpt/prior.h"

#include <dlfcn.h>

#include "engine/autograd/autograd.h"
#include "engine/core/precision.h"
#include "engine/ops/finite.h"
#include "examples/plain_block.h"
#include "tests/compiler/plans.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

using namespace videogpt;

struct Model {
  nn::Weights frozen, weights;
  Vqvae vqvae;
  Prior prior;

  Model(const VqvaeConfig& codes, const PriorConfig& config, Device device = test_device())
      : frozen({.device = device, .frozen = true}),
        weights({.device = device}),
        vqvae(frozen.root(), codes),
        prior(weights.root(), config, vqvae) {}
};

/// 2 x 4 x 6 codes of each of two books: enough that a GPU replays a graph.
const VqvaeConfig kCodes{.input_shape = {4, 8, 12},
                         .num_hiddens = 8,
                         .num_residual_layers = 0,
                         .use_attn = false,
                         .embedding_dim = 8,
                         .n_codebooks = 2,
                         .codes_per_book = 40};

class Sampling : public CompilerTest {
 protected:
  Sampling() {
    model.weights.state_dict().at("fc_out.weight").copy_(noise({40, 64}) / 4);
    model.vqvae.codebook().embeddings().copy_(10 * noise({2, 40, 8}));
  }

  NoGrad no_grad;
  Model model{
      kCodes,
      {.out_features = 64, .proj_dim = 64, .n_head = 1, .n_layer = 2, .dropout = 0, .attn_type = AttentionType::full}};
};

TEST_F(Sampling, DrawsFromTheLogitsOfTraining) {
  for (const Precision precision : {Precision::bf16, Precision::int8}) {
    const auto [codes, logits] = (PrecisionScope(precision), model.prior.sample(3, {}, 1, true));
    EXPECT_LT(relative_error(logits, model.prior.logits(codes, {})), 0x1p-6) << to_string(precision);
  }
}

TEST_F(Sampling, AClipDoesNotDependOnTheOthersInItsBatch) {
  const PrecisionScope scope(Precision::bf16);
  const auto second_clip = [&](int64_t first, int64_t batch) {
    const RandomScope own({.clock = random_state().clock, .first_sample = first});
    return values_of(model.prior.sample(batch, {}).codes[1 - first]);
  };
  EXPECT_EQ(second_clip(0, 2), second_clip(1, 2));
}

TEST_F(Sampling, TopOneTakesTheLikeliestCode) {
  const auto [codes, logits] = model.prior.sample(1, {}, 1, true, {.top_k = 1});
  EXPECT_EQ(values_of(codes), values_of(argmax(logits, -1)));
}

/// The simulator skips these launches, and counts them.
TEST(PublishedPrior, DrawsATokenInAtMost70Kernels) {
  const auto launches = reinterpret_cast<uint64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "kinema_sim_launches"));
  if (launches == nullptr || std::getenv("KINEMA_SIM_SKIP") == nullptr) GTEST_SKIP();
  const RandomScope draws(0, 0, test_device());
  const PrecisionScope scope(Precision::bf16);
  const Model model({}, {.dropout = 0, .n_cond_frames = 1});
  for (const int64_t batch : {1, 32}) {
    const uint64_t before = launches("");
    const Tensor video = zeros({batch, 3, 1, 64, 64}, DType::f32, test_device());
    EXPECT_THROW(model.prior.sample(batch, {video}), NotFinite) << "no kernel ran, so there are no codes";
    const double each = static_cast<double>(launches("") - before) / 8192;
    std::printf("%.2f kernels a token\n", each);
    EXPECT_GT(each, 8 * 8);
    EXPECT_LE(each, 70);
  }
}

TEST(PlainBlock, HasThePlanOfThePriors) {
  const Device device = Device::meta();
  const RandomScope draws(0, 0, device);
  const PrecisionScope scope(Precision::bf16);
  using Counts = std::map<std::string, int>;
  const auto count = [&](Counts& counts, int sign, const nn::Weights& weights, const auto& forward) {
    optim::AdamW optimizer(weights.trained(), {.precision = Precision::bf16});
    const auto note = [&](const std::string& plan) {
      std::istringstream lines(plan);
      for (std::string line; std::getline(lines, line);) counts[line.substr(0, line.find(' '))] += sign;
    };
    Compiler(device, {.show_plan = note})([&] { backward(sum(forward())); });
    std::erase_if(counts, [](const auto& entry) { return entry.second == 0; });
  };

  // Of a third block.
  Counts shipped, plain;
  for (const int layers : {2, 3}) {
    const int sign = layers == 3 ? 1 : -1;
    const Model model({}, {.n_layer = layers, .attn_type = AttentionType::full}, device);
    const Tensor codes = zeros({8, 8, 32, 32, 1}, DType::i64, device);
    count(shipped, sign, model.weights, [&] { return model.prior.logits(codes, {}); });

    const nn::Weights weights({.device = device});
    const auto blocks = nn::repeat<PlainBlock>(weights.root(), layers, 512, 4);
    Tensor x = leaf(zeros({8, 8192, 512}, DType::f32, device));
    count(plain, sign, weights, [&] {
      for (const PlainBlock& block : blocks) x = block(x);
      return x = x * 2;
    });
  }
  EXPECT_EQ(plain, shipped);
  EXPECT_EQ(plain["layer_norm_forward"], 2);
}

}  // namespace
}  // namespace kinema::testing
