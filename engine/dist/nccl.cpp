// Collectives on GPU tensors.
#include <dlfcn.h>

#include <filesystem>
#include <map>

#include "engine/core/graph.h"
#include "engine/core/stream.h"
#include "engine/dist/transport.h"
#include "kernels/collective/collective.h"

namespace kinema::dist {
namespace {

const kernels::GpuCollectives& load_collectives() {
  const auto path = std::filesystem::path(cuda_library_path()).replace_filename("libkinema_nccl.so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* entry = library != nullptr ? dlsym(library, kernels::kNcclEntryPoint) : nullptr;
  if (entry != nullptr) return *static_cast<const kernels::GpuCollectives*>(entry);
  fail("several GPUs need NCCL, which did not load: ", dlerror(),
       ". Build where NCCL is installed, and put libnccl.so.2 on LD_LIBRARY_PATH");
}

void require_own_gpus(const std::vector<std::string>& gpus) {
  std::map<std::string, size_t> users;
  for (size_t rank = 0; rank < gpus.size(); ++rank) {
    const size_t first = users.emplace(gpus[rank], rank).first->second;
    require(first == rank, "ranks ", first, " and ", rank, " are on the same GPU, and each needs its own. ",
            "Start one rank a GPU with the device cuda, or use the device cpu");
  }
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(Device device, std::unique_ptr<kernels::GpuGroup> gpus, Ledger& ledger)
      : device_(device), ledger_(ledger), gpus_(std::move(gpus)) {}

  void start(const Call& call, Collective kind, const Tensor& tensor) override {
    if (Graph* graph = Graph::recording()) {
      ledger_.close(call);
      graph->after_each_launch(this, [this] {
        expect(ledger_.open("the collectives in a graph"));
        gpus_->count_as_collective(Stream::current(device_).handle());
      });
    } else {
      expect(call);
    }
    in_use_.push_back(tensor);
    void* const stream = Stream::current(device_).handle();
    switch (kind) {
      case Collective::all_reduce: return gpus_->all_reduce(tensor, stream);
      case Collective::reduce_scatter: return gpus_->reduce_scatter(tensor, stream);
      case Collective::all_gather: return gpus_->all_gather(tensor, stream);
    }
  }

  void finish() override {
    if (in_use_.empty()) return;
    gpus_->hold_back(Stream::current(device_).handle());
    in_use_.clear();  // whatever gets their memory next is queued behind the collectives
  }

  void poll() override {
    const uint64_t completed = gpus_->count_completed();
    const std::lock_guard lock(mutex_);
    for (; closed_ < completed; ++closed_, calls_.pop_front()) ledger_.close(calls_.front());
    gpus_->check_health();
  }

  void close() override {
    finish();
    synchronize(device_);  // for any graph
    gpus_->close();
  }

 private:
  void expect(const Call& call) {
    const std::lock_guard lock(mutex_);
    calls_.push_back(call);
  }

  Device device_;
  Ledger& ledger_;
  std::vector<Tensor> in_use_;
  std::mutex mutex_;
  std::deque<Call> calls_;  ///< those still open in the ledger
  uint64_t closed_ = 0;
  std::unique_ptr<kernels::GpuGroup> gpus_;  ///< last, so that it lets go of the tensors before they are freed
};

}  // namespace

std::unique_ptr<Transport> nccl_transport(Communicator& hosts, Device device, Ledger& ledger) {
  const kernels::GpuCollectives& nccl = load_collectives();
  require_own_gpus(hosts.exchange(nccl.identify(device.index), "the ranks' GPUs"));
  const std::string invitation =
      hosts.exchange(hosts.rank() == 0 ? nccl.make_invitation(device.index) : "", "NCCL's address")[0];
  return std::make_unique<NcclTransport>(device, nccl.join(invitation, device.index, hosts.rank(), hosts.size()),
                                         ledger);
}

}  // namespace kinema::dist
