#pragma once

#include <filesystem>

#include "engine/core/tensor.h"

namespace kinema::data {

/// A WAV file of integers, floats, µ-law or A-law as f32 [samples], as `librosa.load` gives it: the mean of its
/// channels, resampled to `rate` by the SoX resampler at high quality.
Tensor read_wav(const std::filesystem::path& path, int64_t rate);

}  // namespace kinema::data
