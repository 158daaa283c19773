#include <fnmatch.h>

#include <numbers>

#include <algorithm>

#include "data/genmo/plain_layout.h"
#include "data/genmo/sets.h"
#include "data/motion/generated_walks.h"
#include "data/motion/retarget.h"
#include "data/own_outputs.h"
#include "data/scan.h"
#include "data/video.h"
#include "data/wav.h"
#include "engine/ops/ops.h"
#include "models/geometry/fit.h"
#include "models/geometry/tensors.h"
#include "models/geometry/view.h"

namespace kinema::genmo {
namespace {

namespace fs = std::filesystem;
using namespace geometry;
using io::Object;

int64_t frames_in(const Object& arrays) { return count_rows(arrays["transl"]); }

/// From +Z up and any rate.
Object arrays_of(data::Capture capture, const ClipMaker& maker) {
  const bool is_simple = maker.options.body == BodyKind::simple;
  capture.betas.resize(kSmplxBetas);
  const Vec3 pelvis = maker.bodies.skeletons().skeleton(capture.betas).offsets[0];
  const Quat y_up = from_axis_angle({-std::numbers::pi / 2, 0, 0});
  std::vector<Quat> roots, limbs;
  std::vector<Vec3> shifts;
  for (size_t t = 0; t < capture.roots.size(); ++t) {
    roots.push_back(y_up * capture.roots[t].rotation);
    shifts.push_back(y_up * capture.roots[t].position - pelvis);
    limbs.insert(limbs.end(), capture.rotations[t].begin(), capture.rotations[t].begin() + kBodyJoints - 1);
  }
  const int64_t given = std::ssize(roots),
                frames = 1 + std::lround(static_cast<double>(given - 1) * kFps / capture.fps);
  require(given > 1 && frames > 1, "it has too few frames");
  const Tensor betas = pack(capture.betas, {1, kSmplxBetas}).expand({given, kSmplxBetas});
  Object arrays =
      resampled({axis_angles_of(roots, given), axis_angles_of(limbs, given), betas, pack(shifts, {-1, 3})}, frames)
          .named();
  return is_simple ? arrays.set(kSimpleMark, ones({}, DType::boolean)) : arrays;
}

Object read_motion(const fs::path& file, const ClipMaker& maker) {
  const bool is_simple = maker.options.body == BodyKind::simple;
  if (data::extension_of(file) == ".npz") {
    Object arrays = read_plain_arrays(file);
    require(is_simple || !arrays.contains(kSimpleMark), file,
            " was prepared for the simple body: set body.model=simple");
    const fs::path sound = fs::path(file).replace_extension(".wav");
    return fs::exists(sound) ? arrays.set("audio_array", data::read_wav(sound, kAudioRate)) : arrays;
  }
  const data::Bvh bvh = data::read_bvh(file);
  const BodyModel& body = is_simple ? generic_body() : maker.bodies.skeletons();
  try {
    return arrays_of(data::retarget(bvh, body, maker.options.bvh_scale), maker).from(file);
  } catch (const InputError& error) {
    fail(file, ": ", error.what());
  }
}

std::vector<OwnClip> generated_clips(const ClipMaker& maker) {
  require(maker.options.body == BodyKind::simple, "the generated walks need body.model=simple");
  std::vector<OwnClip> clips;
  for (const data::MotionClip& walk : data::generated_walks().clips) {
    data::Capture capture{data::kMotionFps, walk.read("betas").to_vector<double>(),
                          unpack<Pose>(walk.read("T_world_root"))};
    const Tensor rotations = walk.read("body_quats");
    for (int64_t t = 0; t < walk.frames; ++t) capture.rotations.push_back(unpack<Quat>(rotations[t]));
    clips.push_back({walk.name, arrays_of(capture, maker), walk.name});
  }
  return clips;
}

/// A stretch of motion with all that was recorded beside it.
Clip recorded_clip(const Object& arrays, const ClipMaker& maker, DrawStream& draws) {
  const int64_t length = std::min(frames_in(arrays), maker.frames());
  const Range range{draws.integer(0, frames_in(arrays) - length + 1), length};
  const auto rows = [&](const char* name, const Dims& row) {
    return arrays.contains(name) ? read_rows(arrays[name], range, row) : Tensor();
  };
  const BodyParams world = read_params(arrays, range);
  Clip clip;
  if (arrays.contains("T_w2c")) {
    clip = maker.seen_by(world, poses_in(read_steady(arrays["T_w2c"], range, {4, 4})), kGravityAlongY);
    clip.intrinsics = read_steady(arrays["K_fullimg"], range, {3, 3});
    clip.boxes = rows("bbx_xys", {3});
    clip.keypoints = rows("kp2d", {kCocoKeypoints, 3});
    clip.image_features = rows("f_imgseq", {-1});
  } else {
    clip = maker.filmed(ClipMaker::varied(world, draws), CameraKind::still, "neutral", draws);
  }
  clip.music = rows("music_embed", {-1});
  if (const auto sound = arrays.find("audio_array")) clip.audio = audio_of(read_array(*sound, {-1}), range);
  if (const auto texts = arrays.find("text_embed")) {
    clip.text = texts->as_tensor().rank() == 2
                    ? read_array(*texts, {-1, -1})
                    : read_rows(*texts, {draws.integer(0, count_rows(*texts)), 1}, {-1, -1})[0];
  }
  return clip;
}

/// Motion alone may also change its speed and its sides.
Clip bare_clip(const Object& arrays, const ClipMaker& maker, DrawStream& draws) {
  BodyParams world =
      resampled(read_params(arrays, draw_span(frames_in(arrays), maker.frames(), draws)), maker.frames());
  if (maker.options.mirror && draws.uniform() < 0.5) world = mirrored(world);
  return maker.filmed(ClipMaker::varied(world, draws), maker.options.camera, "neutral", draws);
}

/// A clip without a camera gets a synthetic one, and one without keypoints their exact projection.
Sequence sequence_of(const OwnClip& clip, const ClipMaker& maker) {
  const Range all{0, frames_in(clip.arrays)};
  Sequence sequence{clip.arrays, read_params(clip.arrays, all)};
  Object& conditions = sequence.conditions;
  if (!conditions.contains("T_w2c")) {
    const FocalRule rule = maker.options.focal_rule;
    DrawStream draws(all.count);
    const Tensor joints = maker.bodies.joints_for_camera(sequence.truth, "neutral");
    conditions.set("T_w2c", matrices_of(synthetic_camera(joints, maker.options.camera, rule, draws)))
        .set("K_fullimg", synthetic_intrinsics(rule));
  }
  sequence.cameras = poses_in(read_steady(conditions["T_w2c"], all, {4, 4}));
  if (conditions.contains("kp2d")) return sequence;

  const BodyParams seen = in_camera(sequence.truth, sequence.cameras, maker.bodies.skeletons());
  const Body::Points points = maker.bodies.training_body({})(seen.rotations(), seen.betas, seen.transl);
  const Lens lens(read_steady(conditions["K_fullimg"], all, {3, 3}));
  const Planes pixels = lens.project(Planes::of(points.keypoints));
  conditions.set("kp2d", stack({pixels.x, pixels.y, flag(pixels.z > 0)}, -1));
  if (!conditions.contains("bbx_xys")) {
    const Box tight = Box::around(lens.project(Planes::of(points.vertices)));
    conditions.set("bbx_xys", Box{tight.x, tight.y, 1.2 * tight.side}.packed());
  }
  return sequence;
}

bool is_clip_file(const fs::path& file) {
  const std::string type = data::extension_of(file);
  return (type == ".npz" && !file.filename().native().starts_with("SMPLX_")) || type == ".bvh";
}

/// Format 1 entered no linked folder, and passed over nothing else. A file in a manifest is younger than its runs.
data::Names format_1_listing(const fs::path& folder, const data::Names& found) {
  if (!fs::is_directory(folder)) return found;
  const std::set<std::string> is_found(found.begin(), found.end());
  std::set<fs::path> listed;
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    const fs::path name = file.lexically_relative(folder);
    if (is_clip_file(file) && (is_found.contains(name) || !data::Manifest(file.parent_path()).lists(file.filename())))
      listed.insert(name);
  }
  return {listed.begin(), listed.end()};
}

/// Every tenth file, from the second on, unless a glob for the whole of a name was given.
data::Partition format_1_split(const fs::path& folder, const data::Items& items) {
  const std::set<std::string> found(items.names.begin(), items.names.end());
  data::Partition partition;
  data::Names held_out;
  for (size_t i = 0; const std::string& file : format_1_listing(folder, items.names)) {
    const std::string clip = data::Items::without_extension(file);
    const auto matches = [&](const std::string& glob) { return fnmatch(glob.c_str(), clip.c_str(), 0) == 0; };
    const bool is_held_out = items.patterns.empty() ? i++ % 10 == 1 : std::ranges::any_of(items.patterns, matches);
    const auto is_the_file = [&](const std::string& name) {
      std::error_code dangling;
      return fs::equivalent(folder / name, folder / file, dangling);
    };
    if (found.contains(file)) {
      (is_held_out ? held_out : partition.train).push_back(file);
    } else if (is_held_out) {
      const auto other_name = std::ranges::find_if(items.names, is_the_file);
      require(other_name != items.names.end(), "this run holds out ", folder / file,
              ", which is now passed over. Set accept.data=true to split the data again");
      if (std::ranges::count(held_out, *other_name) == 0) held_out.push_back(*other_name);
    }
  }
  partition.hold_out(held_out);
  return partition;
}

}  // namespace

std::vector<OwnClip> read_own_clips(const fs::path& path, const ClipMaker& maker) {
  const bool is_prepared = (path / "").parent_path().filename() == kOwnSet;
  const std::vector<fs::path> files = data::find_files(path, {is_clip_file, maker.options.on_note, is_prepared});
  require(!files.empty(), path, " holds no .npz or .bvh file");
  std::vector<OwnClip> clips;
  for (const fs::path& file : files) {
    const Object arrays = read_motion(file, maker);
    read_params(arrays, {0, frames_in(arrays)});
    for (const char* name : {"kp2d", "bbx_xys", "f_imgseq"}) {
      require(!arrays.contains(name) || (arrays.contains("T_w2c") && arrays.contains("K_fullimg")), file, " has ", name,
              ", so it needs its camera too: T_w2c and K_fullimg");
    }
    const fs::path name = file == path ? file.filename() : file.lexically_relative(path);
    clips.push_back({data::Items::without_extension(name), arrays, name});
  }
  return clips;
}

OwnSet::OwnSet(const ClipMaker& maker, data::Holdout& holdout) : maker_(maker), holdout_(holdout) {
  const DataOptions& data = maker.options;
  const fs::path folder = fs::exists(data.root() / kOwnSet) ? data.root() / kOwnSet : data.root();
  const bool is_generated = data.path.empty() && data.generate;
  clips_ = is_generated ? generated_clips(maker) : read_own_clips(folder, maker);
  items_ = {.source = data.path, .patterns = data.held_out};
  for (const OwnClip& clip : clips_) items_.names.push_back(clip.file);
  items_.own = data::split_by_folders(items_.names);
  items_.format_1_split = [this, listed = is_generated ? fs::path() : folder] {
    return format_1_split(listed, items_);
  };
}

std::vector<OwnClip> OwnSet::clips_in(data::Split split) const {
  const data::Names names =
      (split == data::Split::all ? holdout_.of_other_data(items_) : holdout_.settle(items_)).of(split);
  std::vector<OwnClip> clips = clips_;
  std::erase_if(clips, [files = std::set(names.begin(), names.end())](const OwnClip& clip) {
    return !files.contains(clip.file);
  });
  return clips;
}

void OwnSet::add_to(Clips& clips) const {
  for (const auto& [name, arrays, file] : clips_in(data::Split::train)) {
    const bool is_bare = std::ranges::none_of(std::array{"T_w2c", "music_embed", "audio_array", "text_embed"},
                                              [&own = arrays](const char* key) { return own.contains(key); });
    clips.add(kOwnSet, name, std::max<int64_t>(frames_in(arrays) / maker_.frames(), 1),
              [&maker = maker_, own = arrays, is_bare](DrawStream& draws) {
                return (is_bare ? bare_clip : recorded_clip)(own, maker, draws);
              });
  }
}

TestSet OwnSet::test_set(data::Split split) const {
  const std::vector<OwnClip> clips = clips_in(split);
  require(!clips.empty(),
          "no clip is held out, since there was only one. To train without validation, set eval.every=0 and "
          "sample.every=0");
  TestSet set{kOwnSet};
  for (const OwnClip& clip : clips)
    set.sequences.emplace_back(clip.name, [clip, &maker = maker_] { return sequence_of(clip, maker); });
  return set;
}

Tensor OwnSet::mean_pose() const {
  const std::vector<OwnClip> training = clips_in(data::Split::train);
  require(!training.empty(), "eval.mean_pose needs training clips, and all are held out");
  std::vector<Mat3> sums(kBodyJoints - 1);
  for (const OwnClip& clip : training) {
    for (size_t i = 0;
         const Quat& rotation : rotations_in(read_params(clip.arrays, {0, frames_in(clip.arrays)}).body_pose)) {
      Mat3& total = sums[i++ % sums.size()];
      total = total + to_matrix(rotation);
    }
  }
  std::vector<Quat> means;
  for (const Mat3& total : sums) means.push_back(to_quaternion(nearest_rotation(total)));
  return axis_angles_of(means, 1)[0];
}

}  // namespace kinema::genmo
