// CUTLASS's warp-specialised sm_90a GEMM is the outside witness for mbarriers, tensor copies in both directions, wgmma,
// stmatrix, named barriers and setmaxnreg, all working together.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "tests/simulator/proof/support.h"

namespace kinema::sim {
namespace {

using cute::_1;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using T = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Tile = cute::Shape<cute::_128, cute::_128, cute::_64>;
using Cluster = cute::Shape<_1, _1, _1>;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, T, Rows, 8, T,
    Rows, 8, cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using MainLoop =
    cutlass::gemm::collective::CollectiveBuilder<Sm90, OpClassTensorOp, T, Rows, 8, T, Rows, 8, float, Tile, Cluster,
                                                 cutlass::gemm::collective::StageCount<3>,
                                                 cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
    cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, MainLoop, Epilogue>>;

/// D = 2 A B - C, with a partial tile along every axis, more slices than stages, and three tiles for each block.
TEST(CutlassOnHopper, WarpSpecialisedGemm) {
  constexpr int kM = 300, kN = 136, kK = 328;
  constexpr int64_t kNoBatch = 0;
  const auto a = small_integers<T>(kM * kK, 1, 1), b = small_integers<T>(kK * kN, 2), c = small_integers<T>(kM * kN, 3);
  const Buffer<T> a_device(a), b_device(b), c_device(c), d(kM * kN);
  const auto rows_of = [&](int64_t length) { return cute::make_stride(length, _1(), kNoBatch); };
  Gemm::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {kM, kN, kK, 1},
      {a_device.get(), rows_of(kK), b_device.get(), cute::make_stride(_1(), int64_t{kN}, kNoBatch)},
      {{2.0f, -1.0f}, c_device.get(), rows_of(kN), d.get(), rows_of(kN)}};
  arguments.hw_info.sm_count = 2;
  ASSERT_EQ(Gemm::can_implement(arguments), cutlass::Status::kSuccess);
  ASSERT_EQ(Gemm()(arguments), cutlass::Status::kSuccess);

  const std::vector<float> left(a.begin(), a.end()), right(b.begin(), b.end());
  std::vector<float> expected(kM * kN);
  for (int i = 0; i < kM * kN; ++i) {
    float sum = 0;
    for (int k = 0; k < kK; ++k) sum += left[i / kN * kK + k] * right[k * kN + i % kN];
    expected[i] = 2 * sum - float(c[i]);
  }
  const std::vector<T> got = d.read();
  EXPECT_EQ(std::vector<float>(got.begin(), got.end()), expected);
}

}  // namespace
}  // namespace kinema::sim
