#include "engine/dist/watchdog.h"

#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <cstdio>

#include "engine/core/launch.h"
#include "engine/io/file.h"

namespace kinema::dist {

void exit_with(const std::string& message) {
  static std::mutex first;
  first.lock();
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  print_error(message);
  _exit(1);
}

void print_error(std::string_view message) {
  const std::string line = concat(program_invocation_short_name, ": ", message, '\n');
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

struct Watchdog::Report {
  News news{};
  Activity activity;
  FixedText<512> verdict;
};

Watchdog::Watchdog(int rank, std::vector<Peer> peers, double timeout_seconds, const Ledger& ledger,
                   std::function<void()> poll)
    : rank_(rank), timeout_(timeout_seconds), interval_(std::clamp(timeout_seconds / 10, 0.01, 0.5)), ledger_(ledger) {
  for (Peer& peer : peers) others_.emplace_back().peer = std::move(peer);
  thread_ = std::thread([this] {
    try {
      watch();
    } catch (const std::exception& error) {
      end_job(concat("rank ", rank_, " failed: ", error.what()));
    }
  });
  poller_ = std::jthread([this, poll = std::move(poll)](const std::stop_token& stop) { keep_polling(stop, poll); });
}

void Watchdog::leave(bool failed) {
  if (!thread_.joinable()) return;
  poller_ = {};  // first, so that a wait for it is still watched
  farewell_ = failed ? News::failed : News::finished;
  bell_.second = {};
  thread_.join();
}

void Watchdog::await_verdict(const std::string& symptom) {
  std::this_thread::sleep_for(Seconds(kGraceSeconds + 4 * interval_ + 1));
  exit_with(concat("rank ", rank_, " ", symptom));
}

/// Once more after the request to stop, so that the farewell tells of every call that is complete.
void Watchdog::keep_polling(const std::stop_token& stop, const std::function<void()>& poll) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  try {
    for (bool is_last = false; !is_last; poll())
      is_last = alarm.wait_for(lock, stop, Seconds(interval_), [&] { return stop.stop_requested(); });
  } catch (const std::exception& error) {
    poll_error_.set_value(error.what());
  }
}

void Watchdog::watch() {
  std::vector<pollfd> events;
  for (double next_beat = 0;;) {
    events = {bell_.first.readable()};
    for (const Watched& other : others_) events.push_back(other.peer.socket.readable());
    const auto before = Clock::now();
    wait_for_any(events, after(next_beat - now_));
    now_ += std::min(Seconds(Clock::now() - before).count(), 2 * interval_);

    const News farewell = farewell_;
    observe();
    if (farewell != News::heartbeat) return part(farewell);
    for (size_t i = 0; i < others_.size(); ++i) {
      if (events[i + 1].revents != 0) listen_to(others_[i]);
    }
    if (now_ < next_beat) continue;
    next_beat = now_ + interval_;
    // One heartbeat at a time, so that they never fill the connection to a rank that has stopped.
    if (rank_ != 0 && !std::exchange(others_[0].owes_answer, true)) tell(others_[0], News::heartbeat);
    judge();
  }
}

void Watchdog::observe() {
  if (!failure_ && polled_error_.wait_for(Seconds(0)) == std::future_status::ready)
    failure_ = {polled_error_.get(), now_};
  if (const Activity activity = ledger_.activity(kernels_launched() + io::bytes_written()); activity != own_) {
    own_ = activity;
    last_progress_ = now_;
  }
}

void Watchdog::listen_to(Watched& other) {
  Report report;
  try {
    other.peer.socket.receive(bytes_of(report), after(timeout_));
  } catch (const Disconnected&) {
    end_job(concat("rank ", other.peer.rank, " died"));
  }
  if (report.news == News::verdict) end_job(concat(report.verdict));
  if (report.activity != other.activity) last_progress_ = now_;
  other.activity = report.activity;
  other.news = report.news;
  other.heard = now_;
  other.owes_answer = false;
  if (report.news != News::heartbeat) {
    other.peer.socket = {};
  } else if (rank_ == 0) {
    tell(other, News::heartbeat);
  }
}

void Watchdog::judge() {
  uint64_t furthest = own_.latest.number;
  bool waiting = own_.is_waiting(), failing = false;
  for (const Watched& other : others_) {
    furthest = std::max(furthest, other.activity.latest.number);
    waiting = waiting || other.activity.is_waiting();
    if (other.news != News::failed) continue;
    failing = true;
    if (now_ - other.heard >= kGraceSeconds) end_job(concat("rank ", other.peer.rank, " left with an error"));
  }
  // A transport fails when another rank does, so there is time for a verdict that names that rank.
  if (failure_ && now_ - failure_->when >= kGraceSeconds + 2 * interval_) {
    end_job(concat("rank ", rank_, " failed: ", failure_->what));
  }
  if (failing || failure_) return;

  const double standstill = now_ - last_progress_;
  for (const Watched& other : others_) {
    if (other.news == News::finished && other.activity.latest.number < furthest) {
      end_job(concat("rank ", other.peer.rank, " finished while others had calls left to make"));
    }
    // A transport that can see this has thrown by now. NCCL cannot, and just hangs, while the hosts run ahead.
    for (const auto which : {&Activity::awaited, &Activity::latest}) {
      const Call &ours = own_.*which, &theirs = other.activity.*which;
      if (ours.number == theirs.number && ours != theirs && standstill >= interval_) {
        end_job(disagreement(rank_, ours, other.peer.rank, theirs));
      }
    }
  }
  // Only rank 0 can tell whether some rank is working, so the others wait for as long as it answers.
  const bool may_judge = rank_ == 0 || now_ - others_[0].heard >= timeout_;
  if (waiting && may_judge && standstill >= timeout_) end_job(explain_standstill());
}

std::string Watchdog::explain_standstill() const {
  const auto is_silent = [&](const Watched& other) {
    return other.news == News::heartbeat && now_ - other.heard >= timeout_ / 2;
  };
  // The oldest call that someone waits for. What a silent rank last said may be long out of date.
  Call awaited = own_.awaited;
  for (const Watched& other : others_) {
    if (!other.activity.is_waiting()) continue;
    const Call& theirs = other.activity.awaited;
    if (awaited.number == 0 || (!is_silent(other) && theirs.number < awaited.number)) awaited = theirs;
  }
  std::vector<int> silent, late;
  if (own_.latest.number < awaited.number) late.push_back(rank_);
  for (const Watched& other : others_) {
    if (is_silent(other)) silent.push_back(other.peer.rank);
    if (other.activity.latest.number < awaited.number) late.push_back(other.peer.rank);
  }
  const std::string wait = concat(" for ", timeout_, " s");
  if (!silent.empty()) return concat(name_ranks(silent), " did not respond", wait, ", holding up ", awaited.text);
  if (!late.empty()) return concat(name_ranks(late), " did no work", wait, ", holding up ", awaited.text);
  return concat("every rank began ", awaited.text, ", but it has not completed", wait);
}

void Watchdog::tell(const Watched& other, News news, std::string_view verdict) const {
  if (!other.peer.socket.is_open()) return;
  const Report report{news, own_, FixedText<512>(verdict)};
  try {
    other.peer.socket.send(bytes_of(report), {}, after(interval_));
  } catch (const Disconnected&) {
    return;  // reading will show whether it said goodbye first
  }
}

/// Waits a moment for the others to hang up: closing a connection with unread data may destroy what was just sent.
void Watchdog::part(News news, std::string_view verdict) {
  for (const Watched& other : others_) tell(other, news, verdict);
  const Deadline deadline = after(0.2);
  for (Watched& other : others_) {
    try {
      for (Report report; other.peer.socket.is_open() && report.news == News::heartbeat;) {
        other.peer.socket.receive(bytes_of(report), deadline);
      }
    } catch (const Disconnected&) {
      continue;
    }
  }
}

void Watchdog::end_job(const std::string& verdict) {
  part(News::verdict, verdict);
  const Call& call = own_.is_waiting() ? own_.awaited : own_.latest;
  const std::string where = call.number == 0 ? "" : concat(own_.is_waiting() ? " in " : " after ", call.text);
  exit_with(concat(verdict, "; rank ", rank_, " stops", where));
}

}  // namespace kinema::dist
