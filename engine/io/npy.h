#pragma once

#include <filesystem>

#include "engine/io/object.h"
#include "engine/io/zip.h"

namespace kinema::io {

/// NumPy's format, versions 1 to 3, in C or Fortran order. The result is mapped, not copied, unless it is big-endian
/// or holds integers of a width that tensors lack, which become i64.
Tensor read_npy(const std::filesystem::path& path);

/// What `numpy.save` makes of a Python value: a pickle, which is read without executing anything.
Object read_npy_object(const std::filesystem::path& path);
void write_npy_object(const std::filesystem::path& path, const Object& object);

/// An unpickled array of numbers as a tensor, and one of strings or objects as a flat list. Anything else is unchanged.
Object from_numpy(const Object& object);

/// The named arrays of `numpy.savez` or `savez_compressed`. Each is read only when it is asked for.
class Npz {
 public:
  explicit Npz(const std::filesystem::path& path);

  bool contains(const std::string& name) const { return entries_.contains(name + ".npy"); }
  /// If there is no such array, the error lists those that there are.
  Tensor operator[](const std::string& name) const;

  /// An array of one string, of bytes or of text.
  std::string text(const std::string& name) const;

 private:
  Reader open(const std::string& name) const;

  std::filesystem::path path_;
  std::map<std::string, ZipEntry> entries_;
};

/// Atomic. NumPy has no bf16, so that is written as f32.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);
/// The same, and uncompressed.
void write_npz(const std::filesystem::path& path, const StateDict& arrays);

}  // namespace kinema::io
