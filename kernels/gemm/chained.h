// A matrix product whose epilogue is a chain of pointwise calls. The step compiler makes it.
#pragma once

#include <algorithm>

#include "kernels/backend/backend.h"
#include "kernels/gemm/gemm.h"
#include "kernels/pointwise/chain.h"

namespace kinema::kernels {

/// The product, rounded to 16 bits, and then the chain.
///
/// The chain's first input is the product's elements in row-major order. With two parts, its first two are the left and
/// right halves of the product's rows. Their Operands are empty. No result overlaps another operand.
struct ChainedGemm {
  static constexpr std::string_view kName = "chained_gemm";
  /// Of the tiles in which Hopper makes it.
  static constexpr int kTileRows = 128, kTileColumns = 256;

  Gemm product;  ///< of one pair of bf16 or f16 matrices, with no addend or activation; `out` has their type, or is
                 ///< absent
  PointwiseChain chain;
  int parts = 1;

  int64_t rows() const { return product.a.size(1); }
  int64_t depth() const { return product.a.size(2); }
  /// Of a part.
  int64_t width() const { return product.b.size(2) / parts; }
  int64_t row_tiles() const { return ceil_div(rows(), kTileRows); }
  int64_t column_tiles() const { return ceil_div(width(), kTileColumns / parts); }

  /// Whether an input of the chain is one row of a part, repeated.
  bool is_by_column(const View& view) const {
    return view && view.size(-1) == width() && view.stride(-1) == 1 && view.bytes() == width() * size_of(view.dtype);
  }

  /// For each of the chain's elements, from the inputs that differ along both axes.
  int64_t bytes_fetched() const {
    int64_t total = 0;
    for (const auto& [view, value] : chain.inputs)
      total += view && view.stride(-1) == 1 && !is_by_column(view) ? size_of(view.dtype) : 0;
    return total;
  }

  /// Whether one kernel can do it, on Hopper: all is in whole, aligned packs of eight, and sums are of whole columns.
  bool is_fusible() const {
    constexpr int64_t kMostFetched = 8;  // for which it has registers
    const auto is_in_packs = [](const View& view, int along) {
      bool whole = (view.dtype == DType::f32 || is_half(view.dtype)) && view.size(along) % 8 == 0 &&
                   view.stride(along) == 1 && reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
      for (int axis = 0; axis < view.sizes.size(); ++axis)
        whole = whole && (axis == along || view.size(axis) == 1 || view.stride(axis) % 8 == 0);
      return whole;
    };
    const auto suits = [&](const View& view) { return !view || is_in_packs(view, view.sizes.size() - 1); };
    const auto can_read = [&](const Operand& input) { return suits(input.view) || input.view.stride(-1) == 0; };
    return bytes_fetched() <= kMostFetched && width() % 8 == 0 && chain.sizes[-1] % 8 == 0 && suits(product.out) &&
           suits(product.a) && (suits(product.b) || is_in_packs(product.b, 1)) &&
           std::ranges::all_of(chain.inputs, can_read) &&
           std::ranges::all_of(chain.steps, suits, &PointwiseChain::Step::out) &&
           (chain.sums.empty() || (parts == 1 && chain.sizes == Dims{1, rows(), width()}));
  }

  /// The chain, reading the product from `out`.
  PointwiseChain chain_after(const View& out) const {
    PointwiseChain rest = chain;
    View part = dense_view(out.data, out.dtype, chain.sizes);
    for (int64_t& stride : part.strides) stride *= stride >= width() ? parts : 1;
    for (int i = 0; i < parts; ++i, part.data = part.as<uint16_t>() + width()) rest.inputs[i].view = part;
    return rest;
  }

  /// As two calls, with the product in scratch memory unless it has a place.
  void run_apart(const Context& context, const KernelTable& kernels) const {
    Gemm gemm = product;
    if (!gemm.out) gemm.out = context.scratch(gemm.a.dtype, {1, rows(), parts * width()});
    kernels.run(context, gemm);
    kernels.run(context, chain_after(gemm.out));
  }

  std::string label() const { return concat(Gemm::kName, '+', chain.ops); }
  void operands(auto& use) {
    product.operands(use);
    chain.operands(use);
  }
  double flops() const { return 2.0 * static_cast<double>(rows() * width() * parts) * static_cast<double>(depth()); }
  int64_t bytes() const { return bytes_in(product, chain); }
};

}  // namespace kinema::kernels
