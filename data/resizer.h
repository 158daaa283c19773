#pragma once

#include "data/video.h"

namespace kinema::data {

/// Scales a video's frames until they just cover a given size, bilinearly and with half-pixel centres.
class Resizer {
 public:
  enum class Filter {
    plain,       ///< as PyTorch's `interpolate`; the long side is rounded up
    antialiased  ///< as torchvision's `Resize`; it is rounded down
  };

  struct Size {
    Size(int64_t side) : height(side), width(side) {}
    Size(int64_t rows, int64_t columns) : height(rows), width(columns) {}

    int64_t height, width;
  };

  /// The size that such frames get.
  static Size size_for(Size from, Size covered, Filter filter);

  Resizer(const Video& video, Size covered, Filter filter);
  Resizer(int64_t from_height, int64_t from_width, Size covered, Filter filter);
  /// Refuses frames whose shape it cannot take.
  static void check(const Video& video);

  int64_t height() const { return std::ssize(rows_); }
  int64_t width() const { return std::ssize(columns_); }
  int64_t frame_size() const { return height() * width() * 3; }
  /// All that the result depends on besides the frame.
  std::string describe() const { return concat(height(), 'x', width(), " by filter ", static_cast<int>(filter_)); }

  /// Writes [height, width, 3], from 0 to 255 and not rounded.
  void resize(const Frame& frame, float* out) const;
  /// The same for `count` frames that are `interval` apart.
  std::vector<float> read(const Video& video, int64_t first, int64_t count, int64_t interval = 1) const;

  struct Crop {
    int64_t top, left, height, width;
    bool mirror = false;
  };
  /// Writes a part of a resized frame as value / 255 + offset, and returns its end.
  float* crop(const float* frame, const Crop& part, float offset, float* out) const;

 private:
  /// What one output takes from the inputs: the weights from `start` in `weights_`, for the inputs from `first`.
  struct Taps {
    int64_t first, count, start;
  };

  std::vector<Taps> make_taps(int64_t from, int64_t to, Filter filter);

  Filter filter_;
  std::vector<float> weights_;
  std::vector<Taps> rows_, columns_;
};

}  // namespace kinema::data
