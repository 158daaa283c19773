#include "data/wav.h"

#include <soxr.h>

#include <cmath>
#include <optional>

#include "engine/io/file.h"

namespace kinema::data {
namespace {

struct Format {
  static constexpr int kIntegers = 1, kFloats = 3, kExtensible = 0xFFFE;

  explicit Format(io::Reader chunk) : encoding(chunk.read<uint16_t>()), channels(chunk.read<uint16_t>()) {
    rate = chunk.read<uint32_t>();
    chunk.take(6);
    const int bits = chunk.read<uint16_t>();
    if (encoding == kExtensible) {
      chunk.take(8);
      encoding = chunk.read<uint16_t>();
    }
    chunk.require(encoding == kIntegers ? bits > 0 && bits <= 32 : encoding == kFloats && (bits == 32 || bits == 64),
                  "its samples have encoding ", encoding, " and ", bits, " bits; convert it to PCM or to floats");
    chunk.require(channels > 0 && rate >= 100 && rate <= 1'000'000, "it has ", channels, " channels at ", rate, " Hz");
    width = (bits + 7) / 8;
  }

  float next(io::Reader& samples) const {
    if (encoding == kFloats) return width == 4 ? samples.read<float>() : static_cast<float>(samples.read<double>());
    if (width == 1) return static_cast<float>(samples.read<uint8_t>() - 128) / 128;
    int32_t value = 0;
    std::memcpy(reinterpret_cast<char*>(&value) + 4 - width, samples.take(width).data(), width);
    return static_cast<float>(value) * 0x1p-31F;
  }

  int encoding, channels, width;
  int64_t rate;
};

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
  file.require(file.size() >= 12 && file.bytes().starts_with("RIFF") && file.bytes().substr(8, 4) == "WAVE",
               "this is not a WAV file");
  file.seek(12);
  std::optional<Format> format;
  while (file.remaining() >= 8) {
    const std::string_view name = file.take(4);
    const uint32_t stated = file.read<uint32_t>();
    // A program that wrote to a pipe could not go back to fill in the size.
    io::Reader chunk = file.section(stated == UINT32_MAX ? file.remaining() : stated);
    file.take(std::min<uint64_t>(stated % 2, file.remaining()));
    if (name == "fmt ") format.emplace(chunk);
    if (name != "data" || !format) continue;

    std::vector<float> mono(chunk.size() / format->width / format->channels);
    file.require(!mono.empty(), "it holds no sound");
    for (float& sample : mono) {
      for (int channel = 0; channel < format->channels; ++channel) sample += format->next(chunk);
      sample /= static_cast<float>(format->channels);
      file.require(std::isfinite(sample), "a sample is not a finite number");
    }
    return resample(mono, format->rate, rate);
  }
  file.fail("expected a format chunk and then a data chunk");
}

}  // namespace kinema::data
