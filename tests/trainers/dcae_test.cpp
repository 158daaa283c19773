// kinema-dcae as its users run it.
#include "data/media.h"
#include "engine/io/npy.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "models/metrics/i3d.h"
#include "tests/trainers/dcae_harness.h"

namespace kinema::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

const fs::path kFar = kDcaeCases / "sample/far";
const std::string kTiny =
    "dcae train configs/dcae/tiny.toml --device cpu data.resolution=16 loss.disc_start_iter=2 sample.every=0 "
    "eval.max_batches=1 ";
/// What the authors' script was told in code, not in its option file.
const std::string kFarOptions =
    concat("dcae -opt ", kFar / "options.yml",
           " --device cpu loss.perceptual_weight=0 discriminator.ndf=2 discriminator.n_layers=2 ");

void expect_close(const StateDict& got, const StateDict& want, double tolerance) {
  ASSERT_FALSE(got.empty());
  for (const auto& [name, tensor] : got) EXPECT_LE(relative_error(tensor, want.at(name)), tolerance) << name;
}

class DcaeRuns : public Dcae {
 protected:
  StateDict part(const std::string& run, const std::string& name) const {
    return io::read_weights(folder / run / "checkpoints/last" / (name + ".safetensors"));
  }

  void expect_to_end_as_far_did(const std::string& run) const {
    expect_close(part(run, "model"), io::read_weights(kFar / "after-6/model.safetensors"), 1e-4);
    expect_close(part(run, "discriminator"), io::read_weights(kFar / "after-6/model_1.safetensors"), 1e-4);
    expect_close(part(run, "ema"), io::read_weights(kFar / "after-6/ema.pth"), 1e-4);
  }

  /// A case's LPIPS, as the two files that are published.
  void write_lpips(const char* stem, const std::string& prefix, const char* trunk_file, const char* heads_file) const {
    StateDict trunk{{"classifier.0.bias", zeros({2})}}, heads;
    for (const auto& [name, tensor] : io::read_weights(kDcaeCases / concat(stem, ".safetensors")).under(prefix)) {
      name.starts_with("lin") ? heads.set(name, tensor)
                              : trunk.set("features" + name.substr(name.find('.', 4)), tensor);
    }
    io::write_torch(folder / trunk_file, trunk);
    io::write_torch(folder / heads_file, heads);
  }

  /// The option file with one change.
  std::string edited_options(const std::string& from, const std::string& to) const {
    std::string text = text_of(kFar / "options.yml");
    EXPECT_THAT(text, HasSubstr(from));
    io::write_file_atomically(folder / "edited.yml", text.replace(text.find(from), from.size(), to));
    io::write_file_atomically(folder / "model.json", text_of(kFar / "model.json"));
    return "dcae describe --keys -opt @/edited.yml";
  }
};

TEST_F(DcaeRuns, DescribeMatchesThePublishedShapes) {
  for (const auto& [what, shapes] : {std::pair("configs/dcae/published.toml", "8x"),
                                     {"configs/dcae/published_bair.toml", "8x"},
                                     {"configs/dcae/published_dmlab.toml", "8x"},
                                     {"configs/dcae/published_minecraft.toml", "16x"},
                                     {"configs/dcae/published_ucf101_res128.toml", "16x"},
                                     {"configs/dcae/published_ucf101_res256.toml", "32x"},
                                     {"--network discriminator", "discriminator"},
                                     {"--network lpips", "lpips"}}) {
    EXPECT_EQ(run(concat("dcae describe --tsv ", what)).out, text_of(kDcaeCases / concat("shapes-", shapes, ".tsv")));
  }
  expect_configurations_to_build("dcae");
}

TEST_F(DcaeRuns, AnImpossibleNetworkIsRefused) {
  for (const auto& [change, message] : {std::pair("model.encoder_layers_per_block=0,1", "has 2 entries"),
                                        {"model.decoder_layers_per_block=1,0,1", "only the first"},
                                        {"model.latent_channels=5", "multiple of latent_channels"},
                                        {"model.attention_head_dim=17", "has only 16 channels"},
                                        {"model.encoder_qkv_multiscales=[[],[],[3,4]]", "odd sizes, got [3, 4]"},
                                        {"model.decoder_act_fns=tanh", "expected one of relu"},
                                        {"model.encoder_block_out_channels=8,12,32", "its shortcut"},
                                        {"data.resolution=18", "multiples of 4"},
                                        {"data.resolution=8", "Lower discriminator.n_layers"},
                                        {"metrics.names=psnr,fid", "has 'fid'"},
                                        {"train.param_names_to_optimize=decodre", "contains 'decodre'"},
                                        {"train.param_names_to_optimize=encoder", "trains only the decoder"}}) {
    expect_refused(concat("dcae describe configs/dcae/tiny.toml ", change), message);
  }
}

TEST_F(DcaeRuns, FarsCheckpointGoesOnAsItDidInFar) {
  fs::create_directories(folder / "run/models");
  fs::copy(kFar / "checkpoint-3", folder / "run/models/checkpoint-3");
  const std::string train = kFarOptions + "compat.ema_skips_frozen=true ";
  EXPECT_THAT(run(train + "--out @/run --checkpoints_total_limit 1").out, HasSubstr("resuming after step 3"));
  expect_to_end_as_far_did("run");
  EXPECT_THAT(run(train + "--out @/run").out, HasSubstr("nothing to do")) << "its own checkpoint comes first";
  expect_refused(train + "--out @/run --resume_from_checkpoint=", "already holds a run");

  // By way of an export in the middle.
  run(concat(train, "--out @/half --steps 4 schedule.total_steps=6 --resume_from_checkpoint ", kFar / "checkpoint-3"));
  run("dcae export @/half --out @/exported");
  run("dcae export @/half --out @/exported");
  expect_refused("dcae export @/half --out @/exported optimizer.lr=1", "already there");
  run(train + "--out @/rest --resume_from_checkpoint @/exported/checkpoint-4");
  expect_to_end_as_far_did("rest");
}

TEST_F(DcaeRuns, TheAverageFollowsAFrozenEncoderUnlessAskedNotTo) {
  run(concat(kFarOptions, "--out @/run --resume_from_checkpoint ", kFar / "checkpoint-3"));
  const std::string name = "encoder.conv_out.weight";
  const Tensor frozen = part("run", "model").at(name),
               before = io::read_weights(kFar / "checkpoint-3/ema.pth").at(name);
  EXPECT_LE(relative_error(part("run", "ema").at(name) - frozen, (before - frozen) * (0.8 * 0.8 * 0.8)), 1e-3);
}

TEST_F(DcaeRuns, OptionFilesAreReadAsPublished) {
  const std::string keys = run(edited_options("num_frames: 5, frame_interval: 1", "n_frames: 7, frame_skip: 3")).out;
  for (const char* line : {"n_frames = 7", "frame_interval = 3", "weight_decay = 0.01", "keep_every = 3"})
    EXPECT_THAT(keys, HasSubstr(line));
  expect_refused(edited_options("print_freq", "print_frq"), "edited.yml line 39. Did you mean logger.print_freq?");
  expect_refused(edited_options("model.json }", "model_32x_config.json }"), "Did you mean model_32x_c32_config.json?");
  EXPECT_THAT(run(edited_options("batch_size_per_gpu: 1", "batch_size_per_gpu: '3'")).out,
              HasSubstr("batch_size = 3 "));
  expect_refused(edited_options("type: AdamW", "type: SGD"), "must be AdamW");
  expect_refused(edited_options("weight_decay: 0", "amsgrad: true"), "amsgrad");
  expect_refused(edited_options("disc_weight", "disk_weight"), "unknown option models.disk_weight");
  expect_refused(edited_options("val_freq: 100", "eval_cfg: {metrics: [mse]}"), "needs datasets.sample");
  expect_refused(edited_options("cosine_with_warmup", "linear"), "lr_scheduler must be");
}

TEST_F(DcaeRuns, AValidationListIsReadBeforeTheFirstStep) {
  const std::string train = kFarOptions + "--out @/run eval.every=100 test_data.path=@/test.json";
  const std::string good = concat(R"([{"video_path": ")", kDcaeCases / "sample/dmlab/0.npz", "\"}");
  io::write_file_atomically(folder / "test.json", good + R"(, {"video_path": "gone.npz"}])");
  expect_refused(train, "over 1%. The latest is gone.npz");
  EXPECT_FALSE(fs::exists(folder / "run"));
  io::write_file_atomically(folder / "test.json", good + "]");
  EXPECT_THAT(run(train + " --metrics psnr").out, HasSubstr("ema/psnr"));
}

TEST_F(DcaeRuns, HeldOutFramesAreCheckedBeforeTheFirstStep) {
  expect_refused(kTiny + "--out @/run eval.every=100 test_data.resolution=30", "held-out frames are 30x30");
}

TEST_F(DcaeRuns, AnExportScoresAsItsRunAndStartsAnother) {
  run(kTiny + "--out @/run --steps 4");
  const Result whole = run("dcae eval @/run --json");
  EXPECT_NE(whole["psnr"], whole["ema/psnr"]);
  run("dcae export @/run --out @/model.pth");
  const std::string eval =
      "dcae eval @/model.pth --json --data @/run/data data.resolution=16 data.n_frames=2 --batch 4 ";
  const Result exported = run(eval);
  EXPECT_EQ(exported["psnr"], whole["ema/psnr"]);
  EXPECT_THAT(exported.errors, Not(HasSubstr("assumes")));

  fs::remove(folder / "model.json");
  run("dcae export @/run --out @/model.safetensors");
  EXPECT_TRUE(fs::remove(folder / "model.json")) << "it is written beside either kind of file";
  const Result bare = run(eval + "model.attention_head_dim=8");
  EXPECT_EQ(bare["ssim"], whole["ema/ssim"]);
  EXPECT_THAT(bare.errors, HasSubstr("assumes model.decoder_act_fns"));

  run(kTiny + "--out @/tuned --steps 3 model.pretrained=@/model.pth train.param_names_to_optimize=norm_out.,conv_in");
  const StateDict before = io::read_weights(folder / "model.pth");
  for (const auto& [name, after] : part("tuned", "model")) {
    const bool moves = name.find("norm_out.") != name.npos || name.find("conv_in") != name.npos ||
                       name.find("running_") != name.npos || name.ends_with("tracked");
    EXPECT_EQ(relative_error(after, before.at(name)) > 0, moves) << name;
  }
}

TEST_F(DcaeRuns, TheNetworkIsRecognisedFromItsWeights) {
  io::write_torch(folder / "bare.pth",
                  io::read_weights(kDcaeCases / "forward_options.safetensors").under("weight/model."));
  run("dcae export @/bare.pth --out @/known.pth");
  for (const char* line : {R"("attention_head_dim": 4)", R"("encoder_qkv_multiscales": [[], [3, 5], []])",
                           R"("downsample_block_type": "Conv")", R"("upsample_block_type": "interpolate")"})
    EXPECT_THAT(text_of(folder / "known.json"), HasSubstr(line));
  io::write_torch(folder / "other.pth", StateDict{{"weight", zeros({1})}});
  expect_refused("dcae export @/other.pth --out @/x.pth", "not a state dict of DC-AE");
}

TEST_F(DcaeRuns, PretrainedFilesAreNamedBeforeTheFirstStep) {
  const std::string train =
      kTiny + "--out @/run --steps 3 data.resolution=32 loss.perceptual_weight=1 --pretrained @ --metrics lpips";
  expect_refused(train, "download.pytorch.org/models/vgg16-397923af.pth");
  write_lpips("lpips", "weight/perceptual_loss.", "vgg16-397923af.pth", "vgg.pth");
  expect_refused(train, "lpips/weights/v0.1/alex.pth");
  EXPECT_FALSE(fs::exists(folder / "run"));
  write_lpips("metrics_lpips", "weight/lpips.", "alexnet-owt-7be5be79.pth", "alex.pth");
  EXPECT_THAT(run("dcae doctor" + train.substr(train.find(" configs/"))).out, HasSubstr("the metric lpips: ok"));
  const std::string log = run(train).out;
  EXPECT_THAT(log, HasSubstr("perceptual_loss"));
  EXPECT_THAT(log, HasSubstr("ema/lpips"));

  const std::string eval = "dcae eval @/run --json eval.max_batches=1 ";
  EXPECT_NE(run(eval)["lpips"], run(eval + "compat.lpips_metric_unit_range=true")["lpips"]);
  expect_refused(eval + "--metrics fvd test_data.n_frames=10", "i3d_torchscript.pt");
  EXPECT_THAT(run(eval + "--metrics fvd").errors, HasSubstr("fvd is left out"));
  io::write_torch(folder / "alex.pth", io::read_weights(folder / "vgg.pth"));
  expect_refused(eval, "has other weights than the alexnet");
  fs::remove(folder / "vgg.pth");
  fs::remove(folder / "alex.pth");
  run("dcae export @/run --out @/model.pth");
}

TEST_F(DcaeRuns, ClipsShowTheReconstructionBesideTheTruth) {
  run(kTiny + "--out @/run --steps 2 sample.every=2 sample.count=2");
  EXPECT_TRUE(fs::exists(folder / "run/samples/step-2" / (data::has_ffmpeg() ? "sample_gt_0.mp4" : "sample_gt_0.gif")));
  const Tensor grey = full({3, 16, 16, 3}, 77, DType::u8);
  io::write_npy(folder / "grey.npy", grey);
  run("dcae sample @/run --data @/grey.npy metrics.context_length=1 --out @/pairs.npy");
  const Tensor pairs = io::read_npy(folder / "pairs.npy");
  ASSERT_EQ(pairs.shape(), (Dims{1, 2, 16, 32, 3}));
  EXPECT_EQ(relative_error(pairs[0][1].narrow(1, 16, 16), grey[0]), 0);
  EXPECT_EQ(pairs[0][0][5][16].to_vector<int>(), (std::vector{255, 0, 0}));
  expect_refused("dcae sample @/run --out @/pairs.jpg", "expected a folder");

  if (!data::has_ffmpeg()) return;
  const std::string eval = "dcae eval @/run --json eval.max_batches=1 ";
  const double exact = run(eval)["psnr"], coded = run(eval + "compat.metrics_from_mp4=true")["psnr"];
  EXPECT_NE(coded, exact);
  EXPECT_NEAR(coded, exact, 3);
}

TEST_F(DcaeRuns, DecodingWhatWasEncodedGivesTheReconstruction) {
  run(kTiny + "--out @/run --steps 2");
  const Tensor video = io::Npz(kDcaeCases / "sample/dmlab/0.npz")["video"];  // 11 frames, in batches of 8 and 3
  io::write_npy(folder / "videos/a/clip.npy", video);
  io::write_npy(folder / "videos/b/clip.npy", video);
  const std::string report = run("dcae encode @/run --data @/videos --out @/latents").out;
  const Tensor latents = io::read_torch(folder / "latents/b/clip.pt").as_tensor(), centred = latents - mean(latents);
  ASSERT_EQ(latents.shape(), (Dims{11, 8, 4, 4}));
  const double factor = std::atof(report.c_str() + report.find("scaling_factor ") + 15);
  EXPECT_NEAR(factor * sqrt(mean(centred * centred)).item(), 1, 1e-4);

  run("dcae decode @/run --latents @/latents/b/clip.pt --out @/decoded.npy");
  run("dcae sample @/run --data @/videos/a test_data.n_frames=11 test_data.frame_interval=1 --out @/pairs.npy");
  EXPECT_LE(
      relative_error(io::read_npy(folder / "decoded.npy"), io::read_npy(folder / "pairs.npy")[0].narrow(2, 0, 16)),
      1e-3);
  EXPECT_THAT(run("dcae decode @/run --latents @/latents --out @/decoded").out, HasSubstr("decoded/a/clip."));
  expect_refused("dcae decode @/run --latents @/videos --out @/decoded", "expected latents [frames, 8, h, w]");
  expect_refused("dcae encode @/run --data @/videos --out @/one.pt", "must be a folder");
}

/// Labelled `full`: I3D takes 20 GFLOP a clip.
TEST_F(DcaeRuns, FvdComesFromEitherPortOfI3d) {
  run(kTiny + "--out @/run --steps 1 ema.decay=0 eval.every=0");
  const nn::Weights weights({.frozen = true});
  const I3d network(weights.root());
  StateDict scripted;
  for (const auto& [ours, tensor] : weights.state_dict()) {
    if (ours.ends_with("conv3d.weight")) tensor.copy_(tensor * 2.5);  // so that the signal survives
    std::string name = ours;
    for (const auto& [from, to] : {std::pair<std::string_view, const char*>("Conv3d_", "conv3d_"),
                                   {"logits", "conv3d_0c_1x1"},
                                   {"Mixed_", "mixed_"},
                                   {".b0.", ".branch_0."},
                                   {".b1a.", ".branch_1.0."},
                                   {".b1b.", ".branch_1.1."},
                                   {".b2a.", ".branch_2.0."},
                                   {".b2b.", ".branch_2.1."},
                                   {".b3b.", ".branch_3.1."},
                                   {".bn.", ".batch3d."}}) {
      if (const size_t at = name.find(from); at != name.npos) name.replace(at, from.size(), to);
    }
    scripted.set(name, tensor);
  }
  io::write_torch(folder / "videogpt.pt", weights.state_dict());
  io::write_torch(folder / "stylegan.pt", scripted);
  const std::string eval = "dcae eval @/run --json --metrics fvd test_data.n_frames=10 metrics.fvd_clips=2 --i3d @/";
  const double fvd = run(eval + "videogpt.pt")["fvd"];
  EXPECT_GT(fvd, 0);
  EXPECT_EQ(run(eval + "stylegan.pt")["fvd"], fvd);
}

}  // namespace
}  // namespace kinema::testing
