// Motion data: the authors' files against what their loader gave, BVH, and paths of the head.
#include <cmath>

#include "data/hdf5.h"
#include "data/media.h"
#include "data/motion/generated_walks.h"
#include "data/motion/head_path.h"
#include "data/motion/prepare.h"
#include "data/motion/retarget.h"
#include "data/video_dataset.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "models/geometry/tensors.h"
#include "models/metrics/pose.h"
#include "tests/egoallo/harness.h"
#include "tests/support/expect.h"

namespace kinema::testing {
namespace {

using namespace data;
using namespace geometry;
using Names = std::vector<std::string>;
using Strategy = WindowOptions::Strategy;

const Names kArrays{"T_world_root", "body_quats",      "hand_quats",        "betas",         "contacts",
                    "T_world_cpf",  "T_cpf_tm1_cpf_t", "height_from_floor", "joints_wrt_cpf"};

StateDict arrays_of(const MotionClip& clip) {
  StateDict arrays;
  for (const std::string& name : kArrays) arrays.set(name, clip.read(name));
  return arrays;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

class MotionFiles : public EgoAllo {
 protected:
  fs::path write(const std::string& name, const std::string& text) const {
    io::write_file_atomically(folder / name, text);
    return folder / name;
  }
};

class AuthorsData : public MotionFiles {
 protected:
  void SetUp() override {
    MotionFiles::SetUp();
    if (!has_hdf5()) GTEST_SKIP() << "no HDF5";
    set = open_motion_hdf5(kEgoSample / "dataset.hdf5", kEgoSample / "dataset_files.txt");
  }

  MotionWindows windows(const Names& splits, int64_t length, Strategy strategy = Strategy::deterministic) const {
    WindowOptions options{length, strategy, 1, kArrays};
    options.arrays.emplace_back("mask");
    return {clips_of(set, {splits}, items_of(set, {splits}, 0).own, Split::train), options};
  }

  /// A copy of one clip, with an array changed or, if undefined, left out.
  std::string altered(const std::string& clip, const std::string& changed, const Tensor& values) const {
    write_hdf5(folder / "x.hdf5", [&](const Hdf5Sink& add) {
      for (const auto& [name, array] : arrays_of(set.clips[0])) {
        if (name != changed || values.defined()) add(concat(clip, '/', name), name == changed ? values : array);
      }
    });
    write("x_files.txt", clip + "\r\n\r\n");
    return "egoallo train configs/egoallo/tiny.toml --data @/x.hdf5 --out @/run --steps 1 --batch 1 --device cpu "
           "model.include_hands=true";
  }

  MotionSet set;
  const std::string prepare =
      concat("egoallo prepare --out @/x.hdf5 --smplh-npz-path ", kEgoSample / "smplh/neutral/model.npz ");
};

TEST_F(AuthorsData, WindowsAreThoseOfTheirLoader) {
  const StateDict expected = io::read_safetensors(kEgoSample / "expected.safetensors").tensors;
  const auto check = [&](const std::string& name, const MotionWindows& dataset, const std::vector<int>& indices) {
    EXPECT_EQ(dataset.size(), expected.at(name + "/len").item()) << name;
    for (int index : indices) {
      const StateDict want = expected.under(concat(name, '/', index, '/'));
      ItemRandom random;
      if (const Tensor drawn = want.find("draw_integers"); drawn.defined()) {
        random.supply("start", drawn[drawn.size(0) - 1][2].item());
        if (drawn.size(0) == 2) random.supply("length", drawn[0][2].item() - drawn[0][0].item());
      }
      const StateDict got = dataset.get(index, random);
      ASSERT_EQ(got.size(), 10);
      for (const auto& [array, values] : got)
        EXPECT_EQ(relative_error(values, want.at(array)), 0) << name << ' ' << array;
    }
  };
  check("train_val_7", windows({"train", "val"}, 7), {0, 6, 19});
  check("test_9", windows({"test"}, 9), {5});
  check("uniform_6", windows({"train", "val"}, 6, Strategy::random_uniform_len), {2});
  check("variable_20", windows({"train", "val"}, 20, Strategy::random_variable_len), {1});
  for (const auto& [split, length] : expected.under("len_5/"))
    EXPECT_EQ(windows({split}, 5).size(), length.item()) << split;
  EXPECT_EQ(windows({"train", "val"}, 30).size(), expected.at("len_30/train_val").item());
}

TEST_F(AuthorsData, PrepareWritesWhatTheirScriptsDo) {
  const Result result = run(concat(prepare, kEgoSample / "amass kinema.fix_hands=false --gender-conversion ",
                                   kEgoSample / "data/smplh_gender_conversion"));
  EXPECT_THAT(result.errors, ::testing::HasSubstr("short_poses.npz is left out"));
  EXPECT_EQ(text_of(folder / "x_files.txt"), text_of(kEgoSample / "dataset_files.txt"));
  const MotionSet own = open_motion_hdf5(folder / "x.hdf5", folder / "x_files.txt");
  for (size_t i = 0; i < own.clips.size(); ++i) {
    for (const auto& [name, want] : arrays_of(set.clips[i]))
      EXPECT_LE(relative_error(own.clips[i].read(name), want), 1e-5) << own.clips[i].name << ' ' << name;
  }
}

TEST_F(AuthorsData, MistakesNameTheFileAndTheCause) {
  expect_refused(altered("amass/CMU/a.npz", "", {}), "x.hdf5 matches the splits [train]");
  expect_refused(altered("CMU/a.npz", "", {}) + " data.subseq_len=44", "x.hdf5 has no clip to use: all are too short");
  expect_refused(altered("CMU/a.npz", "", {}) + " data.train_splits=trian", "unknown split 'trian'");
  expect_refused(altered("CMU/a.npz", "", {}) + " data.held_out=b", "\"b\" matches nothing");
  expect_refused(altered("CMU/a.npz", "contacts", {}), "x.hdf5, clip CMU/a.npz: the array contacts is missing");
  expect_refused(altered("CMU/a.npz", "betas", zeros({1, 10})), "betas is [1, 10], expected [1, 16]");
  const Tensor contacts = zeros({43, 21});
  contacts[5][2].fill_(NAN);
  expect_refused(altered("CMU/a.npz", "contacts", contacts), "x.hdf5, clip CMU/a.npz: contacts holds NaN in row 5");
  run(altered("CMU/a.npz", "hand_quats", {}));

  io::write_npz(folder / "amass/CMU/a_poses.npz", {{"poses", zeros({99, 165})}, {"trans", zeros({99, 3})}});
  const std::string before = text_of(folder / "x.hdf5");
  expect_refused(prepare + "@/amass", "a_poses.npz: poses is [99, 165], which is for another body model");
  expect_refused(prepare + "@/amass prepare.skip_bad=true", "none of the 1 files");
  expect_refused("egoallo prepare @/amass --out @/x.hdf5", "a_poses.npz is from AMASS, which needs SMPL-H");
  io::write_npz(folder / "smplx.npz",
                {{"v_template", zeros({9, 3})}, {"shapedirs", zeros({9, 3, 16})}, {"J_regressor", zeros({55, 9})}});
  expect_refused(prepare + "@/amass --smplh-npz-path @/smplx.npz",
                 "smplx.npz is the wrong body model: it has 55 joints (SMPL-X)");
  EXPECT_EQ(text_of(folder / "x.hdf5"), before);
}

TEST(Capture, FixedHandsKeepStepWithTheBodyAndChangeSides) {
  Capture capture{30, {}, std::vector<Pose>(30)};
  for (int t = 0; t < 30; ++t) {
    std::vector<Quat>& frame = capture.rotations.emplace_back(kSmplhJoints - 1);
    frame[kLeftWrist - 1] = frame[kBodyJoints - 1] = from_axis_angle(0.01 * t * Vec3{1, 2, 3});
  }
  for (const bool mirror : {false, true}) {
    const auto gap = [&](bool fix_hands) {
      const StateDict arrays = prepare_clip(capture, generic_body(), {mirror, fix_hands}).arrays;
      return relative_error(arrays.at("hand_quats").select(1, mirror ? kFingerJoints : 0),
                            arrays.at("body_quats").select(1, (mirror ? kRightWrist : kLeftWrist) - 1));
    };
    EXPECT_EQ(gap(true), 0);
    EXPECT_GT(gap(false), 0.01);
  }
}

TEST(Capture, TheFloorIsTheLowestClustersMedian) {
  EXPECT_DOUBLE_EQ(lowest_cluster({0.1, 0.101, 0.102, -0.5, 0.3, 0.4}), 0.101);
  EXPECT_DOUBLE_EQ(lowest_cluster({0.1, 0.101, 0.102, -0.5, -0.3}), -0.4) << "the outliers are a cluster";
  EXPECT_DOUBLE_EQ(lowest_cluster({0.1, 0.101, 0.102, 0.1065}), 0.1015) << "with its border";
}

TEST(Splits, AHeldOutClipTakesItsMirrorImageAlong) {
  MotionSet set;
  for (const char* name : {"BVH/a.bvh", "BVH/a_reflect.bvh", "BVH/b.bvh", "BVH/b_reflect.bvh", "GRAB/c.npz"})
    set.clips.push_back({name, 50});
  const auto names = [&](const SplitRules& rules, Split split) {
    return clips_of(set, rules, Holdout().settle(items_of(set, rules, 49)), split).names();
  };
  const SplitRules rules{.train = {"train", "GRAB"}};
  EXPECT_EQ(names(rules, Split::test), (Names{"BVH/b.bvh", "BVH/b_reflect.bvh"}));
  EXPECT_EQ(names(rules, Split::train), (Names{"BVH/a.bvh", "BVH/a_reflect.bvh", "GRAB/c.npz"}));
  EXPECT_EQ(names({.held_out = {"a_ref*"}}, Split::train), (Names{"BVH/b.bvh", "BVH/b_reflect.bvh"}));
  EXPECT_EQ(clips_of(set, {}, items_of(set, {}, 49).own, Split::all).clips.size(), 5);
  EXPECT_TRUE(Holdout().settle(items_of(set, {}, 50)).held_out().empty());
}

TEST(Splits, TheTestSetsOfAmassChooseNoCheckpoint) {
  MotionSet set;
  for (const char* name : {"CMU/a.npz", "SFU/b.npz", "SSM_synced/c.npz"}) set.clips.push_back({name, 50});
  const Partition partition = Holdout().settle(items_of(set, {}, 9));
  EXPECT_EQ(partition.of(Split::train), Names{"CMU/a.npz"});
  EXPECT_EQ(partition.of(Split::validation), Names{"SFU/b.npz"});
  EXPECT_EQ(partition.of(Split::test), Names{"SSM_synced/c.npz"});
}

class BvhFiles : public MotionFiles {
 protected:
  void SetUp() override {
    MotionFiles::SetUp();
    walk = trainers::true_motion(arrays_of(generated_walks().clips[0]), generic_body());
    write_bvh(folder / "walk.bvh", generic_body().mean, walk, 30);
    text = text_of(folder / "walk.bvh");
  }

  static Motion retargeted(const fs::path& file) {
    const Capture capture = retarget(read_bvh(file), generic_body());
    Motion motion;
    for (const Pose& root : capture.roots)
      motion.push_back(generic_body().skeleton(capture.betas).pose(root, capture.rotations[motion.size()]));
    return motion;
  }

  /// The motion in a rig whose joints have these axes of their own.
  fs::path rigged(Motion motion, const std::function<Quat(int)>& axes) const {
    Skeleton rig = generic_body().mean;
    for (int j = 0; j < kBodyJoints; ++j) {
      if (j > 0) rig.offsets[j] = inverse(axes(kBodyParents[j])) * rig.offsets[j];
      for (std::vector<Pose>& joints : motion) joints[j].rotation = joints[j].rotation * axes(j);
    }
    write_bvh(folder / "rigged.bvh", rig, motion, 30);
    return folder / "rigged.bvh";
  }

  static Motion moved(Motion motion, const Pose& by) {
    for (std::vector<Pose>& joints : motion)
      for (Pose& joint : joints) joint = by * joint;
    return motion;
  }

  static std::vector<Pose> t_pose() {
    return generic_body().mean.pose({from_axis_angle({M_PI / 2, 0, 0}), {0, 0, 0.95}}, std::vector<Quat>(21));
  }

  Motion walk;
  std::string text;
};

TEST_F(BvhFiles, ChannelsApplyInTheirOwnOrder) {
  const Bvh bvh = read_bvh(
      write("x.bvh",
            "HIERARCHY\nROOT a b {\nOFFSET 9 9 9\nCHANNELS 5 Xrotation Yposition Xposition Zposition Zrotation\n"
            "End Site { OFFSET 2 0 0 }\n}\nMOTION\nFrames: 1\nFrame Time: .0083333\n90 1 +2 3e0 90"));
  EXPECT_EQ(bvh.fps, 120);
  EXPECT_EQ(bvh.joints[0].name, "a b");
  EXPECT_LT(norm(bvh.pose(bvh.frames[0])[1].position - Vec3{2, 1, 5}), 1e-12);
}

TEST_F(BvhFiles, WhatIsWrittenIsReadBack) {
  std::string foreign = "\xef\xbb\xbf" + replaced(text, "\n", " \r\n\r\n");
  for (const auto& [from, to] :
       {std::pair("left_wrist", "mixamorig:LeftHand"), {"right_wrist", "hand.R"}, {"left_ankle", "Bip01 L Ankle"}})
    foreign = replaced(foreign, from, to);
  for (const fs::path& file : {folder / "walk.bvh", write("foreign.bvh", foreign)}) {
    EXPECT_LT(mpjpe(retargeted(file), walk), 1e-5);
    EXPECT_LT(orientation_error(retargeted(file), walk, kHead), 1e-5);
  }
}

TEST_F(BvhFiles, AnOpeningTPoseIsTheReferenceWhateverTheJointsAxesAndTheUnit) {
  // The same motion on twice the scale, where each joint has axes of its own.
  const auto axes = [](int joint) { return from_axis_angle({0.3 * joint, 1, -0.2 * joint}); };
  Skeleton odd = generic_body().mean;
  Motion motion = walk;
  motion.insert(motion.begin(), odd.pose({from_axis_angle({M_PI / 2, 0, 0})}, std::vector<Quat>(21)));
  for (int j = 0; j < kBodyJoints; ++j) {
    odd.offsets[j] = 2 * (inverse(axes(kBodyParents[j])) * odd.offsets[j]);
    for (std::vector<Pose>& joints : motion) joints[j] = {joints[j].rotation * axes(j), 2 * joints[j].position};
  }
  write_bvh(folder / "odd.bvh", odd, motion, 30);
  EXPECT_LT(mpjpe(retargeted(folder / "odd.bvh"), walk), 1e-5);
}

TEST_F(BvhFiles, WithoutAStandingPoseTheBonesGiveTheReference) {
  const auto bone = [](int j) {
    const auto child = std::ranges::find(kBodyParents, j) - kBodyParents.begin();
    return j == kPelvis ? Vec3{0, 1, 0} : generic_body().mean.offsets[child < kBodyJoints ? child : j];
  };
  const auto is_arm = [](int j) { return j >= kLeftCollar && j != kHead; };
  const auto along = [&](int j, const Vec3& axis, int quarters) {
    const Vec3 across = is_arm(j) ? Vec3{0, 0, 1} : Vec3{1, 0, 0}, y = normalized(bone(j));
    return to_quaternion(transposed({across, y, cross(across, y)})) * from_axis_angle({0, quarters * M_PI / 2, 0}) *
           rotation_between(axis, {0, 1, 0});
  };
  const std::map<std::string, std::function<Quat(int)>> rigs{
      {"along X",
       [&](int j) {
         return along(j, {1, 0, 0}, 0);
       }},
      {"along X or against it, and rolled",
       [&](int j) {
         return along(j, {j % 2 == 0 ? 1.0 : -1.0, 0, 0}, j);
       }},
      {"arms up",
       [&](int j) {
         return is_arm(j) ? along(j, {0, 1, 0}, 0) : Quat{};
       }},
      {"feet down",
       [&](int j) {
         return j == kLeftAnkle || j == kRightAnkle ? along(j, {0, -1, 0}, 0) : Quat{};
       }},
      {"any axes", [](int j) {
         return from_axis_angle({0.3 * j, 1, -0.2 * j});
       }}};
  for (const auto& [name, axes] : rigs) {
    const Motion read = retargeted(rigged(walk, axes));
    EXPECT_LT(mpjpe(read, walk), 0.02) << name;
    for (int j = 0; j < kBodyJoints; ++j) {
      // write_bvh lays an End Site along the bone before it, which in such axes is anywhere.
      if (name == "any axes" && std::ranges::count(kBodyParents, j) == 0) continue;
      const Quat error = inverse(read[9][j].rotation) * walk[9][j].rotation;
      EXPECT_LT(norm(to_axis_angle(error)), 25 * M_PI / 180) << name << ", " << joint_name(j);
    }
  }
}

TEST_F(BvhFiles, UpComesFromTheWholeTake) {
  const Quat z_up = from_axis_angle({M_PI / 2, 0, 0});  // which undoes the turn that write_bvh makes
  for (const double heading : {0.0, M_PI / 2, M_PI, -M_PI / 2}) {
    const std::vector<Pose> lying = generic_body().mean.pose({from_axis_angle({0, 0, heading}), {0.3, 0.4, 0.1}}, [&] {
      std::vector<Quat> rotations(21);
      rotations[kLeftShoulder - 1] = from_axis_angle({0, 0, -1.2});
      return rotations;
    }());
    const Motion asleep(4 * walk.size(), lying);
    Motion waking = asleep;
    waking.insert(waking.end(), walk.begin(), walk.end());
    const auto own_axes = [](int) { return Quat{}; };
    EXPECT_LT(mpjpe(retargeted(rigged(asleep, own_axes)), asleep), 1e-5) << heading;
    EXPECT_LT(mpjpe(retargeted(rigged(waking, own_axes)), waking), 1e-5) << heading;
    EXPECT_LT(mpjpe(retargeted(rigged(moved(waking, {z_up}), own_axes)), waking), 1e-5) << heading;
  }
}

TEST_F(BvhFiles, AnAddedTPoseIsLeftOutAndOneThatIsActedIsKept) {
  const auto own_axes = [](int) { return Quat{}; };
  for (const int added : {1, 3}) {
    Motion motion = walk;
    motion.insert(motion.begin(), added, t_pose());
    const Motion read = retargeted(rigged(motion, own_axes));
    ASSERT_EQ(read.size(), walk.size());
    EXPECT_LT(mpjpe(read, walk), 1e-5);
  }
  Motion gliding;
  for (int t = 0; t < 9; ++t) gliding.push_back(moved({t_pose()}, {{}, {0.1 * t, 0, 0}})[0]);
  EXPECT_EQ(retargeted(rigged(gliding, own_axes)).size(), 9);
}

TEST_F(BvhFiles, NamesMayHaveAnyPrefixAndTheCountBeOffByOne) {
  for (const std::string prefix : {"Model_", "Troll:", "CC_Base_", "DEF-", "Actor 2 ", "Rig|take1"}) {
    const std::string named = replaced(replaced(text, "JOINT ", "JOINT " + prefix), "ROOT ", "ROOT " + prefix);
    EXPECT_LT(mpjpe(retargeted(write("a.bvh", named)), walk), 1e-5) << prefix;
  }
  const auto stating = [&](size_t count) {
    return read_bvh(write("a.bvh", replaced(text, concat("Frames: ", walk.size()), concat("Frames: ", count))));
  };
  for (const size_t count : {walk.size() - 1, walk.size() + 1}) EXPECT_EQ(stating(count).frames.size(), walk.size());
  EXPECT_REFUSED(stating(walk.size() + 2), "and says that it has");
}

TEST_F(BvhFiles, ALowRateIsInterpolated) {
  Motion halved;
  for (size_t t = 0; t < walk.size(); t += 2) halved.push_back(walk[t]);
  write_bvh(folder / "slow.bvh", generic_body().mean, halved, 15);
  const auto path_of = [&](const char* name) {
    Tensor poses;
    prepare_motion(folder / name, generic_body(), {},
                   {.clip = [&](const std::string&, const StateDict& arrays) { poses = arrays.at("T_world_root"); },
                    .note = [](auto&&...) {},
                    .progress = [](auto&&...) {}});
    return poses.narrow(0, 0, 30).narrow(1, 4, 3);
  };
  EXPECT_LT(relative_error(path_of("slow.bvh"), path_of("walk.bvh")), 0.02);
}

TEST_F(BvhFiles, BadFilesAreRefused) {
  const auto refused = [&](const std::string& content, const std::string& message) {
    expect_refused(
        concat("egoallo train configs/egoallo/tiny.toml --out @/run --device cpu --data ", write("bad.bvh", content)),
        message);
  };
  refused(text.substr(0, text.size() - 30), "channels");
  refused(text.substr(0, 900), "bad.bvh line");
  refused(replaced(text, "Frames: ", "Frames: 1"), "and says that it has");
  refused(text.substr(0, text.rfind(' ')) + " NaN", "expected a finite number, got 'NaN'");
  refused(replaced(text, "head", "skull"), "bad.bvh: no joint is named as the head");
  refused(replaced(text, "Time: 0.0", "Time: 0."), "at 30 frames a second or more");
}

TEST_F(MotionFiles, AriasTrajectoryIsThinnedAndMovedToTheEyes) {
  std::string csv =
      "graph_uid,tracking_timestamp_us,tx_world_device,ty_world_device,tz_world_device,qx_world_device,qy_world_device,"
      "qz_world_device,qw_world_device\n";
  for (int i = 0; i < 100; ++i) csv += concat("a,", 5000 + 1000 * i, ',', i, ",0,1,0,0,1,0\n");
  const HeadPath path = read_aria_trajectory(write("a.csv", csv), {{}, {0.5, 0, 0}});
  EXPECT_EQ(path.timestamps_ns, (std::vector<int64_t>{5'000'000, 38'000'000, 71'000'000, 104'000'000}));
  EXPECT_LT(norm(path.poses[1].position - Vec3{32.5, 0, 1}), 1e-12);
  EXPECT_REFUSED(read_aria_trajectory(write("a.csv", replaced(csv, "qw_", "q_")), {}), "no column qw_world_device");
  EXPECT_REFUSED(read_aria_trajectory(write("a.csv", replaced(csv, ",7000,", ",6000,")), {}),
                 "a.csv line 4: tracking_timestamp_us must rise");
}

TEST_F(MotionFiles, AGapOrAnotherGraphInAriasTrajectoryIsNamed) {
  std::string csv =
      "graph_uid,tracking_timestamp_us,tx_world_device,ty_world_device,tz_world_device,qx_world_device,qy_world_device,"
      "qz_world_device,qw_world_device\n";
  for (int i = 0; i < 1000; ++i)
    csv += concat(i < 800 ? "a," : "b,", 1000 * (i < 200 ? i : i + 2000), ",0,0,1,0,0,1,0\n");
  const HeadPath path = read_aria_trajectory(write("a.csv", csv), {});
  EXPECT_NEAR(path.fps(), 1000.0 / 33, 1e-6);
  EXPECT_REFUSED(path.require_unbroken(0, 8, "a.csv"),
                 "a.csv has a gap of 2001 ms in its tracking before pose 7. Sample one stretch at a time: the longest "
                 "of 3 is --start-index 7 --traj-length 18");
  EXPECT_NO_THROW(path.require_unbroken(7, 19, "a.csv"));
  EXPECT_REFUSED(path.require_unbroken(7, 20, "a.csv"), "a change of graph_uid");
}

}  // namespace
}  // namespace kinema::testing
