// A layer of your own, and a training loop of your own: fits a sine. fit [DEVICE]
#include <kinema/engine.h>

#include <cstdio>

using namespace kinema;

/// A layer is a struct. Its scope names, creates and registers each weight.
struct ScaledBranch {
  nn::Linear up, down;
  Tensor gain;

  ScaledBranch(const nn::Scope& s, int64_t width)
      : up(s / "up", width, 2 * width),
        down(s / "down", 2 * width, width),
        gain(s.parameter("gain", {width}, nn::constant(0.5))) {}

  Tensor operator()(const Tensor& x) const { return x + gain * down(gelu(up(x))); }
};

int main(int argc, char** argv) {
  const Device device = Device::parse(argc > 1 ? argv[1] : "auto");
  const nn::Weights weights({.device = device});
  const nn::Linear in(weights.root() / "in", 1, 16), out(weights.root() / "out", 16, 1);
  const ScaledBranch branch(weights.root() / "branch", 16);
  optim::AdamW optimizer(weights.trained(), {.lr = 1e-2});

  Tensor loss;
  for (int step = 0; step < 300; ++step) {
    const RandomScope draws(/*seed=*/0, step, device);
    const Tensor x = 6 * random_uniform("x", {64, 1}) - 3;
    loss = mse_loss(out(branch(in(x))), sin(x));
    backward(loss);
    optimizer.step();
  }
  std::printf("loss %.5f on %s\n", loss.item(), to_string(device).c_str());
  return loss.item() < 0.01 ? 0 : 1;  // the best straight line gives 0.17
}
