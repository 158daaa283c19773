#include "data/motion/prepare.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "data/motion/retarget.h"
#include "data/scan.h"
#include "data/video.h"
#include "engine/io/npy.h"
#include "kernels/backend/backend.h"
#include "kernels/common/parallel.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using geometry::BodyModel;

constexpr int64_t kBetas = 16;

/// The names of AMASS's download page, and those inside its older archives, which the splits use.
constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {{"BMLrub", "BioMotionLab_NTroje"},
                                                                      {"DFaust", "DFaust_67"},
                                                                      {"EyesJapanDataset", "Eyes_Japan_Dataset"},
                                                                      {"HDM05", "MPI_HDM05"},
                                                                      {"MoSh", "MPI_mosh"},
                                                                      {"PosePrior", "MPI_Limits"},
                                                                      {"SSM", "SSM_synced"},
                                                                      {"TCDHands", "TCD_handMocap"},
                                                                      {"Transitions", "Transitions_mocap"}};

bool is_bvh(const fs::path& file) { return extension_of(file) == ".bvh"; }
bool mentions(const std::string& name, std::string_view part) { return name.find(part) != std::string::npos; }

/// Treadmills and a skater, whose feet slide on the ground.
bool is_excluded(const std::string& name) {
  return (mentions(name, "BioMotionLab_NTroje") && (mentions(name, "treadmill") || mentions(name, "normal_"))) ||
         (mentions(name, "MPI_HDM05") && mentions(name, "dg/HDM_dg_07-01"));
}

/// Each file by its clip's name.
std::map<std::string, fs::path> find_motion(const fs::path& source, const PrepareOptions& options,
                                            const PrepareSinks& sinks) {
  require(is_bvh(source) || fs::is_directory(source), source, " is no folder of AMASS data sets or of BVH files");
  if (is_bvh(source)) return {{fs::path(options.bvh_dataset) / source.filename(), source}};
  const auto wanted = [](const fs::path& file) {
    return is_bvh(file) || file.native().ends_with("_poses.npz") || file.native().ends_with("_stageii.npz");
  };
  std::map<std::string, fs::path> files;
  fs::path other_edition;
  for (std::string name : scan_folder(source, {wanted, sinks.note})) {
    const fs::path file = source / name;
    require(name.find_first_of("\r\n") == name.npos, file,
            " has a line break in its name, which no list of clips can hold");
    if (name.ends_with("_stageii.npz")) {
      other_edition = file;
      continue;
    }
    for (const auto& [shown, inside] : kRenamed) {
      if (!is_bvh(file) && name.starts_with(concat(shown, '/'))) name.replace(0, shown.size(), inside);
    }
    files[is_bvh(file) ? concat(options.bvh_dataset, '/', name) : name] = file;
  }
  require(!files.empty() || other_edition.empty(), other_edition,
          " is from AMASS's SMPL-X edition; download the SMPL+H one");
  if (!other_edition.empty())
    sinks.note(concat("warning: files such as ", other_edition, " are from AMASS's SMPL-X edition, and are left out"));
  require(!files.empty(), source, " holds no motion: expected DATASET/.../NAME_poses.npz from AMASS, or .bvh files");
  return files;
}

Tensor finite(const io::Npz& file, const std::string& name) {
  Tensor array = file[name];
  require_finite(array, name);
  return array;
}

std::vector<double> neutral_betas(const io::Npz& file, const PrepareOptions& options) {
  std::vector<double> betas = finite(file, "betas").to_vector<double>();
  require(betas.size() >= kBetas, "it has ", betas.size(), " betas, expected at least ", kBetas);
  betas.resize(kBetas);
  const std::string gender = file.text("gender");
  if (gender == "neutral") return betas;
  require(gender == "male" || gender == "female", "its gender is '", gender, "', expected male, female or neutral");
  const fs::path table = options.gender_conversion / (gender + "_to_neutral.npz");
  require(fs::exists(table), "its betas need ", table,
          ". Give --gender-conversion FOLDER; it is data/smplh_gender_conversion in github.com/brentyi/egoallo");
  const io::Npz conversion(table);
  return convert_betas(betas, conversion["A"], conversion["b"]);
}

Capture read_amass(const fs::path& path, const std::string& name, const BodyModel& body,
                   const PrepareOptions& options) {
  const io::Npz file(path);
  const Tensor poses = finite(file, "poses"), trans = finite(file, "trans");
  require(poses.rank() == 2 && poses.size(1) == int64_t{3} * geometry::kSmplhJoints, "poses is ", poses.shape(),
          ", which is for another body model; SMPL-H has 156 values a frame");
  require(trans.shape() == poses.shape().with(1, 3), "trans is ", trans.shape(), ", expected ",
          poses.shape().with(1, 3));
  double fps = finite(file, file.contains("mocap_frame_rate") ? "mocap_frame_rate" : "mocap_framerate").item();
  // These files state the wrong rate.
  if (mentions(name, "BMLhandball")) fps = 240;
  if (mentions(name, "20160930_50032") || mentions(name, "20161014_50033")) fps = 59;
  return capture_of_amass(poses, trans, neutral_betas(file, options), fps, body);
}

/// Film's 24 frames a second, say, are interpolated. Far fewer are taken for a mistake, and left to be refused.
Capture at_least_30_fps(Capture slow) {
  constexpr double kSlowest = 10;
  if (std::round(slow.fps) >= kMotionFps || slow.fps < kSlowest || slow.roots.size() < 2) return slow;
  Capture fast{kMotionFps, slow.betas};
  const double stride = slow.fps / kMotionFps, last = static_cast<double>(slow.roots.size() - 1);
  for (int64_t i = 0; static_cast<double>(i) * stride <= last; ++i) {
    const double time = static_cast<double>(i) * stride, share = time - std::floor(time);
    const auto a = static_cast<size_t>(time), b = static_cast<size_t>(std::ceil(time));
    const auto blend = [&](const geometry::Quat& from, const geometry::Quat& to) {
      return from * geometry::from_axis_angle(share * to_axis_angle(inverse(from) * to));
    };
    const geometry::Pose &from = slow.roots[a], &to = slow.roots[b];
    fast.roots.push_back({blend(from.rotation, to.rotation), from.position + share * (to.position - from.position)});
    std::transform(slow.rotations[a].begin(), slow.rotations[a].end(), slow.rotations[b].begin(),
                   fast.rotations.emplace_back(slow.rotations[a].size()).begin(), blend);
  }
  return fast;
}

struct Outcome {
  std::vector<StateDict> clips;  ///< plain, then mirrored
  std::string warning;
  std::exception_ptr error;
};

Outcome prepare_file(const fs::path& path, const std::string& name, const BodyModel& body,
                     const PrepareOptions& options) {
  try {
    if (is_excluded(name)) return {};
    const Capture capture = is_bvh(path) ? at_least_30_fps(retarget(read_bvh(path), body, options.bvh_scale))
                                         : read_amass(path, name, body, options);
    if (static_cast<double>(capture.roots.size()) < capture.fps)
      return {{}, concat(path, " is left out: it is shorter than a second")};
    Outcome outcome{{prepare_clip(capture, body, {false, options.fix_hands}).arrays}};
    for (const auto& [array, values] : outcome.clips[0]) require_finite(values, array);
    if (options.mirror) outcome.clips.push_back(prepare_clip(capture, body, {true, options.fix_hands}).arrays);
    return outcome;
  } catch (const InputError& error) {
    const std::string cause = error.what(),
                      message = cause.starts_with(path.native()) ? cause : concat(path, ": ", cause);
    if (options.skip_bad) return {{}, message};
    return {.error =
                std::make_exception_ptr(InputError(message + ". With prepare.skip_bad=true such files are left out"))};
  } catch (...) {
    return {.error = std::current_exception()};
  }
}

}  // namespace

BodyModel read_smplh(const fs::path& path, const Dims& eye_vertices) {
  require(fs::is_regular_file(path), "there is no body model at ", path,
          ". It is neutral/model.npz of the \"Extended SMPL+H model\" at mano.is.tue.mpg.de");
  const io::Npz file(path);
  StateDict arrays;
  for (const char* name : {"v_template", "shapedirs", "J_regressor", "kintree_table"}) {
    if (file.contains(name)) arrays.set(name, file[name]);
  }
  return geometry::SkinnedModel(arrays, path, {.eye_vertices = eye_vertices}).body();
}

std::vector<double> convert_betas(const std::vector<double>& betas, const Tensor& a, const Tensor& b) {
  require(a.shape() == Dims{kBetas, kBetas} && b.shape() == Dims{kBetas} && betas.size() >= kBetas,
          "a conversion of betas needs A [16, 16] and b [16], got ", a.shape(), " and ", b.shape());
  const std::vector<double> matrix = a.to_vector<double>();
  std::vector<double> converted = b.to_vector<double>();
  for (size_t i = 0; i < matrix.size(); ++i) converted[i / kBetas] += matrix[i] * betas[i % kBetas];
  return converted;
}

void prepare_motion(const fs::path& source, const BodyModel& body, const PrepareOptions& options,
                    const PrepareSinks& sinks) {
  const auto found = find_motion(source, options, sinks);
  const std::vector<std::pair<std::string, fs::path>> files(found.begin(), found.end());
  const bool is_generic = &body == &geometry::generic_body();
  require(is_generic || options.bvh_scale == 0,
          "prepare.bvh_scale needs the generic body; on SMPL-H, BVH files take its mean size");
  std::set<std::string> strangers;
  for (const auto& [name, path] : files) {
    require(!is_generic || is_bvh(path), path,
            " is from AMASS, which needs SMPL-H: give --smplh-npz-path neutral/model.npz");
    require(!options.mirror || !found.contains(mirrored_name(name)), "the mirror image of ", path, " would be named ",
            mirrored_name(name), ", as another file is. Rename one");
    if (!is_in_a_split(name) && strangers.insert(dataset_of(name)).second) {
      sinks.note(concat("warning: ", path, " matches no split, since '", dataset_of(name),
                        "' is not one of the authors' data sets. Prepare the folder that holds those, or add this "
                        "name to data.train_splits"));
    }
  }

  const int threads = kernels::cpu_threads();
  size_t clips = 0;
  for (size_t done = 0; done < files.size();) {
    std::vector<Outcome> outcomes(std::min(size_t{8} * threads, files.size() - done));
    kernels::cpu::parallel_tasks(std::ssize(outcomes), threads, [&](int64_t i, int) {
      outcomes[i] = prepare_file(files[done + i].second, files[done + i].first, body, options);
    });
    for (const Outcome& outcome : outcomes) {
      const std::string& name = files[done++].first;
      if (outcome.error) std::rethrow_exception(outcome.error);
      if (!outcome.warning.empty()) sinks.note("warning: " + outcome.warning);
      for (size_t i = 0; i < outcome.clips.size(); ++i)
        sinks.clip(i == 0 ? name : mirrored_name(name), outcome.clips[i]);
      clips += outcome.clips.size();
    }
    sinks.progress(done, files.size());
  }
  require(clips > 0, "none of the ", files.size(), " files of ", source, " gave a clip");
}

}  // namespace kinema::data
