// FAR's YAML option files, and the command line of its training scripts.
#pragma once

#include <map>

#include "trainers/core/settings.h"

namespace kinema::trainers {

/// The options that are not null, by their dotted paths. Each is taken once.
class OptionFile {
 public:
  explicit OptionFile(std::filesystem::path file);

  std::optional<io::Object> take(const std::string& option);
  io::Object require_option(const std::string& option);
  /// However it is spelled, as for any setting.
  int64_t count(const std::string& option, const io::Object& value) const;
  void expect(const std::string& option, const char* only);
  /// A file that an option names.
  std::filesystem::path locate(const io::Object& named) const;

  void set(const std::string& key, const io::Object& value, const std::string& option);
  void copy(const std::string& option, const std::string& key);
  /// Those that begin with `prefix` keep the rest of their names.
  void copy_all(const std::string& prefix, const std::string& table);
  /// An option that is left over is an error if it is nearly a known one, or may shape the model.
  void leave_out(const std::string& option) const;

  const std::filesystem::path path;
  std::map<std::string, io::Object> left;
  Assignments settings;

 private:
  std::string origin(const std::string& option) const;
  void flatten(const io::Object& table, const std::string& prefix);

  std::map<std::string, int64_t> lines_;
  std::vector<std::string> known_;
};

/// The settings of a file whose trainer has taken its own options. The autoencoder's keys go to `vae_table`.
Assignments read_common_far_options(OptionFile& file, const char* pipeline, const std::string& vae_table);

/// The autoencoder's, with the keys of the model file that it names. An option that has no effect is reported.
Assignments read_far_options(const std::filesystem::path& file);

/// Turns `-opt FILE` and its two companions into `train FILE --out experiments/NAME --resume`, starting from the
/// authors' checkpoint that their script would resume. Of other command lines, only path.pretrain_network is added.
std::vector<std::string> translate_far_command_line(std::vector<std::string> words);

/// Our key for one of FAR's that is copied as it is, such as models.disc_weight; otherwise empty.
std::string key_for_far_option(std::string_view option);
/// schedule.shape, for their lr_scheduler.
const char* shape_of_far_schedule(const io::Object& name);
/// What their code does unless an option says otherwise, where our defaults differ.
Assignments far_defaults();

}  // namespace kinema::trainers
