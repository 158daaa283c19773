#pragma once

#include <map>

#include "data/genmo/draws.h"
#include "trainers/core/replay.h"

namespace kinema::trainers {

void replay_genmo(const Invocation& invocation);

/// Gives the values of "uniform", "normal" and "integer" in turn, as the authors' code drew them.
class RecordedDraws final : public genmo::DrawStream {
 public:
  explicit RecordedDraws(StateDict recorded) : DrawStream(0), recorded_(std::move(recorded)) {}

  double uniform() override { return next("uniform"); }
  double normal() override { return next("normal"); }

 private:
  int64_t choose(int64_t low, int64_t high) override {
    const auto value = static_cast<int64_t>(next("integer"));
    require(value >= low && value < high, "the recorded draw ", value, " is not in [", low, ", ", high, ")");
    return value;
  }

  double next(const std::string& kind) {
    require(recorded_.contains(kind) && taken_[kind] < recorded_.at(kind).numel(),
            "the recorded draws have run out of the kind '", kind, "'");
    return recorded_.at(kind).reshape({-1})[taken_[kind]++].item();
  }

  StateDict recorded_;
  std::map<std::string, int64_t> taken_;
};

}  // namespace kinema::trainers
