// kinema: what is not one model's business. docs/tool.md describes it.
#include <CLI/CLI.hpp>

#include "cli/commands.h"
#include "kernels/common/error.h"
#include "trainers/core/exit_status.h"

namespace kinema::cli {
namespace {

int run(int argc, char** argv) {
  // What follows a configuration is for its trainer to parse.
  if (argc > 2 && std::string_view(argv[1]) == "doctor" && argv[2][0] != '-')
    return examine_config({argv + 2, argv + argc});

  CLI::App app("Looks into files of tensors and runs, and checks this machine", "kinema");
  app.set_version_flag("--version", KINEMA_VERSION);
  app.require_subcommand(1);
  std::string first, second, prefix, device = "auto";
  CompareOptions comparison;
  double seconds = 60;

  CLI::App* inspecting = app.add_subcommand("inspect", "List a checkpoint, or any file of tensors");
  inspecting->add_option("PATH", first)->required();

  CLI::App* converting = app.add_subcommand("convert", "Write its tensors as safetensors, npz or for torch.load");
  converting->add_option("FROM", first)->required();
  converting->add_option("TO", second, "Ends in .safetensors, .npz, .pt, .pth, .bin or .ckpt")->required();

  CLI::App* comparing = app.add_subcommand("compare", "Show where two first diverge; the exit status is 1 if they do");
  comparing->add_option("GOT", first, "Its tensors are taken in order")->required();
  comparing->add_option("EXPECTED", second, "Errors are relative to its tensors")->required();
  comparing->add_option("--tolerance", comparison.tolerance, "Of each tensor's relative L2 error; 0 by default");
  comparing->add_flag("--common", comparison.common, "Ignore tensors that only one of the two has");

  for (CLI::App* command : {inspecting, converting, comparing})
    command->add_option("--under", prefix, "Take only the names that start with this, and drop it from them");

  std::vector<std::string> folders, metrics;
  CLI::App* runs = app.add_subcommand("runs", "Tabulate runs by the settings that differ, and plot their curves");
  runs->add_option("FOLDER", folders, "A run, or a folder with runs in it")->required();
  runs->add_option("--metric", metrics, "Keys of metrics.jsonl, between commas; loss and test/loss by default")
      ->delimiter(',')
      ->allow_extra_args(false);
  runs->add_option("--plot", second, "The .svg file to write");

  CLI::App* doctor = app.add_subcommand("doctor", "Report and check this machine, or a configuration's files");
  doctor->footer("kinema doctor CONFIG.toml [the flags of `train`] checks the pretrained files that a run needs.");
  doctor->add_option("--device", device, "To check: auto, cpu, cuda or cuda:N");
  doctor->add_option("--seconds", seconds, "After which to give up; 60 by default")->check(CLI::Range(0.0, 1e6));

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail(app.get_subcommands().empty() ? "expected inspect, convert, compare, runs or doctor" : error.what(),
         "; see --help");
  }
  if (comparing->parsed()) return compare(first, second, prefix, comparison) ? 0 : 1;
  if (doctor->parsed()) return examine_machine(device, seconds) ? 0 : 1;
  if (inspecting->parsed()) inspect(first, prefix);
  if (converting->parsed()) convert(first, second, prefix);
  if (runs->parsed()) tabulate_runs(folders, metrics, second);
  return 0;
}

}  // namespace
}  // namespace kinema::cli

int main(int argc, char** argv) {
  return kinema::trainers::exit_status_of("kinema", [&] { return kinema::cli::run(argc, argv); });
}
