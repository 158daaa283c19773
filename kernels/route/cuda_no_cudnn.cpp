// Stands in for the router in a build without cuDNN's headers.
#include "kernels/route/cuda_trial.h"

namespace kinema::kernels::cuda {

std::string describe_cudnn() { return "absent"; }

void add_routes(Backend& backend) {
  keep_own_backend(backend);
  add_tuner(backend.kernels);
}

}  // namespace kinema::kernels::cuda
