// The autotuner's choices, in a text file for each GPU:
//
//     kinema routes 1
//     0 conv_forward bf16 ... with cuDNN 91900
//     2 gemm bf16 ... with cuBLASLt 130000
//     end
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace kinema::kernels::cuda {

/// Processes may share the file. One that is damaged, or cannot be written, costs a note and no more.
class ChoiceFile {
 public:
  explicit ChoiceFile(std::string name);

  std::optional<int> find(const std::string& task) const;
  /// Returns the choice that stands: another process's, if that came first.
  int add(const std::string& task, int choice) const;

 private:
  using Choices = std::map<std::string, int>;

  Choices read() const;
  void write(const Choices& choices) const;

  std::filesystem::path path_;  ///< empty if the user has no folder for caches
};

}  // namespace kinema::kernels::cuda
