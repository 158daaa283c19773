// Keeps OpenMP's threads from spinning on cores that others want.
//
// A thread that waits for its team spins for milliseconds. On a quiet machine nothing is faster. On a crowded one it
// burns its turn while the thread that it waits for stands in the queue, at every barrier. OMP_WAIT_POLICY is read when
// the runtime loads, which is before a library can set it, and oneDNN shares that runtime. But libgomp's manual gives
// one rule that applies at run time: with more OpenMP threads than processors, they spin only 100 times before they
// sleep. So while the cores are crowded, we keep a second team that does nothing.
#pragma once

namespace kinema::kernels::cpu {

/// To be called before a team of `threads` is woken. It leaves a user's OMP_WAIT_POLICY or GOMP_SPINCOUNT alone.
void adapt_to_crowding(int threads);

/// Whether the calling thread's team sleeps between its jobs for now.
bool is_crowded();

}  // namespace kinema::kernels::cpu
