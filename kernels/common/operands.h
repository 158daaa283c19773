// What a call reads and writes. A contract lists that in `operands(use)`, which the step compiler relies on.
#pragma once

#include "kernels/common/philox.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

/// `write` sets every element of the view, and looks at none.
enum class Access { read, write, update };

/// Takes views, draws, and structs that list operands of their own. It passes over what is absent.
template <class Visit>
class OperandLister {
 public:
  explicit OperandLister(const Visit& visit) : visit_(visit) {}

  OperandLister& reads(auto&... operands) { return (list(operands, Access::read), ..., *this); }
  OperandLister& writes(auto&... operands) { return (list(operands, Access::write), ..., *this); }
  OperandLister& updates(auto&... operands) { return (list(operands, Access::update), ..., *this); }
  OperandLister& adds_or_writes(bool adds, View& view) { return adds ? updates(view) : writes(view); }

 private:
  void list(View& view, Access access) {
    if (view) visit_(view, access);
  }
  void list(Draw& draw, Access access) {
    View clock = dense_view(const_cast<int64_t*>(draw.clock), DType::i64, {2});
    list(clock, access);
    draw.clock = clock.as<int64_t>();
  }
  void list(Dropout& dropout, Access access) {
    if (dropout.active()) list(dropout.draw, access);
  }
  void list(auto& group, Access) { group.operands(*this); }

  const Visit& visit_;
};

/// Calls `visit(view, access)`, which may change the view.
template <class Contract, class Visit>
void for_each_operand(Contract& call, const Visit& visit) {
  OperandLister use(visit);
  call.operands(use);
}

template <class Contract>
concept HasOperands = requires(Contract call, OperandLister<void (*)(View&, Access)> use) {
  call.operands(use);
};

}  // namespace kinema::kernels
