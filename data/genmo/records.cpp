#include "data/genmo/records.h"

#include <cmath>
#include <cstring>

#include "engine/io/npy.h"
#include "engine/io/torch_file.h"

namespace kinema::genmo {
namespace {

using io::Object;

Tensor tensor_of(const Object& array) { return io::from_numpy(array).as_tensor(); }

Tensor checked(const Tensor& tensor, const Dims& shape, const Object& origin) {
  bool fits = tensor.rank() == shape.size();
  for (int axis = 0; fits && axis < shape.size(); ++axis) fits = shape[axis] < 0 || tensor.size(axis) == shape[axis];
  require(fits, origin.where(), " is ", tensor_of(origin).shape(), ", which does not fit ", shape,
          ", where -1 is any size");
  Tensor values = tensor.to(DType::f32).contiguous();
  const std::span<const float> numbers(values.data<float>(), values.numel());
  for (const float number : numbers) {
    if (!std::isfinite(number)) fail(origin.where(), " holds a number that is not finite");
  }
  return values;
}

Dims with_frames(Dims row, int64_t frames) {
  row.insert(0, frames);
  return row;
}

Tensor first_columns(const Tensor& rows, int64_t count, const Object& origin) {
  require(rows.size(1) >= count, origin.where(), " has ", rows.size(1), " numbers a frame, fewer than ", count);
  return rows.narrow(1, 0, count);
}

}  // namespace

Tensor read_array(const Object& array, const Dims& shape) { return checked(tensor_of(array), shape, array); }

int64_t count_rows(const Object& array) {
  const Tensor tensor = tensor_of(array);
  require(tensor.rank() > 0 && tensor.numel() > 0, array.where(), " has no frames");
  return tensor.size(0);
}

Tensor read_rows(const Object& array, Range range, const Dims& row) {
  const Tensor all = tensor_of(array);
  require(all.rank() > 0 && range.start >= 0 && range.count > 0 && range.start + range.count <= all.size(0),
          array.where(), " is ", all.shape(), ", and lacks the frames from ", range.start, " to ",
          range.start + range.count);
  return checked(all.narrow(0, range.start, range.count), with_frames(row, -1), array);
}

Tensor read_steady(const Object& array, Range range, const Dims& row) {
  const Tensor all = tensor_of(array);
  if (all.rank() > row.size() && all.size(0) > 1) return read_rows(array, range, row);
  const Tensor one = checked(all.rank() > row.size() ? all[0] : all, row, array);
  return one.unsqueeze(0).expand(with_frames(one.shape(), range.count));
}

int64_t read_integer(const Object& number) {
  if (number.kind() != Object::Kind::instance || !number.class_name().ends_with("multiarray.scalar"))
    return number.as_int();
  const std::vector<Object> parts = number.arguments();  // its type and its bytes
  const std::string type = parts.at(0).arguments().at(0).as_string(), bytes = parts.at(1).as_string();
  require((type == "i4" || type == "i8") && bytes.size() <= 8, number.where(), ": expected an integer, found NumPy's ",
          type);
  int64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return type == "i4" ? static_cast<int32_t>(value) : value;
}

BodyParams read_params(const Object& dict, Range range, int64_t joints) {
  return {read_rows(dict["global_orient"], range, {3}),
          first_columns(read_rows(dict["body_pose"], range, {-1}), 3 * (joints - 1), dict["body_pose"]),
          first_columns(read_steady(dict["betas"], range, {-1}), kSmplxBetas, dict["betas"]),
          read_rows(dict["transl"], range, {3})};
}

BodyParams read_packed_params(const Object& pose, const Object& translation, const Object& betas, Range range) {
  const Tensor angles = first_columns(read_rows(pose, range, {-1}), 3 * kBodyJoints, pose);
  return {angles.narrow(1, 0, 3), angles.narrow(1, 3, 3 * kBodyJoints - 3),
          first_columns(read_steady(betas, range, {-1}), kSmplxBetas, betas), read_rows(translation, range, {3})};
}

Records::Records(const std::filesystem::path& file) : file_(file) {
  for (const auto& [name, record] : io::read_torch(file).items()) {
    names_.push_back(name.as_string());
    records_.emplace(names_.back(), record);
  }
}

const Object& Records::operator[](const std::string& name) const {
  const auto found = records_.find(name);
  require(found != records_.end(), file_, " has no entry '", name, "'");
  return found->second;
}

}  // namespace kinema::genmo
