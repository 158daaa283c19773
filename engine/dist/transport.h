// What carries a Communicator's tensors. Internal.
#pragma once

#include <memory>

#include "engine/dist/job.h"
#include "engine/dist/ledger.h"
#include "engine/dist/link.h"
#include "engine/dist/rendezvous.h"

namespace kinema::dist {

/// It closes each call in the ledger on completion. Destroying it abandons those under way.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual void start(const Call& call, Collective kind, const Tensor& tensor) = 0;
  virtual void finish() = 0;
  /// From the watchdog's polling thread: notices completions that nothing else would, and throws after such a failure.
  virtual void poll() {}
  /// Ends in good order, as every rank does.
  virtual void close() { finish(); }
};

std::unique_ptr<Link> tcp_link(Rendezvous::Neighbours neighbours);

/// For CPU tensors. The sums' order depends only on the number of ranks and of elements, whatever the link.
std::unique_ptr<Transport> ring_transport(const Placement& placement, std::unique_ptr<Link> link, Ledger& ledger);

/// For tensors on `device`, a GPU. `hosts` need only be able to exchange messages.
std::unique_ptr<Transport> nccl_transport(Communicator& hosts, Device device, Ledger& ledger);

}  // namespace kinema::dist
