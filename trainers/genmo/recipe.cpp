#include "trainers/genmo/recipe.h"

#include "data/genmo/sets.h"
#include "engine/core/random.h"
#include "engine/ops/finite.h"
#include "engine/ops/ops.h"
#include "trainers/core/prerequisites.h"
#include "trainers/genmo/authors_files.h"
#include "trainers/genmo/options.h"
#include "trainers/genmo/text.h"

namespace kinema::trainers {

using namespace genmo;

namespace {

/// Random arrays of SMPL-X's sizes, with as many vertices as a training step computes.
Body stand_in_body(Device device) {
  constexpr int64_t kListed = 437, kVertices = kListed + 132, kSmplxJoints = 55;
  const RandomScope draws(0, 0, Device::cpu());
  std::vector<int64_t> parents(geometry::kBodyParents.begin(), geometry::kBodyParents.end());
  parents.resize(kSmplxJoints, geometry::kHead);
  const auto shares = [](const char* name, const Dims& shape, double density) {
    const Tensor weights = relu(random_uniform(name, shape) - (1 - density));
    return weights / (sum(weights, {1}, true) + 1e-6);
  };
  const StateDict arrays{{"parents", from_vector(parents)},
                         {"v_template", random_normal("mean", {kVertices, 3}) * 0.3},
                         {"shapedirs", random_normal("shape", {kVertices, 3, kSmplxBetas}) * 0.01},
                         {"posedirs", random_normal("pose", {kVertices, 3, 9 * (kSmplxJoints - 1)}) * 0.001},
                         {"J_regressor", shares("joints", {kSmplxJoints, kVertices}, 0.02)},
                         {"weights", shares("weights", {kVertices, kSmplxJoints}, 0.1)},
                         {"hands_meanl", zeros({45})},
                         {"hands_meanr", zeros({45})}};
  return {{arrays, "a random body"},
          SparseMatrix::of(shares("keypoints", {kCocoKeypoints, kVertices}, 0.2)),
          arange(kListed).to_vector<int64_t>(),
          device};
}

/// A stretch of a test sequence, for the held-out loss.
Clip clip_of(const Sequence& sequence, bool has_world, const ClipMaker& maker, DrawStream& draws) {
  const int64_t length = std::min(sequence.truth.frames(), maker.frames());
  const Range range{draws.integer(0, sequence.truth.frames() - length + 1), length};
  const auto first = sequence.cameras.begin() + range.start;
  Clip clip = maker.seen_by(read_params(sequence.truth.named(), range), {first, first + length}, kGravityAlongY);
  if (!has_world) clip.in_world = {};
  const io::Object& given = sequence.conditions;
  clip.intrinsics = read_steady(given["K_fullimg"], range, {3, 3});
  if (given.contains("bbx_xys")) clip.boxes = read_rows(given["bbx_xys"], range, {3});
  if (given.contains("f_imgseq")) clip.image_features = read_rows(given["f_imgseq"], range, {-1});
  return clip;
}

}  // namespace

GenmoRecipe::GenmoRecipe() : Recipe("genmo"), options(std::make_unique<Options>()) {
  loop.lr = 2e-4;
  loop.weight_decay = 0.01;
  loop.max_norm = 0.5;
  loop.precision = LoopConfig::PrecisionChoice::automatic;
  loop.schedule.milestones = {500, 750};
  loop.schedule.gamma = 0.5;
  loop.milestone_interval = LoopConfig::Interval::epoch;
  loop.seed = 42;
  loop.batch_size = 128;
  loop.steps = 500000;
  loop.log_every = 10;
  loop.eval_every = 3000;
  loop.checkpoint_every = 10000;
  loop.drop_last = loop.validation_scores = true;
  options->declare(settings);
  format = genmo_format(*this);
  functions["sample"] = {.run = [this](const StateDict& in) { return sample_given(in); }, .takes_others = true};
}

GenmoRecipe::~GenmoRecipe() = default;

void GenmoRecipe::open_bodies() {
  bodies_ = std::make_unique<Bodies>(options->data);
  maker_ = std::make_unique<ClipMaker>(options->clip_maker(*bodies_));
}

void GenmoRecipe::build(const Setup& setup) {
  options->check();
  options->sampling.postproc = options->postproc.value_or(!setup.trains);
  open_bodies();
  if (setup.trains && !setup.is_fed) needed_files(true, validates()).require_all();

  const auto& weights =
      networks.emplace("model", nn::Weights({.device = setup.device, .seed = loop.seed})).first->second;
  network_.emplace(weights.root(), options->model);
  if (setup.is_fed && !setup.synthetic) use_body(bodies_->training_body(setup.device));
  if (setup.synthetic)
    use_body(options->data.body == BodyKind::simple ? bodies_->training_body(setup.device)
                                                    : stand_in_body(setup.device));
}

void GenmoRecipe::use_body(Body body) {
  objective_.emplace(*options, *network_, body_.emplace(std::move(body)), options->data.motion_frames,
                     model().device());
}

Needs GenmoRecipe::needed_files(bool for_training, bool for_testing) const {
  const DataOptions& data = options->data;
  Needs needs;
  bodies_->need_for_training(needs);
  const auto need = [&](const std::vector<std::string>& sets, const char* key, auto need_authors_set) {
    require(!sets.empty(), key, " names no set");
    for (const std::string& set : sets) {
      if (set != kOwnSet) need_authors_set(needs, set, *maker_);
      if (set == kOwnSet && !(data.path.empty() && data.generate))
        needs.add(data.root(), "your own clips or BVH files");
      require(set == kOwnSet || data.body == BodyKind::smplx, key, " has ", set, ", which needs body.model=smplx");
    }
  };
  if (for_training) need(data.train_sets, "data.train_sets", need_training_set);
  if (for_testing) need(data.test_sets, "data.test_sets", need_test_set);
  return needs;
}

std::vector<Prerequisite> GenmoRecipe::prerequisites() {
  open_bodies();
  std::vector<Prerequisite> all{{"the body models and data sets", {}, [this] { bodies_->training_body({}); }}};
  const Needs needs = needed_files(true, validates());
  for (const auto& [file, origin, url] : needs.missing())
    all[0].files.push_back(url.empty() ? by_hand(file, origin) : from_url(file, url));
  if (const std::filesystem::path t5 = options->sample.text_model; !t5.empty()) {
    all.push_back({"the text encoder", {from_hub(t5, "google-t5/t5-3b", "--text-model")}, [this, t5] {
                     const int64_t width = embed_prompts(t5, {{"a walk"}}, 8, {}).at("text_embed").size(-1);
                     require(width == options->model.encoded_text_dim, t5, " has width ", width,
                             ", and model.encoded_text_dim is ", options->model.encoded_text_dim);
                   }});
  }
  return all;
}

const OwnSet& GenmoRecipe::own_set() {
  if (!own_set_) own_set_ = std::make_unique<OwnSet>(*maker_, holdout);
  return *own_set_;
}

const std::vector<TestSet>& GenmoRecipe::test_sets(data::Split split) {
  if (test_sets_.contains(split)) return test_sets_.at(split);
  needed_files(false, true).require_all();
  std::vector<TestSet> sets;
  // The authors' sets are all for the test.
  for (const std::string& set :
       split == data::Split::validation ? std::vector<std::string>{kOwnSet} : options->data.test_sets)
    sets.push_back(set == kOwnSet ? own_set().test_set(split) : open_test_set(set, *maker_));
  return test_sets_[split] = std::move(sets);
}

std::shared_ptr<const data::Dataset> GenmoRecipe::dataset(data::Split split) {
  const auto clips = std::make_shared<Clips>(*maker_, split == data::Split::train ? options->data.repeats : 1);
  if (split == data::Split::train) {
    for (const std::string& set : options->data.train_sets) {
      set == kOwnSet ? own_set().add_to(*clips) : add_training_set(*clips, set, *maker_);
    }
    require(clips->size() >= loop.batch_size, "the training sets have ", clips->describe(), ", fewer than a batch of ",
            loop.batch_size, ". Lower train.batch_size, or raise data.repeats");
  } else {
    constexpr int64_t kClipsPerSequence = 4;
    for (const TestSet& set : test_sets(split)) {
      for (const auto& [sequence, load] : set.sequences) {
        clips->add(set.name, sequence, kClipsPerSequence,
                   [this, load = load, is_own = set.name == kOwnSet](DrawStream& draws) {
                     return clip_of(load(), is_own, *maker_, draws);
                   });
      }
    }
  }
  if (!objective_) use_body(bodies_->training_body(model().device()));
  return clips;
}

StateDict GenmoRecipe::random_batch(int64_t size) const {
  const int64_t frames = options->data.motion_frames;
  const BodyParams still{zeros({frames, 3}), zeros({frames, 3 * kBodyJoints - 3}), zeros({frames, kSmplxBetas}),
                         from_vector<float>({0, 0, 4}).expand({frames, 3})};
  const std::vector<Quat> cameras(frames);
  const Clip clip{still, still, synthetic_intrinsics(FocalRule::fov).unsqueeze(0), camera_turns(cameras),
                  to_gravity_view(cameras, kGravityAlongY, true)};
  StateDict batch;
  for (const auto& [key, value] : maker_->item(clip)) {
    Dims shape = value.shape();
    shape.insert(0, size);
    const Tensor same = value.to(model().device()).unsqueeze(0).expand(shape).contiguous();
    const bool varies = value.dtype() == DType::f32 && key != "K_fullimg" && key != "R_c2gv" && key != "cam_angvel";
    batch.set(key, varies ? same + 0.2 * random_normal(key, shape) : same);
  }
  return batch;
}

int64_t GenmoRecipe::generate_like(const StateDict& batch) {
  const Tensor motion = require_finite<NotFinite>(predict(*options, *network_, batch).motion, "the sample");
  return motion.size(0) * motion.size(1);
}

Estimate GenmoRecipe::estimate(const StateDict& inputs) const {
  Estimate result = genmo::estimate(*options, *network_, bodies_->skeletons(), inputs.to(model().device()));
  require_finite<NotFinite>(result.in_world.named(), "the sample");
  return result;
}

}  // namespace kinema::trainers
