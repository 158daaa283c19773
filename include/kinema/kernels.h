// kinema::kernels: element types, shapes, errors, and what a kernel of your own needs. nvcc compiles it too.
#pragma once

#include "kernels/common/error.h"
#include "kernels/common/host_device.h"
#include "kernels/common/parallel.h"
#include "kernels/common/view.h"
