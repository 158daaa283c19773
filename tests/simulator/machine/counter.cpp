#include "tests/simulator/machine/counter.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "tests/simulator/fault.h"

namespace kinema::sim {
namespace {

constexpr uint64_t kSectorBytes = 32, kNeighbours = 16;
constexpr int kBanks = 32;

constexpr std::pair<const char*, uint64_t Counts::*> kFields[] = {{"launches", &Counts::launches},
                                                                  {"bytes_read", &Counts::bytes_read},
                                                                  {"bytes_written", &Counts::bytes_written},
                                                                  {"narrow_bytes", &Counts::narrow_bytes},
                                                                  {"sectors", &Counts::sectors},
                                                                  {"bytes_moved", &Counts::bytes_moved},
                                                                  {"bank_conflicts", &Counts::bank_conflicts},
                                                                  {"main_loop_conflicts", &Counts::main_loop_conflicts},
                                                                  {"mma_flops", &Counts::mma_flops},
                                                                  {"wgmma_flops", &Counts::wgmma_flops}};

std::map<std::string, Counts>& by_kernel() {
  static auto& counts = *new std::map<std::string, Counts>;  // the report is written at exit
  return counts;
}

/// A pass serves 128 bytes' worth of lanes: the warp, or for wider accesses a half or a quarter. Within it, a bank
/// gives one word, to any number of lanes. A wide access is aligned, so its first word stands for the rest.
uint64_t count_conflicts(const std::vector<Counter::Touch>& touches) {
  std::set<std::pair<int, uint64_t>> words;
  int depth[4][kBanks] = {};
  for (const Counter::Touch& touch : touches) {
    if (touch.address >> 56 != kSharedWindow >> 56) continue;
    const int pass = touch.lane * std::max(touch.size, 4) / (4 * kBanks);
    if (words.emplace(pass, touch.address / 4).second) ++depth[pass][touch.address / 4 % kBanks];
  }
  uint64_t conflicts = 0;
  for (const auto& banks : depth) conflicts += std::max(*std::max_element(banks, banks + kBanks) - 1, 0);
  return conflicts;
}

}  // namespace

Counter::Counter(const std::string& kernel) : counts_(by_kernel()[kernel]) { ++counts_.launches; }

void Counter::start_block() {
  ++block_;
  loops_ = {};
}

void Counter::count_accesses(int warp, std::vector<Touch>& touches) {
  const uint64_t conflicts = count_conflicts(touches);
  counts_.bank_conflicts += conflicts;
  loops_[warp].conflicts += conflicts;

  const auto key = [](const Touch& touch) { return std::tie(touch.writes, touch.address); };
  std::erase_if(touches, [](const Touch& touch) { return touch.address >> 56 == kSharedWindow >> 56; });
  std::sort(touches.begin(), touches.end(), [&](const Touch& a, const Touch& b) { return key(a) < key(b); });
  const auto same = [&](const Touch& a, const Touch& b) { return key(a) == key(b); };
  touches.erase(std::unique(touches.begin(), touches.end(), same), touches.end());
  count_global(touches);
}

void Counter::count_global(const std::vector<Touch>& touches) {
  std::pair<bool, uint64_t> last;
  for (const Touch& touch : touches) {
    (touch.writes ? counts_.bytes_written : counts_.bytes_read) += touch.size;
    if (touch.size < 16) counts_.narrow_bytes += touch.size;
    const std::pair sector{touch.writes, touch.address / kSectorBytes};
    if (std::exchange(last, sector) == sector) continue;
    ++counts_.sectors;
    const uint64_t before = std::exchange(last_block_[touch.writes][sector.second], block_);
    if (before == 0 || before + kNeighbours < block_) counts_.bytes_moved += kSectorBytes;
  }
}

void Counter::count_product(int warp, uint64_t Counts::*kind, uint64_t flops) {
  counts_.*kind += flops;
  if (loops_[warp].has_begun) counts_.main_loop_conflicts += loops_[warp].conflicts;
  loops_[warp] = {.has_begun = true};
}

Counts Counter::take() {
  static Counts taken;
  Counts sum;
  for (const auto& [kernel, counts] : by_kernel()) {
    for (const auto& [name, field] : kFields) sum.*field += counts.*field;
  }
  Counts fresh;
  for (const auto& [name, field] : kFields) fresh.*field = sum.*field - taken.*field;
  taken = sum;
  return fresh;
}

std::string Counter::describe_all() {
  std::string kernels;
  for (const auto& [kernel, counts] : by_kernel()) {
    std::string fields;
    for (const auto& [name, field] : kFields)
      fields += text(fields.empty() ? "\"" : ", \"", name, "\": ", counts.*field);
    kernels += text(kernels.empty() ? "" : ",", "\n    \"", kernel, "\": {", fields, "}");
  }
  return kernels;
}

}  // namespace kinema::sim
