// A compiled program, ready to run on any memory.
#pragma once

#include <unordered_map>

#include "engine/compiler/compiler.h"
#include "engine/compiler/program.h"
#include "engine/core/storage.h"

namespace kinema::compiler {

/// A buffer takes memory just before its first use, and gives it back after its last.
class Plan {
 public:
  /// Runs the passes.
  Plan(Program program, int64_t memory_budget);

  /// `storages` are the traced buffers', with null for temporaries. `ranges` are the names of the calls' ranges.
  void run(Device device, std::vector<std::shared_ptr<Storage>> storages, std::span<const std::string> ranges) const;

  /// A line for each call: its ops, what it writes and what it reads.
  std::string describe() const;

 private:
  struct Entry {
    Call call;
    std::vector<Address> operands;
    std::vector<int> last_uses;
  };

  std::vector<Buffer> buffers_;
  std::vector<Entry> entries_;
};

/// Plans, by the bytes of the traces that they came from.
class PlanCache {
 public:
  explicit PlanCache(Compiler::Options options) : options_(std::move(options)) {}

  std::shared_ptr<Plan> find(const std::string& key, const std::function<Program()>& trace);
  size_t longest_key() const { return longest_key_; }

 private:
  Compiler::Options options_;
  std::unordered_map<std::string, std::shared_ptr<Plan>> plans_;
  size_t key_bytes_ = 0, longest_key_ = 0;
};

}  // namespace kinema::compiler
