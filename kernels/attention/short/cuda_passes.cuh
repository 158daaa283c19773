// Both passes of attention, for a block that has a whole head in shared memory. They are bound by global memory. There
// is no room for a second head, so inputs come in two lots, each asked for as soon as its place is free.
//
// An Engine makes the products and moves the rows: Warps in cuda.cu, or Warpgroups in cuda_hopper.cu. A product that it
// starts may run in the background until `finish`.
#pragma once

#include "kernels/attention/cuda_softmax.cuh"
#include "kernels/attention/short/cuda_extras.cuh"

namespace kinema::kernels::cuda {

/// q and k, which the scores need; and then the rest.
enum Lot { kEarly, kLate };

/// A head in shared memory, and the array that it comes from.
template <class Array, int kRows>
struct InputHead : PanelMatrix<kRows> {
  const Array& source;

  KINEMA_DEVICE InputHead(uint32_t address, const Array& from) : PanelMatrix<kRows>(address), source(from) {}
};

/// A warp's place among the queries or the keys.
struct Band {
  int first;
  int product_first;  ///< of the rows that are made along with it
  bool multiplies;    ///< whether it takes part in the products
  bool is_own;        ///< whether its sums are wanted
};

/// The heads of one block, which are every gridDim.x-th. As in the general kernels, the first block has the last.
template <class Shape>
class HeadLoop {
 public:
  int sequence, round = 0;

  KINEMA_DEVICE explicit HeadLoop(const HeadProblem& p) : sequence(p.sequences - 1 - blockIdx.x), p_(p) {}

  KINEMA_DEVICE Place place() const { return p_.place(sequence); }
  KINEMA_DEVICE bool has_next() const { return Shape::kPersists && sequence >= gridDim.x; }
  KINEMA_DEVICE Place next_place() const { return p_.place(sequence - gridDim.x); }

  KINEMA_DEVICE bool advance() {
    const bool goes_on = has_next();
    sequence -= gridDim.x, ++round;
    return goes_on;
  }

 private:
  const HeadProblem& p_;
};

/// How many blocks with this much shared memory an H100's multiprocessor holds, and so should its registers.
constexpr int resident_blocks(int bytes) { return (228 << 10) / (bytes + (1 << 10)); }

/// With more than two warps for each of its four schedulers, a multiprocessor has only 168 registers for a thread.
template <class Engine>
inline constexpr bool kIsShortOfRegisters = Engine::kWarps > 8;

KINEMA_DEVICE float2 exponentials(float2 scores, float scale, float less) {
  return {power_of_two(scores.x * scale - less), power_of_two(scores.y * scale - less)};
}

/// Turns scores into weights relative to each row's highest, and stores the rows' `log_sum`. Gives the factors that
/// normalise the thread's upper row and its lower one. The whole warp calls it.
template <class T, int kKeys>
KINEMA_DEVICE void weigh(WordBand<kKeys>& weights, float (&factors)[2], const SumBand<kKeys>& scores,
                         const HeadProblem& p, int sequence, int first) {
  const float scale = p.scale * kLog2E;
  float tops[] = {-kInfinity, -kInfinity}, sums[2] = {};
  for_each_pair<kKeys>(
      [&](int n, int half) { tops[half] = fmaxf(tops[half], fmaxf(scores(n, half).x, scores(n, half).y)); });
#pragma unroll
  for (float& top : tops) {
    top = warp_reduce(top, Larger(), 4);
    top = top == -kInfinity ? 0 : top * scale;
  }
  for_each_pair<kKeys>([&](int n, int half) {
    const float2 pair = exponentials(scores(n, half), scale, tops[half]);
    sums[half] += pair.x + pair.y;
    weights(n, half) = narrow_pair<T>(pair.x, pair.y);
  });
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = warp_reduce(sums[half], Plus(), 4);
    factors[half] = normaliser(sum);
    if (const int query = first + Accumulator::row(2 * half); lane_index() % 4 == 0 && query < p.queries) {
      p.log_sum[p.query_number(sequence, query)] = sum == 0 ? 0 : tops[half] + __log2f(sum);
    }
  }
}

template <class Engine>
struct ForwardArrays {
  using Shape = typename Engine::Shape;
  /// q, the stages of the output, k and v.
  static constexpr int kBytes = 2 * PanelMatrix<Shape::kQueries>::kBytes + 2 * PanelMatrix<Shape::kKeys>::kBytes;

  typename Engine::Array out, q, k, v;
};

template <class Engine>
__global__ void __launch_bounds__(Engine::kThreads, resident_blocks(ForwardArrays<Engine>::kBytes))
    short_attention_forward_kernel(const __grid_constant__ ForwardArrays<Engine> arrays,
                                   const __grid_constant__ HeadProblem p) {
  using T = typename Engine::Element;
  using Shape = typename Engine::Shape;
  constexpr int kQueries = Shape::kQueries, kKeys = Shape::kKeys;
  const Engine engine;
  const InputHead<typename Engine::Array, kQueries> q(engine.memory(), arrays.q);
  const InputHead<typename Engine::Array, kKeys> k(q.end(), arrays.k), v(k.end(), arrays.v);
  const Band queries = engine.template band<kQueries>();
  const PanelMatrix<kBandRows> stage(v.end() + queries.first * 2 * kHeadColumns);

  HeadLoop<Shape> heads(p);
  engine.load(kEarly, heads.place(), q, k);
  engine.load(kLate, heads.place(), v);
  ChunkTurns<T, kQueries, Engine::kWarps> turns(engine.warp());
  constexpr bool kKeepsTurns = !kIsShortOfRegisters<Engine> || turns.kRegisters <= 48;  // what the scores then leave
  if constexpr (Shape::kRotary && kKeepsTurns) turns.load(p);
  const Philox random = Shape::kDropout ? p.dropout.draw.generator() : Philox{};

  do {
    const Place at = heads.place();
    const KeyMask<kKeys> mask(p, at);
    if constexpr (Shape::kRotary && !kKeepsTurns) turns.load(p);
    engine.wait(kEarly, heads.round);
    if constexpr (Shape::kRotary) turns.turn(q), turns.turn(k);
    engine.publish();
    if (heads.round > 0) engine.load(kLate, at, v);

    SumBand<kKeys> scores;
    Drops<kKeys> drops;
    engine.start_scores(scores, q, queries, k);
    if constexpr (Shape::kDropout) drops.draw(p, random, heads.sequence, queries.first);
    engine.finish(scores);
    if constexpr (Engine::kWarpsLoadApart) engine.wait(kLate, heads.round);
    __syncthreads();
    if (heads.has_next()) engine.load(kEarly, heads.next_place(), q, k);

    WordBand<kKeys> weights;
    float factors[2] = {};
    if (queries.is_own) {
      mask.hide(scores);
      weigh<T>(weights, factors, scores, p, heads.sequence, queries.first);
      if constexpr (Shape::kDropout) {
        drops.mark(weights);
        for_each_pair<kKeys>([&](int n, int half) { weights(n, half) = without_drops<T>(weights(n, half)); });
        factors[0] *= p.kept_scale, factors[1] *= p.kept_scale;
      }
    } else {  // any weights will do, and zeros would be set early, in registers of their own
      for_each_pair<kKeys>(
          [&](int n, int half) { weights(n, half) = narrow_pair<T>(scores(n, half).x, scores(n, half).y); });
    }

    SumBand<kHeadColumns> out;
    if constexpr (!Engine::kWarpsLoadApart) engine.wait(kLate, heads.round);
    engine.start_mixture(out, weights, v);
    engine.finish(out);
    if (queries.is_own) {
      engine.store(arrays.out, at, queries.first, stage, [&](int n, int half) {
        return narrow_pair<T>(out(n, half).x * factors[half], out(n, half).y * factors[half]);
      });
    }
  } while (heads.advance());
  engine.drain();
}

/// From a band's weights, as Drops marked them, and their gradients, stores the weights that were kept and the
/// gradients of q k^T. The whole warp calls it.
template <class T, class Shape, class Square>
KINEMA_DEVICE void differentiate_band(const Square& kept, const Square& dscores, WordBand<Shape::kKeys>& weights,
                                      SumBand<Shape::kKeys>& dweights, const HeadProblem& p, int first) {
  float delta[2] = {};
  store_band(kept, first, [&](int n, int half) {
    const uint32_t word = Shape::kDropout ? without_drops<T>(weights(n, half)) : weights(n, half);
    const float2 weight = widen_pair<T>(word), term{weight.x * dweights(n, half).x, weight.y * dweights(n, half).y};
    dweights.set(n, half, term);
    delta[half] += term.x + term.y;
    return word;
  });
#pragma unroll
  for (float& sum : delta) sum = warp_reduce(sum, Plus(), 4);
  pin(weights.steps);  // or the compiler would keep them widened, and spill
  const float scale = p.scale * p.kept_scale;
  store_band(dscores, first, [&](int n, int half) {
    const float2 weight = widen_pair<T>(weights(n, half)), term = dweights(n, half);
    return narrow_pair<T>((term.x - fabsf(weight.x) * delta[half]) * scale,
                          (term.y - fabsf(weight.y) * delta[half]) * scale);
  });
}

template <class Engine>
struct BackwardArrays {
  using Shape = typename Engine::Shape;
  using Square = BlockMatrix<Shape::kQueries, Shape::kKeys>;
  /// q, dout, k, two squares, and v, whose place the stages of the gradients then take.
  static constexpr int kBytes =
      3 * PanelMatrix<Shape::kQueries>::kBytes + PanelMatrix<Shape::kKeys>::kBytes + 2 * Square::kBytes;

  typename Engine::Array dq, dk, dv, dout, q, k, v;
};

/// Five products, and no sum across warps. Warps own queries first, so that delta, which the general kernels take from
/// the output, is a sum over four lanes. The weights and the scores' gradients then cross shared memory to the warps
/// that own keys.
template <class Engine>
__global__ void __launch_bounds__(Engine::kThreads, resident_blocks(BackwardArrays<Engine>::kBytes))
    short_attention_backward_kernel(const __grid_constant__ BackwardArrays<Engine> arrays,
                                    const __grid_constant__ HeadProblem p) {
  using T = typename Engine::Element;
  using Shape = typename Engine::Shape;
  constexpr int kQueries = Shape::kQueries, kKeys = Shape::kKeys;
  const Engine engine;
  const InputHead<typename Engine::Array, kQueries> q(engine.memory(), arrays.q), dout(q.end(), arrays.dout);
  const InputHead<typename Engine::Array, kKeys> k(dout.end(), arrays.k), v(k.end(), arrays.v);
  const typename BackwardArrays<Engine>::Square kept{v.address + q.kBytes}, dscores{kept.end()};
  const Band queries = engine.template band<kQueries>(), keys = engine.template band<kKeys>();
  const PanelMatrix<kBandRows> stage(v.address + queries.first * 2 * kHeadColumns);

  HeadLoop<Shape> heads(p);
  engine.load(kEarly, heads.place(), q, k);
  engine.load(kLate, heads.place(), v, dout);
  BandTurns<T> turns(queries.first);
  if constexpr (Shape::kRotary) turns.load(p);
  const auto turned_back = [&](const SumBand<kHeadColumns>& gradient) {
    return [&](int n, int half) {
      const float2 pair = gradient(n, half);
      return Shape::kRotary ? turns.turned_back(pair, n, half) : narrow_pair<T>(pair.x, pair.y);
    };
  };
  const Philox random = Shape::kDropout ? p.dropout.draw.generator() : Philox{};

  do {
    const Place at = heads.place();
    const KeyMask<kKeys> mask(p, at);
    const float log_sum[] = {p.log_sum_of(heads.sequence, queries.first + Accumulator::row(0)),
                             p.log_sum_of(heads.sequence, queries.first + Accumulator::row(2))};
    engine.wait(kEarly, heads.round);
    if constexpr (Shape::kRotary) {
      if (queries.is_own) turns.turn(q), turns.turn(k);
    }
    engine.drain();
    engine.publish();
    if (heads.round > 0) engine.load(kLate, at, v, dout);

    SumBand<kKeys> scores;
    WordBand<kKeys> weights{};  // rounded at once, to leave registers for their gradients
    Drops<kKeys> drops;
    engine.start_scores(scores, q, queries, k);
    if constexpr (Shape::kDropout) drops.draw(p, random, heads.sequence, queries.first);
    engine.finish(scores);
    if (queries.is_own) {
      mask.hide(scores);
      for_each_pair<kKeys>([&](int n, int half) {
        const float2 pair = exponentials(scores(n, half), p.scale * kLog2E, log_sum[half]);
        weights(n, half) = narrow_pair<T>(pair.x, pair.y);
      });
      if constexpr (Shape::kDropout) drops.mark(weights);
    }

    SumBand<kKeys> dweights;
    engine.wait(kLate, heads.round);
    if constexpr (Engine::kWarpsLoadApart) __syncthreads();
    engine.start_scores(dweights, dout, queries, v);
    engine.finish(dweights);
    if (queries.is_own) differentiate_band<T, Shape>(kept, dscores, weights, dweights, p, queries.first);
    engine.publish();

    SumBand<kHeadColumns> dq, dk, dv;
    engine.template start_mixture<false>(dq, dscores, queries, k);
    if constexpr (Shape::kRotary && kIsShortOfRegisters<Engine>) turns.load(p);  // the scores have had its registers
    engine.finish(dq);
    if (queries.is_own) engine.store(arrays.dq, at, queries.first, stage, turned_back(dq));

    if (keys.multiplies) engine.template start_mixture<true>(dk, dscores, keys, q), engine.finish(dk);
    __syncthreads();
    if (heads.has_next()) engine.load(kEarly, heads.next_place(), q, k);
    if (keys.is_own) engine.store(arrays.dk, at, keys.first, stage, turned_back(dk));

    if (keys.multiplies) engine.template start_mixture<true>(dv, kept, keys, dout), engine.finish(dv);
    if (keys.is_own) {
      engine.store(arrays.dv, at, keys.first, stage, [&](int n, int half) {
        const float scale = Shape::kDropout ? p.kept_scale : 1;
        return narrow_pair<T>(dv(n, half).x * scale, dv(n, half).y * scale);
      });
    }
  } while (heads.advance());
  engine.drain();
}

/// Whether an Engine has a kernel for this problem and these arrays, which needs `bytes` of shared memory.
template <class Engine>
bool suits_engine(const Context& context, const AttentionProblem& problem, int bytes,
                  std::initializer_list<View> arrays) {
  return Engine::Shape::takes(problem) && Engine::grid(1, bytes).shared_bytes <= gpu_of(context).shared_bytes &&
         std::all_of(arrays.begin(), arrays.end(), Engine::can_move);
}

template <class Engine, template <class> class Arrays>
void launch_heads(const Context& context, void (*kernel)(Arrays<Engine>, HeadProblem), const Arrays<Engine>& arrays,
                  const HeadProblem& p) {
  const int at_once = gpu_of(context).multiprocessors * resident_blocks(arrays.kBytes);
  const int blocks = Engine::Shape::kPersists ? std::min(p.sequences, at_once) : p.sequences;
  launch(context, kernel, Engine::grid(blocks, arrays.kBytes), arrays, p);
}

template <class Engine>
bool try_engine(const Context& context, const AttentionForward& call) {
  using Shape = typename Engine::Shape;
  const AttentionProblem& x = call.problem;
  if (!suits_engine<Engine>(context, x, ForwardArrays<Engine>::kBytes, {call.out, x.q, x.k, x.v})) return false;
  const ForwardArrays<Engine> arrays{Engine::array(call.out, kBandRows), Engine::array(x.q, Shape::kQueries),
                                     Engine::array(x.k, Shape::kKeys), Engine::array(x.v, Shape::kKeys)};
  launch_heads(context, short_attention_forward_kernel<Engine>, arrays, {context, x, call.log_sum});
  return true;
}

template <class Engine>
bool try_engine(const Context& context, const AttentionBackward& call) {
  using Shape = typename Engine::Shape;
  const AttentionProblem& x = call.problem;
  if (!suits_engine<Engine>(context, x, BackwardArrays<Engine>::kBytes,
                            {call.dq, call.dk, call.dv, call.dout, x.q, x.k, x.v})) {
    return false;
  }
  const BackwardArrays<Engine> arrays{Engine::array(call.dq, kBandRows),   Engine::array(call.dk, kBandRows),
                                      Engine::array(call.dv, kBandRows),   Engine::array(call.dout, Shape::kQueries),
                                      Engine::array(x.q, Shape::kQueries), Engine::array(x.k, Shape::kKeys),
                                      Engine::array(x.v, Shape::kKeys)};
  launch_heads(context, short_attention_backward_kernel<Engine>, arrays, {context, x, call.log_sum});
  return true;
}

/// Runs the first of the shapes that takes the call, and says whether one did.
template <template <class, class> class Engine, class... Shapes, class Call>
bool try_shapes(const Context& context, const Call& call) {
  bool has_run = false;
  with_half_type(call.problem.q.dtype,
                 [&]<class T>() { has_run = (try_engine<Engine<T, Shapes>>(context, call) || ...); });
  return has_run;
}

}  // namespace kinema::kernels::cuda
