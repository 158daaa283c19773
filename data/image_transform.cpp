#include "data/image_transform.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "data/pixels.h"
#include "data/resizer.h"

namespace kinema::data {

Tensor ImageTransform::levels() const {
  return tabulate_levels(
      [&](int level, int c) { return static_cast<float>((level / 255.0 - mean[c]) / deviation[c]); });
}

Tensor ImageTransform::operator()(const Tensor& image, const ItemRandom* random, const std::string& name) const {
  require(image.dtype() == DType::u8 && image.rank() == 3 && image.size(2) == 3 && image.numel() > 0,
          "expected an image of u8[height, width, 3], got ", image);
  const Tensor pixels = image.to(Device::cpu());
  const Resizer resizer(pixels.size(0), pixels.size(1), size, Resizer::Filter::antialiased);
  std::vector<float> resized(resizer.frame_size());
  resizer.resize({pixels.data<uint8_t>(), pixels.stride(0), pixels.stride(1), pixels.stride(2)}, resized.data());

  const auto shift = [&](const char* axis) {
    return random != nullptr && pad > 0 ? random->below(name + axis, 2 * pad + 1) - pad : 0;
  };
  const int64_t dx = shift(".dx"), dy = shift(".dy"), height = resizer.height(), width = resizer.width();
  const Tensor table = levels(), result = empty({height, width, 3});
  const float* normalised = table.data<float>();
  float* out = result.data<float>();
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const float* from = &resized[3 * (std::clamp<int64_t>(y + dy, 0, height - 1) * width +
                                        std::clamp<int64_t>(x + dx, 0, width - 1))];
      for (int channel = 0; channel < 3; ++channel)
        *out++ = normalised[3 * std::lrint(from[channel]) + channel];  // ties go to even
    }
  }
  return result.movedim(2, 0);
}

Tensor letterboxed(const Tensor& image) {
  const int64_t height = image.size(0), width = image.size(1), side = std::max(height, width);
  if (height == width) return image;
  // By hand, since a loader's threads launch no kernels.
  Tensor square = empty({side, side, 3}, DType::u8);
  std::memset(square.raw_data(), 0, square.nbytes());
  const uint8_t* from = image.data<uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    uint8_t* to = square.data<uint8_t>() + 3 * ((y + (side - height) / 2) * side + (side - width) / 2);
    for (int64_t x = 0; x < width; ++x) {
      for (int channel = 0; channel < 3; ++channel)
        *to++ = from[y * image.stride(0) + x * image.stride(1) + channel * image.stride(2)];
    }
  }
  return square;
}

}  // namespace kinema::data
