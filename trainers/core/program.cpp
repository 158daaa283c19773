#include "trainers/core/program.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "engine/dist/job.h"
#include "trainers/core/commands.h"
#include "trainers/core/config_file.h"
#include "trainers/core/exit_status.h"
#include "trainers/core/job.h"
#include "trainers/core/log.h"
#include "trainers/core/output_guard.h"
#include "trainers/core/prerequisites.h"
#include "trainers/core/provenance.h"
#include "trainers/core/run_folder.h"
#include "trainers/core/spelling.h"
#include "trainers/core/train.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

constexpr int kRunning = Alias::kConfigured | Alias::eval | Alias::sample;
const Alias kCommonFlags[] = {
    {kRunning, "--device", "machine.device"},
    {kRunning | Alias::own, "--threads", "machine.threads"},
    {kRunning, "--precision", "train.precision"},
    {kRunning, "--data", "data.path"},
    {kRunning, "--batch", "train.batch_size"},
    {kRunning, "--seed", "train.seed"},
    {Alias::train, "--steps", "train.steps"},
    {Alias::kConfigured, "--profile", "debug.profile", "true"},
    {Alias::train, "--from", Alias::kCheckpoint},
    {Alias::train, "--init", Alias::kWeights},
    {Alias::train | Alias::sample | Alias::exporting | Alias::own, "--out", Alias::kOut},
};

struct Command {
  Alias::Commands id;
  const char *name, *argument, *help;
  const OwnCommand* own = nullptr;
};

constexpr Command kCommands[] = {
    {Alias::train, "train", "CONFIG.toml", "Train, into a run folder"},
    {Alias::eval, "eval", "RUN|CHECKPOINT", "Score held-out data; a --data without splits is scored whole"},
    {Alias::sample, "sample", "RUN|CHECKPOINT", "Write something to look at"},
    {Alias::exporting, "export", "RUN|CHECKPOINT",
     "Write a checkpoint that the authors' code loads, or a .safetensors"},
    {Alias::bench, "bench", "CONFIG.toml", "Time whole steps on random data"},
    {Alias::describe, "describe", "CONFIG.toml", "List weights, FLOPs and memory, allocating nothing"},
    {Alias::doctor, "doctor", "CONFIG.toml", "Check the pretrained files, and say how to get those that are missing"},
};

std::vector<Command> commands_of(const Program& program) {
  std::vector<Command> commands(std::begin(kCommands), std::end(kCommands));
  for (const OwnCommand& own : program.own_commands)
    commands.push_back({Alias::own, own.name, own.argument, own.help, &own});
  return commands;
}

void check_command_word(const Program& program, std::string_view word) {
  const std::vector<Command> commands = commands_of(program);
  std::string names;
  for (const Command& command : commands) {
    if (word == command.name) return;
    names += concat(names.empty() ? "" : &command == &commands.back() ? " or " : ", ", command.name);
  }
  fail("expected ", names, ", got '", word, "'; see --help");
}

/// The command line, taken apart.
struct Arguments {
  Alias::Commands command{};
  const OwnCommand* own = nullptr;
  std::vector<std::string> words;
  Assignments flags;                           ///< those that stand for keys
  std::map<std::string, std::string> targets;  ///< the others
  bool resume = false, json = false, tsv = false, keys = false, settled = false, sampler = false;
  int64_t bench_steps = 5;
  int devices = 0;
  std::string network;

  std::string target(const char* name) const { return targets.contains(name) ? targets.at(name) : ""; }
};

std::string help_of(const Alias& alias, const Program& program) {
  const std::string& key = alias.key;
  if (key == Alias::kCheckpoint) return "A run, or a checkpoint of Kinema's or the authors'";
  if (key == Alias::kWeights) return "Start at step 0 from the weights of this run or checkpoint";
  if (key == Alias::kOut) return "Where to write";
  if (key == Alias::kStampedOut) return "Write to a new folder of this name and the time, and link the name to it";
  if (key == Alias::kExperiment) return "Write to experiments/NAME/vN, with the next free N";
  if (key == Alias::kUnused) return "Accepted for the authors' scripts; it does nothing";
  if (key != Alias::kPreset) return concat("Sets ", key, alias.value != nullptr ? concat("=", alias.value) : "");
  std::string names;
  for (const auto& [name, preset] : program.presets) names += (names.empty() ? "One of " : ", ") + name;
  return names;
}

void add_alias(CLI::App& command, const Alias& alias, const Program& program, const Settings& settings,
               Arguments& arguments) {
  const auto take = [&arguments, alias](const std::string& value) {
    const std::string_view flags = alias.flags, flag = flags.substr(flags.rfind(',') + 1);
    if (alias.key == Alias::kUnused) return note(concat(flag, " has no effect here"));
    if (alias.key[0] == '@') return void(arguments.targets[alias.key] = expand_home(value));
    arguments.flags.push_back({.key = alias.key, .value = value, .origin = std::string(flag), .source = Source::flag});
  };
  if (alias.value != nullptr) {
    command.add_flag_callback(
        alias.flags, [take, alias] { take(alias.value); }, help_of(alias, program));
  } else if (settings.has(alias.key) && settings.value(alias.key).is_sequence()) {
    const auto take_list = [&arguments, take](const std::vector<std::string>& words) {
      std::string list;
      for (const std::string& word : words) {
        if (word.find('=') != std::string::npos) {
          arguments.words.push_back(word);  // an override after the list
        } else {
          list += concat(list.empty() ? "" : ",", word);
        }
      }
      take(list);
    };
    command.add_option_function<std::vector<std::string>>(alias.flags, take_list, help_of(alias, program));
  } else {
    command.add_option_function<std::string>(alias.flags, take, help_of(alias, program))
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }
}

void declare_commands(CLI::App& app, const Program& program, const Settings& settings, Arguments& arguments) {
  app.set_version_flag("--version", KINEMA_VERSION);
  app.require_subcommand(1);
  for (const auto& [id, name, argument, help, own] : commands_of(program)) {
    CLI::App& command = *app.add_subcommand(name, help);
    command.callback([&arguments, id = id, own = own] {
      arguments.command = id;
      arguments.own = own;
    });
    command.add_option("arguments", arguments.words, concat(argument, ", then any table.key=value"));
    for (const auto aliases :
         {std::span<const Alias>(kCommonFlags), std::span(own != nullptr ? own->aliases : program.aliases)}) {
      for (const Alias& alias : aliases) {
        if ((alias.commands & (id == Alias::doctor ? Alias::train : id)) != 0)
          add_alias(command, alias, program, settings, arguments);
      }
    }
    if (id == Alias::train)
      command.add_flag("--resume", arguments.resume, "Go on from --out's newest checkpoint, if it has one");
    if (id == Alias::train || id == Alias::bench)
      command.add_option("--devices", arguments.devices, "Run as this many ranks on this machine")
          ->check(CLI::Range(1, 1024));
    if (id == Alias::eval || id == Alias::bench) command.add_flag("--json", arguments.json, "Print one JSON object");
    if (id == Alias::bench) {
      command.add_option("--steps", arguments.bench_steps, "Steps to time, after one to warm up; 0: time that one");
      command.add_flag("--sampler", arguments.sampler, "Time what `sample` runs instead, on random weights");
    }
    if (id != Alias::describe) continue;
    command.add_flag("--tsv", arguments.tsv, "Print only each weight's key, shape and role");
    command.add_flag("--keys", arguments.keys, "Print every configuration key, with its value and help");
    command.add_flag("--settled", arguments.settled, "The same, with what other files and keys decide filled in");
    if (!program.other_networks.empty())
      command.add_option("--network", arguments.network, "List another network instead");
  }
}

bool is_override(const std::string& word) {
  std::error_code no_such_name;
  return word.find('=') != std::string::npos && !fs::exists(word, no_such_name);
}

/// Later sources override earlier ones: the file, the preset, the flags, then each table.key=value.
Invocation invocation_of(const Arguments& arguments, const Program& program, const Recipe& recipe) {
  Invocation invocation{.out = arguments.target(Alias::kOut), .json = arguments.json};
  Assignments overrides;
  for (const std::string& word : arguments.words) {
    if (is_override(word)) {
      overrides.push_back(parse_override(word));
    } else {
      require(invocation.source.empty(), "expected table.key=value after ", invocation.source, ", got '", word, "'");
      invocation.source = expand_home(word);
    }
  }

  if ((arguments.command & Alias::kConfigured) != 0 || (arguments.own != nullptr && arguments.own->takes_config)) {
    if (!invocation.source.empty()) {
      const fs::path file = find_config(invocation.source, recipe.name);
      if (file != invocation.source) note(concat("using ", file));
      invocation.settings = read_config(file, program);
    }
  } else {
    const std::string flagged = arguments.target(Alias::kCheckpoint);
    require(invocation.source.empty() != flagged.empty(), "expected one ",
            arguments.own != nullptr ? arguments.own->argument

                                     : "run or checkpoint",
            "; see --help");
    if (!flagged.empty()) invocation.source = flagged;
  }
  if (const std::string preset = arguments.target(Alias::kPreset); !preset.empty()) {
    require(program.presets.contains(preset), "unknown configuration '", preset, "'. ",
            help_of({0, "", Alias::kPreset}, program));
    append(invocation.settings, program.presets.at(preset).read(preset));
  }
  append(invocation.settings, arguments.flags);
  append(invocation.settings, overrides);
  return invocation;
}

void run_train(const Program& program, Recipe& recipe, const Arguments& arguments, const Invocation& invocation) {
  const std::string from = arguments.target(Alias::kCheckpoint), weights = arguments.target(Alias::kWeights);
  const std::string stamped = arguments.target(Alias::kStampedOut), experiment = arguments.target(Alias::kExperiment);
  // A program with its authors' flags has their costly defaults, which nobody should start by mistake.
  require(program.aliases.empty() || !invocation.source.empty() ||
              !(arguments.target(Alias::kPreset) + experiment + from + weights).empty() || arguments.resume,
          "train needs a configuration, such as configs/", recipe.name, "/tiny.toml; see --help");
  require(invocation.out.empty() || stamped.empty(), "give either --out or --output_dir, not both");
  require(invocation.out.empty() || experiment.empty(), "give either --out or an experiment's name, not both");
  require(from.empty() || weights.empty(),
          "give either --from, to go on with a run, or --init, to take only its weights");
  std::optional<StampedFolder> fresh;
  const auto folder = [&] {
    if (!invocation.out.empty()) return invocation.out;
    if (!stamped.empty())
      return arguments.resume && fs::exists(stamped) ? fs::path(stamped) : fresh.emplace(stamped).path();
    if (!experiment.empty())
      return numbered_folder(fs::path("experiments") / experiment / "v",
                             [&](const fs::path&) { return arguments.resume; });
    // These have no names, so only its command tells one run from another that it must not take over.
    return numbered_folder(fs::path("runs") / recipe.name / "version_", [&](const fs::path& run) {
      return arguments.resume && (invocation.settings.empty() || was_started_like_this(run));
    });
  };
  train(recipe, {invocation.settings, folder, arguments.resume, from.empty() ? weights : from, !weights.empty(),
                 invocation.source, program.make_recipe});
}

void describe_other(const Program& program, const Recipe& recipe, const std::string& name) {
  std::string names;
  for (const auto& [known, make] : program.other_networks) names += concat(names.empty() ? "" : " or ", known);
  require(program.other_networks.contains(name), "unknown network '", name, "': expected ", names);
  const nn::Weights weights({.device = Device::meta(), .frozen = !recipe.other_optimizers.contains(name)});
  program.other_networks.at(name)(weights.root());
  fmt::print("{}", weights_tsv(weights.all()));
}

void dispatch(const Program& program, Recipe& recipe, const Arguments& arguments) {
  const Invocation invocation = invocation_of(arguments, program, recipe);
  require(!invocation.out.empty() || arguments.command != Alias::exporting, "this command needs --out FILE");
  require(arguments.bench_steps >= 0, "--steps must be at least 0, got ", arguments.bench_steps);
  std::optional<OutputGuard> guard;  // a run has its RunFolder instead
  if (arguments.command != Alias::train) guard.emplace(invocation.out);
  switch (arguments.command) {
    case Alias::train: return run_train(program, recipe, arguments, invocation);
    case Alias::eval: return run_eval(recipe, invocation, program.make_recipe);
    case Alias::sample: return run_sample(recipe, invocation);
    case Alias::exporting: return run_export(recipe, invocation);
    case Alias::bench:
      return (arguments.sampler ? run_bench_sampler : run_bench)(recipe, invocation, arguments.bench_steps);
    case Alias::doctor: return check_prerequisites(recipe, invocation);
    case Alias::own: return arguments.own->run(recipe, invocation);
    case Alias::describe:
      if (!arguments.network.empty()) return describe_other(program, recipe, arguments.network);
      return run_describe(recipe, invocation,
                          arguments.settled ? Description::settled
                          : arguments.keys  ? Description::keys
                          : arguments.tsv   ? Description::tsv
                                            : Description::summary);
  }
}

int run(const Program& program, Recipe& recipe, int argc, const char* const* argv) {
  const Transcript transcript;
  CLI::App app(program.summary, "kinema-" + recipe.name);
  Arguments arguments;
  try {
    std::vector<std::string> given(argv + 1, argv + argc);
    if (program.translate_command_line) given = program.translate_command_line(given);
    // The authors' scripts have no command word.
    const std::string first = given.empty() ? "" : given[0];
    const bool as_authors = first.starts_with('-') && first != "-h" && first != "--help" && first != "--version";
    if (as_authors) given.insert(given.begin(), "train");
    std::vector<const char*> words{argv[0]};
    for (const std::string& word : given) words.push_back(word.c_str());

    declare_commands(app, program, recipe.settings, arguments);
    if (!first.starts_with('-')) check_command_word(program, first);
    app.parse(static_cast<int>(words.size()), words.data());
    if (as_authors && std::all_of(arguments.words.begin(), arguments.words.end(), is_override))
      arguments.targets.try_emplace(Alias::kPreset, program.script_preset);

    const int ranks = dist::Placement::from_environment().size;
    if (arguments.devices > 1 && ranks == 1) {
      if (!program.rank_command.empty()) words.clear();
      for (const std::string& word : program.rank_command) words.push_back(word.c_str());
      words.push_back(nullptr);
      return dist::launch_ranks(arguments.devices, words.data());
    }
    require(arguments.devices == 0 || arguments.devices == dist::Placement::from_environment().local_size,
            "--devices is ", arguments.devices,
            ", but the launcher has started another number of ranks here; leave it out");
    // The other commands are one process's work.
    if (is_first_rank() || (arguments.command & (Alias::train | Alias::bench)) != 0)
      dispatch(program, recipe, arguments);
    return 0;
  } catch (const Interrupted& stop) {
    return 128 + stop.signal;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail(error.what(), "; see --help");
  }
}

}  // namespace

OwnCommand cache_filling_command() {
  return {"prepare",
          "CONFIG.toml",
          "Decode the videos into the cache on disk, ahead of training",
          run_prepare,
          {{Alias::own, "--data", "data.path"}},
          /*takes_config=*/true};
}

int run_program(const Program& program, int argc, const char* const* argv) {
  const std::unique_ptr<Recipe> recipe = program.make_recipe();
  return exit_status_of("kinema-" + recipe->name, [&] { return run(program, *recipe, argc, argv); });
}

}  // namespace kinema::trainers
