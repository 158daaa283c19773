// kinema-bench: times each kernel family, and compares it with the ceilings measured in the same run.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "bench/kernels/workloads.h"
#include "engine/core/random.h"
#include "kernels/backend/backend.h"
#include "trainers/core/exit_status.h"

namespace kinema::bench {
namespace {

struct Options {
  std::string device = "auto", precision = "fp32";
  std::vector<std::string> filters, shapes;
  int64_t batch = 0;
  int threads = 0;
  double seconds = 0.5;
  bool cpu_time = false, json = false, list = false, smoke = false;
};

/// Keeps the fastest repetition: whatever else the machine does can only add time.
class Fastest : public benchmark::BenchmarkReporter {
 public:
  explicit Fastest(bool cpu_time) : cpu_time_(cpu_time) {}

  double seconds() const { return seconds_; }

  bool ReportContext(const Context&) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const double total = cpu_time_ ? run.cpu_accumulated_time : run.real_accumulated_time;
      seconds_ = std::min(seconds_, total / static_cast<double>(run.iterations));
    }
  }

 private:
  bool cpu_time_;
  double seconds_ = INFINITY;
};

double seconds_for(const Job& job, Device device, const Options& options) {
  constexpr int kRepetitions = 5;
  job.run();  // plans are made and memory is mapped
  synchronize(device);
  auto* timed = benchmark::RegisterBenchmark("job", [&](benchmark::State& state) {
    while (state.KeepRunningBatch(state.max_iterations)) {
      for (benchmark::IterationCount i = 0; i < state.max_iterations; ++i) job.run();
      synchronize(device);
    }
  });
  if (options.smoke) {
    timed->Iterations(1);
  } else {
    timed->MinTime(options.seconds / kRepetitions)->Repetitions(kRepetitions)->UseRealTime();
  }
  Fastest fastest(options.cpu_time);
  benchmark::RunSpecifiedBenchmarks(&fastest);
  benchmark::ClearRegisteredBenchmarks();
  return fastest.seconds();
}

std::vector<Workload> chosen_workloads(const Setup& setup, const std::vector<std::string>& filters) {
  std::vector<Workload> chosen = workloads(setup);
  for (const std::string& filter : filters) {
    require(std::any_of(chosen.begin(), chosen.end(),
                        [&](const Workload& w) { return w.name.find(filter) != std::string::npos; }),
            "nothing matches --filter '", filter, "'; --list prints the names");
  }
  std::erase_if(chosen, [&](const Workload& workload) {
    const auto matches = [&](const std::string& filter) { return workload.name.find(filter) != std::string::npos; };
    return !filters.empty() && std::none_of(filters.begin(), filters.end(), matches);
  });
  return chosen;
}

/// Enough for another program to make the same inputs.
nlohmann::ordered_json described(const std::vector<testing::Input>& inputs) {
  constexpr const char* kKinds[]{"activation", "weight", "constant", "index", "mask"};
  auto list = nlohmann::ordered_json::array();
  for (const auto& [shape, kind, scale, centre, channels_last] : inputs) {
    list.push_back({{"shape", std::vector<int64_t>(shape.begin(), shape.end())},
                    {"kind", kKinds[static_cast<int>(kind)]},
                    {"scale", scale},
                    {"centre", centre},
                    {"channels_last", channels_last}});
  }
  return list;
}

void run(const Options& options) {
  const Device device = Device::parse(options.device);
  const bool on_cpu = device == Device::cpu();
  if (options.threads > 0) kernels::set_cpu_threads(options.threads);
  require(!options.cpu_time || (on_cpu && kernels::cpu_threads() == 1),
          "--cpu-time counts one thread's time; add --device cpu --threads 1");
  const Setup setup{device, parse_precision(options.precision),
                    options.batch > 0 ? options.batch
                    : on_cpu          ? 1
                                      : 32,
                    options.shapes, options.smoke};
  const std::vector<Workload> chosen = chosen_workloads(setup, options.filters);
  if (options.list) {
    for (const Workload& workload : chosen) fmt::print("{}\n", workload.name);
    fmt::print("\n--shape takes names of these forms:\n");
    const testing::CaseTable table;
    for (const std::string& form : table.forms()) fmt::print("  {}\n", form);
    return;
  }

  const PrecisionScope precision(setup.precision);
  const RandomScope draws(0, 0, device);
  const auto rate = [&](const Job& job) { return (job.flops + job.bytes) / seconds_for(job, device, options); };
  double gemm_rate = 0, copy_rate = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {  // a ceiling that was taken in a slow moment would flatter every line
    for (const Job& job : gemm_ceilings(setup)) gemm_rate = std::max(gemm_rate, rate(job));
    copy_rate = std::max(copy_rate, rate(copy_ceiling(setup)));
  }
  nlohmann::ordered_json report{{"version", 1},
                                {"device", to_string(device)},
                                {"device_name", device_name(device)},
                                {"precision", options.precision},
                                {"batch", setup.batch},
                                {"threads", kernels::cpu_threads()},
                                {"clock", options.cpu_time ? "thread" : "wall"},
                                {"gemm_flops_per_second", gemm_rate},
                                {"copy_bytes_per_second", copy_rate}};
  if (!options.json) {
    fmt::print("{}, {}, batch {}{}\n", device_name(device), options.precision, setup.batch,
               on_cpu ? concat(", threads ", kernels::cpu_threads()) : "");
    fmt::print("Ceilings: GEMM {:.1f} GFLOP/s, copy {:.1f} GB/s\n\n", gemm_rate / 1e9, copy_rate / 1e9);
    fmt::print("{:<56} {:<8} {:>9} {:>9} {:>7}  {}\n", "kernel", "pass", "ms", "GFLOP/s", "GB/s", "share of ceiling");
  }

  for (const Workload& workload : chosen) {
    release_cached_memory(device);
    for (const Job& job : cold_jobs(workload, setup)) {
      // Of the two ceilings, the one that allows the job less speed is the one that binds it.
      const double seconds = seconds_for(job, device, options);
      const double computing = job.flops / gemm_rate, moving = job.bytes / copy_rate;
      const char* ceiling = computing > moving ? "GEMM" : "copy";
      const double share = std::max(computing, moving) / seconds;
      report["kernels"].push_back({{"name", workload.name},
                                   {"pass", job.pass},
                                   {"seconds", seconds},
                                   {"flops_per_second", job.flops / seconds},
                                   {"bytes_per_second", job.bytes / seconds},
                                   {"ceiling", ceiling},
                                   {"share_of_ceiling", share},
                                   {"inputs", described(workload.inputs)}});
      if (options.json) continue;
      fmt::print("{:<56} {:<8} {:>9.3f} {:>9} {:>7.1f}  {:>3.0f}% of {}\n", workload.name, job.pass, seconds * 1e3,
                 job.flops > 0 ? fmt::format("{:.1f}", job.flops / seconds / 1e9) : "", job.bytes / seconds / 1e9,
                 100 * share, ceiling);
      std::fflush(stdout);
    }
  }
  if (options.json) fmt::print("{}\n", report.dump(2));
}

}  // namespace
}  // namespace kinema::bench

int main(int argc, char** argv) {
  kinema::bench::Options options;
  CLI::App app("Times each kernel family at the published models' shapes, against ceilings measured in the same run.");
  app.add_option("--device", options.device, "auto, cpu or cuda")->capture_default_str();
  app.add_option("--precision", options.precision, "fp32, tf32, bf16 or fp16")->capture_default_str();
  app.add_option("--batch", options.batch, "Clips in a batch; by default 1 on the CPU and 32 on a GPU")
      ->check(CLI::Range(1, 4096));
  app.add_option("--threads", options.threads, "CPU threads; by default all")->check(CLI::Range(1, 1024));
  app.add_option("--filter", options.filters, "Only the kernels whose name holds one of these texts");
  app.add_option("--shape", options.shapes, "Time these instead, as in 'gemm/linear 64x512x512'; --list has the forms");
  app.add_option("--seconds", options.seconds, "The least time spent on each line")
      ->check(CLI::Range(0.001, 600.0))
      ->capture_default_str();
  app.add_flag("--cpu-time", options.cpu_time, "Use the thread's CPU time, which a busy machine disturbs less");
  app.add_flag("--json", options.json, "Print one JSON object in place of the table");
  app.add_flag("--list", options.list, "Print the kernels' names, and the forms that --shape takes");
  app.add_flag("--smoke", options.smoke, "Run the tests' small shapes once: a check that it works, not a timing");
  return kinema::trainers::exit_status_of("kinema-bench", [&] {
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    int no_flags = 1;
    benchmark::Initialize(&no_flags, argv);
    kinema::bench::run(options);
    return 0;
  });
}
