// cuBLASLt's matrices are column-major, so it computes out^T = b^T a^T: its A is our b, and its B our a.
#include <cublasLt.h>

#include <array>
#include <bit>
#include <compare>
#include <cstdlib>
#include <map>
#include <mutex>

#include "kernels/fp8/fp8.h"
#include "kernels/gemm/cuda.h"
#include "kernels/route/cuda_tuner.h"

namespace kinema::kernels::cuda {
namespace {

void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<Error>("cuBLASLt failed to ", action, ": ", cublasLtGetStatusString(status));
}

/// One for each device, kept until the process ends.
cublasLtHandle_t handle_of(const Context& context) {
  static std::mutex mutex;
  static auto* const handles = new std::map<int, cublasLtHandle_t>;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = (*handles)[context.device];
  if (handle == nullptr) check(cublasLtCreate(&handle), "start");
  return handle;
}

/// Owns one of cuBLASLt's descriptors.
template <class Handle, auto kCreate, auto kSet, auto kDestroy>
class Descriptor {
 public:
  template <class... Arguments>
  explicit Descriptor(Arguments... arguments) {
    check(kCreate(&handle_, arguments...), "make a descriptor");
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { kDestroy(handle_); }

  template <class Value, class Attribute>
  void set(Attribute attribute, const std::type_identity_t<Value>& value) {
    check(kSet(handle_, attribute, &value, sizeof(Value)), "set an attribute");
  }
  operator Handle() const { return handle_; }

 private:
  Handle handle_ = nullptr;
};

using Operation = Descriptor<cublasLtMatmulDesc_t, cublasLtMatmulDescCreate, cublasLtMatmulDescSetAttribute,
                             cublasLtMatmulDescDestroy>;
using Layout = Descriptor<cublasLtMatrixLayout_t, cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutSetAttribute,
                          cublasLtMatrixLayoutDestroy>;
using Preference = Descriptor<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceCreate,
                              cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreferenceDestroy>;

/// The largest power of two, up to 256, that divides the address and the step.
uint32_t alignment_of(const void* address, int64_t step = 0) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) | static_cast<uintptr_t>(step) | 256);
}

/// All that cuBLASLt is told about a batch of matrices, but their address.
struct Matrices {
  cudaDataType type;
  int64_t batch, runs, length, batch_stride, run_stride;
  uint32_t alignment;  ///< of every matrix, in bytes

  /// `format` is that of u8 codes.
  explicit Matrices(const View& view, Fp8 format = Fp8::e4m3)
      : type(view.dtype == DType::f32    ? CUDA_R_32F
             : view.dtype == DType::bf16 ? CUDA_R_16BF
             : view.dtype == DType::f16  ? CUDA_R_16F
             : format == Fp8::e4m3       ? CUDA_R_8F_E4M3
                                         : CUDA_R_8F_E5M2),
        batch(view.size(0)),
        runs(view.size(1)),
        length(view.size(2)),
        batch_stride(batch > 1 ? view.stride(0) : 0),
        run_stride(view.stride(1)),
        alignment(alignment_of(view.data, batch_stride * size_of(view.dtype))) {}

  auto operator<=>(const Matrices&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it
};

std::string to_string(const Matrices& m) {
  return concat(Dims{m.batch, m.runs, m.length}, " by ", Dims{m.batch_stride, m.run_stride}, " at ", m.alignment);
}

struct MatricesLayout : Layout {
  explicit MatricesLayout(const Matrices& m) : Layout(m.type, m.length, m.runs, m.run_stride) {
    if (m.batch == 1) return;
    set<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(m.batch));
    set<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride);
  }
};

/// Everything that a plan depends on.
struct Problem {
  int device;
  Matrices a, b, addend, out;
  bool a_transposed, b_transposed, tf32, adds;
  uint32_t bias_alignment;  ///< which the heuristic reads off the bias's address; 0 without a bias

  auto operator<=>(const Problem&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it
};

/// What FP8 factors add to a product.
struct Scaling {
  Fp8 a_format = Fp8::e4m3;
  const void *a_scale = nullptr, *b_scale = nullptr;
};

std::string name_of(const Gemm& call, const Problem& p) {
  return concat(Gemm::kName, ' ', call.a.dtype, p.a.type == CUDA_R_8F_E5M2 ? " e5m2" : "", p.tf32 ? " tf32" : "", " a ",
                p.a, p.a_transposed ? " transposed" : "", " b ", p.b, p.b_transposed ? " transposed" : "", " out ",
                call.out.dtype, " at ", p.out.alignment,
                p.bias_alignment > 0 ? concat(" bias at ", p.bias_alignment) : "",
                p.adds ? concat(" addend at ", p.addend.alignment) : "", " with cuBLASLt ", cublasLtGetVersion());
}

/// The heuristic's first few algorithms. It is not told of an addend, with which its first may take twice as long as
/// another.
class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Problem& problem, const Gemm& call, const void* bias, const Scaling& scaling)
      : handle_(handle),
        name_(name_of(call, problem)),
        operation_(problem.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
        a_(problem.a),
        b_(problem.b),
        out_(problem.out) {
    operation_.set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, problem.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    operation_.set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, problem.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    operation_.set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE,
                             bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
    if (call.a.dtype == DType::u8) operation_.set<int32_t>(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, CUDA_R_16BF);
    set_pointers(bias, scaling);

    Preference preference;
    preference.set<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
    // A split k is then added up in f32 from the workspace, in a fixed order.
    preference.set<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    preference.set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.b.alignment);
    preference.set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.a.alignment);
    preference.set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.addend.alignment);
    preference.set<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.out.alignment);

    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle, operation_, b_, a_, out_, out_, preference,
                                                                 kMostAlgorithms, algorithms_.data(), &found);
    count_ = is_accepted(status, "choose an algorithm") ? found : 0;
  }

  /// False if cuBLASLt cannot do it.
  bool run(const Context& context, const Gemm& call, const void* bias, const Scaling& scaling) {
    if (count_ == 0) return false;
    set_pointers(bias, scaling);
    const auto run = [&](const Context& in, int position) { return position < count_ && multiply(in, call, position); };
    const auto decide = [&](bool may_time) {
      const View updated = call.epilogue.addend.data == call.out.data ? call.out : View();
      return may_time ? fastest(context, {count_, 0, call.flops(), updated, run}) : 0;
    };
    return run(context, is_contested(call.flops()) ? choice_for(context, name_, decide) : 0);
  }

 private:
  static constexpr int kMostAlgorithms = 8;
  static constexpr uint64_t kMostWorkspace = 32 << 20;  ///< what NVIDIA advises for Hopper

  bool multiply(const Context& context, const Gemm& call, int position) {
    cublasLtMatmulHeuristicResult_t& algorithm = algorithms_[position];
    if (algorithm.state != CUBLAS_STATUS_SUCCESS) return false;
    const View& addend = call.epilogue.addend;
    const float alpha = 1, beta = addend ? 1 : 0;
    const size_t bytes = algorithm.workspaceSize;
    void* workspace = bytes > 0 ? context.scratch<char>(static_cast<int64_t>(bytes)) : nullptr;
    algorithm.state = cublasLtMatmul(handle_, operation_, &alpha, call.b.data, b_, call.a.data, a_, &beta,
                                     addend ? addend.data : call.out.data, out_, call.out.data, out_, &algorithm.algo,
                                     workspace, bytes, stream_of(context));
    return is_accepted(algorithm.state, "multiply");
  }

  /// cuBLASLt words its refusal of a problem in two ways. Any other failure is an error.
  static bool is_accepted(cublasStatus_t status, const char* action) {
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return false;
    check(status, action);
    return true;
  }

  void set_pointers(const void* bias, const Scaling& scaling) {
    if (bias != nullptr) operation_.set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (scaling.a_scale == nullptr) return;
    operation_.set<const void*>(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scaling.b_scale);
    operation_.set<const void*>(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scaling.a_scale);
  }

  cublasLtHandle_t handle_;
  std::string name_;
  Operation operation_;
  MatricesLayout a_, b_, out_;
  std::array<cublasLtMatmulHeuristicResult_t, kMostAlgorithms> algorithms_{};
  int count_ = 0;
};

/// cuBLASLt wants the bias aligned, and in the output's type, or bf16 beside FP8.
const void* vendor_bias(const Context& context, const Gemm& call) {
  const View& bias = call.epilogue.bias;
  const DType dtype = call.a.dtype == DType::u8 ? DType::bf16 : call.out.dtype;
  if (!bias || (bias.dtype == dtype && is_aligned(bias.data, 16))) return bias.data;
  const View converted = context.scratch(dtype, bias.sizes);
  copy(context, converted, bias);
  return converted.data;
}

/// All but the activation.
bool vendor_gemm(const Context& context, const Gemm& call, const Scaling& scaling = {}) {
  const StoredFactor a(call.a), b(call.b);
  const auto overlaps = [](const View& stored) { return stored.stride(1) < stored.size(2); };
  if (call.a.dtype == DType::f64 || overlaps(a.view) || overlaps(b.view)) return false;

  const auto dense = [&](const View& view) { return Matrices(dense_view(view.data, view.dtype, call.out.sizes)); };
  const void* bias = vendor_bias(context, call);
  const Problem problem{.device = context.device,
                        .a = Matrices(a.view, scaling.a_format),
                        .b = Matrices(b.view),
                        .addend = dense(call.epilogue.addend ? call.epilogue.addend : call.out),
                        .out = dense(call.out),
                        .a_transposed = a.is_transposed,
                        .b_transposed = b.is_transposed,
                        .tf32 = context.tf32 && call.a.dtype == DType::f32,
                        .adds = static_cast<bool>(call.epilogue.addend),
                        .bias_alignment = bias != nullptr ? alignment_of(bias) : 0};

  // A plan holds the bias's address while it runs, so each host thread has its own.
  constexpr size_t kMostPlans = 4096;
  static thread_local std::map<Problem, Plan> plans;
  if (plans.size() == kMostPlans) plans.clear();
  Plan& plan = plans.try_emplace(problem, handle_of(context), problem, call, bias, scaling).first->second;
  return plan.run(context, call, bias, scaling);
}

/// `view` itself if it has these sizes and can be read in chunks, and otherwise such a copy, filled up with zeros.
View padded(const Context& context, const View& view, const Dims& sizes) {
  if (view.sizes == sizes && is_chunked(view)) return view;
  const View larger = context.scratch(view.dtype, sizes);
  clear(context, larger.data, larger.numel() * size_of(view.dtype));
  copy(context, {larger.data, view.dtype, view.sizes, larger.strides}, view);
  return larger;
}

/// cuBLASLt's fast tensor-core kernels need rows of whole 16-byte chunks. A large product without them, such as a layer
/// of 189 inputs or outputs, is worth the copies that round its sizes up.
bool aligned_vendor_gemm(const Context& context, const Gemm& call) {
  constexpr double kWorthPadding = 1 << 22;  // FLOPs
  const StoredFactor a(call.a), b(call.b);
  const bool on_tensor_cores = is_half(call.a.dtype) || (call.a.dtype == DType::f32 && context.tf32);
  if (!on_tensor_cores || call.out.size(0) > 1 || call.flops() < kWorthPadding ||
      (is_chunked(a.view) && is_chunked(b.view) && is_chunked(call.out)))
    return vendor_gemm(context, call);

  // Only sizes that lie along some row need to grow.
  const auto grown = [&](int64_t size, bool along_a_row) {
    return along_a_row ? round_up(size, 16 / size_of(call.a.dtype)) : size;
  };
  const int64_t m = grown(call.out.size(1), a.is_transposed), n = grown(call.out.size(2), true);
  const int64_t k = grown(call.a.size(2), !a.is_transposed || b.is_transposed);
  const auto factor = [&](const StoredFactor& stored, int64_t rows, int64_t columns) {
    if (!stored.is_transposed) return padded(context, stored.view, {1, rows, columns});
    const View view = padded(context, stored.view, {1, columns, rows});
    return View{view.data, view.dtype, {1, rows, columns}, {view.stride(0), 1, view.stride(1)}};
  };
  const View &bias = call.epilogue.bias, &addend = call.epilogue.addend;
  const Dims sizes{1, m, n};
  const bool in_place = call.out.sizes == sizes && is_chunked(call.out);
  const View out = in_place ? call.out : context.scratch(call.out.dtype, sizes);
  const Epilogue epilogue{bias ? padded(context, bias, {n}) : bias, addend ? padded(context, addend, sizes) : addend};
  if (!vendor_gemm(context, {out, factor(a, m, k), factor(b, k, n), epilogue})) return false;
  if (!in_place) copy(context, call.out, {out.data, out.dtype, call.out.sizes, out.strides});
  return true;
}

bool vendor_wanted() {
  const char* setting = std::getenv("KINEMA_CUDA_GEMM");
  const std::string_view choice = setting != nullptr ? setting : "cublas";
  require(choice == "cublas" || choice == "own", "KINEMA_CUDA_GEMM must be cublas or own, got '", choice, "'");
  return choice == "cublas";
}

void gemm(const Context& context, const Gemm& call) {
  static const bool kVendorWanted = vendor_wanted();
  if (!kVendorWanted || !aligned_vendor_gemm(context, call)) return own_gemm(context, call);
  if (call.epilogue.activation == Activation::relu) rectify(context, call.out);
}

void scaled_gemm(const Context& context, const ScaledGemm& call) {
  int major = 0, minor = 0;
  cuda::check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, context.device), "describe the GPU");
  cuda::check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, context.device), "describe the GPU");
  require(10 * major + minor >= 89, "GPU ", context.device, " has compute capability ", major, '.', minor,
          ", and FP8 needs 8.9 (Ada, Hopper) or later. Use the precision bf16");
  require<Error>(vendor_gemm(context, call, {call.a_format, call.a_scale.data, call.b_scale.data}),
                 "cuBLASLt has no FP8 product of ", call.a.sizes, " by ", call.b.sizes, ". Use the precision bf16");
  if (call.epilogue.activation == Activation::relu) rectify(context, call.out);
}

}  // namespace

void add_gemm(KernelTable& table) {
  table.add(gemm);
  table.add(scaled_gemm);
}

}  // namespace kinema::kernels::cuda
