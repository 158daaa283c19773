#include "trainers/vpp/recipe.h"

#include "data/generated_calvin.h"
#include "engine/core/random.h"
#include "engine/io/checksum.h"
#include "engine/io/file.h"
#include "engine/ops/finite.h"
#include "engine/ops/ops.h"
#include "trainers/core/evaluate.h"
#include "trainers/core/log.h"
#include "trainers/core/prerequisites.h"
#include "trainers/core/provenance.h"
#include "trainers/core/run_folder.h"
#include "trainers/vpp/authors_files.h"
#include "trainers/vpp/instructions.h"
#include "trainers/vpp/windows.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using Type = VppConfig::Pretrained::Type;

constexpr const char *kVideoModel = "yjguo/svd-robot-calvin-ft", *kClip = "openai/clip-vit-base-patch32";

/// Takes a size from the frozen networks, where the settings left it open.
void settle(int64_t& size, const char* key, int64_t given) {
  require(size == 0 || size == given, key, " is ", size, ", but the frozen networks give ", given,
          ". Use those that the policy was trained with, and the same extract_layer_idx and use_all_layer");
  size = given;
}

/// [count, 3, size, size]
Tensor prepared(const Tensor& given, const data::ImageTransform& transform, const std::string& name, int64_t count) {
  require(given.defined(), "the observation has no image from the camera ", name);
  const Dims shape{count, 3, transform.size, transform.size},
      last = given.shape().slice(std::max(given.rank() - 3, 0), given.rank());
  const bool is_raw = given.dtype() == DType::u8 && last.size() == 3 && last[2] == 3 && last.product() > 0;
  require(
      (is_raw || (is_floating(given.dtype()) && last == shape.slice(1, 4))) && given.numel() == count * last.product(),
      name, ": expected an image for each of ", count, " instructions, as u8[height, width, 3] or floats ",
      shape.slice(1, 4), ", got ", given);
  if (!is_raw) return given.reshape(shape).to(DType::f32);
  const Tensor pixels = given.to(Device::cpu()).reshape({count, last[0], last[1], 3});
  std::vector<Tensor> images;
  for (int64_t i = 0; i < count; ++i) images.push_back(transform(data::letterboxed(pixels[i])));
  return stack(images, 0);
}

/// The rows that `read` gives for the frames of a few thousand evenly spaced windows.
Tensor some_rows(const data::CalvinSplit& split, Tensor (data::CalvinSplit::*read)(int64_t) const) {
  std::vector<Tensor> parts;
  for (int64_t i = 0; i < split.size(); i += ceil_div(split.size(), 4096)) {
    const Tensor part = (split.*read)(split.window(i).frame);
    parts.push_back(part.reshape({-1, part.size(-1)}));
  }
  return cat(parts, 0);
}

/// The magnitude that actions reach in a few windows.
double largest_action(const data::CalvinSplit& split) {
  double largest = 0;
  for (int64_t i = 0; i < split.size(); i += ceil_div(split.size(), 256)) {
    try {
      largest = std::max(largest, amax(abs(split.actions(split.window(i).frame))).item());
    } catch (const InputError&) {  // the loader names a damaged frame if training comes to it
    }
  }
  return largest;
}

}  // namespace

VppRecipe::VppRecipe()
    : Recipe("vpp"), config(std::make_unique<VppConfig>()), tokenizer_(std::make_unique<data::ClipTokenizer>()) {
  config->declare(settings);
  format = vpp_format(*this);
  const auto plan_one = [this](const StateDict& in) {
    require(in.at("instruction").dtype() == DType::u8, "the instruction must be UTF-8 as u8, got ",
            in.at("instruction"));
    return StateDict{
        {"actions", plan_for_control(batch_of(in, {std::string(io::HostBytes(in.at("instruction")))}))[0]}};
  };
  functions["plan"] = {.inputs = {{"instruction", Function::Input::host}}, .run = plan_one, .takes_others = true};
  loop.ranked_by = "action_mse";
  loop.seed = 242;
  loop.batch_size = 28;
  loop.steps = 1'000'000'000;
  loop.epochs = 50;
  loop.log_every = 50;
  loop.eval_every = loop.sample_every = loop.steps;
  loop.eval_each_epoch = true;
  loop.lr = 1e-4;
  loop.betas = {0.9, 0.9};
  loop.weight_decay = 0.05;
  loop.max_norm = 0;
  loop.ema_decay = 0.9999;
}

VppRecipe::~VppRecipe() = default;

int64_t VppRecipe::multistep() const {
  return config->multistep > 0 ? config->multistep : config->planner.actions.action_seq_len;
}

void VppRecipe::check_settings() const {
  require(!config->calvin.cameras.empty(), "data.cameras names no camera");
  const auto ordered = [](const char* table, double low, double high) {
    require(low < high, "the lowest noise level of [", table, "] (", low, ") must be below its sigma_max (", high, ")");
  };
  ordered("loss", config->planner.edm.sigma_min, config->planner.edm.sigma_max);
  ordered("sampling", std::max(config->sampler.sigma_min, config->rollout_sigma_min), config->sampler.sigma_max);
  require(multistep() <= config->planner.actions.action_seq_len, "sampling.multistep (", multistep(),
          ") cannot exceed the length of a plan, model.action_seq_len (", config->planner.actions.action_seq_len, ")");
  require(
      config->lr_schedule != VppConfig::LrSchedule::tri_stage ||
          (loop.schedule.shape == optim::Schedule::Shape::constant && loop.schedule.warmup_steps == 0),
      "schedule.shape and schedule.warmup_steps have no effect on tri_stage; set schedule.lr_schedule = \"constant\"");
}

void VppRecipe::build(const Setup& setup) {
  setup_ = setup;
  setup_.checkpoint = nullptr;  // it will not outlive this call
  check_settings();
  if (config->peak_lr > 0 && loop.lr > 0) config->tri_stage.peak = config->peak_lr / loop.lr;
  if (config->lr_schedule == VppConfig::LrSchedule::tri_stage) loop.schedule.custom = config->tri_stage;
  config->calvin.actions = config->planner.actions.action_seq_len;
  if (setup.trains && needs_frozen_ && !recordings) data_root();  // quicker to find fault with than the video model
  if (setup.trains || setup.synthetic || config->planner.former.condition_dim == 0 ||
      config->planner.actions.goal_dim == 0)
    load_frozen();
  networks.emplace("model", nn::Weights({setup.device, loop.seed}));
  planner_.emplace(model().root(), config->planner);
  is_new_run_ = setup.trains && (setup.checkpoint == nullptr || setup.checkpoint->step == 0);
  if (!is_new_run_) make_normalizers();
}

void VppRecipe::make_normalizers() {
  const auto make = [&](const vpp::Statistics& own, const char* name, int64_t width, double spread) {
    require(own.deviation.size() == own.mean.size() && (own.mean.empty() || std::ssize(own.mean) == width),
            "statistics.", name, "_mean and statistics.", name, "_std must each have model.", name, "_dim (", width,
            ") numbers, or none");
    return vpp::Normalizer(own, spread, setup_.device);
  };
  const vpp::Planner::Config& c = config->planner;
  actions_ = make(config->action_statistics, "action", c.actions.action_dim, c.edm.sigma_data);
  states_ = make(config->state_statistics, "state", c.state_dim, 1);
}

/// Those that the user gave stay. So do those of the starting weights, which were trained in them, unless they do not
/// suit the data: it is then another robot's.
void VppRecipe::measure_statistics(const data::CalvinSplit& split) {
  using Split = data::CalvinSplit;
  vpp::Statistics &actions = config->action_statistics, &states = config->state_statistics;
  const auto measure = [&](auto read) {
    return vpp::Statistics::of(require_finite(some_rows(split, read), split.source()));
  };
  if (states.mean.empty() || !settings.is_given("statistics.state_mean")) {
    const vpp::Statistics own = config->planner.state_dim > 0 ? measure(&Split::state) : vpp::Statistics();
    if (!states.suit(own)) states = own;
  }
  if (!actions.mean.empty() && settings.is_given("statistics.action_mean")) return;

  const double largest = largest_action(split);
  if (setup_.checkpoint != nullptr && !settings.is_given("data.normalize")) {
    if (actions.mean.empty() ? largest <= 1 : actions.suit(measure(&Split::actions))) return;
    note("the starting weights' units of action do not suit this data");
  }
  const bool is_scaled = largest >= 0.5 && largest <= 1;
  actions =
      config->normalize.value_or(!is_scaled || !actions.mean.empty()) ? measure(&Split::actions) : vpp::Statistics();
  if (!actions.mean.empty()) {
    note("actions are standardised, by the statistics in config.toml");
  } else if (!is_scaled) {
    note(concat("warning: actions reach ", largest, ", and the noise levels are meant for 1. Set data.normalize=true"));
  }
}

StateDict VppRecipe::embed(const std::string& instruction) const {
  return instructions()(instructions().tokenise(*tokenizer_, instruction));
}

std::vector<Prerequisite> VppRecipe::prerequisites() {
  const VppConfig::Pretrained& given = config->pretrained;
  std::vector<Prerequisite::File> files;
  if (!given.video_model.empty() || !given.random)
    files.push_back(from_hub(given.video_model, kVideoModel, "--video_model_path"));
  if (!given.text_encoder.empty() || (!given.random && (given.checkpoint.empty() || given.vocabulary.empty())))
    files.push_back(from_hub(given.text_encoder, kClip, "--text_encoder_path"));
  for (const auto& [file, what] :
       {std::pair(given.goal_encoder, "OpenAI's ViT-B-32.pt"),
        {given.checkpoint, "a checkpoint of the authors'"},
        {given.vocabulary, "in github.com/openai/CLIP, as clip/bpe_simple_vocab_16e6.txt.gz"}}) {
    if (!file.empty()) files.push_back(by_hand(file, what));
  }
  if (files.empty()) return {};
  return {{"the video model and CLIP", files, [this] { build({.device = Device::meta(), .synthetic = true}); }}};
}

void VppRecipe::load_frozen() {
  if (foresight_ || !needs_frozen_) return;
  const VppConfig::Pretrained& files = config->pretrained;
  const bool may_make_up = files.random || setup_.synthetic;
  FrozenSources sources = open_pretrained(*config, settings);
  require(may_make_up || sources.unet, "no video model was given. Download ", kVideoModel,
          " from Hugging Face, and pass its folder as --video_model_path");
  const fs::path& vocabulary = files.vocabulary.empty() ? files.text_encoder : files.vocabulary;
  require(may_make_up || (sources.context && !vocabulary.empty()), "CLIP was not given. Download ", kClip,
          " from Hugging Face, and pass its folder as --text_encoder_path");
  if (!vocabulary.empty()) *tokenizer_ = data::ClipTokenizer(vocabulary);
  if (setup_.trains && !(sources.unet && sources.context))
    note("warning: frozen networks without a file have random weights (pretrained.random)");
  sources.make_up_the_rest();

  require(config->unet.latent_side() % 8 == 0, "a third of unet.sample_size (", config->unet.sample_size,
          ") is the side of the latents, and must be a multiple of 8");
  const int64_t side = config->unet.latent_side() * config->vae.stride();
  require(config->calvin.transform.size == side, "transforms.size is ", config->calvin.transform.size,
          ", but this video model takes images of ", side, " pixels a side");
  adopt_frozen(sources, setup_.device);
  if (setup_.synthetic) return;
  for (const auto& [network, file] : sources.files) {
    const std::string digest = tie_frozen(network, file.weights, file.path.empty() ? "pretrained.random" : file.path);
    if (network == "vae") encoder_identity_ = digest;
  }
  for (const Assignment& a : settings.values()) {
    if (a.key.starts_with("vae.") || a.key.starts_with("transforms.") || a.key == "pretrained.precision" ||
        a.key == "data.cameras")
      encoder_identity_ += to_toml(a.value);
  }
}

// The latents of one fixed image show every setting, library and choice of kernel that changes a bit.
std::string VppRecipe::probe_encoder() const {
  const RandomScope draws(0, 0, setup_.device);
  return concat(kCommit, " on ", device_name(setup_.device), ", ",
                io::digest(io::HostBytes(foresight_->encode(random_batch(1).at("images")))));
}

void VppRecipe::adopt_frozen(const FrozenSources& sources, Device device) {
  require(config->unet.cross_attention_dim == 2 * config->context.width, "the video model reads a context of width ",
          config->unet.cross_attention_dim, ", which must be twice the text encoder's ", config->context.width);
  settle(config->planner.former.condition_dim, "model.condition_dim", config->unet.feature_channels());
  settle(config->planner.actions.goal_dim, "model.goal_dim", config->goal.projected);
  Type& type = config->pretrained.precision;
  const Precision training = loop.precision_on(device);
  if (type == Type::automatic)
    type = has_fp8(training) ? Type::fp8 : training == Precision::bf16 ? Type::bf16 : Type::fp16;

  instructions_ = std::make_unique<InstructionEncoder>(*config, sources, device);
  foresight_ = make_foresight(*config, sources, device,
                              type == Type::fp32   ? Precision::fp32
                              : type == Type::bf16 ? Precision::bf16
                              : type == Type::fp16 ? Precision::fp16
                              : has_fp8(training)  ? training
                                                   : Precision::fp8);
  release_cached_memory(device);
}

fs::path VppRecipe::data_root() {
  if (config->data_path.empty()) {
    require(config->generate,
            "no data was given. Pass CALVIN's folder, such as task_ABC_D, as --data or --root_data_dir");
    return setup_.folder / "data";
  }
  require(fs::is_directory(config->data_path), "data.path: there is no folder ", config->data_path);
  return config->data_path;
}

fs::path VppRecipe::folder_of(data::Split split) {
  const fs::path root = data_root();
  if (config->data_path.empty() && splits_.empty()) {
    generate_data(setup_.folder, [](const fs::path& own) {
      if (!fs::exists(own / "validation/lang_annotations/auto_lang_ann.npy"))
        data::write_generated_calvin(own);  // its last file
    });
  }
  data::Items items{.source = config->data_path, .may_hold_out = [](const std::string&) { return false; }};
  for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(root), {})) {
    const std::string folder = entry.filename() / "";
    const std::optional<data::Split> role = fs::is_directory(entry) ? data::split_in_name(folder) : std::nullopt;
    if (!role) continue;
    items.names.push_back(folder);
    (role == data::Split::train  ? items.own.train
     : role == data::Split::test ? items.own.test
                                 : items.own.validation)
        .push_back(folder);
  }
  items.format_1_split = [] { return data::Partition{{"training/"}, {}, {"validation/"}}; };
  if (split == data::Split::all && items.own.held_out().empty()) return root;
  const data::Names& folders = (split == data::Split::all ? items.own : holdout.settle(items)).of(split);
  // The last is CALVIN's own name, if there are several.
  return root / (!folders.empty()              ? fs::path(folders.back()).parent_path()
                 : split == data::Split::train ? "training"
                                               : "validation");
}

data::CalvinSplit VppRecipe::open(data::Split split) {
  if (recordings) return {recordings(split), config->calvin};
  return {folder_of(split), config->calvin};
}

void VppRecipe::settle_by_length() {
  // An average that forgets more slowly would still hold a part of the first, random weights at the end.
  if (is_new_run_ ? !settings.is_given("ema.decay") : !settings.is_set("ema.decay"))
    loop.ema_decay = std::min(loop.ema_decay, 1 - 10.0 / static_cast<double>(std::max<int64_t>(loop.last_step(), 20)));
  if (config->lr_schedule == VppConfig::LrSchedule::tri_stage && loop.last_step() > loop.full_schedule().total_steps)
    note(concat(
        "warning: the run lasts ", loop.last_step(),
        " steps, and the learning rate is at its floor from schedule.total_steps = ", loop.schedule.total_steps));
}

std::shared_ptr<const Windows> VppRecipe::windows(data::Split split) {
  if (splits_.contains(split)) return splits_[split];
  const bool trains = split == data::Split::train;
  data::CalvinSplit demonstrations = open(split);
  load_frozen();

  const int64_t side = config->unet.latent_side();
  Windows::Options options{
      .augment = trains && config->calvin.transform.pad > 0,
      .has_state = config->planner.state_dim > 0,
      .latent_shape = {std::ssize(config->calvin.cameras), config->vae.latent_channels, side, side},
      .latent_type = dtype_of(foresight_->precision)};
  if (config->cache_latents && !options.augment && !recordings) {
    if (cache_ == nullptr) {
      cache_ = std::make_shared<data::DiskCache>(loop.disk_cache());
      encoder_identity_ += probe_encoder();
    }
    options.cache = cache_;
    options.encoder = encoder_identity_;
  }
  const auto opened = std::make_shared<Windows>(
      std::move(demonstrations), config->calvin.transform, [&](const std::string& text) { return embed(text); },
      options);

  const data::CalvinSplit& calvin = opened->split();
  const int64_t action_dim = calvin.actions(calvin.window(0).frame).size(1);
  require(action_dim == config->planner.actions.action_dim, calvin.file_of(calvin.window(0).frame), " has actions of ",
          action_dim, " numbers, but model.action_dim is ", config->planner.actions.action_dim);
  const int64_t state_dim = options.has_state ? calvin.state(calvin.window(0).frame).numel() : 0;
  require(state_dim == config->planner.state_dim, calvin.file_of(calvin.window(0).frame), " has a state of ", state_dim,
          " numbers, but model.state_dim is ", config->planner.state_dim);
  if (trains && is_new_run_) {
    measure_statistics(calvin);
    make_normalizers();
  }
  if (trains) {
    loop.train_samples = opened->size();
    settle_by_length();
  }
  return splits_[split] = opened;
}

std::shared_ptr<const data::Dataset> VppRecipe::dataset(data::Split split) { return windows(split); }

StateDict VppRecipe::random_batch(int64_t size) const {
  const int64_t side = config->calvin.transform.size;
  const vpp::ActionConfig& c = config->planner.actions;
  StateDict batch{
      {"images",
       (2 * random_uniform("images", {size, std::ssize(config->calvin.cameras), side, side, 3}) - 1).movedim(-1, 2)},
      {"context", random_normal("context", {size, config->max_length, config->unet.cross_attention_dim})},
      {"goal", random_normal("goal", {size, 1, c.goal_dim})},
      {"actions", 2 * random_uniform("actions", {size, c.action_seq_len, c.action_dim}) - 1}};
  if (config->planner.state_dim > 0) batch.set("state", random_normal("state", {size, config->planner.state_dim}));
  return batch;
}

StateDict VppRecipe::to_device(const StateDict& batch) const {
  if (!batch.contains("cache_key")) return Recipe::to_device(batch);
  const Device device = model().device();
  StateDict moved;
  for (const auto& [name, tensor] : batch) {
    if (name != "images" && name != "cache_key") moved.set(name, tensor);
  }
  moved = Recipe::to_device(moved);
  const Tensor& latents = moved.at("latents");
  for (int64_t i = 0; i < latents.size(0); ++i) {
    const std::string key(io::HostBytes(batch.at("cache_key")[i]));
    if (key[0] == '\0') continue;
    latents[i].copy_(foresight_->encode(batch.at("images").narrow(0, i, 1).to(device))[0]);
    cache_->store(key, std::as_bytes(std::span<const char>(std::string_view(io::HostBytes(latents[i])))));
  }
  return moved;
}

Tensor VppRecipe::memory(const StateDict& batch) const {
  const Tensor state = config->planner.state_dim > 0 ? states_(batch.at("state")) : Tensor();
  if (batch.contains("features")) return planner().memory(batch.at("features"), batch.at("goal"), state);
  const Tensor latents =
      batch.contains("latents") ? batch.at("latents") : foresight_.value().encode(batch.at("images"));
  return planner().memory(foresight_.value().features(latents, batch.at("context")), batch.at("goal"), state);
}

StateDict VppRecipe::forward(const StateDict& batch) const {
  const Tensor seen = memory(batch), actions = batch.at("actions");
  const auto [loss, sigma, prediction] = planner().loss(seen, actions_(actions));
  StateDict results{{"loss", loss}, {"sigma", sigma}, {"prediction", prediction}};
  if (!model().training()) {
    results.set("actions", actions_.inverse(planner().plan(seen, config->sampler)));
    results.set("action_mse", mse_loss(results.at("actions"), actions));
  }
  return results;
}

Tensor VppRecipe::unchecked_plan(const StateDict& batch) const {
  diffusion::Solver sampler = config->sampler;
  sampler.sigma_min = config->rollout_sigma_min;
  return actions_.inverse(planner().plan(memory(batch), sampler));
}

Tensor VppRecipe::plan_for_control(const StateDict& batch) const {
  return require_finite<NotFinite>(unchecked_plan(batch), "the plan");
}

Tensor VppRecipe::plan_in_one_graph(StateDict batch, int64_t number) {
  if (!graphed_) graphed_.emplace(model().device());
  batch.set("clock", from_vector<int64_t>({loop.seed, number}, model().device()));
  const auto plan = [&](const StateDict& in) {
    const RandomScope draws({.clock = in.at("clock")});
    return StateDict{{"actions", unchecked_plan(in)}};
  };
  return require_finite<NotFinite>(graphed_->compiled(plan, batch).at("actions").to(Device::cpu()), "the plan");
}

int64_t VppRecipe::generate_like(const StateDict& batch) {
  load_frozen();
  return plan_in_one_graph(batch, 0).select(2, 0).numel();
}

StateDict VppRecipe::batch_of(const StateDict& observation, const std::vector<std::string>& instructions) {
  const int64_t count = std::ssize(instructions), state_dim = config->planner.state_dim;
  require(count > 0, "a plan needs an instruction");
  check_settings();
  load_frozen();
  std::erase_if(embedded_, [&](const auto& known) { return std::ranges::count(instructions, known.first) == 0; });
  std::vector<Tensor> images, contexts, goals;
  for (const std::string& text : instructions) {
    if (!embedded_.contains(text)) embedded_.emplace(text, embed(text));
    contexts.push_back(embedded_.at(text).at("context"));
    goals.push_back(embedded_.at(text).at("goal"));
  }
  for (const std::string& camera : config->calvin.cameras)
    images.push_back(prepared(observation.find(camera), config->calvin.transform, camera, count).to(model().device()));
  StateDict seen{{"images", stack(images, 1)}, {"context", cat(contexts, 0)}, {"goal", cat(goals, 0)}};
  if (state_dim > 0) {
    const Tensor state = observation.find("state");
    require(state.defined() && state.rank() > 0 && state.size(-1) == state_dim && state.numel() == count * state_dim,
            "this policy reads the robot's state: the observation needs \"state\", of ", Dims{count, state_dim});
    seen.set("state",
             require_finite(state.reshape({count, state_dim}).to(DType::f32), "the state").to(model().device()));
  }
  return seen;
}

void VppRecipe::fit_baselines(const std::function<Recipe&()>& run) {
  auto& trained = dynamic_cast<VppRecipe&>(run());
  mean_action_ = mean(some_rows(trained.open(data::Split::train), &data::CalvinSplit::actions), {0}, true);
}

Metrics VppRecipe::score(data::Split split) {
  const auto scored = windows(split);
  Metrics figures;
  if (mean_action_.defined()) {
    const Tensor actions = some_rows(scored->split(), &data::CalvinSplit::actions);
    figures.emplace_back("mean_action_mse", mse_loss(actions, mean_action_.expand(actions.shape())).item());
  }
  if (!config->shuffled_inputs) return figures;
  for (const auto& [name, part] :
       {std::pair("images", Windows::Shuffled::images), {"instructions", Windows::Shuffled::instructions}}) {
    const Metrics shuffled = *evaluate(*this, scored->with(part), current_precision(), loop.eval_batches);
    figures.emplace_back(concat("shuffled_", name, "_mse"), metric(shuffled, "action_mse"));
  }
  return figures;
}

}  // namespace kinema::trainers
