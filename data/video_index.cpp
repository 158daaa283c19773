#include "data/video_index.h"

#include <sys/stat.h>

#include <algorithm>
#include <mutex>

#include "engine/io/checksum.h"
#include "engine/io/file.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using Record = VideoIndex::Record;

/// Joins what `of_file` says of a file, or of each picture in a folder of frames.
template <class OfFile>
std::string summarise(const fs::path& path, const OfFile& of_file) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return of_file(path);
  std::map<std::string, std::string> pictures;
  for (const fs::path& file : fs::directory_iterator(path, ignored)) {
    if (is_image_file(file) && !file.filename().native().starts_with('.')) pictures[file.filename()] = of_file(file);
  }
  std::string listing;
  for (const auto& [name, summary] : pictures) listing += concat(name, '/', summary);
  return io::digest(listing);
}

std::string stamp_of(const fs::path& path) {
  return summarise(path, [](const fs::path& file) {
    struct stat status {};
    std::string stamp;
    if (::stat(file.c_str(), &status) != 0) return stamp;
    for (const int64_t part : {status.st_size, static_cast<int64_t>(status.st_ino), status.st_mtim.tv_sec,
                               status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec})
      io::put<int64_t>(stamp, part);
    return stamp;
  });
}

/// The extension counts, since it can decide how the bytes are read.
std::string digest_of(const fs::path& path) {
  return summarise(path, [](const fs::path& file) { return io::digest_of_file(file) + extension_of(file); });
}

class KnownVideo : public Video {
 public:
  KnownVideo(const fs::path& path, const Record& record) : layout_(record.layout), stamp_(record.stamp) {
    name = path;
    frames = record.frames;
    height = record.height;
    width = record.width;
    compressed = true;
    digest = record.digest;
  }

  void read(int64_t first, int64_t count, const Sink& sink) const override {
    require_unchanged();
    (layout_.empty() ? open_video(name) : reopen_with_ffmpeg(*this, layout_))->read(first, count, sink);
  }

  void require_unchanged() const override {
    const std::string stamp = stamp_of(name);
    const std::scoped_lock lock(mutex_);
    require(stamp == stamp_ || digest_of(name) == digest, name, " has changed since it was opened");
    stamp_ = stamp;
  }

 private:
  std::string layout_;
  mutable std::mutex mutex_;
  mutable std::string stamp_;
};

/// Fills in the record of a compressed video. An array opens at once, and needs none.
std::shared_ptr<const Video> open_and_record(const fs::path& path, Record& record) {
  std::string stamp = stamp_of(path);
  auto video = open_video(path);
  if (!video->compressed) return video;
  record = {std::move(stamp), digest_of(path), video->layout(), video->frames, video->height, video->width};
  return std::make_shared<KnownVideo>(path, record);
}

}  // namespace

std::shared_ptr<const Video> open_with_digest(const fs::path& path) {
  Record record;
  return open_and_record(path, record);
}

VideoIndex::VideoIndex(fs::path root, const VideoOptions& options)
    : root_(std::move(root)),
      cache_(options.disk_cache),
      options_(options),
      key_(concat("index 1, ", decoder_version(), ", of ", fs::weakly_canonical(root_))) {
  load();
}

Videos VideoIndex::open(const std::vector<std::string>& names, const OnFailure& on_unreadable) {
  Videos videos(names.size());
  std::vector<size_t> unknown;
  const auto look_up = [&] {
    unknown.clear();
    for (size_t i = 0; i < names.size(); ++i) {
      const fs::path path = root_ / names[i];
      if (const auto found = records_.find(names[i]); found != records_.end() && found->second.stamp == stamp_of(path))
        videos[i] = std::make_shared<KnownVideo>(path, found->second);
      if (!videos[i]) unknown.push_back(i);
    }
  };
  look_up();
  if (unknown.empty()) return videos;

  const io::Descriptor reserved = cache_.reserve(key_, [&] {
    if (options_.on_note) options_.on_note(concat("waiting for another process that is opening the videos in ", root_));
  });
  load();
  look_up();
  std::vector<Record> found(unknown.size());
  std::vector<std::string> reasons(names.size());
  const auto open_one = [&](int64_t task) {
    const size_t i = unknown[task];
    try {
      videos[i] = open_and_record(root_ / names[i], found[task]);
    } catch (const InputError& error) {
      if (!on_unreadable) throw;
      reasons[i] = error.what();
    }
  };
  run_tasks(std::ssize(unknown), open_one, "opened {} videos", options_.on_progress);

  bool has_news = false;
  for (size_t task = 0; task < unknown.size(); ++task) {
    if (found[task].digest.empty()) continue;
    records_[names[unknown[task]]] = std::move(found[task]);
    has_news = true;
  }
  if (has_news) save();
  for (const size_t i : unknown) {
    if (!videos[i]) on_unreadable(root_ / names[i], reasons[i]);
  }
  std::erase(videos, nullptr);
  return videos;
}

void VideoIndex::load() {
  const std::string bytes = cache_.load(key_).value_or("");
  for (io::Unpacker rest(bytes); !rest.empty();) {
    Record& record = records_[std::string(rest.text())];
    for (std::string* text : {&record.stamp, &record.digest, &record.layout}) *text = rest.text();
    for (int64_t* size : {&record.frames, &record.height, &record.width}) *size = rest.take<int64_t>();
  }
}

void VideoIndex::save() {
  std::string bytes;
  for (const auto& [name, record] : records_) {
    if (std::error_code gone; !fs::exists(root_ / name, gone)) continue;
    for (const std::string* text : {&name, &record.stamp, &record.digest, &record.layout}) io::put_text(bytes, *text);
    for (const int64_t size : {record.frames, record.height, record.width}) io::put<int64_t>(bytes, size);
  }
  cache_.store(key_, std::as_bytes(std::span(bytes)));
}

}  // namespace kinema::data
