#include "tests/simulator/runtime/device.h"

#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/simulator/fault.h"
#include "tests/simulator/machine/counter.h"

namespace kinema::sim {
namespace {

struct sigaction previous_handler;

/// A device address is not canonical, so the processor does not report it: look for one in the registers.
void explain_segmentation_fault(int signal, [[maybe_unused]] siginfo_t* info, [[maybe_unused]] void* context) {
#if defined(__x86_64__)
  const greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const bool has_address = info->si_code != SI_KERNEL && info->si_addr != nullptr;
  for (int i = REG_R8; i < REG_RSP && !has_address; ++i) {
    if (const Allocation* allocation = Device::get()->memory.find(registers[i], 1);
        allocation && allocation->kind == Allocation::kDevice) {
      fault(text("device pointer on the host: the host touched ", hex(registers[i]), ", in a device allocation of ",
                 allocation->size, " bytes"));
    }
  }
#endif
  sigaction(signal, &previous_handler, nullptr);
  raise(signal);
}

std::string quoted(std::string_view s) {
  std::string out = "\"";
  for (char c : s) out += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return out + '"';
}

}  // namespace

bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value && *value && std::strcmp(value, "0") != 0;
}

std::optional<size_t> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (!value || !*value) return std::nullopt;
  if (value[std::strspn(value, "0123456789")]) fault(text(variable, " is '", value, "'; expected a whole number"));
  return std::strtoull(value, nullptr, 10);
}

Device::Device() {
  struct sigaction action {};
  action.sa_sigaction = explain_segmentation_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &previous_handler);

  static const pid_t kOwner = getpid();  // a forked child has no report of its own
  std::atexit([] {
    if (getpid() == kOwner) get()->write_report();
  });
}

Device::Locked Device::get() {
  static Device& device = *new Device;  // never destroyed: other libraries' destructors still free memory
  return Locked(device);
}

size_t Device::stream_index(cudaStream_t stream, const char* caller) {
  use_current_gpu(caller);
  if (stream == nullptr || stream == cudaStreamLegacy) return Timeline::kLegacyStream;
  if (stream == cudaStreamPerThread) {
    thread_local const size_t kOwn = timeline.add_stream(true);
    return kOwn;
  }
  if (!streams.contains(stream)) fault(text("bad stream: it was destroyed or never created\n  in ", demangle(caller)));
  return stream->index;
}

CUevent_st& Device::event(cudaEvent_t event, const char* caller) {
  use_current_gpu(caller);
  if (!events.contains(event)) fault(text("bad event: it was destroyed or never created\n  in ", caller));
  return *event;
}

template <class F>
void Device::settle_if(F should_settle) {
  std::erase_if(pending_, [&](const PendingCopy& copy) {
    if (!should_settle(copy)) return false;
    const bool untouched = copy.is_download ? std::all_of(copy.host, copy.host + copy.bytes.size(),
                                                          [](uint8_t b) { return b == kUnwrittenByte; })
                                            : std::equal(copy.bytes.begin(), copy.bytes.end(), copy.host);
    if (!untouched) {
      fault(text("pinned memory in use: the host changed the ", copy.is_download ? "destination" : "source",
                 " of a copy of ", copy.bytes.size(), " bytes on stream ", copy.operation.stream,
                 " before waiting for it\n  in ", copy.operation.name));
    }
    if (copy.is_download) std::copy(copy.bytes.begin(), copy.bytes.end(), copy.host);
    return true;
  });
}

void Device::synchronise(const VectorClock& clock) {
  timeline.host_waits(clock);
  settle_if([&](const PendingCopy& copy) { return copy.operation.start < timeline.host()[copy.operation.stream]; });
}

void Device::synchronise_all() {
  ++calls.synchronisations;
  timeline.host_waits_for_all();
  synchronise({});
}

void Device::watch_upload(const void* host, size_t bytes) {
  auto* begin = static_cast<uint8_t*>(const_cast<void*>(host));
  pending_.push_back({timeline.current(), begin, {begin, begin + bytes}, false});
}

void Device::defer_download(void* host, size_t bytes) {
  watch_upload(host, bytes);
  pending_.back().is_download = true;
  std::memset(host, kUnwrittenByte, bytes);
}

void Device::settle_copies(const void* host, size_t bytes) {
  settle_if([&](const PendingCopy& copy) {
    return address_of(copy.host) < address_of(host) + bytes &&
           address_of(host) < address_of(copy.host) + copy.bytes.size();
  });
}

void Device::write_report() const {
  const char* pattern = std::getenv("KINEMA_SIM_REPORT");
  if (!pattern || !*pattern) return;
  std::string path = pattern;
  for (size_t at; (at = path.find("%p")) != path.npos;) path.replace(at, 2, text(getpid()));

  uint64_t launches = 0;
  std::map<std::string, uint64_t> counts;
  std::string kernels, registered;
  for (const Kernel& kernel : registry.kernels()) {
    launches += kernel.launches;
    if (kernel.launches) counts[kernel.name] += kernel.launches;
    registered += text(registered.empty() ? "" : ",", "\n    {\"name\": ", quoted(kernel.name),
                       ", \"binary\": ", quoted(kernel.module->binary), "}");
  }
  for (const auto& [name, count] : counts)
    kernels += text(kernels.empty() ? "" : ",", "\n    ", quoted(name), ": ", count);
  const std::string report =
      text("{\n  \"version\": 1,\n  \"gpu\": ", quoted(properties.name), ",\n  \"launches\": ", launches,
           ",\n  \"matmuls\": ", calls.matmuls, ",\n  \"cudnn_executions\": ", calls.cudnn_executions,
           ",\n  \"graph_launches\": ", calls.graph_launches, ",\n  \"graph_work\": ", calls.graph_work,
           ",\n  \"allocations\": ", calls.allocations, ",\n  \"synchronisations\": ", calls.synchronisations,
           ",\n  \"kernels\": {", kernels, "\n  },\n  \"counts\": {", Counter::describe_all(),
           "\n  },\n  \"registered\": [", registered, "\n  ]\n}\n");
  FILE* file = std::fopen(path.c_str(), "w");
  if (!file || std::fputs(report.c_str(), file) < 0 || std::fclose(file) != 0) {
    fault(text("cannot write KINEMA_SIM_REPORT to ", path, ": ", std::strerror(errno)));
  }
}

}  // namespace kinema::sim
