// Prints the kernel calls that a GPU would make for two blocks, forward and backward. It needs no GPU.
#include <cstdio>

#include "plain_block.h"

using namespace kinema;

int main() {
  const Device device = Device::meta();
  const nn::Weights weights({.device = device});
  const auto blocks = nn::repeat<PlainBlock>(weights.root() / "blocks", 2, /*width=*/512, /*heads=*/4);
  optim::AdamW optimizer(weights.trained(), {.precision = Precision::bf16});

  const PrecisionScope precision(Precision::bf16);
  const RandomScope draws(/*seed=*/0, /*step=*/0, device);
  Compiler compiled(device, {.show_plan = [](const std::string& plan) { std::fputs(plan.c_str(), stdout); }});
  compiled([&] {
    Tensor x = random_normal("x", {8, 8192, 512});
    for (const PlainBlock& block : blocks) x = block(x);
    backward(mean(x * x));
    optimizer.step();
  });
}
