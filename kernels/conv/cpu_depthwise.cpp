// A task takes one vector of channels. It widens an image of them into a padded plane, in which every tap exists.
#include "kernels/common/worker_scratch.h"
#include "kernels/conv/depthwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/cpu_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// One vector of channels in one image.
struct Strip {
  int64_t channel, first;  ///< `first` is its offset at the first pixel
  int count;
};

/// Each worker has a padded plane, and `extra` more vectors after it.
class Planes {
 public:
  Planes(const Context& context, const View& x, const View& filter, int64_t extra)
      : height(x.size(1)),
        width(x.size(2)),
        channels(x.size(3)),
        vectors(ceil_div(channels, kLanes)),
        taps(filter.size(0) * filter.size(1)),
        pitch(width + filter.size(1) - 1),
        workers(threads_for(x.numel() * taps)),
        x_(x),
        columns_(filter.size(1)),
        corner_(filter.size(0) / 2 * pitch + columns_ / 2),
        size_(pitch * (height + filter.size(0) - 1)),
        memory_(context, workers, size_ + extra),
        offsets_(context.scratch<int64_t>(taps)) {
    for (int worker = 0; worker < workers; ++worker) std::fill_n(memory_[worker], size_ + extra, Floats(0.0F));
    for (int64_t tap = 0; tap < taps; ++tap) offsets_[tap] = tap / columns_ * pitch + tap % columns_;
  }

  Strip strip(int64_t image, int64_t vector) const {
    const int64_t channel = vector * kLanes;
    return {channel, image * height * width * channels + channel,
            static_cast<int>(std::min<int64_t>(kLanes, channels - channel))};
  }

  /// Tap t of pixel (y, x) is then at y * pitch + x + offset(t).
  const Floats* fill(int worker, const Strip& strip) const {
    Floats* plane = memory_[worker];
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x)
        plane[corner_ + y * pitch + x] = x_.load(strip.first + (y * width + x) * channels, strip.count);
    }
    return plane;
  }

  int64_t offset(int64_t tap) const { return offsets_[tap]; }
  Floats* extra(int worker) const { return memory_[worker] + size_; }

  const int64_t height, width, channels, vectors, taps, pitch;
  const int workers;

 private:
  Span x_;
  int64_t columns_, corner_, size_;
  WorkerScratch<Floats> memory_;
  int64_t* offsets_;
};

void depthwise(const Context& context, const Depthwise& call) {
  constexpr int kAbreast = 4;  // pixels, whose sums do not wait for each other
  const Planes planes(context, call.x, call.filter, call.filter.size(0) * call.filter.size(1) + kAbreast);
  const int64_t taps = planes.taps, channels = planes.channels;
  parallel_tasks(call.x.size(0) * planes.vectors, planes.workers, [&](int64_t task, int worker) HWY_ATTR {
    const Strip strip = planes.strip(task / planes.vectors, task % planes.vectors);
    const Floats* plane = planes.fill(worker, strip);
    Floats* filter = planes.extra(worker);
    for (int64_t tap = 0; tap < taps; ++tap)
      filter[call.reversed ? taps - 1 - tap : tap] =
          load(call.filter.as<float>() + tap * channels + strip.channel, strip.count);
    const Floats bias = call.bias ? load(call.bias.as<float>() + strip.channel, strip.count) : 0.0F;
    const Span out = call.y, addend = call.addend;

    for (int64_t y = 0; y < planes.height; ++y) {
      for (int64_t x = 0; x < planes.width; x += kAbreast) {
        Floats sums[kAbreast] = {bias, bias, bias, bias};
        for (int64_t tap = 0; tap < taps; ++tap) {
          const Floats* in = plane + y * planes.pitch + x + planes.offset(tap);
#pragma GCC unroll 4
          for (int i = 0; i < kAbreast; ++i) sums[i] = multiply_add(in[i], filter[tap], sums[i]);
        }
#pragma GCC unroll 4
        for (int i = 0; i < kAbreast; ++i) {
          if (x + i >= planes.width) break;
          const int64_t at = strip.first + (y * planes.width + x + i) * channels;
          out.store(at, addend ? sums[i] + addend.load(at, strip.count) : sums[i], strip.count);
        }
      }
    }
  });
}

void depthwise_filter_gradient(const Context& context, const DepthwiseFilterGradient& call) {
  const int64_t pixels = call.x.size(1) * call.x.size(2);
  const Planes planes(context, call.x, call.dfilter, pixels + call.dfilter.size(0) * call.dfilter.size(1));
  parallel_tasks(planes.vectors, planes.workers, [&](int64_t vector, int worker) HWY_ATTR {
    Floats *dy = planes.extra(worker), *totals = dy + pixels;
    std::fill_n(totals, planes.taps, Floats(0.0F));
    for (int64_t image = 0; image < call.x.size(0); ++image) {
      const Strip strip = planes.strip(image, vector);
      const Floats* plane = planes.fill(worker, strip);
      for (int64_t i = 0; i < pixels; ++i) dy[i] = Span(call.dy).load(strip.first + i * planes.channels, strip.count);
      for (int64_t tap = 0; tap < planes.taps; ++tap) {
        Floats total = 0.0F;
        for (int64_t y = 0; y < planes.height; ++y) {
          const Floats *in = plane + y * planes.pitch + planes.offset(tap), *upstream = dy + y * planes.width;
          Floats line = 0.0F;
          for (int64_t x = 0; x < planes.width; ++x) line = multiply_add(in[x], upstream[x], line);
          total += line;
        }
        totals[tap] += total;
      }
    }
    const Strip strip = planes.strip(0, vector);
    for (int64_t tap = 0; tap < planes.taps; ++tap)
      store(call.dfilter.as<float>() + tap * planes.channels + strip.channel, totals[tap], strip.count);
  });
}

}  // namespace

void add_depthwise_kernels(KernelTable& table) {
  table.add(depthwise);
  table.add(depthwise_filter_gradient);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(depthwise)
#endif
