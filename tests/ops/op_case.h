// The one table of op cases. It drives the comparison with a plain composition on each device and in each precision,
// the gradient check, and kinema-bench. To cover a new op or a new fast path, add a case to a *_cases.cpp file.
#pragma once

#include <functional>
#include <string>

#include "engine/core/precision.h"
#include "engine/ops/ops.h"
#include "kernels/gemm/gemm.h"

namespace kinema::testing {

struct Input {
  enum class Kind {
    activation,  ///< has the type under test, and a gradient
    weight,      ///< stays f32 in 16-bit runs, and has a gradient
    constant,    ///< f32, without a gradient
    index,       ///< i64 in [0, scale)
    mask,        ///< bool, mostly true
  };

  Dims shape;
  Kind kind = Kind::activation;
  double scale = 1;  ///< floats are uniform in centre +- scale
  double centre = 0;
  bool channels_last = false;

  Input around(double new_centre, double new_scale) const {
    return {shape, kind, new_scale, new_centre, channels_last};
  }
  Input positive() const { return around(1.5, 1); }
  Input in_channels_last() const { return {shape, kind, scale, centre, true}; }
};

inline Input activation(const Dims& shape) { return {shape}; }
inline Input weight(const Dims& shape) { return {shape, Input::Kind::weight}; }
inline Input constant(const Dims& shape) { return {shape, Input::Kind::constant}; }
inline Input index(const Dims& shape, int64_t bound) { return {shape, Input::Kind::index, static_cast<double>(bound)}; }
inline Input mask(const Dims& shape) { return {shape, Input::Kind::mask}; }

using kernels::Activation;
using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensors&)>;

struct OpCase {
  std::string name;  ///< FAMILY/DETAIL
  std::vector<Input> inputs;
  Function op;
  /// The composition of simple ops that defines `op`, for any floating type. Left out for the simple ops themselves,
  /// which then also run in f64.
  Function plain;
  /// The values by host arithmetic, from f64 inputs on the CPU; for the simple ops.
  Function oracle;
  bool has_dropout = false;
  /// `op` is several ops, which are compiled to reach a kernel that has them all. Set by `fused`.
  bool is_fused = false;
};

OpCase fused(OpCase op_case);

/// Runs work that calls or differentiates a case's op, under a compiler if the case is fused.
void as_case_needs(const OpCase& op_case, Device device, const std::function<void()>& work);

/// A case's name, as the way to ask for one: "conv/4x64x32x32 to 128 k3x3 s1x1 relu".
class CaseName {
 public:
  explicit CaseName(std::string text);

  /// Its list of sizes number `i`, which must have `count` of them, if that is given.
  const Dims& sizes(size_t i, int count = 0) const;
  int64_t size(size_t i) const { return sizes(i, 1)[0]; }
  bool has(std::string_view word) const { return text_.find(word) != std::string::npos; }

 private:
  std::string text_;
  std::vector<Dims> sizes_;
};

class CaseTable {
 public:
  /// `batch` scales the published shapes.
  explicit CaseTable(int64_t batch = 1);

  int64_t batch() const { return batch_; }
  /// Small and ragged: for checking.
  void test(OpCase op_case) { tests_.push_back(std::move(op_case)); }
  /// At a published model's shape: for timing.
  void bench(OpCase op_case) { benchmarks_.push_back(std::move(op_case)); }
  /// For timing at any shape. In `form`, capitals stand for sizes, and what is in brackets may be left out.
  void family(const std::string& form, std::function<OpCase(const CaseName&)> make);

  /// The case that one of the families makes of a name.
  OpCase named(const std::string& name) const;
  const std::vector<std::string>& forms() const { return forms_; }
  const std::vector<OpCase>& tests() const { return tests_; }
  const std::vector<OpCase>& benchmarks() const { return benchmarks_; }

 private:
  int64_t batch_;
  std::vector<OpCase> tests_, benchmarks_;
  std::vector<std::string> forms_;
  std::vector<std::function<OpCase(const CaseName&)>> makers_;
};

void add_basic_cases(CaseTable& table);
void add_product_cases(CaseTable& table);
void add_conv_cases(CaseTable& table);
void add_image_cases(CaseTable& table);
void add_norm_cases(CaseTable& table);
void add_attention_cases(CaseTable& table);
void add_body_cases(CaseTable& table);

/// Seeded values that `dtype` holds exactly, as f64 (or i64, or bool) on the CPU.
Tensors make_values(const OpCase& op_case, DType dtype);
/// Those values as a run in `dtype` on `device` takes them: converted, laid out, and made leaves.
Tensors make_arguments(const OpCase& op_case, const Tensors& values, DType dtype, Device device);

/// Cases run in RandomScope(kSeed, kStep), and name their dropout "dropout".
inline constexpr int64_t kSeed = 7, kStep = 3;

/// What that dropout multiplies by (0 or 1 / (1 - p)), worked out on the host, in `like`'s shape, type and device.
/// Rows are numbered as if padded to a multiple of `row_multiple` elements.
Tensor dropout_factors(const Tensor& like, double probability, int64_t row_multiple = 1);

/// "2x3x4"
std::string label(const Dims& dims);

}  // namespace kinema::testing
