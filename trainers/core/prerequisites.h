// The command `doctor`, and ways for a recipe to say where its files come from.
#pragma once

#include "trainers/core/invocation.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// Prints the state of each of the recipe's prerequisites. An error unless a run would have all that it needs.
void check_prerequisites(Recipe& recipe, const Invocation& invocation);

Prerequisite::File from_url(const std::filesystem::path& file, const std::string& url);
/// A model on Hugging Face. `folder` is empty if the user has not named it, which `flag` does.
Prerequisite::File from_hub(const std::filesystem::path& folder, const std::string& model, const std::string& flag);
/// For what no command can fetch.
Prerequisite::File by_hand(const std::filesystem::path& file, const std::string& advice);

}  // namespace kinema::trainers
