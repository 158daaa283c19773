#include "trainers/dcae/model_keys.h"

#include "engine/io/json.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

constexpr std::string_view kTable = "model.";

Assignments values_of(dcae::Config config) {
  Settings settings;
  declare_dcae(settings, config);
  return settings.values();
}

/// What the weights under encoder.down_blocks. or decoder.up_blocks. show. The widths of attention go to `inner`.
dcae::Config::Side side_of(const StateDict& weights, std::vector<std::pair<int64_t, int64_t>>& inner,
                           int64_t& head_size) {
  dcae::Config::Side side{{}, {}, {}, {}, {}, {}};
  for (int i = 0; i < Dims::kMax; ++i) {
    const StateDict level = weights.under(concat(i, '.'));
    if (level.empty() && i > 0) break;
    StateDict block;
    int64_t count = 0;
    for (int j = 0; !level.under(concat(j, '.')).empty(); ++j) {
      if (level.contains(concat(j, ".conv.weight"))) continue;
      block = level.under(concat(j, '.'));
      ++count;
    }
    const bool attends = block.contains("attn.to_q.weight");
    const std::string norm = attends ? "attn.norm_out." : "norm.";
    const bool batch_norm = count == 0 || block.contains(norm + "running_mean");
    const int64_t width = count > 0 ? block.at(norm + "weight").numel() : 128;  // which an empty level never uses
    Dims scales;
    for (StateDict scale; !(scale = block.under(concat("attn.to_qkv_multiscale.", scales.size(), '.'))).empty();) {
      scales.push_back(scale.at("proj_in.weight").size(-1));
      head_size = scale.at("proj_out.weight").size(1);
    }
    if (attends) inner.emplace_back(width, block.at("attn.to_q.weight").size(0));

    side.block_out_channels.push_back(width);
    side.layers_per_block.push_back(count);
    side.qkv_multiscales.push_back(scales);
    side.block_types.emplace_back(attends ? "EfficientViTBlock" : "ResBlock");
    side.norm_types.emplace_back(batch_norm ? "batch_norm" : "rms_norm");
    side.act_fns.emplace_back(batch_norm && !attends ? "relu" : "silu");
  }
  return side;
}

}  // namespace

void declare_dcae(Settings& s, dcae::Config& c, const std::string& table) {
  constexpr double kWidest = 1 << 20;
  s.add(table + ".in_channels", c.in_channels, "the channels of an image").at_least(1).below(kWidest);
  s.add(table + ".latent_channels", c.latent_channels, "the channels of a latent").at_least(1).below(kWidest);
  s.add(table + ".attention_head_dim", c.attention_head_dim, "the channels of an attention head").at_least(1);
  for (const auto& [name, side] : {std::pair(table + ".encoder_", &c.encoder), {table + ".decoder_", &c.decoder}}) {
    s.add(concat(name, "block_out_channels"), side->block_out_channels, "the width of each level, from the finest")
        .at_least(1)
        .below(kWidest);
    s.add(concat(name, "layers_per_block"), side->layers_per_block, "the blocks of each level").at_least(0).below(4096);
    s.add(concat(name, "block_types"), side->block_types, "ResBlock or EfficientViTBlock, for each level or for all");
    s.add(concat(name, "qkv_multiscales"), side->qkv_multiscales, "for each level, attention's other kernel sizes")
        .at_least(1)
        .below(256);
  }
  s.add(table + ".decoder_norm_types", c.decoder.norm_types, "rms_norm or batch_norm, for each level or for all");
  s.add(table + ".decoder_act_fns", c.decoder.act_fns, "relu, silu, gelu or mish, for each level or for all");
  s.add(table + ".downsample_block_type", c.downsample_block_type,
        "how the encoder halves an image: pixel_unshuffle, or Conv for a stride");
  s.add(table + ".upsample_block_type", c.upsample_block_type,
        "how the decoder doubles an image: pixel_shuffle or interpolate");
  s.add(table + ".scaling_factor", c.scaling_factor,
        "what a generative model should multiply the latents by; `encode` measures it")
      .above(0);
}

dcae::Config config_of(const StateDict& weights) {
  dcae::Config c;
  std::vector<std::pair<int64_t, int64_t>> inner;
  int64_t known_head_size = 0;
  c.encoder = side_of(weights.under("encoder.down_blocks."), inner, known_head_size);
  c.decoder = side_of(weights.under("decoder.up_blocks."), inner, known_head_size);
  c.encoder.norm_types = {"rms_norm"};
  c.encoder.act_fns = {"silu"};
  const auto fits = [&](const auto& widths) {
    return widths.first - widths.first % c.attention_head_dim == widths.second;
  };
  while (c.attention_head_dim > 1 && !std::all_of(inner.begin(), inner.end(), fits)) --c.attention_head_dim;
  if (known_head_size > 0) c.attention_head_dim = known_head_size;

  const Dims &encoder_blocks = c.encoder.layers_per_block, &decoder_blocks = c.decoder.layers_per_block;
  const Tensor& first = weights.at(encoder_blocks[0] > 0 ? "encoder.conv_in.weight" : "encoder.conv_in.conv.weight");
  c.in_channels = first.size(1);
  c.latent_channels = weights.at("encoder.conv_out.weight").size(0);
  if (c.levels() == 1 || decoder_blocks.size() != c.levels()) return c;
  const Tensor& down =
      encoder_blocks[0] > 0 ? weights.at(concat("encoder.down_blocks.0.", encoder_blocks[0], ".conv.weight")) : first;
  const Tensor& up =
      weights.at(decoder_blocks[0] > 0 ? "decoder.up_blocks.0.0.conv.weight" : "decoder.conv_out.conv.weight");
  if (down.size(0) == c.encoder.block_out_channels[1]) c.downsample_block_type = "Conv";
  if (up.size(0) == (decoder_blocks[0] > 0 ? c.decoder.block_out_channels[0] : c.in_channels))
    c.upsample_block_type = "interpolate";
  return c;
}

void settle_dcae(Settings& settings, const StateDict& weights) {
  const size_t levels = settings.value("model.encoder_block_out_channels").size();
  std::string guesses;
  for (Assignment& a : values_of(weights.empty() ? dcae::Config() : config_of(weights))) {
    if (settings.is_set(a.key) || a.key == "model.scaling_factor") continue;
    if (weights.empty() && a.value.is_sequence() && a.value.size() > levels) {
      std::vector<io::Object> entries = a.value.elements();
      entries.resize(levels);
      a.value = io::Object::list(entries);
    }
    a.origin = weights.empty() ? "the default" : "the weights";
    settings.apply({a});
    if (a.key == "model.attention_head_dim" || a.key == "model.decoder_act_fns")
      guesses += concat(guesses.empty() ? "" : " and ", a.key, " = ", to_toml(a.value));
  }
  if (!weights.empty() && !guesses.empty())
    note(concat("the weights come without a model file, so this assumes ", guesses, ". Set them if they differ"));
}

Assignments read_model_file(const std::filesystem::path& file) {
  const dcae::Config defaults;  // of the keys that weights do not show
  Assignments keys{{"model.attention_head_dim", defaults.attention_head_dim, file},
                   {"model.decoder_act_fns", defaults.decoder.act_fns[0], file}};
  for (const auto& [key, value] : io::read_json(file).items()) {
    if (!key.as_string().starts_with('_')) keys.push_back({concat(kTable, key.as_string()), value, file});
  }
  return keys;
}

std::string to_model_file(dcae::Config config) {
  for (auto* names :
       {&config.encoder.block_types, &config.decoder.block_types, &config.decoder.norm_types, &config.decoder.act_fns})
    names->resize(config.levels(), std::string(names->front()));
  std::string text = "{\n  \"_class_name\": \"AutoencoderDC\"";
  for (const Assignment& a : values_of(config))
    text += concat(",\n  \"", a.key.substr(kTable.size()), "\": ", to_toml(a.value));  // these values are JSON's too
  return text + "\n}\n";
}

}  // namespace kinema::trainers
