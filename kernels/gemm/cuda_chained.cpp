// A ChainedGemm is one kernel where that agrees with its two calls and is faster than they are.
#include <cmath>

#include "kernels/common/operands.h"
#include "kernels/gemm/cuda_specialised.h"
#include "kernels/route/cuda_trial.h"

namespace kinema::kernels::cuda {
namespace {

/// The choice of the two calls. Any other is a number of finishers.
constexpr int kApart = 0;

void run(const Context& context, const ChainedGemm& call, int choice) {
  choice == kApart ? call.run_apart(context, own_backend().kernels) : jit::run(context, call, choice);
}

/// A trial has stand-ins for the operands that hold floats. It reads the others, such as masks and clocks, in place.
class ChainedWork final : public Work {
 public:
  explicit ChainedWork(const ChainedGemm& call) : call_(call) {
    dtype = call.product.a.dtype;
    for_each_float(call_, /*results=*/true, [&](const View& view) { views.push_back(view); });
    outputs = views.size();
    for_each_float(call_, /*results=*/false, [&](const View& view) { views.push_back(view); });
  }

  ChainedGemm on(const Views& others) const {
    ChainedGemm moved = call_;
    auto next = others.begin();
    for (const bool results : {true, false}) for_each_float(moved, results, [&](View& view) { view = *next++; });
    return moved;
  }

  void run_own(const Context& context, const Views& others) const override { run(context, on(others), kApart); }

  /// The product then has a deviation of 1, where activations bend.
  float amplitude(size_t view) const override {
    return views[view].data == call_.product.b.data ? 3 / std::sqrt(static_cast<float>(call_.depth())) : 1;
  }

  Views views;

 private:
  static void for_each_float(ChainedGemm& call, bool results, const auto& visit) {
    for_each_operand(call, [&](View& view, Access access) {
      if ((access != Access::read) == results && (view.dtype == DType::f32 || is_half(view.dtype))) visit(view);
    });
  }

  ChainedGemm call_;
};

/// Untimed, the likeliest kernel is taken if it is right.
int choose(const Context& context, const ChainedGemm& call, std::vector<int> choices, bool may_time,
           const std::string& name) try {
  if (is_capturing(context)) {
    note(concat("one kernel cannot be checked while a graph is being recorded, so two take ", name));
    return kApart;
  }
  const ChainedWork work(call);
  Trial trial(context, work, work.views);
  choices.insert(choices.begin(), kApart);
  const auto enter = [&](const Context& in, int way) { return run(in, work.on(trial.views()), choices[way]), true; };
  const int ways = static_cast<int>(choices.size());
  const int choice = choices[may_time ? fastest(context, {ways, 0, call.flops(), {}, enter}) : 1];
  const auto rival = [&](const Context& in, const Work::Views& views) { run(in, work.on(views), choice); };
  if (choice == kApart || trial.agrees(rival)) return choice;
  note(concat("one kernel could not be shown to agree with two, which therefore take ", name));
  return kApart;
} catch (const OutOfMemory&) {
  note_shortage();
  return kApart;
}

void chained_gemm(const Context& context, const ChainedGemm& call) {
  const std::vector<int> choices = jit::finishers_for(context, call);
  if (choices.empty()) return run(context, call, kApart);
  const std::string name =
      concat(call.label(), ' ', call.product.a.dtype, ' ', Dims{call.rows(), call.parts * call.width(), call.depth()});
  const auto decide = [&](bool may_time) {
    return choose(context, call, choices, may_time && is_contested(call.flops()), name);
  };
  const int choice = choice_for(context, concat(name, " as ", jit::hash_of_kernel(context, call, choices[0])), decide);
  run(context, call, std::ranges::count(choices, choice) > 0 ? choice : kApart);  // a file may say anything
}

}  // namespace

void add_chained_gemm(KernelTable& table) { table.add(chained_gemm); }

}  // namespace kinema::kernels::cuda
