#include "trainers/genmo/text.h"

#include <sstream>

#include "data/motion/text_file.h"
#include "data/sentencepiece.h"
#include "engine/core/precision.h"
#include "engine/io/json.h"
#include "engine/io/weights.h"
#include "engine/ops/finite.h"
#include "models/text/t5.h"
#include "trainers/genmo/options.h"

namespace kinema::genmo {
namespace {

T5Config read_config(const std::filesystem::path& file) {
  const io::Object json = io::read_json(file);
  require(json.find("model_type").value_or("t5").as_string() == "t5", file, " describes a ",
          json.find("model_type").value_or(""), " model, not T5");
  T5Config c;
  for (const auto& [key, field] : {std::pair{"vocab_size", &c.vocab_size},
                                   {"d_model", &c.d_model},
                                   {"d_kv", &c.d_kv},
                                   {"d_ff", &c.d_ff},
                                   {"num_layers", &c.num_layers},
                                   {"num_heads", &c.num_heads},
                                   {"relative_attention_num_buckets", &c.relative_attention_num_buckets},
                                   {"relative_attention_max_distance", &c.relative_attention_max_distance}})
    *field = json.find(key).value_or(*field).as_int();
  require(
      c.relative_attention_num_buckets >= 4 && c.relative_attention_max_distance > c.relative_attention_num_buckets / 4,
      file, ": its relative positions have too few buckets, or too short a distance");
  c.layer_norm_epsilon = json.find("layer_norm_epsilon").value_or(c.layer_norm_epsilon).as_double();
  const std::string units = json.find("feed_forward_proj").value_or("relu").as_string();
  require(units == "relu" || units == "gated-gelu", file, ": feed_forward_proj must be relu or gated-gelu, got ",
          units);
  c.gated_gelu = units != "relu";
  return c;
}

}  // namespace

std::vector<Prompt> parse_prompts(const std::string& line) {
  std::vector<Prompt> prompts;
  std::istringstream parts(line);
  for (std::string part; std::getline(parts, part, '|');) {
    double from = 0, to = 0;
    int text_at = 0;
    const bool is_timed = std::sscanf(part.c_str(), " %lf - %lf :%n", &from, &to, &text_at) == 2 && text_at > 0;
    Prompt& prompt = prompts.emplace_back(Prompt{std::string(data::trimmed(std::string_view(part).substr(text_at)))});
    require(!prompt.text.empty() && (!is_timed || (from >= 0 && from < to && to < 1e5)), "cannot read the prompt '",
            part, "': expected a text, or its seconds and a text, as in '0-2.5: a person walks'");
    if (is_timed) prompt.seconds = {from, to};
  }
  return prompts;
}

StateDict embed_prompts(const std::filesystem::path& folder, const std::vector<Prompt>& prompts, int64_t length,
                        Device device) {
  require(std::filesystem::exists(folder / "config.json") && std::filesystem::exists(folder / "spiece.model"), folder,
          " must hold config.json and spiece.model, of a T5 model from Hugging Face. The published weights expect "
          "google-t5/t5-3b");
  const T5Config config = read_config(folder / "config.json");
  const data::SentencePiece tokenize(folder / "spiece.model");
  const nn::Weights weights(
      {.device = device, .frozen = true, .source = nn::pretrained(io::read_weights(folder), folder)});
  const T5Encoder encode(weights.root(), config);

  const PrecisionScope exact(Precision::fp32);  // T5 overflows fp16
  const Tensor embeddings = zeros({std::ssize(prompts), length, config.d_model});
  const Tensor all_tokens = zeros({std::ssize(prompts), length}, DType::i64);
  for (int64_t i = 0; i < std::ssize(prompts); ++i) {
    const std::vector<int64_t> tokens = tokenize(prompts[i].text, length);
    all_tokens[i].narrow(0, 0, std::ssize(tokens)).copy_(from_vector(tokens));
    embeddings[i].narrow(0, 0, std::ssize(tokens)).copy_(encode(tokens));
  }
  return {{"text_embed", require_finite<NotFinite>(embeddings, "what the text encoder made")}, {"tokens", all_tokens}};
}

}  // namespace kinema::genmo
