#include <sys/resource.h>

#include <csignal>

#include "engine/io/npy.h"
#include "engine/io/pickle.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "tests/io/files.h"

namespace kinema::io {
namespace {

using namespace std::string_literals;
using test::contents;
using test::kSample;
using testing::ElementsAre;
using Files = test::WithFolder;

const std::filesystem::path kFiles = "tests/io/files";

StateDict assorted() {
  const Tensor grid = from_vector<float>({0, 1, 2, 3, 4, 5}).reshape({2, 3});
  return {{"odd", from_vector<uint8_t>({1, 2, 3})},
          {"transposed", grid.transpose(0, 1)},
          {"a \"scalar\"", from_vector<int64_t>({-7})[0]},
          {"half", grid.to(DType::bf16)},
          {"nothing", empty({0, 2})}};
}

void expect_same(const StateDict& actual, const StateDict& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  auto entry = actual.begin();
  for (const auto& [name, tensor] : expected) {
    EXPECT_EQ(entry->first, name);
    EXPECT_EQ(to_string(entry->second), to_string(tensor));
    EXPECT_EQ(entry++->second.to_vector<double>(), tensor.to_vector<double>()) << name;
  }
}

TEST_F(Files, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const auto path = folder / "new" / "file";
  write_file_atomically(path, "old");

  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{100, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &tight);
  const std::string message = test::refusal([&] { write_file_atomically(path, std::string(200, 'x')); });
  ::setrlimit(RLIMIT_FSIZE, &usual);

  EXPECT_THAT(message, testing::HasSubstr(concat("cannot write ", path)));
  EXPECT_EQ(contents(path), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "new"), {}), 1);
}

TEST_F(Files, SafetensorsRoundTrip) {
  const std::map<std::string, std::string> metadata{{"config", "a = \"b\"\n"}, {"version", "1"}};
  write_safetensors(folder / "a", assorted(), metadata);
  const TensorFile file = read_safetensors(folder / "a");
  expect_same(file.tensors, assorted());
  EXPECT_EQ(file.metadata, metadata);

  write_safetensors(folder / "b", file.tensors, file.metadata);
  file.tensors.at("transposed").fill_(9);
  EXPECT_EQ(contents(folder / "a"), contents(folder / "b"));
}

TEST_F(Files, SafetensorsHeadersAreChecked) {
  const auto read = [&](const std::string& entry) {
    const std::string header = R"({"x":{"dtype":)" + entry + "}}";
    std::string bytes;
    put<uint64_t>(bytes, header.size());
    return read_safetensors(write("x", bytes + header + "\0\0\x80\x3f"s)).tensors.at("x");
  };
  for (const char* padding : {"", " "})  // at most one of the two is aligned
    EXPECT_EQ(read(R"("F32","shape":[],"data_offsets":[0,4])"s + padding).item(), 1);
  EXPECT_REFUSED(read(R"("F32","shape":[2],"data_offsets":[0,4])"), "do not fit");
  EXPECT_REFUSED(read(R"("F32","shape":[2],"data_offsets":[0,8])"), "cut short");
  EXPECT_REFUSED(read(R"("F32","shape":[-1],"data_offsets":[0,4])"), "not a list of sizes");
  EXPECT_REFUSED(read(R"("F32","shape":[4294967296,4294967296],"data_offsets":[0,0])"), "impossible size");
  EXPECT_REFUSED(read(R"("F16","shape":[],"data_offsets":[0,2])"), "2 bytes follow its last tensor");
  EXPECT_REFUSED(read(R"("F16","shape":[],"data_offsets":[2,4])"), "leaves a gap");
  EXPECT_REFUSED(read(R"("F32","shape":[],"data_offsets":[0,4]},"y":{"dtype":"U8","shape":[],"data_offsets":[3,4])"),
                 "y overlaps");
  EXPECT_REFUSED(read(R"("C64","shape":[],"data_offsets":[0,4])"), "C64");
}

TEST_F(Files, Npy) {
  for (const auto& [name, tensor] : assorted()) {
    write_npy(folder / "x.npy", tensor);
    expect_same({{name, read_npy(folder / "x.npy")}}, {{name, name == "half" ? tensor.to(DType::f32) : tensor}});
  }
  EXPECT_THAT(read_npy(kFiles / "fortran.npy").to_vector<int32_t>(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Npz, InflatesOnlyTheArraysAskedFor) {
  const Npz file(kFiles / "deflated.npz");
  EXPECT_EQ(file["ramp"].to_vector<int64_t>().at(299), 299);
  EXPECT_EQ(file["none"].shape(), (Dims{0, 2}));
  EXPECT_REFUSED(file["words"], "'<U1' is not supported");
  EXPECT_REFUSED(file["video"], "there is no array 'video' among [none, ramp, words]");
  EXPECT_REFUSED(Npz(kFiles / "fortran.npy"), "not a NumPy .npz file");
}

TEST(Npz, ReadsStringsAndIntegersOfAnyWidth) {
  const Npz file(kFiles / "types.npz");
  EXPECT_THAT(file["unsigned"].to_vector<int64_t>(), ElementsAre(4294967295, 1));
  EXPECT_THAT(file["short"].to_vector<int64_t>(), ElementsAre(-3, 0, 3));
  EXPECT_EQ(file.text("text"), "female");
  EXPECT_EQ(file.text("bytes"), "male");
  EXPECT_REFUSED(file.text("short"), "must be a string");
}

TEST_F(Files, Npz) {
  const StateDict arrays{{"a", from_vector<double>({1, 2, 3})}, {"b", full({}, 7, DType::i64)}};
  write_npz(folder / "x.npz", arrays);
  const Npz written(folder / "x.npz");
  expect_same({{"a", written["a"]}, {"b", written["b"]}}, arrays);
}

TEST_F(Files, ADamagedNpzIsRefusedOrUnharmed) {
  const std::string whole = contents(kFiles / "deflated.npz");
  const auto want = Npz(kFiles / "deflated.npz")["ramp"].to_vector<int64_t>();
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 0x41;
    const std::string message =
        test::refusal([&] { EXPECT_EQ(Npz(write("a.npz", damaged))["ramp"].to_vector<int64_t>(), want); });
    EXPECT_THAT(message, testing::AnyOf("(accepted)", testing::HasSubstr("a.npz")));
  }
}

TEST(TorchFile, ATorchScriptArchiveIsItsStateDict) {
  const StateDict weights = read_torch(kFiles / "script.pt").as_state_dict();
  EXPECT_EQ(weights.size(), 6);
  EXPECT_THAT(weights.at("0.weight").to_vector<float>(), ElementsAre(3, 4));
  EXPECT_THAT(weights.at("1.0.running_var").to_vector<float>(), ElementsAre(1, 1));
}

TEST(Object, ErrorsGiveThePath) {
  const Object object = Object::dict({{"hp", Object::dict({{"betas", Object::tuple({1, 0.5})}})}}).from("a.pt");
  EXPECT_REFUSED(object["hp"]["betas"].as_ints(), "a.pt: hp.betas[1]: expected an int, found the float 0.5");
  EXPECT_REFUSED(object["hp"]["beta"], "a.pt: hp: there is no 'beta' among the keys ['betas']");
  EXPECT_REFUSED(object["hp"]["betas"][2], "no element 2");
  EXPECT_REFUSED(object.as_state_dict(), "hp: expected a tensor");
}

TEST(Object, CopiesAreIndependent) {
  const Object original = Object::dict({{"a", 1}});
  Object copy = original;
  copy.set("a", 2).set(3, Object::list().append("x"));
  EXPECT_EQ(to_string(original), "{'a': 1}");
  EXPECT_EQ(to_string(copy), "{'a': 2, 3: ['x']}");
}

TEST(TorchFile, ReadsEveryFormatAndRunsNothing) {
  for (const char* name : {"protocol2.pt", "protocol5.pt", "legacy.pt"}) {
    SCOPED_TRACE(name);
    const Object file = read_torch(kFiles / name);
    const Tensor view = file["view"].as_tensor();
    EXPECT_THAT(view.to_vector<float>(), ElementsAre(1, 5, 9, 2, 6, 10));
    EXPECT_EQ(view.storage(), file["grid"].as_tensor().storage());
    EXPECT_THAT(file["parameter"].as_tensor().to_vector<float>(), ElementsAre(1.5, -2));
    EXPECT_EQ(to_string(file["weights"]), "{'mask': bool[2] on cpu, 'none': f32[0, 3] on cpu}");
    EXPECT_EQ(to_string(file["numbers"]), "[None, True, 255, 65535, -1, -1099511627776, 0.1, 0.5, -3, builtins.int{}]");
    EXPECT_EQ(file["text"], Object::tuple({"é", Object::bytes("\0\xff"s), Object::list({7}), Object::tuple({2, 3})}));
    EXPECT_EQ(file["by_number"][Object::tuple({1, 2})], "pair");
    EXPECT_EQ(file["hyper_parameters"]["args"].class_name(), "argparse.Namespace");
    EXPECT_THAT(file["hyper_parameters"]["args"]["downsample"].as_ints(), ElementsAre(4, 2, 2));
    EXPECT_EQ(file["command"].class_name(), "posix.mkdir");
    EXPECT_FALSE(std::filesystem::exists(file["command"].arguments()[0].as_string()));
  }
}

TEST(TorchFile, ReadsTheAuthorsCheckpoints) {
  for (const auto& [run, model] : {std::pair{"vqvae", "VQVAE"}, std::pair{"prior", "ImageGPT"}}) {
    const Object file = read_torch(kSample / run / "checkpoints/checkpoint.pth.tar");
    EXPECT_EQ(file["hp"]["model_cls"], model);
    EXPECT_GT(file["state_dict"].as_state_dict().size(), 10);
    EXPECT_EQ(file["optimizer"]["state"][0]["step"].as_int(), file["iteration"].as_int());
  }
}

TEST_F(Files, TorchRoundTrip) {
  const Object plain =
      Object::tuple({Object(), false, INT64_MIN, 0.1, "é", Object::bytes("\0\x80\xff"s), Object::list(),
                     Object::instance("a.B", {1}, Object::dict({{"x", 2}}), {{"y", 3}})});
  write_torch(folder / "x.pt", Object::dict({{"tensors", assorted()}, {0, plain}}));
  const Object file = read_torch(folder / "x.pt");
  expect_same(file["tensors"].as_state_dict(), assorted());
  EXPECT_EQ(file[0], plain);
}

TEST_F(Files, WrongFilesAreNamedForWhatTheyAre) {
  EXPECT_REFUSED(read_torch(write("x", "version https://git-lfs.github.com/spec/v1\n")), "Git LFS pointer");
  EXPECT_REFUSED(read_torch(write("x", "\n<!DOCTYPE html><html>")), "HTML page");
  EXPECT_REFUSED(read_torch(write("x", "<?xml version=\"1.0\"?>\n<Error><Code>AccessDenied")), "server's error");
  EXPECT_REFUSED(read_torch(write("x", "\x1f\x8b\x08")), "gzip archive");
  EXPECT_REFUSED(read_torch(write("x", "\x80\2N.")), "plain pickle");
  EXPECT_REFUSED(read_torch(write("x", "")), "empty");
  EXPECT_REFUSED(read_torch(folder), "found a folder");
  EXPECT_REFUSED(read_torch(folder / "absent"), "absent: No such file");
  EXPECT_REFUSED(read_safetensors(kFiles / "protocol2.pt"), "not a safetensors file");
  std::string flipped = contents(kFiles / "protocol2.pt");
  flipped[flipped.find("three")] ^= 1;
  EXPECT_REFUSED(read_torch(write("x", flipped)), "checksum");
}

TEST_F(Files, PicklesAreBounded) {
  const auto load = [&](const std::string& program) {
    Reader file(write("x", program));
    unpickle(file, [](const std::string&, DType dtype, int64_t numel) { return empty({numel}, dtype); });
  };
  EXPECT_REFUSED(load("]2a."), "holds itself");
  EXPECT_REFUSED(load("N" + std::string(10'000, '\x85') + "."), "nested too deeply");
  std::string doubling = "N";
  for (int i = 0; i < 60; ++i) doubling += "2\x86";
  EXPECT_REFUSED(load(doubling + "."), "too often");
  EXPECT_REFUSED(
      load("ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1kU\3cpuK\4tQK\2K\3\x85K\1\x85tR."),
      "beyond its storage");
}

TEST_F(Files, DamageIsAnInputErrorNamingTheFile) {
  write_safetensors(folder / "good", assorted(), {{"a", "b"}});
  const std::pair<std::filesystem::path, std::function<void(const std::filesystem::path&)>> formats[] = {
      {kFiles / "legacy.pt", read_torch},
      {kFiles / "protocol5.pt", read_torch},
      {kFiles / "fortran.npy", read_npy},
      {folder / "good", read_safetensors}};
  for (const auto& format : formats) {
    const std::string good = contents(format.first);
    for (size_t i = 0; i < good.size(); i += 3) {
      EXPECT_REFUSED(format.second(write("cut", good.substr(0, std::min(i, good.size() - 8)))), concat(folder / "cut"));
      std::string changed = good;
      changed[i] = static_cast<char>(changed[i] + 1 + i % 255);
      EXPECT_THAT(test::refusal([&] { format.second(write("changed", changed)); }),
                  testing::AnyOf("(accepted)", testing::HasSubstr(concat(folder / "changed"))));
      // Rewriting a file in place makes some file systems wait for the disk.
      for (const char* name : {"cut", "changed"}) std::filesystem::remove(folder / name);
    }
  }
}

}  // namespace
}  // namespace kinema::io
