// The trainers as a user meets them, on the CPU.
#include <fcntl.h>
#include <sys/file.h>

#include <cmath>

#include "data/media.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/ops/ops.h"
#include "models/metrics/i3d.h"
#include "models/videogpt/count_baseline.h"
#include "models/videogpt/sparse_mask.h"
#include "tests/trainers/harness.h"
#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::testing {
namespace {

using ::testing::HasSubstr;

const std::string kQuick =
    " --device cpu --batch 4 data.resolution=16 train.log_every=2 sample.logged=1 eval.max_batches=1";
const std::string kVqvae = "vqvae train configs/vqvae/tiny.toml" + kQuick;
const std::string kPrior = "videogpt train configs/videogpt/tiny.toml --vqvae_ckpt @/vqvae" + kQuick;

class Programs : public Harness {
 protected:
  void train_vqvae(const std::string& more = "") const { run(kVqvae + " --out @/vqvae --steps 4 " + more); }

  void expect_same_state(const fs::path& a, const fs::path& b) const {
    for (const char* part : {"model.safetensors", "optimizer.safetensors"}) {
      EXPECT_TRUE(text_of(folder / a / "checkpoints/last" / part) == text_of(folder / b / "checkpoints/last" / part))
          << a << ", " << part;
    }
  }

  std::vector<int> logged_steps(const fs::path& run_folder) const {
    std::vector<int> steps;
    std::istringstream lines(text_of(folder / run_folder / "metrics.jsonl"));
    for (std::string line; std::getline(lines, line);) steps.push_back(static_cast<int>(Result{0, line}["step"]));
    return steps;
  }
};

TEST_F(Programs, DescribeMatchesThePublishedShapes) {
  for (const auto& [command, shapes] : std::initializer_list<std::pair<const char*, const char*>>{
           {"vqvae describe configs/vqvae/published.toml", "vae_res64_ds222"},
           {"vqvae describe configs/vqvae/published_res64_ds422.toml", "vae_res64_ds422"},
           {"vqvae describe configs/vqvae/published_res128_ds444.toml", "vae_res128_ds444"},
           {"vqvae describe --cfg vae_res128_ds444 --resolution 128", "vae_res128_ds444"},
           {"vqvae describe configs/vqvae/sibling.toml", "sibling-vqvae"},
           {"videogpt describe configs/videogpt/published.toml", "gpt_small-frame"},
           {"videogpt describe --cfg gpt_small --n_cond_frames 1", "gpt_small-frame"},
           {"videogpt describe configs/videogpt/published_large.toml", "gpt_large"},
           {"videogpt describe configs/videogpt/published_large_class.toml", "gpt_large-class"},
           {"videogpt describe configs/videogpt/sibling.toml", "sibling-gpt"},
           {"videogpt describe --network i3d", "i3d"}}) {
    EXPECT_EQ(run(concat(command, " --tsv")).out, text_of(kCases / concat("shapes-", shapes, ".tsv"))) << command;
  }
  // PyTorch's counter gives 58.8 for the prior and 4.3 for the frozen encoder. Of the first, 3.05 are taps of the frame
  // encoder that meet only padding.
  EXPECT_THAT(run("videogpt describe configs/videogpt/published.toml").out, HasSubstr("60.03 TFLOP"));
}

TEST_F(Programs, EveryConfigurationBuildsAndItsKeysReadBack) {
  for (const char* trainer : {"vqvae", "videogpt"}) expect_configurations_to_build(trainer);
  const std::string keys = run("vqvae describe --keys data.held_out=a\"b\\c").out;
  io::write_file_atomically(folder / "escaped.toml", keys);
  EXPECT_EQ(run("vqvae describe @/escaped.toml --keys").out, keys);
}

TEST_F(Programs, EpochsEndARunAndTimeItsValidations) {
  const std::string train =
      kVqvae +
      " --out @/run --resume --batch 100000 train.log_every=100 eval.each_epoch=true data.resolution=8 train.epochs=2";
  run(train);
  EXPECT_EQ(logged_steps("run"), (std::vector{1, 2}));
  EXPECT_THAT(run(train).out, HasSubstr("nothing to do: train.epochs is 2"));
  expect_refused(train + " train.batch_size=8", "a run that counts epochs cannot change it");
}

TEST_F(Programs, ARunFolderHoldsWhatItShould) {
  const Result result = run(kVqvae + " --out @/run --steps 7 eval.every=3 checkpoint.every=1 checkpoint.keep=1");
  EXPECT_THAT(result.out, ::testing::ContainsRegex("step 2/7  loss .* steps/s  .* left  memory"));
  EXPECT_EQ(logged_steps("run"), (std::vector{2, 3, 4, 6, 7}));
  for (const char* fact : {"\"command\": [", "\"commit\": \"", "libdnnl", "\"processor\": \""})
    EXPECT_THAT(text_of(folder / "run/starts.jsonl"), HasSubstr(fact));
  for (const char* name : {"config.toml", "train.log", "logs", "samples/step-7.png",
                           "checkpoints/step-7/model.safetensors", "checkpoints/best/state.toml"}) {
    EXPECT_TRUE(fs::exists(folder / "run" / name)) << name;
  }
  EXPECT_FALSE(fs::exists(folder / "run/checkpoints/step-5"));
  EXPECT_GT(run("vqvae eval @/run --json")["psnr"], 5);
  run("vqvae sample @/run --out @/pictures/a.gif");
  EXPECT_TRUE(text_of(folder / "pictures/a.gif").starts_with("GIF89a"));
}

TEST_F(Programs, ANameCannotCommandTheTerminal) {
  const Result result = run(kVqvae + " --out @/a\033[2J --steps 1 eval.every=0 sample.every=0");
  for (const std::string& text :
       {result.out, text_of(folder / "a\033[2J/train.log"), attempt("vqvae eval @/absent/a\033[2J").errors}) {
    EXPECT_THAT(text, HasSubstr("a\\x1b[2J"));
    EXPECT_EQ(text.find('\033'), text.npos);
  }
}

TEST_F(Programs, ResumingGivesTheSameBits) {
  train_vqvae();
  int count = 0;
  for (const std::string& train : {kVqvae, kVqvae + " --precision bf16", kPrior + " --amp cond.class_cond=true"}) {
    const std::string whole = concat("whole", count), broken = concat("broken", count++);
    run(concat(train, " --steps 6 --out @/", whole));
    run(concat(train, " --steps 2 --resume --out @/", broken));
    const fs::path metrics = folder / broken / "metrics.jsonl";
    io::write_file_atomically(metrics,
                              text_of(metrics) + "{\"step\": 4, \"loss\": 1}\n{\"step\": 6, \"lo");  // as if killed
    EXPECT_THAT(run(concat(train, " --steps 6 --resume --out @/", broken)).out,
                HasSubstr("train.steps was 2 in the checkpoint and is now 6"));
    expect_same_state(whole, broken);
    EXPECT_EQ(logged_steps(broken), (std::vector{2, 4, 6}));
  }
}

TEST_F(Programs, ThePriorContinuesAVideoPastItsClip) {
  train_vqvae();
  run(kPrior +
      " --out @/prior --steps 2 --n_cond_frames 2 cond.resnet_depth=18 cond.resnet_dim=6 cond.width_multiplier=0.0625 "
      "cond.resnet_output_shape=1,4,4");
  const Tensor video = (arange(5 * 16 * 16 * 3) / 16).to(DType::u8).reshape({5, 16, 16, 3});
  io::write_npy(folder / "video.npy", video);
  const std::string sample = "videogpt sample @/prior --video @/video.npy ";
  run(sample + "--context 3 --frames 8 --out @/long.npy");
  run(sample + "--context 3 --frames 4 --out @/short.npy");
  const Tensor made = io::read_npy(folder / "long.npy");
  ASSERT_EQ(made.shape(), (Dims{1, 3, 11, 16, 16, 3}));
  EXPECT_EQ(relative_error(made[0][1].narrow(0, 0, 3), video.narrow(0, 0, 3)), 0);
  EXPECT_EQ(relative_error(made[0][1].narrow(0, 0, 7), io::read_npy(folder / "short.npy")[0][1]), 0);
  EXPECT_GT(relative_error(made[0][1][9], made[0][1][3]), 0);  // each clip has random numbers of its own
  run("videogpt sample @/prior --frames 1 -n 2 --out @/held_out.npy");
  EXPECT_EQ(io::read_npy(folder / "held_out.npy").shape(), (Dims{2, 3, 3, 16, 16, 3}));
  expect_refused(sample + "--context 1", "continues at least 2");
  run(kPrior + " --out @/plain --steps 1");
  expect_refused("videogpt sample @/plain --video @/video.npy", "trained without cond.n_cond_frames");
}

TEST_F(Programs, ThePriorKeepsItsVqvaeAndSamplesByItsSeed) {
  train_vqvae();
  run(kPrior +
      " --out @/prior --steps 2 --n_cond_frames 1 cond.resnet_depth=18 cond.resnet_dim=6 cond.width_multiplier=0.0625 "
      "cond.resnet_output_shape=1,4,4");
  fs::remove_all(folder / "vqvae");
  for (const char* more : {"-o @/a", "-o @/b", "-o @/c --seed 1"})
    run(concat("videogpt sample -p @/prior -n 3 -t 0.9 ", more));
  EXPECT_EQ(io::read_npy(folder / "a/samples.npy").shape(), (Dims{3, 8, 16, 16, 3}));
  EXPECT_TRUE(fs::exists(folder / (data::has_ffmpeg() ? "a/samples_2.mp4" : "a/samples_2.gif")));
  EXPECT_TRUE(text_of(folder / "a/samples.npy") == text_of(folder / "b/samples.npy"));
  EXPECT_FALSE(text_of(folder / "a/samples.npy") == text_of(folder / "c/samples.npy"));
}

TEST_F(Programs, APriorRefusesAnotherVqvae) {
  train_vqvae();
  run(kPrior + " --out @/prior --steps 1");
  fs::rename(folder / "vqvae", folder / "moved");
  run(kVqvae + " --out @/other --steps 1");
  const std::string eval = "videogpt eval @/prior --device cpu --vqvae_ckpt ";
  run(eval + "@/moved");
  expect_refused(eval + "@/other", "has other weights than the vqvae");
  run(eval + "@/other accept.weights=true");

  run("videogpt export @/prior --out @/prior.pt");
  run("vqvae export @/other --out @/vqvae-prior.pt");
  expect_refused("videogpt sample @/prior.pt --out @/clips", "has other weights than the vqvae");
}

TEST_F(Programs, AnExportResumesLikeTheRunItCameFrom) {
  for (const std::string variant : {"paper", "sibling"}) {
    for (const char* name : {"vqvae", "prior", "a", "b"}) fs::remove_all(folder / name);
    // The authors' files keep neither our generated data nor a constant schedule for the prior.
    const std::string again = " data.generate=true schedule.shape=constant --steps 6" + kQuick;
    train_vqvae("model.num_residual_hiddens=12 model.variant=" + variant);
    run("vqvae export @/vqvae --out @/vqvae.pt");
    run("vqvae train -c @/vqvae.pt --out @/a" + again);
    run(kPrior +
        " --out @/prior --steps 4 --class_cond model.out_features=24 model.attn_type=full model.block=32 "
        "model.num_local_blocks=4 model.variant=" +
        variant);
    run("videogpt export @/prior --out @/prior.pt");
    run("videogpt train -c @/prior.pt --out @/b" + again);
    run("vqvae train --resume --out @/vqvae" + again);
    run("videogpt train --resume --out @/prior" + again);
    expect_same_state("a", "vqvae");
    expect_same_state("b", "prior");
  }
}

TEST_F(Programs, TheAuthorsCheckpointsGiveTheirFiguresAndResume) {
  const fs::path sample = kCases / "sample";
  const StateDict want = io::read_safetensors(sample / "expected.safetensors").tensors;
  if (!data::has_hdf5()) GTEST_SKIP() << "their data is HDF5";
  const auto figure = [&](trainers::Recipe&& recipe, const char* run_folder, const char* name) {
    const trainers::Checkpoint checkpoint = recipe.open_checkpoint(sample / run_folder, trainers::Prefer::best);
    recipe.settings.apply(checkpoint.settings);
    recipe.settings.apply({{"data.path", (sample / "bair_pushing").string()}});
    recipe.build({.checkpoint = &checkpoint});
    recipe.model().load(checkpoint.part("model"), "");
    data::ItemRandom draws;
    const Tensor video = recipe.dataset(data::Split::test)->get(0, draws.supply("start", 0)).at("video").unsqueeze(0);
    const auto evaluating = recipe.model().evaluating();
    return recipe.forward({{"video", video}}).at(name);
  };
  EXPECT_LE(relative_error(figure(trainers::VqvaeRecipe(), "vqvae", "recon"), want.at("checkpoints/recon")), 1e-3);
  EXPECT_LE(relative_error(figure(trainers::PriorRecipe(), "prior", "loss"), want.at("checkpoints/loss")), 1e-3);

  setenv("DATA_DIR", sample.c_str(), 1);
  run(concat("vqvae -c ", sample / "vqvae",
             " -o @/theirs -e 62 -b 2 -i 1 -t 2 -r 2 -s 3 -p 23456 --lr 1e-3 --device cpu"));
  unsetenv("DATA_DIR");
  EXPECT_EQ(logged_steps("theirs"), (std::vector{61, 62}));
  const StateDict optimizer = io::read_safetensors(folder / "theirs/checkpoints/last/optimizer.safetensors").tensors;
  EXPECT_EQ(optimizer.at("pre_vq_conv1.conv.weight.step").item(), 62);
}

TEST_F(Programs, AWrappedCheckpointLoadsAndACutOneWritesNothing) {
  const fs::path plain = kCases / "sample/vqvae/checkpoints/checkpoint.pth.tar";
  io::Object saved = io::read_torch(plain);
  StateDict wrapped;
  wrapped.merge(saved["state_dict"].as_state_dict(), "_orig_mod.module.");
  io::write_torch(folder / "wrapped.pt", saved.set("state_dict", wrapped));
  run(concat("vqvae export ", plain, " --out @/a.safetensors"));
  run("vqvae export @/wrapped.pt --out @/b.safetensors");
  EXPECT_TRUE(text_of(folder / "a.safetensors") == text_of(folder / "b.safetensors"));

  fs::resize_file(folder / "wrapped.pt", fs::file_size(folder / "wrapped.pt") / 2);
  expect_refused("vqvae export @/wrapped.pt --out @/c.safetensors", "wrapped.pt: the file is cut short");
  EXPECT_FALSE(fs::exists(folder / "c.safetensors"));
}

TEST_F(Programs, AStoredCheckpointOfEachFormatOpens) {
  for (int64_t format = 1; format <= trainers::kCheckpointFormat; ++format) {
    const std::string stored = concat("tests/trainers/files/format-", format);
    EXPECT_EQ(trainers::VqvaeRecipe().open_checkpoint(stored, trainers::Prefer::best).step, 2);
    EXPECT_THAT(run(concat("vqvae train --from ", stored, " --out @/", format, " --steps 3 --device cpu")).out,
                HasSubstr("step 3/3"));
  }
}

TEST_F(Programs, EvalGivesFvdFromALocalFile) {
  const nn::Weights weights({.frozen = true});
  const I3d network(weights.root());
  for (const auto& [name, tensor] : weights.state_dict()) {
    if (name.ends_with("conv3d.weight")) tensor.copy_(tensor * 2.4);  // keeps the signal from fading
  }
  io::write_torch(folder / "i3d.pt", weights.state_dict());
  train_vqvae("data.n_frames=10");
  EXPECT_GT(run("vqvae eval @/vqvae --i3d @/i3d.pt fvd.clips=2 --json")["fvd"], 1e-3);
  run(kPrior + " --out @/prior --steps 1");
  const Result result = run("videogpt eval @/prior --i3d @/i3d.pt fvd.clips=2 -n 1 --json");
  EXPECT_GT(result["fvd"], result["fvd_star"]) << "an untrained decoder's clips are all alike, and unlike real ones";
  expect_refused("vqvae eval @/vqvae --i3d @/absent.pt", "there is no file");
}

TEST_F(Programs, BenchCountsTheFlopsThatDescribeDoes) {
  const Result result = run("vqvae bench configs/vqvae/tiny.toml --steps 1 --json --device cpu");
  const std::string described = run("vqvae describe configs/vqvae/tiny.toml").out;
  EXPECT_NEAR(result["flops_per_step"] / 1e12 / std::atof(described.c_str() + described.rfind("bf16: ") + 6), 1, 1e-3);
  EXPECT_GT(result["seconds_per_step"] * result["peak_bytes"], 0);
  const double parameters = std::atof(described.c_str() + described.rfind("parameters: ") + 12);
  EXPECT_NEAR(result["state_bytes"] / parameters, 17, 1);  // four copies in f32, with buffers and padding
  EXPECT_GT(result["peak_resident_bytes"], result["peak_bytes"]);
  EXPECT_GT(result["seconds_to_first_step_end"], result["first_step_seconds"]);
}

TEST_F(Programs, DescribeCountsTheMemoryOfTheDeviceThatIsNamed) {
  const auto peak = [&](const std::string& device) {
    const std::string text = run("videogpt describe configs/videogpt/published.toml --precision bf16 " + device).out;
    return std::atof(text.c_str() + text.rfind("peak memory ") + 12);
  };
  EXPECT_LT(peak("--device cpu"), 0.9 * peak("--device cuda")) << "only the CPU remakes activations in bf16";
  EXPECT_EQ(peak(""), peak("--device cuda"));
}

TEST_F(Programs, BenchTimesTheSamplers) {
  run("videogpt bench configs/videogpt/tiny.toml --sampler --steps 0 --precision int8 sample.top_k=3 sample.top_p=0.9");
  EXPECT_EQ(run("videogpt bench configs/videogpt/tiny.toml --sampler --steps 0 --batch 2 --json")["tokens"], 2 * 256);
  for (const std::string model : {"vqvae", "dcae", "genmo"}) {
    const std::string command =
        concat(model, " bench configs/", model, "/tiny.toml --sampler --steps 0 --json --batch ");
    const double one = run(command + "1")["tokens"];
    EXPECT_GT(one, 0) << model;
    EXPECT_EQ(run(command + "3")["tokens"], 3 * one) << model;
  }
}

TEST_F(Programs, DivergenceStopsTheRunWithFiniteWeights) {
  const Result result = attempt(kVqvae + " --out @/run --steps 99 --lr 1e30 checkpoint.every=8 sample.every=0");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, ::testing::ContainsRegex("skipped step 2: .* Its samples: .*frames"));
  EXPECT_THAT(result.errors, ::testing::ContainsRegex(
                                 "the 32 updates up to step 33 .* the output of conv in encoder.ds_convs.1.conv"));
  for (const auto& [name, tensor] : io::read_safetensors(folder / "run/checkpoints/last/model.safetensors").tensors) {
    EXPECT_EQ(amin(isfinite(tensor)).item(), 1) << name;
  }
}

TEST_F(Programs, DebugSwitchesLookInsideAStep) {
  const Result result =
      attempt(kVqvae +
              " --out @/run --steps 2 --lr 1e30 sample.every=0 train.log_every=1 debug.check_finite=true "
              "debug.gradient_norms=true debug.activations=encoder.conv_last*,*to_kv");
  EXPECT_THAT(result.out,
              HasSubstr("step 2: the first value that is not finite is the output of conv in encoder.ds_convs.1.conv"));
  const Result first{0, text_of(folder / "run/metrics.jsonl")};
  EXPECT_GT(first["grad_norm/encoder.conv_last.conv"], 0);
  EXPECT_LT(first["grad_norm/encoder.conv_last.conv"], first["grad_norm"]);
  const StateDict activations = io::read_safetensors(folder / "run/activations/step-1.safetensors").tensors;
  EXPECT_EQ(activations.at("encoder.conv_last.conv").shape(), (Dims{4, 24, 4, 4, 4}));
  EXPECT_EQ(activations.size(), 1 + 2 * 3 * 2) << "keys and values, along three axes, in the encoder and the decoder";
  expect_refused(kVqvae + " --out @/other debug.activations=nothing", "matches no layer");
}

TEST_F(Programs, ParametersWithoutAGradientAreListedOnce) {
  const std::string out = run(kVqvae + " --out @/run --steps 3 model.num_residual_layers=0 train.use_wandb=true").out;
  EXPECT_THAT(out, HasSubstr("got no gradient: pos_embd.emb.d_0.weight"));
  EXPECT_EQ(out.find("got no gradient"), out.rfind("got no gradient"));
  EXPECT_THAT(out, HasSubstr("wandb sync"));
}

TEST_F(Programs, InitTakesOnlyTheWeights) {
  train_vqvae("model.num_hiddens=12");
  run("vqvae train --init @/vqvae --out @/new --steps 1 --lr 0 --batch 2 --device cpu");
  const auto last = [&](const char* name, const char* part) {
    return io::read_safetensors(folder / name / "checkpoints/last" / part).tensors;
  };
  const std::string key = "encoder.conv_last.conv.weight";
  EXPECT_EQ(relative_error(last("new", "model.safetensors").at(key), last("vqvae", "model.safetensors").at(key)), 0);
  EXPECT_EQ(last("new", "optimizer.safetensors").at(key + ".step").item(), 1);
}

TEST_F(Programs, WithoutOutRunsAreNumbered) {
  const fs::path home = fs::current_path();
  fs::copy("configs", folder / "configs", fs::copy_options::recursive);
  fs::current_path(folder);
  for (const char* more : {" --steps 1", " --steps 1", " --steps 2 --resume"}) run(kVqvae + more);
  fs::current_path(home);
  EXPECT_EQ(logged_steps("runs/vqvae/version_0"), (std::vector{1}));
  EXPECT_EQ(logged_steps("runs/vqvae/version_1"), (std::vector{1, 2}));
}

TEST_F(Programs, MistakesGetOneMessageAndStatus2) {
  io::write_file_atomically(folder / "typo.toml", "[model]\n\nnum_hidens = 3\n");
  io::write_file_atomically(folder / "broken.toml", "[model\n");
  train_vqvae();
  const std::string vqvae = kVqvae + " --out @/new ", prior = kPrior + " --out @/new ";
  for (const auto& [line, message] : std::initializer_list<std::pair<std::string, const char*>>{
           {"vqvae train @/typo.toml --out @/new", "typo.toml line 3). Did you mean model.num_hiddens?"},
           {"vqvae train @/broken.toml --out @/new", "not valid TOML"},
           {"vqvae train @/absent.toml --out @/new", "absent.toml"},
           {"vqvae trian", "expected train, eval"},
           {"vqvae train", "needs a configuration"},
           {"vqvae --cfg vae_big", "One of vae_res128_ds444"},
           {"vqvae train --cfg vae_res64_ds222 --out @/new", "Pass --data PATH"},
           {vqvae + "--bogus", "--bogus"},
           {vqvae + "train.lr=1", "Did you mean optimizer.lr?"},
           {vqvae + "--steps many", "train.steps must be a whole number, got \"many\" (--steps)"},
           {vqvae + "train.batch_size=0", "must be at least 1"},
           {vqvae + "--precision int8", "int8 is for sample and eval"},
           {vqvae + "--precision int4",
            "fp32, tf32, bf16, fp16, tf32_conv, fp8, fp8_all, int8, auto, default or pytorch"},
           {vqvae + "model.downsample=3,2,2", "three powers of two"},
           {vqvae + "model.downsample=2,2", "a list of 3"},
           {vqvae + "data.n_frames=7", "multiples of downsample"},
           {vqvae + "model.attn_n_heads=5", "multiple of attn_n_heads"},
           {vqvae + "model.num_hiddens=3e10", "out of memory"},
           {vqvae + "--data @/absent", "absent"},
           {vqvae + "machine.device=cuda:99", "cuda:99"},
           {kVqvae + " --out @/vqvae", "Add --resume"},
           {kVqvae + " --out @/vqvae --resume model.num_hiddens=12", "of another shape"},
           {"videogpt train configs/videogpt/small.toml --out @/new", "Pass --vqvae_ckpt"},
           {prior + "data.resolution=32", "data.resolution is 32"},
           {prior + "model.block=5", "blocks of 5"},
           {prior + "model.attn_dropout=0.1", "sparse attention has no attn_dropout"},
           {prior + "--n_cond_frames 3", "three powers of two"},
           {"videogpt eval @/vqvae", "is a checkpoint of kinema-vqvae"},
           {"vqvae eval @", "holds no checkpoint"},
           {"vqvae eval @/typo.toml", "typo.toml"},
           {"vqvae eval @/vqvae --dataset ucf101", "Pass --data $DATA_DIR/ucf101"},
           {"vqvae sample @/vqvae --out @/a.avi", "ends in .mp4, .gif, .png or .npy"},
           {"vqvae export @/vqvae", "needs --out"}}) {
    expect_refused(line, message);
  }
  EXPECT_FALSE(fs::exists(folder / "new")) << "a run that never began leaves nothing behind";

  const int other_run = open((folder / "vqvae").c_str(), O_RDONLY);
  ASSERT_EQ(flock(other_run, LOCK_EX), 0);
  expect_refused(kVqvae + " --out @/vqvae --resume", "another run is using");
  close(other_run);
  io::write_file_atomically(folder / "vqvae/checkpoints/last/state.toml",
                            "[checkpoint]\nformat = 99\nnovelty = 1\n# crc32 eee5b7dc\n");
  expect_refused("vqvae eval @/vqvae", "Use a newer Kinema");
}

TEST(StridedMask, HasThePublishedPattern) {
  const BlockMask mask = videogpt::strided_mask({8, 32, 32, 1}, 32, 4, Device::cpu());
  EXPECT_EQ(mask.allowed_blocks, 2166);
  EXPECT_EQ(sum(mask.allowed[70] * arange(256)).item(), 6 + 38 + 66 + 67 + 68 + 69 + 70);
  EXPECT_EQ(videogpt::strided_mask({4, 32, 32, 1}, 32, 4, Device::cpu()).allowed_blocks, 822);
}

TEST(SiblingPrior, HasTheAuthorsHeadSizesAndFirstWeights) {
  constexpr auto kSibling = videogpt::Variant::sibling;
  const nn::Weights frozen({.device = Device::cpu(), .frozen = true}), weights({Device::cpu()});
  const videogpt::Vqvae vqvae(frozen.root(), {.variant = kSibling, .num_hiddens = 7, .num_residual_layers = 1});
  const videogpt::Prior prior(weights.root(),
                              {.variant = kSibling,
                               .out_features = 192,
                               .n_head = 5,
                               .n_layer = 2,
                               .n_cond_frames = 1,
                               .frame_encoder = {.resnet_depth = 18, .resnet_dim = 24, .width_multiplier = 0.0625}},
                              vqvae);
  EXPECT_EQ(frozen.state_dict().at("encoder.res_stack.0.block.8.attn_t.w_qs.weight").shape(), (Dims{6, 7}));
  const Tensor out = weights.state_dict().at("attn_stack.attn_nets.0.enc_attn.fc.weight");
  EXPECT_EQ(out.shape(), (Dims{192, 20}));
  EXPECT_NEAR(mean(out * out).item() * 192 * 2, 1, 0.1);
}

TEST(TransitionCounts, GiveTheSmoothedLikelihood) {
  videogpt::TransitionCounts counts(1, 2);
  counts.add(from_vector<int64_t>({0, 0, 1}).reshape({1, 3, 1, 1, 1}));
  // Frequencies are 3/5 and 2/5. The contexts are: first frame, then code 0 twice.
  EXPECT_NEAR(counts.loss_on(counts, 1), -std::log((1 + 0.6) / 2 * (1 + 0.6) / 3 * (1 + 0.4) / 3) / 3, 1e-12);
}

TEST(TransitionCounts, AreSmoothedAsSuitsTheCodesThatTune) {
  const auto strength_for = [](const std::vector<int64_t>& tuning) {
    videogpt::TransitionCounts counts(1, 2);
    counts.add(from_vector<int64_t>({0, 1, 0, 1}).reshape({1, 4, 1, 1, 1}));
    if (!tuning.empty()) counts.add(from_vector(tuning).reshape({1, 4, 1, 1, 1}), /*tune=*/true);
    return counts.tuned_strength();
  };
  EXPECT_EQ(strength_for({0, 1, 0, 1}), 0x1p-4);
  EXPECT_EQ(strength_for({1, 1, 1, 1}), 0x1p20);
  EXPECT_EQ(strength_for({}), 1);
}

}  // namespace
}  // namespace kinema::testing
