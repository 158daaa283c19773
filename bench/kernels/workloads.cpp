#include "bench/kernels/workloads.h"

#include <cmath>
#include <map>

#include "engine/autograd/autograd.h"
#include "engine/autograd/node.h"
#include "engine/core/launch.h"
#include "engine/core/random.h"
#include "kernels/gemm/library.h"
#include "kernels/optimizer/optimizer.h"

namespace kinema::bench {
namespace {

using testing::Input;
using testing::OpCase;
using testing::Tensors;

/// Tensors that start at the same address count once.
double distinct_bytes(const Tensors& tensors) {
  std::map<const void*, int64_t> sizes;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) sizes[tensor.raw_data()] = std::max(sizes[tensor.raw_data()], tensor.nbytes());
  }
  double total = 0;
  for (const auto& entry : sizes) total += static_cast<double>(entry.second);
  return total;
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// What backward reads besides the upstream gradient.
Tensors saved_behind(const Node* node) {
  Tensors saved;
  if (node == nullptr) return saved;
  for (const SavedTensor& entry : node->saved) saved.push_back(entry.checked("kinema-bench"));
  for (const Node::Edge& edge : node->inputs) saved = joined(saved, saved_behind(edge.node.get()));
  return saved;
}

/// Drawn on the device: the tests' exact f64 values would take longer to make than everything takes to time.
Tensor random_values(const Input& input) {
  const Tensor uniform = random_uniform("input", input.shape);
  if (input.kind == Input::Kind::index) return (uniform * input.scale).to(DType::i64);
  if (input.kind == Input::Kind::mask) return uniform < 0.7;
  return lerp(input.centre - input.scale, input.centre + input.scale, uniform);
}

std::vector<Job> op_jobs(const OpCase& op_case, const Setup& setup) {
  Tensors values, leaves;
  for (const Input& input : op_case.inputs) values.push_back(random_values(input));
  const Tensors arguments = make_arguments(op_case, values, dtype_of(setup.precision), setup.device);
  values.clear();

  const double at_start = flops_launched();
  const Tensor output = op_case.op(arguments);
  const double after_forward = flops_launched();
  // Decoding reads one query of its first argument.
  const Tensors read(arguments.begin() + (op_case.name.starts_with("attention/decode") ? 1 : 0), arguments.end());
  // Compiled apart from its backward pass, a fused case would store what a step does not.
  const auto forward = [=] {
    return Tensors{op_case.is_fused ? (NoGrad(), op_case.op(arguments)) : op_case.op(arguments)};
  };
  std::vector<Job> jobs{{"forward", forward, after_forward - at_start, distinct_bytes(joined(read, {output}))}};
  if (!output.requires_grad()) return jobs;

  std::copy_if(arguments.begin(), arguments.end(), std::back_inserter(leaves), std::mem_fn(&Tensor::requires_grad));
  const Tensor upstream = empty_like(output);
  upstream.copy_(random_uniform("upstream", output.shape()) - 0.5);
  const auto differentiate = [=] {
    Tensors gradients;
    as_case_needs(op_case, upstream.device(), [&] { gradients = grad(output, leaves, {upstream, true}); });
    return gradients;
  };
  const Tensors touched = joined(differentiate(), joined(saved_behind(output.node().get()), {upstream}));
  // A sum hands its upstream gradient on as it is, which leaves nothing to time.
  if (const double bytes = distinct_bytes(touched); bytes > distinct_bytes({upstream})) {
    jobs.push_back({"backward", differentiate, flops_launched() - after_forward, bytes});
  }
  return jobs;
}

/// The update's one pass, on a single parameter.
std::vector<Job> adam_jobs(int64_t size, const Setup& setup) {
  const DType dtype = dtype_of(setup.precision);
  const Tensor weight = random_uniform("weight", {size}), gradient = random_uniform("gradient", {size});
  const Tensor m = zeros_like(weight), v = zeros_like(weight);
  const Tensor low = is_half(dtype) ? empty_like(weight, dtype) : Tensor();
  const Tensor owner = zeros({size / kernels::kParameterChunk}, DType::i32, setup.device);
  const Tensor rates = from_vector<float>({1, 1, 1, 1e-3F, 1}, setup.device).reshape({1, 5});
  const auto update = [=] {
    launch(setup.device, kernels::AdamUpdate{weight, m, v, gradient, low, {}, {}, owner, rates, 0.1F, 1e-3F, 1e-8F});
    return Tensors();
  };
  return {{"forward", update, 0, 2 * distinct_bytes({weight, m, v}) + distinct_bytes({gradient, low})}};
}

/// A GPU needs more work than a processor to reach its ceilings.
int64_t ceiling_scale(const Setup& setup) { return setup.device.kind == Device::Kind::cuda ? 16 : 1; }

/// Twice any GPU's cache.
constexpr int64_t kBeyondCache = int64_t{256} << 20;

/// A processor's threads may each reach a cache of their own, of 32 MiB or so.
double bytes_beyond_cache(Device device) {
  return static_cast<double>(
      device == Device::cpu() ? std::clamp<int64_t>(kernels::cpu_threads() / 4, 1, 4) * kBeyondCache : kBeyondCache);
}

}  // namespace

std::vector<Job> cold_jobs(const Workload& workload, const Setup& setup) {
  constexpr double kMostCopies = 4096;
  std::vector<std::vector<Job>> copies{workload.prepare()};
  std::vector<Job> jobs = copies[0];
  for (size_t pass = 0; pass < jobs.size(); ++pass) {
    const double wanted = setup.smoke ? 2 : std::ceil(bytes_beyond_cache(setup.device) / jobs[pass].bytes);
    const auto count = static_cast<size_t>(std::min(wanted, kMostCopies));
    while (copies.size() < count) copies.push_back(workload.prepare());
    // Each copy keeps its results until its next turn, or all would write to the same warm block.
    jobs[pass].run = [copies, pass, results = std::vector<Tensors>(count), turn = size_t{0}]() mutable {
      turn = (turn + 1) % results.size();
      results[turn].clear();
      results[turn] = copies[turn][pass].run();
      return Tensors();
    };
    for (size_t i = 0; i < count; ++i) jobs[pass].run();
  }
  return jobs;
}

std::vector<Workload> workloads(const Setup& setup) {
  const testing::CaseTable table(setup.batch);
  std::vector<Workload> all;
  const auto add = [&](const OpCase& c) { all.push_back({c.name, [=] { return op_jobs(c, setup); }, c.inputs}); };
  for (const std::string& name : setup.shapes) add(table.named(name));
  if (!all.empty()) return all;
  for (const OpCase& op_case : setup.smoke ? table.tests() : table.benchmarks()) add(op_case);
  const int64_t parameters = setup.smoke ? 1024 : int64_t{1} << 24;
  all.push_back({concat("optimizer/adam ", parameters), [=] { return adam_jobs(parameters, setup); }});
  return all;
}

std::vector<Job> gemm_ceilings(const Setup& setup) {
  const int64_t m = setup.smoke ? 16 : 1024 * ceiling_scale(setup), n = 512, k = 2048;
  const auto operand = [&](int64_t rows) {
    return (random_uniform("operand", {rows, k}) - 0.5).to(dtype_of(setup.precision));
  };
  const Tensor a = operand(m).unsqueeze(0), b = operand(n).transpose(0, 1).unsqueeze(0),
               out = empty({1, m, n}, a.dtype(), setup.device);
  const auto job = [&]<class Call>(const Call& call) {
    return Job{"forward",
               [call, held = Tensors{a, b, out}] {
                 launch(held[0].device(), call);
                 return Tensors();
               },
               call.flops()};
  };
  const kernels::Gemm product{out, a, b};
  const bool has_library = setup.device == Device::cpu() &&
                           (a.dtype() == DType::f32 || (a.dtype() == DType::bf16 && has_native_bf16(setup.device)));
  if (has_library) return {job(product), job(kernels::LibraryGemm{product})};
  return {job(product)};
}

Job copy_ceiling(const Setup& setup) {
  const int64_t size =
      setup.smoke ? 1024 : static_cast<int64_t>(bytes_beyond_cache(setup.device)) / 8 * ceiling_scale(setup);
  const Tensor from = random_uniform("source", {size}), to = zeros_like(from);
  return {"forward",
          [=] {
            to.copy_(from);
            return Tensors();
          },
          0, distinct_bytes({from, to})};
}

}  // namespace kinema::bench
