// Kernels that are specialised at run time. The host names an instance of a template, which NVRTC compiles at its first
// use from headers that are embedded in this library. See docs/gpu.md.
#pragma once

#include <functional>

#include "kernels/backend/cuda.h"

namespace kinema::kernels::cuda::jit {

/// Whether a call that moves so many bytes should be specialised, if its layout suits. It loads NVRTC if so.
bool is_wanted(const Context& context, int64_t bytes);

inline bool holds_floats(const View& view) { return view.dtype == DType::f32 || is_half(view.dtype); }

/// Whether each view is absent, or holds such floats and is aligned to 16 bytes. Allocations are aligned to more,
/// so the answer is the same in every run.
template <class... Views>
bool have_packs(const Views&... views) {
  return ((!views || (holds_floats(views) && is_aligned(views.data, 16))) && ...);
}

/// The name in device code of a view's elements.
std::string_view type_of(DType dtype);
inline std::string_view type_of(const View& view) { return view ? type_of(view.dtype) : "Absent"; }

/// "name<first, rest...>"
template <class First, class... Rest>
std::string instance(std::string_view name, const First& first, const Rest&... rest) {
  return concat(name, '<', first, concat(", ", rest)..., '>');
}

/// Something that an embedded header defines, named as from within this namespace.
struct Symbol {
  std::string_view header;
  std::string name;
};

/// Compiles and loads the kernel if it is new, even while a graph is being captured.
const void* function_of(const Context& context, const Symbol& kernel);

/// Within `work`, this thread's `launch` and `function_of` only name their kernels, which are then compiled side by
/// side.
void compile_kernels_of(const Context& context, const std::function<void()>& work);

/// Each argument points to a value
/// that is laid out as the kernel's parameter is.
void launch(const Context& context, const Symbol& kernel, dim3 grid, int threads,
            std::initializer_list<const void*> arguments, int shared_bytes = 0);

/// All that the kernel's machine code depends on.
std::string identity_of(const Context& context, const Symbol& kernel);

}  // namespace kinema::kernels::cuda::jit
