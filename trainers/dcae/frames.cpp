#include "trainers/dcae/frames.h"

#include "data/frame_dataset.h"
#include "data/generated_clips.h"
#include "trainers/core/latent_files.h"
#include "trainers/core/log.h"
#include "trainers/core/run_folder.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using data::Split;

bool is_list(const fs::path& path) { return data::extension_of(path) == ".json"; }

data::VideoListOptions::Type type_named(const std::string& name) {
  constexpr std::string_view kNames[] = {"UCFDataset", "BairDataset", "DMLabDataset", "MinecraftDataset"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  require(found != std::end(kNames), "a data set's type must be UCFDataset, BairDataset, DMLabDataset or ",
          "MinecraftDataset, got '", name, "'");
  return static_cast<data::VideoListOptions::Type>(found - kNames);
}

}  // namespace

FrameSource::FrameSource(Recipe& recipe)
    : loop_(recipe.loop),
      folder_options_{
          .on_unreadable = data::skip_a_few(note_from_anywhere), .holdout = &recipe.holdout, .on_note = note_once} {
  Settings& s = recipe.settings;
  s.add("data.path", train_.path, "a folder of videos or images, a video, or one of FAR's JSON lists");
  s.add("data.generate", generate_, "without a path, make up clips of moving shapes");
  s.add("data.held_out", folder_options_.held_out,
        "the test videos of a folder, as names or globs; none: its test/ or val/, or a tenth");
  s.add("data.augment", folder_options_.augment,
        "crop a folder's clips at random and mirror them; auto: as its layout's authors do");
  s.add("data.cache_gib", cache_gib_, "memory for the decoded frames of each split").at_least(0).below(1e6);
  s.add("test_data.path", test_.path, "the list to validate on, where data.path is a list");
  for (const auto& [name, own] : {std::pair("data.", &train_), {"test_data.", &test_}}) {
    const bool inherits = own == &test_;
    const char* unset = inherits ? "; 0: as in data" : "";
    const double least = inherits ? 0 : 1;
    s.add(concat(name, "n_frames"), own->n_frames, concat("the frames of a clip", unset)).at_least(least).below(65536);
    s.add(concat(name, "frame_interval"), own->frame_interval, concat("the step between a clip's frames", unset))
        .at_least(least)
        .below(65536);
    s.add(concat(name, "resolution"), own->resolution,
          concat("the height of a frame, for a folder or UCFDataset", unset))
        .at_least(least)
        .below(16384);
    s.add(concat(name, "width"), own->width,
          inherits ? "the width of a frame; 0: as in data, or else its height" : "the width of a frame; 0: its height")
        .at_least(0)
        .below(16384);
    s.add(concat(name, "type"), own->type,
          inherits ? "the list's loader; none: as in data"
                   : "the list's loader: UCFDataset, BairDataset, DMLabDataset or MinecraftDataset");
    s.add(concat(name, "split"), own->split, "the list's split; if it is training, starts and crops are random");
    s.add(concat(name, "num_sample"), own->num_sample, "how many of the list's entries to keep; 0: all").at_least(0);
    s.add(concat(name, "use_flip"), own->use_flip, "mirror half of UCFDataset's clips");
    s.add_choice(concat(name, "evaluation_type"), own->evaluation, {"all", "MCVD", "Latte"},
                 "outside training, UCFDataset takes every entry, every tenth, or as many of each label");
  }
}

FrameSource::Table FrameSource::table(Split split) const {
  if (split == Split::train) return train_;
  Table own = test_;
  if (own.type.empty()) own.type = train_.type;
  for (const auto field : {&Table::n_frames, &Table::frame_interval, &Table::resolution, &Table::width}) {
    if (own.*field == 0) own.*field = train_.*field;
  }
  if (split == Split::all) {
    own.path = train_.path;
    own.num_sample = 0;
    own.evaluation = data::VideoListOptions::Evaluation::all;
  }
  return own;
}

void FrameSource::prepare(const fs::path& folder) {
  folder_ = folder;
  for (const Split split : {Split::train, Split::test}) type_named(table(split).type);
}

fs::path FrameSource::path() {
  if (!train_.path.empty()) return train_.path;
  require(generate_, "no data was given. Pass --data PATH: a folder of videos or images, or a JSON list");
  if (!splits_.empty()) return folder_ / "data";
  const int64_t frames = 16 + train_.n_frames * train_.frame_interval;
  return generate_data(folder_, [&](const fs::path& own) {
    data::write_generated_clips(own, {.resolution = train_.resolution, .n_frames = frames});
  });
}

std::shared_ptr<data::Dataset> FrameSource::open_list(Split split) const {
  const Table t = table(split);
  require(!t.path.empty(), "data.path is a list, so held-out clips need a list of their own. Set test_data.path; ",
          "or, to train without them, eval.every=0 and sample.every=0");
  require(folder_options_.held_out.empty() || split == Split::all, "data.held_out applies to a folder, not to ",
          t.path);
  if (split == Split::train && folder_options_.augment.has_value())
    note("warning: data.augment applies to a folder, not to a list; see data.split and data.use_flip");
  auto list = data::open_video_list({t.path, type_named(t.type), t.split == "training", t.n_frames, t.frame_interval,
                                     t.resolution, t.use_flip, t.num_sample, t.evaluation, t.width,
                                     static_cast<int64_t>(cache_gib_ * 0x1p30), loop_.disk_cache(),
                                     data::skip_a_few(note_from_anywhere), note, gives_latents(split)});
  // One bad video is over 1% of a short list. That should end a run at its start, not at its first validation.
  for (int64_t index = 0; split == Split::test && index < std::min<int64_t>(list->size(), 100); ++index) {
    data::ItemRandom random;
    list->get(index, random);
  }
  return list;
}

std::shared_ptr<data::Dataset> FrameSource::open_folder(Split split) {
  const Table t = table(split);
  if (t.num_sample != 0 || t.use_flip || t.evaluation != data::VideoListOptions::Evaluation::all)
    note("warning: num_sample, use_flip and evaluation_type apply to lists, not to a folder; see data.augment");
  data::VideoOptions options = folder_options_;
  options.path = path();
  options.resolution = t.resolution;
  options.width = t.width;
  options.disk_cache = loop_.disk_cache();
  options.on_progress = progress_bar(1);
  options.n_frames = t.n_frames;
  options.frame_interval = t.frame_interval;
  options.test_clip_stride = t.n_frames == 1 ? 1 : t.n_frames * t.frame_interval;
  options.test_span = (table(Split::test).n_frames - 1) * table(Split::test).frame_interval + 1;
  options.cache_bytes = static_cast<int64_t>(cache_gib_ * 0x1p30);
  if (split != Split::train && split != Split::all && !test_.path.empty())
    note(concat("warning: ", options.path, " has test videos of its own, so test_data.path is not used"));
  return data::open_frame_dataset(options, split);
}

std::shared_ptr<const data::Dataset> FrameSource::open(Split split) {
  if (generated && generate_ && train_.path.empty()) {
    require(width() == resolution(), "the generated world is square, and data.width is ", width());
    return generated(split, table(split).resolution, n_frames(split));
  }
  require(!gives_latents(split) || is_list(train_.path), "data.use_latent needs a JSON list as data.path");
  if (!splits_.contains(split)) splits_.emplace(split, is_list(train_.path) ? open_list(split) : open_folder(split));
  return splits_.at(split);
}

bool FrameSource::resizes() const {
  return !is_list(train_.path) || type_named(train_.type) == data::VideoListOptions::Type::ucf101;
}

void FrameSource::allow_latents(Settings& s) {
  s.add("data.use_latent", use_latent_, "the list's entries name stored latents, as latent_path");
  s.add("test_data.use_latent", test_use_latent_, "the same for the list to validate on; auto: as in data");
}

bool FrameSource::gives_latents(Split split) const {
  return split == Split::train ? use_latent_ : test_use_latent_.value_or(use_latent_);
}

bool FrameSource::crops_at_random() const {
  return is_list(train_.path) ? resizes() : !train_.path.empty() && folder_options_.augment.value_or(true);
}

std::vector<fs::path> FrameSource::files() const {
  return is_list(train_.path) ? data::listed_videos(train_.path) : videos_at(train_.path);
}

}  // namespace kinema::trainers
