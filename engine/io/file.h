// Reading files without trusting them, and writing them without ever leaving half of one.
#pragma once

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include <utility>
#include "engine/core/scoped.h"
#include "engine/core/tensor.h"

namespace kinema::io {

/// Hears of each file that its thread maps or replaces, and refuses by throwing.
class FileObserver {
 public:
  virtual ~FileObserver() = default;

  virtual void reading(const std::filesystem::path& file) = 0;
  /// `draft` is about to take the name `file`. It is empty if the work has not been done yet.
  virtual void writing(const std::filesystem::path& file, const std::filesystem::path& draft) = 0;
};

Scoped<FileObserver*> observe_files(FileObserver* observer);
/// Tell the observer ahead of time, so that a refusal comes before the work.
void expect_input(const std::filesystem::path& file);
void expect_output(const std::filesystem::path& file);

/// A whole file in memory, paged in on demand. Writes to the pages stay private to this process.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes() const { return {static_cast<const char*>(memory_.get()), size_}; }
  /// Keeps the mapping alive.
  const std::shared_ptr<void>& owner() const { return memory_; }

 private:
  std::shared_ptr<void> memory_;
  size_t size_ = 0;
};

/// A cursor over part of a mapped file. Whatever would leave that part is an InputError naming the file.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }
  uint64_t size() const { return bytes_.size(); }
  uint64_t position() const { return position_; }
  uint64_t remaining() const { return size() - position_; }

  void seek(uint64_t position);
  std::string_view take(uint64_t count);
  /// Up to the next newline, which is skipped.
  std::string_view line();
  /// A little-endian number.
  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  /// A reader of the next `count` bytes alone.
  Reader section(uint64_t count);
  /// A reader of bytes that were unpacked from this file, and whose errors name it.
  Reader unpacked(std::shared_ptr<char[]> bytes, uint64_t count) const;
  /// The next bytes as a row-major CPU tensor: the mapped pages themselves if they are aligned, else a copy.
  Tensor tensor(const Dims& shape, DType dtype);

  /// Arithmetic on sizes that the file gave: negative operands and overflow are errors.
  int64_t add(int64_t a, int64_t b) const;
  int64_t multiply(int64_t a, int64_t b) const;
  Dims shape(std::span<const int64_t> sizes) const;

  /// Says so if the file is empty, or is what a failed download leaves: a Git LFS pointer or a web page.
  void reject_placeholder() const;

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... message) const {
    kinema::fail(path_, ": ", message...);
  }
  template <class... Parts>
  void require(bool holds, const Parts&... message) const {
    if (!holds) fail(message...);
  }

 private:
  std::filesystem::path path_;
  std::shared_ptr<void> owner_;
  std::string_view bytes_;
  uint64_t position_ = 0;
};

/// A new file, written front to back. Every failure, a full disk included, is an InputError naming `shown_as`.
class Writer {
 public:
  Writer(const std::filesystem::path& path, std::filesystem::path shown_as);

  void write(std::string_view bytes);
  uint64_t position() const { return position_; }
  /// Hands what is buffered to the system.
  void flush();
  /// Returns once everything is on the disk.
  void sync();

 private:
  void check(bool succeeded) const;

  std::filesystem::path shown_as_;
  std::unique_ptr<char[]> buffer_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  uint64_t position_ = 0;
};

/// By all of this process's Writers: a sign of life while it saves.
uint64_t bytes_written();

/// Writes under a temporary name, syncs, and renames, creating folders as needed. If anything fails, `path` is left as
/// it was and the temporary file is removed.
void write_file_atomically(const std::filesystem::path& path, const std::function<void(Writer&)>& write);
void write_file_atomically(const std::filesystem::path& path, std::string_view bytes);

/// The same for a library that opens files itself: `write` makes and closes the file of the name that it is given.
void replace_file(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& write);

/// The same for a new folder of files, which `fill` writes into the one that it is given. A folder that is already
/// there is an error, unless it has those very files.
void write_folder_atomically(const std::filesystem::path& path,
                             const std::function<void(const std::filesystem::path&)>& fill);

/// Whether both are files, with the same bytes.
bool have_same_bytes(const std::filesystem::path& a, const std::filesystem::path& b);

/// Creates the folder and its parents, if they are not there.
void make_directories(const std::filesystem::path& folder);
/// Makes the creations and renames in `folder` survive a power cut.
void sync_directory(const std::filesystem::path& folder);

/// Appends a little-endian number.
template <class T>
void put(std::string& bytes, std::type_identity_t<T> value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// Appends a text after its length.
inline void put_text(std::string& bytes, std::string_view text) {
  put<uint64_t>(bytes, text.size());
  bytes += text;
}

/// Takes back, in their order, what `put` and `put_text` have appended.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::string_view text() { return next(take<uint64_t>()); }
  template <class T>
  T take() {
    T value;
    std::memcpy(&value, next(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  std::string_view next(size_t count) { return std::exchange(rest_, rest_.substr(count)).substr(0, count); }

  std::string_view rest_;
};

/// The elements of a tensor of any strides and device, in row-major order on the host.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& tensor) : dense_(tensor.detach().contiguous().to(Device{})) {}
  operator std::string_view() const { return {static_cast<const char*>(dense_.raw_data()), size_t(dense_.nbytes())}; }

 private:
  Tensor dense_;
};

}  // namespace kinema::io
