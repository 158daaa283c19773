// Inference on a few rows is bound by its launches, so a GPU has kernels for it that each do several calls' work.
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "engine/core/policy.h"
#include "kernels/decode/decode.h"
#include "kernels/index/index.h"

namespace kinema::compiler {
namespace {

using kernels::Pointwise;
using kernels::SkinnyGemm;

/// The position of the only call that reads what the one at `position` makes, or -1.
int only_reader(const Program& program, const View& view, int position) {
  const int reader = program.mentions(view).back().position;
  return program.private_source(view, reader) == position ? reader : -1;
}

/// Program::join. It gives the position of `both`, or -1.
int joined(Program& program, int first, int second, Call both) {
  if (!join_unaliased(program, first, second, std::move(both))) return -1;
  return program[first] ? first : second;
}

/// Every 8 rows read the weights again. On an H100 that beats cuBLASLt up to 64 rows of a million weights.
void make_skinny(Program& program, int position) {
  constexpr int64_t kMostRows = 64, kMostReads = 8 << 20;
  const Call& call = program[position];
  const auto* gemm = call.as<kernels::Gemm>();
  if (gemm == nullptr || call.origin.role != Role::result || call.origin.precision == Precision::fp8_all) return;
  const auto& [out, a, b, epilogue] = *gemm;
  const int64_t rows = a.size(1), depth = a.size(2), columns = b.size(2);
  if (!is_half(a.dtype) || !is_contiguous(a) || b.stride(1) != 1 || b.stride(2) != depth || columns % 2 != 0 ||
      rows > kMostRows || ceil_div(rows, 8) * b.numel() > kMostReads || SkinnyGemm::warps_for(depth, false) == 0) {
    return;
  }
  const SkinnyGemm::Layer layer{*reshaped(out, {rows, columns}), kernels::dense_view(b.data, b.dtype, {columns, depth}),
                                epilogue.bias};
  program.replace(position, {SkinnyGemm{.x = *reshaped(a, {rows, depth}), .layers = {layer}}, call.origin});
}

/// A function of one tensor, and then an addition. A cast may come anywhere.
void take_epilogue(Program& program, int position) {
  while (position >= 0 && program[position].as<SkinnyGemm>() != nullptr) {
    SkinnyGemm both = *program[position].as<SkinnyGemm>();
    View& out = both.layers[0].out;
    const int reader = only_reader(program, out, position);
    const Pointwise* map = reader >= 0 ? program[reader].as<Pointwise>() : nullptr;
    const auto suits = [&](const View& view) {
      return view.dtype == DType::f32 || view.dtype == both.layers[0].weights.dtype;
    };
    if (map == nullptr || !is_flat(*map) || map->compute != DType::f32 || !suits(map->out)) return;

    const auto& [first, second, third] = map->inputs;
    const bool is_first = coincide(first.view, out), is_cast = map->function == number_of<fn::Copy>();
    if (map->function == number_of<fn::Add>() && first.view && second.view) {
      const View& addend = is_first ? second.view : first.view;
      if (both.addend || !suits(addend) || !(is_first || coincide(second.view, out))) return;
      both.addend = shaped_like(out, addend);
    } else if (!is_first || second.view || third.view || third.value != 0) {
      return;
    } else if (!is_cast) {
      if (both.addend || both.function != number_of<fn::Copy>()) return;
      both.function = map->function;
      both.argument = static_cast<float>(second.value);
    }
    out = shaped_like(out, map->out);
    position = joined(program, position, reader, {both, program[position].origin});
  }
}

/// Each reader of a norm works it out for itself, if all of them can.
void take_norm(Program& program, int position) {
  const auto* norm = program[position].as<kernels::LayerNormForward>();
  if (norm == nullptr || norm->gain.size(0) != 1 || !program.is_whole_temporary(norm->y)) return;
  if (SkinnyGemm::warps_for(norm->y.size(2), true) == 0 ||
      (norm->x.dtype != DType::f32 && norm->x.dtype != norm->y.dtype))
    return;
  std::vector<std::pair<int, Call>> readers;
  for (const Program::Mention& mention : program.mentions(norm->y)) {
    if (mention.position == position) continue;
    const auto* gemm = program[mention.position].as<SkinnyGemm>();
    if (gemm == nullptr || gemm->gain || !coincide(gemm->x, norm->y) || gemm->depth() != norm->y.size(2)) return;
    SkinnyGemm both = *gemm;
    both.x = shaped_like(gemm->x, norm->x);
    both.gain = *reshaped(norm->gain, {gemm->depth()});
    both.shift = *reshaped(norm->bias, {gemm->depth()});
    both.epsilon = norm->epsilon;
    both.centres = norm->centres;
    const auto stays = [&](const View& view) {
      return program.is_clear({view, Access::read}, position, mention.position);
    };
    if (!stays(both.x) || !stays(both.gain) || !stays(both.shift) || !is_unaliased({both, {}})) return;
    readers.emplace_back(mention.position, Call(both, program[mention.position].origin));
  }
  for (auto& [reader, call] : readers) program.replace(reader, std::move(call));
}

bool are_alike(const SkinnyGemm& a, const SkinnyGemm& b) {
  const auto traits = [](const SkinnyGemm& call) {
    const auto& [out, weights, bias] = call.layers[0];
    return std::tuple(call.gain.data, call.shift.data, call.epsilon.inside, call.epsilon.outside, call.centres,
                      call.function, call.argument, call.depth(), call.columns(), out.dtype, weights.dtype);
  };
  return coincide(a.x, b.x) && !a.addend && !b.addend && traits(a) == traits(b);
}

/// Such as queries, keys and values.
void merge_layers(Program& program, int position) {
  const auto* gemm = program[position].as<SkinnyGemm>();
  if (gemm == nullptr) return;
  const auto mentions = program.mentions(gemm->x);
  const auto has_room = [&](const Program::Mention& mention) {
    const auto* earlier = mention.position < position ? program[mention.position].as<SkinnyGemm>() : nullptr;
    return earlier != nullptr && earlier->count < std::ssize(earlier->layers) && are_alike(*earlier, *gemm);
  };
  const auto found = std::ranges::find_if(mentions, has_room);
  if (found == mentions.end()) return;
  const int earlier = found->position;
  SkinnyGemm both = *program[earlier].as<SkinnyGemm>();
  both.layers[both.count++] = gemm->layers[0];
  join_unaliased(program, earlier, position, {both, program[earlier].origin});
}

/// With the two calls that store the newest key and value.
void make_cached(Program& program, int position) {
  const auto* attention = program[position].as<kernels::AttentionDecode>();
  if (attention == nullptr) return;
  const int64_t head = attention->q.size(4);
  if (!is_half(attention->q.dtype) || (head != 64 && head != 128) || attention->v.size(4) != head ||
      !std::ranges::all_of(std::array{attention->out, attention->q, attention->k, attention->v}, is_contiguous) ||
      attention->sparsity.block % kernels::BlockSparsity::kTile != 0 ||
      kernels::CachedAttention::tiles_of(*attention) > kernels::CachedAttention::kMostTiles) {
    return;
  }
  std::vector<int> appends;
  const auto newest = [&](const View& cache) {
    const int writer = attention->position ? program.last_writer(cache, position) : -1;
    const auto* scatter = writer >= 0 ? program[writer].as<kernels::ScatterRows>() : nullptr;
    const bool is_append = scatter != nullptr && coincide(scatter->table, cache) &&
                           scatter->values.sizes == Dims{attention->q.numel() / head, 1, head} &&
                           scatter->index.data == attention->position.data &&
                           scatter->index.bytes() == size_of(DType::i64) && program.can_move(writer, position);
    if (is_append) appends.push_back(writer);
    return is_append ? scatter->values : View();
  };
  Call both(kernels::CachedAttention{*attention, newest(attention->k), newest(attention->v)}, program[position].origin);
  if ((attention->position && appends.size() < 2) || !is_unaliased(both)) return;
  for (int append : appends) program.erase(append);
  program.replace(position, std::move(both));
}

/// table[draw + number], and then perhaps an addition.
void take_embedding(Program& program, int position) {
  const auto* gather = program[position].as<kernels::GatherRows>();
  if (gather == nullptr || gather->table.size(0) != 1 || !holds_floats(gather->table)) return;
  const int maker = program.private_source(gather->index, position);
  const Pointwise* shift = maker >= 0 ? applying<fn::Add>(program[maker]) : nullptr;
  if (shift != nullptr && (shift->inputs[1].view || !shift->inputs[0].view || !coincide(shift->out, gather->index)))
    return;
  const View& drawn = shift != nullptr ? shift->inputs[0].view : gather->index;
  const int source = program.last_writer(drawn, shift != nullptr ? maker : position);
  const auto* draw = source >= 0 ? program[source].as<kernels::SampleCategorical>() : nullptr;
  if (draw == nullptr || !coincide(draw->out, drawn)) return;

  const Dims sizes = gather->out.sizes.slice(1, 3);
  kernels::DrawAndEmbed both{.draw = *draw,
                             .out = *reshaped(gather->out, sizes),
                             .table = *reshaped(gather->table, gather->table.sizes.slice(1, 3)),
                             .first_row = shift != nullptr ? static_cast<int64_t>(shift->inputs[1].value) : 0};
  const auto can_rise = [&](const View& view, Access access) {
    return program.is_clear({view, access}, source, position);
  };
  if (!can_rise(both.out, Access::write) || !can_rise(both.table, Access::read) || !is_unaliased({both, {}})) return;
  program.erase(position);
  program.replace(source, {both, program[source].origin});

  const int reader = only_reader(program, both.out, source);
  const Pointwise* add = reader >= 0 ? applying<fn::Add>(program[reader]) : nullptr;
  if (add == nullptr || !is_contiguous(add->out) || !holds_floats(add->out) || !coincide(add->inputs[0].view, both.out))
    return;
  const std::optional<View> addend = add->inputs[1].view ? reshaped(add->inputs[1].view, sizes) : std::nullopt;
  if (!addend || !holds_floats(*addend)) return;
  both.addend = *addend;
  both.out = shaped_like(both.out, add->out);
  join_unaliased(program, source, reader, {both, program[source].origin});
}

}  // namespace

void specialise_few_rows(Program& program) {
  if (has_cpu_policy(program.device()) || !is_inference(program)) return;  // training keeps what these leave out
  for (auto rewrite : {make_skinny, take_epilogue, take_norm, make_cached, merge_layers, take_embedding}) {
    for (int position = 0; position < program.size(); ++position) rewrite(program, position);
  }
  remove_dead_calls(program);
}

}  // namespace kinema::compiler
