// The autotuner. Where several kernels can make a call and no measurement says which is faster, they are timed at the
// shape's first use. A choice then stands for the life of the process, or until a checkpoint brings another.
#pragma once

#include <functional>

#include "kernels/backend/cuda.h"

namespace kinema::kernels::cuda {

void add_tuner(KernelTable& table);

/// A line on the standard error, unless it has been written before.
void note(const std::string& line);
/// An environment variable.
std::string_view setting(const char* variable, std::string_view otherwise);
bool is_capturing(const Context& context);
/// "absent", or its version. It loads the library.
std::string describe_cudnn();

/// Whether even small shapes are timed, and those that measurements have settled.
bool times_everything();
/// Whether a call takes longer than its launch, so that its kernel matters.
inline bool is_large(double flops) { return flops >= 0x1p30; }
inline bool is_contested(double flops) { return is_large(flops) || times_everything(); }

/// What this process has chosen or been told for the calls of this name; or else what the cache on disk says; or else
/// what `decide` does. That may time the kernels only if it is told so, and otherwise follows its rule.
int choice_for(const Context& context, const std::string& name, const std::function<int(bool may_time)>& decide);
/// Says that the choice being made was forced by a lack of memory, so that it is not kept on disk.
void note_shortage();

/// Ways to make one call, which are tried on its own memory.
struct Contest {
  int ways;
  int known;  ///< the way that is kept unless another is clearly faster
  double flops;
  View updated;  ///< a dense output that the call also reads, if it has one. It is put back afterwards.
  std::function<bool(const Context&, int way)> run;  ///< false if that way does not work
};

/// Waits for the GPU.
int fastest(const Context& context, const Contest& contest);

/// A general kernel, and one for special shapes that the rule prefers. On the clock, the special one has to win.
struct Rivals {
  std::function<std::string()> name;
  double flops;
  View updated;
  std::function<void(const Context&)> general, special;
};

void run_faster(const Context& context, const Rivals& rivals);

/// Scratch memory for work that is repeated: each repetition gets the blocks of the last.
class ReusedScratch final : Scratch {
 public:
  explicit ReusedScratch(const Context& outer) : outer_(outer), context_(outer) { context_.scratch_source = this; }
  ReusedScratch(const ReusedScratch&) = delete;
  ReusedScratch& operator=(const ReusedScratch&) = delete;

  /// For the next repetition.
  const Context& again() {
    in_use_ = 0;
    return context_;
  }

 private:
  void* take(int64_t bytes) override;

  const Context& outer_;
  Context context_;
  std::vector<std::pair<void*, int64_t>> blocks_;
  size_t in_use_ = 0;
};

}  // namespace kinema::kernels::cuda
