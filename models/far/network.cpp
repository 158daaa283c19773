#include "models/far/network.h"

#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "engine/autograd/record.h"
#include "engine/nn/sinusoid.h"
#include "models/far/block.h"

namespace kinema::far {
namespace {

constexpr int64_t kTimeFeatures = 256;

/// [batch, frames, C, H, W] to [batch * frames, patches, C * side * side].
Tensor to_patches(const Tensor& latents, int64_t side) {
  const Tensor grid = latents.flatten(0, 1).unflatten(3, {-1, side}).unflatten(2, {-1, side});
  return grid.permute({0, 2, 4, 1, 3, 5}).flatten(3).flatten(1, 2);
}

Tensor from_patches(const Tensor& patches, const Dims& shape, int64_t side) {
  const Tensor grid = patches.reshape({-1, shape[3] / side, shape[4] / side, shape[2], side, side});
  return grid.permute({0, 3, 1, 4, 2, 5}).reshape(shape);
}

/// A logit loses slope * (i - j), for a query of frame i and a key of frame j. The softmax ignores the first term, and
/// the second is a product of further columns. The frame number takes two, so that each is exact in 16 bits.
void add_slope(Tensor& q, Tensor& k, const Tensor& key_frames, double slope) {
  constexpr int64_t kColumns = 8;  // a whole pack
  const auto padded = [&](const Tensor& x, const Tensor& columns) {
    return cat({x, columns.to(x.dtype()).expand(x.shape().with(3, kColumns))}, 3);
  };
  const Tensor high = floor(key_frames / 256) * 256, rest = zeros({k.size(1), kColumns - 2}, DType::f32, k.device());
  k = padded(k, cat({stack({high, key_frames - high}, 1), rest}, 1).unsqueeze(1));
  q = padded(q, full({}, slope * std::sqrt(static_cast<double>(q.size(3))), DType::f32, q.device()));
}

/// The same value, whose backward gives each of `idle` a gradient of zeros.
Tensor with_idle(Tensor value, std::vector<Tensor> idle) {
  if (idle.empty()) return value;
  const int count = static_cast<int>(idle.size());
  idle.push_back(value);
  value = value.detach();
  record_outputs("idle", {&value, 1}, idle, {}, [count](Backward& b) {
    for (int i = 0; i < count; ++i) {
      if (b.needs(i)) b.give(i, zeros(b.shape(i), b.dtype(i), b.upstream().device()));
    }
    b.give(count, b.upstream());
  });
  return value;
}

/// The entry of `key`, which is made when it is first wanted.
template <class Key, class Value>
const Value& remembered(std::map<Key, Value>& known, const Key& key, const auto& make) {
  const auto found = known.find(key);
  return found != known.end() ? found->second : known.emplace(key, make()).first->second;
}

}  // namespace

struct Network::Layers {
  Layers(const nn::Scope& s, const Config& config);

  int64_t patch_side(bool is_long_term) const { return is_long_term ? c.context_patch_size : c.patch_size; }
  const Tensor& positions(const Dims& latents, bool is_long_term) const;
  std::vector<Tensor> modulation(const Tensor& times, const Tensor& conditions, bool is_long_term) const;
  Stream embed(const Tensor& latents, const Tensor& first_frame, bool is_long_term,
               std::vector<Tensor> modulation) const;
  Tensor attend(Tensor q, Tensor k, const Tensor& v, const Tensor& key_frames, AttentionOptions options) const;
  Tensor velocity(const Stream& window, const Dims& shape) const;

  Config c;
  Device device;
  nn::Linear x_embedder, context_embedder, time_1, time_2, norm_out, proj_out;
  nn::Embedding condition_table;
  std::vector<Block> blocks;
  /// The weights that affect nothing, and those that only long-term frames use.
  std::vector<Tensor> unused, long_term_only;

  nn::Sinusoid time_features;
  Tensor axis_of_pair, frequencies, frame_axis;
  // These are copied from the host, so a step of a shape that was seen before must not make them again.
  mutable std::map<std::array<int64_t, 4>, Tensor> known_positions;
  mutable std::map<std::array<int64_t, 4>, BlockMask> known_masks;
};

Network::Layers::Layers(const nn::Scope& s, const Config& config)
    : c(config.settled()),
      device(s.device()),
      time_features(kTimeFeatures, device, {.cosine_first = true, .reaches_last = true}),
      frame_axis(from_vector<float>({1, 0, 0}, device)) {
  const int64_t width = c.width(), patch = c.in_channels * c.patch_size * c.patch_size,
                context_patch = c.in_channels * c.context_patch_size * c.context_patch_size;
  x_embedder = make_linear(s / "x_embedder", patch, width);
  if (c.is_long()) context_embedder = make_linear(s / "context_embedder", context_patch, width);
  time_1 = make_linear(s / "timestep_embedder.linear_1", kTimeFeatures, width, nn::normal(0.02));
  time_2 = make_linear(s / "timestep_embedder.linear_2", width, width, nn::normal(0.02));
  if (c.condition != Config::Condition::none) {
    const char* name = c.condition == Config::Condition::label ? "label_embedder" : "action_embedder";
    condition_table = {s / name / "embedding_table", c.num_classes + 1, width, nn::normal(0.02)};
  }
  for (int64_t i = 0; i < c.num_layers; ++i) blocks.emplace_back(s / "transformer_blocks" / i, c, i);
  norm_out = make_linear(s / "norm_out.linear", width, 2 * width, nn::constant(0));
  proj_out = make_linear(s / "proj_out", width, patch, nn::constant(0));
  if (c.is_long()) {
    const nn::Linear context_proj_out = make_linear(s / "context_proj_out", width, context_patch, nn::constant(0));
    unused = {context_proj_out.weight, context_proj_out.bias};
    long_term_only = {context_embedder.weight, context_embedder.bias};
    for (const Block& block : blocks) block.list_long_term(long_term_only, unused);
  }

  std::vector<int64_t> axes;
  std::vector<double> rates;
  for (int axis = 0; axis < 3; ++axis) {
    for (int64_t k = 0, n = c.axes_dims_rope[axis]; k < n; k += 2) {
      axes.push_back(axis);
      rates.push_back(std::pow(1e4, -static_cast<double>(k) / static_cast<double>(n)));
    }
  }
  axis_of_pair = from_vector(axes, device);
  frequencies = from_vector(rates, device);
}

/// [tokens, 3]: each one's frame, counted from the first of these, its row and its column.
const Tensor& Network::Layers::positions(const Dims& latents, bool is_long_term) const {
  const int64_t side = patch_side(is_long_term);
  return remembered(known_positions, {latents[1], latents[3], latents[4], side}, [&] {
    std::vector<float> all;
    for (int64_t frame = 0; frame < latents[1]; ++frame) {
      for (int64_t y = 0; y < latents[3]; y += side) {
        for (int64_t x = 0; x < latents[4]; x += side) {
          for (const int64_t position : {frame, y / c.patch_size, x / c.patch_size})
            all.push_back(static_cast<float>(position));
        }
      }
    }
    return from_vector(all, device).reshape({-1, 3});
  });
}

std::vector<Tensor> Network::Layers::modulation(const Tensor& times, const Tensor& conditions,
                                                bool is_long_term) const {
  Tensor t = times.flatten() * (is_long_term ? 2 : 1);
  if (c.bf16_timesteps) t = t.to(DType::bf16).to(DType::f32);
  Tensor e = time_2(silu(time_1(time_features(t))));
  if (c.condition != Config::Condition::none) e = e + condition_table(conditions.flatten());
  e = silu(e);
  std::vector<Tensor> all;
  for (const Block& block : blocks) all.insert(all.end(), {block.norm1(e), block.norm2(e)});
  all.push_back(norm_out(e));
  return all;
}

Stream Network::Layers::embed(const Tensor& latents, const Tensor& first_frame, bool is_long_term,
                              std::vector<Tensor> modulation) const {
  Tensor places = positions(latents.shape(), is_long_term) + first_frame * frame_axis;
  if (c.bf16_positions) places = places.to(DType::bf16);
  const Tensor angles = index_select(places.to(DType::f64), 1, axis_of_pair) * frequencies;
  const Tensor x = (is_long_term ? context_embedder : x_embedder)(to_patches(latents, patch_side(is_long_term)));
  return {.x = x.to(DType::f32),
          .rotary = stack({cos(angles), sin(angles)}, -1).flatten(1).to(DType::f32).contiguous(),
          .modulation = std::move(modulation),
          .batch = latents.size(0),
          .is_long_term = is_long_term};
}

/// With several rows of `key_valid` for one of q, each is for an equal part of the queries.
Tensor Network::Layers::attend(Tensor q, Tensor k, const Tensor& v, const Tensor& key_frames,
                               AttentionOptions options) const {
  options.scale = 1 / std::sqrt(static_cast<double>(c.attention_head_dim));
  if (c.slope_scale != 0) add_slope(q, k, key_frames, c.slope_scale);
  const int64_t parts = options.key_valid.defined() ? options.key_valid.size(0) : 1;
  const auto shared = [&](const Tensor& x) {
    const Tensor heads = x.transpose(1, 2).unsqueeze(0);
    return parts == 1 ? heads : heads.expand(heads.shape().with(0, parts));
  };
  const Tensor queries = q.unflatten(1, {parts, -1}).permute({1, 0, 3, 2, 4});
  return attention(queries, shared(k), shared(v), options).permute({1, 0, 3, 2, 4}).flatten(1, 2);
}

Tensor Network::Layers::velocity(const Stream& window, const Dims& shape) const {
  const Tensor halves = window.modulation.back().unflatten(1, {2, -1});
  const Tensor patches = proj_out(modulate(window.x, /*shift=*/halves.select(1, 1), /*scale=*/halves.select(1, 0)));
  return from_patches(patches.to(DType::f32), shape, c.patch_size);
}

Network::Network(const nn::Scope& s, const Config& config) : layers_(std::make_shared<Layers>(s, config)) {}

const Config& Network::config() const { return layers_->c; }
Device Network::device() const { return layers_->device; }

int64_t Network::long_term_frames(int64_t frames) const {
  return config().is_long() ? std::max<int64_t>(frames - config().short_term_ctx_winsize, 0) : 0;
}

int64_t Network::tokens_of(const Dims& frame, bool is_long_term) const {
  const int64_t side = layers_->patch_side(is_long_term), height = frame[-2], width = frame[-1];
  require(height % side == 0 && width % side == 0, "latents are ", width, 'x', height, ", and ",
          is_long_term ? "context_patch_size" : "patch_size", " (", side, ") must divide both");
  return height / side * (width / side);
}

Tensor Network::frame_numbers(int64_t frames) const {
  return layers_->positions({1, frames, 1, 1, 1}, false).select(1, 0);
}

Tensor Network::operator()(const Tensor& latents, const Tensor& times, const Tensor& conditions,
                           const Tensor& padding) const {
  const Layers& net = *layers_;
  require(latents.rank() == 5 && latents.size(2) == net.c.in_channels && latents.numel() > 0,
          "FAR expects latents [batch, frames, ", net.c.in_channels, ", H, W], got ", latents);
  const bool is_conditional = net.c.condition != Config::Condition::none;
  for (const Tensor& each : {times, is_conditional ? conditions : times}) {
    require(each.defined() && each.shape() == latents.shape().slice(0, 2),
            "FAR expects a time and a condition for each frame of ", latents, ", got ", each);
  }
  const int64_t frames = latents.size(1), early = long_term_frames(frames);
  const int64_t fine = tokens_of(latents.shape(), false), coarse = early > 0 ? tokens_of(latents.shape(), true) : fine;

  // Frame-causal attention, in the largest blocks that no frame's end falls into.
  const int64_t block = std::gcd(fine, coarse);
  AttentionOptions options{
      .blocks = remembered(net.known_masks, {early, frames, coarse, fine}, [&] {
        const auto frame_of = [&](int64_t i) {
          const int64_t past_early = i * block - early * coarse;
          return past_early < 0 ? i * block / coarse : early + past_early / fine;
        };
        const auto sees = [&](int64_t query, int64_t key) { return frame_of(key) <= frame_of(query); };
        return BlockMask(early * coarse + (frames - early) * fine, static_cast<int>(block), sees, device());
      })};

  const Tensor origin = padding.defined() ? -padding : zeros({}, DType::f32, device());
  std::vector<Stream> streams;
  std::vector<Tensor> token_frames;
  for (const bool is_long_term : {true, false}) {
    const int64_t start = is_long_term ? 0 : early, count = is_long_term ? early : frames - early;
    if (count == 0) continue;
    const auto own = [&](const Tensor& all) { return all.narrow(1, start, count); };
    streams.push_back(net.embed(own(latents), origin + start, is_long_term,
                                net.modulation(own(times), is_conditional ? own(conditions) : Tensor(), is_long_term)));
    token_frames.push_back(net.positions(own(latents).shape(), is_long_term).select(1, 0) + (origin + start));
  }
  const Tensor key_frames = cat(token_frames, 0);
  if (padding.defined()) options.key_valid = (key_frames >= 0).unsqueeze(0);

  const auto attend = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
    return net.attend(q, k, v, key_frames, options);
  };
  for (const Block& each : net.blocks) each(streams, attend);

  // As in the authors' code, every weight has a gradient, so that its moments and its decay advance.
  std::vector<Tensor> idle = net.unused;
  if (early == 0) idle.insert(idle.end(), net.long_term_only.begin(), net.long_term_only.end());
  return with_idle(net.velocity(streams.back(), latents.shape().with(1, frames - early)), idle);
}

Tensor Network::modulation(const Tensor& times, const Tensor& conditions, bool is_long_term) const {
  return cat(layers_->modulation(times, conditions, is_long_term), 1).unflatten(0, times.shape());
}

Tensor Network::extend(const std::vector<nn::KeyValueCache>& cache, const Place& place, const Tensor& latents,
                       const Tensor& modulation) const {
  const Layers& net = *layers_;
  const Tensor all = modulation.flatten(0, 1);
  std::vector<Tensor> by_norm;
  for (int64_t start = 0, thirds = 3 * net.c.width(); start < all.size(1); start += thirds)
    by_norm.push_back(all.narrow(1, start, std::min(thirds, all.size(1) - start)));
  std::vector streams{net.embed(latents, place.first_frame, place.is_long_term, by_norm)};

  AttentionOptions options;
  if (!place.sees_all)
    options.key_valid = place.key_frames <= frame_numbers(latents.size(1)).unsqueeze(1) + place.first_frame;
  for (size_t i = 0; i < net.blocks.size(); ++i) {
    net.blocks[i](streams, [&](const Tensor& q, const Tensor& k, const Tensor& v) {
      index_copy_(cache[i].keys, 1, place.slots, k);
      index_copy_(cache[i].values, 1, place.slots, v);
      const auto in_use = [&](const Tensor& held) { return held.narrow(1, 0, place.key_frames.numel()); };
      return net.attend(q, in_use(cache[i].keys), in_use(cache[i].values), place.key_frames, options);
    });
  }
  return place.is_long_term ? Tensor() : net.velocity(streams[0], latents.shape());
}

}  // namespace kinema::far
