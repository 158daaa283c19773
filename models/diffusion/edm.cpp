#include "models/diffusion/edm.h"

#include <cmath>

#include "engine/core/random.h"
#include "engine/ops/ops.h"

namespace kinema::diffusion {
namespace {

/// Scalings that give the network an input and a target of unit variance at every sigma. T is a number or a tensor.
template <class T>
struct Preconditioning {
  T in, skip, out;

  Preconditioning(const T& sigma, double data) {
    using std::sqrt;
    in = 1 / sqrt(sigma * sigma + data * data);
    skip = in * in * (data * data);
    out = in * sigma * data;
  }
};

/// Inverts the density's distribution function, cut to [sigma_min, sigma_max]. The tails need f64.
Tensor sigma_at(const Edm& d, const Tensor& u) {
  const auto between = [&](double (*warp)(double)) {
    return lerp(warp(d.sigma_min / d.sigma_data), warp(d.sigma_max / d.sigma_data), u.to(DType::f64));
  };
  switch (d.density) {
    case Edm::Density::loglogistic: {
      const Tensor p = between([](double r) { return r * r / (1 + r * r); });
      return d.sigma_data * sqrt(p / (1 - p));
    }
    case Edm::Density::loguniform: return d.sigma_data * exp(between([](double r) { return std::log(r); }));
    case Edm::Density::uniform: return d.sigma_data * between([](double r) { return r; });
    case Edm::Density::v_diffusion: break;
  }
  const Tensor angle = between([](double r) { return std::atan(r); });
  return d.sigma_data * sin(angle) / cos(angle);
}

}  // namespace

Edm::Loss Edm::loss(const Network& network, const Tensor& data) const {
  const Tensor sigma = sigma_at(*this, random_uniform("sigma_u", {data.size(0)})).to(DType::f32);
  const Tensor sigmas = sigma.reshape(Dims::filled(data.rank(), 1).with(0, -1));
  const Tensor noise = random_normal("noise", data.shape());
  const Preconditioning c(sigmas, sigma_data);
  const Tensor prediction = network(c.in * (data + sigmas * noise), sigma);
  // (data - c.skip * x) / c.out, in a form that does not cancel at small sigmas.
  const Tensor target = c.in * (sigmas * data / sigma_data - sigma_data * noise);
  return {mse_loss(prediction, target), sigma, prediction};
}

Denoiser Edm::denoiser(Network network) const {
  return [sigma_data = sigma_data, network = std::move(network)](const Tensor& x, double sigma) {
    const Preconditioning c(sigma, sigma_data);
    return c.skip * x + c.out * network(c.in * x, full({x.size(0)}, sigma, DType::f32, x.device()));
  };
}

}  // namespace kinema::diffusion
