#include "data/motion/bvh.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <numbers>

#include "data/motion/text_file.h"

namespace kinema::data {
namespace {

using namespace geometry;

constexpr double kDegree = std::numbers::pi / 180;
constexpr size_t kMostJoints = 10'000;
constexpr std::string_view kChannels[] = {"Xposition", "Yposition", "Zposition", "Xrotation", "Yrotation", "Zrotation"};

bool is(std::string_view word, std::string_view keyword) {
  return word.size() == keyword.size() && ::strncasecmp(word.data(), keyword.data(), word.size()) == 0;
}

void expect(TextFile& file, std::string_view keyword) {
  const std::string_view word = file.word();
  file.require(is(word, keyword), "expected ", keyword, " as in a BVH file, got '", word.substr(0, 40), "'");
}

/// The number after a label such as "Frame Time:".
double labelled(TextFile& file, std::string_view label) {
  const std::string_view line = file.line().value_or("");
  const size_t colon = line.find(':');
  file.require(colon != std::string_view::npos && is(trimmed(line.substr(0, colon)), label), "expected ", label, ":");
  return file.number(trimmed(line.substr(colon + 1)));
}

std::vector<int> read_channels(TextFile& file) {
  const double count = file.number(file.word());
  file.require(count >= 0 && count <= 6 && count == std::floor(count), "a joint has at most 6 channels, not ", count);
  std::vector<int> channels(static_cast<size_t>(count));
  for (int& channel : channels) {
    const std::string_view word = file.word();
    channel = static_cast<int>(std::ranges::find_if(kChannels, [&](auto name) { return is(word, name); }) - kChannels);
    file.require(channel < 6, "unknown channel '", word.substr(0, 40), "'");
  }
  return channels;
}

std::vector<Bvh::Joint> read_hierarchy(TextFile& file) {
  expect(file, "HIERARCHY");
  std::vector<Bvh::Joint> joints;
  int open = -1;
  do {
    const std::string_view word = file.word();
    if (joints.empty() ? is(word, "ROOT") : is(word, "JOINT") || is(word, "End")) {
      std::string name;  // which may hold spaces
      for (std::string_view part = file.word(); part != "{"; part = file.word()) {
        file.require(!part.empty(), "the file ends inside its hierarchy");
        file.require(part.find('{') == part.npos, "expected a space before the { of '", part.substr(0, 40), "'");
        name += concat(name.empty() ? "" : " ", part);
      }
      file.require(joints.size() < kMostJoints, "it has over ", kMostJoints, " joints");
      expect(file, "OFFSET");
      const Vec3 offset{file.number(file.word()), file.number(file.word()), file.number(file.word())};
      joints.push_back({is(word, "End") ? "" : name, open, offset});
      open = static_cast<int>(joints.size()) - 1;
    } else if (open >= 0 && open + 1 == std::ssize(joints) && is(word, "CHANNELS")) {
      joints[open].channels = read_channels(file);
    } else {
      file.require(open >= 0 && word == "}", "expected ", open < 0 ? "ROOT" : "JOINT, End Site or }", ", got '",
                   word.substr(0, 40), "'");
      open = joints[open].parent;
    }
  } while (open >= 0);
  return joints;
}

std::string numbers(const Vec3& values) {
  std::string text;
  for (int axis = 0; axis < 3; ++axis) {
    char digits[400];
    text += ' ';
    text.append(digits, std::to_chars(digits, std::end(digits), values[axis], std::chars_format::fixed, 4).ptr);
  }
  return text;
}

/// The degrees of Rz Ry Rx, in that order, each in the turn nearest to `before`'s so that curves have no jumps.
Vec3 euler_angles(const Quat& rotation, const Vec3& before) {
  const Mat3 m = to_matrix(rotation);
  const double z = std::atan2(m.y.x, m.x.x);
  const Mat3 rest = to_matrix(from_axis_angle({0, 0, -z})) * m;  // sound even where z is arbitrary
  const auto near = [](double radians, double degrees) {
    return degrees + std::remainder(radians / kDegree - degrees, 360);
  };
  return {near(z, before.x), near(std::atan2(-rest.z.x, rest.x.x), before.y),
          near(std::atan2(-rest.y.z, rest.y.y), before.z)};
}

/// Appends a joint and its descendants, and lists them in the order of their channels.
void describe_joint(const Skeleton& skeleton, int joint, const std::string& indent, std::string& text,
                    std::vector<int>& order) {
  const std::string inner = indent + '\t';
  const Vec3 offset = joint == 0 ? Vec3{} : 100 * skeleton.offsets[joint];
  text += concat(indent, joint == 0 ? "ROOT " : "JOINT ", joint_name(joint), '\n', indent, "{\n", inner, "OFFSET",
                 numbers(offset), '\n', inner, joint == 0 ? "CHANNELS 6 Xposition Yposition Zposition" : "CHANNELS 3",
                 " Zrotation Yrotation Xrotation\n");
  order.push_back(joint);
  for (int child = joint + 1; child < std::ssize(skeleton.parents); ++child) {
    if (skeleton.parents[child] == joint) describe_joint(skeleton, child, inner, text, order);
  }
  if (order.back() == joint)
    text += concat(inner, "End Site\n", inner, "{\n", inner, "\tOFFSET", numbers((joint == kHead ? 1.5 : 0.4) * offset),
                   '\n', inner, "}\n");
  text += indent + "}\n";
}

}  // namespace

std::vector<Pose> Bvh::pose(std::span<const double> values) const {
  std::vector<Pose> poses;
  auto value = values.begin();
  for (const Joint& joint : joints) {
    Pose local{{}, joint.offset};
    for (int channel : values.empty() ? std::span<const int>() : joint.channels) {
      const Vec3 axis = unit_vector(channel % 3);
      if (channel < 3) {
        local.position += (*value++ - joint.offset[channel]) * axis;
      } else {
        local.rotation = local.rotation * from_axis_angle(*value++ * kDegree * axis);
      }
    }
    poses.push_back(joint.parent < 0 ? local : poses[joint.parent] * local);
  }
  return poses;
}

Bvh read_bvh(const std::filesystem::path& path) {
  TextFile file(path);
  Bvh bvh{read_hierarchy(file)};
  size_t width = 0;
  for (const Bvh::Joint& joint : bvh.joints) width += joint.channels.size();
  expect(file, "MOTION");
  const double count = labelled(file, "Frames"), fps = 1 / labelled(file, "Frame Time");
  file.require(fps >= 1 && fps < 1e5, "the frame time must be in seconds, above 0.00001 and at most 1");
  bvh.fps = std::abs(std::round(fps) / fps - 1) < 5e-4 ? std::round(fps) : fps;  // 120 is written .0083333

  while (const auto line = file.line()) {
    std::vector<double>& frame = bvh.frames.emplace_back();
    frame.reserve(width);
    for (std::string_view rest = *line; !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find_first_of(" \t"));
      frame.push_back(file.number(word));
      rest = trimmed(rest.substr(word.size()));
    }
    file.require(frame.size() == width, "a frame has ", frame.size(), " values, and the hierarchy ", width,
                 " channels");
  }
  // Some exporters give the last frame's number, and some count one that they do not write.
  require(!bvh.frames.empty() && std::abs(static_cast<double>(bvh.frames.size()) - count) <= 1, path, ": it has ",
          bvh.frames.size(), " frames, and says that it has ", count);
  return bvh;
}

void write_bvh(const std::filesystem::path& path, const Skeleton& skeleton, const Motion& motion, double fps) {
  std::string text = "HIERARCHY\n";
  std::vector<int> order;
  describe_joint(skeleton, 0, "", text, order);
  text += concat("MOTION\nFrames: ", motion.size(), "\nFrame Time: ", 1 / fps, '\n');

  const Quat y_up = from_axis_angle({-90 * kDegree, 0, 0});
  std::vector<Vec3> angles(order.size());
  for (const std::vector<Pose>& joints : motion) {
    text += numbers(100 * (y_up * joints[0].position)).substr(1);
    for (int j : order) {
      angles[j] =
          euler_angles((j == 0 ? y_up : inverse(joints[skeleton.parents[j]].rotation)) * joints[j].rotation, angles[j]);
      text += numbers(angles[j]);
    }
    text += '\n';
  }
  io::write_file_atomically(path, text);
}

}  // namespace kinema::data
