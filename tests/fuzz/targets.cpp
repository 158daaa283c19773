#include "tests/fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "data/clip_tokenizer.h"
#include "data/motion/retarget.h"
#include "data/text.h"
#include "data/wav.h"
#include "engine/core/storage.h"
#include "engine/io/npy.h"
#include "engine/io/omegaconf.h"
#include "engine/io/pickle.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/yaml.h"
#include "trainers/core/settings.h"

namespace kinema::fuzz {
namespace {

using io::Object;

bool is_accepted(const std::string& name, const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const InputError& error) {
    require<Error>(std::string_view(error.what()).find(name) != std::string_view::npos,
                   "this refusal does not name its input: ", error.what());
    return false;
  }
}

/// The file is in memory, so that no disk slows the fuzzer.
bool as_file(std::string_view bytes, const std::function<void(const std::string& path)>& read) {
  static const int file = ::memfd_create("input", MFD_CLOEXEC);
  static const std::string path = concat("/proc/self/fd/", file);
  require<Error>(
      ::pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes) && ::ftruncate(file, std::ssize(bytes)) == 0,
      "cannot write ", path);
  return is_accepted(path, [&] { read(path); });
}

void use(const Tensor& tensor) {
  if (tensor.numel() == 0) return;
  int64_t last = tensor.offset();
  for (int axis = 0; axis < tensor.rank(); ++axis) last += (tensor.size(axis) - 1) * tensor.stride(axis);
  require<Error>(tensor.offset() >= 0 && last >= tensor.offset() &&
                     (last + 1) * size_of(tensor.dtype()) <= tensor.storage()->bytes(),
                 tensor, " reaches beyond its storage");
  require<Error>(reinterpret_cast<uintptr_t>(tensor.raw_data()) % size_of(tensor.dtype()) == 0, tensor,
                 " is misaligned");
  const auto* bytes = static_cast<const uint8_t*>(tensor.storage()->data());
  const uint8_t largest = *std::max_element(bytes, bytes + tensor.storage()->bytes());
  require<Error>(tensor.dtype() != DType::boolean || largest <= 1, "a bool is ", +largest);
}

void use(const Object& given) {
  const Object object = io::from_numpy(given);
  if (object.is_tensor()) use(object.as_tensor());
  if (object.is_sequence())
    for (const Object& element : object.elements()) use(element);
  if (!object.is_mapping()) return;
  for (const auto& [key, value] : object.items()) {
    require<Error>(key != key || object.contains(key), "a key is not found in its own dict");  // NOLINT: NaN
    use(value);
  }
}

bool safetensors(std::string_view bytes) {
  return as_file(bytes, [](const std::string& path) {
    for (const auto& [name, tensor] : io::read_safetensors(path).tensors) use(tensor);
  });
}

/// A checksum would shield the pickle in an archive, so most of the work is done on bare ones.
bool pickle(std::string_view bytes) {
  return as_file(bytes, [&](const std::string& path) {
    if (bytes.starts_with("PK") || bytes.starts_with("\x80\x02\x8a\x0a")) return use(io::read_torch(path));
    io::Reader file(path);
    const Object object = io::unpickle(file, [&](const std::string&, DType dtype, int64_t numel) {
      static const std::string kZeros(1 << 12, '\0');
      file.require(file.multiply(numel, size_of(dtype)) <= std::ssize(kZeros), "the storage is cut short");
      return from_host(kZeros.data(), {numel}, dtype);
    });
    use(object);
    io::unwrap_omegaconf(object);
  });
}

bool npy(std::string_view bytes) {
  return as_file(bytes, [&](const std::string& path) {
    if (bytes.starts_with("PK")) {
      const io::Npz file(path);
      if (file.contains("text")) file.text("text");
      for (const char* name : {"ramp", "none", "unsigned", "short"})
        if (file.contains(name)) use(file[name]);
    } else if (bytes.substr(0, 32).find("|O") != bytes.npos) {
      use(io::read_npy_object(path));
    } else {
      use(io::read_npy(path));
    }
  });
}

bool bvh(std::string_view bytes) {
  data::Bvh motion;
  return as_file(bytes, [&](const std::string& path) { motion = data::read_bvh(path); }) && is_accepted("", [&] {
           for (const auto& frame : motion.frames)
             require<Error>(motion.pose(frame).size() == motion.joints.size(), "a pose lacks joints");
           data::retarget(motion, geometry::generic_body());  // its callers name the file
         });
}

struct Keys {
  enum class Choice { red, green } choice{};
  bool flag = false;
  std::optional<bool> maybe;
  int64_t count = 1;
  double rate = 0.5;
  std::string name;
  std::filesystem::path path;
  Dims sizes{1, 1, 1};
  std::vector<Dims> groups;
  std::vector<double> betas;
  std::vector<std::string> names;
  trainers::Settings settings;

  Keys() {
    settings.add_choice("a.choice", choice, {"red", "green"}, "");
    settings.add("a.flag", flag, "");
    settings.add("a.maybe", maybe, "");
    settings.add("a.count", count, "").at_least(1);
    settings.add("a.rate", rate, "").above(0).below(1);
    settings.add("b.name", name, "");
    settings.add("b.path", path, "");
    settings.add("b.sizes", sizes, "").length(3);
    settings.add("b.groups", groups, "");
    settings.add("b.betas", betas, "");
    settings.add("b.names", names, "");
  }
};

/// One override a line. What is accepted must come back from a checkpoint's configuration as it was.
bool overrides(std::string_view bytes) {
  Keys given, stored;
  const bool accepted = is_accepted("", [&] {
    for (std::string_view rest = bytes; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      given.settings.apply({trainers::parse_override(line)});
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    }
  });
  if (!accepted) return false;
  require<Error>(data::is_utf8(given.settings.to_toml()), "the settings are not UTF-8");
  stored.settings.apply(given.settings.values());
  require<Error>(stored.settings.to_toml() == given.settings.to_toml(), "these do not read back:\n",
                 given.settings.to_toml());
  return true;
}

/// A line of text, and then the table of merges.
bool bpe(std::string_view bytes) {
  const std::string_view text = bytes.substr(0, bytes.find('\n'));
  data::ClipTokenizer tokenizer;
  const bool has_table = as_file(bytes.substr(std::min(text.size() + 1, bytes.size())),
                                 [&](const std::string& path) { tokenizer = data::ClipTokenizer(path); });
  const bool has_text = is_accepted("text", [&] {
    for (const auto dialect : {data::ClipTokenizer::Dialect::hugging_face, data::ClipTokenizer::Dialect::openai}) {
      for (const int64_t token : tokenizer.encode(text, dialect))
        require<Error>(token >= 0 && token < tokenizer.vocabulary(), "there is no token ", token);
    }
  });
  return has_table && has_text;
}

bool yaml(std::string_view bytes) {
  return as_file(bytes, [](const std::string& path) { io::resolve_references(io::read_yaml(path)); });
}

bool wav(std::string_view bytes) {
  return as_file(bytes, [](const std::string& path) { use(data::read_wav(path, 8000)); });
}

}  // namespace

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> kTargets{
      {"safetensors", safetensors}, {"pickle", pickle}, {"npy", npy},   {"bvh", bvh},
      {"overrides", overrides},     {"bpe", bpe},       {"yaml", yaml}, {"wav", wav}};
  return kTargets;
}

}  // namespace kinema::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const auto target = kinema::fuzz::targets().at(std::getenv("KINEMA_FUZZ_TARGET"));
  target({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
