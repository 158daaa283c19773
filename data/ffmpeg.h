// What the ffmpeg*.cpp files share.
#pragma once

#include <memory>
#include <string>

#include "data/video.h"

struct AVCodecContext;
struct AVCodecParameters;
struct AVFilterContext;
struct AVFilterGraph;
struct AVFormatContext;
struct AVFrame;
struct AVIOContext;
struct AVPacket;
struct SwsContext;

namespace kinema::data::ffmpeg {

constexpr int64_t kLongestSide = 16'384;

struct Free {
  void operator()(AVCodecContext* codec) const;
  void operator()(AVCodecParameters* parameters) const;
  void operator()(AVFilterGraph* graph) const;
  void operator()(AVFormatContext* input) const;
  void operator()(AVFrame* frame) const;
  void operator()(AVIOContext* file) const;
  void operator()(AVPacket* packet) const;
  void operator()(SwsContext* converter) const;
};
template <class T>
using Owned = std::unique_ptr<T, Free>;

template <class T>
Owned<T> own(T* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return Owned<T>(pointer);
}

std::string reason_for(int status);

template <class... Parts>
int check(int status, const Parts&... doing) {
  if (status < 0) fail("cannot ", doing..., ": ", reason_for(status));
  return status;
}

void silence_log();
/// Refuses a size that is empty or too large.
void set_size(Video& video, int64_t width, int64_t height);

/// With the padding that FFmpeg's vector code reads and writes. `format` is an AVPixelFormat.
Owned<AVFrame> make_frame(int format, int64_t width, int64_t height);

}  // namespace kinema::data::ffmpeg
