#include "trainers/core/checkpoint.h"

#include <charconv>

#include "data/holdout.h"
#include "engine/io/checksum.h"
#include "engine/io/file.h"
#include "engine/io/safetensors.h"
#include "engine/nn/lora.h"
#include "trainers/core/checkpoint_writer.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-", kSeal = "# crc32 ";
constexpr const char *kStateFile = "state.toml", *kConfigFile = "config.toml";
constexpr std::pair<const char*, std::string Checkpoint::*> kTables[] = {{"split.tsv", &Checkpoint::split},
                                                                         {"routes.tsv", &Checkpoint::routes}};

/// The contents of state.toml, whose last line is the checksum of the others.
struct State {
  int64_t format = kCheckpointFormat;
  std::string recipe;
  int64_t step = 0, best_step = 0;
  double best_loss = 0;
  std::vector<double> best_basis;
  bool owes_validation = false, failed_validation = false;
  std::vector<std::string> files, checksums;
  Settings settings;

  State() {
    settings.add("checkpoint.format", format, "the version of this folder's layout");
    settings.add("checkpoint.recipe", recipe, "what was trained");
    settings.add("checkpoint.step", step, "updates made").at_least(0);
    settings.add("checkpoint.owes_validation", owes_validation, "this step's validation is still to be made");
    settings.add("checkpoint.failed_validation", failed_validation, "the latest held-out loss was not finite");
    settings.add("best.step", best_step, "where the held-out loss was lowest; 0 if it was never measured").at_least(0);
    settings.add("best.loss", best_loss, "that loss");
    settings.add("best.basis", best_basis, "a fingerprint of the data and the figure that it was measured on");
    settings.add("files.names", files, "the rest of this folder");
    settings.add("files.crc32", checksums, "of each");
  }

  explicit State(const fs::path& folder) : State() {
    const fs::path file = folder / kStateFile;
    require<DamagedCheckpoint>(fs::is_regular_file(file), folder, " is damaged: it has no ", kStateFile);
    const std::string text(io::MappedFile(file).bytes()), body = text.substr(0, text.rfind(kSeal));
    require<DamagedCheckpoint>(text == sealed(body), folder, " is damaged: ", kStateFile,
                               " does not match its checksum");

    const Assignments stored = read_toml(file);
    if (const Assignment* version = find_assignment(stored, "checkpoint.format")) settings.apply({*version});
    require(format <= kCheckpointFormat, folder, " has checkpoint format ", format, ", and this Kinema reads up to ",
            kCheckpointFormat, ". Use a newer Kinema");
    settings.apply(stored);
    require<DamagedCheckpoint>(files.size() == checksums.size(), folder,
                               " is damaged: its files and checksums do not pair up");
  }

  static std::string sealed(const std::string& body) { return concat(body, kSeal, io::checksum(body), "\n"); }
};

fs::path step_folder(const fs::path& folder, int64_t step) { return folder / concat(kStepPrefix, step); }

/// Newest first.
std::vector<int64_t> saved_steps(const fs::path& folder) {
  std::vector<int64_t> steps;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    int64_t step = 0;
    if (name.starts_with(kStepPrefix))
      std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    if (entry.path() == step_folder(folder, step)) steps.push_back(step);
  }
  std::sort(steps.rbegin(), steps.rend());
  return steps;
}

void set_aside(const fs::path& folder, std::string_view prefix) {
  fs::path aside = folder.parent_path() / concat(prefix, folder.filename());
  while (fs::exists(aside)) aside += "~";
  fs::rename(folder, aside);
}

/// A copy that follows links leaves a folder in a link's place. It goes if it repeats a checkpoint. Anything else
/// that is no link goes aside.
void clear_the_way(const fs::path& link) {
  if (fs::is_symlink(link) || !fs::exists(link)) return;
  for (const int64_t step : fs::is_directory(link) ? saved_steps(link.parent_path()) : std::vector<int64_t>()) {
    const auto repeats = [&](const fs::path& file) {
      return io::have_same_bytes(file, step_folder(link.parent_path(), step) / file.filename());
    };
    if (std::all_of(fs::directory_iterator(link), {}, repeats)) return void(fs::remove_all(link));
  }
  set_aside(link, "copied-");
}

/// The links are a convenience, so a file system without them loses nothing. One without a target is removed.
void point_link(const fs::path& link, const fs::path& target) {
  clear_the_way(link);
  const fs::path fresh = link.parent_path() / concat(".", link.filename());
  std::error_code ignored;
  fs::remove(fresh, ignored);
  if (!fs::exists(target)) return void(fs::remove(link, ignored));
  fs::create_directory_symlink(target.filename(), fresh, ignored);
  fs::rename(fresh, link, ignored);
}

void point_links(const fs::path& folder, const Checkpoint& newest) {
  point_link(folder / "last", step_folder(folder, newest.step));
  point_link(folder / "best", step_folder(folder, newest.best_step));
}

void prune(const fs::path& folder, Retention retention, int64_t best_step) {
  const std::vector<int64_t> steps = saved_steps(folder);
  const fs::path doomed = folder / ".removing";  // so that a half-removed folder is never taken for a checkpoint
  for (int64_t i = retention.newest; i < std::ssize(steps); ++i) {
    if (steps[i] == best_step || (retention.every > 0 && steps[i] % retention.every == 0)) continue;
    fs::remove_all(doomed);
    fs::rename(step_folder(folder, steps[i]), doomed);
    fs::remove_all(doomed);
  }
}

void write_state(const fs::path& folder, const Checkpoint& checkpoint, State& state) {
  state.recipe = checkpoint.recipe;
  state.step = checkpoint.step;
  state.best_step = checkpoint.best_step;
  state.best_loss = checkpoint.best_loss.value_or(0);
  state.best_basis = checkpoint.best_basis;
  state.owes_validation = checkpoint.owes_validation;
  state.failed_validation = checkpoint.failed_validation;
  io::write_file_atomically(folder / kStateFile, State::sealed(state.settings.to_toml()));
}

void write_new(const fs::path& whole, const Checkpoint& checkpoint, const std::string& config_toml) {
  const fs::path partial = whole.parent_path() / ".writing";
  fs::remove_all(partial);
  try {
    State state;
    io::write_file_atomically(partial / state.files.emplace_back(kConfigFile), config_toml);
    for (const auto& [name, tensors] : checkpoint.parts) {
      io::write_safetensors(partial / state.files.emplace_back(name + ".safetensors"), tensors, {{"format", "pt"}});
    }
    for (const auto& [name, table] : kTables) {
      if (!(checkpoint.*table).empty())
        io::write_file_atomically(partial / state.files.emplace_back(name), checkpoint.*table);
    }
    for (const std::string& name : state.files) state.checksums.push_back(io::checksum_of_file(partial / name));
    write_state(partial, checkpoint, state);
    fs::rename(partial, whole);
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw;
  }
  io::sync_directory(whole.parent_path());
}

/// The step was saved before its validation. Its weights stand, and the log's sums are now spent.
void amend(const fs::path& whole, const Checkpoint& checkpoint) {
  State state(whole);
  if (const auto log = std::find(state.files.begin(), state.files.end(), "log.safetensors");
      log != state.files.end() && !checkpoint.owes_validation) {
    state.checksums.erase(state.checksums.begin() + (log - state.files.begin()));
    state.files.erase(log);
  }
  write_state(whole, checkpoint, state);
  std::error_code harmless;
  if (!checkpoint.owes_validation) fs::remove(whole / "log.safetensors", harmless);
}

/// Format 1 stored no names, only the settings from which its split was worked out at each start.
std::string format_1_split(const Assignments& settings) {
  const Assignment *path = find_assignment(settings, "data.path"),
                   *held_out = find_assignment(settings, "data.held_out");
  data::Names patterns;
  if (held_out != nullptr && held_out->value.is_sequence()) {
    for (const io::Object& pattern : held_out->value.elements()) patterns.push_back(pattern.as_string());
  }
  return data::Holdout::format_1_record(path != nullptr ? path->value.as_string() : "", patterns);
}

}  // namespace

StateDict Checkpoint::weights() const {
  const Assignment* uses_average = find_assignment(settings, "ema.use");
  StateDict chosen = part("model");
  if (uses_average == nullptr || uses_average->value != io::Object(false)) chosen.merge(averages());
  return nn::merge_lora(chosen);
}

const StateDict& Checkpoint::part(const std::string& name) const {
  require(parts.contains(name), source, " has no part '", name, "'");
  return parts.at(name);
}

void CheckpointWriter::save(Checkpoint checkpoint, std::string config_toml) {
  wait();
  for (auto& [part, tensors] : checkpoint.parts) {
    StateDict copies;
    for (const auto& [name, tensor] : tensors) {
      Tensor copy = snapshot_[part].find(name);
      if (!copy.defined()) snapshot_[part].set(name, copy = empty(tensor.shape(), tensor.dtype()));
      copy.copy_(tensor);
      copies.set(name, copy);
    }
    tensors = copies;
  }
  writing_ = std::async(std::launch::async, [folder = folder_, retention = retention_,
                                             checkpoint = std::move(checkpoint), config = std::move(config_toml)] {
    fs::path whole = step_folder(folder, checkpoint.step);
    fs::exists(whole) ? amend(whole, checkpoint) : write_new(whole, checkpoint, config);
    point_links(folder, checkpoint);
    prune(folder, retention, checkpoint.best_step);
    return whole;
  });
}

std::optional<fs::path> CheckpointWriter::wait() {
  return writing_.valid() ? std::optional(writing_.get()) : std::nullopt;
}

std::optional<fs::path> CheckpointWriter::poll() {
  return writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? wait()
                                                                                                     : std::nullopt;
}

Checkpoint load_checkpoint(const fs::path& folder) {
  const State state(folder);
  for (size_t i = 0; i < state.files.size(); ++i) {
    const fs::path file = folder / state.files[i];
    require<DamagedCheckpoint>(fs::is_regular_file(file), folder, " is damaged: ", state.files[i], " is missing");
    require<DamagedCheckpoint>(io::checksum_of_file(file) == state.checksums[i], folder,
                               " is damaged: ", state.files[i], " does not match its checksum");
  }
  Checkpoint checkpoint{.source = folder,
                        .recipe = state.recipe,
                        .settings = read_toml(folder / kConfigFile),
                        .step = state.step,
                        .best_step = state.best_step,
                        .owes_validation = state.owes_validation,
                        .failed_validation = state.failed_validation,
                        .best_basis = state.best_basis};
  if (state.best_step > 0) checkpoint.best_loss = state.best_loss;
  for (const fs::path name : state.files) {
    if (name.extension() == ".safetensors") checkpoint.parts[name.stem()] = io::read_safetensors(folder / name).tensors;
    for (const auto& [file, table] : kTables) {
      if (name == file) checkpoint.*table = io::MappedFile(folder / name).bytes();
    }
  }
  if (state.format == 1) checkpoint.split = format_1_split(checkpoint.settings);
  return checkpoint;
}

std::vector<fs::path> locate_checkpoints(const fs::path& path, Prefer prefer) {
  require(fs::exists(path), path, " does not exist: expected a run folder, a checkpoint folder or a checkpoint file");
  if (!fs::is_directory(path)) {
    const fs::path folder = fs::absolute(path).parent_path();
    return {path.filename() == "model.safetensors" && fs::exists(folder / kStateFile) ? folder : path};
  }
  if (fs::exists(path / kStateFile)) return {path};

  const fs::path folder = fs::is_directory(path / "checkpoints") ? path / "checkpoints" : path;
  std::vector<fs::path> found;
  for (int64_t step : saved_steps(folder)) found.push_back(step_folder(folder, step));
  fs::path best = folder / "model_best.pth.tar";
  for (const fs::path& candidate : found) {
    try {
      best = step_folder(folder, State(candidate).best_step);
      break;
    } catch (const DamagedCheckpoint&) {  // an older one may still know
    }
  }
  for (const char* name : {"checkpoint.pth.tar", "model_best.pth.tar"}) {
    if (fs::exists(folder / name)) found.push_back(folder / name);
  }
  if (prefer == Prefer::best)
    std::stable_partition(found.begin(), found.end(), [&](const fs::path& candidate) { return candidate == best; });
  return found;
}

void require_outside_checkpoints(const fs::path& path) {
  for (fs::path above = fs::weakly_canonical(fs::absolute(path)); above.has_relative_path();
       above = above.parent_path()) {
    const bool has_the_name = above.parent_path().filename() == "checkpoints" &&
                              above.filename().native().starts_with(kStepPrefix) && !above.has_extension();
    std::error_code unreadable;
    require(!has_the_name &&
                !(fs::exists(above / kStateFile, unreadable) && fs::exists(above / "model.safetensors", unreadable)),
            "cannot write ", path, ": ", above, " is a checkpoint. Write elsewhere");
  }
}

void rewind_to(const Checkpoint& checkpoint) {
  const fs::path folder = checkpoint.source.parent_path();
  for (int64_t later : saved_steps(folder)) {
    if (later <= checkpoint.step) break;
    set_aside(step_folder(folder, later), "damaged-");
  }
  if (fs::is_directory(checkpoint.source)) point_links(folder, checkpoint);
}

}  // namespace kinema::trainers
