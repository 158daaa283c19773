// Ends a job that has lost a rank, or that no longer moves. Internal.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <optional>
#include <thread>

#include "engine/dist/ledger.h"
#include "engine/dist/rendezvous.h"

namespace kinema::dist {

/// One line on the standard error stream, after the program's name.
void print_error(std::string_view message);
/// From any thread: prints that, and ends the process with status 1 without unwinding.
[[noreturn]] void exit_with(const std::string& message);

/// A thread in every rank. The others report their Activity to rank 0, which answers with its own, judges the job, and
/// passes its verdict on. They in turn judge rank 0. A verdict ends the process, since the main thread may be anywhere.
class Watchdog {
 public:
  /// How long the others have to follow a rank that left by an exception, and so to give their own reasons.
  static constexpr double kGraceSeconds = 2;

  /// `poll` is called again and again, and what it throws ends the job. It has a thread of its own, since any call to
  /// CUDA can block behind the very collective that hangs.
  Watchdog(int rank, std::vector<Peer> peers, double timeout_seconds, const Ledger& ledger, std::function<void()> poll);
  ~Watchdog() { leave(true); }

  /// Says goodbye and stops watching.
  void leave(bool failed);

  /// For a thread whose connection broke. That is seldom the cause, so this waits for a verdict that names it.
  [[noreturn]] void await_verdict(const std::string& symptom);

 private:
  enum class News : uint64_t { heartbeat, finished, failed, verdict };
  struct Report;
  struct Watched {
    Peer peer;
    Activity activity;
    News news = News::heartbeat;
    double heard = 0;
    bool owes_answer = false;
  };
  struct Failure {
    std::string what;
    double when;
  };

  void keep_polling(const std::stop_token& stop, const std::function<void()>& poll);
  void watch();
  void observe();
  void listen_to(Watched& other);
  void judge();
  std::string explain_standstill() const;
  void tell(const Watched& other, News news, std::string_view verdict = {}) const;
  void part(News news, std::string_view verdict = {});
  [[noreturn]] void end_job(const std::string& verdict);

  int rank_;
  double timeout_, interval_;
  const Ledger& ledger_;
  std::promise<std::string> poll_error_;
  std::future<std::string> polled_error_ = poll_error_.get_future();
  std::optional<Failure> failure_;
  std::vector<Watched> others_;
  Activity own_;
  double now_ = 0, last_progress_ = 0;  ///< seconds, not counting those for which this process was suspended
  std::atomic<News> farewell_ = News::heartbeat;
  std::pair<Socket, Socket> bell_ = Socket::pair();
  std::thread thread_;
  std::jthread poller_;
};

}  // namespace kinema::dist
