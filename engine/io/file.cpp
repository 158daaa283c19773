#include "engine/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <system_error>

#include "engine/io/descriptor.h"
#include "engine/io/temporary.h"

#ifdef KINEMA_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace kinema::io {
namespace {

static_assert(std::endian::native == std::endian::little, "every format here is little-endian");

std::string last_error() { return std::generic_category().message(errno); }

Descriptor opened(const std::filesystem::path& path, int flags) {
  Descriptor file(path, flags);
  if (!file.is_open()) fail("cannot open ", path, ": ", last_error());
  return file;
}

/// AddressSanitizer would not otherwise see a read between the end of a file and the end of its last page.
void guard_tail([[maybe_unused]] void* pages, [[maybe_unused]] size_t size, [[maybe_unused]] bool is_mapped) {
#ifdef KINEMA_ASAN
  const auto mark = is_mapped ? __asan_poison_memory_region : __asan_unpoison_memory_region;
  mark(static_cast<char*>(pages) + size, -size % ::sysconf(_SC_PAGESIZE));
#endif
}

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

thread_local FileObserver* current_observer = nullptr;

}  // namespace

Scoped<FileObserver*> observe_files(FileObserver* observer) { return {current_observer, observer}; }

void expect_input(const std::filesystem::path& file) {
  if (current_observer != nullptr) current_observer->reading(file);
}

void expect_output(const std::filesystem::path& file) {
  if (current_observer != nullptr) current_observer->writing(file, {});
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  expect_input(path);
  const Descriptor file = opened(path, O_RDONLY | O_NONBLOCK);  // opening a pipe must not wait for a writer
  struct stat status {};
  if (::fstat(file, &status) != 0) fail("cannot read ", path, ": ", last_error());
  require(S_ISREG(status.st_mode), path, ": expected a file, found a ",
          S_ISDIR(status.st_mode) ? "folder" : "device or pipe");
  size_ = status.st_size;
  if (size_ == 0) return;
  void* memory = ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file, 0);
  if (memory == MAP_FAILED) fail("cannot map ", path, " into memory: ", last_error());
  guard_tail(memory, size_, true);
  memory_ = std::shared_ptr<void>(memory, [size = size_](void* pages) {
    guard_tail(pages, size, false);
    ::munmap(pages, size);
  });
}

Reader::Reader(const std::filesystem::path& path) : path_(path) {
  const MappedFile file(path);
  owner_ = file.owner();
  bytes_ = file.bytes();
}

void Reader::seek(uint64_t position) {
  require(position <= size(), "the file is cut short or damaged: it points to byte ", position, " of ", size());
  position_ = position;
}

std::string_view Reader::take(uint64_t count) {
  require(count <= remaining(), "the file is cut short or damaged: expected ", count, " more bytes, found ",
          remaining());
  position_ += count;
  return bytes_.substr(position_ - count, count);
}

std::string_view Reader::line() {
  const size_t end = bytes_.find('\n', position_);
  require(end != std::string_view::npos, "the file is cut short or damaged: a line does not end");
  const std::string_view text = take(end - position_);
  take(1);
  return text;
}

Reader Reader::section(uint64_t count) {
  Reader part = *this;
  part.bytes_ = take(count);
  part.position_ = 0;
  return part;
}

Reader Reader::unpacked(std::shared_ptr<char[]> bytes, uint64_t count) const {
  Reader reader = *this;
  reader.bytes_ = {bytes.get(), count};
  reader.owner_ = std::move(bytes);
  reader.position_ = 0;
  return reader;
}

Tensor Reader::tensor(const Dims& sizes, DType dtype) {
  const std::string_view data = take(multiply(shape(sizes).product(), size_of(dtype)));
  if (data.empty()) return empty(sizes, dtype);
  if (dtype == DType::boolean)
    require(data.find_first_not_of(std::string_view("\0\1", 2)) == data.npos, "a bool is neither 0 nor 1");
  if (reinterpret_cast<uintptr_t>(data.data()) % size_of(dtype) != 0) return from_host(data.data(), sizes, dtype);
  return borrow(const_cast<char*>(data.data()), sizes, dtype, owner_);
}

int64_t Reader::add(int64_t a, int64_t b) const {
  int64_t sum = 0;
  require(a >= 0 && b >= 0 && !__builtin_add_overflow(a, b, &sum), "impossible size ", a, " + ", b);
  return sum;
}

int64_t Reader::multiply(int64_t a, int64_t b) const {
  int64_t product = 0;
  require(a >= 0 && b >= 0 && !__builtin_mul_overflow(a, b, &product), "impossible size ", a, " x ", b);
  return product;
}

Dims Reader::shape(std::span<const int64_t> sizes) const {
  require(sizes.size() <= Dims::kMax, "a tensor has ", sizes.size(), " axes, and at most ", Dims::kMax,
          " are supported");
  int64_t bytes = sizeof(double);  // zeros are skipped because the strides of an empty tensor must fit too
  for (int64_t size : sizes) bytes = multiply(bytes, size == 0 ? 1 : size);
  return {sizes.data(), sizes.data() + sizes.size()};
}

void Reader::reject_placeholder() const {
  require(!bytes_.empty(), "the file is empty");
  require(!bytes_.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  std::string start(bytes_.substr(0, 256));
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  for (char& c : start) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  require(!start.starts_with("<!doctype html") && !start.starts_with("<html"),
          "this is an HTML page, as a failed download leaves; download the file again");
  require(!start.starts_with("<?xml") || start.find("<error>") == start.npos,
          "this is a server's error message, as a failed download leaves; download the file again");
}

Writer::Writer(const std::filesystem::path& path, std::filesystem::path shown_as)
    : shown_as_(std::move(shown_as)), file_(std::fopen(path.c_str(), "wbe"), std::fclose) {
  check(file_ != nullptr);
  constexpr size_t kBufferBytes = 1 << 20;  // a checkpoint has many small tensors, and network disks want few writes
  buffer_ = std::make_unique_for_overwrite<char[]>(kBufferBytes);
  std::setvbuf(file_.get(), buffer_.get(), _IOFBF, kBufferBytes);
}

void Writer::check(bool succeeded) const {
  if (succeeded) return;
  if (errno == ENOSPC || errno == EDQUOT)
    fail("cannot write ", shown_as_, ": the disk is full; free some space or write elsewhere");
  fail("cannot write ", shown_as_, ": ", last_error());
}

namespace {

std::atomic<uint64_t> total_written;

}  // namespace

uint64_t bytes_written() { return total_written.load(std::memory_order_relaxed); }

void Writer::write(std::string_view bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
  position_ += bytes.size();
  total_written.fetch_add(bytes.size(), std::memory_order_relaxed);
}

void Writer::flush() { check(std::fflush(file_.get()) == 0); }

void Writer::sync() {
  flush();
  check(::fsync(::fileno(file_.get())) == 0);
}

void replace_file(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& write) {
  std::error_code absent;
  require(!std::filesystem::is_other(path, absent), "cannot write ", path, ": it is a device or a pipe");
  const auto folder = folder_of(path);
  const Temporary draft(folder);
  make_directories(folder);
  write(draft.path());
  if (::fsync(opened(draft.path(), O_RDONLY)) != 0) fail("cannot write ", path, ": ", last_error());
  if (current_observer != nullptr) current_observer->writing(path, draft.path());
  if (std::rename(draft.path().c_str(), path.c_str()) != 0) fail("cannot write ", path, ": ", last_error());
  sync_directory(folder);
}

void write_folder_atomically(const std::filesystem::path& path,
                             const std::function<void(const std::filesystem::path&)>& fill) {
  const auto folder = folder_of(path);
  const Temporary draft(folder);
  make_directories(draft.path());
  fill(draft.path());
  if (!std::filesystem::exists(path)) {
    expect_output(path);
    std::filesystem::rename(draft.path(), path);
    return sync_directory(folder);
  }
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(draft.path()))
    require(have_same_bytes(file, path / file.filename()), path, " is already there. Remove it, or write elsewhere");
}

bool have_same_bytes(const std::filesystem::path& a, const std::filesystem::path& b) {
  const auto unobserved = observe_files(nullptr);
  return std::filesystem::is_regular_file(a) && std::filesystem::is_regular_file(b) &&
         MappedFile(a).bytes() == MappedFile(b).bytes();
}

void write_file_atomically(const std::filesystem::path& path, const std::function<void(Writer&)>& write) {
  replace_file(path, [&](const std::filesystem::path& temporary) {
    Writer file(temporary, path);
    write(file);
    file.flush();
  });
}

void write_file_atomically(const std::filesystem::path& path, std::string_view bytes) {
  write_file_atomically(path, [&](Writer& file) { file.write(bytes); });
}

void make_directories(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create the folder ", folder, ": ", error.message());
}

void sync_directory(const std::filesystem::path& folder) {
  const Descriptor directory = opened(folder, O_RDONLY | O_DIRECTORY);
  // EINVAL: this file system has no such notion.
  if (::fsync(directory) != 0 && errno != EINVAL) fail("cannot sync ", folder, ": ", last_error());
}

}  // namespace kinema::io
