#include "tests/ops/op_case.h"

#include "engine/autograd/autograd.h"
#include "engine/compiler/compiler.h"
#include "engine/core/layout.h"
#include "engine/core/random.h"
#include "engine/core/storage.h"

namespace kinema::testing {

CaseTable::CaseTable(int64_t batch) : batch_(batch) {
  for (auto* add : {add_basic_cases, add_product_cases, add_conv_cases, add_image_cases, add_norm_cases,
                    add_attention_cases, add_body_cases})
    add(*this);
}

CaseName::CaseName(std::string text) : text_(std::move(text)) {
  constexpr const char* kDigits = "0123456789";
  for (size_t at = text_.find_first_of(kDigits), end = 0; at != std::string::npos;
       at = text_.find_first_of(kDigits, end)) {
    if (sizes_.empty() || at != end + 1 || text_[end] != 'x') sizes_.emplace_back();
    end = std::min(text_.find_first_not_of(kDigits, at), text_.size());
    require(end - at < 10, "'", text_, "' has a size of more than nine digits");
    sizes_.back().push_back(std::stoll(text_.substr(at, end - at)));
  }
}

const Dims& CaseName::sizes(size_t i, int count) const {
  require(i < sizes_.size(), "sizes are missing");
  require(count == 0 || sizes_[i].size() == count, "expected ", count, " sizes in place of ", label(sizes_[i]));
  return sizes_[i];
}

void CaseTable::family(const std::string& form, std::function<OpCase(const CaseName&)> make) {
  forms_.push_back(form);
  makers_.push_back(std::move(make));
}

OpCase CaseTable::named(const std::string& name) const {
  const std::string family = name.substr(0, name.find_first_of("0123456789"));
  for (size_t i = 0; i < forms_.size(); ++i) {
    const std::string& form = forms_[i];
    if (form.substr(0, form.find_first_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ")) != family) continue;
    try {
      OpCase made = makers_[i](CaseName(name));
      require(made.name == name, "the nearest is '", made.name, "'");
      for (const Input& input : made.inputs) require(input.shape.product() > 0, "an input would be empty");
      return made;
    } catch (const InputError& error) {
      fail("'", name, "' is not of the form '", form, "': ", error.what());
    }
  }
  fail("no kernel's name starts like '", name, "'; --list prints the forms");
}

OpCase fused(OpCase op_case) {
  op_case.is_fused = true;
  op_case.op = [op = op_case.op](const Tensors& x) { return compiler_for(x[0].device())([&] { return op(x); }); };
  return op_case;
}

void as_case_needs(const OpCase& op_case, Device device, const std::function<void()>& work) {
  op_case.is_fused ? compiler_for(device)(work) : work();
}

Tensors make_values(const OpCase& op_case, DType dtype) {
  const RandomScope draws(0, 0, Device::cpu());
  Tensors values;
  for (const Input& input : op_case.inputs) {
    const Tensor uniform = random_uniform(op_case.name, input.shape);
    if (input.kind == Input::Kind::index) {
      values.push_back((uniform * input.scale).to(DType::i64));
    } else if (input.kind == Input::Kind::mask) {
      values.push_back(uniform < 0.7);
    } else {
      values.push_back(lerp(input.centre - input.scale, input.centre + input.scale, uniform).to(dtype).to(DType::f64));
    }
  }
  return values;
}

Tensors make_arguments(const OpCase& op_case, const Tensors& values, DType dtype, Device device) {
  Tensors arguments;
  for (size_t i = 0; i < values.size(); ++i) {
    const Input& input = op_case.inputs[i];
    Tensor x = values[i];
    if (is_floating(x.dtype())) {
      const Dims strides = input.channels_last ? channels_last_strides(x.shape()) : contiguous_strides(x.shape());
      x = laid_out(x, strides, input.kind == Input::Kind::activation ? dtype : promote(dtype, DType::f32));
    }
    x = x.to(device);
    if (input.kind == Input::Kind::weight && x.dtype() == DType::f32) x.storage()->rounded = Storage::Rounded{};
    arguments.push_back(input.kind == Input::Kind::activation || input.kind == Input::Kind::weight ? leaf(x) : x);
  }
  return arguments;
}

Tensor dropout_factors(const Tensor& like, double probability, int64_t row_multiple) {
  const kernels::Dropout dropout{static_cast<float>(probability)};
  const kernels::Philox generator = kernels::make_philox(kSeed, kStep, kernels::hash_name("dropout"));
  const int64_t width = like.size(-1), pitch = round_up(width, row_multiple);
  std::vector<double> factors(like.numel());
  for (int64_t i = 0; i < like.numel(); ++i) {
    const int64_t element = i / width * pitch + i % width;
    factors[i] = dropout.keeps(generator(element / 8), static_cast<int>(element % 8)) ? 1 / (1 - probability) : 0;
  }
  return from_vector(factors).reshape(like.shape()).to(like.dtype()).to(like.device());
}

std::string label(const Dims& dims) {
  std::string text;
  for (int64_t size : dims) text += concat(text.empty() ? "" : "x", size);
  return text.empty() ? "scalar" : text;
}

}  // namespace kinema::testing
