#pragma once

namespace kinema::videogpt {

/// The authors published two code bases, whose networks differ in small ways and in most weight names.
enum class Variant {
  paper,    ///< wilson1yan/VideoGPT-Paper
  sibling,  ///< wilson1yan/VideoGPT, which has the public checkpoints
};

}  // namespace kinema::videogpt
