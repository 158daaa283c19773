#include "data/ffmpeg_screen.h"

extern "C" {
#include <libavfilter/buffersink.h>
#include <libavfilter/buffersrc.h>
#include <libavformat/avformat.h>
#include <libswscale/swscale.h>
}

#include <cmath>
#include <cstring>
#include <optional>

namespace kinema::data::ffmpeg {
namespace {

/// (x, y) is shown at (a x + c y, b x + d y).
struct Turn {
  int64_t a = 1, b = 0, c = 0, d = 1;
};

Turn from_display_matrix(const uint8_t* data) {
  std::array<int32_t, 9> matrix{};
  std::memcpy(matrix.data(), data, sizeof matrix);
  return {matrix[0], matrix[1], matrix[3], matrix[4]};
}

std::optional<Turn> turn_of(const AVFrame& picture) {
  // Only some of the decoders that read EXIF make a display matrix of it.
  constexpr Turn kExif[] = {{1, 0, 0, 1}, {-1, 0, 0, 1}, {-1, 0, 0, -1}, {1, 0, 0, -1},
                            {0, 1, 1, 0}, {0, 1, -1, 0}, {0, -1, -1, 0}, {0, -1, 1, 0}};
  if (const AVFrameSideData* side = av_frame_get_side_data(&picture, AV_FRAME_DATA_DISPLAYMATRIX))
    return from_display_matrix(side->data);
  if (const AVDictionaryEntry* tag = av_dict_get(picture.metadata, "Orientation", nullptr, 0)) {
    const int64_t orientation = std::strtol(tag->value, nullptr, 10);
    if (orientation >= 1 && orientation <= 8) return kExif[orientation - 1];
  }
  return std::nullopt;
}

Turn turn_of(const AVStream& stream) {
#if LIBAVFORMAT_VERSION_INT >= AV_VERSION_INT(60, 15, 100)
  const AVPacketSideData* side = av_packet_side_data_get(
      stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  const uint8_t* data = side != nullptr && side->size >= 9 * sizeof(int32_t) ? side->data : nullptr;
#else
  const uint8_t* data = av_stream_get_side_data(&stream, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
#endif
  return data != nullptr ? from_display_matrix(data) : Turn{};
}

std::string tone_filters(const AVFrame& like, const std::string& path) {
  if (avfilter_get_by_name("zscale") == nullptr) {  // as in conda's FFmpeg
    require(LIBSWSCALE_VERSION_MAJOR >= 9, path, " is in HLG or PQ, which need FFmpeg 8, or one built with zimg");
    return "scale=out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric";
  }
  // White is at 203 nits, as in ITU-R BT.2408. Up to half of it nothing changes, and above that 1,000 nits roll off to
  // white. The peak is fixed, since only some pictures of a stream state one. zimg takes no odd size with shared
  // chroma.
  return concat(like.width % 2 != 0 || like.height % 2 != 0 ? "scale,format=yuv444p16," : "",
                "zscale=transfer=linear:npl=203:primaries=709",
                like.color_primaries == AVCOL_PRI_UNSPECIFIED ? ":pin=2020" : "",
                like.colorspace == AVCOL_SPC_UNSPECIFIED ? ":min=2020_ncl" : "",
                ",format=gbrpf32,tonemap=mobius:param=0.5:peak=4.93:desat=0,zscale=transfer=709");
}

Geometry turned(int64_t columns, int64_t rows, const Turn& turn) {
  return std::abs(turn.b) > std::abs(turn.a) ? Geometry{columns, rows, true, turn.c < 0, turn.b < 0}
                                             : Geometry{columns, rows, false, turn.a < 0, turn.d < 0};
}

bool is_hdr(const AVFrame& picture) {
  return picture.color_trc == AVCOL_TRC_ARIB_STD_B67 || picture.color_trc == AVCOL_TRC_SMPTE2084;
}

}  // namespace

Geometry Geometry::of(const AVFrame& picture) {
  return turned(picture.width, picture.height, turn_of(picture).value_or(Turn{}));
}

Geometry Geometry::of(AVStream& stream, AVFrame* first) {
  const int columns = first != nullptr ? first->width : stream.codecpar->width;
  const int rows = first != nullptr ? first->height : stream.codecpar->height;
  const double aspect = av_q2d(av_guess_sample_aspect_ratio(nullptr, &stream, first));
  const bool is_square = aspect <= 0 || std::abs(aspect - 1) < 0.01;  // scaling to an even size leaves 1280:1281
  const std::optional<Turn> own = first != nullptr ? turn_of(*first) : std::nullopt;
  return turned(is_square ? columns : std::lround(columns * aspect), rows, own.value_or(turn_of(stream)));
}

ToneMapper::ToneMapper(const AVFrame& like, const std::string& path) : graph_(own(avfilter_graph_alloc())) {
  std::string filters = concat("buffer=video_size=", like.width, 'x', like.height, ":pix_fmt=", like.format);
  if (LIBAVFILTER_VERSION_MAJOR >= 10)
    filters += concat(":colorspace=", +like.colorspace, ":range=", +like.color_range);
  filters += concat(":time_base=1/1,", tone_filters(like, path), ",format=gbrp,buffersink");
  graph_->nb_threads = 1;  // the loader's threads are the parallelism
  check(avfilter_graph_parse_ptr(graph_.get(), filters.c_str(), nullptr, nullptr, nullptr), "tone-map ", path);
  source_ = graph_->filters[0];
  sink_ = graph_->filters[graph_->nb_filters - 1];
  check(avfilter_graph_config(graph_.get(), nullptr), "tone-map ", path);
}

Owned<AVFrame> ToneMapper::operator()(const AVFrame& picture, const std::string& path) {
  auto mapped = own(av_frame_alloc());
  check(av_buffersrc_write_frame(source_, &picture), "tone-map ", path);
  check(av_buffersink_get_frame(sink_, mapped.get()), "tone-map ", path);
  return mapped;
}

Screen::Screen(const Geometry& geometry, std::string path)
    : geometry_(geometry),
      path_(std::move(path)),
      rgb_(make_frame(AV_PIX_FMT_RGB24, geometry.columns, geometry.rows)) {}

Screen::Kind Screen::kind_of(const AVFrame& picture) {
  return {picture.width,       picture.height,    picture.format,         picture.colorspace,
          picture.color_range, picture.color_trc, picture.color_primaries};
}

Frame Screen::show(const AVFrame& picture) {
  // A decoder paints over what it cannot read, and says so only here.
  require(picture.decode_error_flags == 0, path_, " is damaged: a frame can be decoded only in part");
  if (kind_of(picture) != kind_) {
    kind_ = kind_of(picture);
    tone_mapper_ = is_hdr(picture) ? std::make_unique<ToneMapper>(picture, path_) : nullptr;
    converter_ = nullptr;
  }
  convert(tone_mapper_ ? *(*tone_mapper_)(picture, path_) : picture);

  // Strides turn a frame for nothing, where libavfilter's transpose would copy it.
  Frame frame{rgb_->data[0], rgb_->linesize[0], 3, 1};
  if (geometry_.transposed) std::swap(frame.row_stride, frame.column_stride);
  const auto flip = [&](int64_t& stride, int64_t size) {
    frame.pixels += (size - 1) * stride;
    stride = -stride;
  };
  if (geometry_.flip_rows) flip(frame.row_stride, geometry_.height());
  if (geometry_.flip_columns) flip(frame.column_stride, geometry_.width());
  return frame;
}

void Screen::convert(const AVFrame& picture) {
  if (!converter_) {
    converter_.reset(sws_getContext(picture.width, picture.height, static_cast<AVPixelFormat>(picture.format),
                                    rgb_->width, rgb_->height, AV_PIX_FMT_RGB24, SWS_BILINEAR, nullptr, nullptr,
                                    nullptr));
    require(converter_ != nullptr, "cannot convert the pixels of ", path_, " to RGB");
    // Where the picture does not say, its format decides: grey and JPEG's formats have the full range.
    int *from = nullptr, *to = nullptr, is_full = 0, to_full = 0, brightness = 0, contrast = 0, saturation = 0;
    if (sws_getColorspaceDetails(converter_.get(), &from, &is_full, &to, &to_full, &brightness, &contrast,
                                 &saturation) >= 0) {
      if (picture.color_range != AVCOL_RANGE_UNSPECIFIED) is_full = picture.color_range == AVCOL_RANGE_JPEG;
      const int* matrix = sws_getCoefficients(picture.colorspace);
      sws_setColorspaceDetails(converter_.get(), matrix, is_full, matrix, 1, brightness, contrast, saturation);
    }
  }
  check(sws_scale(converter_.get(), picture.data, picture.linesize, 0, picture.height, rgb_->data, rgb_->linesize),
        "convert the pixels of ", path_);
}

}  // namespace kinema::data::ffmpeg
