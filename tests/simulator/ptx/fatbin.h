// Reads the container in which nvcc embeds device code. Its layout is undocumented; the proof tests pin it.
#pragma once

#include <limits>
#include <string>
#include <string_view>

namespace kinema::sim {

/// One translation unit's code for one architecture. A part that is absent or compressed is empty.
struct DeviceCode {
  std::string_view ptx;
  std::string_view cubin;
  int oldest_architecture = std::numeric_limits<int>::max();  // of all the code that the unit has
};

/// The newest code that `architecture` (such as 86) can run, from the argument of `__cudaRegisterFatBinary`.
DeviceCode find_device_code(const void* wrapper, int architecture);

/// The whole of the cubin that starts there, or nothing if it is no cubin.
std::string_view cubin_at(const void* start);

/// The PTX that a cubin was made of, which it holds if it was compiled with line information; otherwise nothing.
std::string ptx_in(std::string_view cubin);

/// The registers that each thread of `kernel` really uses, which only ptxas knows; 0 if the cubin does not say.
int register_count(std::string_view cubin, std::string_view kernel);

}  // namespace kinema::sim
