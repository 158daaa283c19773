// Checked reading of the arrays in data files.
#pragma once

#include <filesystem>
#include <unordered_map>

#include "engine/io/object.h"
#include "models/geometry/body_params.h"

namespace kinema::genmo {

using namespace geometry;

/// The frames [start, start + count).
struct Range {
  int64_t start, count;
};

/// A tensor or a NumPy array as finite f32 of that shape, in which -1 is any size. Errors say where it came from.
Tensor read_array(const io::Object& array, const Dims& shape);
/// Those frames of an array [frames, row...]. Only they are read.
Tensor read_rows(const io::Object& array, Range range, const Dims& row);
/// The same, or so many copies of an array that is just one row.
Tensor read_steady(const io::Object& array, Range range, const Dims& row);
int64_t count_rows(const io::Object& array);
/// Also takes NumPy's scalars.
int64_t read_integer(const io::Object& number);

/// From global_orient, body_pose, betas and transl.
BodyParams read_params(const io::Object& dict, Range range, int64_t joints = kBodyJoints);
/// From `pose` [frames, 66 or more], the root first.
BodyParams read_packed_params(const io::Object& pose, const io::Object& translation, const io::Object& betas,
                              Range range);

/// A file of `torch.save` that maps names to records.
class Records {
 public:
  explicit Records(const std::filesystem::path& file);

  const std::vector<std::string>& names() const { return names_; }
  const io::Object& operator[](const std::string& name) const;

 private:
  std::filesystem::path file_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, io::Object> records_;
};

}  // namespace kinema::genmo
