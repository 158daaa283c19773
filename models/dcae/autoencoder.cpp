#include "models/dcae/autoencoder.h"

#include <algorithm>
#include <variant>

#include "engine/autograd/autograd.h"
#include "engine/compiler/compiler.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/shuffle.h"
#include "models/dcae/blocks.h"

namespace kinema::dcae {
namespace {

using nn::Scope;
using Layers = std::vector<Autoencoder::Layer>;

/// Which of `choices` a level has.
int choose(const std::string& key, const std::vector<std::string>& names, int level,
           std::initializer_list<std::string_view> choices) {
  const std::string& name = names[names.size() == 1 ? 0 : level];
  const auto* found = std::find(choices.begin(), choices.end(), name);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string listed;
  for (std::string_view choice : choices) listed += concat(listed.empty() ? "" : ", ", choice);
  fail(key, " has '", name, "', expected one of ", listed);
}

void check_side(const std::string& name, const Config::Side& side, const Config& config) {
  const auto expect = [&](const char* key, size_t size, bool may_be_one) {
    require(static_cast<int>(size) == config.levels() || (may_be_one && size == 1), name, '_', key, " has ", size,
            " entries, and encoder_block_out_channels gives ", config.levels(), " levels");
  };
  expect("block_out_channels", side.block_out_channels.size(), false);
  expect("layers_per_block", side.layers_per_block.size(), false);
  expect("qkv_multiscales", side.qkv_multiscales.size(), false);
  expect("block_types", side.block_types.size(), true);
  expect("norm_types", side.norm_types.size(), true);
  expect("act_fns", side.act_fns.size(), true);
  for (int level = config.levels() > 1 ? 1 : 0; level < config.levels(); ++level) {
    require(side.layers_per_block[level] > 0, name, "_layers_per_block is ", side.layers_per_block,
            ": only the first of several levels may have no blocks");
  }
  require(side.block_out_channels[-1] % config.latent_channels == 0, "the last of ", name, "_block_out_channels (",
          side.block_out_channels[-1], ") must be a multiple of latent_channels (", config.latent_channels, ")");
}

/// The blocks of one level, named from `first` on.
void add_blocks(Layers& layers, const Scope& s, int64_t first, const std::string& name, const Config::Side& side,
                int level, int64_t head_size) {
  const int64_t channels = side.block_out_channels[level];
  const Dims& scales = side.qkv_multiscales[level];
  const bool attends = choose(name + "_block_types", side.block_types, level, {"ResBlock", "EfficientViTBlock"}) == 1;
  const auto norm = NormType(choose(name + "_norm_types", side.norm_types, level, {"rms_norm", "batch_norm"}));
  const int act = choose(name + "_act_fns", side.act_fns, level, {"relu", "silu", "gelu", "mish", "swish"});

  for (int64_t j = first; j < first + side.layers_per_block[level]; ++j) {
    if (!attends) {
      layers.emplace_back(ResBlock(s / j, channels, norm, act == 4 ? Nonlinearity::silu : Nonlinearity(act)));
      continue;
    }
    require(head_size <= channels, "attention_head_dim is ", head_size, ", but ", s.name(), " has only ", channels,
            " channels");
    require(std::all_of(scales.begin(), scales.end(), [](int64_t size) { return size % 2 == 1; }), name,
            "_qkv_multiscales must be odd sizes, got ", scales);
    layers.emplace_back(MultiscaleAttention(s / j / "attn", channels, head_size, scales, norm));
    layers.emplace_back(GluMbConv(s / j / "conv_out", channels));
  }
}

/// Between the widest level and the latents, in either direction.
Autoencoder::Layer with_shortcut(const nn::Conv& conv) {
  return [conv](const Tensor& x) { return add_shortcut(conv(x), x); };
}

Tensor run(const Layers& layers, Tensor x) {
  compiler_for(x.device())([&] {
    for (const auto& layer : layers) x = layer(x);
  });
  return x;
}

}  // namespace

struct Autoencoder::Last {
  std::variant<nn::Conv, Up> layer;
};

Autoencoder::Autoencoder(const Scope& s, const Config& config) : config_(config) {
  require(config.levels() > 0, "encoder_block_out_channels must have an entry for each level");
  check_side("encoder", config.encoder, config);
  check_side("decoder", config.decoder, config);
  build_encoder(s / "encoder");
  build_decoder(s / "decoder");
}

void Autoencoder::build_encoder(const Scope& s) {
  const Dims &widths = config_.encoder.block_out_channels, &blocks = config_.encoder.layers_per_block;
  const bool unshuffles = config_.downsample_block_type == "pixel_unshuffle";
  if (blocks[0] > 0) {
    encoder_.emplace_back(conv3(s / "conv_in", config_.in_channels, widths[0]));
  } else {
    encoder_.emplace_back(Down(s / "conv_in", config_.in_channels, widths[1], unshuffles, false));
  }
  for (int i = blocks[0] > 0 ? 0 : 1; i < widths.size(); ++i) {
    const Scope level = s / "down_blocks" / i;
    add_blocks(encoder_, level, 0, "encoder", config_.encoder, i, config_.attention_head_dim);
    if (i + 1 < widths.size())
      encoder_.emplace_back(Down(level / blocks[i], widths[i], widths[i + 1], unshuffles, true));
  }
  encoder_.push_back(with_shortcut(conv3(s / "conv_out", widths[-1], config_.latent_channels)));
}

void Autoencoder::build_decoder(const Scope& s) {
  const Dims &widths = config_.decoder.block_out_channels, &blocks = config_.decoder.layers_per_block;
  const bool shuffles = config_.upsample_block_type != "interpolate";
  const int finest = blocks[0] > 0 ? 0 : 1;
  decoder_.push_back(with_shortcut(conv3(s / "conv_in", config_.latent_channels, widths[-1])));
  for (int i = finest; i < widths.size(); ++i) {  // the order of the authors' weights; the levels run the other way
    const Scope level = s / "up_blocks" / i;
    Layers layers;
    if (i + 1 < widths.size()) layers.emplace_back(Up(level / "0", widths[i + 1], widths[i], shuffles, true));
    add_blocks(layers, level, std::ssize(layers), "decoder", config_.decoder, i, config_.attention_head_dim);
    decoder_.insert(decoder_.begin() + 1, layers.begin(), layers.end());
  }
  decoder_.emplace_back(
      [norm = Norm(s / "norm_out", widths[finest], NormType::rms)](const Tensor& x) { return relu(norm(x)); });
  if (finest == 0) {
    last_ = std::make_shared<Last>(Last{conv3(s / "conv_out", widths[0], config_.in_channels)});
  } else {
    last_ = std::make_shared<Last>(Last{Up(s / "conv_out", widths[1], config_.in_channels, shuffles, false)});
  }
}

Tensor Autoencoder::encode(const Tensor& images) const {
  const int64_t step = config_.compression();
  require(images.rank() == 4 && images.size(1) == config_.in_channels, "the autoencoder takes images [batch, ",
          config_.in_channels, ", H, W], got ", images);
  require(images.size(2) % step == 0 && images.size(3) % step == 0, "frames are ", images.size(3), 'x', images.size(2),
          ", and this autoencoder needs sides that are multiples of ", step);
  return run(encoder_, images).to(DType::f32);
}

Autoencoder::Decoded Autoencoder::run_decoder(const Tensor& latents, bool tracks_last_weight) const {
  require(latents.rank() == 4 && latents.size(1) == config_.latent_channels, "the autoencoder takes latents [batch, ",
          config_.latent_channels, ", H, W], got ", latents);
  auto last = last_->layer;
  Up* up = std::get_if<Up>(&last);
  nn::Conv& conv = up != nullptr ? up->conv : std::get<nn::Conv>(last);
  if (tracks_last_weight && !conv.weight.requires_grad()) conv.weight = leaf(conv.weight);
  const Tensor features = run(decoder_, latents);
  return {(up != nullptr ? (*up)(features) : conv(features)).to(DType::f32), conv.weight};
}

}  // namespace kinema::dcae
