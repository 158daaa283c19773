// The choice between kernels that do the same. See "Choosing kernels" in docs/gpu.md. Only a GPU has these.
#pragma once

#include <map>
#include <string>

namespace kinema::kernels {

/// Which shapes the process times from now on. The others follow fixed rules.
struct Autotune {
  static constexpr std::string_view kName = "autotune";
  enum Shapes { none, unsettled, all };
  Shapes shapes;
};

/// Adds `choices` to the autotuner's, in place of any that it has or would find, and then fills it with them all. Each
/// is for one call's shape, GPU and version of a library.
struct ChosenKernels {
  static constexpr std::string_view kName = "chosen_kernels";
  using Choices = std::map<std::string, int>;
  Choices* choices;
};

/// Gives all else that decides which kernels run, and so the last bits: the GPU, the libraries and their switches.
struct DescribeKernels {
  static constexpr std::string_view kName = "describe_kernels";
  std::map<std::string, std::string>* facts;
};

}  // namespace kinema::kernels
