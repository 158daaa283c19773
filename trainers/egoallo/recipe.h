#pragma once

#include "models/egoallo/diffusion.h"
#include "models/geometry/body_model.h"
#include "trainers/core/program.h"

namespace kinema::data {
struct MotionSet;
}  // namespace kinema::data

namespace kinema::trainers {

struct EgoAlloConfig;

/// Its function "sample" takes a head's poses [frames + 1, 7], each qw, qx, qy, qz, x, y, z, and gives
/// sample.num_samples bodies as the authors' arrays, on the CPU.
class EgoAlloRecipe : public Recipe {
 public:
  using Paths = std::vector<std::vector<geometry::Pose>>;

  EgoAlloRecipe();
  ~EgoAlloRecipe() override;

  void build(const Setup& setup) override;
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override;
  StateDict random_batch(int64_t size) const override;
  int64_t generate_like(const StateDict& batch) override;
  StateDict forward(const StateDict& batch) const override { return loss_.value()(denoiser(), batch); }
  StateDict counts_of(const StateDict& batch) const override;
  std::vector<Prerequisite> prerequisites() override;

  // In score.cpp and sample.cpp.
  void fit_baselines(const std::function<Recipe&()>& run) override;
  Metrics score(data::Split split) override;
  std::filesystem::path sample(const SampleRequest& request) override;

  const egoallo::Denoiser& denoiser() const { return denoiser_.value(); }
  /// A guided state [paths, frames, width] on the CPU; see egoallo::sample.
  Tensor generate(const Paths& paths, double floor_z);
  /// The command `prepare`: writes the HDF5 file and its list.
  void prepare(const std::filesystem::path& source, const std::filesystem::path& out);

  const std::unique_ptr<EgoAlloConfig> config;

 private:
  /// A head's path to follow, and what is known of the body under it.
  struct Subject;
  class Results;

  const data::MotionSet& motion();
  data::MotionSet read_motion();
  data::Items items();
  data::MotionSet clips_in(data::Split split);
  void prepare_clips(const std::filesystem::path& source,
                     const std::function<void(const std::string&, const StateDict&)>& take);
  void settle_training();
  bool has_body() const;
  const geometry::BodyModel& body();
  /// The same, once it is known to be the one that the clips were made with.
  const geometry::BodyModel& body_of(const data::MotionSet& clips);
  Tensor mean_state();
  Subject subject_in_data(data::Split split);
  Subject subject_in_file() const;
  /// A preview, during training, is short.
  Results follow(Subject subject, bool is_preview);
  StateDict sample_under(const Tensor& head);

  std::optional<egoallo::Denoiser> denoiser_;
  std::optional<egoallo::Loss> loss_;
  std::unique_ptr<data::MotionSet> motion_;
  std::map<data::Split, std::shared_ptr<const data::Dataset>> windows_;
  std::optional<geometry::BodyModel> smplh_;
  Tensor mean_state_;
};

/// The 22 body joints in each frame of a clip's or a window's arrays.
geometry::Motion true_motion(const StateDict& arrays, const geometry::BodyModel& body);

/// The command line of kinema-egoallo.
Program egoallo_program();

}  // namespace kinema::trainers
