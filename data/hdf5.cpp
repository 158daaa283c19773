#include "data/hdf5.h"

#include <fcntl.h>
#include <hdf5.h>
#include <lzf.h>
#include <sys/file.h>
#include <unistd.h>

#include <mutex>
#include <utility>

#include "data/media.h"
#include "data/video.h"
#include "engine/io/file.h"

namespace kinema::data {
namespace {

/// h5py's own filter, whose third parameter is the size of a chunk. Returns that size, or 0 for a failure.
size_t unpack_lzf(unsigned flags, size_t count, const unsigned parameters[], size_t size, size_t* capacity,
                  void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || count < 3 || size == 0 || size > UINT32_MAX) return 0;
  const unsigned whole = parameters[2];
  void* unpacked = H5allocate_memory(whole, false);
  if (unpacked == nullptr) return 0;
  const bool is_sound = lzf_decompress(*buffer, size, unpacked, whole) == whole;
  H5free_memory(is_sound ? std::exchange(*buffer, unpacked) : unpacked);
  return is_sound ? *capacity = whole : 0;
}

constexpr H5Z_class2_t kLzf{H5Z_CLASS_T_VERS, 32000, 0, 1, "lzf", nullptr, nullptr, unpack_lzf};

/// The library is usually built without thread safety, so every call is made under this lock.
class Lock {
 public:
  Lock() {
    H5dont_atexit();                              // its clean-up crashes on a file that a full disk kept from closing
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // errors are ours to word
  }

 private:
  static inline std::recursive_mutex mutex;
  std::scoped_lock<std::recursive_mutex> lock_{mutex};
};

class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  Handle(const Handle&) = delete;
  ~Handle() {
    const Lock lock;
    if (id_ >= 0) H5Idec_ref(id_);
  }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

/// Some file systems, such as Lustre and NFS as clusters mount them, have no locks, and HDF5 then opens nothing.
hid_t access_without_locks() {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_file_locking(access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true);
  return access;
}

bool is_locked_by_writer(const std::filesystem::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool is_locked = ::flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  ::close(file);
  return is_locked;
}

hid_t open_file(const io::Reader& file) {
  const Lock lock;
  file.reject_placeholder();
  [[maybe_unused]] static const herr_t lzf = H5Zregister(&kLzf);  // without it, such arrays are refused
  file.require(!is_locked_by_writer(file.path()), "another program is still writing it");
  const hid_t id = H5Fopen(file.path().c_str(), H5F_ACC_RDONLY, Handle(access_without_locks()));
  file.require(id >= 0, "not an HDF5 file, or one that is cut short or still being written");
  return id;
}

hid_t open_array(hid_t file, const std::string& name) {
  const Lock lock;
  return H5Dopen2(file, name.c_str(), H5P_DEFAULT);
}

}  // namespace

struct Hdf5File::Open {
  explicit Open(const std::filesystem::path& path) : reader(path), id(open_file(reader)) {}

  io::Reader reader;
  Handle id;
};

namespace {

/// An array of numbers in a file.
class Array {
 public:
  /// Of integers.
  Array(const std::filesystem::path& path, const std::string& name)
      : Array(std::make_shared<const Hdf5File::Open>(path), name, false) {}

  Array(std::shared_ptr<const Hdf5File::Open> file, const std::string& name, bool allows_floats)
      : file_(std::move(file)), reader_(file_->reader), name_(name), array_(open_array(file_->id, name)) {
    const Lock lock;
    reader_.require(array_ >= 0, "there is no array named ", name);
    const Handle space(H5Dget_space(array_)), type(H5Dget_type(array_));
    hsize_t sizes[H5S_MAX_RANK];
    const int rank = H5Sget_simple_extent_dims(space, sizes, nullptr);
    const H5T_class_t kind = H5Tget_class(type);
    reader_.require(rank >= 0 && (kind == H5T_INTEGER || (allows_floats && (kind == H5T_FLOAT || kind == H5T_ENUM))),
                    name, " must hold ", allows_floats ? "numbers" : "integers");
    shape = reader_.shape(std::vector<int64_t>(sizes, sizes + rank));
    reader_.require(H5Sget_simple_extent_type(space) != H5S_NULL, name, " has neither a shape nor a value");
    check_storage(static_cast<double>(shape.product()) * static_cast<double>(H5Tget_size(type)));
    holds_bytes = H5Tget_size(type) == 1 && H5Tget_sign(type) == H5T_SGN_NONE;
  }

  /// The block of these sizes at `start`, row-major.
  template <class T>
  std::vector<T> read(const Dims& start, const Dims& sizes) const {
    constexpr int64_t kLargest = int64_t{1} << 32;
    reader_.require(sizes.product() * int64_t{sizeof(T)} <= kLargest, "a block ", sizes, " of ", name_,
                    " is too large");
    std::vector<T> values(sizes.product());
    if (values.empty()) return values;
    const std::vector<hsize_t> offset(start.begin(), start.end()), count(sizes.begin(), sizes.end());
    const Lock lock;
    const Handle in_file(H5Dget_space(array_)), in_memory(H5Screate_simple(sizes.size(), count.data(), nullptr));
    const hid_t type = std::same_as<T, float> ? H5T_NATIVE_FLOAT : sizeof(T) == 1 ? H5T_NATIVE_UINT8 : H5T_NATIVE_INT64;
    const bool is_chosen = sizes.empty() || H5Sselect_hyperslab(in_file, H5S_SELECT_SET, offset.data(), nullptr,
                                                                count.data(), nullptr) >= 0;
    reader_.require(is_chosen && H5Dread(array_, type, in_memory, in_file, H5P_DEFAULT, values.data()) >= 0,
                    "cannot read ", name_, " at ", start, ": it is damaged");
    return values;
  }

  Dims shape;
  bool holds_bytes = false;

 private:
  void check_storage(double bytes) const {
    const Handle layout(H5Dget_create_plist(array_)), home(H5Iget_file_id(array_));
    for (int i = 0; i < H5Pget_nfilters(layout); ++i) {
      const H5Z_filter_t filter = H5Pget_filter2(layout, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
      reader_.require(H5Zfilter_avail(filter) > 0, name_, " is compressed with filter ", filter,
                      ", which HDF5 lacks; put its plug-in on HDF5_PLUGIN_PATH, or save it with gzip or LZF");
    }
    // HDF5 reads what was never written as zeros. No filter comes near this ratio on real data.
    constexpr double kBestRatio = 10'000;
    hsize_t stored = 0;
    const bool lies_elsewhere = H5Pget_layout(layout) == H5D_VIRTUAL || H5Pget_external_count(layout) > 0;
    reader_.require(
        lies_elsewhere || H5Fget_filesize(home, &stored) < 0 || bytes <= kBestRatio * static_cast<double>(stored),
        name_, shape, " is far larger than its file: it was made, but not filled");
  }

  std::shared_ptr<const Hdf5File::Open> file_;
  const io::Reader& reader_;
  std::string name_;
  Handle array_;
};

struct Trajectory : Video {
  std::shared_ptr<const Array> array;
  int64_t index = 0;

  void read(int64_t first, int64_t count, const Sink& sink) const override {
    const auto pixels = array->read<uint8_t>({index, 0, first, 0, 0}, {1, 3, count, height, width});
    for (int64_t t = 0; t < count; ++t) sink({&pixels[t * height * width], width, 1, count * height * width});
  }
};

struct FrameRange : Video {
  std::shared_ptr<const Array> array;
  int64_t start = 0;

  void read(int64_t first, int64_t count, const Sink& sink) const override {
    const auto pixels = array->read<uint8_t>({start + first, 0, 0, 0}, {count, height, width, 3});
    for (int64_t t = 0; t < count; ++t) sink({&pixels[t * height * width * 3], width * 3, 3, 1});
  }
};

constexpr int64_t kMostVideos = 10'000'000;

}  // namespace

bool has_hdf5() { return true; }

Hdf5File::Hdf5File(const std::filesystem::path& path) : open_(std::make_shared<const Open>(path)) {}

std::optional<Dims> Hdf5File::shape(const std::string& name) const {
  if (Handle(open_array(open_->id, name)) < 0) return std::nullopt;
  return Array(open_, name, true).shape;
}

Tensor Hdf5File::read(const std::string& name) const {
  const Array array(open_, name, true);
  return from_vector(array.read<float>(Dims::filled(array.shape.size(), 0), array.shape)).reshape(array.shape);
}

void write_hdf5(const std::filesystem::path& path, const std::function<void(const Hdf5Sink&)>& fill) {
  const auto check = [&](bool succeeded) {
    require(succeeded, "cannot write ", path, ": ", errno != 0 ? std::strerror(errno) : "HDF5 refused");
  };
  io::replace_file(path, [&](const std::filesystem::path& temporary) {
    const Lock lock;
    const Handle file(H5Fcreate(temporary.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, Handle(access_without_locks())));
    const Handle naming(H5Pcreate(H5P_LINK_CREATE));
    check(file >= 0 && H5Pset_create_intermediate_group(naming, 1) >= 0);
    fill([&](const std::string& name, const Tensor& array) {
      std::vector<hsize_t> sizes(array.shape().begin(), array.shape().end());
      const Handle space(H5Screate_simple(array.rank(), sizes.data(), nullptr)), layout(H5Pcreate(H5P_DATASET_CREATE));
      sizes[0] = std::min<hsize_t>(sizes[0], 32);
      errno = 0;
      check(H5Pset_chunk(layout, array.rank(), sizes.data()) >= 0 && H5Pset_obj_track_times(layout, false) >= 0);
      const Handle stored(H5Dcreate2(file, name.c_str(), H5T_IEEE_F32LE, space, naming, layout, H5P_DEFAULT));
      check(stored >= 0 &&
            H5Dwrite(stored, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.to_vector<float>().data()) >= 0 &&
            H5Dflush(stored) >= 0);
    });
    check(H5Fflush(file, H5F_SCOPE_LOCAL) >= 0);
  });
}

bool hdf5_has(const std::filesystem::path& path, const std::string& name) {
  const Lock lock;
  return H5Lexists(Handle(open_file(io::Reader(path))), name.c_str(), H5P_DEFAULT) > 0;
}

Videos open_bair_hdf5(const std::filesystem::path& path) {
  const auto array = std::make_shared<const Array>(path, "frames");
  const Dims& shape = array->shape;
  require(array->holds_bytes && shape.size() == 5 && shape[1] == 3, path,
          ": frames must be uint8 [videos, 3, frames, height, width]; its shape is ", shape);
  require(shape[0] <= kMostVideos, path, " has ", shape[0], " videos, and at most ", kMostVideos, " are read");
  Videos videos;
  for (int64_t i = 0; i < shape[0]; ++i) {
    auto video = std::make_shared<Trajectory>();
    video->name = concat(path, ", video ", i);
    video->frames = shape[2];
    video->height = shape[3];
    video->width = shape[4];
    video->array = array;
    video->index = i;
    videos.push_back(std::move(video));
  }
  return videos;
}

Videos open_concatenated_hdf5(const std::filesystem::path& path, const std::string& split) {
  const auto array = std::make_shared<const Array>(path, split + "_data");
  const Dims& shape = array->shape;
  require(array->holds_bytes && shape.size() == 4 && shape[3] == 3, path, ": ", split,
          "_data must be uint8 [frames, height, width, 3]; its shape is ", shape);
  const Array index(path, split + "_idx");
  require(index.shape.size() == 1 && index.shape[0] <= kMostVideos, path, ": ", split,
          "_idx must list the first frame of each of at most ", kMostVideos, " videos; its shape is ", index.shape);
  std::vector<int64_t> starts = index.read<int64_t>({0}, index.shape);
  starts.push_back(shape[0]);

  Videos videos;
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    require(starts[i] >= 0 && starts[i] <= starts[i + 1], path, ": ", split, "_idx must rise and stay within the ",
            shape[0], " frames, but entry ", i, " is ", starts[i]);
    auto video = std::make_shared<FrameRange>();
    video->name = concat(path, ", ", split, " video ", i);
    video->frames = starts[i + 1] - starts[i];
    video->height = shape[1];
    video->width = shape[2];
    video->array = array;
    video->start = starts[i];
    videos.push_back(std::move(video));
  }
  return videos;
}

}  // namespace kinema::data
