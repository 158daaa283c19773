// Calls on a few rows, as a sampler makes them. Each takes less time than its launch, so they overlap: one starts while
// those before it still run, fetches its `early_operands`, and only then waits for them. The step compiler makes these
// calls, and only a GPU has them.
#pragma once

#include <array>

#include "kernels/attention/attention.h"
#include "kernels/norm/norm.h"
#include "kernels/pointwise/pointwise.h"
#include "kernels/random/random.h"

namespace kinema::kernels {

/// Programmatic dependent launch, on GPUs that have it. Nothing is written before the wait.
struct Overlap {
  bool starts_early = false;   ///< as soon as the call before it allows
  bool releases_late = false;  ///< it allows that only after its own wait, when all that came before it has finished
};

/// For each layer, out = function(norm(x) weights^T + bias, argument) + addend, in f32 and rounded once.
///
/// The norm's result is rounded to the weights' type. Its variance comes from one pass, which is as exact as that while
/// the mean is under a hundred deviations.
struct SkinnyGemm {
  static constexpr std::string_view kName = "skinny_gemm";

  /// All have the same sizes and types.
  struct Layer {
    View out;      ///< [rows, columns], an even number of them; f32 or of the weights' type
    View weights;  ///< bf16 or f16 [columns, depth]
    View bias;     ///< f32 [columns], optional
  };

  View x;            ///< [rows, depth], of the weights' type or, with a norm, f32
  View gain, shift;  ///< f32 [depth]; absent without a norm
  NormEpsilon epsilon;
  bool centres = true;
  std::array<Layer, 3> layers;  ///< the first `count`
  int count = 1;
  int function = fn::Functions::index_of<fn::Copy>();
  float argument = 0;
  View addend;  ///< like out, and f32 or of the weights' type; optional, and only beside one layer
  View ahead;   ///< a later call's weights, which this one sends to the cache; optional
  Overlap overlap;

  /// How many warps share out the depth, in equal runs of 32 that fit their registers. 0 if none can.
  static int warps_for(int64_t depth, bool has_norm) {
    for (const int64_t warps : {8, 6, 10, 12, 4, 14, 16, 2}) {
      if (depth % (32 * warps) == 0 && depth / (32 * warps) <= (has_norm ? 4 : 8)) return static_cast<int>(warps);
    }
    return 0;
  }

  int64_t rows() const { return x.size(0); }
  int64_t depth() const { return x.size(1); }
  int64_t columns() const { return layers[0].weights.size(0); }

  void early_operands(auto& use) {
    use.reads(gain, shift);
    for (Layer& layer : layers) use.reads(layer.weights, layer.bias);
  }
  void operands(auto& use) {
    use.writes(layers[0].out, layers[1].out, layers[2].out).reads(x, addend, ahead);
    early_operands(use);
  }
  double flops() const { return 2.0 * static_cast<double>(count * rows() * columns() * depth()); }
  int64_t bytes() const { return bytes_in(x, addend) + count * bytes_in(layers[0].out, layers[0].weights); }
};

/// AttentionDecode on dense 16-bit heads of 64 or 128, whose query meets at most kMostTiles whole tiles of keys. With a
/// position, `key` and `value` first join the cache there.
struct CachedAttention {
  static constexpr std::string_view kName = "cached_attention";
  static constexpr int kMostTiles = 12;

  AttentionDecode attention;
  View key, value;  ///< like q
  Overlap overlap;

  static int64_t tiles_of(const AttentionDecode& call) {
    return call.sparsity.block > 0 ? call.sparsity.most_key_tiles : ceil_div(call.k.size(3), BlockSparsity::kTile);
  }

  void early_operands(auto& use) {
    key ? use.updates(attention.k, attention.v) : use.reads(attention.k, attention.v);
    use.reads(attention.position, attention.sparsity);
  }
  void operands(auto& use) {
    use.writes(attention.out).reads(attention.q, key, value);
    early_operands(use);
  }
};

/// A draw, and then out[i] = table[first_row + the class of row i] + addend[i]. A row outside the table is NaN.
struct DrawAndEmbed {
  static constexpr std::string_view kName = "draw_and_embed";
  SampleCategorical draw;
  View out;     ///< floats, [rows, width]
  View table;   ///< floats, [entries, width]
  View addend;  ///< floats like out, with any strides; optional
  int64_t first_row = 0;
  Overlap overlap;

  void early_operands(auto&) {}
  void operands(auto& use) { use.writes(out).reads(draw, table, addend); }
  int64_t bytes() const { return draw.bytes() + 2 * out.bytes(); }
};

}  // namespace kinema::kernels
