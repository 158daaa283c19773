// On the test device: GENMO's reference cases, the T5 encoder, and attention over long sequences.
#include "engine/core/random.h"
#include "engine/io/npy.h"
#include "engine/ops/ops.h"
#include "models/genmo/band.h"
#include "tests/trainers/harness.h"

namespace kinema::testing {
namespace {

class GenmoOnDevice : public Harness {};

class GenmoCase : public GenmoOnDevice, public ::testing::WithParamInterface<std::string> {};

TEST_P(GenmoCase, MatchesTheAuthorsCode) { expect_case_to_match("genmo", fs::path("tests/cases/genmo") / GetParam()); }

INSTANTIATE_TEST_SUITE_P(, GenmoCase,
                         ::testing::Values("camera", "codec", "codec_legacy", "forward", "metrics", "sample",
                                           "sample_eta", "sample_flip", "train", "train_regression"),
                         [](const auto& info) { return info.param; });

TEST_F(GenmoOnDevice, T5MatchesTransformers) {
  for (const std::string model : {"tests/genmo/files/t5-relu", "tests/genmo/files/t5-gated-gelu"}) {
    const std::string out = folder / "text.npz", device = to_string(test_device());
    const char* words[]{
        "genmo",        "embed",
        model.c_str(),  "--out",
        out.c_str(),    "--device",
        device.c_str(), "model.max_text_len=30",
        "--prompt",     "a person walks | someone turns around and then sits down on the floor and waves"};
    ASSERT_EQ(trainers::run_program(trainers::program_named("genmo"), std::size(words), words), 0);
    const io::Npz got(out), want(model + "/expected.npz");
    EXPECT_EQ(got["tokens"].to_vector<int64_t>(), want["tokens"].to_vector<int64_t>());
    EXPECT_LE(relative_error(got["text_embed"], want["text_embed"]), 1e-5) << model;
  }
}

TEST(Band, SegmentsGiveWhatOneMaskOverTheWholeSequenceGives) {
  const Device device = test_device();
  const RandomScope draws(0, 0, device);
  for (const auto& [frames, window] : {std::pair<int64_t, int64_t>{47, 5}, {61, 6}, {25, 6}}) {
    const auto sees = [frames = frames, window = window](int64_t query, int64_t key) {
      return key >= std::min(frames - window, std::max<int64_t>(0, query - window / 2)) &&
             key < std::max(window, std::min(frames, query + window / 2));
    };
    const Tensor x = random_normal("x", {3, 2, frames, 8});
    AttentionOptions options{
        .key_valid = arange(frames, device) < from_vector<int64_t>({frames, 17}, device).unsqueeze(1),
        .rotary = rotary_table(arange(frames, device), from_vector<float>({1, 0.1F}, device))};
    const Tensor got = genmo::Band(frames, window, 2, device).attend(x[0], x[1], x[2], options);
    options.blocks = BlockMask(frames, 1, sees, device);
    EXPECT_LE(relative_error(got, genmo::attend_by_heads(x[0], x[1], x[2], 2, options)), 1e-5) << frames;
  }
}

}  // namespace
}  // namespace kinema::testing
