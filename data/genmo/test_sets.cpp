#include <numbers>

#include "data/genmo/sets.h"
#include "engine/io/torch_file.h"
#include "engine/ops/ops.h"

namespace kinema::genmo {
namespace {

namespace fs = std::filesystem;
using io::Object;

constexpr int64_t kSmplJoints = 24;
constexpr std::string_view kEmdb1 = "14 23 31 32 33 42 44 49 50 51 57 59 60 64 68 69 76";
constexpr std::string_view kEmdb2 = "09 19 20 24 27 28 29 30 35 36 37 40 48 49 55 56 57 58 61 64 65 77 78 79 80";

/// Those of the mirrored video come last.
std::vector<fs::path> files_of(const std::string& set, const ClipMaker& maker) {
  const auto in = [&](const char* folder, std::vector<const char*> names, const char* flipped) {
    if (flipped != nullptr && maker.format.has_flipped) names.push_back(flipped);
    std::vector<fs::path> files;
    for (const char* name : names) files.push_back(maker.options.support(folder) / name);
    return files;
  };
  if (set == "emdb1" || set == "emdb2")
    return in("EMDB", {"emdb_vit_v4.pt", "emdb_slam_traj.pt"}, "imgfeats/emdb_flip");
  if (set == "rich") return in("RICH", {"rich_test_labels.pt", "rich_test_preproc.pt", "cam2params.pt"}, nullptr);
  require(set == "3dpw", "data.test_sets has '", set, "': expected emdb1, emdb2, 3dpw, rich or own");
  return in("3DPW",
            {"test_3dpw_gt_labels.pt", "3dpw_test_slam_traj.pt", "preproc_test_bbx.pt", "preproc_test_kp2d_v0.pt",
             "imgfeats/3dpw_test"},
            "imgfeats/3dpw_test_flip");
}

/// A sequence with SMPL's truth, whose camera's turns come from SLAM. `mirror_at` minus x is x in the mirrored video,
/// whose features are in the file `flipped`, if that is given.
Sequence tracked(Object conditions, const Object& label, const Object& slam, const fs::path& flipped,
                 double mirror_at) {
  const Range all{0, count_rows(conditions["valid"])};
  std::vector<Quat> cameras = rotations_in_matrices(read_rows(slam["pred_cam_R"], all, {3, 3}).transpose(1, 2));
  conditions.set("cam_angvel", camera_turns(cameras));
  if (!flipped.empty()) {
    const Tensor sides = from_vector<int64_t>({0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15});
    const Tensor keypoints = index_select(read_rows(conditions["kp2d"], all, {kCocoKeypoints, 3}), 1, sides);
    for (Quat& camera : cameras) camera = geometry::from_axis_angle({std::numbers::pi, 0, 0}) * camera;
    const Object features = io::read_torch(flipped);
    conditions.set("flip_test/kp2d", cat({mirror_at - keypoints.narrow(2, 0, 1), keypoints.narrow(2, 1, 2)}, 2))
        .set("flip_test/cam_angvel", camera_turns(cameras))
        .set("flip_test/bbx_xys", features["bbx_xys"])
        .set("flip_test/f_imgseq", features["features"]);
  }
  return {conditions, read_params(label["smpl_params"], all, kSmplJoints),
          poses_in(read_rows(label["T_w2c"], all, {4, 4})), label["gender"].as_string()};
}

TestSet open_emdb(const std::string& name, const std::vector<fs::path>& files, const ClipMaker& maker) {
  const bool is_first = name == "emdb1";
  TestSet set{name, Bodies::Family::smpl, is_first, !is_first};
  const Records labels(files[0]), slams(files[1]);
  for (const std::string& id : labels.names()) {
    const size_t number = id.find('_') + 1;
    if (id.find('_', number) != number + 2 || (is_first ? kEmdb1 : kEmdb2).find(id.substr(number, 2)) == id.npos)
      continue;
    const fs::path flipped = maker.format.has_flipped ? files.back() / (id + ".pt") : "";
    const double width = id == "P0_09_outdoor_walk" ? 720 : 1440, height = width * 4 / 3;
    const double focal_length = maker.options.focal_rule == FocalRule::fov ? height : std::hypot(width, height);
    set.sequences.emplace_back(id, [=, label = labels[id], slam = slams[id]] {
      const Object conditions = Object::dict({{"valid", label["mask"]},
                                              {"kp2d", label["kp2d"]},
                                              {"bbx_xys", label["bbx_xys"]},
                                              {"f_imgseq", label["features"]},
                                              {"K_fullimg", intrinsics(focal_length, width, height)}});
      return tracked(conditions.from(label.where()), label, slam, flipped, width - 1);
    });
  }
  return set;
}

TestSet open_3dpw(const std::vector<fs::path>& files, const ClipMaker& maker) {
  TestSet set{"3dpw", Bodies::Family::smpl, true, false};
  const Records labels(files[0]), slams(files[1]), all_boxes(files[2]), all_keypoints(files[3]);
  for (const std::string& id : labels.names()) {
    const fs::path flipped = maker.format.has_flipped ? files.back() / (id + ".pt") : "";
    set.sequences.emplace_back(
        id, [=, label = labels[id], slam = slams[id], boxes = all_boxes[id], keypoints = all_keypoints[id]] {
          const Object conditions = Object::dict({{"valid", label["mask_wham"]},
                                                  {"kp2d", keypoints},
                                                  {"bbx_xys", boxes["bbx_xys"]},
                                                  {"f_imgseq", io::read_torch(files[4] / (id + ".pt"))["features"]},
                                                  {"K_fullimg", label["K_fullimg"]}});
          const Object size = label["img_wh"];
          const double width =
              size.is_sequence() ? static_cast<double>(read_integer(size[0])) : read_array(size, {2})[0].item();
          return tracked(conditions.from(label.where()), label, slam, flipped, width);
        });
  }
  return set;
}

/// "test/Gym_013_burpee4/cam_06" was filmed by "Gym_6".
std::string rich_camera_of(const fs::path& id) {
  const std::string scene = id.parent_path().filename(), camera = id.filename();
  return concat(scene.substr(0, scene.find('_')), '_', std::atoi(camera.c_str() + camera.find('_') + 1));
}

/// No error depends on the axes of the true world, so the authors' alignment of it is not needed.
TestSet open_rich(const std::vector<fs::path>& files, const ClipMaker& maker) {
  TestSet set{"rich"};
  const Records labels(files[0]), all_inputs(files[1]), cameras(files[2]);
  for (const std::string& id : labels.names()) {
    const std::string gender = maker.options.rich_neutral_truth ? "neutral" : labels[id]["gender"].as_string();
    set.sequences.emplace_back(
        id, [=, label = labels[id], inputs = all_inputs[id], camera = cameras[rich_camera_of(id)]] {
          const Range all{0, count_rows(label["frame_id"])};
          const Object conditions = Object::dict({{"kp2d", inputs["kp2d"]},
                                                  {"bbx_xys", inputs["bbx_xys"]},
                                                  {"f_imgseq", inputs["f_imgseq"]},
                                                  {"K_fullimg", camera[1]},
                                                  {"T_w2c", camera[0]}});
          return Sequence{conditions.from(inputs.where()), read_params(label["gt_smplx_params"], all),
                          poses_in(read_steady(camera[0], all, {4, 4})), gender};
        });
  }
  return set;
}

}  // namespace

void need_test_set(Needs& needs, const std::string& set, const ClipMaker& maker) {
  for (const fs::path& file : files_of(set, maker)) needs.add(file, origin_of(set));
  if (set == "3dpw") maker.bodies.need(needs, Bodies::Map::joints_of_3dpw);
  if (set == "rich" && maker.options.rich_neutral_truth) return;
  for (const char* gender : {"male", "female"})
    maker.bodies.need(needs, set == "rich" ? Bodies::Family::smplx : Bodies::Family::smpl, gender);
}

TestSet open_test_set(const std::string& name, const ClipMaker& maker) {
  const std::vector<fs::path> files = files_of(name, maker);
  const TestSet set = name == "rich"   ? open_rich(files, maker)
                      : name == "3dpw" ? open_3dpw(files, maker)
                                       : open_emdb(name, files, maker);
  require(!set.sequences.empty(), files[0], " has no sequence of the set ", name);
  return set;
}

}  // namespace kinema::genmo
