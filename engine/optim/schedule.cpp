#include "engine/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kinema::optim {
namespace {

double cosine_decay(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

double warm_up_and_decay(const Schedule& s, int64_t ticks) {
  if (ticks < s.warmup_steps)
    return static_cast<double>(ticks + (s.warms_from_zero ? 0 : 1)) / static_cast<double>(s.warmup_steps);
  const int64_t start = s.decay_steps > 0 ? std::max(s.warmup_steps, s.total_steps - s.decay_steps) : s.warmup_steps;
  if (s.shape == Schedule::Shape::constant || ticks < start) return 1;
  const auto length = static_cast<double>(std::max<int64_t>(s.total_steps - start, 1));
  const double progress = static_cast<double>(ticks - start) / length;
  const double decay = s.shape == Schedule::Shape::linear
                           ? std::max(1 - progress, 0.0)
                           : cosine_decay(s.ticks_per_step > 1 ? progress : std::min(progress, 1.0));
  return s.floor + (1 - s.floor) * decay;
}

}  // namespace

double Schedule::operator()(int64_t done) const {
  const int64_t units = milestone_unit > 0 ? done / milestone_unit : 0;
  const auto passed = std::ranges::count_if(milestones, [&](double at) { return at <= static_cast<double>(units); });
  return (custom ? custom(done, total_steps) : warm_up_and_decay(*this, done * ticks_per_step)) *
         std::pow(gamma, passed);
}

double TriStage::operator()(int64_t done, int64_t total_steps) const {
  if (done == 0) return 1;
  const auto length = [&](int phase) { return std::floor(static_cast<double>(total_steps) * phases.at(phase)); };
  const auto step = static_cast<double>(done - 1);
  if (step < length(0)) return peak * std::lerp(init_scale, 1.0, step / length(0));
  const double decayed = step - length(0) - length(1);
  if (decayed < 0) return peak;
  return peak * std::lerp(final_scale, 1.0, decayed < length(2) ? cosine_decay(decayed / length(2)) : 0);
}

}  // namespace kinema::optim
