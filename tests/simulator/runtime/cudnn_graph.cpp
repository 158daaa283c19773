#include "tests/simulator/runtime/cudnn_graph.h"

#include <array>
#include <numeric>

#include "tests/simulator/floats.h"

namespace kinema::sim::cudnn {
namespace {

using Name = Record::Name;

struct Tensor {
  explicit Tensor(const Record& r)
      : id(r.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        type(r.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
        sizes(r.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(r.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)),
        is_virtual(r.value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
        is_by_value(r.value<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    require(is_floating() || (is_virtual && (type == CUDNN_DATA_INT32 || type == CUDNN_DATA_BOOLEAN)),
            text("tensor ", id, " must be f32, bf16 or f16, or a virtual index or mask"));
  }

  bool is_floating() const {
    return type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_BFLOAT16 || type == CUDNN_DATA_HALF;
  }

  int64_t count() const { return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); }
  uint64_t element_bytes() const { return type == CUDNN_DATA_FLOAT ? 4 : 2; }

  /// Of an element counted in row-major order, in bytes.
  uint64_t offset(int64_t index) const {
    int64_t elements = 0;
    for (size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis]) elements += index % sizes[axis] * strides[axis];
    return elements * element_bytes();
  }

  uint32_t narrow(float x) const {
    return type == CUDNN_DATA_FLOAT ? bits_of(x) : type == CUDNN_DATA_HALF ? F16::narrow(x) : Bf16::narrow(x);
  }
  float widen(uint32_t bits) const {
    return type == CUDNN_DATA_FLOAT ? float_of(bits) : type == CUDNN_DATA_HALF ? F16::widen(bits) : Bf16::widen(bits);
  }
  float rounded(double x) const { return is_floating() ? widen(narrow(static_cast<float>(x))) : static_cast<float>(x); }

  int64_t id;
  cudnnDataType_t type;
  std::vector<int64_t> sizes, strides;
  bool is_virtual, is_by_value;
};

template <class F>
void for_each_tensor(const Record::Parts& operations, F f) {
  for (const auto& operation : operations) {
    for (const auto& [name, parts] : operation->parts) {
      if (parts.at(0)->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) f(*parts[0]);
    }
  }
}

/// Row-major, in cuDNN's order of axes.
using Values = std::vector<double>;

/// Sums in f64, and rounds each tensor to its type.
class Interpreter {
 public:
  Interpreter(const Execution& call, Memory& memory, bool spoils) : call_(call), memory_(memory), spoils_(spoils) {}

  void run(const Record& op) {
    switch (op.type) {
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return convolve(op, kY, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA);
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return convolve(op, kX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA);
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return convolve(op, kW, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA);
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return pointwise(op);
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return multiply(op);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return sum_rows(op);
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: return reshape(op);
      case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR: return attend(op);
      default: fault(text("cuDNN's operation ", op.type, " is not implemented"));
    }
  }

 private:
  /// In each direction, a convolution's attributes are numbered in this order.
  enum Role { kW, kX, kY, kAlpha = -3, kBeta, kGeometry };

  Values load(const Tensor& t) const {
    if (t.is_by_value) return {call_.scalars.at(t.id)};
    if (t.is_virtual) {
      require(virtuals_.contains(t.id), text("virtual tensor ", t.id, " is read before the operation that makes it"));
      return virtuals_.at(t.id);
    }
    Values values(t.count());
    for (int64_t i = 0; i < t.count(); ++i) {
      uint32_t bits = 0;
      if (!memory_.read(&bits, call_.addresses.at(t.id) + t.offset(i), t.element_bytes()))
        fault(text("unwritten memory: read of tensor ", t.id, "\n  in cudnnBackendExecute"));
      values[i] = t.widen(bits);
    }
    return values;
  }

  void store(const Tensor& t, Values values) {
    if (spoils_ && !t.is_virtual) values.back() += 1;
    for (double& value : values) value = t.rounded(value);
    if (t.is_virtual) return void(virtuals_[t.id] = std::move(values));
    for (int64_t i = 0; i < t.count(); ++i) {
      const uint32_t bits = t.narrow(static_cast<float>(values[i]));
      memory_.write(call_.addresses.at(t.id) + t.offset(i), &bits, t.element_bytes());
    }
  }

  /// Calls `f(tap, input position, output position)` for each that meet. All three count row-major over their axes.
  template <class F>
  static void for_each_meeting(const Record& geometry, const std::array<Tensor, 3>& t, F f, size_t axis = 0,
                               std::array<int64_t, 3> at = {}) {
    if (axis + 2 == t[kX].sizes.size()) return f(at);
    const int64_t stride = geometry.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)[axis],
                  dilation = geometry.list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS)[axis],
                  padding = geometry.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)[axis];
    const int64_t taps = t[kW].sizes[axis + 2], inputs = t[kX].sizes[axis + 2], outputs = t[kY].sizes[axis + 2];
    for (int64_t o = 0; o < outputs; ++o) {
      for (int64_t k = 0; k < taps; ++k) {
        if (const int64_t i = o * stride + k * dilation - padding; i >= 0 && i < inputs)
          for_each_meeting(geometry, t, f, axis + 1, {at[kW] * taps + k, at[kX] * inputs + i, at[kY] * outputs + o});
      }
    }
  }

  /// Whichever of the three is `made` sums the products of the other two.
  void convolve(const Record& op, Role made, Name alpha_name) {
    const auto name = [&](Role role) { return static_cast<Name>(alpha_name + (role - kAlpha)); };
    const Record& geometry = op.part(name(kGeometry));
    const std::array t{Tensor(op.part(name(kW))), Tensor(op.part(name(kX))), Tensor(op.part(name(kY)))};
    require(geometry.value<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
                geometry.value<int>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
                t[kW].sizes[1] == t[kX].sizes[1],
            "only cross-correlation in f32 and in one group is implemented");

    const int a = (made + 1) % 3, b = (made + 2) % 3;
    std::array<Values, 3> v;
    std::array<int64_t, 3> area{};
    for (int role : {kW, kX, kY}) {
      area[role] = t[role].count() / (t[role].sizes[0] * t[role].sizes[1]);
      v[role] = role == made ? Values(t[role].count()) : load(t[role]);
      if (!call_.on_tensor_cores) continue;
      for (double& x : v[role]) x = round_tf32(static_cast<float>(x));
    }
    const int64_t batch = t[kX].sizes[0], ins = t[kX].sizes[1], outs = t[kY].sizes[1];
    const std::array<int64_t, 3> step{area[kW], area[kX], 0};  // from one input channel to the next
    for_each_meeting(geometry, t, [&](const std::array<int64_t, 3>& at) {
      for (int64_t n = 0; n < batch; ++n) {
        for (int64_t k = 0; k < outs; ++k) {
          const std::array first{&v[kW][k * ins * area[kW] + at[kW]], &v[kX][n * ins * area[kX] + at[kX]],
                                 &v[kY][(n * outs + k) * area[kY] + at[kY]]};
          for (int64_t c = 0; c < ins; ++c)
            first[made][c * step[made]] += first[a][c * step[a]] * first[b][c * step[b]];
        }
      }
    });

    const auto alpha = op.value<float>(name(kAlpha)), beta = op.value<float>(name(kBeta));
    const Values old = beta != 0 ? load(t[made]) : Values(v[made].size());
    for (size_t i = 0; i < old.size(); ++i) v[made][i] = alpha * v[made][i] + beta * old[i];
    store(t[made], v[made]);
  }

  /// An operand, repeated to the sizes of `y`.
  Values broadcast(const Record& op, Name name, const Tensor& y) const {
    if (!op.parts.contains(name)) return Values(y.count());
    const Tensor t(op.part(name));
    const Values given = load(t);
    Values values(y.count());
    for (int64_t i = 0; i < y.count(); ++i) {
      int64_t index = 0, step = 1, rest = i;
      for (size_t axis = y.sizes.size(); axis-- > 0; step *= t.sizes[axis], rest /= y.sizes[axis])
        index += rest % y.sizes[axis] % t.sizes[axis] * step;
      values[i] = given[index];
    }
    return values;
  }

  void pointwise(const Record& op) {
    const Tensor y(op.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
    const Record& function = op.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = function.value<int>(CUDNN_ATTR_POINTWISE_MODE);
    const auto axis = function.value<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
    const int64_t step = std::reduce(y.sizes.begin() + axis + 1, y.sizes.end(), int64_t{1}, std::multiplies());
    Values x = load(Tensor(op.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)));
    const Values b = broadcast(op, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, y),
                 mask = broadcast(op, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, y);
    for (int64_t i = 0; i < y.count(); ++i) {
      switch (mode) {
        case CUDNN_POINTWISE_IDENTITY: break;
        case CUDNN_POINTWISE_ADD: x[i] += b[i]; break;
        case CUDNN_POINTWISE_SUB: x[i] -= b[i]; break;
        case CUDNN_POINTWISE_MUL: x[i] *= b[i]; break;
        case CUDNN_POINTWISE_EXP: x[i] = std::exp(x[i]); break;
        case CUDNN_POINTWISE_RELU_FWD: x[i] = std::fmax(x[i], 0.0); break;  // drops a NaN, as an engine may
        case CUDNN_POINTWISE_GEN_INDEX: x[i] = static_cast<double>(i / step % y.sizes[axis]); break;
        case CUDNN_POINTWISE_CMP_GE: x[i] = x[i] >= b[i]; break;
        case CUDNN_POINTWISE_BINARY_SELECT: x[i] = mask[i] != 0 ? x[i] : b[i]; break;
        default: require(false, text("pointwise mode ", mode, " is not implemented"));
      }
    }
    store(y, x);
  }

  /// Factors are rounded to the type of a 16-bit result, as a product on tensor cores needs.
  void multiply(const Record& op) {
    const Tensor a(op.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC)), b(op.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC)),
        c(op.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC));
    const int64_t m = c.sizes.end()[-2], n = c.sizes.back(), k = a.sizes.back(), rows = c.count() / n;
    require(a.count() == rows * k && b.count() == rows / m * k * n, "a matmul that broadcasts is not implemented");
    const Values left = load(a), right = load(b);
    Values sums(c.count());
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t p = 0; p < k; ++p) {
        const double factor = c.rounded(left[row * k + p]);
        for (int64_t j = 0; j < n; ++j) sums[row * n + j] += factor * right[(row / m * k + p) * n + j];
      }
    }
    store(c, sums);
  }

  void sum_rows(const Record& op) {
    const Tensor x(op.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC)), y(op.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC));
    const auto kind = op.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC).value<int>(CUDNN_ATTR_REDUCTION_OPERATOR);
    require(kind == CUDNN_REDUCE_TENSOR_ADD && y.sizes.back() == 1 && y.count() * x.sizes.back() == x.count(),
            "only a sum along the last axis is implemented");
    const Values terms = load(x);
    Values sums(y.count());
    for (int64_t i = 0; i < x.count(); ++i) sums[i / x.sizes.back()] += terms[i];
    store(y, sums);
  }

  /// The same memory, by other sizes and strides.
  void reshape(const Record& op) {
    const Tensor x(op.part(CUDNN_ATTR_OPERATION_RESHAPE_XDESC)), y(op.part(CUDNN_ATTR_OPERATION_RESHAPE_YDESC));
    const Values given = load(x);
    Values memory(x.offset(x.count() - 1) / x.element_bytes() + 1, NAN), values(y.count());
    for (int64_t i = 0; i < x.count(); ++i) memory[x.offset(i) / x.element_bytes()] = given[i];
    for (int64_t i = 0; i < y.count(); ++i) values[i] = memory.at(y.offset(i) / y.element_bytes());
    store(y, values);
  }

  /// The weights are rounded to v's type, as a product on tensor cores needs.
  void attend(const Record& op) {
    require(op.parts.size() == 6, "only attention with a scale, statistics and no mask is implemented");
    const Tensor q(op.part(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC)), k(op.part(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC)),
        v(op.part(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC));
    const Values qs = load(q), ks = load(k), vs = load(v);
    const double scale = load(Tensor(op.part(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC)))[0];
    const int64_t queries = q.sizes[2], keys = k.sizes[2], size = q.sizes[3], width = v.sizes[3],
                  rows = q.count() / size;
    Values out(rows * width), log_sums(rows), weights(keys);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first = row / queries * keys;
      const double* query = &qs[row * size];
      for (int64_t j = 0; j < keys; ++j)
        weights[j] = scale * std::inner_product(query, query + size, &ks[(first + j) * size], 0.0);
      const double top = *std::max_element(weights.begin(), weights.end());
      double sum = 0;
      for (double& weight : weights) sum += weight = std::exp(weight - top);
      log_sums[row] = top + std::log(sum);
      for (int64_t j = 0; j < keys; ++j) {
        const double weight = v.rounded(weights[j]) / sum;
        for (int64_t i = 0; i < width; ++i) out[row * width + i] += weight * vs[(first + j) * width + i];
      }
    }
    store(Tensor(op.part(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC)), out);
    store(Tensor(op.part(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC)), log_sums);
  }

  const Execution& call_;
  Memory& memory_;
  bool spoils_;
  std::map<int64_t, Values> virtuals_;
};

}  // namespace

void Execution::bind(const Record& pack) {
  const auto ids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.list<const float*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  for_each_tensor(operations, [&](const Record& record) {
    const Tensor t(record);
    if (t.is_virtual) return;
    const size_t place = std::find(ids.begin(), ids.end(), t.id) - ids.begin();
    require(place < ids.size(), text("the variant pack has no address for tensor ", t.id));
    const auto address = reinterpret_cast<uint64_t>(pointers.at(place));
    if (t.is_by_value) {
      require(address != 0 && !Memory::is_device_address(address), text("tensor ", t.id, " must be on the host"));
      return void(scalars[t.id] = *pointers[place]);
    }
    const auto alignment = record.value<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
    require(address % alignment == 0,
            text("tensor ", t.id, " is not aligned to the ", alignment, " bytes that it declared"));
    addresses[t.id] = address;
  });
}

void Execution::run(Memory& memory, bool spoils) const {
  Interpreter interpreter(*this, memory, spoils);
  for (const auto& operation : operations) interpreter.run(*operation);
}

void Execution::touch_ends(Memory& memory) const {
  for_each_tensor(operations, [&](const Record& record) {
    const Tensor t(record);
    if (!addresses.contains(t.id)) return;
    for (const int64_t i : {int64_t{0}, t.count() - 1})
      memory.record_read(addresses.at(t.id) + t.offset(i), t.element_bytes());
  });
}

}  // namespace kinema::sim::cudnn
