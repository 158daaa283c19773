#include "data/genmo/plain_layout.h"

#include "engine/io/npy.h"

namespace kinema::genmo {
namespace {

constexpr const char* kVersionName = "kinema_format";
constexpr int kVersion = 1;  // also that of a file without one

constexpr const char* kNames[] = {"global_orient",
                                  "body_pose",
                                  "betas",
                                  "transl",
                                  "valid",
                                  kSimpleMark,
                                  "T_w2c",
                                  "K_fullimg",
                                  "cam_angvel",
                                  "bbx_xys",
                                  "kp2d",
                                  "f_imgseq",
                                  "flip_test/kp2d",
                                  "flip_test/bbx_xys",
                                  "flip_test/f_imgseq",
                                  "flip_test/cam_angvel",
                                  "music_embed",
                                  "audio_array",
                                  "text_embed",
                                  "window_start",
                                  "window_end"};

}  // namespace

io::Object read_plain_arrays(const std::filesystem::path& file) {
  const io::Npz npz(file);
  if (npz.contains(kVersionName)) {
    const Tensor version = npz[kVersionName];
    require(version.numel() == 1, file, ": ", kVersionName, " must be one number, got ", version);
    require(version.item() == kVersion, file, " is in format ", version.item(), ", and this Kinema reads only format ",
            kVersion);
  }
  StateDict arrays;
  for (const char* name : kNames) {
    // A copy, since a process may map only so many files.
    if (npz.contains(name)) arrays.set(name, npz[name].clone());
  }
  return plain_arrays(arrays, file);
}

io::Object plain_arrays(const StateDict& given, const std::string& source) {
  io::Object arrays = io::Object::dict();
  for (const char* name : kNames) {
    if (given.contains(name)) arrays.set(name, given.at(name));
  }
  require(arrays.size() > 0, source, " has none of the arrays that docs/genmo.md lists, such as kp2d or body_pose");
  return arrays.from(source);
}

StateDict with_version(StateDict arrays) {
  arrays.set(kVersionName, full({}, kVersion, DType::i32));
  return arrays;
}

void write_plain_arrays(const std::filesystem::path& file, const StateDict& arrays) {
  io::write_npz(file, with_version(arrays));
}

}  // namespace kinema::genmo
