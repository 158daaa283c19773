// CLIP's two releases hold the same weights under different names.
#pragma once

#include <filesystem>

#include "engine/nn/scope.h"

namespace kinema::trainers {

/// Of Hugging Face's CLIPModel, the weights of CLIPTextModelWithProjection.
StateDict text_half_of(const StateDict& hugging_face);

/// Hugging Face's weights, of both towers if both are there, as OpenAI's code names and shapes them.
StateDict in_openai_layout(const StateDict& hugging_face);

/// The inverse, for a network whose weights come from a source in OpenAI's layout.
nn::Init from_openai_layout(const nn::Init& source);

/// All of ViT-B/32 but its text tower, under Hugging Face's names. The authors' checkpoints carry it, unread.
void declare_rest_of_clip(const nn::Scope& s, int64_t projected);

/// The weights of OpenAI's TorchScript archive.
StateDict read_openai_clip(const std::filesystem::path& file);

}  // namespace kinema::trainers
