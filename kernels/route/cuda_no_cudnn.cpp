// Stands in for this folder in a build without cuDNN's headers, where every shape has one route.
#include "kernels/backend/cuda.h"
#include "kernels/route/route.h"

namespace kinema::kernels::cuda {

void add_routes(Backend& backend) {
  backend.kernels.add<Autotune>([](const Context&, const Autotune&) {});
}

}  // namespace kinema::kernels::cuda
