#include "data/generated_world.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kinema::data {
namespace {

using Colour = std::array<float, 3>;
constexpr Colour kInks[] = {{0.92F, 0.31F, 0.27F}, {0.98F, 0.78F, 0.24F}, {0.35F, 0.65F, 0.96F}};
constexpr Colour kGround{0.09F, 0.11F, 0.19F};
constexpr int64_t kMoves[kWorldActions][2] = {{0, 0}, {-1, 0}, {1, 0}, {0, -1}, {0, 1}};
// In eighths of the frame's side.
constexpr int64_t kCells = 8, kMargin = 2;
constexpr double kRadius = 1.5;

class World : public Dataset {
 public:
  World(Split split, int64_t resolution, int64_t n_frames)
      : is_training_(split == Split::train), resolution_(resolution), n_frames_(n_frames) {}

  int64_t size() const override { return is_training_ ? 65536 : 32; }
  std::string item_name(int64_t index) const override { return concat("generated episode ", index); }
  std::string describe() const override { return concat(size(), " generated episodes of ", n_frames_, " frames"); }

  StateDict get(int64_t index, ItemRandom&) const override {
    const ItemRandom episode(is_training_ ? 0 : 1, 0, index);
    const Colour& ink = kInks[episode.below("ink", std::ssize(kInks))];
    const bool is_round = episode.below("shape", 2) == 0;
    int64_t place[2] = {episode.below("x", kCells - 2 * kMargin + 1), episode.below("y", kCells - 2 * kMargin + 1)};

    const Tensor video = empty({n_frames_, resolution_, resolution_, 3});
    float* out = video.data<float>();
    std::vector<int64_t> actions;
    for (int64_t t = 0; t < n_frames_; ++t) {
      const auto& move = kMoves[actions.emplace_back(episode.below(concat("action ", t), kWorldActions))];
      for (int axis : {0, 1}) place[axis] = std::clamp<int64_t>(place[axis] + move[axis], 0, kCells - 2 * kMargin);
      out = draw(out, place[0] + kMargin, place[1] + kMargin, ink, is_round);
    }
    return {{"video", video.movedim(3, 1)}, {"action", from_vector(actions)}};
  }

 private:
  float* draw(float* out, int64_t column, int64_t row, const Colour& ink, bool is_round) const {
    const double cell = static_cast<double>(resolution_) / kCells;
    const auto offset = [&](int64_t pixel, int64_t centre) {
      return std::abs(static_cast<double>(pixel) + 0.5 - static_cast<double>(centre) * cell);
    };
    for (int64_t y = 0; y < resolution_; ++y) {
      for (int64_t x = 0; x < resolution_; ++x) {
        const double dx = offset(x, column), dy = offset(y, row);
        const double distance = is_round ? std::sqrt(dx * dx + dy * dy) : std::max(dx, dy);
        const auto cover = static_cast<float>(std::clamp(0.5 + kRadius * cell - distance, 0.0, 1.0));
        for (int c = 0; c < 3; ++c) *out++ = kGround[c] + cover * (ink[c] - kGround[c]);
      }
    }
    return out;
  }

  bool is_training_;
  int64_t resolution_, n_frames_;
};

}  // namespace

std::shared_ptr<Dataset> generated_world(Split split, int64_t resolution, int64_t n_frames) {
  return std::make_shared<World>(split, resolution, n_frames);
}

}  // namespace kinema::data
