// The same values in each form that the real tools write; files/forms.py makes them.
#include "engine/io/npy.h"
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
