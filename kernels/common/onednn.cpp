#include "kernels/common/onednn.h"

#include <omp.h>

#include <cmath>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "kernels/backend/cpu.h"
#include "kernels/common/extent.h"
#include "kernels/common/parallel.h"
#include "kernels/reduce/reduce.h"

namespace kinema::kernels::onednn {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& engine() {
  static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);  // outlives every thread's plans
  return *cpu;
}

dnnl::memory::data_type type_of(const View& view) {
  return view.dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

dnnl::memory::dims list(const Dims& dims) { return {dims.begin(), dims.end()}; }

/// The one place where versions 2 and 3 differ in more than a name. Backward primitives take a forward one as a hint.
template <class Primitive, class... Arguments>
auto describe(const dnnl::primitive_attr& attributes, const Arguments&... arguments) {
  return [&](const auto&... hint) {
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine(), arguments..., hint..., attributes);
#else
    return typename Primitive::primitive_desc({arguments...}, attributes, engine(), hint...);
#endif
  };
}

dnnl::primitive_attr attributes_for(const Epilogue& epilogue) {
  dnnl::post_ops steps;
  if (epilogue.addend) steps.append_sum();
  if (epilogue.activation == Activation::relu) {
#if DNNL_VERSION_MAJOR >= 3
    steps.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
#else
    steps.append_eltwise(1, dnnl::algorithm::eltwise_relu, 0, 0);
#endif
  }
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(steps);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

/// A primitive with its arguments' layouts. An argument that the primitive wants in a layout of its own is reordered
/// through scratch memory on each run.
class Plan {
 public:
  struct Argument {
    int role;
    Layout layout;
  };

  /// The output comes first. Arguments with an empty layout are absent.
  Plan(const dnnl::primitive_desc& description, std::initializer_list<Argument> arguments)
      : primitive_(description), scratchpad_(description.scratchpad_desc(), engine(), nullptr) {
    roles_[DNNL_ARG_SCRATCHPAD] = scratchpad_;
    for (const Argument& argument : arguments) {
      Binding& binding = bindings_.emplace_back();
      if (argument.layout.is_zero()) continue;
      binding.ours = binding.theirs = dnnl::memory(argument.layout, engine(), nullptr);
      const Layout wanted = description.query_md(dnnl::query::exec_arg_md, argument.role);
      if (wanted != argument.layout) {
        binding.theirs = dnnl::memory(wanted, engine(), nullptr);
        binding.reorder = bindings_.size() == 1 ? dnnl::reorder(binding.theirs, binding.ours)
                                                : dnnl::reorder(binding.ours, binding.theirs);
      }
      roles_[argument.role] = binding.theirs;
    }
  }

  void run(const Context& context, std::initializer_list<void*> data) {
    static thread_local dnnl::stream stream(engine());
    give_scratch(context, scratchpad_);
    for (size_t i = 0; i < bindings_.size(); ++i) {
      Binding& binding = bindings_[i];
      if (binding.ours) binding.ours.set_data_handle(data.begin()[i]);
      if (binding.reorder) give_scratch(context, binding.theirs);
      if (binding.reorder && i > 0) binding.reorder.execute(stream, binding.ours, binding.theirs);
    }
    primitive_.execute(stream, roles_);
    if (Binding& out = bindings_[0]; out.reorder) out.reorder.execute(stream, out.theirs, out.ours);
    stream.wait();
  }

 private:
  struct Binding {
    dnnl::memory ours, theirs;
    dnnl::reorder reorder;
  };

  static void give_scratch(const Context& context, const dnnl::memory& memory) {
    const auto bytes = static_cast<int64_t>(memory.get_desc().get_size());
    if (bytes > 0) memory.set_data_handle(context.scratch<char>(bytes));
  }

  dnnl::primitive primitive_;
  dnnl::memory scratchpad_;
  std::vector<Binding> bindings_;
  std::unordered_map<int, dnnl::memory> roles_;
};

/// Everything that a plan depends on.
struct Key {
  std::vector<int64_t> numbers;

  template <class... Parts>
  explicit Key(const Parts&... parts) {
    numbers.reserve(48);
    (add(parts), ...);
  }

  void add(int64_t number) { numbers.push_back(number); }
  void add(const View& view) {
    add(static_cast<int64_t>(view.dtype));
    numbers.insert(numbers.end(), view.sizes.begin(), view.sizes.end());
    numbers.insert(numbers.end(), view.strides.begin(), view.strides.end());
  }
  void add(const Epilogue& epilogue) {
    add((epilogue.bias ? 1 : 0) + (epilogue.addend ? 2 : 0) + static_cast<int64_t>(epilogue.activation) * 4);
  }
  void add(const ConvGeometry& geometry) {
    numbers.insert(numbers.end(), geometry.stride.begin(), geometry.stride.end());
    numbers.insert(numbers.end(), geometry.padding.begin(), geometry.padding.end());
  }
};

/// oneDNN takes its thread count from the caller's OpenMP setting, when it plans and when it runs.
class ThreadCount {
 public:
  explicit ThreadCount(int count) { omp_set_num_threads(count); }
  ThreadCount(const ThreadCount&) = delete;
  ~ThreadCount() { omp_set_num_threads(previous_); }

 private:
  int previous_ = omp_get_max_threads();
};

/// Each host thread has its own plans, so none is locked; oneDNN shares the generated code between them.
template <class Call, class MakePlan>
void run_cached(const Context& context, const Call& call, Key key, std::initializer_list<void*> data, MakePlan make) {
  constexpr size_t kMostPlans = 512;
  static thread_local std::map<std::vector<int64_t>, Plan> plans;
  const int threads = cpu::threads_for(cpu::work_of_flops(call.flops()));
  const ThreadCount scope(threads);
  key.add(threads);
  try {
    auto found = plans.find(key.numbers);
    if (found == plans.end()) {
      if (plans.size() == kMostPlans) plans.clear();
      found = plans.emplace(std::move(key.numbers), make()).first;
    }
    found->second.run(context, data);
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) fail<OutOfMemory>("oneDNN ran out of memory in ", Call::kName);
    fail<Error>("oneDNN failed in ", Call::kName, ": ", error.what());
  }
}

/// oneDNN recognises a layout by its strides, even those of axes of size 1, so these are given their dense values.
Layout matrices(const View& view) {
  const int64_t rows = view.size(1), columns = view.size(2);
  const bool row_major = columns == 1 || view.stride(2) == 1;
  Dims strides =
      row_major ? Dims{0, rows > 1 ? view.stride(1) : columns, 1} : Dims{0, 1, columns > 1 ? view.stride(2) : rows};
  const bool shared = view.size(0) == 1 || view.stride(0) == 0;
  strides[0] = !shared ? view.stride(0) : row_major ? rows * strides[1] : columns * strides[2];
  return {{shared ? 1 : view.size(0), rows, columns}, type_of(view), list(strides)};
}

/// Activations and filters alike have three axes of space and then the channels, which oneDNN names second.
dnnl::memory::dims channels_second(const Dims& dims) { return {dims[0], dims[4], dims[1], dims[2], dims[3]}; }
Layout tensor(const View& view, Tag tag) { return {channels_second(view.sizes), type_of(view), tag}; }
Layout strided(const View& view) { return {channels_second(view.sizes), type_of(view), channels_second(view.strides)}; }

Layout bias_layout(const View& bias, const dnnl::memory::dims& sizes) {
  return bias ? Layout(sizes, type_of(bias), sizes.size() == 1 ? Tag::a : Tag::abc) : Layout();
}

/// A convolution of x into y, in oneDNN's words.
struct Convolution {
  Layout x, y, filter;
  dnnl::memory::dims stride, before, after;

  Convolution(const View& input, const View& output, const View& weights, DType filter_type,
              const ConvGeometry& geometry)
      : x(tensor(input, Tag::ndhwc)),
        y(tensor(output, Tag::ndhwc)),
        filter(tensor({nullptr, filter_type, weights.sizes}, Tag::any)) {
    for (int axis = 0; axis < 3; ++axis) {
      stride.push_back(geometry.stride[axis]);
      before.push_back(geometry.padding[axis]);
      const int64_t reach = (output.size(axis + 1) - 1) * stride[axis] + weights.size(axis + 1);
      after.push_back(std::max<int64_t>(0, reach - before[axis] - input.size(axis + 1)));
    }
  }

  auto forward(const dnnl::primitive_attr& attributes, const Layout& bias) const {
    return describe<dnnl::convolution_forward>(attributes, dnnl::prop_kind::forward_training, kDirect, x, filter, bias,
                                               y, stride, before, after)();
  }

  static constexpr dnnl::algorithm kDirect = dnnl::algorithm::convolution_direct;
};

/// oneDNN's ReLU turns a NaN into 0, so it gets one only where no NaN can arise: if the operands' sums of squares are
/// finite, so is every sum of their products. Where reading them costs more, our own ReLU follows instead.
bool leaves_relu_to_us(const Context& context, const View& out, const View& a, const View& b,
                       const Epilogue& epilogue) {
  if (epilogue.activation != Activation::relu) return false;
  if (epilogue.addend || extent_of(a) + extent_of(b) > out.numel()) return true;
  for (const View& operand : {a, b, epilogue.bias}) {
    if (!operand) continue;
    float squares = 0;
    cpu_backend().kernels.run(context, Reduce{Reduction::sum_of_squares, dense_view(&squares, DType::f32, {1, 1}),
                                              dense_view(operand.data, operand.dtype, {1, extent_of(operand), 1})});
    if (!std::isfinite(squares)) return true;
  }
  return false;
}

template <class Call>
void run_then_rectify(const Context& context, Call call, const View& out) {
  call.epilogue.activation = Activation::none;
  run(context, call);
  cpu::rectify(out);
}

/// Each instruction set's value includes the bits of those that it extends.
bool has(dnnl::cpu_isa isa) {
  static const auto present = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return (present & static_cast<unsigned>(isa)) == static_cast<unsigned>(isa);
}

}  // namespace

bool has_avx2() { return has(dnnl::cpu_isa::avx2); }
bool has_avx512() { return has(dnnl::cpu_isa::avx512_core); }
bool has_bf16() { return has(dnnl::cpu_isa::avx512_core_bf16); }
bool has_amx() { return has(dnnl::cpu_isa::avx512_core_amx); }

void run(const Context& context, const Gemm& call) {
  if (leaves_relu_to_us(context, call.out, call.a, call.b, call.epilogue))
    return run_then_rectify(context, call, call.out);
  const View& bias = call.epilogue.bias;
  const Key key(call.out, call.a, call.b, call.epilogue);
  run_cached(context, call, key, {call.out.data, call.a.data, call.b.data, bias.data}, [&] {
    const Layout out = matrices(call.out), a = matrices(call.a), b = matrices(call.b);
    const Layout row = bias_layout(bias, {1, 1, call.out.size(2)});
    return Plan(describe<dnnl::matmul>(attributes_for(call.epilogue), a, b, row, out)(),
                {{DNNL_ARG_DST, out}, {DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_BIAS, row}});
  });
}

void run(const Context& context, const ConvForward& call) {
  if (leaves_relu_to_us(context, call.y, call.x, call.filter, call.epilogue))
    return run_then_rectify(context, call, call.y);
  const View& bias = call.epilogue.bias;
  const Key key(call.y, call.x, call.filter, call.geometry, call.epilogue);
  run_cached(context, call, key, {call.y.data, call.x.data, call.filter.data, bias.data}, [&] {
    const Convolution conv(call.x, call.y, call.filter, call.x.dtype, call.geometry);
    const Layout row = bias_layout(bias, {call.y.size(4)});
    return Plan(conv.forward(attributes_for(call.epilogue), row), {{DNNL_ARG_DST, conv.y},
                                                                   {DNNL_ARG_SRC, conv.x},
                                                                   {DNNL_ARG_WEIGHTS, strided(call.filter)},
                                                                   {DNNL_ARG_BIAS, row}});
  });
}

void run(const Context& context, const ConvDataGradient& call) {
  const Key key(call.dx, call.dy, call.filter, call.geometry);
  run_cached(context, call, key, {call.dx.data, call.dy.data, call.filter.data}, [&] {
    const Convolution conv(call.dx, call.dy, call.filter, call.dy.dtype, call.geometry);
    const dnnl::primitive_attr plain = attributes_for({});
    return Plan(
        describe<dnnl::convolution_backward_data>(plain, Convolution::kDirect, conv.x, conv.filter, conv.y, conv.stride,
                                                  conv.before, conv.after)(conv.forward(plain, {})),
        {{DNNL_ARG_DIFF_SRC, conv.x}, {DNNL_ARG_DIFF_DST, conv.y}, {DNNL_ARG_WEIGHTS, strided(call.filter)}});
  });
}

void run(const Context& context, const ConvFilterGradient& call) {
  const Key key(call.dfilter, call.x, call.dy, call.geometry);
  run_cached(context, call, key, {call.dfilter.data, call.x.data, call.dy.data}, [&] {
    const Convolution conv(call.x, call.dy, call.dfilter, DType::f32, call.geometry);
    const Convolution hint(call.x, call.dy, call.dfilter, call.x.dtype, call.geometry);
    const dnnl::primitive_attr plain = attributes_for({});
    return Plan(
        describe<dnnl::convolution_backward_weights>(plain, Convolution::kDirect, conv.x, conv.filter, conv.y,
                                                     conv.stride, conv.before, conv.after)(hint.forward(plain, {})),
        {{DNNL_ARG_DIFF_WEIGHTS, strided(call.dfilter)}, {DNNL_ARG_SRC, conv.x}, {DNNL_ARG_DIFF_DST, conv.y}});
  });
}

}  // namespace kinema::kernels::onednn
