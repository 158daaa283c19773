// Adds the work of one launch to its kernel's Counts.
#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/simulator/counts.h"
#include "tests/simulator/machine/program.h"

namespace kinema::sim {

class Counter {
 public:
  /// One lane's part in an instruction.
  struct Touch {
    uint64_t address;
    int lane, size;
    bool writes;
  };

  explicit Counter(const std::string& kernel);

  void start_block();
  /// Takes all the accesses of one instruction, and reorders them.
  void count_accesses(int warp, std::vector<Touch>& touches);
  void count_product(int warp, uint64_t Counts::*kind, uint64_t flops);

  /// The sums over all kernels since the last call.
  static Counts take();
  /// The members of a JSON object: each kernel's counts, by its mangled name.
  static std::string describe_all();

 private:
  struct Loop {
    bool has_begun = false;
    uint64_t conflicts = 0;  // since the last product
  };

  void count_global(const std::vector<Touch>& touches);

  Counts& counts_;
  uint64_t block_ = 0;                                                // counted from 1
  std::array<std::unordered_map<uint64_t, uint64_t>, 2> last_block_;  // that read, and that wrote, each sector
  std::array<Loop, kLanes> loops_;                                    // by warp
};

}  // namespace kinema::sim
