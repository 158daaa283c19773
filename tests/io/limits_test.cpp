// Small files that claim to be enormous. Each is refused for its cause while the process may take little more memory.
#include "engine/io/json.h"
#include "engine/io/npy.h"
#include "engine/io/pickle.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/yaml.h"
#include "tests/io/memory_cap.h"

namespace kinema::io {
namespace {

using namespace std::string_literals;
using test::memory;

class Limits : public test::UnderMemoryCap {
 protected:
  void load_pickle(const std::string& program) const {
    Reader file(write("x", program));
    unpickle(file, [](const std::string&, DType dtype, int64_t numel) { return empty({numel}, dtype); });
  }
};

std::string with_length(const std::string& header) {
  std::string bytes;
  put<uint64_t>(bytes, header.size());
  return bytes + header;
}

TEST_F(Limits, Safetensors) {
  EXPECT_REFUSED(read_safetensors(write("x", "\0\0\0\0\1\0\0\0{}"s)), "x: the header has 4294967296 bytes");
  EXPECT_REFUSED(read_safetensors(write("x", with_length("{\"a\":" + std::string(100'000, '[')))), "nested more than");
  const auto tensor = [&](const std::string& rest) {
    read_safetensors(write("x", with_length(R"({"a":{"dtype":"U8","shape":)" + rest + "}}")));
  };
  EXPECT_REFUSED(tensor(R"([1000000000000],"data_offsets":[0,1000000000000])"), "cut short");
  EXPECT_REFUSED(tensor(R"([1,1,1,1,1,1,1,1,1],"data_offsets":[0,1])"), "9 axes");
}

TEST_F(Limits, Arrays) {
  const auto array = [&](const std::string& type, const std::string& shape) {
    const std::string header = concat("{'descr': '", type, "', 'fortran_order': False, 'shape': ", shape, "}");
    read_npy(write("x", concat("\x93NUMPY\1\0"s, static_cast<char>(header.size()), '\0', header)));
  };
  for (const char* type : {"<f4", ">f4", "<i2"}) EXPECT_REFUSED(array(type, "(1000000000000,)"), "cut short");
  EXPECT_REFUSED(array("<f4", "(0, 4294967296, 4294967296)"), "impossible size");

  std::string archive = test::contents("tests/io/files/deflated.npz");
  archive.replace(archive.find("PK\1\2") + 24, 4, "\0\0\0\xf0"s);  // the first array's size once unpacked
  EXPECT_REFUSED(Npz(write("x", archive))["ramp"], "the size of ramp.npy is wrong");
}

TEST_F(Limits, ZipEntriesMayNotShareTheirBytes) {
  const std::string archive = test::contents("tests/io/files/types.npz");
  const size_t first = archive.find("PK\1\2"), second = archive.find("PK\1\2", first + 1);
  std::string repeated = archive.substr(0, first), end = archive.substr(archive.find("PK\5\6"));
  for (int i = 0; i < 100; ++i) repeated += archive.substr(first, second - first);
  end[10] = 100;
  EXPECT_REFUSED(Npz(write("x", repeated + end)), "its entries overlap");
}

TEST_F(Limits, Pickles) {
  EXPECT_REFUSED(load_pickle("\x8e\0\0\0\0\1\0\0\0."s), "cut short");
  EXPECT_REFUSED(load_pickle("ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1kU\3cpuK\1tQK\0"
                             "J\0\0\0\x40\x85K\0\x85tR."s),
                 "repeats the 1 elements of its storage too often");
  std::string through_classes = "ca\nb\nq\0"s;  // each holds the one before it twice
  for (int i = 0; i < 60; ++i) through_classes += "U\6moduleca\nb\nh\0h\0\x86R\x86Qq\0"s;
  EXPECT_REFUSED(load_pickle(through_classes + "."), "too often");
}

TEST_F(Limits, Yaml) {
  std::string lists = "n0: [0]\n", words = "n0: " + std::string(1000, 'a') + "\n", deep = "- &n0 0\n";
  for (int i = 0; i < 40; ++i) {
    lists += concat('n', i + 1, ": ['${n", i, "}', '${n", i, "}']\n");
    words += concat('n', i + 1, ": ${n", i, "}${n", i, "}\n");
    deep += concat("- &n", i + 1, " [[[*n", i, "]]]\n");
  }
  for (const std::string& text : {lists, words})
    EXPECT_REFUSED(resolve_references(read_yaml(write("x", text))), "the references stand for over");
  EXPECT_REFUSED(read_yaml(write("x", deep)), "nested more than");
}

TEST_F(Limits, ADictOfManyKeysFindsEach) {
  std::string text = "{";
  for (int i = 0; i < 20'000; ++i) text += concat("\"k", i, "\":", i, ',');
  Object dict = read_json(write("x", text + "\"last\":0}"));
  dict.set(7, "number").set("k3", -3).set(Object::tuple({1, 2}), "pair");
  for (int i = 0; i < 20'000; i += 101) EXPECT_EQ(dict[concat('k', i)], i);
  EXPECT_EQ(Object::list({dict[7], dict["k3"], dict[Object::tuple({1, 2})]}), Object::list({"number", -3, "pair"}));
  EXPECT_FALSE(dict.contains("k"));
  EXPECT_REFUSED(read_json(write("x", text + "\"k77\":0}")), "'k77' is given twice");
}

using Large = test::WithFolder;

TEST_F(Large, ACheckpointIsMappedNotCopied) {
  constexpr int64_t kBytes = 10'000'000'000;
  std::string header = concat(R"({"a":{"dtype":"F32","shape":[)", kBytes / 4, R"(],"data_offsets":[0,)", kBytes, "]}}");
  header.resize(120, ' ');
  std::filesystem::resize_file(write("x", with_length(header)), 128 + kBytes);  // a hole, which takes no disk
  const int64_t before = memory("VmRSS");
  const Tensor tensor = read_safetensors(folder / "x").tensors.at("a");
  EXPECT_EQ(tensor.data<float>()[kBytes / 4 - 1], 0);
  EXPECT_LT(memory("VmRSS") - before, 64 << 20);
}

}  // namespace
}  // namespace kinema::io
