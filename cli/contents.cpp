#include "cli/contents.h"

#include <algorithm>

#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "trainers/core/checkpoint.h"

namespace kinema::cli {
namespace {

namespace fs = std::filesystem;
using io::Object;

constexpr const char* kUnnamed = "tensor";

/// A list of plain values, which is one entry.
bool is_plain_list(const Object& object) {
  return object.is_sequence() && std::ranges::none_of(object.elements(), [](const Object& element) {
           return element.is_tensor() || element.is_mapping() || (element.is_sequence() && !is_plain_list(element));
         });
}

void flatten(const fs::path& path, const Object& saved, const std::string& name, Contents& contents) {
  const Object object = io::from_numpy(saved);
  const auto below = [&](const auto& key) { return concat(name, name.empty() ? "" : ".", key); };
  if (object.is_tensor()) {
    require(!contents.tensors.contains(name), path, ": two tensors would both be named ", name);
    contents.tensors.set(name.empty() ? kUnnamed : name, object.as_tensor());
  } else if (object.is_unsupported_tensor()) {
    contents.unsupported[name.empty() ? kUnnamed : name] = to_string(object);
  } else if (object.is_mapping() && object.size() > 0) {
    for (const auto& [key, value] : object.items())
      flatten(path, value, key.kind() == Object::Kind::string ? below(key.as_string()) : below(key), contents);
  } else if (object.is_sequence() && !is_plain_list(object)) {
    int64_t position = 0;
    for (const Object& element : object.elements()) flatten(path, element, below(position++), contents);
  } else {
    contents.others.emplace_back(name.empty() ? "value" : name, to_string(object));
  }
}

Contents flattened(const fs::path& path, std::string format, const Object& saved) {
  Contents contents{std::move(format)};
  flatten(path, saved, "", contents);
  return contents;
}

/// NumPy's letter for an array's kind of element, such as 'O' for objects; 0 if the header gives none.
char kind_of_array(std::string_view file) {
  constexpr std::string_view kKey = "'descr': '";
  const std::string_view header = file.substr(0, 128);
  const size_t key = header.find(kKey), letter = key + kKey.size() + 1;
  return key != header.npos && letter < header.size() ? header[letter] : '\0';
}

Contents read_archive(const fs::path& path, const std::map<std::string, io::ZipEntry>& directory) {
  std::vector<const io::ZipEntry*> entries;
  for (const auto& [name, entry] : directory) {
    if (name.ends_with("/data.pkl")) return flattened(path, "torch.save", io::read_torch(path));
    entries.push_back(&entry);
  }
  std::ranges::sort(entries, {}, [](const io::ZipEntry* entry) { return entry->stored.bytes().data(); });

  Contents contents{"npz"};
  const io::Npz arrays(path);
  for (const io::ZipEntry* entry : entries) {
    require(entry->name.ends_with(".npy"), path, ": this zip archive holds ", entry->name,
            ", so neither torch.save nor numpy.savez wrote it");
    const std::string name = entry->name.substr(0, entry->name.rfind('.'));
    try {
      contents.tensors.set(name, arrays[name]);
    } catch (const InputError&) {
      const char kind = kind_of_array(entry->open().bytes());
      if (kind != 'O' && kind != 'S' && kind != 'U') throw;
      contents.others.emplace_back(name, kind == 'O' ? "an array of objects" : "an array of strings");
    }
  }
  return contents;
}

Contents read_all(const fs::path& path);

Contents read_folder(const fs::path& folder) {
  const std::vector<fs::path> found = trainers::locate_checkpoints(folder, trainers::Prefer::best);
  if (found.empty()) return {"weights", io::read_weights(folder)};
  if (!fs::is_directory(found[0])) return read_all(found[0]);
  const trainers::Checkpoint checkpoint = trainers::load_checkpoint(found[0]);
  Contents contents{concat("checkpoint of kinema-", checkpoint.recipe, " at step ", checkpoint.step)};
  for (const auto& [part, tensors] : checkpoint.parts) contents.tensors.merge(tensors, part + ".");
  for (const trainers::Assignment& setting : checkpoint.settings)
    contents.others.emplace_back("config." + setting.key, trainers::to_toml(setting.value));
  return contents;
}

Contents read_all(const fs::path& path) {
  if (fs::is_directory(path)) return read_folder(path);
  const io::Reader file(path);
  file.reject_placeholder();
  const std::string_view bytes = file.bytes();
  // First, since its header's length may begin like any other format.
  if (bytes.size() > 8 && bytes.substr(7, 2) == std::string_view("\0{", 2)) {
    io::TensorSurvey read = io::survey_safetensors(path);
    return {"safetensors", std::move(read.tensors), {}, std::move(read.metadata), std::move(read.unsupported)};
  }
  if (bytes.starts_with("PK")) return read_archive(path, io::read_zip(file));
  if (bytes.starts_with('\x80')) return flattened(path, "torch.save", io::read_torch(path));
  if (bytes.starts_with("\x93NUMPY"))
    return flattened(path, "npy", kind_of_array(bytes) == 'O' ? io::read_npy_object(path) : io::read_npy(path));
  file.require(path.extension() == ".json", "expected a file of safetensors, torch.save or NumPy");
  return {"weights", io::read_weights(path)};
}

void keep_under(const std::string& prefix, Contents& contents) {
  contents.tensors = contents.tensors.under(prefix);
  std::erase_if(contents.others, [&](const auto& entry) { return !entry.first.starts_with(prefix); });
  for (auto& [name, text] : contents.others) name.erase(0, prefix.size());
  for (const auto& [name, type] : std::exchange(contents.unsupported, {}))
    if (name.starts_with(prefix)) contents.unsupported[name.substr(prefix.size())] = type;
}

}  // namespace

Contents read_contents(const fs::path& path, const std::string& prefix, Unsupported unsupported) {
  Contents contents = read_all(path);
  if (!prefix.empty()) keep_under(prefix, contents);
  require(prefix.empty() || !contents.tensors.empty() || !contents.others.empty() || !contents.unsupported.empty(),
          path, " has no name that starts with '", prefix, "'. `kinema inspect` lists them");
  for (const auto& [name, type] : contents.unsupported)
    require(unsupported == Unsupported::list, path, ": ", prefix, name, " is ", type, ", whose type is not supported");
  return contents;
}

}  // namespace kinema::cli
