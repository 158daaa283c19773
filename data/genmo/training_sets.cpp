#include <numbers>

#include "data/genmo/records.h"
#include "data/genmo/sets.h"
#include "data/wav.h"
#include "engine/io/npy.h"
#include "engine/io/torch_file.h"
#include "engine/ops/pointwise.h"

namespace kinema::genmo {
namespace {

namespace fs = std::filesystem;
using io::Object;

constexpr int64_t kShortestMotion = 25;

/// One training set, being opened.
struct Source {
  /// One item for each clip's worth of frames.
  int64_t items_in(int64_t frames) const { return std::max<int64_t>(frames / maker.frames(), 1); }
  void add(const std::string& sequence, int64_t count, Clips::Make make) const {
    clips.add(name, sequence, count, std::move(make));
  }

  std::string name;
  std::vector<fs::path> files;  ///< in the order of its row in kSets
  const ClipMaker& maker;
  Clips& clips;
};

/// A whole clip if there is room. The authors never take the very last one.
Range draw_window(int64_t available, int64_t frames, DrawStream& draws) {
  return {draws.integer(0, available - frames), std::min(available, frames)};
}

/// From half a clip to a whole one.
Range draw_part(Range range, int64_t frames, DrawStream& draws) {
  if (range.count < frames / 2) return range;
  const int64_t count = draws.integer(std::max<int64_t>(frames / 2, 2), std::min(frames, range.count) + 1);
  return {draws.integer(range.start, range.start + range.count - count + 1), count};
}

Range range_of(const Object& pair) { return {read_integer(pair[0]), read_integer(pair[1]) - read_integer(pair[0])}; }

BodyParams y_up(const BodyParams& z_up) {
  return turned(z_up, geometry::from_axis_angle({-std::numbers::pi / 2, 0, 0}));
}

BodyParams packed_params(const Object& record, Range range) {
  return read_packed_params(record["pose"], record["trans"], record["beta"], range);
}

Clip with_features(Clip clip, const Object& features, Range range) {
  clip.image_features = read_rows(features["features"], range, {-1});
  clip.boxes = read_rows(features["bbx_xys"], range, {3});
  return clip;
}

void add_amass(const Source& source) {
  const Records motions(source.files[0]);
  for (const std::string& name : motions.names()) {
    const int64_t frames = count_rows(motions[name]["pose"]);
    if (frames < kShortestMotion || name.find("moyo_smplxn") != std::string::npos) continue;
    source.add(name, source.items_in(frames),
               [&maker = source.maker, record = motions[name], frames](DrawStream& draws) {
                 const BodyParams motion =
                     resampled(packed_params(record, draw_span(frames, maker.frames(), draws)), maker.frames());
                 return maker.filmed(ClipMaker::varied(y_up(motion), draws), maker.options.camera, "neutral", draws);
               });
  }
}

Clip text_clip(const Object& record, const Object& texts, const ClipMaker& maker, DrawStream& draws) {
  const int64_t frames = count_rows(record["pose"]), length = std::min(frames, maker.frames());
  StateDict motion;
  for (const auto& [name, rows] : packed_params(record, {draws.integer(0, frames - length + 1), length}).named())
    motion.set(name, padded(rows, maker.frames(), maker.options.zero_pad_text_clips));
  const Tensor text = read_rows(texts, {draws.integer(0, count_rows(texts)), 1}, {-1, -1})[0];
  Clip clip = maker.filmed(ClipMaker::varied(y_up(BodyParams::of(motion)), draws), CameraKind::still,
                           record["gender"].as_string(), draws);
  clip.length = length;
  clip.text = text;
  return clip;
}

void add_humanml3d(const Source& source) {
  const Records motions(source.files[0]), texts(source.files[1]);
  for (const std::string& name : motions.names()) {
    const int64_t frames = count_rows(motions[name]["pose"]);
    if (frames < kShortestMotion) continue;
    source.add(name, source.items_in(frames),
               [&maker = source.maker, record = motions[name], text = texts[name]](DrawStream& draws) {
                 return text_clip(record, text, maker, draws);
               });
  }
}

Clip bedlam_clip(const Object& record, const fs::path& feature_file, Range range, const ClipMaker& maker) {
  const BodyParams world = packed_params(record, range);
  const Tensor shift = read_rows(record["cam_ext"], range, {4, 4}).narrow(1, 0, 3).select(2, 3);
  const BodyParams seen{read_rows(record["global_orient_incam"], range, {3}), world.body_pose, world.betas,
                        read_rows(record["trans_incam"], range, {3}) + shift};
  std::vector<Quat> cameras = rotations_in(seen.global_orient);
  for (size_t t = 0; const Quat& root : rotations_in(world.global_orient)) {
    cameras[t] = cameras[t] * inverse(root);
    ++t;
  }
  const Object features = io::read_torch(feature_file);
  return with_features({seen, world, read_rows(record["cam_int"], range, {3, 3}), camera_turns(cameras),
                        to_gravity_view(cameras, kGravityAlongY, maker.format.gv_y_up)},
                       features, {range.start - read_integer(features["start_end"][0]), range.count});
}

void add_bedlam(const Source& source) {
  const Records motions(source.files[0]);
  std::vector<std::string> ids;
  std::unordered_map<std::string, std::pair<Range, fs::path>> chosen;
  for (const int kind : {0, 1}) {
    const Records ranges(source.files[1 + kind]);
    for (const std::string& id : ranges.names()) {
      const fs::path parts = id, scene = parts.parent_path().parent_path().filename();
      const fs::path features = source.files[3 + kind] / scene / concat(parts.filename(), ".pt");
      if (chosen.insert_or_assign(id, std::pair(range_of(ranges[id]), features)).second) ids.push_back(id);
    }
  }
  for (const std::string& id : ids) {
    source.add(id, 1, [&maker = source.maker, record = motions[id], part = chosen.at(id)](DrawStream& draws) {
      return bedlam_clip(record, part.second, draw_part(part.first, maker.frames(), draws), maker);
    });
  }
}

void add_h36m(const Source& source) {
  const Records motions(source.files[0]), all_features(source.files[1]);
  for (const std::string& name : all_features.names()) {
    const Object& features = all_features[name];
    const int64_t frames = count_rows(features["features"]);
    source.add(name, source.items_in(frames),
               [&maker = source.maker, record = motions[name], features, frames](DrawStream& draws) {
                 const Range range = draw_window(frames, maker.frames(), draws);
                 Clip clip = maker.seen_by(read_params(record["smpl_params_glob"], range),
                                           poses_in(read_steady(record["cam_Rt"], range, {4, 4})), kGravityAlongZ);
                 clip.intrinsics = read_steady(features["K_fullimg"], range, {3, 3});
                 return with_features(clip, features, range);
               });
  }
}

/// The authors replace the ranges of four sequences.
std::vector<Range> ranges_in_3dpw(const std::string& name, const Object& listed) {
  if (name == "courtyard_basketball_00_1") return {{0, 300}, {340, 128}};
  if (name == "courtyard_laceShoe_00_0") return {{0, 620}, {780, 151}};
  if (name == "courtyard_rangeOfMotions_00_1") return {{0, 370}, {410, 191}};
  if (name == "courtyard_shakeHands_00_1") return {{0, 100}, {120, 271}};
  std::vector<Range> ranges;
  for (const Object& pair : listed.elements()) ranges.push_back(range_of(pair));
  return ranges;
}

void add_3dpw(const Source& source) {
  const Records labels(source.files[0]), refits(source.files[1]);
  const bool occluded = source.name == "3dpw_occ";
  for (const std::string& name : refits.names()) {
    const Object& label = labels[name];
    const Object params = refits[name]["smplx_params_incam"];
    const fs::path file = source.files[2] / (name + (occluded ? ".pth" : ".pt"));
    for (const Range whole : ranges_in_3dpw(name, refits[name]["valid_range_list"])) {
      source.add(name, source.items_in(whole.count), [=, &maker = source.maker](DrawStream& draws) {
        const Range range = draw_part(whole, maker.frames(), draws);
        const Object features = io::read_torch(file);
        return with_features(
            {.in_camera = read_params(params, range),
             .intrinsics = read_steady(label["K_fullimg"], range, {3, 3}),
             .camera_turns = camera_turns(rotations_of(poses_in(read_rows(label["T_w2c"], range, {4, 4})))),
             .keypoints = occluded ? read_rows(features["vitpose"], range, {kCocoKeypoints, 3}) : Tensor()},
            features, range);
      });
    }
  }
}

Clip dance_clip(const Object& record, const Object& music, const ClipMaker& maker, DrawStream& draws) {
  const Range range = draw_window(std::min(count_rows(record["bbox_xyxy"]), count_rows(music)), maker.frames(), draws);
  Clip clip = maker.seen_by(
      read_packed_params(record["smpl_pose_global"], record["smpl_trans_global"], zeros({kSmplxBetas}), range),
      poses_in(read_steady(record["T_w2c"], range, {4, 4})), kGravityAlongZ);
  clip.intrinsics = read_steady(record["intrinsics"], range, {3, 3});
  clip.music = read_rows(music, range, {-1});
  clip.has_camera = clip.has_contacts = false;
  return clip;
}

void add_aistpp(const Source& source) {
  std::vector<std::string> split;
  for (const Object& name : io::from_numpy(io::read_torch(source.files[0])).elements())
    split.push_back(name.as_string());
  const Records motions(source.files[1]);
  for (const std::string& name : motions.names()) {
    if (std::find(split.begin(), split.end(), name) == split.end()) continue;
    const fs::path music = source.files[2] / (name + "_musicfeat_fps30.pt");
    source.add(name, 1, [&maker = source.maker, record = motions[name], music](DrawStream& draws) {
      return dance_clip(record, io::read_torch(music), maker, draws);
    });
  }
}

Clip speech_clip(const fs::path& folder, const std::string& id, const ClipMaker& maker, DrawStream& draws) {
  const fs::path file = folder / "smplxflame_30" / (id + ".npz");
  const io::Npz npz(file);
  const auto array = [&](const char* name) { return Object(npz[name]).from(concat(file, ": ", name)); };
  const Object poses = array("poses");
  const Range range = draw_window(count_rows(poses), maker.frames(), draws);
  Clip clip = maker.filmed(read_packed_params(poses, array("trans"), array("betas"), range), CameraKind::still,
                           npz.text("gender"), draws);
  clip.audio = audio_of(data::read_wav(folder / "wave16k" / (id + ".wav"), kAudioRate), range);
  return clip;
}

void add_beat2(const Source& source) {
  for (const Object& entry : io::read_torch(source.files[0])["train"].elements()) {
    const std::string id = entry["video_id"].as_string();
    const fs::path folder = source.files[0].parent_path() / entry["subset"].as_string();
    source.add(id, 1, [=, &maker = source.maker](DrawStream& draws) { return speech_clip(folder, id, maker, draws); });
  }
}

struct SetFiles {
  const char *name, *folder;
  std::vector<const char*> files;
  void (*add)(const Source&);

  std::vector<fs::path> paths(const DataOptions& data) const {
    std::vector<fs::path> all;
    for (const char* file : files) all.push_back((data.root() / folder / file).lexically_normal());
    return all;
  }
};

const SetFiles& files_of(const std::string& name) {
  static const SetFiles kSets[]{
      {"amass", "AMASS/hmr4d_support", {"smplxpose_v2.pth"}, add_amass},
      {"bedlam",
       "BEDLAM/hmr4d_support",
       {"smplpose_v2.pth", "mid_to_valid_range_all60.pt", "mid_to_valid_range_maxspan60.pt", "imgfeats/bedlam_all60",
        "imgfeats/bedlam_maxspan60"},
       add_bedlam},
      {"h36m", "H36M/hmr4d_support", {"smplxpose_v1.pt", "vitfeat_h36m.pt"}, add_h36m},
      {"3dpw",
       "3DPW/hmr4d_support",
       {"train_3dpw_gt_labels.pt", "train_refit_smplx.pt", "imgfeats/3dpw_train_smplx_refit"},
       add_3dpw},
      {"3dpw_occ",
       "3DPW/hmr4d_support",
       {"train_3dpw_gt_labels.pt", "train_refit_smplx.pt", "imgfeats/3dpw_occ_train"},
       add_3dpw},
      {"aistpp", "AIST++", {"train.pt", "annot_aist_30fps.pt", "musicfeat_v2"}, add_aistpp},
      {"beat2", "BEAT2", {"all_splits.pth"}, add_beat2},
      {"humanml3d",
       "HumanML3D_SMPL",
       {"hmr4d_support/humanml3d_smplhpose_train.pth", "t5_embeddings_v1_half/all_text_embed.pth"},
       add_humanml3d}};
  for (const SetFiles& set : kSets) {
    if (name == set.name) return set;
  }
  fail("data.train_sets has '", name,
       "': expected amass, bedlam, h36m, 3dpw, aistpp, beat2, humanml3d, 3dpw_occ or own");
}

}  // namespace

Range draw_span(int64_t available, int64_t frames, DrawStream& draws) {
  const int64_t span = std::min(draws.integer(2 * frames / 3, 3 * frames / 2), available);
  return {draws.integer(0, available - span + 1), span};
}

Tensor audio_of(const Tensor& samples, Range range) {
  const int64_t start = range.start * kAudioPerFrame, count = range.count * kAudioPerFrame;
  return padded(samples, start + count, true).narrow(0, start, count);
}

std::string origin_of(const std::string& set) {
  const bool from_gvhmr = set != "3dpw_occ" && set != "aistpp" && set != "beat2" && set != "humanml3d";
  return concat("the set ", set, ", as prepared by the authors of ",
                from_gvhmr ? "GVHMR (see github.com/zju3dv/GVHMR)" : "GENMO (see github.com/NVlabs/GENMO)");
}

void need_training_set(Needs& needs, const std::string& set, const ClipMaker& maker) {
  const std::vector<fs::path> files = files_of(set).paths(maker.options);
  for (const fs::path& file : files) needs.add(file, origin_of(set));
  if (set == "beat2" && fs::exists(files[0])) {
    for (const Object& entry : io::read_torch(files[0])["train"].elements()) {
      const std::string id = entry["video_id"].as_string();
      const fs::path folder = files[0].parent_path() / entry["subset"].as_string(),
                     motion = folder / "smplxflame_30" / (id + ".npz");
      for (const fs::path& file : {motion, folder / "wave16k" / (id + ".wav")}) needs.add(file, origin_of(set));
      if (fs::exists(motion)) maker.bodies.need(needs, Bodies::Family::smplx, io::Npz(motion).text("gender"));
    }
  }
  if (set != "humanml3d" || !fs::exists(files[0])) return;
  for (const auto& [name, record] : io::read_torch(files[0]).items())
    maker.bodies.need(needs, Bodies::Family::smplx, record["gender"].as_string());
}

void add_training_set(Clips& clips, const std::string& set, const ClipMaker& maker) {
  const int64_t before = clips.size();
  const Source source{set, files_of(set).paths(maker.options), maker, clips};
  files_of(set).add(source);
  require(clips.size() > before, source.files[0], " has no sequence to train on");
}

}  // namespace kinema::genmo
