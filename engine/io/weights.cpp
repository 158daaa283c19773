#include "engine/io/weights.h"

#include <algorithm>

#include "engine/io/file.h"
#include "engine/io/json.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"

namespace kinema::io {
namespace {

namespace fs = std::filesystem;

Object unwrapped(const Object& saved) {
  std::optional<Object> inner;
  for (const char* key : {"state_dict", "model_state_dict", "model", "module"}) {
    const auto found = saved.find(key);
    if (!found || found->kind() != Object::Kind::dict) continue;
    if (inner) fail(inner->where(), " and ", key, " could each be the weights; save the one that you mean on its own");
    inner = found;
  }
  return inner ? unwrapped(*inner) : saved;
}

Object read_file(const fs::path& path) {
  const MappedFile file(path);
  const bool has_header = file.bytes().size() > 8 && file.bytes().substr(7, 2) == std::string_view("\0{", 2);
  return has_header ? Object(read_safetensors(path).tensors).from(path) : unwrapped(read_torch(path));
}

Object read_shards(const fs::path& index) {
  std::map<std::string, Object> shards;
  Object::Items weights;
  for (const auto& [name, place] : read_json(index)["weight_map"].items()) {
    const std::string& shard = place.as_string();
    if (!shards.contains(shard)) shards[shard] = read_file(index.parent_path() / shard);
    const auto tensor = shards[shard].find(name);
    require(tensor.has_value(), index, " puts ", name, " in ", shard, ", which lacks it; download both again");
    weights.emplace_back(name, *tensor);
  }
  return Object::dict(std::move(weights)).from(index);
}

fs::path weights_in(const fs::path& folder) {
  for (const char* variant : {"", ".fp32", ".fp16", ".bf16"}) {
    for (const char* type : {".safetensors", ".bin"}) {
      for (const char* stem : {"model", "pytorch_model", "diffusion_pytorch_model"}) {
        // The last is where diffusers used to put an index's variant.
        for (const std::string& name : {concat(stem, variant, type), concat(stem, type, ".index", variant, ".json"),
                                        concat(stem, type, variant, ".index.json")})
          if (fs::exists(folder / name)) return folder / name;
      }
    }
  }
  fail(folder,
       " holds no weights: expected model.safetensors, diffusion_pytorch_model.safetensors or pytorch_model.bin");
}

std::string uncompiled(const std::string& name) {
  constexpr std::string_view kMark = "._orig_mod.";
  std::string dotted = "." + name;
  for (size_t at = 0; (at = dotted.find(kMark, at)) != dotted.npos;) dotted.erase(at, kMark.size() - 1);
  return dotted.substr(1);
}

}  // namespace

StateDict weights_of(const Object& state_dict) {
  StateDict weights;
  for (const auto& [key, value] : state_dict.items()) {
    const std::string name = uncompiled(key.as_string());
    require(!weights.contains(name), state_dict.where(), " has two tensors that stand for ", name);
    weights.set(name, value.as_tensor());
  }
  const auto is_wrapped = [](const StateDict::Entry& entry) { return entry.first.starts_with("module."); };
  return std::all_of(weights.begin(), weights.end(), is_wrapped) ? weights.under("module.") : weights;
}

StateDict read_weights(const fs::path& path) {
  const fs::path file = fs::is_directory(path) ? weights_in(path) : path;
  return weights_of(file.extension() == ".json" ? read_shards(file) : read_file(file));
}

}  // namespace kinema::io
