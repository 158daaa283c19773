#include "kernels/backend/cpu.h"

#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "kernels/body/items.h"
#include "kernels/common/onednn.h"
#include "kernels/line/line.h"
#include "kernels/one_pass/one_pass.h"
#include "kernels/special/special.h"

namespace kinema::kernels {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kHugePage = int64_t{2} << 20;

/// The rest of the first line of `file` that holds `marker`, or nothing.
std::string text_after(const char* file, std::string_view marker) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (const size_t at = line.find(marker); at != std::string::npos) return line.substr(at + marker.size());
  }
  return {};
}

/// The machine's memory, or the tightest limit on this process's control group and its parents.
int64_t memory_limit() {
  int64_t limit = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  const auto tighten = [&](const char* mount, std::string_view marker, const char* file) {
    for (std::filesystem::path group = text_after("/proc/self/cgroup", marker);; group = group.parent_path()) {
      int64_t bytes = 0;
      if (std::ifstream(mount / group.relative_path() / file) >> bytes) limit = std::min(limit, bytes);
      if (!group.has_relative_path()) break;
    }
  };
  tighten("/sys/fs/cgroup", "0::", "memory.max");
  tighten("/sys/fs/cgroup/memory", ":memory:", "memory.limit_in_bytes");
  return limit;
}

/// Huge pages spare large tensors most of their page faults and TLB misses, but only in aligned ranges.
void* map_huge_pages(int64_t bytes) {
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const int64_t lead = -reinterpret_cast<intptr_t>(mapped) & (kHugePage - 1);
  char* aligned = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(aligned + bytes, kHugePage - lead);
  madvise(aligned, bytes, MADV_HUGEPAGE);
  return aligned;
}

/// Kernels finish before they return, so streams and events have nothing to do.
class CpuRuntime final : public Runtime {
 public:
  int device_count() override { return 1; }
  DeviceInfo info(int) override {
    const std::string name = text_after("/proc/cpuinfo", "model name\t: ");
    return {name.empty() ? "CPU" : name, limit_, onednn::has_bf16()};
  }
  void select(int) override {}

  /// Linux grants more than it has and kills the process later, so the refusal has to be ours.
  void* allocate(int64_t bytes) override {
    if (bytes > limit_) return nullptr;
    const int64_t size = reserved(bytes);
    void* memory = nullptr;
    if ((held_ += size) <= limit_) {
      memory = bytes >= kHugePage ? map_huge_pages(size) : std::aligned_alloc(kAlignment, size);
    }
    if (memory == nullptr) held_ -= size;
    return memory;
  }
  void release(void* memory, int64_t bytes) noexcept override {
    if (bytes >= kHugePage) {
      munmap(memory, reserved(bytes));
    } else {
      std::free(memory);
    }
    held_ -= reserved(bytes);
  }

  void upload(void* to, const void* from, int64_t bytes, StreamHandle) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes, StreamHandle) override { std::memcpy(to, from, bytes); }

  StreamHandle create_stream() override { return nullptr; }
  void synchronize(StreamHandle) override {}
  EventHandle record_event(StreamHandle) override { return nullptr; }
  void wait_event(StreamHandle, EventHandle) override {}
  void destroy_event(EventHandle) noexcept override {}

 private:
  int64_t reserved(int64_t bytes) const {
    if (bytes >= kHugePage) return round_up(bytes, page_);
    return round_up(std::max<int64_t>(bytes, 1), kAlignment);
  }

  const int64_t limit_ = memory_limit();
  const int64_t page_ = sysconf(_SC_PAGESIZE);
  std::atomic<int64_t> held_ = 0;
};

}  // namespace

namespace cpu {
void add_chained_gemm(KernelTable& table);
void add_depthwise(KernelTable& table);
void add_fp8(KernelTable& table);
void add_group_norm(KernelTable& table);
void add_int8(KernelTable& table);
void add_linear_attention(KernelTable& table);
void add_qk_norm(KernelTable& table);
void add_polar(KernelTable& table);
void add_frontal(KernelTable& table);
void add_shuffle(KernelTable& table);
}  // namespace cpu

Backend& cpu_backend() {
  // Never destroyed: tensors with static lifetime release their memory after main returns.
  static Backend* const backend = [] {
    // Our kernels follow oneDNN's, so DNNL_MAX_CPU_ISA=AVX2 or SSE41 runs all of an older processor's code.
    if (HWY_ARCH_X86 && !onednn::has_avx512()) hwy::DisableTargets(HWY_AVX3 | (onednn::has_avx2() ? 0 : HWY_AVX2));
    auto* made = new Backend{new CpuRuntime, {}};
    for (auto add : {cpu::add_attention,     cpu::add_attention_decode,
                     cpu::add_batch_norm,    cpu::add_body,
                     cpu::add_chained_gemm,  cpu::add_conv,
                     cpu::add_depthwise,     cpu::add_fp8,
                     cpu::add_gemm,          cpu::add_group_norm,
                     cpu::add_index,         cpu::add_int8,
                     cpu::add_layer_norm,    cpu::add_linear_attention,
                     cpu::add_loss,          cpu::add_optimizer,
                     cpu::add_pointwise,     cpu::add_qk_norm,
                     cpu::add_polar,         cpu::add_frontal,
                     cpu::add_random,        cpu::add_reduce,
                     cpu::add_resample,      cpu::add_shuffle,
                     cpu::add_line,          cpu::add_special,
                     cpu::add_formulas,      cpu::add_row_passes,
                     cpu::add_image_filters, cpu::add_vq}) {
      add(made->kernels);
    }
    return made;
  }();
  return *backend;
}

}  // namespace kinema::kernels
