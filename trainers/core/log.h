// What a run tells people and programs.
#pragma once

#include <cstdio>
#include <set>

#include "data/tensorboard.h"
#include "engine/core/scoped.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// A line for the user: to the console and train.log while a RunLog is open, and otherwise to standard error, so that
/// it does not mix with a command's result. Only the first rank is heard.
void note(const std::string& line);
void note_lines(std::string_view text);
/// Unless it has been said during the current Transcript.
void note_once(const std::string& line);
/// From any rank, and any thread of a loader that the RunLog outlives.
void note_from_anywhere(const std::string& line);
/// Shows long work as a bar on a terminal, and elsewhere as a note now and then. Work that ends
/// within `quiet_seconds` is not shown.
data::Progress progress_bar(double quiet_seconds);

/// While it lives, notes that no RunLog takes are kept, and each train.log that is opened begins with them.
class Transcript {
 public:
  Transcript();

  std::vector<std::string> early;
  std::set<std::string> said_once;

 private:
  Scoped<Transcript*> current_;
};

/// With control characters spelt out as \xNN, so that a file's name can neither forge a line nor command the terminal.
std::string printable(std::string_view text, std::string_view except = "");

/// "loss 0.4312  recon 0.4107"
std::string format_metrics(const Metrics& metrics);
/// "1:02:03", "2:03"
std::string format_duration(double seconds);

/// train.log, metrics.jsonl and the TensorBoard events of a run folder.
class RunLog {
 public:
  /// What an earlier attempt logged after `steps_done` is dropped, since those steps will be made again.
  RunLog(const std::filesystem::path& folder, int64_t steps_done);

  void line(const std::string& text);
  /// To train.log alone.
  void write_only(const std::string& text) { text_.add_line(printable(text)); }
  /// A line of starts.jsonl, which has one for each time that the run was started or resumed.
  void started(const std::string& json) { starts_.add_line(json); }
  /// On a terminal, a line that the next one replaces. Elsewhere, nothing.
  void status(const std::string& text);
  /// One line of metrics.jsonl, and TensorBoard's scalars. `test` may be empty.
  void record(int64_t step, const Metrics& train, const Metrics& test, const Metrics& speed);

  data::EventWriter& events() { return events_; }

 private:
  class AppendedFile {
   public:
    explicit AppendedFile(std::filesystem::path path);
    void add_line(const std::string& text);

   private:
    std::filesystem::path path_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  };

  AppendedFile text_, starts_, metrics_;
  data::EventWriter events_;
  bool on_terminal_;
  Scoped<RunLog*> current_;
};

}  // namespace kinema::trainers
