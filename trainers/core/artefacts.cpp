#include "trainers/core/artefacts.h"

#include "data/media.h"
#include "data/tensorboard.h"
#include "data/video.h"
#include "engine/io/file.h"
#include "engine/io/npy.h"

namespace kinema::trainers {

namespace fs = std::filesystem;

fs::path Artefacts::write(const SampleRequest& request, const std::vector<fs::path>& files) const {
  if (request.events != nullptr && !sheet_tag.empty()) request.events->image(sheet_tag, sheet(), request.step);
  if (request.events != nullptr && !video_tag.empty()) request.events->video(video_tag, video(), request.step, fps);
  for (const fs::path& file : files) {
    const std::string type = data::extension_of(file);
    if (type == ".npy") {
      io::write_npy(file, array);
    } else if (type == ".png") {
      data::write_png(file, sheet());
    } else if (type == ".mp4" || type == ".gif") {
      data::write_video(file, video(), fps);
    } else {
      others.at(type)(file);
    }
  }
  return files.back();
}

std::vector<fs::path> sample_files(const SampleRequest& request, const FileTypes& types, const std::string& stem,
                                   const FileTypes& usual) {
  if (request.events == nullptr && names_a_file(request.out, types)) return {request.out};
  std::vector<fs::path> files;
  for (const std::string& type : usual)
    io::expect_output(files.emplace_back(concat(request.events != nullptr ? request.out : request.out / stem, type)));
  return files;
}

}  // namespace kinema::trainers
