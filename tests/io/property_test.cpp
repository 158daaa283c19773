// Seeded: random views against a list of their elements' places, and random values through each writer and its reader.
#include <numeric>
#include <random>

#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "tests/io/files.h"

namespace kinema::io {
namespace {

/// A view, and what it must hold in row-major order. That is worked out by index, without strides.
struct Known {
  Tensor tensor;
  std::vector<double> values;

  /// `source` turns an index into the new view to one into this.
  void become(const Tensor& view, const Dims& shape, const std::function<Dims(Dims)>& source) {
    std::vector<double> moved;
    for (int64_t flat = 0; flat < shape.product(); ++flat) {
      Dims index = shape;
      for (int64_t axis = shape.size() - 1, rest = flat; axis >= 0; rest /= shape[axis--])
        index[axis] = rest % shape[axis];
      const Dims from = source(index);
      int64_t place = 0;
      for (int axis = 0; axis < from.size(); ++axis) place = place * tensor.size(axis) + from[axis];
      moved.push_back(values.at(place));
    }
    EXPECT_EQ(view.shape(), shape);
    *this = {view, moved};
  }
};

class Properties : public test::WithFolder {
 protected:
  int below(int64_t count) { return static_cast<int>(random_() % count); }

  Known random_view() {
    Dims shape;
    for (int rank = below(5); rank > 0; --rank) shape.push_back(below(20) == 0 ? 0 : 1 + below(4));
    const auto dtype = static_cast<DType>(below(8));
    Known known;
    for (int64_t i = 0; i < shape.product(); ++i) known.values.push_back(below(dtype == DType::boolean ? 2 : 256));
    known.tensor = from_vector(known.values).reshape(shape).to(dtype);
    for (int steps = below(6); steps > 0; --steps) change(known);
    return known;
  }

  std::string random_text() {
    constexpr std::string_view kParts[] = {"a", ".", "\"", "\\", "\n", "é", "名", " ", "/", "{", "\x01"};
    std::string text;
    for (int length = below(6); length > 0; --length) text += kParts[below(std::size(kParts))];
    return text;
  }

  Object random_object(int depth) {
    const int kind = below(depth < 4 ? 9 : 6);
    if (kind == 0) return {};
    if (kind == 1) return below(2) == 0;
    if (kind == 2) return static_cast<int64_t>(random_()) >> below(64);
    if (kind == 3) return std::ldexp(below(2001) - 1000, below(200) - 100);
    if (kind == 4) return random_text();
    if (kind == 5) return Object::bytes(std::string(below(3), static_cast<char>(below(256))));
    std::vector<Object> elements(below(depth == 0 ? 30 : 4));
    for (Object& element : elements) element = random_object(depth + 1);
    if (kind < 8) return kind == 6 ? Object::list(elements) : Object::tuple(elements);
    Object dict = Object::dict();
    for (const Object& element : elements) dict.set(below(2) == 0 ? Object(below(50)) : random_text(), element);
    return dict;
  }

 private:
  void change(Known& known) {
    const Tensor x = known.tensor;
    Dims shape = x.shape();
    const int kind = x.rank() == 0 ? 0 : below(x.numel() > 0 ? 6 : 3);
    const int a = below(std::max(x.rank(), 1)), b = below(std::max(x.rank(), 1));
    if (kind == 0 && x.rank() < 6) {
      shape.insert(a, 1 + below(3));
      known.become(x.unsqueeze(a).expand(shape), shape, [&](Dims i) { return i.erase(a), i; });
    } else if (kind == 1) {
      std::swap(shape[a], shape[b]);
      known.become(x.transpose(a, b), shape, [&](Dims i) { return std::swap(i[a], i[b]), i; });
    } else if (kind == 2 || kind == 3) {
      const int start = below(shape[a] / 2 + 1), length = shape[a] == 0 ? 0 : 1 + below(shape[a] - start);
      known.become(x.narrow(a, start, length), shape.with(a, length), [&](Dims i) { return i.with(a, i[a] + start); });
    } else if (kind == 4) {
      const int index = below(shape[a]);
      shape.erase(a);
      known.become(x.select(a, index), shape, [&](Dims i) { return i.insert(a, index), i; });
    } else if (kind == 5) {
      const int64_t first = std::gcd(x.numel(), 1 + below(12)), second = std::gcd(x.numel() / first, 1 + below(4));
      known.tensor = x.reshape({first, second, -1});
    }
  }

  std::mt19937_64 random_{2024};
};

TEST_F(Properties, ViewsHoldTheElementsThatTheirIndicesName) {
  for (int trial = 0; trial < 3000; ++trial) {
    const auto [view, values] = random_view();
    ASSERT_EQ(view.to_vector<double>(), values) << "trial " << trial << ": " << to_string(view);
    ASSERT_EQ(view.clone().to_vector<double>(), values) << "trial " << trial;
    ASSERT_EQ(view.reshape({view.numel()}).to_vector<double>(), values) << "trial " << trial;
  }
}

TEST_F(Properties, TensorsSurviveEachFormat) {
  StateDict tensors;
  for (int i = 0; i < 500; ++i) tensors.set(concat(random_text(), i), random_view().tensor);
  write_safetensors(folder / "a", tensors);
  write_torch(folder / "b", tensors);
  write_npz(folder / "c", tensors);
  const StateDict safe = read_safetensors(folder / "a").tensors, pickled = read_torch(folder / "b").as_state_dict();
  const Npz arrays(folder / "c");
  for (const auto& [name, tensor] : tensors) {
    const Tensor array = tensor.dtype() == DType::bf16 ? arrays[name].to(DType::bf16) : arrays[name];
    for (const Tensor& read : {safe.at(name), pickled.at(name), array}) {
      ASSERT_EQ(to_string(read), to_string(tensor)) << name;
      ASSERT_EQ(read.to_vector<double>(), tensor.to_vector<double>()) << name;
    }
  }
}

TEST_F(Properties, ValuesSurviveAPickle) {
  Object values = Object::list();
  for (int i = 0; i < 500; ++i) values.append(random_object(0));
  write_torch(folder / "a", values);
  const Object read = read_torch(folder / "a");
  for (size_t i = 0; i < values.size(); ++i) ASSERT_TRUE(read[i] == values[i]) << to_string(values[i]);
}

}  // namespace
}  // namespace kinema::io
