#include "engine/compiler/views.h"

#include <algorithm>

#include "engine/core/layout.h"

namespace kinema::compiler {
namespace {

/// Bytes, or columns counted in bytes.
struct Range {
  int64_t begin, end;

  bool meets(const Range& other) const { return begin < other.end && other.begin < end; }
};

/// From its first byte to its last, in rows of `pitch` bytes. It ends past the pitch if it runs on into the next row.
Range range_of(const View& view, int64_t pitch = INT64_MAX) {
  const int64_t size = size_of(view.dtype);
  Range range{offset_of(view) % pitch, offset_of(view) % pitch + size};
  for (int axis = 0; axis < view.sizes.size(); ++axis)
    range.end += (view.size(axis) - 1) * (view.stride(axis) * size % pitch);
  return range;
}

Tensor layout_of(const View& view) { return {nullptr, view.dtype, view.sizes, view.strides, 0}; }

}  // namespace

int64_t extent_of(const View& view) { return range_of(view).end - offset_of(view); }

bool overlap(const View& a, const View& b) {
  if (!a || !b || buffer_of(a) != buffer_of(b) || !range_of(a).meets(range_of(b))) return false;
  return std::ranges::none_of(a.strides, [&](int64_t stride) {
    const int64_t pitch = stride * size_of(a.dtype);
    if (stride <= 1) return false;
    const Range left = range_of(a, pitch), right = range_of(b, pitch);
    return left.end <= pitch && right.end <= pitch && !left.meets(right);
  });
}

bool coincide(const View& a, const View& b) {
  if (a.data != b.data || !a) return a.data == b.data;
  const std::optional<View> like_a = reshaped(b, a.sizes);
  return a.dtype == b.dtype && like_a && has_strides(layout_of(*like_a), a.strides);
}

bool contains(const View& whole, const View& part) {
  const Range outer = range_of(whole), inner = range_of(part);
  return buffer_of(whole) == buffer_of(part) && whole.dtype == part.dtype && is_contiguous(whole) &&
         outer.begin <= inner.begin && inner.end <= outer.end;
}

bool is_contiguous(const View& view) { return layout_of(view).is_contiguous(); }
bool is_dense(const View& view) { return kinema::is_dense(layout_of(view)); }

std::optional<View> reshaped(const View& view, const Dims& sizes) {
  if (view.numel() != sizes.product()) return std::nullopt;
  const std::optional<Dims> strides = reshaped_strides(layout_of(view), sizes);
  return strides ? std::optional(View{view.data, view.dtype, sizes, *strides}) : std::nullopt;
}

std::optional<View> repitched(View view, int64_t width, int64_t pitch, Address start) {
  const int64_t size = size_of(view.dtype);
  if (range_of(view, width * size).end > width * size) return std::nullopt;
  const auto moved = [&](int64_t elements) { return elements / width * pitch + elements % width; };
  std::ranges::transform(view.strides, view.strides.begin(), moved);
  view.data = Address(start.buffer, start.offset + moved(offset_of(view) / size) * size).pointer();
  return view;
}

}  // namespace kinema::compiler
