#include "trainers/vpp/instructions.h"

#include "engine/autograd/autograd.h"
#include "trainers/core/log.h"
#include "trainers/vpp/clip_files.h"

namespace kinema::trainers {

InstructionEncoder::InstructionEncoder(const VppConfig& config, const FrozenSources& sources, Device device)
    : device_(device),
      max_length_(config.max_length),
      goal_positions_(config.goal.positions),
      vocabulary_(std::min(config.context.vocabulary, config.goal.vocabulary)),
      context_(frozen_scope(sources.context, device), config.context, config.use_position_encoding),
      goal_(frozen_scope(from_openai_layout(sources.goal), device), config.goal_encoder()) {
  require(max_length_ <= config.context.positions, "model.max_length is ", max_length_, ", but the text encoder has ",
          config.context.positions, " positions");
}

StateDict InstructionEncoder::tokenise(const data::ClipTokenizer& tokenizer, const std::string& instruction) const {
  using Dialect = data::ClipTokenizer::Dialect;
  require(tokenizer.vocabulary() <= vocabulary_, "the vocabulary has ", tokenizer.vocabulary(),
          " tokens, but the text encoders know ", vocabulary_, ". Give the one that they were trained with");
  const std::vector<int64_t> goal = tokenizer.encode(instruction, Dialect::openai);  // padding would change nothing
  require(std::ssize(goal) <= goal_positions_, "the instruction '", instruction, "' has ", goal.size() - 2,
          " tokens, and CLIP takes at most ", goal_positions_ - 2, ". Shorten it");

  std::vector<int64_t> ids = tokenizer.encode(instruction, Dialect::hugging_face), mask(ids.size(), 1);
  if (std::ssize(ids) > max_length_)
    note(concat("warning: the video model reads only the first ", max_length_ - 2, " tokens of '", instruction, "'"));
  ids.resize(max_length_, tokenizer.end_token());
  ids.back() = tokenizer.end_token();
  mask.resize(max_length_, 0);
  const auto row = [](const std::vector<int64_t>& tokens) { return from_vector(tokens).unsqueeze(0); };
  return {{"input_ids", row(ids)}, {"attention_mask", row(mask)}, {"goal_ids", row(goal)}};
}

StateDict InstructionEncoder::operator()(const StateDict& tokens) const {
  const NoGrad no_grad;
  const PrecisionScope scope(Precision::fp32);
  const auto given = [&](const char* name) { return tokens.at(name).to(device_); };
  return {{"context", context_(given("input_ids"), given("attention_mask").to(DType::boolean))},
          {"goal", goal_(given("goal_ids"))}};
}

}  // namespace kinema::trainers
