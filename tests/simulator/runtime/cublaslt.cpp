// cuBLASLt: the handle, the heuristic and a matmul on the host. Descriptors are the real library's, and are read back
// through it. It checks little when they are made, so the rules of cublasLt.h are enforced here.
#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <cstring>

#include "tests/simulator/fault.h"
#include "tests/simulator/floats.h"
#include "tests/simulator/fp8.h"
#include "tests/simulator/runtime/graphs.h"

struct cublasLtContext {};

namespace kinema::sim {
namespace {

void require(bool holds, const std::string& rule) {
  if (!holds) fault("bad cuBLASLt call: " + rule);
}

/// The library may have been loaded locally, where the dynamic linker would not look for us.
template <class Function>
Function* real_function(const char* name) {
  void* library = dlopen(text("libcublasLt.so.", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* function = library ? dlsym(library, name) : nullptr;
  if (!function) fault(text("cannot find ", name, ": the real cuBLASLt must be loaded, as a shared library"));
  return reinterpret_cast<Function*>(function);
}

template <class T, class Descriptor, class Attribute>
T read_attribute(const char* getter, Descriptor descriptor, Attribute attribute) {
  static const auto kGet = real_function<cublasStatus_t(Descriptor, Attribute, void*, size_t, size_t*)>(getter);
  T value{};
  size_t written = 0;
  require(kGet(descriptor, attribute, &value, sizeof value, &written) == CUBLAS_STATUS_SUCCESS,
          text(getter, " refuses attribute ", attribute, "; is the descriptor valid?"));
  return value;
}

template <class T>
T get(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  return read_attribute<T>("cublasLtMatrixLayoutGetAttribute", layout, attribute);
}

template <class T>
T get(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t attribute) {
  return read_attribute<T>("cublasLtMatmulDescGetAttribute", description, attribute);
}

template <class T>
T get(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute) {
  return read_attribute<T>("cublasLtMatmulPreferenceGetAttribute", preference, attribute);
}

bool is_fp8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
uint64_t size_of(cudaDataType type) { return type == CUDA_R_32F ? 4 : is_fp8(type) ? 1 : 2; }

/// A batch of matrices, as stored: `lines` runs of `length` elements, `ld` apart.
struct Matrix {
  const char* name;
  cudaDataType type;
  uint64_t length, lines;
  int64_t ld, stride = 0;
  int32_t batches = 1;
  bool is_row_major = false;
  bool lines_are_rows = false;  // in the product, after any transposition

  uint64_t rows() const { return lines_are_rows ? lines : length; }
  uint64_t columns() const { return lines_are_rows ? length : lines; }
  /// Where an element lies in a dense column-major copy.
  uint64_t dense_index(uint64_t line, uint64_t i) const {
    return lines_are_rows ? i * lines + line : line * length + i;
  }
  uint64_t address(const void* base, int64_t batch, uint64_t line) const {
    return address_of(base) + (batch * stride + line * ld) * size_of(type);
  }
};

Matrix describe(const char* name, cublasLtMatrixLayout_t layout, int32_t operation = CUBLAS_OP_N) {
  const auto order = get<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_ORDER);
  const auto rows = get<uint64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
             columns = get<uint64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS);
  const bool by_rows = order == CUBLASLT_ORDER_ROW;
  const Matrix m{.name = name,
                 .type = get<cudaDataType>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
                 .length = by_rows ? columns : rows,
                 .lines = by_rows ? rows : columns,
                 .ld = get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD),
                 .stride = get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
                 .batches = get<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
                 .is_row_major = by_rows,
                 .lines_are_rows = by_rows == (operation == CUBLAS_OP_N)};
  require(by_rows || order == CUBLASLT_ORDER_COL, text(name, " must be in row or column order"));
  require(m.type == CUDA_R_32F || m.type == CUDA_R_16BF || m.type == CUDA_R_16F || is_fp8(m.type),
          text(name, " must be f32, bf16, f16 or FP8"));
  require(rows > 0 && columns > 0 && m.batches > 0, text(name, " is empty"));
  require(m.ld >= static_cast<int64_t>(m.length), text("the leading dimension of ", name, " is ", m.ld, ", below its ",
                                                       m.length, by_rows ? " columns" : " rows"));
  return m;
}

/// D = epilogue(alpha A B + beta C + bias), with its rules checked.
struct Problem {
  Problem(cublasLtMatmulDesc_t what, cublasLtMatrixLayout_t a_layout, cublasLtMatrixLayout_t b_layout,
          cublasLtMatrixLayout_t c_layout, cublasLtMatrixLayout_t d_layout)
      : a(describe("A", a_layout, get<int32_t>(what, CUBLASLT_MATMUL_DESC_TRANSA))),
        b(describe("B", b_layout, get<int32_t>(what, CUBLASLT_MATMUL_DESC_TRANSB))),
        c(describe("C", c_layout)),
        d(describe("D", d_layout)),
        compute(get<int32_t>(what, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE)),
        epilogue(get<uint32_t>(what, CUBLASLT_MATMUL_DESC_EPILOGUE)),
        pointer_mode(get<int32_t>(what, CUBLASLT_MATMUL_DESC_POINTER_MODE)),
        bias(get<void*>(what, CUBLASLT_MATMUL_DESC_BIAS_POINTER)),
        bias_stride(get<int64_t>(what, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE)),
        bias_type(is_fp8(a.type) && d.type == CUDA_R_32F ? CUDA_R_16BF : d.type),
        scales{get<void*>(what, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER),
               get<void*>(what, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)} {
    const auto shape = [](const Matrix& m) {
      return text(m.name, " is ", m.batches, " x ", m.rows(), " x ", m.columns());
    };
    require(a.columns() == b.rows() && a.rows() == d.rows() && b.columns() == d.columns() && c.rows() == d.rows() &&
                c.columns() == d.columns() && a.batches == d.batches && b.batches == d.batches &&
                c.batches == d.batches,
            text("the shapes do not fit: ", shape(a), ", ", shape(b), ", ", shape(c), " and ", shape(d)));
    if (is_fp8(a.type)) {
      check_fp8();
    } else {
      require(a.type == b.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F),
              "A and B must have one type, and C and D either that or f32");
      require(!scales[0] && !scales[1], "only FP8 factors have scales");
    }
    require(c.is_row_major == d.is_row_major, "C and D must have one order");
    require(d.batches == 1 || d.stride != 0, "the batches of D overlap");
    require(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
                (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a.type == CUDA_R_32F),
            "the compute type must be CUBLAS_COMPUTE_32F, or its _FAST_TF32 variant for f32 inputs");
    require(get<int32_t>(what, CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_32F, "the scale type must be f32");
    require(get<int32_t>(what, CUBLASLT_MATMUL_DESC_TRANSC) == CUBLAS_OP_N, "C cannot be transposed");
    require(pointer_mode == CUBLASLT_POINTER_MODE_HOST || pointer_mode == CUBLASLT_POINTER_MODE_DEVICE,
            "alpha and beta must be scalars");
    require(epilogue == CUBLASLT_EPILOGUE_DEFAULT || (epilogue && !(epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS)),
            text("epilogue ", epilogue, " is not implemented; bias and ReLU are"));
    require(epilogue == CUBLASLT_EPILOGUE_DEFAULT || !d.is_row_major, "an epilogue needs D in column order");
    const auto declared = get<int32_t>(what, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
    require(!has(CUBLASLT_EPILOGUE_BIAS) || declared == -1 || declared == bias_type,
            "the bias must have the type of D, or bf16 where FP8 factors give f32");
  }

  void check_fp8() const {
    require(is_fp8(b.type) && (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3),
            "beside an FP8 factor the other must be FP8, and one of them E4M3");
    require(c.type == d.type && !is_fp8(d.type), "C and D must have one type, and FP8 results are not implemented");
    require(a.lines_are_rows && !b.lines_are_rows, "FP8 factors must both lie along k");
    for (const Matrix& m : {a, b, c, d}) {
      require(m.length * size_of(m.type) % 16 == 0 && m.ld * size_of(m.type) % 16 == 0,
              text("with FP8, the lines of ", m.name, " must be multiples of 16 bytes"));
    }
    for (const void* scale : scales) require(address_of(scale) % 16 == 0, "scales must be aligned to 16 bytes");
  }

  bool has(cublasLtEpilogue_t part) const { return epilogue & part; }

  Matrix a, b, c, d;
  int32_t compute;
  uint32_t epilogue;
  int32_t pointer_mode;
  const void* bias;
  int64_t bias_stride;
  cudaDataType bias_type;
  std::array<const void*, 2> scales;  // of A and B, on the device; null means 1
};

/// What the heuristic hides in its answer: the most that the caller's preference let an algorithm assume.
struct Algorithm {
  static constexpr uint64_t kMark = 0x6b696e656d61;
  uint64_t mark = kMark;
  uint64_t workspace_bytes = 0;
  uint32_t alignment[4] = {};  // of A, B, C and D
  int position = 0;            // in the heuristic's list. Each adds in an order of its own.
};
constexpr int kAlgorithms = 3;
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

/// One matrix of a batch, dense and column-major.
std::vector<float> load(Memory& memory, const Matrix& m, const void* base, int64_t batch) {
  std::vector<float> dense(m.length * m.lines), words(m.length);
  std::vector<uint16_t> halves(m.length);
  for (uint64_t line = 0; line < m.lines; ++line) {
    void* to = m.type == CUDA_R_32F ? static_cast<void*>(words.data()) : halves.data();
    if (!memory.read(to, m.address(base, batch, line), m.length * size_of(m.type))) {
      fault(text("unwritten memory: read of ", m.name, "\n  in cublasLtMatmul"));
    }
    for (uint64_t i = 0; i < m.length; ++i) {
      dense[m.dense_index(line, i)] = m.type == CUDA_R_32F       ? words[i]
                                      : m.type == CUDA_R_8F_E4M3 ? E4m3::widen(static_cast<uint8_t*>(to)[i])
                                      : m.type == CUDA_R_8F_E5M2 ? E5m2::widen(static_cast<uint8_t*>(to)[i])
                                      : m.type == CUDA_R_16F     ? F16::widen(halves[i])
                                                                 : Bf16::widen(halves[i]);
    }
  }
  return dense;
}

void store(Memory& memory, const Matrix& m, void* base, int64_t batch, const std::vector<float>& dense) {
  std::vector<float> words(m.length);
  std::vector<uint16_t> halves(m.length);
  for (uint64_t line = 0; line < m.lines; ++line) {
    for (uint64_t i = 0; i < m.length; ++i) {
      words[i] = dense[m.dense_index(line, i)];
      halves[i] = m.type == CUDA_R_16F ? F16::narrow(words[i]) : Bf16::narrow(words[i]);
    }
    const void* from = m.type == CUDA_R_32F ? static_cast<void*>(words.data()) : halves.data();
    memory.write(m.address(base, batch, line), from, m.length * size_of(m.type));
  }
}

/// Sums in runs, so that the error grows with k about as slowly as a real kernel's.
std::vector<float> multiply(const std::vector<float>& a, const std::vector<float>& b, uint64_t m, uint64_t n,
                            uint64_t k, uint64_t terms) {
  std::vector<float> product(m * n), run(m);
  for (uint64_t column = 0; column < n; ++column) {
    for (uint64_t first = 0; first < k; first += terms) {
      std::fill(run.begin(), run.end(), 0.0f);
      for (uint64_t p = first; p < std::min(k, first + terms); ++p) {
        const float factor = b[column * k + p];
        for (uint64_t row = 0; row < m; ++row) run[row] += a[p * m + row] * factor;
      }
      for (uint64_t row = 0; row < m; ++row) product[column * m + row] += run[row];
    }
  }
  return product;
}

struct Operands {
  const void *alpha, *beta, *a, *b, *c;
  void* d;
};

/// A scalar on the host is read at the call, and so stays what it was in a graph.
std::optional<float> on_host(const Problem& p, const char* name, const void* pointer) {
  if (p.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE) return std::nullopt;
  require(pointer && !Memory::is_device_address(address_of(pointer)), text(name, " must be on the host"));
  return *static_cast<const float*>(pointer);
}

/// Checks the bounds of each operand, and computes nothing.
void touch_ends(Memory& memory, const Problem& p, const Operands& at) {
  const std::pair<const Matrix&, const void*> operands[] = {{p.a, at.a}, {p.b, at.b}, {p.c, at.c}, {p.d, at.d}};
  for (const auto& [m, base] : operands) {
    for (const uint64_t line : {address_of(base), m.address(base, p.d.batches - 1, m.lines - 1)})
      memory.record_read(line + (m.length - 1) * size_of(m.type), size_of(m.type));
  }
}

void run(Memory& memory, const Problem& p, const Operands& at, const std::array<std::optional<float>, 2>& scalars,
         const Algorithm& algorithm) {
  const auto scalar = [&](std::optional<float> known, const char* name, const void* pointer) {
    return known ? *known : load(memory, {name, CUDA_R_32F, 1, 1, 1}, pointer, 0)[0];
  };
  float alpha = scalar(scalars[0], "alpha", at.alpha);
  const float beta = scalar(scalars[1], "beta", at.beta);
  for (const void* scale : p.scales) alpha *= scale ? scalar({}, "a scale", scale) : 1;
  const uint64_t m = p.d.rows(), n = p.d.columns(), k = p.a.columns();
  const Matrix bias_layout{"the bias", p.bias_type, m, 1, 0, p.bias_stride};
  for (int64_t batch = 0; batch < p.d.batches; ++batch) {
    std::vector<float> a = load(memory, p.a, at.a, batch), b = load(memory, p.b, at.b, batch), c, bias;
    if (p.compute == CUBLAS_COMPUTE_32F_FAST_TF32) {
      for (float& x : a) x = round_tf32(x);
      for (float& x : b) x = round_tf32(x);
    }
    if (beta != 0) c = load(memory, p.c, at.c, batch);
    if (p.has(CUBLASLT_EPILOGUE_BIAS)) bias = load(memory, bias_layout, p.bias, batch);
    std::vector<float> d = multiply(a, b, m, n, k, 64 - 7 * algorithm.position);
    for (uint64_t i = 0; i < d.size(); ++i) {
      d[i] = alpha * d[i] + (c.empty() ? 0 : beta * c[i]) + (bias.empty() ? 0 : bias[i % m]);
      if (p.has(CUBLASLT_EPILOGUE_RELU)) d[i] = std::fmax(d[i], 0.0f);  // drops a NaN, as the manual allows
    }
    store(memory, p.d, at.d, batch, d);
  }
}

void check_pointers(const Problem& p, const Operands& at, const Algorithm& algorithm) {
  const std::pair<const Matrix&, const void*> operands[] = {{p.a, at.a}, {p.b, at.b}, {p.c, at.c}, {p.d, at.d}};
  for (int i = 0; i < 4; ++i) {
    const auto& [matrix, pointer] = operands[i];
    const uint64_t alignment = std::max<uint64_t>(algorithm.alignment[i], is_fp8(p.a.type) ? 16 : size_of(matrix.type));
    require(
        address_of(pointer) % alignment == 0,
        text(matrix.name, " is not aligned to the ", alignment,
             " bytes that the preference declared; set CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_", matrix.name, "_BYTES"));
  }
  require(at.d != at.a && at.d != at.b, "D must not be A or B");
  require(at.c != at.d || (p.c.ld == p.d.ld && (p.d.batches == 1 || p.c.stride == p.d.stride)),
          "in place, C and D must have one layout");
  require(!p.has(CUBLASLT_EPILOGUE_BIAS) || (p.bias && address_of(p.bias) % 16 == 0),
          "the bias must be set, and aligned to 16 bytes");
}

}  // namespace

KINEMA_EXPORT cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

KINEMA_EXPORT cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

KINEMA_EXPORT cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t what,
                                                            cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                                            cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                                            cublasLtMatmulPreference_t preference, int wanted,
                                                            cublasLtMatmulHeuristicResult_t results[], int* found) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  [[maybe_unused]] const Problem checked(what, a, b, c, d);
  *found = 0;
  if (is_switched_on("KINEMA_SIM_NO_ALGORITHM")) return CUBLAS_STATUS_NOT_SUPPORTED;

  Algorithm algorithm{
      .workspace_bytes = std::min<uint64_t>(get<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES), 1024)};
  for (int i = 0; i < 4; ++i) {
    algorithm.alignment[i] =
        get<uint32_t>(preference, cublasLtMatmulPreferenceAttributes_t(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i));
  }
  for (*found = std::min(wanted, kAlgorithms); algorithm.position < *found; ++algorithm.position) {
    cublasLtMatmulHeuristicResult_t& result = results[algorithm.position];
    result = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
    std::memcpy(&result.algo, &algorithm, sizeof algorithm);
  }
  return CUBLAS_STATUS_SUCCESS;
}

KINEMA_EXPORT cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t what, const void* alpha,
                                            const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                                            cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                                            cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                                            const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t workspace_bytes,
                                            cudaStream_t stream) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!chosen && is_switched_on("KINEMA_SIM_NO_ALGORITHM")) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Problem problem(what, a_layout, b_layout, c_layout, d_layout);
  const Operands operands{alpha, beta, a, b, c, d};
  Algorithm algorithm;
  if (chosen) std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof algorithm);
  require(algorithm.mark == Algorithm::kMark, "the algorithm did not come from the heuristic");
  require(address_of(workspace) % 256 == 0, "the workspace must be aligned to 256 bytes");
  require(workspace_bytes >= algorithm.workspace_bytes,
          text("the algorithm needs a workspace of ", algorithm.workspace_bytes, " bytes, and has ", workspace_bytes));
  check_pointers(problem, operands, algorithm);

  const std::array scalars{on_host(problem, "alpha", alpha), on_host(problem, "beta", beta)};
  submit(__func__, stream, [=](cudaStream_t on) {
    const auto device = Device::get();
    ++device->calls.matmuls;
    device->operate("cublasLtMatmul", on, [&] {
      if (algorithm.workspace_bytes) device->memory.record_write(address_of(workspace), algorithm.workspace_bytes);
      if (is_switched_on("KINEMA_SIM_ENDS_ONLY")) return touch_ends(device->memory, problem, operands);
      run(device->memory, problem, operands, scalars, algorithm);
    });
    const char* fastest = std::getenv("KINEMA_SIM_FASTEST_ALGORITHM");
    if (fastest && *fastest && std::atoi(fastest) != algorithm.position) {
      for (int delay = 1 << 10; delay > 0; --delay) device->timeline.tick();
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace kinema::sim
