#include "trainers/core/commands.h"

#include <fmt/format.h>

#include <chrono>
#include <future>

#include "data/tsv.h"
#include "data/video.h"
#include "engine/core/launch.h"
#include "engine/core/policy.h"
#include "engine/core/random.h"
#include "engine/io/torch_file.h"
#include "engine/ops/finite.h"
#include "kernels/gemm/library.h"
#include "trainers/core/adaptation.h"
#include "trainers/core/evaluate.h"
#include "trainers/core/job.h"
#include "trainers/core/log.h"
#include "trainers/core/output_names.h"
#include "trainers/core/profile.h"
#include "trainers/core/provenance.h"
#include "trainers/core/restored.h"
#include "trainers/core/stepper.h"
#include "trainers/core/weights_file.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

/// The run's own held-out data, or all of what the user points at instead.
data::Split split_for(const Invocation& invocation) {
  const auto given = [&](const char* key) { return find_assignment(invocation.settings, key) != nullptr; };
  return given("data.path") && !given("data.held_out") ? data::Split::all : data::Split::test;
}

/// On the data that the run was trained on, whatever the invocation scores.
void fit_baselines(Recipe& recipe, const Invocation& invocation,
                   const std::function<std::unique_ptr<Recipe>()>& make_twin) {
  Invocation as_trained = invocation;
  const bool has_other_data =
      std::erase_if(as_trained.settings, [](const Assignment& a) { return a.key.starts_with("data."); }) > 0;
  std::unique_ptr<Recipe> twin;
  std::optional<Restored> restored;
  try {
    recipe.fit_baselines([&]() -> Recipe& {
      if (has_other_data && !twin) restored.emplace(*(twin = make_twin()), as_trained);
      return twin ? *twin : recipe;
    });
  } catch (const InputError& error) {
    note(concat("warning: the baselines are left out, since they need the run's training data: ", error.what()));
  }
}

/// Says so if the figures flatter the model.
void note_bias(const Recipe& recipe, const Checkpoint& checkpoint, data::Split split) {
  if (split == data::Split::all) {
    const Assignment* trained_on = find_assignment(checkpoint.settings, "data.path");
    if (std::error_code absent;
        trained_on != nullptr &&
        fs::equivalent(trained_on->value.as_string(), recipe.settings.value("data.path").as_string(), absent))
      note("--data is what this run was trained on. Leave it out to score only what the run held out");
  } else if (checkpoint.best_loss && checkpoint.best_step == checkpoint.step && !recipe.holdout.has_validation()) {
    note("the data has one held-out split, so the items that are scored also chose this checkpoint");
  }
}

template <class Work>
double seconds_for(Device device, const Work& work) {
  synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  work();
  synchronize(device);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_seconds(Device device, int64_t repeats, const std::function<void()>& work) {
  std::vector<double> times;
  while (std::ssize(times) < repeats) times.push_back(seconds_for(device, work));
  std::sort(times.begin(), times.end());
  return (times[(repeats - 1) / 2] + times[repeats / 2]) / 2;
}

int64_t count_parameters(const Recipe& recipe) {
  int64_t count = 0;
  for (const auto& [name, parameter] : recipe.model().trained()) count += parameter.numel();
  return count;
}

/// What any trainer must hold beside the weights: gradients, one or two moments and any average. Rounded copies are not
/// that.
int64_t optimizer_bytes(const Stepper& stepper) {
  int64_t bytes = 0;
  for (const Stepper::Learner& learner : stepper.learners()) {
    const int copies = learner.optimizer.options().average_decay > 0 ? 3 : 2;
    for (size_t i = 0; const auto& [name, parameter] : learner.optimizer.parameters())
      bytes += (copies + (learner.optimizer.methods()[i++] == optim::Method::adamw ? 1 : 0)) * parameter.nbytes();
  }
  return bytes;
}

StateDict random_batch(const Recipe& recipe) {
  const RandomScope draws(recipe.loop.seed, 0, recipe.model().device());
  return recipe.random_batch(recipe.loop.batch_size / dist::current_group().size());
}

double flops_of_step(Stepper& stepper, const StateDict& batch) {
  const double before = flops_launched();
  stepper.step(batch);
  return flops_launched() - before;
}

void profile_step(Stepper& stepper, const StateDict& batch, Device device, const fs::path& trace) {
  const Profiler profiler(device);
  stepper.step(batch);
  if (!is_first_rank()) return;
  const std::vector<Span> spans = profiler.spans();
  write_trace(trace, spans);
  note_lines(kernel_table(spans, 1));
  note(concat("wrote ", trace));
}

}  // namespace

void run_eval(Recipe& recipe, const Invocation& invocation, const std::function<std::unique_ptr<Recipe>()>& make_twin) {
  const Restored restored(recipe, invocation, Restored::kLive);
  const data::Split split = split_for(invocation);
  const auto dataset = recipe.dataset(split);
  note("scoring " + dataset->describe());
  note_bias(recipe, restored.checkpoint(), split);
  require_finite(restored.checkpoint().averages(), restored.checkpoint().source);
  fit_baselines(recipe, invocation, make_twin);
  const bool limited = find_assignment(invocation.settings, "eval.max_batches") != nullptr;
  const Metrics metrics = *measure_live_and_averaged(recipe, restored.checkpoint().averages(), [&] {
    auto figures = evaluate(recipe, dataset, restored.precision(), limited ? recipe.loop.eval_batches : 0);
    if (has_finite_loss(recipe, *figures)) add_scores(recipe, split, restored.precision(), *figures);
    return figures;
  });
  if (invocation.json) fmt::print("{}\n", to_json(metrics));
  for (const auto& [name, value] : invocation.json ? Metrics() : metrics) fmt::print("{} {:.6g}\n", name, value);
  require<NotFinite>(has_finite_loss(recipe, metrics), "the loss of ", restored.checkpoint().source, " is not finite");
}

void run_sample(Recipe& recipe, const Invocation& invocation) {
  const Restored restored(recipe, invocation, Restored::kSampling);
  const fs::path beside = fs::is_directory(invocation.source / "checkpoints") ? invocation.source : "";
  const fs::path out = invocation.out.empty() ? beside / "samples" : invocation.out;
  without_training(recipe, restored.precision(), [&] {
    fmt::print("{}\n", recipe.sample({out, split_for(invocation)}).string());
  });
}

void run_export(Recipe& recipe, const Invocation& invocation) {
  const bool is_bare = data::extension_of(invocation.out) == ".safetensors";
  FileTypes types = kTorchTypes;
  types.emplace_back(".safetensors");
  if (is_bare || !recipe.format.is_folder) require_file_name(invocation.out, types);
  Invocation on_cpu = invocation;
  on_cpu.settings.insert(on_cpu.settings.begin(), {"machine.device", "cpu", "export"});
  const Restored restored(recipe, on_cpu);
  if (is_bare) {
    if (recipe.format.write_beside) recipe.format.write_beside(invocation.out);
    write_weights_file(invocation.out, recipe);
  } else if (recipe.format.write) {
    recipe.format.write(restored.checkpoint(), invocation.out);
  } else {
    io::write_torch(invocation.out, recipe.model().state_dict());
  }
  fmt::print("{}\n", invocation.out.string());
}

double measure_gemm_rate(Device device, Precision precision) {
  constexpr int64_t kM = 1024, kN = 512, kK = 2048;
  const RandomScope draws(0, 0, device);
  const Tensor a = random_normal("a", {kM, kK}).to(dtype_of(precision)), b = random_normal("b", {kK, kN}).to(a.dtype());
  const Tensor out = empty({1, kM, kN}, a.dtype(), device);
  const kernels::Gemm product{out, a.unsqueeze(0), b.unsqueeze(0)};
  const bool has_library = a.dtype() == DType::f32 || (a.dtype() == DType::bf16 && has_native_bf16(device));
  double best = INFINITY, spent = 0;
  for (int turn = 0; spent < 0.5 || turn < 4; ++turn) {
    const double seconds = seconds_for(device, [&] {
      for (int i = 0; i < 4; ++i)
        (has_library && turn % 2 == 1) ? launch(device, kernels::LibraryGemm{product}) : launch(device, product);
    });
    best = std::min(best, seconds / 4);
    spent += seconds;
  }
  return 2.0 * kM * kN * kK / best;
}

void run_bench(Recipe& recipe, const Invocation& invocation, int64_t steps) {
  recipe.settings.apply(invocation.settings);
  const Job job(recipe.loop);
  const Device device = job.device;
  const int ranks = dist::current_group().size();
  const fs::path trace = concat("kinema-", recipe.name, "-trace.json");
  if (recipe.loop.profile) io::expect_output(trace);
  recipe.build({.device = device, .synthetic = true});
  adapt(recipe);
  const int64_t weight_bytes = memory_stats(device).live_bytes;
  Stepper stepper(recipe);
  const StateDict batch = random_batch(recipe);
  double flops = 0;
  const double first = seconds_for(device, [&] { flops = ranks * flops_of_step(stepper, batch); });
  const double age = process_age();
  if (steps > 0) reset_peak_memory(device);
  if (steps > 0 && device != Device::cpu()) stepper.step(batch);  // which records the graph
  const double seconds = steps > 0 ? median_seconds(device, steps, [&] { stepper.step(batch); }) : first;
  const auto peak = static_cast<double>(memory_stats(device).peak_bytes);
  if (recipe.loop.profile) profile_step(stepper, batch, device, trace);

  if (!is_first_rank()) return;

  Metrics figures{{"seconds_per_step", seconds},
                  {"first_step_seconds", first},
                  {"seconds_to_first_step_end", age},
                  {"peak_bytes", peak},
                  {"peak_resident_bytes", peak_resident_bytes()},
                  {"state_bytes", weight_bytes + optimizer_bytes(stepper)},
                  {"parameters", count_parameters(recipe)},
                  {"flops_per_step", flops},
                  {"batch_size", recipe.loop.batch_size},
                  {"ranks", ranks}};
  std::string against_ceiling;
  // A large GPU is not filled by that product, so there it would be no ceiling.
  if (device == Device::cpu() && ranks == 1) {
    const double ceiling = measure_gemm_rate(device, stepper.precision());
    figures.insert(figures.end(),
                   {{"gemm_flops_per_second", ceiling}, {"share_of_gemm_rate", flops / seconds / ceiling}});
    against_ceiling =
        fmt::format(", {:.0f}% of the GEMM rate ({:.0f} GFLOP/s)", 100 * flops / seconds / ceiling, ceiling / 1e9);
  }
  if (invocation.json) return fmt::print("{}\n", to_json(figures));
  fmt::print("{} at batch {} in {} on {} x {}, {}median of {} steps\n", recipe.name, recipe.loop.batch_size,
             to_string(stepper.precision()), ranks, device_name(device),
             recipe.loop.fast || (recipe.loop.autotune && device != Device::cpu()) ? "" : "deterministic, ",
             std::max<int64_t>(steps, 1));
  fmt::print("{:.4g} s a step, {:.1f} GFLOP/s{}, peak memory {}\n", seconds, flops / seconds / 1e9, against_ceiling,
             format_bytes(peak));
}

void run_bench_sampler(Recipe& recipe, const Invocation& invocation, int64_t steps) {
  recipe.settings.apply(invocation.settings);
  const Job job(recipe.loop);
  recipe.build({.device = job.device, .synthetic = true});
  const StateDict batch = random_batch(recipe);
  const Precision precision = recipe.loop.precision_on(job.device);
  int64_t tokens = 0;
  const auto generate = [&] { without_training(recipe, precision, [&] { tokens = recipe.generate_like(batch); }); };
  const double first = seconds_for(job.device, generate);
  const double seconds = steps > 0 ? median_seconds(job.device, steps, generate) : first;

  if (!is_first_rank()) return;
  if (invocation.json) {
    return fmt::print("{}\n", to_json({{"seconds_per_step", seconds},
                                       {"tokens", tokens},
                                       {"peak_resident_bytes", peak_resident_bytes()},
                                       {"batch_size", recipe.loop.batch_size}}));
  }
  fmt::print("{} samples a batch of {} in {} on {} in {:.4g} s: {:.1f} tokens a second\n", recipe.name,
             recipe.loop.batch_size, to_string(precision), device_name(job.device), seconds,
             static_cast<double>(tokens) / seconds);
}

std::string weights_tsv(const std::vector<nn::Weight>& weights) {
  std::string text;
  for (const auto& [name, tensor, role] : weights) text += data::tsv_row({name, concat(tensor.shape()), concat(role)});
  return text;
}

void run_prepare(Recipe& recipe, const Invocation& invocation) {
  recipe.settings.apply(invocation.settings);
  require(invocation.out.empty(), "prepare takes no --out. Set machine.cache_dir, here and in training");
  recipe.loop.device = "cpu";
  open_device(recipe.loop);
  recipe.build({.device = Device::meta(), .synthetic = true});
  recipe.settings.apply({{"data.generate", false, "prepare"}});  // what is made up belongs to a run
  const auto train = recipe.dataset(data::Split::train);
  const auto held_out = recipe.loop.eval_every > 0 ? recipe.dataset(recipe.validation_split()) : nullptr;
  note(train->describe());
  // Side by side, so that no core idles at the end of a split.
  auto rest = std::async(std::launch::async, [&] { return held_out ? held_out->fill_cache({}) : void(); });
  train->fill_cache(progress_bar(0));
  rest.get();
  note(concat("the cache is in ", recipe.loop.disk_cache().folder));
}

void run_describe(Recipe& recipe, const Invocation& invocation, Description description) {
  recipe.settings.apply(invocation.settings);
  const bool for_cpu = recipe.loop.device == "cpu";
  const CountingForCpu policy(for_cpu);
  if (description != Description::keys) recipe.build({.device = Device::meta(), .synthetic = true});
  if (description == Description::keys || description == Description::settled)
    return fmt::print("{}", recipe.settings.to_toml());
  adapt(recipe);
  if (description == Description::tsv)
    return fmt::print("{}", weights_tsv(recipe.format.weights ? recipe.format.weights() : recipe.model().all()));

  for (const auto& [name, tensor, role] : recipe.model().all())
    fmt::print("{:<76} {:<22} {}\n", name, to_string(tensor.shape()), to_string(role));
  Stepper stepper(recipe);
  const StateDict batch = random_batch(recipe);
  reset_peak_memory(Device::meta());
  stepper.step(batch);  // the first also sets things up
  const Profiler profiler(Device::meta());
  const double flops = flops_of_step(stepper, batch);
  if (recipe.loop.profile)
    fmt::print("\n{}\n", kernel_table(profiler.spans(), 1, for_cpu ? Cost::bytes : Cost::estimate));
  fmt::print(
      "\nparameters: {}\na step at batch {} in {}: {:.4g} TFLOP, peak memory {} without the kernels' workspace\n",
      count_parameters(recipe), recipe.loop.batch_size, to_string(stepper.precision()), flops / 1e12,
      format_bytes(static_cast<double>(memory_stats(Device::meta()).peak_bytes)));
  if (!for_cpu) fmt::print("{}\n", roofline(profiler.spans(), stepper.precision()));
}

}  // namespace kinema::trainers
