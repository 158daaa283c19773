#include "data/wav.h"

#include <sndfile.h>
#include <soxr.h>

#include <cmath>
#include <numeric>

#include "engine/io/file.h"

namespace kinema::data {
namespace {

/// The bytes of sound that the header states, unless its writer wrote to a pipe and could not go back to say. SoX then
/// states about 2 GiB, and FFmpeg 4 GiB.
int64_t stated_bytes(SNDFILE* sound) {
  SF_CHUNK_INFO data{.id = "data", .id_size = 4};
  const SF_CHUNK_ITERATOR* found = sf_get_chunk_iterator(sound, &data);
  if (found == nullptr || sf_get_chunk_size(found, &data) != SF_ERR_NO_ERROR) return 0;
  const bool is_unknown = data.datalen == UINT32_MAX || (data.datalen >= 0x7fff'0000 && data.datalen <= 0x8000'0000);
  return is_unknown ? 0 : data.datalen;
}

Tensor resample(const std::vector<float>& samples, int64_t from, int64_t to) {
  if (from == to) return from_vector(samples);
  Tensor out = zeros({ceil_div(std::ssize(samples) * to, from)});
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  const soxr_error_t error =
      soxr_oneshot(static_cast<double>(from), static_cast<double>(to), 1, samples.data(), samples.size(), nullptr,
                   out.raw_data(), out.numel(), nullptr, nullptr, &quality, nullptr);
  if (error != nullptr) fail<Error>("resampling failed: ", error);
  return out;
}

}  // namespace

Tensor read_wav(const std::filesystem::path& path, int64_t rate) {
  io::Reader file(path);
  file.reject_placeholder();
  file.require(file.size() >= 12 && file.bytes().substr(8, 4) == "WAVE", "this is not a WAV file");
  SF_INFO format{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> sound(sf_open(path.c_str(), SFM_READ, &format), sf_close);
  file.require(sound != nullptr, "its header is damaged, or its encoding unknown; convert it to PCM or to floats");
  const int encoding = format.format & SF_FORMAT_SUBMASK;  // those up to A-law have samples of a fixed width
  file.require(encoding <= SF_FORMAT_ALAW, "its sound is compressed; convert it to PCM or to floats");
  file.require(format.samplerate >= 100 && format.samplerate <= 1'000'000, "it has ", format.channels, " channels at ",
               format.samplerate, " Hz");
  // libsndfile would give what is left of a file that was cut, without an error.
  const int64_t frame_bytes = sf_current_byterate(sound.get()) / format.samplerate;
  file.require(frame_bytes > 0 && stated_bytes(sound.get()) / frame_bytes <= format.frames,
               "the file is cut short; copy it again");
  file.require(format.frames > 0, "it holds no sound");

  std::vector<float> mono, block(1024 * format.channels);
  for (sf_count_t count = 0; (count = sf_read_float(sound.get(), block.data(), std::ssize(block))) > 0;) {
    for (auto frame = block.begin(); frame + format.channels <= block.begin() + count; frame += format.channels) {
      mono.push_back(std::accumulate(frame, frame + format.channels, 0.0F) / static_cast<float>(format.channels));
      file.require(std::isfinite(mono.back()), "a sample is not a finite number");
    }
  }
  return resample(mono, format.samplerate, rate);
}

}  // namespace kinema::data
