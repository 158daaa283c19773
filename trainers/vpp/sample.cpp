// What `sample` shows: for a few recorded moments, each camera and the plan beside what the operator did.
#include <fmt/format.h>

#include <cmath>

#include "data/media.h"
#include "data/tsv.h"
#include "engine/core/random.h"
#include "engine/io/file.h"
#include "engine/ops/ops.h"
#include "trainers/core/artefacts.h"
#include "trainers/core/log.h"
#include "trainers/core/loop.h"
#include "trainers/vpp/config.h"
#include "trainers/vpp/recipe.h"
#include "trainers/vpp/windows.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSide = 112;  ///< of each panel

/// One dimension of the actions against time, from -1.2 to 1.2: recorded in grey, planned in red.
Tensor graph(const Tensor& recorded, const Tensor& planned) {
  const Tensor panel = full({kSide, kSide, 3}, 255, DType::u8);
  const auto draw = [&](const std::vector<float>& values, const std::vector<uint8_t>& colour, double half_width) {
    const auto row_at = [&](int64_t column) {
      const double time = static_cast<double>(std::min(column, kSide - 1) * (std::ssize(values) - 1)) / (kSide - 1);
      const double value = std::lerp(values[std::lround(std::floor(time))], values[std::lround(std::ceil(time))],
                                     time - std::floor(time));
      return std::clamp(0.5 - value / 2.4, 0.0, 1.0) * (kSide - 1);
    };
    for (int64_t column = 0; column < kSide; ++column) {
      const double here = row_at(column), next = row_at(column + 1);
      for (int64_t row = 0; row < kSide; ++row) {
        if (const auto y = static_cast<double>(row);
            y >= std::min(here, next) - half_width && y <= std::max(here, next) + half_width)
          std::copy(colour.begin(), colour.end(), panel.data<uint8_t>() + (row * kSide + column) * 3);
      }
    }
  };
  draw({0}, {225, 225, 225}, 0.5);
  draw(recorded.to_vector<float>(), {150, 150, 150}, 2.5);
  draw(planned.to_vector<float>(), {215, 30, 30}, 1);
  return panel;
}

/// A normalised image as a panel.
Tensor photograph(const Tensor& image, const data::ImageTransform& transform) {
  const Tensor colours = resize_bilinear(image, kSide, kSide).movedim(0, -1) * from_vector(transform.deviation) +
                         from_vector(transform.mean);
  return (clamp(colours, 0, 1) * 255 + 0.5).to(DType::u8).contiguous();
}

}  // namespace

fs::path VppRecipe::sample(const SampleRequest& request) {
  const std::vector<fs::path> files = sample_files(
      request, {".png", ".npy"}, "actions", request.events != nullptr ? FileTypes{".png"} : FileTypes{".npy", ".png"});
  const auto shown = windows(request.split);
  const int64_t count = std::min(config->sample_count, shown->size());

  std::vector<Tensor> rows, plans;
  std::vector<double> seconds;
  std::string table = data::tsv_row({"frame", "instruction"});
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = i * shown->size() / count, frame = shown->split().window(index).frame;
    const Tensor images = shown->split().images(frame), recorded = shown->split().actions(frame);
    StateDict seen = embed(shown->instruction(index));
    const double began = seconds_now();
    seen.set("images", images.unsqueeze(0).to(model().device()));
    if (config->planner.state_dim > 0) seen.set("state", shown->split().state(frame).unsqueeze(0).to(model().device()));
    const Tensor planned = plan_for_control(seen)[0].to(Device::cpu());
    seconds.push_back(seconds_now() - began);

    std::vector<Tensor> panels;
    for (int64_t c = 0; c < images.size(0); ++c) panels.push_back(photograph(images[c], config->calvin.transform));
    const Tensor pair = stack({recorded, planned}, 0), scaled = actions_(pair.to(model().device())).to(Device::cpu());
    for (int64_t d = 0; d < recorded.size(1); ++d)
      panels.push_back(graph(scaled[0].select(1, d), scaled[1].select(1, d)));
    rows.push_back(stack(panels, 0));
    plans.push_back(pair);
    table += data::tsv_row({concat(frame), shown->instruction(index)});
  }
  std::sort(seconds.begin(), seconds.end());
  note(fmt::format("latency: {:.1f} ms from images to a plan, which lasts {} actions (median of {})",
                   1e3 * seconds[(count - 1) / 2], multistep(), count));

  if (files.size() > 1) io::write_file_atomically(request.out / "instructions.tsv", table);
  const Artefacts made{
      .sheet = [&] { return data::tile_frames(stack(rows, 0)); }, .sheet_tag = "actions", .array = stack(plans, 0)};
  return made.write(request, files);
}

}  // namespace kinema::trainers
