// Batch norm. Each kernel streams the rows once, with its numbers for each channel in the L1 cache.
#include "kernels/norm/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm/cpu_batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// Each piece sums about its own first row, so nothing cancels however far the mean is from zero.
void channel_moments(const Context& context, const ChannelMoments& call) {
  const int64_t groups = call.x.size(0), rows = call.x.size(1), channels = call.x.size(2);
  const ColumnSums sums(context, groups, rows, channels);
  sums.for_each_piece([&](const ColumnSums::Piece piece) HWY_ATTR {
    const Span origin = Span(call.x) + piece.begin * channels;
    for (int64_t row = 1; row < piece.end - piece.begin; ++row) {
      for_each_vector(channels, all_usual(origin), [&](int64_t i, int count) KINEMA_INLINE {
        origin.prefetch(row * channels + i);
        const Floats offset = origin.load(row * channels + i, count) - origin.load(i, count);
        store(piece.first + i, load(piece.first + i) + offset);
        store(piece.second + i, multiply_add(offset, offset, load(piece.second + i)));
      });
    }
  });

  // The pieces are merged as in Chan, Golub and LeVeque, "Updating Formulae and a Pairwise Algorithm", 1979.
  auto* const totals = context.scratch<double>(groups * 2 * channels);
  parallel_for(groups, 8 * sums.pieces() * channels, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t group = begin; group < end; ++group) {
      double *mean = totals + group * 2 * channels, *squares = mean + channels;
      std::fill_n(mean, 2 * channels, 0.0);
      for (int64_t index = group * sums.pieces(); index < (group + 1) * sums.pieces(); ++index) {
        const ColumnSums::Piece piece = sums.piece(index);
        const Span origin = Span(call.x) + piece.begin * channels;
        const auto count = static_cast<double>(piece.end - piece.begin);
        const auto before = static_cast<double>(piece.begin - group * rows);
        const double inverse = 1 / count, share = count / (before + count);
        for (int64_t i = 0; i < channels; ++i) {
          const double offset = piece.first[i] * inverse, shift = origin[i] + offset - mean[i];
          mean[i] += shift * share;
          squares[i] += piece.second[i] - offset * piece.first[i] + shift * shift * before * share;
        }
      }
      for (int64_t i = 0; i < channels; ++i) {
        call.mean.as<float>()[group * channels + i] = static_cast<float>(mean[i]);
        call.variance.as<float>()[group * channels + i] =
            static_cast<float>(std::max(squares[i], 0.0) / static_cast<double>(rows));
      }
    }
  });
}

/// A BatchNormTransform with its roots taken, in arrays of whole vectors.
struct Transform {
  float *mean, *rstd, *scale, *bias;
  bool rectify;

  Transform(const Context& context, const BatchNormTransform& given) : rectify(given.activation == Activation::relu) {
    const int64_t channels = given.mean.numel(), stride = round_up(channels, kLanes);
    mean = context.scratch<float>(4 * stride);
    rstd = mean + stride, scale = rstd + stride, bias = scale + stride;
    for_each_vector(channels, [&](int64_t i, int count) KINEMA_INLINE {
      store(mean + i, load(given.mean.as<float>() + i, count));
      store(rstd + i, Floats(1.0F) / sqrt(load(given.variance.as<float>() + i, count) + given.epsilon));
      store(scale + i, load(rstd + i) * load(given.gain.as<float>() + i, count));
      store(bias + i, load(given.bias.as<float>() + i, count));
    });
  }

  HWY_INLINE Floats centred(int64_t i, Floats x) const { return x - load(mean + i); }
  HWY_INLINE Floats affine(int64_t i, Floats centred) const {
    return multiply_add(centred, load(scale + i), load(bias + i));
  }
  /// The gradient in front of the activation.
  HWY_INLINE Floats masked(int64_t i, Floats centred, Floats dy) const {
    return rectify ? select(affine(i, centred) <= 0.0F, 0.0F, dy) : dy;
  }
};

void batch_norm_forward(const Context& context, const BatchNormForward& call) {
  const Transform shared(context, call.transform);
  parallel_for(call.x.size(0), 2 * call.x.size(1), [&](int64_t begin, int64_t end) HWY_ATTR {
    const Transform transform = shared;
    const Span y = call.y, x = call.x, skip = call.skip;
    const int64_t channels = call.x.size(1);
    for (int64_t first = begin * channels; first < end * channels; first += channels) {
      for_each_vector(channels, all_usual(x, y), [&](int64_t i, int count) KINEMA_INLINE {
        x.prefetch(first + i);
        y.prefetch(first + i);
        Floats value = transform.affine(i, transform.centred(i, x.load(first + i, count)));
        if (transform.rectify) value = relu(value);
        y.store(first + i, skip ? value + skip.load(first + i, count) : value, count);
      });
    }
  });
}

void batch_norm_sums(const Context& context, const BatchNormSums& call) {
  const Transform shared(context, call.transform);
  const ColumnSums sums(context, 1, call.x.size(0), call.x.size(1));
  sums.for_each_piece([&](const ColumnSums::Piece piece) HWY_ATTR {
    const Transform transform = shared;
    const Span dy = call.dy, x = call.x;
    const int64_t channels = call.x.size(1);
    for (int64_t first = piece.begin * channels; first < piece.end * channels; first += channels) {
      for_each_vector(channels, all_usual(x, dy), [&](int64_t i, int count) KINEMA_INLINE {
        x.prefetch(first + i);
        dy.prefetch(first + i);
        const Floats centred = transform.centred(i, x.load(first + i, count));
        const Floats g = transform.masked(i, centred, dy.load(first + i, count));
        store(piece.first + i, multiply_add(g, centred * load(transform.rstd + i), load(piece.first + i)));
        store(piece.second + i, load(piece.second + i) + g);
      });
    }
  });
  sums.write(call.dgain, call.dbias);
}

void batch_norm_backward(const Context& context, const BatchNormBackward& call) {
  const Transform shared(context, call.transform);
  const int64_t stride = round_up(call.x.size(1), kLanes);
  float* const correction = context.scratch<float>(2 * stride);  // a line in the centred input: slopes, then offsets
  const bool constant = call.inverse_count == 0;
  for_each_vector(call.x.size(1), [&](int64_t i, int count) KINEMA_INLINE {
    const Floats dgain = constant ? 0.0F : load(call.dgain.as<float>() + i, count);
    const Floats dbias = constant ? 0.0F : load(call.dbias.as<float>() + i, count);
    store(correction + i, dgain * call.inverse_count * load(shared.rstd + i));
    store(correction + stride + i, dbias * call.inverse_count);
  });

  parallel_for(call.x.size(0), 3 * call.x.size(1), [&](int64_t begin, int64_t end) HWY_ATTR {
    const Transform transform = shared;
    const Span dx = call.dx, dy = call.dy, x = call.x, addend = call.addend;
    const float *slope = correction, *offset = correction + stride;
    const int64_t channels = call.x.size(1);
    for (int64_t first = begin * channels; first < end * channels; first += channels) {
      for_each_vector(channels, all_usual(x, dy, dx), [&](int64_t i, int count) KINEMA_INLINE {
        x.prefetch(first + i);
        dy.prefetch(first + i);
        dx.prefetch(first + i);
        const Floats centred = transform.centred(i, x.load(first + i, count));
        const Floats g = transform.masked(i, centred, dy.load(first + i, count));
        const Floats value = (g - multiply_add(centred, load(slope + i), load(offset + i))) * load(transform.scale + i);
        dx.store(first + i, addend ? addend.load(first + i, count) + value : value, count);
      });
    }
  });
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  table.add(channel_moments);
  table.add(batch_norm_forward);
  table.add(batch_norm_sums);
  table.add(batch_norm_backward);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(batch_norm)
#endif
