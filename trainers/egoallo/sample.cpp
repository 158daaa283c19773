// From a head's path to files: the authors' .npz, BVH, a video and a sheet of frames.
#include <algorithm>

#include "data/motion/bvh.h"
#include "data/motion/head_path.h"
#include "data/scan.h"
#include "data/video.h"
#include "engine/io/npy.h"
#include "engine/ops/index.h"
#include "models/geometry/tensors.h"
#include "trainers/core/log.h"
#include "trainers/core/motion_pictures.h"
#include "trainers/egoallo/config.h"
#include "trainers/egoallo/recipe.h"

namespace kinema::trainers {

namespace fs = std::filesystem;
using namespace geometry;

struct EgoAlloRecipe::Subject {
  std::string name;
  data::HeadPath path;
  Motion truth;  ///< for each pose of the path, or empty
  double floor = 0;
};

namespace {

constexpr int64_t kMostShown = 4;

fs::path find_trajectory(const fs::path& folder) {
  const std::vector<fs::path> found = data::find_files(folder, {[](const fs::path& file) {
                                                         return file.filename() == "closed_loop_trajectory.csv" ||
                                                                file.filename() == "aria_trajectory.csv";
                                                       }});
  require(found.size() == 1, folder, " holds ", found.size(), " files named closed_loop_trajectory.csv, expected one");
  return found[0];
}

template <class T>
void keep_range(std::vector<T>& values, int64_t first, int64_t count) {
  if (!values.empty()) values = {values.begin() + first, values.begin() + first + count};
}

}  // namespace

/// The samples for one path, in each form.
class EgoAlloRecipe::Results {
 public:
  /// `path` and `truth` have one entry for each frame of the state.
  Results(Tensor state, data::HeadPath path, Motion truth, double floor, double fps, const BodyModel& body,
          const EgoAlloConfig& config)
      : state_(std::move(state)),
        path_(std::move(path)),
        truth_(std::move(truth)),
        floor_(floor),
        fps_(fps),
        body_(body),
        config_(config) {
    for (int64_t i = 0; i < state_.size(0); ++i)
      motions_.push_back(sequences_.emplace_back(state_[i]).under(path_.poses, body));
  }

  /// It refers to this.
  Artefacts artefacts() const {
    std::vector<data::SkeletonScene> scenes;
    for (int64_t i = 0; i < std::min(state_.size(0), kMostShown); ++i)
      scenes.push_back({&motions_[i], truth_.empty() ? nullptr : &truth_, floor_});
    Artefacts made = motion_pictures(scenes, fps_, config_.video_size, config_.video_frames);
    made.others[".npz"] = [this](const fs::path& file) { io::write_npz(file, arrays()); };
    made.others[".bvh"] = [this](const fs::path& file) { write_bvh(file); };
    return made;
  }

  StateDict arrays() const {
    const int64_t samples = state_.size(0), frames = state_.size(1);
    std::vector<Pose> roots;
    std::vector<Quat> rotations;
    for (int64_t i = 0; i < samples; ++i) {
      for (int64_t t = 0; t < frames; ++t) {
        roots.push_back(motions_[i][t][kPelvis]);
        rotations.insert(rotations.end(), sequences_[i].rotations[t].begin(), sequences_[i].rotations[t].end());
      }
    }
    const Tensor quats = pack(rotations, {samples, frames, -1, 4});
    return {{"Ts_world_cpf", pack(path_.poses, {frames, 7})},
            {"Ts_world_root", pack(roots, {samples, frames, 7})},
            {"body_quats", quats.narrow(2, 0, egoallo::kBodyRotations)},
            {"left_hand_quats", quats.narrow(2, egoallo::kBodyRotations, kFingerJoints)},
            {"right_hand_quats", quats.narrow(2, egoallo::kBodyRotations + kFingerJoints, kFingerJoints)},
            {"contacts", egoallo::kContacts.of(state_)},
            {"betas", egoallo::kShape.of(state_)},
            {"frame_nums", arange(config_.start_index + frames).narrow(0, config_.start_index, frames)},
            {"timestamps_ns", from_vector(path_.timestamps_ns)}};
  }

 private:
  /// A file for each sample. It has one skeleton, so it takes the mean shape.
  void write_bvh(const fs::path& file) const {
    for (size_t i = 0; i < sequences_.size(); ++i) {
      const Skeleton skeleton = body_.skeleton(sequences_[i].mean_betas());
      Motion motion;
      for (const Pose& cpf : path_.poses)
        motion.push_back(skeleton.pose_under(Pose{{}, {0, 0, -floor_}} * cpf, sequences_[i].rotations[motion.size()]));
      data::write_bvh(i == 0 ? file : fs::path(concat(fs::path(file).replace_extension(), '_', i, ".bvh")), skeleton,
                      motion, fps_);
    }
  }

  Tensor state_;
  data::HeadPath path_;
  Motion truth_;
  double floor_, fps_;
  const BodyModel& body_;
  const EgoAlloConfig& config_;
  std::vector<egoallo::Sequence> sequences_;
  std::vector<Motion> motions_;
};

EgoAlloRecipe::Subject EgoAlloRecipe::subject_in_data(data::Split split) {
  require(config->sampler.floor_z == 0 && config->device_from_cpf.empty(),
          "sample.floor_z and sample.T_device_cpf are for a file given as --head; a clip has its own");
  if (split != data::Split::all && config->clip.empty() && holdout.settle(items()).held_out().empty())
    split = data::Split::all;
  const data::MotionSet clips =
      config->clip.empty() ? clips_in(split) : motion().only(data::NameIndex(motion().names())(config->clip));
  require(!clips.clips.empty(), "sample.clip: \"", config->clip, "\" matches no clip of ", clips.source);
  const data::MotionClip& clip = *std::ranges::max_element(clips.clips, {}, &data::MotionClip::frames);
  StateDict arrays;
  for (const char* array : {"betas", "body_quats", "T_world_root"}) arrays.set(array, clip.read(array));
  return {clip.name, data::HeadPath::of(unpack<Pose>(clip.read("T_world_cpf"))),
          true_motion(arrays, body_of({clips.source, {clip}}))};
}

EgoAlloRecipe::Subject EgoAlloRecipe::subject_in_file() const {
  require(config->clip.empty(), "give either --clip or --head, not both");
  const fs::path file = fs::is_directory(config->head) ? find_trajectory(config->head) : config->head;
  const std::vector<double>& offset = config->device_from_cpf;
  if (data::extension_of(file) != ".csv") {
    require(offset.empty(), "sample.T_device_cpf is for Aria's trajectory, and ", file, " holds the CPF's own poses");
    return {file, data::read_head_poses(file), {}, config->sampler.floor_z};
  }
  require(offset.size() == 7 && settings.is_given("sample.floor_z"), file,
          " has neither the device's calibration nor the floor: give --T-device-cpf QW QX QY QZ X Y Z and --floor-z "
          "METRES");
  const Pose device_from_cpf = unpack<Pose>(from_vector(offset))[0];
  require(std::abs(norm(device_from_cpf.rotation) - 1) < 0.01, "sample.T_device_cpf must start with a unit quaternion");
  return {file,
          data::read_aria_trajectory(file, {normalized(device_from_cpf.rotation), device_from_cpf.position}),
          {},
          config->sampler.floor_z};
}

EgoAlloRecipe::Results EgoAlloRecipe::follow(Subject subject, bool is_preview) {
  const BodyModel& model_of_body = body();
  auto& [source, path, truth, floor] = subject;
  const int64_t first = config->start_index, available = std::ssize(path.poses) - first - 1;
  int64_t frames = config->traj_length > 0 ? config->traj_length : available;
  if (is_preview) frames = std::min({frames, available, int64_t{128}});
  require(frames > 0 && frames <= available, source, " has ", path.poses.size(), " poses, too few for ",
          std::max<int64_t>(frames, 1), " frames after pose ", first,
          ". Lower sample.traj_length or sample.start_index");
  path.require_unbroken(first, frames + 1, source);
  const double fps = path.fps();
  if (std::abs(fps / data::kMotionFps - 1) > 0.1)
    note(concat("warning: ", source, " gives ", std::lround(fps), " poses a second, and the model expects 30"));
  keep_range(path.poses, first, frames + 1);
  double height = 0;
  for (Pose& pose : path.poses) {
    pose.rotation = pose.rotation * from_axis_angle({config->glasses_x_angle_offset, 0, 0});
    height += (pose.position.z - floor) / static_cast<double>(frames + 1);
  }
  if (height < 0.2 || height > 2.3)
    note(concat("warning: the head is ", std::lround(100 * height),
                " cm above the floor on average; check --floor-z, and that +Z is up"));
  if (!is_preview) note(concat("sampling ", frames, " frames of ", source));
  const Tensor state = generate(Paths(config->num_samples, path.poses), floor);

  keep_range(path.poses, 1, frames);
  keep_range(path.timestamps_ns, first + 1, frames);
  keep_range(truth, first + 1, frames);
  return {state, std::move(path), std::move(truth), floor, std::round(fps * 100) / 100, model_of_body, *config};
}

StateDict EgoAlloRecipe::sample_under(const Tensor& head) {
  return follow({"head", data::HeadPath::of(head, "head"), {}, config->sampler.floor_z}, /*is_preview=*/false).arrays();
}

fs::path EgoAlloRecipe::sample(const SampleRequest& request) {
  const std::vector<fs::path> files = sample_files(request, {".npz", ".bvh", ".mp4", ".gif", ".png"}, "samples",
                                                   {".npz", ".bvh", ".png", video_type()});
  const Results results =
      follow(config->head.empty() ? subject_in_data(request.split) : subject_in_file(), request.events != nullptr);
  return results.artefacts().write(request, files);
}

}  // namespace kinema::trainers
