#include "trainers/core/log.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <sstream>

#include <chrono>
#include <mutex>
#include "data/own_outputs.h"
#include "engine/dist/environment.h"
#include "trainers/core/evaluate.h"
#include "trainers/core/job.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kClearLine = "\r\033[K";
RunLog* open_log = nullptr;
Transcript* transcript = nullptr;

/// Cuts the file after its last whole line of a step that is done. Each line starts {"step": N.
fs::path without_later_steps(fs::path path, int64_t steps_done) {
  if (!fs::exists(path)) return path;
  constexpr std::string_view kStart = "{\"step\": ";
  const std::string text(io::MappedFile(path).bytes());
  size_t kept = 0;
  for (size_t end = 0; (end = text.find('\n', kept)) != std::string::npos; kept = end + 1) {
    if (text.compare(kept, kStart.size(), kStart) == 0 && std::atoll(text.c_str() + kept + kStart.size()) > steps_done)
      break;
  }
  fs::resize_file(path, kept);
  return path;
}

/// mpirun gives its ranks a terminal even when its own output is a file.
bool is_terminal(int stream) { return isatty(stream) != 0 && std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr; }

/// A failure is no reason to stop, and a reader that has gone away is no failure.
void show(std::FILE* console, const std::string& text) {
  if ((std::fputs(text.c_str(), console) < 0 || std::fflush(console) != 0) && errno == EPIPE) std::clearerr(console);
}

}  // namespace

void note(const std::string& line) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (open_log != nullptr) return open_log->line(line);
  if (is_first_rank()) show(stderr, printable(line) + "\n");
  if (transcript != nullptr) transcript->early.push_back(line);
}

void note_once(const std::string& line) {
  if (transcript == nullptr || transcript->said_once.insert(line).second) note(line);
}

void note_from_anywhere(const std::string& line) {
  if (is_first_rank()) return note(line);
  show(stderr, concat("rank ", dist::Placement::from_environment().rank, ": ", printable(line), '\n'));
}

data::Progress progress_bar(double quiet_seconds) {
  using Clock = std::chrono::steady_clock;
  const bool on_terminal = is_terminal(STDERR_FILENO);
  return [=, started = Clock::now(), shown = 0.0](std::string_view doing, int64_t done, int64_t total) mutable {
    if (done == 1) started = Clock::now(), shown = 0;
    const double seconds = std::chrono::duration<double>(Clock::now() - started).count();
    if (seconds < quiet_seconds || (done < total && seconds - shown < (on_terminal ? 0.2 : 2 + shown / 4))) return;
    shown = seconds;
    std::string text = fmt::format(fmt::runtime(doing), concat(done, '/', total));
    if (done < total)
      text += concat(", ", format_duration(seconds * static_cast<double>(total - done) / static_cast<double>(done - 1)),
                     " left");
    if (on_terminal)
      show(stderr, concat(kClearLine,
                          done < total ? fmt::format("[{:<30}] {}", std::string(30 * done / total, '#'), text) : ""));
    if (!on_terminal || done == total) note_from_anywhere(text);
  };
}

Transcript::Transcript() : current_(transcript, this) {}

void note_lines(std::string_view text) {
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) note(line);
}

std::string printable(std::string_view text, std::string_view except) {
  std::string shown;
  for (const char c : text) {
    const bool is_control = (static_cast<unsigned char>(c) < ' ' || c == '\x7f') && except.find(c) == except.npos;
    shown += is_control ? fmt::format("\\x{:02x}", static_cast<int>(c)) : std::string(1, c);
  }
  return shown;
}

std::string format_metrics(const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics)  // a NaN's sign means nothing
    text += fmt::format("{}{} {:.5g}", text.empty() ? "" : "  ", name, std::isnan(value) ? NAN : value);
  return text;
}

std::string format_duration(double seconds) {
  const auto whole = std::llround(seconds);
  return whole >= 3600 ? fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60)
                       : fmt::format("{}:{:02}", whole / 60, whole % 60);
}

RunLog::AppendedFile::AppendedFile(fs::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "ae"), std::fclose) {
  require(file_ != nullptr, "cannot write ", path_, ": ", std::strerror(errno));
}

void RunLog::AppendedFile::add_line(const std::string& text) {
  const bool written = std::fprintf(file_.get(), "%s\n", text.c_str()) >= 0 && std::fflush(file_.get()) == 0;
  require(written, "cannot write ", path_, ": ", std::strerror(errno));
}

RunLog::RunLog(const fs::path& folder, int64_t steps_done)
    : text_(folder / "train.log"),
      starts_(folder / data::kRunMark),
      metrics_(without_later_steps(folder / "metrics.jsonl", steps_done)),
      events_(folder / "logs", steps_done + 1),
      on_terminal_(is_terminal(STDOUT_FILENO)),
      current_(open_log, this) {
  if (transcript == nullptr) return;
  for (const std::string& text : transcript->early) write_only(text);
}

void RunLog::line(const std::string& text) {
  show(stdout, concat(on_terminal_ ? kClearLine : "", printable(text), '\n'));
  write_only(text);
}

void RunLog::status(const std::string& text) {
  if (on_terminal_) show(stdout, concat(kClearLine, text));
}

void RunLog::record(int64_t step, const Metrics& train, const Metrics& test, const Metrics& speed) {
  Metrics row{{"step", step}};
  const auto add = [&](const Metrics& group, const std::string& json_prefix, const std::string& tag_prefix) {
    for (const auto& [name, value] : group) {
      row.emplace_back(json_prefix + name, value);
      events_.scalar(name == "lr" ? name : tag_prefix + name, value, step);
    }
  };
  add(train, "", "train/");
  add(test, "test/", "test/");
  add(speed, "", "speed/");
  metrics_.add_line(to_json(row));
  events_.flush();
}

}  // namespace kinema::trainers
