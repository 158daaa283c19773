#include "engine/dist/job.h"

#include <cstring>

#include "engine/compiler/trace.h"
#include "engine/core/storage.h"
#include "engine/dist/mpi.h"
#include "engine/dist/transport.h"
#include "engine/dist/watchdog.h"
#include "engine/io/file.h"

namespace kinema::dist {
namespace {

std::string_view name_of(Collective kind) {
  constexpr std::array kNames{"all_reduce", "reduce_scatter", "all_gather"};
  return kNames[static_cast<int>(kind)];
}

/// Takes a number off the front, as io::put wrote it.
uint64_t take_length(std::string_view& bytes) {
  uint64_t length = 0;
  bytes.remove_prefix(bytes.copy(bytes_of(length).data(), sizeof length));
  return length;
}

class Group final : public Communicator {
 public:
  Group(const Placement& placement, Device device, Rendezvous::Star star, double timeout_seconds)
      : placement_(placement),
        device_(device),
        peers_(std::move(star.messages)),
        watchdog_(placement.rank, std::move(star.heartbeats), timeout_seconds, ledger_, [this] { poll(); }) {}

  ~Group() override {
    bool failed = std::uncaught_exceptions() > exceptions_at_start_;
    try {
      if (!failed) watched("the parting of the ranks", [&] { transport_->close(); });
    } catch (const std::exception& error) {
      print_error(error.what());
      failed = true;
    }
    watchdog_.leave(failed);
  }

  template <class Make>
  void connect(Make make) {
    std::unique_ptr<Transport> transport;
    watched("the connection of the ranks", [&] { transport = make(ledger_); });
    const std::lock_guard lock(transport_mutex_);
    transport_ = std::move(transport);
  }

  int rank() const override { return placement_.rank; }
  int size() const override { return placement_.size; }

  void start(Collective kind, const Tensor& tensor, std::string_view what) override {
    const std::string_view name = name_of(kind);
    require(tensor.defined(), name, " for ", what, ": the tensor is undefined");
    require(tensor.device() == device_ && tensor.is_contiguous() &&
                (tensor.dtype() == DType::f32 || tensor.dtype() == DType::f64),
            name, " for ", what, ": expected a contiguous f32 or f64 tensor on ", device_, ", got ", tensor);
    require(kind == Collective::all_reduce || tensor.numel() % size() == 0, name, " for ", what, ": ", tensor,
            " does not split into ", size(), " equal parts");
    tensor.storage()->mark_changed();
    const auto begin = [this, kind, tensor = tensor.detach(),
                        entry = concat(name, " of ", tensor.numel(), ' ', tensor.dtype(), " for ", what)] {
      transport_->start(ledger_.open(entry), kind, tensor);
    };
    compiler::Trace* trace = tensor.numel() > 0 ? compiler::Trace::on(device_) : nullptr;
    if (trace != nullptr) return trace->add_action(tensor, begin);
    const compiler::Untraced now;
    begin();
  }

  void finish() override {
    const compiler::Untraced now;
    try {
      transport_->finish();
    } catch (const Disconnected& error) {
      give_up(error);
    }
  }

  std::vector<std::string> exchange(const std::string& message, std::string_view what) override {
    const compiler::Untraced now;  // every rank's ledger has the same order
    const Call call = ledger_.open(concat("exchange for ", what));
    std::string packed;
    try {
      packed = rank() == 0 ? collect(call, message) : contribute(call, message);
    } catch (const Disconnected& error) {
      give_up(error);
    }
    ledger_.close(call);

    std::vector<std::string> messages;
    for (std::string_view rest = packed; !rest.empty();) {
      const uint64_t length = take_length(rest);
      rest.remove_prefix(messages.emplace_back(rest.substr(0, length)).size());
    }
    return messages;
  }

 private:
  /// Setting up and closing down are watched like any other call.
  template <class Work>
  void watched(std::string_view what, Work work) {
    const Call call = ledger_.open(what);
    work();
    ledger_.close(call);
  }

  /// Every rank's message, each after its length.
  std::string collect(const Call& call, const std::string& own) const {
    std::string packed;
    const auto pack = [&](const std::string& message) {
      io::put<uint64_t>(packed, message.size());
      packed += message;
    };
    pack(own);
    for (const Peer& peer : peers_) {
      Call theirs;
      peer.socket.receive(bytes_of(theirs));
      if (theirs != call) throw Error(disagreement(0, call, peer.rank, theirs));
      pack(peer.socket.receive_text());
    }
    for (const Peer& peer : peers_) peer.socket.send_text(packed);
    return packed;
  }

  std::string contribute(const Call& call, const std::string& own) const {
    std::string head(bytes_of(call).data(), sizeof call);
    io::put<uint64_t>(head, own.size());
    peers_[0].socket.send(head, own);
    return peers_[0].socket.receive_text();
  }

  [[noreturn]] void give_up(const Disconnected& error) {
    watchdog_.await_verdict(concat("lost another rank in ", ledger_.activity(0).awaited.text, ": ", error.what()));
  }

  void poll() {
    const std::lock_guard lock(transport_mutex_);
    if (transport_) transport_->poll();
  }

  Placement placement_;
  Device device_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::vector<Peer> peers_;
  Ledger ledger_;
  std::mutex transport_mutex_;
  std::unique_ptr<Transport> transport_;
  Watchdog watchdog_;
};

}  // namespace

std::unique_ptr<Communicator> join_job(const Placement& placement, Device device, double timeout_seconds) {
  require(timeout_seconds > 0, "the time to wait for other ranks must be positive, got ", timeout_seconds);
  if (placement.size == 1) return std::make_unique<Communicator>();
  require(device != Device::meta(), "ranks can work together on the device cpu or cuda, not on ", device);
  const bool on_cpu = device == Device::cpu();

  // GPUs need MPI only to find rank 0, and only if the launcher does not say where it is.
  MeetingPoint point = MeetingPoint::from_environment(placement);
  const bool wants_mpi = launcher_offers_mpi() && (on_cpu || point.address.host.empty());
  const std::unique_ptr<Mpi> mpi = wants_mpi ? start_mpi(placement, timeout_seconds) : nullptr;
  if (mpi && point.address.host.empty()) point.address.host = host_name();
  if (mpi && point.port_is_guessed) point.address.port = 0;
  Rendezvous rendezvous(placement, point, timeout_seconds);
  if (mpi) rendezvous.redirect(Address::parse(mpi->broadcast(to_string(rendezvous.open()))));

  auto group = std::make_unique<Group>(placement, device, rendezvous.meet(), timeout_seconds);
  group->connect([&](Ledger& ledger) {
    if (!on_cpu) return nccl_transport(*group, device, ledger);
    return ring_transport(placement, mpi ? mpi->link() : tcp_link(rendezvous.form_ring(*group)), ledger);
  });
  return group;
}

}  // namespace kinema::dist
