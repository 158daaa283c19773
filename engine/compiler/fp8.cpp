// Linear layers' products in FP8. Each matrix is quantised once, just before its first product, into the layouts that
// all its products need, so backward keeps codes instead of bf16 activations.
#include "kernels/fp8/fp8.h"

#include <algorithm>
#include <map>

#include "engine/compiler/passes.h"
#include "kernels/gemm/chained.h"

namespace kinema::compiler {
namespace {

using kernels::ChainedGemm;
using kernels::Fp8;
using kernels::Gemm;
using kernels::Quantise;
using kernels::ScaledGemm;

/// A matrix as it lies in memory, between two writes.
struct Source {
  View view;  ///< [rows, columns]
  int writer;
  Fp8 format;

  auto key() const { return std::tuple(view.data, view.size(0), view.size(1), view.stride(0), writer, format); }
  bool operator<(const Source& other) const { return key() < other.key(); }
};

/// A product reads codes along k, which may run down its source's columns.
struct Factor {
  Source source;
  bool is_transposed;
};

struct Product {
  int position;
  Factor a, b;
};

/// The layouts in which a source's codes are needed.
struct Need {
  bool codes = false, transposed = false;

  void add(const Factor& factor) { (factor.is_transposed ? transposed : codes) = true; }
};

Factor factor_of(const Program& program, int position, const View& matrix, int k_axis, Fp8 format) {
  const int along = matrix.stride(2) == 1 ? 2 : 1, down = 3 - along;
  const View stored{matrix.data, matrix.dtype, {matrix.size(down), matrix.size(along)}, {matrix.stride(down), 1}};
  return {{stored, program.last_writer(matrix, position), format}, along != k_axis};
}

const Gemm* gemm_in(const Call& call) {
  const auto* chained = call.as<ChainedGemm>();
  return chained != nullptr ? &chained->product : call.as<Gemm>();
}

std::optional<Product> product_at(const Program& program, int position) {
  const Call& call = program[position];
  const Gemm* gemm = gemm_in(call);
  if (gemm == nullptr || !has_fp8(call.origin.precision) || call.origin.role == Role::none) return std::nullopt;
  const auto is_whole = [](int64_t count) { return count % kernels::kFp8Multiple == 0; };
  const View& addend = gemm->epilogue.addend;
  if (gemm->a.dtype != DType::bf16 ||
      !std::ranges::all_of(std::array{gemm->a.size(1), gemm->a.size(2), gemm->b.size(2), offset_of(gemm->out),
                                      addend ? offset_of(addend) : 0},
                           is_whole))
    return std::nullopt;
  const Fp8 format = call.origin.role == Role::gradient ? Fp8::e5m2 : Fp8::e4m3;
  return Product{position, factor_of(program, position, gemm->a, 2, format),
                 factor_of(program, position, gemm->b, 1, Fp8::e4m3)};
}

/// `make(dtype, sizes)` gives each result its place.
Quantise quantising(const Source& source, Need need, const auto& make) {
  const int64_t rows = source.view.size(0), columns = source.view.size(1);
  return {source.format, need.codes ? make(DType::u8, Dims{rows, columns}) : View(),
          need.transposed ? make(DType::u8, Dims{columns, rows}) : View(), make(DType::f32, Dims{1}), source.view};
}

/// A product that only its epilogue saw needs a place too.
ScaledGemm scaled(const Gemm& gemm, const Product& product, const Quantise& a, const Quantise& b, const auto& make) {
  const int64_t m = gemm.a.size(1), k = gemm.a.size(2), n = gemm.b.size(2);
  const View left{(product.a.is_transposed ? a.transposed : a.codes).data, DType::u8, {1, m, k}, {m * k, k, 1}};
  const View right{(product.b.is_transposed ? b.transposed : b.codes).data, DType::u8, {1, k, n}, {n * k, 1, k}};
  return {
      {gemm.out ? gemm.out : make(DType::bf16, Dims{1, m, n}), left, right, gemm.epilogue}, a.format, a.scale, b.scale};
}

using Needs = std::map<Source, Need>;

/// On an H100, whatever the device, since a choice by timing would change results. `paid` are quantised anyway.
double seconds_saved(const Program& program, std::span<const Product> products, const Needs& paid) {
  const auto seconds = [](const auto& call) { return kernels::estimate(call).seconds; };
  const auto anywhere = [](DType dtype, const Dims& sizes) {
    return kernels::dense_view(Address(0, 0).pointer(), dtype, sizes);
  };
  const auto priced = [&](Source source, Need need) {
    source.view.dtype = DType::bf16;
    return quantising(source, need, anywhere);
  };
  double saved = 0;
  Needs needs;
  for (const Product& product : products) {
    const Call& call = program[product.position];
    Gemm gemm = *gemm_in(call);
    gemm.b.dtype = DType::bf16;
    const ScaledGemm in_fp8 =
        scaled(gemm, product, priced(product.a.source, {}), priced(product.b.source, {}), anywhere);
    const auto* chained = call.as<ChainedGemm>();
    saved += chained != nullptr ? seconds(*chained) - seconds(chained->chain_after(in_fp8.out)) : seconds(gemm);
    saved -= seconds(in_fp8);
    for (const Factor& factor : {product.a, product.b}) {
      if (const auto known = paid.find(factor.source); known != paid.end() && needs.insert(*known).second)
        saved += seconds(priced(known->first, known->second));
      needs[factor.source].add(factor);
    }
  }
  for (const auto& [source, need] : needs) saved -= seconds(priced(source, need));
  return saved;
}

/// Products that share the cost of a factor are chosen together, or else singly: the results of one weight, and a
/// layer's two gradients. A result counts on no other codes, so that it is the same when it is recomputed.
std::vector<Product> chosen_products(const Program& program, Needs& needs) {
  std::vector<Product> chosen;
  const auto consider = [&](std::span<const Product> products, const Needs& paid) {
    const bool is_forced = program[products[0].position].origin.precision == Precision::fp8_all;
    if (!is_forced && seconds_saved(program, products, paid) <= 0) return false;
    for (const Product& product : products) {
      chosen.push_back(product);
      for (const Factor& factor : {product.a, product.b}) needs[factor.source].add(factor);
    }
    return true;
  };
  for (const Role role : {Role::result, Role::gradient}) {
    std::map<Source, std::vector<Product>> groups;
    for (int position = 0; position < program.size(); ++position) {
      const auto product = program[position].origin.role == role ? product_at(program, position) : std::nullopt;
      if (product) groups[(role == Role::result ? product->b : product->a).source].push_back(*product);
    }
    const Needs none, &paid = role == Role::result ? none : needs;
    for (const auto& [source, products] : groups) {
      if (consider(products, paid)) continue;
      for (const Product& product : products) consider({&product, 1}, paid);
    }
  }
  std::ranges::sort(chosen, {}, &Product::position);
  return chosen;
}

}  // namespace

void quantise_products(Program& program) {
  Needs needs;
  std::map<Source, Quantise> made;
  std::map<int, std::vector<Call>, std::greater<>> before;  // what is to go in front of each position, last first
  const auto temporary = [&](DType dtype, const Dims& sizes) { return program.temporary(dtype, sizes); };
  for (const Product& product : chosen_products(program, needs)) {
    const Call call = program.erase(product.position);
    for (const Source& source : {product.a.source, product.b.source}) {
      if (made.contains(source)) continue;
      made[source] = quantising(source, needs.at(source), temporary);
      before[product.position].emplace_back(made[source], call.origin);
    }
    const ScaledGemm gemm = scaled(*gemm_in(call), product, made[product.a.source], made[product.b.source], temporary);
    program.replace(product.position, {gemm, call.origin});
    if (const auto* chained = call.as<ChainedGemm>())
      before[product.position + 1].emplace_back(chained->chain_after(gemm.out), call.origin);
  }
  for (auto& [position, calls] : before) program.insert(position, std::move(calls));
}

}  // namespace kinema::compiler
