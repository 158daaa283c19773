// kinema runs
#include <fmt/format.h>

#include <set>

#include "cli/commands.h"
#include "cli/plot.h"
#include "engine/io/file.h"
#include "engine/io/json.h"
#include "trainers/core/log.h"
#include "trainers/core/output_guard.h"
#include "trainers/core/output_names.h"

namespace kinema::cli {
namespace {

namespace fs = std::filesystem;
using namespace trainers;
using Row = std::vector<std::string>;

constexpr const char* kLog = "metrics.jsonl";

struct Run {
  explicit Run(const fs::path& path) : folder(path) {
    // The run's own config.toml may be the user's file, with only some of the keys.
    const std::vector<fs::path> saved = locate_checkpoints(folder, Prefer::last);
    settings = read_toml((saved.empty() || !fs::is_directory(saved[0]) ? folder : saved[0]) / "config.toml");
    io::Reader log(folder / kLog);
    // A last line without its end is still being written.
    for (size_t end = 0; (end = log.bytes().find('\n', log.position())) != std::string_view::npos;) {
      const io::Object line = io::parse_json(log.section(end + 1 - log.position()));
      step = line["step"].as_int();
      for (const auto& [name, value] : line.items()) {
        if (!value.is_none()) curves[name.as_string()].push_back({static_cast<double>(step), value.as_double()});
      }
    }
  }

  fs::path folder;
  Assignments settings;
  int64_t step = 0;
  std::map<std::string, Curve> curves;
};

void find_runs(const fs::path& folder, std::vector<Run>& runs) {
  if (fs::exists(folder / kLog)) return void(runs.emplace_back(folder));
  for (const fs::path& entry :
       std::set<fs::path>(fs::directory_iterator(folder, fs::directory_options::skip_permission_denied), {})) {
    if (fs::is_directory(fs::symlink_status(entry))) find_runs(entry, runs);
  }
}

/// Of those that every run has.
Row differing_keys(const std::vector<Run>& runs) {
  Row keys;
  for (const Assignment& first : runs[0].settings) {
    bool is_shared = !lasts_one_attempt(first.key), differs = false;
    for (const Run& run : runs) {
      const Assignment* own = find_assignment(run.settings, first.key);
      is_shared = is_shared && own != nullptr;
      differs = differs || (own != nullptr && own->value != first.value);
    }
    if (is_shared && differs) keys.push_back(first.key);
  }
  return keys;
}

void print_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) fmt::print("{:<{}}  ", row[i], widths[i]);
    fmt::print("{}\n", row.back());
  }
}

}  // namespace

void tabulate_runs(const std::vector<std::string>& folders, std::vector<std::string> metrics, const fs::path& plot) {
  if (!plot.empty()) require_file_name(plot, {".svg"});
  const OutputGuard guard(plot);
  std::vector<Run> runs;
  for (const std::string& folder : folders) {
    require(fs::is_directory(folder), "there is no folder ", folder);
    const size_t before = runs.size();
    find_runs(folder, runs);
    require(runs.size() > before, folder, " holds no run: expected a folder with ", kLog);
  }

  std::set<std::string> logged;
  for (const Run& run : runs) {
    for (const auto& [name, curve] : run.curves) logged.insert(name);
  }
  for (const std::string& metric : metrics)
    require(logged.contains(metric), "no run has logged '", metric,
            "'. They have: ", fmt::format("{}", fmt::join(logged, ", ")));
  if (metrics.empty()) metrics = logged.contains("test/loss") ? Row{"loss", "test/loss"} : Row{"loss"};

  const Row keys = differing_keys(runs);
  std::vector<Row> rows{{"run"}};
  rows[0].insert(rows[0].end(), keys.begin(), keys.end());
  rows[0].emplace_back("step");
  std::vector<Panel> panels;
  for (const std::string& metric : metrics) {
    rows[0].push_back(metric);
    panels.push_back({metric});
  }
  Row labels;
  for (Run& run : runs) {
    Row& row = rows.emplace_back(Row{printable(run.folder.string())});
    std::string& label = labels.emplace_back(row[0]);
    for (const std::string& key : keys) {
      row.push_back(to_toml(find_assignment(run.settings, key)->value));
      label += concat("  ", key, '=', row.back());
    }
    row.push_back(concat(run.step));
    for (Panel& panel : panels) {
      const Curve& curve = panel.curves.emplace_back(run.curves[panel.title]);
      row.push_back(curve.empty() ? "-" : fmt::format("{:.5g}", curve.back().value));
    }
  }
  print_table(rows);
  if (!plot.empty()) io::write_file_atomically(plot, plot_svg(panels, labels));
}

}  // namespace kinema::cli
