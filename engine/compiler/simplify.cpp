// The passes that remove work, and change no result.
#include <algorithm>

#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "engine/compiler/relocate.h"
#include "kernels/gemm/gemm.h"
#include "kernels/pointwise/chain.h"

namespace kinema::compiler {
namespace {

using kernels::Operand;
using kernels::Pointwise;

/// Kernels are fastest on addresses that are multiples of this.
constexpr int64_t kAlignment = 16;

/// Whether what the call at `position` leaves in `view`'s buffer is the same as in `twin` for as long as it is read.
bool stays_equal(const Program& program, const View& view, const View& twin, int position) {
  const int last = program.mentions(view).back().position;
  return program.is_clear({view, Access::read}, position, last + 1) &&
         program.is_clear({twin, Access::read}, position, last + 1);
}

/// Whether the call at `position` starts a temporary, whose readers could read `twin` instead.
bool can_read_instead(const Program& program, const View& out, const View& twin, int position) {
  return program.is_whole_temporary(out) && program.mentions(out).front().position == position &&
         offset_of(twin) % kAlignment == 0 && stays_equal(program, out, twin, position);
}

bool can_be_made_in(const Program& program, const View& source, const View& out, int position) {
  return program.is_whole_temporary(source) && offset_of(out) % kAlignment == 0 &&
         program.is_clear({out, Access::write}, program.mentions(source).front().position - 1, position) &&
         stays_equal(program, source, out, position);
}

bool is_same_work(const Pointwise& a, const Pointwise& b) {
  const auto same = [](const Operand& x, const Operand& y) {
    return coincide(x.view, y.view) && std::bit_cast<uint64_t>(x.value) == std::bit_cast<uint64_t>(y.value);
  };
  return a.function == b.function && a.compute == b.compute && a.out.dtype == b.out.dtype &&
         a.out.numel() == b.out.numel() && is_contiguous(a.out) && is_contiguous(b.out) &&
         std::ranges::equal(a.inputs, b.inputs, same);
}

/// The number in each element of `view`, if it comes from a fill.
std::optional<double> constant_in(const Program& program, const View& view, int position) {
  const int writer = program.last_writer(view, position);
  const Pointwise* fill = writer >= 0 ? applying<fn::Copy>(program[writer]) : nullptr;
  if (fill == nullptr || fill->inputs[0].view || !is_floating(view.dtype) || !contains(fill->out, view)) {
    return std::nullopt;
  }
  const double value = fill->inputs[0].value;
  if (view.dtype == DType::f64) return value;
  const auto single = static_cast<float>(value);
  return view.dtype == DType::f32    ? single
         : view.dtype == DType::bf16 ? float{BFloat16(single)}
                                     : float{Float16(single)};
}

/// Such as the zeros under a gradient that is then given piece by piece.
bool is_overwritten_fill(const Program& program, int position) {
  const Pointwise* fill = applying<fn::Copy>(program[position]);
  if (fill == nullptr || fill->inputs[0].view) return false;
  std::vector<View> pieces;
  int64_t left = fill->out.numel();
  for (const Program::Mention& mention : program.mentions(fill->out)) {
    if (mention.position <= position || !overlap(mention.view, fill->out)) continue;
    const auto meets = [&](const View& piece) { return overlap(piece, mention.view); };
    const auto is_read = [&](const Program::Mention& other) {
      return other.position == mention.position && other.reads() && overlap(other.view, fill->out);
    };
    if (!contains(fill->out, mention.view) || std::ranges::any_of(pieces, meets) ||
        std::ranges::any_of(program.mentions(fill->out), is_read))
      return false;
    pieces.push_back(mention.view);
    if ((left -= mention.view.numel()) == 0) return true;
  }
  return false;
}

/// Such as the projections of a context that a sampler's every step reads.
void remove_repeated_product(Program& program, int position) {
  const auto* gemm = program[position].as<kernels::Gemm>();
  if (gemm == nullptr) return;
  const auto is_repeated = [&](const Program::Mention& mention) {
    const auto* first = mention.position < position ? program[mention.position].as<kernels::Gemm>() : nullptr;
    const auto is_same = [&](const View& then, const View& now) {
      return coincide(then, now) && then.sizes == now.sizes &&
             (!now || program.last_writer(now, position) < mention.position);
    };
    return first != nullptr && first->out.dtype == gemm->out.dtype &&
           program[mention.position].origin.precision == program[position].origin.precision &&
           is_same(first->a, gemm->a) && is_same(first->b, gemm->b) &&
           is_same(first->epilogue.bias, gemm->epilogue.bias) &&
           is_same(first->epilogue.addend, gemm->epilogue.addend) &&
           program.last_writer(first->out, position) == mention.position &&
           can_read_instead(program, gemm->out, first->out, position);
  };
  const auto readers = program.mentions(gemm->a);
  const auto found = std::ranges::find_if(readers, is_repeated);
  if (found == readers.end()) return;
  const View out = gemm->out, twin = program[found->position].as<kernels::Gemm>()->out;
  program.erase(position);
  relocate(program, out, Address(twin.data));
}

}  // namespace

void remove_dead_calls(Program& program) {
  std::vector<bool> is_needed;
  for (const Buffer& buffer : program.buffers()) is_needed.push_back(buffer.is_kept);
  for (int position = program.size() - 1; position >= 0; --position) {
    if (!program[position]) continue;
    if (program[position].as<kernels::PointwiseChain>() != nullptr) {
      Call call = program.erase(position);
      for (auto& step : call.as<kernels::PointwiseChain>()->steps) {
        if (step.out && !is_needed[buffer_of(step.out)]) step.out = {};
      }
      program.replace(position, std::move(call));
    }
    const std::vector<Use> uses = program[position].uses();
    const auto is_wanted = [&](const Use& use) { return use.writes() && is_needed[buffer_of(use.view)]; };
    if (std::ranges::none_of(uses, is_wanted) || is_overwritten_fill(program, position)) {
      program.erase(position);
      continue;
    }
    for (const Use& use : uses) {
      if (!use.reads() && program.fills_buffer(use.view)) is_needed[buffer_of(use.view)] = false;
    }
    for (const Use& use : uses) {
      if (use.reads()) is_needed[buffer_of(use.view)] = true;
    }
  }
}

void fold_constants(Program& program) {
  for (int position = 0; position < program.size(); ++position) {
    if (program[position].as<Pointwise>() == nullptr) continue;
    Call call = program.erase(position);
    Pointwise& map = *call.as<Pointwise>();
    for (Operand& input : map.inputs) {
      if (const auto value = input.view ? constant_in(program, input.view, position) : std::nullopt)
        input = {{}, *value};
    }
    const bool multiplies = applying<fn::Multiply>(call) != nullptr;
    const auto is_neutral = [&](const Operand& input) { return !input.view && input.value == (multiplies ? 1 : 0); };
    if ((multiplies || applying<fn::Add>(call) != nullptr) &&
        (is_neutral(map.inputs[0]) || is_neutral(map.inputs[1]))) {
      map.function = number_of<fn::Copy>();
      map.inputs = {Operand(map.inputs[is_neutral(map.inputs[0]) ? 1 : 0])};
    }
    program.replace(position, std::move(call));
  }
}

void remove_copies(Program& program) {
  for (int position = 0; position < program.size(); ++position) {
    const Pointwise* copy = applying<fn::Copy>(program[position]);
    if (copy == nullptr) continue;
    const View out = copy->out, source = copy->inputs[0].view;
    if (!source || source.dtype != out.dtype || buffer_of(source) == buffer_of(out)) continue;
    const auto move = [&](const View& temporary, const View& place) {
      program.erase(position);
      if (is_contiguous(place)) return relocate(program, temporary, Address(place.data));
      relocate_rows(program, temporary, place.size(1), place.stride(0), Address(place.data));
    };
    const auto fits = [&](const View& temporary, const View& place) {
      const bool is_band = place.sizes.size() == 2 && place.stride(1) == 1 && place.stride(0) > place.size(1) &&
                           place.stride(0) * size_of(place.dtype) % kAlignment == 0;
      return is_contiguous(temporary) &&
             (is_contiguous(place) || (is_band && can_repitch(program, temporary, place.size(1), {&position, 1})));
    };
    if (can_read_instead(program, out, source, position) && fits(out, source)) {
      move(out, source);
    } else if (can_be_made_in(program, source, out, position) && fits(source, out)) {
      move(source, out);
    }
  }
}

void remove_repeats(Program& program) {
  constexpr int kNear = 16;                           // calls
  const bool keeps_products = is_inference(program);  // training repeats them on purpose, to save memory
  for (int position = 0; position < program.size(); ++position) {
    if (keeps_products) remove_repeated_product(program, position);
    const Pointwise* map = program[position].as<Pointwise>();
    if (map == nullptr || !map->inputs[0].view) continue;
    const auto is_repeated = [&](const Program::Mention& mention) {
      const Pointwise* first = program[mention.position].as<Pointwise>();
      if (mention.position >= position || first == nullptr || !is_same_work(*first, *map)) return false;
      const auto is_unchanged = [&](const Operand& input) {
        return !input.view || program.last_writer(input.view, position) < mention.position;
      };
      // What backward makes again to save memory must not be kept until then.
      const bool is_at_hand =
          program.buffer(first->out).is_kept || program.mentions(first->out).back().position + kNear > position;
      return is_at_hand && std::ranges::all_of(map->inputs, is_unchanged) &&
             program.last_writer(first->out, position) == mention.position &&
             can_read_instead(program, map->out, first->out, position);
    };
    const auto readers = program.mentions(map->inputs[0].view);
    const auto found = std::ranges::find_if(readers, is_repeated);
    if (found == readers.end()) continue;
    const View out = map->out, twin = program[found->position].as<Pointwise>()->out;
    program.erase(position);
    relocate(program, out, Address(twin.data));
  }
}

}  // namespace kinema::compiler
