// Launching the kernels of chains.cuh, in the shapes that were fastest on an H100.
#pragma once

#include "kernels/common/philox.h"
#include "kernels/jit/cuda.h"

namespace kinema::kernels::cuda::jit {

/// A chain's type, and the plain struct that it derives from.
struct Chain {
  Symbol type;
  const void* call;
};

/// Whether so many elements are whole packs, and few enough for `run_flat`.
bool suits_flat(int64_t elements);

void run_flat(const Context& context, const Chain& chain, int64_t elements);

bool suits_elements(int64_t elements);

/// More are fetched at a time if some have fewer than 32 bits.
void run_elements(const Context& context, const Chain& chain, int64_t elements, bool are_narrow);

/// Whether [groups, rows, width] has whole packs in its rows, and fits a grid with a plane for each group.
bool suits_rows(const Dims& shape);

/// For a chain with constants by column and no sums, which fetches `bytes` for each element.
void run_strips(const Context& context, const Chain& chain, const Dims& shape, int64_t bytes);

/// For one with `sums` of each column.
void sum_strips(const Context& context, const Chain& chain, const Dims& shape, int sums, int64_t bytes);

/// How many blocks share a group's `tiles`, for about `wanted` of them. None has more than one tile over another.
unsigned count_pieces(int64_t tiles, int64_t wanted);

/// Where a launch on `grid` leaves its sums, and the launch that then finishes them.
class Parts {
 public:
  Parts(const Context& context, dim3 grid, int sums, int64_t width);

  /// As an argument.
  float* const* address() const { return &parts_; }
  void finish(const Chain& totals) const;

 private:
  const Context& context_;
  unsigned groups_;
  int pieces_, width_;
  float* parts_;  ///< null for a single piece, which finishes its own
};

/// Whether each pack of a call takes one block of the dropout's draw.
bool suits_packs(const Dropout& dropout);

inline std::string_view type_of(const Dropout& dropout) { return dropout.active() ? "PackDropout" : "NoDropout"; }

}  // namespace kinema::kernels::cuda::jit
