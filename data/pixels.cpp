#include "data/pixels.h"

#include <algorithm>

#include "engine/ops/ops.h"

namespace kinema::data {
namespace {

constexpr int kLevels = 256, kColours = 3;
constexpr std::string_view kTable = "/levels";

/// Undefined if a value is not in the table. `pixels` is dense, as a loader makes it.
Tensor as_bytes(const Tensor& pixels, const float* table) {
  const Tensor bytes = empty({pixels.numel()}, DType::u8);
  const float* in = pixels.data<float>();
  auto* out = bytes.data<uint8_t>();
  for (int colour = 0; colour < kColours; ++colour) {
    const float black = table[colour], per_unit = (kLevels - 1) / (table[(kLevels - 1) * kColours + colour] - black);
    for (int64_t i = colour, count = pixels.numel(); i < count; i += kColours) {
      const float level = (in[i] - black) * per_unit + 0.5F;
      if (!(level >= 0 && level < kLevels)) return {};
      out[i] = static_cast<uint8_t>(level);
      if (table[out[i] * kColours + colour] != in[i]) return {};
    }
  }
  return bytes.as_strided(pixels.shape(), pixels.strides(), 0);
}

Tensor as_floats(const Tensor& bytes, const Tensor& table) {
  const Tensor rows = bytes.as_strided({bytes.numel() / kColours, kColours}, {kColours, 1}, bytes.offset());
  const Tensor entries = rows.to(DType::i64) * kColours;
  for (int colour = 1; colour < kColours; ++colour)
    entries.select(1, colour).add_(full({}, colour, DType::i64, bytes.device()));
  return index_select(table.flatten(), 0, entries).as_strided(bytes.shape(), bytes.strides(), 0);
}

}  // namespace

Tensor tabulate_levels(const std::function<float(int level, int colour)>& value) {
  const Tensor table = empty({kLevels, kColours});
  for (int i = 0; i < kLevels * kColours; ++i) table.data<float>()[i] = value(i / kColours, i % kColours);
  return table;
}

StateDict pack_pixels(StateDict batch, const StateDict& levels) {
  for (const auto& [name, table] : levels) {
    const Tensor pixels = batch.at(name);
    require(table.shape() == Dims{kLevels, kColours} && table.is_contiguous() && pixels.numel() % kColours == 0, name,
            ": expected pixels of three colours and a dense table of f32[256, 3], got ", pixels, " and ", table);
    const Tensor bytes = as_bytes(pixels, table.data<float>());
    if (!bytes.defined()) continue;
    batch.set(name, bytes);
    batch.set(concat(name, kTable), table);
  }
  return batch;
}

StateDict unpack_pixels(const StateDict& batch) {
  StateDict unpacked;
  for (const auto& [name, tensor] : batch) {
    if (name.ends_with(kTable)) continue;
    const Tensor table = batch.find(concat(name, kTable));
    unpacked.set(name, table.defined() ? as_floats(tensor, table) : tensor);
  }
  return unpacked;
}

}  // namespace kinema::data
