#pragma once

#include "tests/trainers/harness.h"

namespace kinema::testing {

class Genmo : public Harness {
 protected:
  /// Makes @/inputs, with every set and body model. The genders share their bodies.
  fs::path make_inputs() const {
    const fs::path inputs = folder / "inputs", bodies = inputs / "checkpoints/body_models";
    for (const char* part : {"tests/cases/genmo/sample/inputs", "tests/genmo/files/inputs"})
      fs::copy(part, inputs, fs::copy_options::recursive);
    fs::copy(bodies / "smpl/SMPL_MALE.pkl", bodies / "smpl/SMPL_FEMALE.pkl");
    for (const char* name : {"SMPLX_MALE.npz", "SMPLX_FEMALE.npz"})
      fs::copy(bodies / "smplx/SMPLX_NEUTRAL.npz", bodies / "smplx" / name);
    return inputs;
  }
};

}  // namespace kinema::testing
