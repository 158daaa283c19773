#include "tests/trainers/harness.h"

#include <cmath>

#include "engine/io/safetensors.h"
#include "engine/ops/ops.h"
#include "trainers/dcae/replay.h"
#include "trainers/egoallo/replay.h"
#include "trainers/far/replay.h"
#include "trainers/genmo/replay.h"
#include "trainers/videogpt/replay.h"
#include "trainers/vpp/replay.h"

namespace kinema::testing {
namespace {

double norm_of(const Tensor& x) { return std::sqrt(sum_of_squares(x.to(DType::f64)).item()); }

}  // namespace

trainers::Program Harness::program(const std::string& trainer) {
  using namespace trainers;
  const std::map<std::string, void (*)(const Invocation&)> adapters{
      {"vqvae", replay_videogpt}, {"videogpt", replay_videogpt}, {"dcae", replay_dcae}, {"egoallo", replay_egoallo},
      {"genmo", replay_genmo},    {"vpp", replay_vpp},           {"far", replay_far}};
  return adapters.contains(trainer) ? with_replay(program_named(trainer), adapters.at(trainer))
                                    : program_named(trainer);
}

void Harness::expect_refused(const std::string& line, const std::string& message) const {
  const Result result = attempt(line);
  EXPECT_EQ(result.status, 2) << line;
  EXPECT_THAT(result.errors, ::testing::HasSubstr(message)) << line;
}

void Harness::expect_configurations_to_build(const std::string& trainer) const {
  for (const auto& entry : fs::directory_iterator(fs::path("configs") / trainer)) {
    const std::string describe = concat(trainer, " describe ", entry.path());
    EXPECT_THAT(run(describe).out, ::testing::HasSubstr("TFLOP"));
    const std::string keys = run(describe + " --keys").out;
    io::write_file_atomically(folder / "all.toml", keys);
    EXPECT_EQ(run(trainer + " describe @/all.toml --keys").out, keys);
  }
}

void Harness::expect_case_to_match(const std::string& trainer, const fs::path& stem) const {
  run(concat(trainer, " replay ", stem, ".toml --out @/got.safetensors --device ", test_device()));
  const io::TensorFile got = io::read_safetensors(folder / "got.safetensors");
  const StateDict want = io::read_safetensors(concat(stem, ".safetensors")).tensors;
  EXPECT_EQ(got.metadata.at("device"), to_string(test_device()));

  const auto check = [&](const std::string& name, double allowed_distance) {
    ASSERT_TRUE(got.tensors.contains(name)) << name;
    ASSERT_EQ(got.tensors.at(name).shape(), want.at(name).shape()) << name;
    const Tensor difference = got.tensors.at(name).to(DType::f64) - want.at(name);
    EXPECT_LE(norm_of(difference), is_floating(want.at(name).dtype()) ? allowed_distance : 0) << name;
  };
  ASSERT_FALSE(want.under("output/").empty());
  for (const auto& [name, tensor] : want.under("output/")) check("output/" + name, 1e-4 * norm_of(tensor));

  double squares = 0, count = 0;
  for (const auto& [name, tensor] : want.under("grad/")) {
    squares += std::pow(norm_of(tensor), 2);
    count += static_cast<double>(tensor.numel());
  }
  for (const auto& [name, tensor] : want.under("grad/")) {
    check("grad/" + name,
          3e-4 * std::max(norm_of(tensor), 1e-2 * std::sqrt(squares / count * static_cast<double>(tensor.numel()))));
  }
  for (const auto& [name, tensor] : want.under("final/")) {
    check("final/" + name,
          1e-2 * std::max(norm_of(tensor.to(DType::f64) - want.at("weight/" + name)), 1e-4 * norm_of(tensor)));
  }
}

}  // namespace kinema::testing
