// The same values in each form that the real tools write; files/forms.py makes them.
#include "engine/io/npy.h"
#include "engine/io/pickle.h"
#include "engine/io/safetensors.h"
#include "engine/io/sparse.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "tests/io/files.h"

namespace kinema::io {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using Forms = test::WithFolder;

const fs::path kFiles = "tests/io/files";

void expect_grid(const Tensor& tensor, double first = 0) {
  EXPECT_EQ(tensor.shape(), (Dims{2, 3}));
  EXPECT_THAT(tensor.to_vector<double>(), ElementsAre(first, first + 1, first + 2, first + 3, first + 4, first + 5));
}

TEST_F(Forms, ArraysOfEachVersionWidthAndOrder) {
  for (const char* name : {"version2.npy", "version3.npy"}) expect_grid(read_npy(kFiles / name));
  ASSERT_THAT(test::contents(kFiles / "zip64.npz"), testing::HasSubstr("PK\6\6"));
  expect_grid(Npz(kFiles / "zip64.npz")["short"]);

  const Npz file(kFiles / "orders.npz");
  for (const std::string kind : {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}) {
    SCOPED_TRACE(kind);
    for (const char* order : {"<", ">"}) expect_grid(file[order + kind], kind[0] == 'u' ? 0 : -1);
    EXPECT_EQ(file[">" + kind].dtype(), file["<" + kind].dtype());
  }
  expect_grid(file["fortran"]);
  EXPECT_EQ(file.text("text"), "féminin");
  EXPECT_REFUSED(file["huge"], "orders.npz: 9223372036854775808 is too large");
  EXPECT_REFUSED(file["complex"], "orders.npz: the element type '<c8'");
  EXPECT_REFUSED(read_npy(kFiles / "orders.npz"), "such as a .npz");
}

TEST_F(Forms, ArraysInPicklesOfEachProtocol) {
  std::vector<Object> files{read_npy_object(kFiles / "object.npy")};
  for (int protocol = 2; protocol <= 5; ++protocol)
    files.push_back(read_torch(kFiles / concat("arrays", protocol, ".pt")));
  for (const Object& file : files) {
    SCOPED_TRACE(file.where());
    for (const char* name : {"plain", "fortran"}) expect_grid(from_numpy(file[name]).as_tensor());
    EXPECT_EQ(from_numpy(file["words"]), Object::list({"é", "bc"}));
    EXPECT_EQ(file["scalar"], 0.5);
  }
}

TEST_F(Forms, PicklesInText) {
  std::string windows;
  for (const char c : test::contents(kFiles / "python2-0.pkl")) windows += c == '\n' ? "\r\n" : std::string(1, c);
  for (const fs::path& path :
       {kFiles / "python2-0.pkl", kFiles / "python2-1.pkl", kFiles / "python3-0.pkl", write("a.pkl", windows)}) {
    SCOPED_TRACE(path);
    Reader file(path);
    const Object read = unpickle(file, {});
    expect_grid(from_numpy(read["shapedirs"]["x"]).as_tensor());
    EXPECT_THAT(as_sparse(read["regressor"]).dense().to_vector<double>(), ElementsAre(0, 2, 3, 0));
    EXPECT_EQ(read["plain"], Object::list({true, false, -7, int64_t{1} << 40, 0.1, -HUGE_VAL, "é€😀\\u\n", "'\""}));
    EXPECT_EQ(read["huge"].class_name(), "builtins.int");
    EXPECT_EQ(read["old"]["again"], read["plain"]);
    const std::string bytes = read["bytes"].as_string();
    ASSERT_EQ(bytes.size(), 256);
    for (int i = 0; i < 256; ++i) EXPECT_EQ(static_cast<uint8_t>(bytes[i]), i);
  }
}

TEST_F(Forms, ANegatedViewIsNegated) {
  for (const char* name : {"negated.pt", "negated_legacy.pt"}) {
    const StateDict weights = read_weights(kFiles / name);
    EXPECT_THAT(weights.at("negated").to_vector<double>(), ElementsAre(-2, -4)) << name;
    EXPECT_THAT(weights.at("plain").to_vector<double>(), ElementsAre(2, 4)) << name;
  }
}

TEST_F(Forms, ATypeThatTensorsLackIsNamedWhenItIsUsed) {
  const Object file = read_torch(kFiles / "other_types.pt");
  EXPECT_EQ(file["bias"].as_double(), 0.25);
  for (const std::string type : {"float8_e4m3fn", "float8_e5m2", "int8", "int16", "uint16", "complex64", "complex128"})
    EXPECT_REFUSED(file[type].as_tensor(),
                   concat(type, ": expected a tensor, found ", type, "[2, 3], whose type is not"));
  EXPECT_REFUSED(read_weights(kFiles / "other_types.pt"), "float8_e4m3fn[2, 3]");
  EXPECT_REFUSED(write_torch(folder / "a.pt", file), "float8_e4m3fn[2, 3] was not read");
}

TEST_F(Forms, AFolderGivesFullPrecisionFirstAndKnowsEachNameOfAnIndex) {
  const auto value = [&] { return read_weights(folder).at("w").item(); };
  write_safetensors(folder / "part.safetensors", {{"w", full({}, 1)}});
  write("diffusion_pytorch_model.safetensors.fp16.index.json", R"({"weight_map": {"w": "part.safetensors"}})");
  EXPECT_EQ(value(), 1);
  write_torch(folder / "diffusion_pytorch_model.bin", StateDict{{"w", full({}, 2)}});
  EXPECT_EQ(value(), 2);
  write_safetensors(folder / "diffusion_pytorch_model.safetensors", {{"w", full({}, 3)}});
  EXPECT_EQ(value(), 3);
}

TEST_F(Forms, WeightsHoweverTheyWereWrapped) {
  for (const char* name : {"parallel.pt", "compiled.pt", "partly_compiled.pt", "lightning.ckpt", "tutorial.tar",
                           "double.PTH", "safetensors.bin", "sharded", "sharded/model.safetensors.index.json"}) {
    SCOPED_TRACE(name);
    const StateDict weights = read_weights(kFiles / "weights" / name);
    EXPECT_EQ(weights.size(), 2);
    EXPECT_THAT(weights.at("0.weight").to_vector<double>(), ElementsAre(1.5, -2));
    EXPECT_THAT(weights.at("0.bias").to_vector<double>(), ElementsAre(0.25));
  }
  EXPECT_TRUE(weights_of(StateDict{{"module.a", empty({})}, {"b", empty({})}}).contains("module.a"));
  EXPECT_REFUSED(weights_of(StateDict{{"_orig_mod.a", empty({})}, {"a", empty({})}}), "two tensors that stand for a");
  EXPECT_REFUSED(read_weights(kFiles / "ambiguous.pt"), "ambiguous.pt: state_dict and model could each be");
}

TEST_F(Forms, AShardThatIsNotWhatItsIndexSaysIsNamed) {
  fs::copy(kFiles / "weights/sharded", folder);
  const std::string second = "model-00002-of-00002.safetensors";
  write(second, test::contents(folder / "model-00001-of-00002.safetensors"));
  EXPECT_REFUSED(read_weights(folder), "puts '0.bias' in " + second);
  write(second, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_REFUSED(read_weights(folder), second + ": this is a Git LFS pointer");
  fs::remove(folder / second);
  EXPECT_REFUSED(read_weights(folder), second + ": No such file");
}

}  // namespace
}  // namespace kinema::io
