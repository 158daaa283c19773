// Runs the trainers' command lines inside the test process, in a folder of their own.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <sstream>

#include "engine/io/file.h"
#include "tests/support/compare.h"
#include "trainers/registry.h"

namespace kinema::testing {

namespace fs = std::filesystem;

inline const fs::path kCases = "tests/cases/videogpt";

inline std::string text_of(const fs::path& file) { return std::string(io::MappedFile(file).bytes()); }

class Harness : public ::testing::Test {
 protected:
  struct Result {
    int status;
    std::string out, errors;

    /// A number of the JSON object that was printed.
    double operator[](const std::string& key) const {
      const size_t at = out.find('"' + key + "\": ");
      return at == std::string::npos ? NAN : std::atof(out.c_str() + at + key.size() + 4);
    }
  };

  void SetUp() override {
    std::string name = fs::temp_directory_path() / "kinema-test-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
  }
  void TearDown() override { fs::remove_all(folder); }

  /// The program that a command line's first word stands for.
  static trainers::Program program(const std::string& trainer);

  /// "vqvae train ...", split at spaces, with @ standing for the folder.
  Result attempt(const std::string& line) const {
    std::vector<std::string> words;
    std::istringstream stream(line);
    for (std::string word; stream >> word; words.push_back(word)) {
      if (const size_t at = word.find('@'); at != std::string::npos) word.replace(at, 1, folder);
    }
    std::vector<const char*> argv;
    for (const std::string& word : words) argv.push_back(word.c_str());
    ::testing::internal::CaptureStdout();
    ::testing::internal::CaptureStderr();

    const int status = trainers::run_program(program(words[0]), static_cast<int>(argv.size()), argv.data());
    return {status, ::testing::internal::GetCapturedStdout(), ::testing::internal::GetCapturedStderr()};
  }

  Result run(const std::string& line) const {
    Result result = attempt(line);
    EXPECT_EQ(result.status, 0) << line << "\n" << result.errors;
    return result;
  }

  void expect_refused(const std::string& line, const std::string& message) const;

  /// Each file of configs/TRAINER describes a step, and the keys that it resolves to read back.
  void expect_configurations_to_build(const std::string& trainer) const;

  /// Replays STEM.toml on the test device, within the tolerances of tests/cases/README.md.
  void expect_case_to_match(const std::string& trainer, const fs::path& stem) const;

  fs::path folder;
};

}  // namespace kinema::testing
