// Checks snake, and its gradient, against the same function composed of Kinema's ops. snake [DEVICE]
#include <cstdio>

#include "snake.h"

using namespace kinema;

int main(int argc, char** argv) {
  const Device device = Device::parse(argc > 1 ? argv[1] : "auto");
  const RandomScope draws(/*seed=*/0, /*step=*/0, device);
  const Tensor x = leaf(random_normal("x", {37, 19}).transpose(0, 1)), upstream = random_normal("upstream", {19, 37});

  const Tensor fused = snake(x, 3), plain = x + sin(3 * x) * sin(3 * x) / 3;
  const auto gradient = [&](const Tensor& y) { return grad(y, {x}, {.upstream = upstream})[0]; };
  const double value_error = amax(abs(fused - plain)).item();
  const double gradient_error = amax(abs(gradient(fused) - gradient(plain))).item();

  std::printf("on %s, values differ by %.1e and gradients by %.1e\n", to_string(device).c_str(), value_error,
              gradient_error);
  return value_error < 1e-5 && gradient_error < 1e-5 ? 0 : 1;
}
