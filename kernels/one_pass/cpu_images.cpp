#include "kernels/common/worker_scratch.h"
#include "kernels/one_pass/one_pass.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/one_pass/cpu_images.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

using Filter = FilterImages::Filter;

/// The neighbouring inputs that one output reads. The first has the weight `head`, and the others `rest`.
struct Taps {
  int64_t first, count;
  float head, rest;

  float weight(int64_t tap) const { return tap == 0 ? head : rest; }
};

Taps taps_of(const Filter& filter, int64_t output, int64_t inputs) {
  if (filter.kind == Filter::Kind::nearest) {
    const float place =
        (static_cast<float>(output) + static_cast<float>(filter.origin)) * static_cast<float>(filter.step);
    return {std::clamp<int64_t>(static_cast<int64_t>(place), 0, inputs - 1), 1, 1, 0};
  }
  const double place = static_cast<double>(output) * filter.step + filter.origin;
  if (filter.kind == Filter::Kind::linear) {
    const double inside = std::clamp(place, 0.0, static_cast<double>(inputs - 1));
    const auto below = static_cast<int64_t>(inside);
    const auto fraction = static_cast<float>(inside - static_cast<double>(below));
    return {below, fraction > 0 ? 2 : 1, 1 - fraction, fraction};
  }
  const auto start = static_cast<int64_t>(place);
  const auto within = [&](int64_t margin) {
    return std::min(start + filter.width, inputs + margin) - std::max(start, -margin);
  };
  const float share = 1 / static_cast<float>(within(filter.margin));
  return {std::max<int64_t>(start, 0), within(0), share, share};
}

/// out = the weighted sum of the rows of x that the taps name.
HWY_INLINE void blend(float* out, const float* x, const Taps taps, int64_t width) {
  const float* rows = x + taps.first * width;
  for_each_vector(width, [&](int64_t i, int count) KINEMA_INLINE {
    Floats sum = load(rows + i, count) * taps.head;
    for (int64_t tap = 1; tap < taps.count; ++tap)
      sum = multiply_add(load(rows + tap * width + i, count), taps.rest, sum);
    store(out + i, sum, count);
  });
}

/// Its transpose, which adds to `dx`.
HWY_INLINE void spread(float* dx, const float* dy, const Taps taps, int64_t width) {
  for (int64_t tap = 0; tap < taps.count; ++tap) {
    float* row = dx + (taps.first + tap) * width;
    for_each_vector(width, [&](int64_t i, int count) KINEMA_INLINE {
      store(row + i, multiply_add(load(dy + i, count), taps.weight(tap), load(row + i, count)), count);
    });
  }
}

/// A line at a time: down the image into a buffer, and then across that.
void filter_images(const Context& context, const FilterImages& call) {
  const View &source = call.is_transposed ? call.out : call.x, &result = call.is_transposed ? call.x : call.out;
  const int64_t height = result.size(1), width = result.size(2), channels = result.size(3);
  const int64_t line = source.size(2) * channels, image = source.size(1) * line;
  Taps *down = context.scratch<Taps>(height + width), *across = down + height;
  for (int64_t y = 0; y < height; ++y) down[y] = taps_of(call.filters[0], y, source.size(1));
  for (int64_t x = 0; x < width; ++x) across[x] = taps_of(call.filters[1], x, source.size(2));

  const int workers = threads_for(source.numel() + result.numel());
  const WorkerScratch<float> buffers(context, workers, line);
  if (!call.is_transposed) {
    return parallel_tasks(result.size(0) * height, workers, [&](int64_t row, int worker) HWY_ATTR {
      float *buffer = buffers[worker], *out = result.as<float>() + row * width * channels;
      blend(buffer, source.as<float>() + row / height * image, down[row % height], line);
      for (int64_t x = 0; x < width; ++x) blend(out + x * channels, buffer, across[x], channels);
    });
  }
  parallel_tasks(result.size(0), workers, [&](int64_t sample, int worker) HWY_ATTR {
    float *buffer = buffers[worker], *dx = source.as<float>() + sample * image;
    std::fill_n(dx, image, 0.0F);
    for (int64_t y = 0; y < height; ++y) {
      const float* dy = result.as<float>() + (sample * height + y) * width * channels;
      std::fill_n(buffer, line, 0.0F);
      for (int64_t x = 0; x < width; ++x) spread(buffer, dy + x * channels, across[x], channels);
      spread(dx, buffer, down[y], line);
    }
  });
}

/// The taps at a coordinate that are inside the axis. A NaN has none.
HWY_INLINE Taps taps_at(float coordinate, int64_t length, bool align_corners) {
  const float low = align_corners ? 0 : -0.5F, last = static_cast<float>(length - 1);
  const float place = (coordinate + 1) * (last / 2 - low) + low;
  if (!(place > -1 && place < last + 1)) return {};
  const float below = std::floor(place), fraction = place - below;
  if (below < 0) return {0, 1, fraction, 0};
  const int64_t first = std::min(static_cast<int64_t>(below), length - 1);
  return {first, first < length - 1 ? 2 : 1, 1 - fraction, fraction};
}

void sample_images(const Context&, const SampleImages& call) {
  const int64_t points = call.out.size(1), height = call.x.size(1), width = call.x.size(2), channels = call.x.size(3);
  parallel_for(call.out.size(0) * points, 4 * channels, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t point = begin; point < end; ++point) {
      const float* at = call.points.as<float>() + 2 * point;
      const Taps across = taps_at(at[0], width, call.align_corners), down = taps_at(at[1], height, call.align_corners);
      const float* corner =
          call.x.as<float>() + ((point / points * height + down.first) * width + across.first) * channels;
      float* out = call.out.as<float>() + point * channels;
      for_each_vector(channels, [&](int64_t i, int count) KINEMA_INLINE {
        Floats sum = 0.0F;
        for (int64_t y = 0; y < down.count; ++y) {
          for (int64_t x = 0; x < across.count; ++x)
            sum = multiply_add(load(corner + (y * width + x) * channels + i, count), down.weight(y) * across.weight(x),
                               sum);
        }
        store(out + i, sum, count);
      });
    }
  });
}

}  // namespace

void add_image_filters_kernels(KernelTable& table) {
  table.add(filter_images);
  table.add(sample_images);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(image_filters)
#endif
