// GIF89a with one palette for all frames and no dithering, so that what is still does not shimmer.
// It is not left to FFmpeg, since a build without FFmpeg shows its samples and TensorBoard's videos as GIFs.
#include "data/gif.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <unordered_map>
#include <utility>

#include "engine/io/file.h"

namespace kinema::data {
namespace {

using Colour = std::array<double, 3>;
constexpr size_t kColours = 256;

/// Colours are counted in cells of 6 bits a channel. The group of cells with the greatest squared error along some
/// channel is cut at its mean there, until there are 256 groups.
class Palette {
 public:
  explicit Palette(std::span<const uint8_t> pixels) : nearest_(1 << 18) {
    std::vector<Cell> cells = count(pixels);
    std::vector<Group> groups{Group(cells)};
    while (groups.size() < kColours) {
      Group& worst =
          *std::max_element(groups.begin(), groups.end(), [](auto& a, auto& b) { return a.error < b.error; });
      const std::span<Cell> members = worst.cells;
      const auto middle = std::partition(members.begin(), members.end(), [&](const Cell& cell) {
        return cell.mean[worst.channel] <= worst.mean[worst.channel];
      });
      if (middle == members.begin() || middle == members.end()) break;
      worst = Group({members.begin(), middle});
      groups.emplace_back(std::span(middle, members.end()));
    }

    for (const Group& group : groups)
      for (double value : group.mean) io::put<uint8_t>(table, static_cast<uint8_t>(std::lround(value)));
    table.resize(3 * kColours);
    for (const Cell& cell : cells) {
      double least = HUGE_VAL;
      for (size_t i = 0; i < groups.size(); ++i) {
        double distance = 0;
        for (int c = 0; c < 3; ++c) distance += square(cell.mean[c] - groups[i].mean[c]);
        if (distance < least) nearest_[cell.key] = static_cast<uint8_t>(i);
        least = std::min(least, distance);
      }
    }
  }

  uint8_t index(const uint8_t* pixel) const { return nearest_[key(pixel)]; }

  std::string table;

 private:
  struct Cell {
    int key = 0;
    double count = 0;
    Colour mean{};
  };

  struct Group {
    explicit Group(std::span<Cell> members) : cells(members) {
      double count = 0;
      for (const Cell& cell : cells) count += cell.count;
      for (int c = 0; c < 3; ++c) {
        double spread = 0;
        for (const Cell& cell : cells) mean[c] += cell.mean[c] * cell.count / count;
        for (const Cell& cell : cells) spread += square(cell.mean[c] - mean[c]) * cell.count;
        if (spread > error) channel = c;
        error = std::max(error, spread);
      }
    }

    std::span<Cell> cells;
    Colour mean{};
    int channel = 0;
    double error = 0;
  };

  static double square(double x) { return x * x; }
  static int key(const uint8_t* pixel) { return pixel[0] >> 2 << 12 | pixel[1] >> 2 << 6 | pixel[2] >> 2; }

  std::vector<Cell> count(std::span<const uint8_t> pixels) const {
    std::vector<Cell> cells(nearest_.size());
    for (size_t i = 0; i < pixels.size(); i += 3) {
      Cell& cell = cells[key(&pixels[i])];
      cell.key = key(&pixels[i]);
      cell.count += 1;
      for (int c = 0; c < 3; ++c) cell.mean[c] += (pixels[i + c] - cell.mean[c]) / cell.count;
    }
    std::erase_if(cells, [](const Cell& cell) { return cell.count == 0; });
    return cells;
  }

  std::vector<uint8_t> nearest_;
};

/// LZW with codes of 9 to 12 bits, lowest bit first.
std::string compress(std::span<const uint8_t> indices) {
  constexpr int kClear = 256, kEnd = 257, kCodes = 4096;
  std::string bytes;
  uint32_t pending = 0;
  int pending_bits = 0, width = 9, next_code = kEnd + 1;
  const auto emit = [&](int code) {
    pending |= code << pending_bits;
    for (pending_bits += width; pending_bits >= 8; pending_bits -= 8, pending >>= 8) io::put<uint8_t>(bytes, pending);
    if (next_code >= 1 << width && width < 12) ++width;  // the decoder's table is one entry behind
  };

  std::unordered_map<int, int> codes(kCodes);  // from a code and the index that follows it
  emit(kClear);
  int prefix = indices[0];
  for (const uint8_t index : indices.subspan(1)) {
    if (const auto known = codes.find(prefix << 8 | index); known != codes.end()) {
      prefix = known->second;
      continue;
    }
    emit(prefix);
    if (next_code < kCodes) {
      codes[prefix << 8 | index] = next_code++;
    } else {
      emit(kClear);
      codes.clear();
      width = 9;
      next_code = kEnd + 1;
    }
    prefix = index;
  }
  emit(prefix);
  emit(kEnd);
  if (pending_bits > 0) io::put<uint8_t>(bytes, pending);
  return bytes;
}

}  // namespace

std::string gif_bytes(const Tensor& video, int delay) {
  using namespace std::string_view_literals;
  const uint8_t* pixel = video.data<uint8_t>();
  const Palette palette({pixel, static_cast<size_t>(video.numel())});
  std::string size;
  io::put<uint16_t>(size, video.size(2));
  io::put<uint16_t>(size, video.size(1));

  std::string gif = concat("GIF89a", size, "\xf7\0\0"sv, palette.table);  // a global table of 256 colours
  gif += "\x21\xff\x0bNETSCAPE2.0\3\1\0\0\0"sv;                           // loop for ever
  std::vector<uint8_t> indices(video.size(1) * video.size(2));
  for (int64_t t = 0; t < video.size(0); ++t) {
    for (uint8_t& index : indices) index = palette.index(std::exchange(pixel, pixel + 3));
    gif += "\x21\xf9\4\4"sv;  // this frame's timing
    io::put<uint16_t>(gif, delay);
    gif += concat("\0\0\x2c\0\0\0\0"sv, size, "\0\x08"sv);  // an image at (0, 0), of 8-bit indices
    const std::string data = compress(indices);
    for (size_t start = 0; start < data.size(); start += 255) {
      const std::string block = data.substr(start, 255);
      gif += static_cast<char>(block.size()) + block;
    }
    gif += '\0';
  }
  return gif + ';';
}

}  // namespace kinema::data
