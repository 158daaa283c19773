#include "engine/io/torch_file.h"

#include <algorithm>

#include "engine/io/pickle.h"
#include "engine/io/zip.h"

namespace kinema::io {
namespace {

constexpr const char* kRemark = "archive/extra/kinema";

/// Loads each storage once, however many tensors view it.
StorageLoader sharing(const Reader& file, StateDict& storages, StorageLoader load) {
  return [&file, &storages, load = std::move(load)](const std::string& key, DType dtype, int64_t numel) {
    if (!storages.contains(key)) storages.set(key, load(key, dtype, numel));
    const Tensor& storage = storages.at(key);
    file.require(storage.dtype() == dtype && storage.numel() == numel, "storage ", key, " has two types or sizes");
    return storage;
  };
}

/// A TorchScript module's attributes are its tensors, its submodules and plain values.
void collect_tensors(const Object& module, const std::string& prefix, Object::Items& tensors) {
  require(prefix.size() < 1000, module.where(), ": a module has an endless name");
  for (const auto& [name, value] : module.items()) {
    if (value.is_tensor() || value.is_unsupported_tensor()) tensors.emplace_back(prefix + name.as_string(), value);
    if (value.kind() == Object::Kind::instance) collect_tensors(value, concat(prefix, name.as_string(), '.'), tensors);
  }
}

/// FOLDER/data.pkl refers to storages at FOLDER/data/KEY.
Object read_archive(const Reader& file) {
  const std::map<std::string, ZipEntry> entries = read_zip(file);
  const auto found = std::find_if(entries.begin(), entries.end(),
                                  [](const auto& entry) { return entry.first.ends_with("/data.pkl"); });
  file.require(found != entries.end(), "this zip archive has no data.pkl, so torch.save did not write it");
  const std::string folder = found->first.substr(0, found->first.rfind('/') + 1);
  const auto order = entries.find(folder + "byteorder");
  file.require(order == entries.end() || order->second.open().bytes() == "little",
               "big-endian files are not supported");

  StateDict storages;
  Reader program = found->second.open();
  Object saved = unpickle(program, sharing(file, storages, [&](const std::string& key, DType dtype, int64_t numel) {
                            const auto entry = entries.find(concat(folder, "data/", key));
                            file.require(entry != entries.end(), "storage ", key, " is missing");
                            return entry->second.open().tensor({numel}, dtype);
                          }));
  if (!entries.contains(folder + "constants.pkl")) return saved;
  Object::Items tensors;
  collect_tensors(saved, "", tensors);
  file.require(!tensors.empty(), "this TorchScript program holds no weights by name; save it before torch.jit.freeze");
  return Object::dict(std::move(tensors)).from(file.path());
}

/// Before PyTorch 1.6: pickles of a magic number, a version, facts about the machine, the object and the keys of its
/// storages, and then each storage's length and elements.
Object read_legacy(Reader& file) {
  StateDict storages;
  int64_t promised = 0;
  const StorageLoader allocate = sharing(file, storages, [&](const std::string&, DType dtype, int64_t numel) {
    promised = file.add(promised, file.multiply(numel, size_of(dtype)));
    file.require(static_cast<uint64_t>(promised) <= file.remaining(), "the file is cut short; copy it again");
    Tensor storage = empty({numel}, dtype);
    std::fill_n(static_cast<char*>(storage.raw_data()), storage.nbytes(), 0);
    return storage;
  });

  const Object magic =
      Object::instance("builtins.int", {Object::bytes("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")}, {});
  file.require(unpickle(file, allocate) == magic, "this is a plain pickle, not a file of torch.save");
  file.require(unpickle(file, allocate) == 1001, "this version of PyTorch's older format is not supported");
  file.require(unpickle(file, allocate)["little_endian"].as_bool(), "big-endian files are not supported");
  const uint64_t start = file.position();
  unpickle(file, allocate);  // to learn of the storages, whose elements a negated tensor needs

  StateDict filled;
  for (const Object& key : unpickle(file, allocate).elements()) {
    const Tensor storage = storages.find(key.as_string());
    file.require(storage.defined() && file.read<int64_t>() == storage.numel(), "storage ", key, " is damaged");
    const Tensor stored = file.tensor(storage.shape(), storage.dtype());
    std::copy_n(static_cast<const char*>(stored.raw_data()), stored.nbytes(), static_cast<char*>(storage.raw_data()));
    filled.set(key.as_string(), storage);
  }
  file.require(filled.size() == storages.size(), "some storages are missing");
  file.seek(start);
  return unpickle(file, allocate);
}

}  // namespace

Object read_torch(const std::filesystem::path& path) {
  Reader file(path);
  file.reject_placeholder();
  if (file.bytes().starts_with("PK")) return read_archive(file);
  file.require(!file.bytes().starts_with("\x1f\x8b"), "this is a gzip archive; unpack it, and give the file inside");
  file.require(file.bytes().starts_with('\x80'), "not a file of torch.save: it is neither a zip archive nor a pickle");
  return read_legacy(file);
}

std::string read_torch_remark(const std::filesystem::path& path) {
  const Reader file(path);
  if (!file.bytes().starts_with("PK\3\4")) return {};
  const std::map<std::string, ZipEntry> entries = read_zip(file);
  return entries.contains(kRemark) ? std::string(entries.at(kRemark).open().bytes()) : "";
}

void write_torch(const std::filesystem::path& path, const Object& object, std::string_view remark) {
  std::vector<Tensor> storages;
  const std::string program = pickle(object, storages);
  write_file_atomically(path, [&](Writer& file) {
    ZipWriter archive(file);
    archive.add("archive/data.pkl", program);
    archive.add("archive/byteorder", "little");
    for (size_t key = 0; key < storages.size(); ++key)
      archive.add(concat("archive/data/", key), HostBytes(storages[key]));
    if (!remark.empty()) archive.add(kRemark, remark);
    archive.add("archive/version", "3\n");
    archive.finish();
  });
}

}  // namespace kinema::io
