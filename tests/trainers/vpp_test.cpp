// kinema-vpp and its Policy as a user meets them, on the CPU.
#include "data/generated_calvin.h"
#include "engine/io/json.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/nn/tokenwise.h"
#include "engine/ops/ops.h"
#include "models/vpp/normalizer.h"
#include "tests/support/expect.h"
#include "tests/trainers/harness.h"
#include "trainers/vpp/authors_files.h"
#include "trainers/vpp/policy.h"
#include "trainers/vpp/pretrained.h"

namespace kinema::testing {
namespace {

using io::Object;
using ::testing::HasSubstr;

const fs::path kVpp = "tests/cases/vpp";

class Vpp : public Harness {
 protected:
  /// Pretrained folders as they are downloaded, but tiny, and a task. Returns the command that trains on them.
  std::string prepare() const {
    const StateDict rollout = io::read_safetensors(kVpp / "rollout.safetensors").tensors.under("weight/");
    io::write_safetensors(folder / "svd/unet/diffusion_pytorch_model.safetensors", rollout.under("unet."));
    io::write_torch(folder / "svd/vae/diffusion_pytorch_model.bin", rollout.under("vae."));
    write("svd/unet/config.json", R"({"sample_size": 24, "block_out_channels": [6, 8, 10, 12], "layers_per_block": 1,
        "num_attention_heads": [1, 2, 1, 3], "cross_attention_dim": 16, "addition_time_embed_dim": 6})");
    write("svd/vae/config.json", R"({"block_out_channels": [4, 6], "layers_per_block": 1, "latent_channels": 4})");
    write_scheduler("leading");

    const nn::Weights clip({});
    const vpp::ContextEncoder text(clip.root(), {.vocabulary = 516, .width = 8, .inner = 32, .layers = 2, .heads = 2},
                                   false);
    clip.root().parameter("text_projection.weight", {9, 8}, nn::normal(1));
    io::write_safetensors(folder / "clip/model.safetensors", clip.state_dict());
    write("clip/config.json", R"({"text_config": {"num_attention_heads": 2}})");
    write("clip/merges.txt", "#version: 0.2\nt h\nth e</w>\n");

    data::write_generated_calvin(folder / "calvin", {.train_episodes = 3, .validation_episodes = 2, .frames = 6});
    return "vpp --video_model_path @/svd --text_encoder_path @/clip --root_data_dir @/calvin --device cpu --batch 4 "
           "unet.norm_num_groups=2 vae.norm_num_groups=2 transforms.size=16 data.min_window_size=4 sample.count=2 "
           "model.latent_dim=8 model.Former_depth=1 model.Former_heads=2 model.Former_dim_head=4 model.num_latents=16 "
           "model.embed_dim=8 model.n_heads=2 model.n_enc_layers=1 model.n_dec_layers=1 model.action_seq_len=3 "
           "sampling.num_sampling_steps=2 train.epochs=2 ";
  }

  void write(const fs::path& file, std::string_view text) const { io::write_file_atomically(folder / file, text); }
  void write_scheduler(const char* spacing) const {
    write("svd/scheduler/scheduler_config.json",
          concat(R"({"timestep_type": "continuous", "prediction_type": "v_prediction", "use_karras_sigmas": true, )",
                 R"("sigma_max": 700.0, "timestep_spacing": ")", spacing, "\"}"));
  }
};

std::vector<std::string> sorted_lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  std::sort(lines.begin(), lines.end());
  return lines;
}

TEST_F(Vpp, DescribeMatchesThePublishedShapes) {
  for (const auto& [what, shapes] :
       {std::pair("configs/vpp/published.toml", "policy"), {"--network unet", "unet"}, {"--network vae", "vae"}}) {
    EXPECT_EQ(sorted_lines(run(concat("vpp describe --tsv ", what)).out),
              sorted_lines(text_of(kVpp / concat("shapes-", shapes, ".tsv"))));
  }
  expect_configurations_to_build("vpp");
}

TEST_F(Vpp, TheAuthorsFlagsTrainFromDownloadedFolders) {
  const std::string train = prepare();
  EXPECT_THAT(run("vpp doctor" + train.substr(3)).out, HasSubstr("the video model and CLIP: ok"));
  const std::string log = run(train + "--out @/run machine.cache_dir=@/cache").out;
  for (const char* line : {"held out, step 2:", "held out, step 4:", "latency: "}) EXPECT_THAT(log, HasSubstr(line));
  EXPECT_THAT(text_of(folder / "run/config.toml"), HasSubstr("lr_schedule = \"constant\""));
  EXPECT_GT(run("vpp eval @/run --json --device cpu")["ema/action_mse"], 0);
  run("vpp sample @/run --device cpu");
  EXPECT_EQ(io::read_npy(folder / "run/samples/actions.npy").shape(), (Dims{2, 2, 3, 7}));

  // The second epoch read its latents from the cache, and the UNet took one sample at a time.
  run(train + "--out @/uncached data.cache_latents=false");
  EXPECT_GT(std::distance(fs::directory_iterator(folder / "cache/entries"), {}), 8);
  const auto weights = [&](const char* name) { return text_of(folder / name / "checkpoints/last/model.safetensors"); };
  EXPECT_TRUE(weights("run") == weights("uncached"));
}

TEST_F(Vpp, ARunIsTiedToItsFrozenNetworks) {
  const std::string train = prepare() + "--out @/run --resume ";
  run(train + "--steps 1");
  for (const char* name : {"svd/unet/diffusion_pytorch_model.safetensors", "svd/vae/diffusion_pytorch_model.bin",
                           "clip/model.safetensors"}) {
    fs::rename(folder / name, folder / "kept");
    const StateDict kept = io::read_weights(folder / "kept");
    StateDict changed = kept;
    changed.set(kept.begin()->first, kept.begin()->second + 1);
    io::write_safetensors(folder / name, changed);
    for (const std::string& command : {train, std::string("vpp eval @/run"), std::string("vpp sample @/run")})
      expect_refused(command, "has other weights than");
    run("vpp eval @/run accept.weights=true");
    io::write_torch(folder / name, kept);
    run("vpp eval @/run");  // the file's format is no part of it
  }
}

TEST_F(Vpp, AnInstructionIsOneCellOfText) {
  run(prepare() + "--out @/run --steps 1");
  io::write_npy_object(folder / "calvin/validation/auto_lang_ann.npy",
                       Object::dict({{"language", Object::dict({{"ann", Object::list({"=push\tit\nnow"})}})},
                                     {"info", Object::dict({{"indx", Object::list({Object::tuple({0, 5})})}})}}));
  run("vpp sample @/run -n 1");
  EXPECT_EQ(text_of(folder / "run/samples/instructions.tsv"), "frame\tinstruction\n0\t'=push\\tit\\nnow\n");
}

TEST_F(Vpp, APolicyFollowsEachPlanAndSurvivesExport) {
  run(prepare() + "--out @/run sampling.multistep=2");
  EXPECT_THAT(run("vpp export @/run --out @/policy.pt").errors, HasSubstr("model.n_heads is 2, but the authors"));
  const Tensor dark = full({20, 20, 3}, 10, DType::u8), bright = full({20, 20, 3}, 240, DType::u8);
  const auto actions = [&](const char* name, const Tensor& second, const Tensor& third) {
    vpp::Policy policy(folder / name, {"machine.device=cpu"});
    return std::vector{policy.step(dark, dark, "push the block"), policy.step(second, dark, "push the block"),
                       policy.step(third, dark, "push the block")};
  };
  const auto usual = actions("run", dark, dark);
  EXPECT_EQ(usual[0].size(), 7);
  EXPECT_EQ(actions("policy.pt", dark, dark), usual);
  EXPECT_EQ(actions("run", bright, dark), usual) << "in mid-plan, it does not look";
  EXPECT_NE(actions("run", dark, bright)[2], usual[2]);

  vpp::Policy policy(folder / "run", {"machine.device=cpu"});
  policy.step(dark, dark, "push");
  policy.reset();
  EXPECT_REFUSED(policy.step(zeros({3, 5, 5}), dark, "push"), "rgb_static: expected an image for each of 1");
}

TEST(VppStatistics, SuitDataOfAboutTheirOwnSize) {
  const vpp::Statistics trained{{100, 0}, {10, 1}};
  EXPECT_TRUE(trained.suit({{105, 0.5}, {6, 1}}));
  EXPECT_FALSE(trained.suit({{0, 0}, {10, 1}}));
  EXPECT_FALSE(trained.suit({{100, 0}, {1, 0.1}}));
  EXPECT_FALSE(trained.suit({{100}, {10}}));
}

TEST_F(Vpp, APolicyMovesToAnotherRobot) {
  const std::string train = prepare() + "sampling.multistep=2 ";
  run(train + "--out @/calvin-run --steps 1");
  // Three cameras of three shapes, and two joints whose angles are 100 +- 10 and -40 degrees.
  fs::copy(folder / "calvin", folder / "arm", fs::copy_options::recursive);
  const StateDict cameras{{"top", full({12, 30, 3}, 90, DType::u8)},
                          {"left", full({20, 9, 3}, 10, DType::u8)},
                          {"right", full({7, 7, 3}, 200, DType::u8)}};
  for (const fs::path& file : std::set<fs::path>(fs::recursive_directory_iterator(folder / "arm"), {})) {
    if (file.extension() != ".npz") continue;
    const float sign = file.stem().string().back() % 2 == 0 ? 1 : -1;
    StateDict frame = cameras;
    frame.merge({{"angles", from_vector<float>({100 + 10 * sign, -40})},
                 {"joints", from_vector<float>({sign, 5, 300 * sign})}});
    io::write_npz(file, frame);
  }
  const std::string arm = train +
                          "--init @/calvin-run data.path=@/arm data.cameras=top,left,right data.action_key=angles "
                          "data.state_key=joints model.action_dim=2 model.state_dim=3 ";
  expect_refused(arm + "--out @/wrong model.state_dim=4", "has a state of 3 numbers");
  EXPECT_THAT(run(arm + "--out @/raw --steps 1 data.normalize=false").errors, HasSubstr("actions reach 110"));
  const std::string log = run(arm + "--out @/run").out;
  for (const char* line :
       {"action_emb.weight starts fresh: it is [8, 2], and was [8, 7]", "state_emb.0.weight starts fresh"})
    EXPECT_THAT(log, HasSubstr(line));
  EXPECT_GT(run("vpp eval @/raw --json --device cpu")["loss"], 1000);
  EXPECT_LT(run("vpp eval @/run --json --device cpu")["loss"], 3);
  run("vpp export @/run --out @/policy.safetensors");
  run(train + "--out @/slow --steps 1 ema.decay=0.99");
  run("vpp train --init @/slow --out @/short --steps 1 --device cpu");
  EXPECT_THAT(text_of(folder / "short/config.toml"), HasSubstr("\ndecay = 0.5")) << "its average is of its own length";

  const auto load = [&](const char* name) { return vpp::Policy(folder / name, {"machine.device=cpu"}); };
  StateDict seen{{"state", zeros({2, 3})}};
  for (const auto& [name, image] : cameras) seen.set(name, stack({image, image}, 0));
  const std::vector<std::string> orders{"push the block", "pull it up"};
  const Tensor plans = load("run").plan(seen, orders);
  ASSERT_EQ(plans.shape(), (Dims{2, 3, 2}));
  EXPECT_LT(amax(abs(plans.select(2, 0) - 100)).item(), 50);
  EXPECT_LT(amax(abs(plans.select(2, 1) + 40)).item(), 5);

  vpp::Policy policy = load("policy.safetensors");
  for (int64_t i = 0; i < 2; ++i) EXPECT_EQ(relative_error(policy.step(seen, orders), plans.select(1, i)), 0);
  seen.set("state", from_vector<float>({0, 0, 0, 1, 5, 300}).reshape({2, 3}));
  const Tensor moved = load("run").plan(seen, orders);
  EXPECT_EQ(relative_error(moved[0], plans[0]), 0);
  EXPECT_GT(relative_error(moved[1], plans[1]), 0) << "only the second robot's state has changed";
  EXPECT_REFUSED(policy.plan(cameras, {"push"}), "needs \"state\"");
  EXPECT_REFUSED(policy.step(cameras.at("top"), cameras.at("top"), "push"), "no image from the camera top");
}

TEST(Letterbox, KeepsAllOfAnImageInTheMiddle) {
  const Tensor image = (arange(9) + 1).to(DType::u8).reshape({1, 3, 3}), want = zeros({3, 3, 3}, DType::u8);
  want[1].copy_(image[0]);
  EXPECT_EQ(values_of(data::letterboxed(image)), values_of(want));
  EXPECT_EQ(values_of(data::letterboxed(image.transpose(0, 1))), values_of(want.transpose(0, 1)));
}

TEST_F(Vpp, TheAuthorsCheckpointLoads) {
  const trainers::Checkpoint checkpoint = trainers::read_vpp_checkpoint(kVpp / "sample/last.pt");
  const StateDict want = io::read_safetensors(kVpp / "rollout.safetensors").tensors.under("weight/");
  StateDict got = trainers::read_text_encoders({.checkpoint = kVpp / "sample/last.pt"});
  got.merge(checkpoint.part("model"));
  for (const auto& [name, tensor] : want) {
    if (!name.starts_with("unet.") && !name.starts_with("vae.")) {
      EXPECT_EQ(relative_error(got.at(name), tensor), 0) << name;
    }
  }

  run(concat("vpp export ", kVpp / "sample/last.pt", " --out @/again.pt model.n_heads=2"));
  const StateDict before = io::read_torch(kVpp / "sample/last.pt")["model"].as_state_dict();
  const StateDict after = io::read_torch(folder / "again.pt")["model"].as_state_dict();
  EXPECT_EQ(after.size(), before.size());
  for (const auto& [name, tensor] : before) EXPECT_EQ(relative_error(after.at(name), tensor), 0) << name;
}

TEST_F(Vpp, TheAuthorsYamlConfiguresARun) {
  write("train.yaml",
        "batch_size: 5\nlatent: 48\nlog_dir: ${now:%Y}\nmodel:\n  latent_dim: ${latent}\n  optimizer:\n    "
        "learning_rate: 2e-4\n"
        "  text_encoder_path:\ndatamodule: {transforms: {train: {rgb_static: [{_target_: a.RandomShiftsAug, pad: "
        "3}]}}}\n");
  const std::string keys = run("vpp describe @/train.yaml --keys").out;
  for (const char* line : {"batch_size = 5 ", "pad = 3 ", "latent_dim = 48 ", "lr_schedule = \"constant\""})
    EXPECT_THAT(keys, HasSubstr(line));
  write("typo.yaml", "model:\n  latent_dim: 48\n  Former_dpeth: 2\n");
  expect_refused("vpp describe @/typo.yaml --keys", "typo.yaml line 3). Did you mean model.Former_depth?");
}

TEST_F(Vpp, MistakesAreNamedBeforeTheFirstStep) {
  const std::string train = prepare() + "--out @/run ";
  expect_refused("vpp train configs/vpp/published.toml --out @/run --data @/calvin", "--video_model_path");
  expect_refused(train + "transforms.size=32", "takes images of 16 pixels");
  expect_refused(train + "unet.layers_per_block=2", "unet/config.json has 1");
  expect_refused(train + "data.lang_folder=typo", "there is no folder");
  expect_refused(train + "sampling.multistep=4", "cannot exceed the length of a plan");

  io::write_npy_object(folder / "calvin/validation/auto_lang_ann.npy",
                       Object::dict({{"language", Object::dict({{"ann", Object::list({std::string(80, 'x')})}})},
                                     {"info", Object::dict({{"indx", Object::list({Object::tuple({0, 5})})}})}}));
  expect_refused(train, "has 80 tokens, and CLIP takes at most 75");
  fs::remove(folder / "calvin/training/episode_0000008.npz");
  expect_refused(train, "episode_0000008.npz is missing");
  io::write_torch(folder / "svd/vae/diffusion_pytorch_model.bin", StateDict{{"encoder.conv_in.weight", zeros({2})}});
  expect_refused(train, "encoder.conv_in.weight is f32[2]");
  write_scheduler("trailing");
  expect_refused(train, "only timestep_spacing");
  EXPECT_FALSE(fs::exists(folder / "run/checkpoints/last"));
}

/// Only the published UNet is large enough to need parts.
TEST(VppBlocks, TokensTakenInPartsGiveTheWholeResult) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor x = arange(66).to(dtype).reshape({11, 2, 3}).transpose(0, 1);
    std::vector<int64_t> lengths;
    const auto twice = [&](const Tensor& tokens) {
      lengths.push_back(tokens.size(0));
      return tokens + tokens;
    };
    EXPECT_EQ(relative_error(nn::tokenwise(twice, x, 10), x + x), 0);
    EXPECT_THAT(lengths, ::testing::ElementsAre(7, 7, 8));
  }
}

}  // namespace
}  // namespace kinema::testing
