// Memory-bound kernels. A pass over memory takes as long as its bytes, its instructions or its waits, by a formula that
// was fitted to 389 timed prototypes with a median error of 2.9%.
#include <algorithm>

#include "kernels/body/body.h"
#include "kernels/conv/depthwise.h"
#include "kernels/estimate/models.h"
#include "kernels/index/index.h"
#include "kernels/linear_attention/linear_attention.h"
#include "kernels/norm/group_norm.h"
#include "kernels/norm/norm.h"
#include "kernels/optimizer/optimizer.h"
#include "kernels/pointwise/chain.h"
#include "kernels/pointwise/pointwise.h"
#include "kernels/random/random.h"
#include "kernels/reduce/reduce.h"
#include "kernels/resample/resample.h"
#include "kernels/resample/shuffle.h"

namespace kinema::kernels::h100 {
namespace {

/// A specialised kernel's is counted in its machine code, by tests/simulator/check_fingerprints.py. A general kernel's
/// is the one that fits its timed calls.
struct Fingerprint {
  double instructions;  ///< for a pack of eight elements
  double in_flight;     ///< KiB on a multiprocessor
  int warps = 32;
  int launches = 1;  ///< or what the small kernels beside it are worth

  double time(double read, double written, double elements) const {
    const double issued = instructions * elements / 8 / 32;
    const double memory = read / 3.07e6 + written / 2.87e6, issue = issued / 950e3;
    const double latency = (0.58 * read / (1024 * in_flight) + 0.003 * issued / warps) / kMultiprocessors;
    return launches * kLaunch + overlapped(4, {memory, issue, latency});
  }
};

struct Family {
  Fingerprint general, specialised = general;
};

using Views = std::initializer_list<View>;

/// Its packs are those of the largest operand.
template <class Call>
Estimate pass(const Call& call, const Premises& premises, const Family& family, Views results, Views inputs) {
  constexpr int64_t kLeastSpecialised = int64_t{2} << 20;
  int64_t written = 0, elements = 0;
  for (const View& view : results) written += view.bytes();
  for (const Views views : {results, inputs}) {
    for (const View& view : views) elements = std::max(elements, view.numel());
  }
  const bool is_specialised = !premises.as_timed && call.bytes() >= kLeastSpecialised;
  const Fingerprint& kernel = is_specialised ? family.specialised : family.general;
  Estimate estimate = taking(kernel.time(std::max<int64_t>(call.bytes() - written, 0), written, elements), results);
  if (const std::string read = taking(0, inputs).operands; !read.empty()) estimate.operands += " " + read;
  return estimate;
}

template <class... Functions>
bool is_one_of(int function) {
  return ((function == fn::Functions::index_of<Functions>()) || ...);
}

bool is_activation(int function) {
  using namespace fn;
  return is_one_of<Tanh, Sigmoid, Swish, SwishBackward, Gelu, GeluBackward, GeluTanh, GeluTanhBackward, Mish,
                   MishBackward, Swiglu, Geglu>(function);
}

Estimate pointwise(const Pointwise& call, const Premises& premises) {
  constexpr Fingerprint kPlain{400, 64}, kActivation{470, 14.5}, kByElements{1550, 10.5};
  const View &out = call.out, &a = call.inputs[0].view, &b = call.inputs[1].view, &c = call.inputs[2].view;
  const bool activates = is_activation(call.function);
  const bool has_packs = std::ranges::all_of(Views{out, a, b, c}, [](const View& view) {
    return !is_present(view) || ((view.dtype == DType::f32 || is_half(view.dtype)) && view.stride(-1) <= 1 &&
                                 (view.size(-1) >= 8 || view.sizes.size() == 1));
  });
  Family family{!has_packs ? kByElements : activates ? kActivation : kPlain, {264, 42, 48}};
  if (has_packs && out.size(-1) % 8 == 0) family.specialised = {activates ? 150.0 : 40.0, 48, 64};
  if (call.compute != DType::f32) family.specialised = family.general;
  return pass(call, premises, family, {out}, {a, b, c});
}

/// Its steps cost what they do in calls of their own, less the loads and stores.
Estimate chain(const PointwiseChain& call, const Premises&) {
  double instructions = 30, written = 0;
  std::string operands;
  const auto list = [&](const View& view) { operands += is_present(view) ? " " + taking(0, {view}).operands : ""; };
  for (const PointwiseChain::Step& step : call.steps) {
    instructions += step.function == PointwiseChain::Step::kDropout || is_activation(step.function) ? 110 : 16;
    written += static_cast<double>(step.out.bytes());
    list(step.out);
  }
  for (const PointwiseChain::Sum& sum : call.sums) list(sum.out);
  for (const Operand& input : call.inputs) list(input.view);
  const Fingerprint kernel =
      call.sums.empty() ? Fingerprint{instructions, 48, 48} : Fingerprint{instructions, 64, 16, 2};
  const auto bytes = static_cast<double>(call.bytes()), elements = static_cast<double>(call.sizes.product());
  return {kernel.time(bytes - written, written, elements) / 1e6, operands.substr(1)};
}

/// The general kernel's teams are powers of two, whose spare lanes idle.
Estimate layer_norm(const LayerNormForward& call, const Premises& premises) {
  const double width = padded(call.x.size(2), 1), lanes = std::exp2(std::ceil(std::log2(width))) / width;
  return pass(call, premises, {{600 * lanes, 33}, {call.dropout.active() ? 246.0 : 110.0, 64}}, {call.y, call.sum},
              {call.x, call.residual, call.skip});
}

/// For a kernel that is far from the formula, and reached that share of the bandwidth when it was timed.
template <class Call>
Estimate at_share(const Call& call, double share, Views operands) {
  return taking(kLaunch + time_to_move(call.bytes()) / share, operands);
}

void add_norms(Models& models) {
  using P = const Premises&;
  models.add(layer_norm);
  models.add<LayerNormBackward>([](const LayerNormBackward& c, P p) {
    return pass(c, p, {{840, 15.6, 32, 3}, {c.dropout.active() ? 287.0 : 150.0, 56, 16, 2}}, {c.ds, c.dx},
                {c.dy, c.s, c.addend});
  });
  models.add<ChannelMoments>([](const ChannelMoments& c, P p) {
    return pass(c, p, {{266, 64, 32, 4}, {34, 96, 24, 2}}, {c.mean}, {c.x});
  });
  models.add<BatchNormForward>([](const BatchNormForward& c, P p) {
    return pass(c, p, {{120, 20}, {49, 70, 35}}, {c.y}, {c.x, c.skip});
  });
  models.add<BatchNormSums>([](const BatchNormSums& c, P p) {
    return pass(c, p, {{120, 13, 32, 4}, {69, 64, 16, 2}}, {c.dgain}, {c.dy, c.x});
  });
  models.add<BatchNormBackward>([](const BatchNormBackward& c, P p) {
    return pass(c, p, {{256, 27}, {83, 40, 20}}, {c.dx}, {c.dy, c.x, c.addend});
  });
  models.add<GroupNormForward>([](const GroupNormForward& c, P p) {
    return pass(c, p, {{310, 64, 32, 3}, {73, 35, 35, 3}}, {c.y}, {c.x});
  });
  models.add<GroupNormSums>([](const GroupNormSums& c, P p) {
    return pass(c, p, {{500, 16, 32, 4}}, {c.total}, {c.upstream.dy, c.upstream.x});
  });
  models.add<GroupNormBackward>([](const GroupNormBackward& c, P p) {
    return pass(c, p, {{500, 16}}, {c.dx}, {c.upstream.dy, c.upstream.x});
  });
}

template <class Call>
Estimate linear_attention(const Call& call, const Premises& premises, const Family& family, const View& result,
                          const View& dy) {
  const bool has_tensor_cores = is_half(call.qkv.dtype) && call.qkv.size(4) == 32;
  return pass(call, premises, has_tensor_cores ? family : Family{family.general}, {result}, {dy, call.qkv});
}

Estimate regroup(const Regroup& call, const Premises& premises) {
  constexpr Fingerprint kGeneral{1250, 32}, kSpecialised{60, 48, 64};
  const int64_t slots = call.out.size(3) * (call.out.size(1) != call.height ? 4 : 1);
  const bool suits = slots % 8 == 0 && call.source.numel() <= 8 * call.out.numel();
  return pass(call, premises, {kGeneral, suits ? kSpecialised : kGeneral}, {call.out}, {call.base, call.source});
}

/// Four bodies must fit in shared memory.
template <class Call>
Estimate skinning(const Call& call, const Premises& premises, const Family& family, Views results, Views inputs) {
  const bool is_staged = 4 * (call.bytes() - call.points.bytes()) / call.points.size(0) <= 96 << 10;
  return pass(call, premises, is_staged ? family : Family{family.general}, results, inputs);
}

void add_vision(Models& models) {
  using P = const Premises&;
  models.add<Depthwise>([](const Depthwise& c, P p) {
    return pass(c, p, {{1340, 32}, {199, 32, 16}}, {c.y}, {c.x, c.filter, c.addend});
  });
  models.add<DepthwiseFilterGradient>([](const DepthwiseFilterGradient& c, P p) {
    return pass(c, p, {{2120, 32}, {3 * 92, 64, 16, 2}}, {c.dfilter}, {c.x, c.dy});
  });
  models.add(regroup);
  models.add<MaxPoolForward>([](const MaxPoolForward& c, P p) {
    return pass(c, p, {{270, 32}, {80, 64, 48}}, {c.y, c.winner}, {c.x});
  });
  models.add<MaxPoolBackward>([](const MaxPoolBackward& c, P p) {
    return pass(c, p, {{540, 32}, {150, 12, 64}}, {c.dx}, {c.dy});
  });
  models.add<LinearAttentionForward>([](const LinearAttentionForward& c, P p) {
    return linear_attention(c, p, {{2250, 32}, {112, 40, 16, 2}}, c.y, {});
  });
  models.add<LinearAttentionBackward>([](const LinearAttentionBackward& c, P p) {
    return linear_attention(c, p, {{5800, 32}, {268, 32, 16, 2}}, c.dqkv, c.dy);
  });
}

void add_bodies(Models& models) {
  static constexpr double kStagedChains =
      0.4;  // a guess, since a few threads of each block wait for one joint after another
  using P = const Premises&;
  models.add<KinematicChain>(
      [](const KinematicChain& c, P p) { return at_share(c, p.as_timed ? 0.12 : kStagedChains, {c.transforms}); });
  models.add<KinematicChainBackward>([](const KinematicChainBackward& c, P p) {
    return at_share(c, p.as_timed ? 0.14 : kStagedChains, {c.transforms});
  });
  models.add<Skin>([](const Skin& c, P p) {
    return skinning(c, p, {{4870, 32}, {530, 180, 40}}, {c.out}, {c.points, c.transforms});
  });
  models.add<SkinBackward>([](const SkinBackward& c, P p) {
    return skinning(c, p, {{7200, 32}, {1090, 180, 24}}, {c.dpoints, c.dtransforms}, {c.dout, c.points, c.transforms});
  });
}

}  // namespace

void add_passes(Models& models) {
  using P = const Premises&;
  add_norms(models);
  add_vision(models);
  add_bodies(models);
  models.add(pointwise);
  models.add(chain);
  models.add<GatedBackward>([](const GatedBackward& c, P p) {
    return pass(c, p, {{200, 64}, {117, 96, 64}}, {c.dx}, {c.dy, c.x});
  });
  models.add<ApplyDropout>([](const ApplyDropout& c, P p) {
    return pass(c, p, {{258, 24}, {146, 32, 64}}, {c.out}, {c.x, c.addend});
  });
  models.add<Reduce>([](const Reduce& c, P p) {
    constexpr Fingerprint kRows{20, 64, 32, 2};
    return pass(c, p, c.in.size(2) == 1 ? Family{kRows} : Family{{64, 13.6, 32, 2}, {18, 128, 32, 2}}, {c.out}, {c.in});
  });
  models.add<AdamUpdate>([](const AdamUpdate& c, P) { return at_share(c, 0.98, {c.weight}); });
  models.add<RandomFill>([](const RandomFill& c, P) { return at_share(c, 0.4, {c.out}); });
  models.add<SegmentSum>([](const SegmentSum& c, P) { return at_share(c, 0.26, {c.sums, c.values}); });
}

}  // namespace kinema::kernels::h100
