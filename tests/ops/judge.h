// Runs a case of the table, and holds its results to those of its definition in f64.
#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "tests/ops/op_case.h"

namespace kinema::testing {

// Throughout, no precision means f64.

inline constexpr double kF32Tolerance = 1e-5, kF64Tolerance = 1e-12;

inline DType type_of(std::optional<Precision> precision) { return precision ? dtype_of(*precision) : DType::f64; }
inline const Function& definition(const OpCase& op_case) { return op_case.plain ? op_case.plain : op_case.op; }

/// A fixed upstream gradient, exact in every type.
Tensor upstream_for(const Tensor& output);

Tensor call(const Function& function, const Tensors& arguments, std::optional<Precision> precision);

/// The output, then each argument's gradient. Backward runs twice, so that kernels are seen both to overwrite a
/// gradient and to add to one; doubling and halving are exact.
Tensors run(const OpCase& op_case, const Function& function, const Tensors& values, std::optional<Precision> precision,
            Device device);

/// Whether the op's output and gradients on the test device are right, element by element and in the norm.
::testing::AssertionResult judge(const OpCase& op_case, std::optional<Precision> precision, const Tensors& values);
inline ::testing::AssertionResult judge(const OpCase& op_case, std::optional<Precision> precision) {
  return judge(op_case, precision, make_values(op_case, type_of(precision)));
}

/// The table's cases for checking.
const std::vector<OpCase>& cases();

/// A test of one of them.
class CaseTest : public ::testing::TestWithParam<size_t> {
 public:
  static std::string name_of(const ::testing::TestParamInfo<size_t>& info);

 protected:
  const OpCase& op_case = cases()[GetParam()];
};

/// Its parameters: the cases that have `text` in their names.
::testing::internal::ParamGenerator<size_t> cases_named(std::string_view text);

}  // namespace kinema::testing
