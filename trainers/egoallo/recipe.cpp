#include "trainers/egoallo/recipe.h"

#include <algorithm>

#include "data/hdf5.h"
#include "data/motion/generated_walks.h"
#include "data/video.h"
#include "engine/core/random.h"
#include "engine/ops/finite.h"
#include "engine/ops/index.h"
#include "kernels/backend/backend.h"
#include "models/egoallo/guidance.h"
#include "models/geometry/tensors.h"
#include "trainers/core/log.h"
#include "trainers/core/loop.h"
#include "trainers/core/output_names.h"
#include "trainers/core/prerequisites.h"
#include "trainers/egoallo/authors_files.h"
#include "trainers/egoallo/config.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using namespace geometry;
using Strategy = data::WindowOptions::Strategy;

/// Where the authors' scripts look, from their repository's root.
constexpr const char* kUsualBody = "data/smplh/neutral/model.npz";
constexpr const char* kUsualConversion = "data/smplh_gender_conversion";

/// How far a body model puts the eyes from where a clip has them, in metres. Any other than the clip's own is well off.
double misfit(const data::MotionClip& clip, const BodyModel& body) {
  const Skeleton skeleton = body.skeleton(clip.read("betas").to_vector<double>());
  const auto joints =
      skeleton.pose(unpack<Pose>(clip.read("T_world_root")[0])[0], unpack<Quat>(clip.read("body_quats")[0]));
  return norm(skeleton.cpf(joints).position - unpack<Pose>(clip.read("T_world_cpf")[0])[0].position);
}

constexpr double kLargestMisfit = 1e-3;

}  // namespace

Motion true_motion(const StateDict& arrays, const BodyModel& body) {
  const Skeleton skeleton = body.skeleton(arrays.at("betas")[0].to_vector<double>());
  const std::vector<Quat> rotations = unpack<Quat>(arrays.at("body_quats"));
  Motion motion;
  for (const Pose& root : unpack<Pose>(arrays.at("T_world_root")))
    motion.push_back(skeleton.pose(
        root, std::span(rotations).subspan(motion.size() * egoallo::kBodyRotations, egoallo::kBodyRotations)));
  return motion;
}

EgoAlloRecipe::EgoAlloRecipe() : Recipe("egoallo"), config(std::make_unique<EgoAlloConfig>()) {
  config->declare(settings);
  format = egoallo_format(*this);
  functions["sample"] = {{{"head", Function::Input::host}},
                         [this](const StateDict& in) { return sample_under(in.at("head")); }};
  loop.lr = loop.weight_decay = 1e-4;
  loop.schedule.warmup_steps = 1000;
  loop.schedule.warms_from_zero = true;
  loop.batch_size = 256;
  loop.drop_last = true;
  loop.steps = 3'000'000;
  loop.log_every = 20;
  loop.checkpoint_every = loop.eval_every = 5000;
  loop.retention.every = loop.sample_every = 100'000;
}

EgoAlloRecipe::~EgoAlloRecipe() = default;

void EgoAlloRecipe::build(const Setup& setup) {
  networks.emplace("model", nn::Weights({setup.device, loop.seed}));
  denoiser_.emplace(model().root(), config->model);
  loss_.emplace(config->loss, setup.device);
  config->sampler.check();
  config->splits.scores = !setup.trains;

  // A checkpoint's list is that of its own data.
  if (settings.is_given("data.path") && !settings.is_given("data.files") && !fs::is_directory(config->data_path) &&
      fs::exists(data::default_file_list(config->data_path)))
    config->data_files.clear();
  // So are its held-out clips.
  if (setup.checkpoint != nullptr && settings.is_given("data.path") && !settings.is_given("data.held_out") &&
      !config->splits.held_out.empty() &&
      std::ranges::all_of(config->splits.held_out, [find = data::NameIndex(motion().names())](
                                                       const std::string& pattern) { return find(pattern).empty(); }))
    config->splits.held_out.clear();
  if (!setup.trains) return;
  if (setup.checkpoint != nullptr && setup.checkpoint->step > 0 && setup.checkpoint->part("optimizer").empty())
    note(concat("warning: there is no optimizer.bin beside ", setup.checkpoint->source, ", so Adam starts afresh"));
  if (!setup.is_fed) settle_training();
}

/// What follows from the data goes into the settings, so that the run's checkpoints remember it.
void EgoAlloRecipe::settle_training() {
  const data::MotionSet trained = clips_in(data::Split::train);
  const auto first = std::ranges::find_if(trained.clips, [](const data::MotionClip& clip) { return clip.frames > 0; });
  config->generic_body = first != trained.clips.end() && misfit(*first, generic_body()) < kLargestMisfit;

  const data::MotionSet held_out = motion().only(holdout.partition()->of(validation_split()));
  const bool validates =
      std::ranges::any_of(held_out.clips, [&](const auto& clip) { return clip.frames >= config->windows.length; });
  if (!validates && (loop.eval_every > 0 || loop.sample_every > 0)) {
    note(concat("warning: ", motion().source,
                " has no held-out clip as long as a window, so there will be no validation or pictures. See "
                "data.test_splits and data.held_out"));
    loop.eval_every = loop.sample_every = 0;
  }
  if (loop.sample_every > 0 && !has_body()) {
    note("no pictures will be made, since there is no body.path");
    loop.sample_every = 0;
  }
  if (loop.sample_every > 0) body_of(held_out);
}

std::vector<Prerequisite> EgoAlloRecipe::prerequisites() {
  const bool is_named = !config->body_path.empty();
  if (!is_named && (config->generic_body || (config->generate && config->data_path.empty()))) return {};
  return {{.purpose = "SMPL-H, for pictures and scores on AMASS",
           .files = {by_hand(is_named ? config->body_path : kUsualBody,
                             "the extended SMPL+H model of mano.is.tue.mpg.de, after registering")},
           .load = [this] { body(); },
           .optional = !is_named}};
}

bool EgoAlloRecipe::has_body() const {
  return !config->body_path.empty() || config->generic_body || fs::exists(kUsualBody);
}

const BodyModel& EgoAlloRecipe::body() {
  require(has_body(),
          "placing a body needs SMPL-H: give --smplh-npz-path neutral/model.npz. For a model that was trained on BVH "
          "files without it, set body.generic=true");
  require(config->body_path.empty() || !config->generic_body, config->body_path,
          " is the wrong body model: this run's betas are the generic body's. Leave it out, or set body.generic=false");
  if (config->generic_body) return generic_body();
  if (!smplh_)
    smplh_ = data::read_smplh(config->body_path.empty() ? kUsualBody : config->body_path, config->eye_vertices);
  return *smplh_;
}

const BodyModel& EgoAlloRecipe::body_of(const data::MotionSet& clips) {
  for (const data::MotionClip& clip : clips.clips) {
    const double distance = clip.frames > 0 ? misfit(clip, body()) : 0;
    require(distance < kLargestMisfit, body().name, " is the wrong body model for ", clips.source,
            ": it puts the eyes of ", clip.name, " ", std::lround(1000 * distance),
            " mm from where the file has them. Give the one that the file was prepared with");
  }
  return body();
}

void EgoAlloRecipe::prepare_clips(const fs::path& source,
                                  const std::function<void(const std::string&, const StateDict&)>& take) {
  data::PrepareOptions options = config->prepare;
  if (options.gender_conversion.empty()) {
    const fs::path beside_body =
        (config->body_path / "../../.." / fs::path(kUsualConversion).filename()).lexically_normal();
    options.gender_conversion = !config->body_path.empty() && fs::exists(beside_body) ? beside_body : kUsualConversion;
  }
  const data::Progress bar = progress_bar(0);
  const auto progress = [&](size_t done, size_t files) {
    bar("prepared {} files", static_cast<int64_t>(done), static_cast<int64_t>(files));
  };
  data::prepare_motion(source, config->body_path.empty() ? generic_body() : body(), options, {take, note, progress});
}

void EgoAlloRecipe::prepare(const fs::path& source, const fs::path& out) {
  require(!out.empty(), "prepare needs --out FILE.hdf5");
  require_file_name(out, {".hdf5", ".h5", ".hdf"});
  const fs::path list = config->data_files.empty() ? data::default_file_list(out) : config->data_files;
  io::expect_output(list);
  if (loop.threads > 0) kernels::set_cpu_threads(static_cast<int>(loop.threads));
  std::string names;
  int64_t clips = 0, frames = 0;
  data::write_hdf5(out, [&](const data::Hdf5Sink& add) {
    prepare_clips(source, [&](const std::string& clip, const StateDict& arrays) {
      for (const auto& [array, values] : arrays) add(concat(clip, '/', array), values);
      names += concat(clips++ > 0 ? "\n" : "", clip);
      frames += arrays.at("T_world_root").size(0);
    });
    io::write_file_atomically(list, names);
  });
  note(concat("wrote ", clips, " clips of ", frames, " frames in all to ", out, ", and their list to ", list));
}

const data::MotionSet& EgoAlloRecipe::motion() {
  if (!motion_) motion_ = std::make_unique<data::MotionSet>(read_motion());
  return *motion_;
}

data::MotionSet EgoAlloRecipe::read_motion() {
  const fs::path& path = config->data_path;
  if (path.empty()) {
    require(config->generate,
            "no data was given. Pass --data with an HDF5 file from `prepare`, or a folder of BVH files");
    return data::generated_walks();
  }
  if (!fs::is_directory(path) && data::extension_of(path) != ".bvh")
    return data::open_motion_hdf5(path,
                                  config->data_files.empty() ? data::default_file_list(path) : config->data_files);
  data::MotionSet set{path};
  prepare_clips(path, [&](const std::string& clip, const StateDict& arrays) { set.add(clip, arrays); });
  return set;
}

data::Items EgoAlloRecipe::items() {
  // Clips that `eval` can score are held out, if training keeps one too.
  const int64_t scored = std::max(config->scored_frames, config->windows.length);
  data::Items items = data::items_of(motion(), config->splits, scored);
  std::set<std::string> recordings;
  for (const std::string& name : items.names) {
    if (items.is_long_enough(name)) recordings.insert(items.recording_of(name));
  }
  if (recordings.size() < 2) items = data::items_of(motion(), config->splits, config->windows.length);
  // A run that looks at no held-out clip may as well train on all.
  if (config->splits.scores || (loop.eval_every == 0 && loop.sample_every == 0))
    items.may_hold_out = [](const std::string&) { return false; };
  return items;
}

data::MotionSet EgoAlloRecipe::clips_in(data::Split split) {
  if (split == data::Split::all) {
    data::Items other = items();
    if (!other.patterns.empty()) other.own.test = other.matching();
    return data::clips_of(motion(), config->splits, holdout.of_other_data(other), split);
  }
  return data::clips_of(motion(), config->splits,
                        holdout.partition() != nullptr ? *holdout.partition() : holdout.settle(items()), split);
}

std::shared_ptr<const data::Dataset> EgoAlloRecipe::dataset(data::Split split) {
  if (windows_.contains(split)) return windows_[split];
  data::WindowOptions options = config->windows;
  if (split != data::Split::train) options.strategy = Strategy::deterministic;
  options.arrays = {"T_world_cpf", "T_cpf_tm1_cpf_t", "betas", "body_quats", "contacts"};
  if (config->model.include_hands) options.arrays.emplace_back("hand_quats");
  if (config->model.include_hand_positions_cond) options.arrays.emplace_back("joints_wrt_cpf");
  if (options.strategy == Strategy::random_variable_len) options.arrays.emplace_back("mask");
  const auto windows = std::make_shared<data::MotionWindows>(clips_in(split), options);
  return windows_[split] = windows;
}

StateDict EgoAlloRecipe::random_batch(int64_t size) const {
  StateDict batch;
  const auto add = [&](const char* array, Dims shape) {
    shape.insert(0, config->windows.length);
    shape.insert(0, size);
    batch.set(array, random_normal(array, shape));
  };
  add("T_world_cpf", {7});
  add("T_cpf_tm1_cpf_t", {7});
  add("betas", {egoallo::kBetas});
  add("body_quats", {egoallo::kBodyRotations, 4});
  add("hand_quats", {egoallo::kHandRotations, 4});
  add("contacts", {egoallo::kBodyRotations});
  add("joints_wrt_cpf", {egoallo::kBodyRotations, 3});
  if (config->windows.strategy == Strategy::random_variable_len)
    batch.set("mask", ones({size, config->windows.length}, DType::boolean, model().device()));
  return batch;
}

StateDict EgoAlloRecipe::counts_of(const StateDict& batch) const {
  return egoallo::Loss::counts(batch, config->model.include_hands);
}

int64_t EgoAlloRecipe::generate_like(const StateDict& batch) {
  const Tensor poses = batch.at("T_world_cpf").to(Device::cpu());
  Paths paths;
  for (int64_t i = 0; i < poses.size(0); ++i) {
    std::vector<Pose>& path = paths.emplace_back(unpack<Pose>(cat({poses[i].narrow(0, 0, 1), poses[i]}, 0)));
    for (Pose& pose : path) pose.rotation = normalized(pose.rotation);
  }
  config->generic_body = config->body_path.empty();  // guidance needs some body
  return generate(paths, 0).select(2, 0).numel();
}

Tensor EgoAlloRecipe::generate(const Paths& paths, double floor_z) {
  std::optional<egoallo::Guidance> guide;
  if (config->guidance != EgoAlloConfig::Guidance::off && (config->guidance_inner || config->guidance_post))
    guide.emplace(paths, body(), model().device());
  egoallo::SamplerConfig sampler = config->sampler;
  sampler.floor_z = floor_z;
  const Tensor state = egoallo::sample(denoiser(), paths, sampler, [&](const Tensor& estimate) {
    if (guide && config->guidance_inner) (*guide)(estimate, egoallo::kInnerIterations);
  });
  if (guide && config->guidance_post) (*guide)(state, egoallo::kPostIterations);
  return require_finite<NotFinite>(state.to(Device::cpu()), "the sample");
}

}  // namespace kinema::trainers
