// A thread's items are small structs, far from its neighbour's. So a block copies a few whole bodies to shared memory,
// works on them there, and copies the results out. Bodies that are left over, or too large, stay in global memory.
#include "kernels/body/items.h"
#include "kernels/common/tile.cuh"

namespace kinema::kernels::cuda {
namespace {

using body::Blend, body::GatherToJoint, body::PoseChain, body::PoseChainBackward;

/// Small, since a batch has too few chains to give every multiprocessor a block of the usual size.
constexpr int kThreads = 2 * kWarp;

template <class Items>
__global__ void __launch_bounds__(kThreads) body_kernel(Items items, int64_t first) {
  if (const int64_t i = first + thread_index(); i < items.count) items(i);
}

template <class Items>
void run_from(const Context& context, const Items& items, int64_t first) {
  if (first < items.count)
    launch(context, body_kernel<Items>, {ceil_div(items.count - first, kThreads), kThreads}, items, first);
}

struct OnGrid {
  template <class Items>
  static void run(const Context& context, const Items& items, int64_t) {
    run_from(context, items, 0);
  }
};

/// A block's bodies in shared memory. Any four of them are whole chunks. `each` counts an array's elements in a body.
template <int kBodies>
class Stage {
 public:
  static_assert(kBodies % 4 == 0);

  template <class T>
  KINEMA_DEVICE T* room(int64_t each) {
    used_ += chunks<T>(each);
    return static_cast<T*>(__builtin_assume_aligned(shared_memory<uint4>() + used_ - chunks<T>(each), 16));
  }

  /// Starts the copy. It can be read after `wait`.
  template <class T>
  KINEMA_DEVICE T* load(const T* array, int64_t each) {
    T* const staged = room<T>(each);
    const uint4* from = own(array, each);
    const uint32_t to = shared_address(staged);
#pragma unroll 1
    for (int i = threadIdx.x; i < chunks<T>(each); i += blockDim.x) copy_async(to + 16 * i, from + i);
    return staged;
  }

  KINEMA_DEVICE void wait() const {
    commit_copies();
    wait_for_copies();
    __syncthreads();
  }

  /// Calls `work(body, part)` for so many parts of each, and waits for the whole block. Neighbouring lanes have the
  /// same part, so they take the same branches.
  template <class Work>
  KINEMA_DEVICE void for_each(int parts, Work work) const {
#pragma unroll 1
    for (int part = threadIdx.x / kBodies; part < parts; part += blockDim.x / kBodies)
      work(threadIdx.x % kBodies, part);
    __syncthreads();
  }

  template <class T>
  KINEMA_DEVICE void store(T* array, const T* staged, int64_t each) const {
    auto* const to = const_cast<uint4*>(own(array, each));
#pragma unroll 1
    for (int i = threadIdx.x; i < chunks<T>(each); i += blockDim.x)
      __stwb(to + i, reinterpret_cast<const uint4*>(staged)[i]);  // a plain assignment would be split
  }

 private:
  template <class T>
  static KINEMA_DEVICE int chunks(int64_t each) {
    return static_cast<int>(each) * static_cast<int>(kBodies * sizeof(T) / 16);
  }
  template <class T>
  static KINEMA_DEVICE const uint4* own(const T* array, int64_t each) {
    return reinterpret_cast<const uint4*>(array) + int64_t{blockIdx.x} * chunks<T>(each);
  }

  int used_ = 0;  ///< chunks
};

/// A thread walks a chain, so a block has as many as leave room for a few blocks. Skinning's loads overlap other
/// blocks' work only if those are smaller.
constexpr int kChains = 8, kBodies = 4;

__global__ void __launch_bounds__(kBlock) staged_chain_kernel(const PoseChain given) {
  Stage<kChains> stage;
  PoseChain own = given;
  own.rotations = stage.load(given.rotations, given.joints);
  own.rest = stage.load(given.rest, given.joints);
  own.transforms = stage.room<body::Transform>(given.joints);
  own.positions = stage.room<body::Vec>(given.joints);
  stage.wait();
  stage.for_each(1, [&](int body, int) { own(body); });
  stage.store(given.transforms, own.transforms, given.joints);
  stage.store(given.positions, own.positions, given.joints);
}

__global__ void __launch_bounds__(kBlock) staged_chain_backward_kernel(const PoseChainBackward given) {
  Stage<kBodies> stage;
  PoseChainBackward own = given;
  own.dtransforms = stage.load(given.dtransforms, given.joints);
  own.dpositions = stage.load(given.dpositions, given.joints);
  own.transforms = stage.load(given.transforms, given.joints);
  own.rotations = stage.load(given.rotations, given.joints);
  own.rest = stage.load(given.rest, given.joints);
  own.drotations = stage.room<body::Mat>(given.joints);
  own.drest = stage.room<body::Vec>(given.joints);
  stage.wait();
  stage.for_each(1, [&](int body, int) { own(body); });
  stage.store(given.drotations, own.drotations, given.joints);
  stage.store(given.drest, own.drest, given.joints);
}

/// Each result takes the place of its point.
template <bool kAdjoint>
KINEMA_DEVICE Blend<kAdjoint> staged(Stage<kBodies>& stage, Blend<kAdjoint> blend) {
  blend.transforms = stage.load(blend.transforms, blend.joints);
  blend.in = blend.out = stage.load(blend.in, blend.vertices);
  return blend;
}

__global__ void __launch_bounds__(kBlock) staged_skin_kernel(const Blend<false> given) {
  Stage<kBodies> stage;
  const Blend<false> own = staged(stage, given);
  stage.wait();
  stage.for_each(static_cast<int>(given.vertices), own);
  stage.store(given.out, own.out, given.vertices);
}

__global__ void __launch_bounds__(kBlock)
    staged_skin_backward_kernel(const Blend<true> given, const GatherToJoint gather) {
  Stage<kBodies> stage;
  const Blend<true> own = staged(stage, given);
  GatherToJoint own_gather = gather;
  own_gather.dout = own.in;
  own_gather.points = stage.load(gather.points, given.vertices);
  own_gather.dtransforms = stage.room<body::Transform>(given.joints);
  stage.wait();
  stage.for_each(static_cast<int>(given.joints), own_gather);
  stage.store(gather.dtransforms, own_gather.dtransforms, given.joints);
  stage.for_each(static_cast<int>(given.vertices), own);
  stage.store(given.out, own.out, given.vertices);
}

/// Launches `kernel` on groups of `bodies`, if its `arrays` suit, and gives the number that it takes. `in_place` is an
/// array that needs no room of its own.
template <class... Items>
int64_t run_staged(const Context& context, void (*kernel)(Items...), int bodies, std::initializer_list<View> arrays,
                   const View& in_place, const std::type_identity_t<Items>&... items) {
  constexpr int64_t kMostBytes = 96 << 10;  // which every GPU has
  const int64_t count = arrays.begin()->size(0), blocks = count / bodies;
  int64_t bytes = 0;
  bool are_aligned = is_aligned(in_place.data, 16);
  for (const View& array : arrays) {
    bytes += array.numel() / count * bodies * size_of(array.dtype);
    are_aligned = are_aligned && is_aligned(array.data, 16);
  }
  if (blocks == 0 || bytes > kMostBytes || !are_aligned) return 0;
  launch(context, kernel, {blocks, kBlock, static_cast<int>(bytes)}, items...);
  return blocks * bodies;
}

void chain(const Context& context, const KinematicChain& c) {
  const PoseChain items(c);
  run_from(context, items,
           run_staged(context, staged_chain_kernel, kChains, {c.transforms, c.joints, c.rotations, c.rest}, {}, items));
}

void chain_backward(const Context& context, const KinematicChainBackward& c) {
  const PoseChainBackward items(c);
  const auto arrays = {c.drotations, c.drest, c.dtransforms, c.djoints, c.transforms, c.rotations, c.rest};
  run_from(context, items, run_staged(context, staged_chain_backward_kernel, kBodies, arrays, {}, items));
}

void skin(const Context& context, const Skin& c) {
  const Blend<false> blend(c.out, c.points, c.transforms, c.by_vertex);
  const int64_t done = run_staged(context, staged_skin_kernel, kBodies, {c.points, c.transforms}, c.out, blend);
  run_from(context, blend, done * blend.vertices);
}

void skin_backward(const Context& context, const SkinBackward& c) {
  const Blend<true> blend(c.dpoints, c.dout, c.transforms, c.by_vertex);
  const GatherToJoint gather(c);
  const int64_t done = run_staged(context, staged_skin_backward_kernel, kBodies,
                                  {c.dout, c.points, c.transforms, c.dtransforms}, c.dpoints, blend, gather);
  run_from(context, blend, done * blend.vertices);
  run_from(context, gather, done * gather.joints);
}

}  // namespace

void add_body(KernelTable& table) {
  body::add_kernels<OnGrid>(table);
  table.add(chain);
  table.add(chain_backward);
  table.add(skin);
  table.add(skin_backward);
}

}  // namespace kinema::kernels::cuda
