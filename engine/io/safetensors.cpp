// The format: the header's length as a u64, the header as JSON, and then the tensors' bytes.
#include "engine/io/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/io/file.h"
#include "engine/io/json.h"

namespace kinema::io {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kTypeNames[] = {"F32", "BF16", "F16", "F64", "I64", "I32", "U8", "BOOL"};  // as in DType
constexpr std::string_view kMetadata = "__metadata__";
constexpr uint64_t kLongestHeader = 100'000'000;  // as in the format's own library

struct Entry {
  std::string name;
  std::optional<DType> dtype;
  Dims shape;
  int64_t begin, end;
};

Entry read_entry(const Reader& file, const std::string& name, const Object& entry) {
  const std::string type_name = entry["dtype"].as_string();
  const auto* type = std::find(std::begin(kTypeNames), std::end(kTypeNames), type_name);

  const auto sizes = [&](const char* field) {
    std::vector<int64_t> list = entry[field].as_ints();
    file.require(std::ranges::all_of(list, [](int64_t size) { return size >= 0; }), "the ", field, " of ", name,
                 " is not a list of sizes");
    return list;
  };
  const Dims shape = file.shape(sizes("shape"));
  const std::vector<int64_t> range = sizes("data_offsets");
  file.require(range.size() == 2 && range[0] <= range[1], "the data_offsets of ", name, " are not a range");
  if (type == std::end(kTypeNames)) return {name, std::nullopt, shape, range[0], range[1]};
  const auto dtype = static_cast<DType>(type - kTypeNames);
  file.require(range[1] == file.add(range[0], shape.product() * size_of(dtype)), "the data_offsets of ", name,
               " do not fit its type and shape, ", dtype, shape);
  return {name, dtype, shape, range[0], range[1]};
}

std::string json_string(const std::filesystem::path& path, const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::exception&) {
    fail("cannot write ", path, ": \"", text, "\" is not UTF-8");
  }
}

}  // namespace

TensorSurvey survey_safetensors(const std::filesystem::path& path) {
  Reader file(path);
  file.reject_placeholder();
  file.require(file.size() > 8 && file.bytes()[8] == '{', "not a safetensors file");
  const auto length = file.read<uint64_t>();
  file.require(length <= kLongestHeader, "the header has ", length, " bytes, and at most ", kLongestHeader,
               " are read");
  const Object header = parse_json(file.section(length));
  Reader data = file.section(file.remaining());

  TensorSurvey result;
  std::vector<Entry> entries;
  for (const auto& [key, value] : header.items()) {
    if (key.as_string() != kMetadata) {
      const Entry& entry = entries.emplace_back(read_entry(file, key.as_string(), value));
      if (entry.dtype) result.tensors.set(entry.name, {});  // keeps its place in the header's order
      if (!entry.dtype) result.unsupported[entry.name] = value["dtype"].as_string() + concat(entry.shape);
    } else if (!value.is_none()) {
      for (const auto& [name, text] : value.items()) result.metadata[name.as_string()] = text.as_string();
    }
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return std::pair(a.begin, a.end) < std::pair(b.begin, b.end); });
  for (const Entry& entry : entries) {
    data.require(std::cmp_equal(entry.begin, data.position()), "the header is damaged: ", entry.name,
                 " overlaps the tensor before it, or leaves a gap");
    if (entry.dtype) result.tensors.set(entry.name, data.tensor(entry.shape, *entry.dtype));
    if (!entry.dtype) data.take(entry.end - entry.begin);
  }
  data.require(data.remaining() == 0, "the file is damaged: ", data.remaining(), " bytes follow its last tensor");
  return result;
}

TensorFile read_safetensors(const std::filesystem::path& path) {
  TensorSurvey file = survey_safetensors(path);
  if (file.unsupported.empty()) return {std::move(file.tensors), std::move(file.metadata)};
  fail(path, ": ", file.unsupported.begin()->first, " has the unsupported type ", file.unsupported.begin()->second);
}

void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const std::map<std::string, std::string>& metadata) {
  // The format allows no gaps, so wider types go first to keep every tensor aligned.
  std::vector<StateDict::Entry> stored(tensors.begin(), tensors.end());
  std::stable_sort(stored.begin(), stored.end(),
                   [](const auto& a, const auto& b) { return size_of(a.second.dtype()) > size_of(b.second.dtype()); });
  std::unordered_map<std::string, int64_t> starts;
  int64_t end = 0;
  for (const auto& [name, tensor] : stored) {
    require(tensor.defined(), "cannot write ", path, ": ", name, " is undefined");
    require(name != kMetadata, "cannot write ", path, ": the format reserves the name ", name);
    starts[name] = std::exchange(end, end + tensor.nbytes());
  }

  std::string header = "{";
  const auto add_key = [&](const std::string& key) {
    header += concat(header.ends_with('{') ? "" : ",", json_string(path, key), ':');
  };
  if (!metadata.empty()) {
    add_key(std::string(kMetadata));
    header += '{';
    for (const auto& [key, value] : metadata) {
      add_key(key);
      header += json_string(path, value);
    }
    header += '}';
  }
  for (const auto& [name, tensor] : tensors) {
    add_key(name);
    header += concat(R"({"dtype":")", kTypeNames[static_cast<int>(tensor.dtype())], R"(","shape":)", tensor.shape(),
                     R"(,"data_offsets":[)", starts[name], ',', starts[name] + tensor.nbytes(), "]}");
  }
  header += '}';
  header.resize(round_up(std::ssize(header), 8), ' ');

  write_file_atomically(path, [&](Writer& file) {
    std::string length;
    put<uint64_t>(length, header.size());
    file.write(length + header);
    for (const auto& [name, tensor] : stored) file.write(HostBytes(tensor));
  });
}

}  // namespace kinema::io
