// Making one matrix of several, for a product that takes the place of theirs.
#pragma once

#include "engine/compiler/program.h"

namespace kinema::compiler {

/// Views of [1, rows, columns], to be joined along one axis.
class Stack {
 public:
  /// `members` are the positions of the calls that will go, whose own views need not survive.
  Stack(const Program& program, std::vector<View> parts, int axis, std::span<const int> members);

  /// What `join` must copy.
  int64_t copied_bytes() const;

  /// The whole, once the members are gone. Adds any copies that it needs to `copies`: into the whole if that is read,
  /// and out of it if it is written.
  View join(Program& program, Access access, Origin origin, std::vector<Call>& copies) const;

 private:
  enum class Way {
    as_they_lie,   ///< they are neighbours already
    side_by_side,  ///< whoever makes or reads them is given strides in a wider buffer
    by_copying,
  };

  std::vector<View> parts_;
  int axis_;
  Way way_;
};

}  // namespace kinema::compiler
