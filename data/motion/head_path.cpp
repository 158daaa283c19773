#include "data/motion/head_path.h"

#include <algorithm>
#include <utility>

#include "data/motion/capture.h"
#include "data/motion/motion_dataset.h"
#include "data/motion/text_file.h"
#include "data/video.h"
#include "engine/io/npy.h"
#include "models/geometry/tensors.h"

namespace kinema::data {
namespace {

using geometry::Pose;

bool is_unit(const Pose& pose) { return std::abs(norm(pose.rotation) - 1) < 0.01; }

std::vector<std::string_view> fields_of(std::string_view line, char separator) {
  std::vector<std::string_view> fields;
  for (size_t start = 0, end = 0; start <= line.size(); start = end + 1) {
    end = std::min(line.find(separator, start), line.size());
    fields.push_back(trimmed(line.substr(start, end - start), " \t\""));
  }
  return fields;
}

/// Adds a break wherever more than a frame and a half is missing.
void find_gaps(HeadPath& path) {
  constexpr int64_t kLongestDelay = 50'000'000;
  const std::vector<int64_t>& times = path.timestamps_ns;
  std::vector<int64_t> steps;
  for (size_t i = 1; i < times.size(); ++i) steps.push_back(times[i] - times[i - 1]);
  const auto usual = steps.begin() + (std::ssize(steps) - 1) / 2;
  std::ranges::nth_element(steps, usual);
  for (int64_t i = 1; i < std::ssize(times); ++i) {
    if (const int64_t step = times[i] - times[i - 1]; step - kLongestDelay > *usual)
      path.breaks.push_back({i, concat("a gap of ", step / 1'000'000, " ms in its tracking")});
  }
  std::ranges::stable_sort(path.breaks, {}, &HeadPath::Break::pose);
  const auto same_pose = [](const HeadPath::Break& a, const HeadPath::Break& b) { return a.pose == b.pose; };
  path.breaks.erase(std::unique(path.breaks.begin(), path.breaks.end(), same_pose), path.breaks.end());
}

}  // namespace

HeadPath HeadPath::of(std::vector<Pose> poses) {
  HeadPath path{std::move(poses)};
  for (size_t i = 0; i < path.poses.size(); ++i)
    path.timestamps_ns.push_back(std::llround(static_cast<double>(i) * 1e9 / kMotionFps));
  return path;
}

double HeadPath::fps() const {
  int64_t duration = timestamps_ns.back() - timestamps_ns.front();
  for (const Break& lost : breaks) duration -= timestamps_ns[lost.pose] - timestamps_ns[lost.pose - 1];
  return 1e9 * static_cast<double>(poses.size() - 1 - breaks.size()) / static_cast<double>(std::max(duration, 1L));
}

void HeadPath::require_unbroken(int64_t first, int64_t count, const std::string& source) const {
  const auto crossed = std::ranges::upper_bound(breaks, first, {}, &Break::pose);
  if (crossed == breaks.end() || crossed->pose >= first + count) return;
  int64_t best = 0, longest = 0;
  for (size_t i = 0; i <= breaks.size(); ++i) {
    const int64_t start = i == 0 ? 0 : breaks[i - 1].pose, end = i < breaks.size() ? breaks[i].pose : std::ssize(poses);
    if (end - start > longest) best = start, longest = end - start;
  }
  fail(source, " has ", crossed->cause, " before pose ", crossed->pose,
       ". Sample one stretch at a time: the longest of ", breaks.size() + 1, " is --start-index ", best,
       " --traj-length ", longest - 1);
}

HeadPath HeadPath::of(const Tensor& poses, const std::string& source) {
  require(poses.rank() == 2 && poses.size(0) > 1 && poses.size(1) == 7, source,
          ": expected at least 2 poses, each qw, qx, qy, qz, x, y, z, got an array ", poses.shape());
  require_finite(poses, source);
  HeadPath head = of(geometry::unpack<Pose>(poses));
  const auto bad = std::ranges::find_if_not(head.poses, is_unit);
  require(bad == head.poses.end(), source, ": row ", bad - head.poses.begin(),
          " does not start with a unit quaternion; expected qw, qx, qy, qz, x, y, z");
  return head;
}

HeadPath read_head_poses(const std::filesystem::path& path) {
  Tensor poses, times;
  if (extension_of(path) == ".npy") {
    poses = io::read_npy(path);
  } else {
    const io::Npz file(path);
    poses = file[file.contains("T_world_cpf") ? "T_world_cpf" : "Ts_world_cpf"];
    if (file.contains("timestamps_ns")) times = file["timestamps_ns"];
  }
  HeadPath head = HeadPath::of(poses, path);
  if (!times.defined()) return head;
  require(times.shape() == Dims{poses.size(0)}, path, ": timestamps_ns is ", times.shape(), " for ", poses.size(0),
          " poses");
  head.timestamps_ns = times.to_vector<int64_t>();
  require(std::ranges::adjacent_find(head.timestamps_ns, std::greater_equal()) == head.timestamps_ns.end(), path,
          ": timestamps_ns must rise");
  find_gaps(head);
  return head;
}

HeadPath read_aria_trajectory(const std::filesystem::path& path, const Pose& device_from_cpf) {
  TextFile file(path);
  std::string first(file.line().value_or(""));
  for (char& c : first) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const size_t mark = first.find_first_of(",;\t");
  const char separator = mark == std::string_view::npos ? ',' : first[mark];
  const std::vector<std::string_view> header = fields_of(first, separator);
  std::vector<size_t> columns;
  for (std::string_view name : {"tracking_timestamp_us", "qw_world_device", "qx_world_device", "qy_world_device",
                                "qz_world_device", "tx_world_device", "ty_world_device", "tz_world_device"}) {
    columns.push_back(std::ranges::find(header, name) - header.begin());
    file.require(std::ranges::count(header, name) < 2, "there are two columns named ", name);
    file.require(columns.back() < header.size(), "there is no column ", name,
                 ", as in Aria's closed_loop_trajectory.csv");
  }

  const size_t graph_column = std::ranges::find(header, "graph_uid") - header.begin();

  HeadPath all;
  std::string_view graph;
  while (const auto line = file.line()) {
    const std::vector<std::string_view> fields = fields_of(*line, separator);
    if (std::ranges::all_of(fields, &std::string_view::empty)) continue;
    file.require(fields.size() == header.size(), "it has ", fields.size(), " fields, and the header ", header.size());
    const auto at = [&](int i) { return file.number(fields[columns[i]]); };
    const Pose device{{at(1), {at(2), at(3), at(4)}}, {at(5), at(6), at(7)}};
    const int64_t time = std::llround(std::clamp(at(0), -4e15, 4e15)) * 1000;
    file.require(is_unit(device), "the quaternion is not of unit length");
    file.require(all.poses.empty() || time > all.timestamps_ns.back(), "tracking_timestamp_us must rise");
    if (graph_column < header.size() && std::exchange(graph, fields[graph_column]) != fields[graph_column] &&
        !all.poses.empty())
      all.breaks.push_back(
          {std::ssize(all.poses), "a change of graph_uid, and so of the world frame of its tracking,"});
    all.poses.push_back(Pose{normalized(device.rotation), device.position} * device_from_cpf);
    all.timestamps_ns.push_back(time);
  }
  require(all.poses.size() > 1, path, " has fewer than 2 poses");
  find_gaps(all);

  const auto count = static_cast<double>(all.poses.size());
  const auto stride = static_cast<int64_t>(std::max(all.fps() * count / (count - 1) / kMotionFps, 1.0));
  HeadPath kept;
  auto next = all.breaks.begin();
  for (int64_t i = 0, start = 0; i < std::ssize(all.poses); ++i) {
    if (next != all.breaks.end() && next->pose == i) {
      kept.breaks.push_back({std::ssize(kept.poses), next++->cause});
      start = i;
    }
    if ((i - start) % stride != 0) continue;
    kept.poses.push_back(all.poses[i]);
    kept.timestamps_ns.push_back(all.timestamps_ns[i]);
  }
  return kept;
}

}  // namespace kinema::data
