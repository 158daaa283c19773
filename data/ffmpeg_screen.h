// From a decoded picture to what a player shows of it.
#pragma once

#include <array>

#include "data/ffmpeg.h"
#include "data/video.h"

struct AVStream;

namespace kinema::data::ffmpeg {

/// How the stored pictures are shown: stretched to square pixels, then transposed, then flipped.
struct Geometry {
  int64_t columns = 0, rows = 0;  ///< once stretched
  bool transposed = false, flip_columns = false, flip_rows = false;

  /// A photo's. No viewer stretches one by the density that it states.
  static Geometry of(const AVFrame& picture);
  /// A video's. What its first picture says, if that is given, comes before what the container says.
  static Geometry of(AVStream& stream, AVFrame* first);
  int64_t width() const { return transposed ? rows : columns; }
  int64_t height() const { return transposed ? columns : rows; }
};

/// HLG or PQ to the range and the primaries of an ordinary video. A picture's result depends on no other picture.
class ToneMapper {
 public:
  ToneMapper(const AVFrame& like, const std::string& path);
  Owned<AVFrame> operator()(const AVFrame& picture, const std::string& path);

 private:
  Owned<AVFilterGraph> graph_;
  AVFilterContext *source_ = nullptr, *sink_ = nullptr;
};

/// Shows each picture by its own matrix, range and transfer, and at one size should the stream's change.
class Screen {
 public:
  Screen(const Geometry& geometry, std::string path);
  /// The pixels last until the next call.
  Frame show(const AVFrame& picture);

 private:
  using Kind = std::array<int, 7>;
  static Kind kind_of(const AVFrame& picture);
  void convert(const AVFrame& picture);

  Geometry geometry_;
  std::string path_;
  Owned<AVFrame> rgb_;
  Kind kind_{};
  std::unique_ptr<ToneMapper> tone_mapper_;
  Owned<SwsContext> converter_;
};

}  // namespace kinema::data::ffmpeg
