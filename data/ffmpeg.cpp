#include "data/ffmpeg.h"

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavfilter/avfilter.h>
#include <libavformat/avformat.h>
#include <libswscale/swscale.h>
}

#include <mutex>

#include "data/media.h"

namespace kinema::data {

bool has_ffmpeg() { return true; }

namespace ffmpeg {

void Free::operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
void Free::operator()(AVCodecParameters* parameters) const { avcodec_parameters_free(&parameters); }
void Free::operator()(AVFilterGraph* graph) const { avfilter_graph_free(&graph); }
void Free::operator()(AVFormatContext* input) const { avformat_close_input(&input); }
void Free::operator()(AVFrame* frame) const { av_frame_free(&frame); }
void Free::operator()(AVIOContext* file) const { avio_closep(&file); }
void Free::operator()(AVPacket* packet) const { av_packet_free(&packet); }
void Free::operator()(SwsContext* converter) const { sws_freeContext(converter); }

std::string reason_for(int status) {
  char reason[AV_ERROR_MAX_STRING_SIZE];
  av_strerror(status, reason, sizeof reason);
  return reason;
}

void silence_log() {
  static std::once_flag once;
  std::call_once(once, av_log_set_level, AV_LOG_QUIET);
}

void set_size(Video& video, int64_t width, int64_t height) {
  require(std::min(width, height) > 0, video.name, " is damaged: none of its frames can be decoded");
  require(std::max(width, height) <= kLongestSide, video.name, " has frames of ", width, 'x', height, ", and at most ",
          kLongestSide, " a side are read");
  video.width = width;
  video.height = height;
}

Owned<AVFrame> make_frame(int format, int64_t width, int64_t height) {
  auto frame = own(av_frame_alloc());
  frame->format = format;
  frame->width = static_cast<int>(width);
  frame->height = static_cast<int>(height);
  check(av_frame_get_buffer(frame.get(), 64), "hold a frame of ", width, 'x', height);
  return frame;
}

}  // namespace ffmpeg
}  // namespace kinema::data
