#include "engine/compiler/stacks.h"

#include "engine/compiler/patterns.h"
#include "engine/compiler/relocate.h"

namespace kinema::compiler {
namespace {

bool are_neighbours(std::span<const View> parts, int axis) {
  const View& first = parts[0];
  int64_t offset = offset_of(first);
  return std::ranges::all_of(parts, [&](const View& part) {
    const int64_t expected =
        std::exchange(offset, offset + part.size(axis) * first.stride(axis) * size_of(first.dtype));
    return buffer_of(part) == buffer_of(first) && offset_of(part) == expected && part.stride(1) == first.stride(1) &&
           part.stride(2) == first.stride(2);
  });
}

Call copy_call(View to, View from, Origin origin) {
  if (to.stride(1) == 1) {  // a pointwise call's last axis is the output's dense one
    for (Dims* dims : {&to.sizes, &to.strides, &from.sizes, &from.strides}) std::swap((*dims)[1], (*dims)[2]);
  }
  if (is_contiguous(to) && is_contiguous(from)) to = *reshaped(to, {to.numel()}), from = *reshaped(from, {to.numel()});
  return {kernels::Pointwise{number_of<fn::Copy>(), DType::f32, to, {kernels::Operand{from}}, "copy"}, origin};
}

}  // namespace

Stack::Stack(const Program& program, std::vector<View> parts, int axis, std::span<const int> members)
    : parts_(std::move(parts)), axis_(axis) {
  const auto is_movable = [&](const View& part) {
    const auto is_members = [&](const Program::Mention& mention) {
      return std::ranges::count(members, mention.position) > 0;
    };
    return part.stride(axis) == 1 && can_repitch(program, part, part.size(axis), members) &&
           std::ranges::count_if(program.mentions(part), is_members) == 1;
  };
  int64_t length = 0;
  for (const View& part : parts_) length += part.size(axis);
  // Lines that are neighbours along their dense axis must also fit between each other.
  const bool has_room =
      parts_[0].stride(axis) != 1 || parts_[0].size(3 - axis) == 1 || parts_[0].stride(3 - axis) >= length;
  way_ = are_neighbours(parts_, axis) && has_room  ? Way::as_they_lie
         : std::ranges::all_of(parts_, is_movable) ? Way::side_by_side
                                                   : Way::by_copying;
}

int64_t Stack::copied_bytes() const {
  int64_t bytes = 0;
  for (const View& part : parts_) bytes += way_ == Way::by_copying ? part.bytes() : 0;
  return bytes;
}

View Stack::join(Program& program, Access access, Origin origin, std::vector<Call>& copies) const {
  View whole = parts_[0];
  whole.sizes[axis_] = 0;
  for (const View& part : parts_) whole.sizes[axis_] += part.size(axis_);
  if (way_ == Way::as_they_lie && (access == Access::read || is_contiguous(whole))) return whole;

  const bool by_columns = access == Access::read && whole.stride(1) == 1 && whole.stride(2) != 1;
  whole = program.temporary(whole.dtype, whole.sizes);
  if (by_columns) whole.strides = {whole.numel(), 1, whole.size(1)};
  Address start(whole.data);
  for (const View& part : parts_) {
    if (way_ == Way::side_by_side) {
      relocate_rows(program, part, part.size(axis_), whole.size(axis_), start);
    } else {
      const View place{start.pointer(), whole.dtype, part.sizes, whole.strides};
      copies.push_back(access == Access::read ? copy_call(place, part, origin) : copy_call(part, place, origin));
    }
    start.offset += part.size(axis_) * whole.stride(axis_) * size_of(whole.dtype);
  }
  return whole;
}

}  // namespace kinema::compiler
