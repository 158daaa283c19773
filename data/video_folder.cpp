#include "data/video_folder.h"

#include <algorithm>
#include <set>

#include "data/motion/text_file.h"
#include "data/own_outputs.h"
#include "data/scan.h"
#include "data/video_index.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;

/// The nearest folder above a video that is no split's, unless a class has that name; empty if there is none.
std::string class_of(const fs::path& video, const Names& known = {}) {
  const std::string folder = video.parent_path().filename();
  const bool is_class = !split_in_name(folder + '/') || std::ranges::count(known, folder) > 0;
  return is_class ? folder : class_of(video.parent_path());
}

/// `known`, and then the videos' other classes by name. None if any video has no class.
Names classes_of(const Names& videos, Names known = {}) {
  std::set<std::string> found;
  for (const std::string& video : videos) found.insert(class_of(video, known));
  if (found.contains("")) return {};
  for (const std::string& name : known) found.erase(name);
  known.insert(known.end(), found.begin(), found.end());
  return known;
}

Names videos_in(const Partition& partition) {
  Names videos = partition.held_out();
  videos.insert(videos.end(), partition.train.begin(), partition.train.end());
  return videos;
}

Names known_names(const VideoOptions& options) {
  return options.holdout != nullptr ? options.holdout->known_names() : Names();
}

int64_t test_span(const VideoOptions& options) { return options.test_span > 0 ? options.test_span : options.span(); }

/// The last tenth of the frames, and at least one clip, is held out.
Partition cut_in_two(const Video& video, const std::string& name, const VideoOptions& options) {
  const int64_t frames = video.frames, span = test_span(options);
  require(frames / 2 >= span, video.name, " has ", frames,
          " frames, too few for a training clip and a held-out clip of ", span, " each; lower n_frames or add videos");
  return {.train = {name}, .test = {name}, .cut = frames - std::max(span, frames / 10)};
}

/// Of an item that a search has found.
bool is_of_frames(const std::string& name) { return !is_image_file(name) && !is_video_file(name); }

/// A folder of frames may itself be a split's.
Partition own_split(Names names) {
  for (std::string& name : names) name += is_of_frames(name) ? "/" : "";
  Partition partition = split_by_folders(names);
  for (Names* split : {&partition.train, &partition.validation, &partition.test}) {
    for (std::string& name : *split) name.resize(name.find_last_not_of('/') + 1);
  }
  return partition;
}

/// A video that cannot be opened is not among them. It is for its split to report that.
std::set<std::string> those_of_at_least(int64_t frames, const Names& names, VideoIndex& index) {
  std::set<std::string> found;
  for (const auto& video : index.open(names, [](const fs::path&, std::string_view) {})) {
    if (video->frames >= frames) found.insert(fs::path(video->name).lexically_relative(index.root()));
  }
  return found;
}

/// Among files of video, numbered pictures that give no clip are thumbnails or photos.
void drop_stray_pictures(Names& names, VideoIndex& index, const VideoOptions& options) {
  Names folders;
  std::ranges::copy_if(names, std::back_inserter(folders), is_of_frames);
  if (folders.empty() || folders.size() == names.size()) return;
  std::set<std::string> kept = those_of_at_least(options.span(), folders, index);
  for (const std::string& name : known_names(options)) kept.insert(name);
  std::erase_if(names, [&](const std::string& name) {
    const bool is_stray = is_of_frames(name) && !kept.contains(name);
    if (is_stray && options.on_note)
      options.on_note(
          concat("passed over ", index.root() / name, ": its pictures are too few for a clip, or have gaps"));
    return is_stray;
  });
}

bool has_train_and_test(const fs::path& root) {
  return fs::is_directory(root / "train") && fs::is_directory(root / "test");
}

/// The files that were videos then, each under every name that it had, in the first folder that led to it.
void list_as_format_1(const fs::path& root, const fs::path& folder, bool takes_images, std::set<fs::path>& visited,
                      Names& names) {
  constexpr std::string_view kKinds = ".avi.flv.gif.m4v.mkv.mov.mp4.mpeg.mpg.npy.ogv.ts.webm.wmv.y4m.";
  if (!visited.insert(fs::canonical(folder)).second || (folder != root && is_run_folder(folder))) return;
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    if (path.filename().native().starts_with('.')) continue;
    if (fs::is_directory(path)) {
      list_as_format_1(root, path, takes_images, visited, names);
    } else if ((path.has_extension() && kKinds.find(extension_of(path) + '.') != kKinds.npos) ||
               (takes_images && is_image_file(path))) {
      names.push_back(path.lexically_relative(root));
    }
  }
}

/// Only train/ with test/ was a split. Otherwise a tenth was held out, of the videos that are long enough.
Partition format_1_split(const fs::path& root, Items items, bool takes_images) {
  if (items.own.cut > 0) return items.own;
  if (std::set<fs::path> visited; root == items.source) {
    items.names.clear();
    list_as_format_1(root, root, takes_images, visited, items.names);
  }
  Partition partition{items.names};
  Names held_out;
  if (has_train_and_test(root)) {
    std::erase_if(partition.train, [](const std::string& name) { return !name.starts_with("train/"); });
    std::ranges::copy_if(items.names, std::back_inserter(held_out),
                         [](auto& name) { return name.starts_with("test/"); });
  } else if (items.patterns.empty()) {
    std::multimap<uint32_t, std::string> ranked;
    for (const std::string& name : items.names) ranked.emplace(holdout_rank(Items::without_extension(name)), name);
    for (const auto& [rank, name] : ranked) {
      if (held_out.size() < std::max<size_t>((ranked.size() + 5) / 10, 1) && items.is_long_enough(name))
        held_out.push_back(name);
    }
  }
  for (const NameIndex find(items.names); const std::string& pattern : items.patterns)
    std::ranges::copy(find(pattern), std::back_inserter(held_out));
  const std::set<fs::path> sorted(held_out.begin(), held_out.end());
  partition.hold_out({sorted.begin(), sorted.end()});

  std::set<std::string> folders;
  for (const fs::path name : videos_in(partition))
    folders.insert(std::distance(name.begin(), name.end()) > (has_train_and_test(root) ? 2 : 1)
                       ? name.parent_path().filename()
                       : "");
  if (!folders.contains("")) partition.classes.assign(folders.begin(), folders.end());
  return partition;
}

/// Other data is scored as it is, but with the labels of the run.
Partition settled(const Items& items, const VideoOptions& options, Split split) {
  Holdout fresh;
  fresh.options.trains = split == Split::train;
  if (split != Split::all) return (options.holdout != nullptr ? *options.holdout : fresh).settle(items);
  Partition partition = options.holdout != nullptr ? options.holdout->of_other_data(items) : items.own;
  if (options.holdout != nullptr && !options.holdout->known_classes().empty())
    partition.classes = options.holdout->known_classes();
  return partition;
}

void add_files(ClipSource& source, VideoIndex& index, const Partition& partition, const VideoOptions& options,
               Split split) {
  const Names& names = partition.of(split);
  source.video_count = std::ssize(partition.train) + std::ssize(partition.held_out());
  const auto report = [&](const fs::path& file, std::string_view reason) {
    options.on_unreadable(file, reason, source.video_count);
  };
  const Names& classes = source.class_names =
      partition.classes.empty() ? Names() : classes_of(names, partition.classes);
  for (const auto& video : options.on_unreadable ? index.open(names, report) : index.open(names)) {
    const fs::path name = fs::path(video->name).lexically_relative(index.root());
    Footage& footage = source.footage.emplace_back(
        Footage{video, 0, video->frames, std::ranges::find(classes, class_of(name, classes)) - classes.begin()});
    if (partition.cut == 0 || partition.test != Names{name}) continue;
    require(partition.cut < video->frames, video->name, " has ", video->frames,
            " frames, and this run holds out those from ", partition.cut,
            ". Restore it, or set accept.data=true to split it again");
    footage.first = split == Split::train ? 0 : partition.cut;
    footage.frames = split == Split::train ? partition.cut : video->frames - partition.cut;
    source.note = concat("held out: frames ", partition.cut, " to ", video->frames - 1);
  }
}

std::string describe_held_out(const Names& names) {
  constexpr size_t kNamed = 8;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kNamed); ++i) text += concat(i == 0 ? "held out: " : ", ", names[i]);
  return names.size() > kNamed ? concat(text, " and ", names.size() - kNamed, " more") : text;
}

void warn_of_classes(ClipSource& source, const fs::path& root, const Partition& partition, Split split) {
  const Names &all = partition.classes, own = classes_of(partition.of(split));
  if (all.empty() && !own.empty())
    source.warnings.push_back(concat(root, " has no classes, because not all of its videos are in a class's folder"));
  if (const auto [shifted, missing] = std::ranges::mismatch(own, all); shifted != own.end() && missing != all.end())
    source.warnings.push_back(
        concat("the class ", *missing, " is missing from ", root / (split == Split::train ? "train" : "test"),
               "; classes are numbered over all splits, so labels differ from the authors' code"));
}

}  // namespace

std::vector<fs::path> find_videos(const fs::path& source, Pictures pictures,
                                  const std::function<void(const std::string&)>& on_note, const Names& known) {
  const bool takes_images = pictures != Pictures::frames;
  const auto wanted = [&](const fs::path& file) {
    return is_video_file(file) || (takes_images && is_image_file(file));
  };
  std::vector<fs::path> found = find_files(
      source,
      {.wanted = wanted,
       .on_note = on_note,
       .is_one_item = [&](const fs::path& folder) { return pictures != Pictures::images && is_frame_folder(folder); },
       .known = known});
  require(!found.empty(), source, " holds no videos: expected files such as .mp4, .avi, .webm",
          takes_images ? ", .png, .jpg" : "",
          " or .npy, or folders of numbered frames, in it or below it (for HDF5, give the file itself)");
  return found;
}

ClipSource video_files(const VideoOptions& options, Split split) {
  const Pictures pictures = !options.takes_images   ? Pictures::frames
                            : options.n_frames == 1 ? Pictures::images
                                                    : Pictures::either;
  const std::vector<fs::path> files = find_videos(options.path, pictures, options.on_note, known_names(options));
  const bool is_one_video = files[0] == options.path;
  const fs::path whole = (fs::absolute(options.path) / "").lexically_normal().parent_path();
  const fs::path root = !is_one_video             ? options.path
                        : fs::is_directory(whole) ? whole.parent_path()
                                                  : fs::absolute(options.path).parent_path();
  Items items{.source = options.path, .patterns = options.held_out};
  for (const fs::path& file : files)
    items.names.push_back(is_one_video ? whole.filename() : file.lexically_relative(root));
  VideoIndex index(root, options);
  drop_stray_pictures(items.names, index, options);
  const bool is_lone = items.names.size() == 1 && items.patterns.empty();
  items.own = is_lone && split != Split::all ? cut_in_two(*index.open(items.names)[0], items.names[0], options)
                                             : own_split(items.names);
  if (!is_lone) items.own.classes = classes_of(videos_in(items.own));
  items.recording_of = [](const std::string& name) {
    return is_of_frames(name) ? name : Items::without_extension(name);
  };
  std::optional<std::set<std::string>> long_enough;
  items.is_long_enough = [&](const std::string& name) {
    if (!long_enough) long_enough = those_of_at_least(test_span(options), items.names, index);
    return long_enough->contains(name);
  };
  items.format_1_split = [&] { return format_1_split(root, items, options.takes_images); };
  const Partition partition = settled(items, options, split);

  const bool has_folders = !is_lone && !items.own.held_out().empty(), is_siblings = has_train_and_test(root);
  ClipSource source{.layout = is_lone       ? "one video"
                              : has_folders ? "a folder for each split"
                                            : "folder of videos",
                    .augments = !is_siblings};
  if (is_siblings) warn_of_classes(source, root, partition, split);
  if (!has_folders || !items.patterns.empty()) source.note = describe_held_out(partition.held_out());
  if (const size_t used = videos_in(partition).size(); used < items.names.size() && options.on_note)
    options.on_note(concat(items.names.size() - used, " of the videos in ", root, " are in none of this run's splits"));
  add_files(source, index, partition, options, split);
  return source;
}

ClipSource ucf101(const fs::path& videos, const fs::path& lists, const VideoOptions& options, Split split) {
  std::set<std::string> classes;
  for (const fs::path& folder : fs::directory_iterator(videos)) {
    if (fs::is_directory(folder) && !folder.filename().native().starts_with('.')) classes.insert(folder.filename());
  }
  ClipSource source{.layout = "UCF-101", .augments = true};
  const auto read = [&](const fs::path& list, bool is_wanted) {
    if (!is_wanted && !fs::exists(list)) return Names();
    std::set<fs::path> listed;
    for (TextFile lines(list); const auto line = lines.line();) {
      const fs::path name = with_forward_slashes(line->substr(0, line->find_first_of(" \t")));
      lines.require(classes.contains(name.parent_path()), name, " is not in a class's folder under ", videos);
      listed.insert(name);
    }
    require(!listed.empty(), list, ": it lists no videos: expected one Class/name.avi a line");
    const size_t missing = std::erase_if(listed, [&](const fs::path& name) { return !fs::exists(videos / name); });
    if (missing > 0 && is_wanted)
      source.warnings.push_back(concat(missing, " of the videos in ", list, " are missing"));
    for (const fs::path& name : listed) io::expect_input(videos / name);
    return Names(listed.begin(), listed.end());
  };
  Items items{.source = videos,
              .own = {.train = read(lists / "trainlist01.txt", split == Split::train),
                      .test = read(lists / "testlist01.txt", split != Split::train),
                      .classes = {classes.begin(), classes.end()}},
              .may_hold_out = [](const std::string&) { return false; }};
  const Names listed = videos_in(items.own);
  const std::set<fs::path> sorted(listed.begin(), listed.end());
  items.names.assign(sorted.begin(), sorted.end());
  if (split == Split::all) items.own.train.clear();
  VideoIndex index(videos, options);
  add_files(source, index, settled(items, options, split), options, split);
  return source;
}

}  // namespace kinema::data
