// The autotuner's choices, in a text file for each GPU and version of cuDNN:
//
//     kinema routes 1
//     own conv_forward bf16 ...
//     2 conv_data_gradient bf16 ...      the position among cuDNN's engines
//     end
#pragma once

#include <filesystem>
#include <map>
#include <optional>

namespace kinema::kernels::cuda {

/// The choice of our kernels. Any other is a position in cudnn::Engines.
inline constexpr int kOwnKernels = -1;

/// Processes may share the file. One that is damaged, or cannot be written, costs a note and no more.
class ChoiceFile {
 public:
  ChoiceFile(const std::string& gpu, int64_t cudnn_version);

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
