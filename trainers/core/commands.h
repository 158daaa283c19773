// The commands that every trainer has, apart from `train`. Each prints its result.
#pragma once

#include "trainers/core/invocation.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// `make_twin` gives another recipe of the same kind.
void run_eval(Recipe& recipe, const Invocation& invocation, const std::function<std::unique_ptr<Recipe>()>& make_twin);
void run_sample(Recipe& recipe, const Invocation& invocation);
void run_export(Recipe& recipe, const Invocation& invocation);
void run_prepare(Recipe& recipe, const Invocation& invocation);
/// These time `steps` repeats after a first that warms up or, if there are none, that first.
void run_bench(Recipe& recipe, const Invocation& invocation, int64_t steps);
void run_bench_sampler(Recipe& recipe, const Invocation& invocation, int64_t steps);

enum class Description { summary, tsv, keys, settled };
void run_describe(Recipe& recipe, const Invocation& invocation, Description description);

/// A line for each weight: its key, shape and role, between tabs.
std::string weights_tsv(const std::vector<nn::Weight>& weights);

/// FLOP/s of a 1024 x 512 x 2048 product: the ceiling that a step is measured against. The best of several tries.
double measure_gemm_rate(Device device, Precision precision);

}  // namespace kinema::trainers
