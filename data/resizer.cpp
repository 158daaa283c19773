#include "data/resizer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace kinema::data {

void Resizer::check(const Video& video) {
  const auto [least, most] = std::minmax(video.height, video.width);
  require(least > 0 && most / least < 100, video.name, ": frames of ", video.width, 'x', video.height,
          " are too narrow to crop");
}

Resizer::Size Resizer::size_for(Size from, Size covered, Filter filter) {
  const auto other_side = [&](int64_t from_side, int64_t to_side, int64_t from_other, int64_t least) {
    const double scale = static_cast<double>(to_side) / static_cast<double>(from_side);
    return std::max(least, filter == Filter::antialiased ? to_side * from_other / from_side
                                                         : int64_t(std::ceil(static_cast<double>(from_other) * scale)));
  };
  if (from.height * covered.width < from.width * covered.height)
    return {covered.height, other_side(from.height, covered.height, from.width, covered.width)};
  return {other_side(from.width, covered.width, from.height, covered.height), covered.width};
}

Resizer::Resizer(const Video& video, Size covered, Filter filter)
    : Resizer((check(video), video.height), video.width, covered, filter) {}

Resizer::Resizer(int64_t from_height, int64_t from_width, Size covered, Filter filter) : filter_(filter) {
  const Size size = size_for({from_height, from_width}, covered, filter);
  rows_ = make_taps(from_height, size.height, filter);
  columns_ = make_taps(from_width, size.width, filter);
}

std::vector<Resizer::Taps> Resizer::make_taps(int64_t from, int64_t to, Filter filter) {
  const float step = static_cast<float>(from) / static_cast<float>(to);
  std::vector<Taps> all;
  for (int64_t j = 0; j < to; ++j) {
    const float centre = step * (static_cast<float>(j) + 0.5F) - 0.5F;
    const float reach = filter == Filter::antialiased ? std::max(step, 1.0F) : 1;
    const int64_t first = std::max<int64_t>(static_cast<int64_t>(std::floor(centre - reach)) + 1, 0);
    const int64_t end = std::min(static_cast<int64_t>(std::ceil(centre + reach)), from);
    all.push_back({first, end - first, std::ssize(weights_)});
    float total = 0;
    for (int64_t i = first; i < end; ++i)
      total += weights_.emplace_back(1 - std::abs(static_cast<float>(i) - centre) / reach);
    for (auto weight = weights_.end() - (end - first); weight != weights_.end(); ++weight) *weight /= total;
  }
  return all;
}

void Resizer::resize(const Frame& frame, float* out) const {
  const int64_t pitch = width() * 3;
  // Input rows, resized across, in a ring that holds as many as an output takes.
  const int64_t held = std::ranges::max(rows_, {}, &Taps::count).count;
  std::vector<float> lines(held * pitch);
  const auto resize_across = [&](int64_t row) {
    float* line = &lines[row % held * pitch];
    for (const Taps& x : columns_) {
      const uint8_t* pixel = frame.pixels + row * frame.row_stride + x.first * frame.column_stride;
      float sums[3] = {};
      for (int64_t i = 0; i < x.count; ++i, pixel += frame.column_stride) {
        for (int c = 0; c < 3; ++c)
          sums[c] += weights_[x.start + i] * static_cast<float>(pixel[c * frame.channel_stride]);
      }
      line = std::copy_n(sums, 3, line);
    }
  };

  int64_t next_row = 0;
  for (const Taps& y : rows_) {
    for (next_row = std::max(next_row, y.first); next_row < y.first + y.count; ++next_row) resize_across(next_row);
    std::fill_n(out, pitch, 0.0F);
    for (int64_t i = 0; i < y.count; ++i) {
      const float weight = weights_[y.start + i], *line = &lines[(y.first + i) % held * pitch];
      for (int64_t k = 0; k < pitch; ++k) out[k] += weight * line[k];
    }
    out += pitch;
  }
}

std::vector<float> Resizer::read(const Video& video, int64_t first, int64_t count, int64_t interval) const {
  std::vector<float> frames(count * frame_size());
  int64_t seen = 0;
  video.read(first, (count - 1) * interval + 1, [&](const Frame& frame) {
    if (seen % interval == 0) resize(frame, &frames[seen / interval * frame_size()]);
    ++seen;
  });
  return frames;
}

float* Resizer::crop(const float* frame, const Crop& part, float offset, float* out) const {
  for (int64_t y = 0; y < part.height; ++y) {
    const float* row = frame + ((part.top + y) * width() + part.left) * 3;
    if (part.mirror) {
      for (int64_t x = 0; x < part.width; ++x)
        std::memcpy(out + 3 * x, row + 3 * (part.width - 1 - x), 3 * sizeof *row);
    }
    const float* from = part.mirror ? out : row;
    for (int64_t k = 0; k < 3 * part.width; ++k) out[k] = from[k] / 255 + offset;
    out += 3 * part.width;
  }
  return out;
}

}  // namespace kinema::data
