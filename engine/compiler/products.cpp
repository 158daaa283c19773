// Products that have one matrix in common become one product, which passes over that matrix once:
//   the same a:    [out1 out2] = a [b1 b2]          q, k and v
//   the same out:  out = [a1 a2] [b1; b2]           their input's gradient
//   the same b:    [out1; out2] = [a1; a2] b        their weights' gradients
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "engine/compiler/relocate.h"
#include "engine/compiler/stacks.h"
#include "kernels/gemm/gemm.h"

namespace kinema::compiler {
namespace {

using kernels::Gemm;

/// The parts of a merged matrix all live as long as any did, so members lie within so many calls.
constexpr int kReach = 64;

/// Which matrix is shared, and along which axes the other two are joined.
struct Kind {
  View Gemm::*shared;
  struct Joined {
    View Gemm::*matrix;
    int axis;
  } joined[2];
  View Gemm::*weights;  ///< which of those are a layer's, or their gradient
};
constexpr Kind kSameA{&Gemm::a, {{&Gemm::b, 2}, {&Gemm::out, 2}}, &Gemm::b};
constexpr Kind kSameOut{&Gemm::out, {{&Gemm::a, 2}, {&Gemm::b, 1}}, &Gemm::b};
constexpr Kind kSameB{&Gemm::b, {{&Gemm::a, 1}, {&Gemm::out, 1}}, &Gemm::out};

const Gemm* plain_product(const Call& call) {
  const Gemm* gemm = call.as<Gemm>();
  const bool is_plain = gemm != nullptr && gemm->out.size(0) == 1 && holds_floats(gemm->a) &&
                        gemm->epilogue.activation == kernels::Activation::none;
  return is_plain ? gemm : nullptr;
}

class Merger {
 public:
  Merger(Program& program, const Kind& kind, int first) : program_(program), kind_(kind), members_{first} {}

  void merge() {
    if (plain_product(program_[members_[0]]) == nullptr || !suits(members_[0])) return;
    sums() ? gather_terms() : gather_readers();
    if (members_.size() < 2) return;
    const int position = can_meet_at(members_.front()) ? members_.front() : members_.back();
    if (!can_meet_at(position)) return;

    std::vector<Stack> stacks;
    for (const Kind::Joined& joined : kind_.joined)
      stacks.emplace_back(program_, collect([&](const Gemm& gemm) { return gemm.*joined.matrix; }), joined.axis,
                          members_);
    const int64_t saved = (std::ssize(members_) - 1) * (product(members_[0]).*kind_.shared).bytes();
    if (saved > 2 * (stacks[0].copied_bytes() + stacks[1].copied_bytes())) rewrite(position, stacks);
  }

 private:
  bool sums() const { return kind_.shared == &Gemm::out; }
  const Gemm& product(int position) const { return *program_[position].as<Gemm>(); }

  /// In the order of the weights, if one buffer holds them all, so that neighbours need no copy.
  std::vector<View> collect(const auto& view_of) const {
    std::vector<int> order = members_;
    const auto place = [&](int position) { return Address((product(position).*kind_.weights).data); };
    if (std::ranges::all_of(order, [&](int position) { return place(position).buffer == place(order[0]).buffer; }))
      std::ranges::stable_sort(order, {}, [&](int position) { return place(position).offset; });
    std::vector<View> views;
    for (int position : order) {
      if (const View view = view_of(product(position))) views.push_back(view);
    }
    return views;
  }

  /// Its larger joined matrix must not need copying.
  bool suits(int position) const {
    const Gemm& gemm = product(position);
    if (!sums() && (gemm.epilogue.addend || (gemm.epilogue.bias && kind_.shared != &Gemm::a))) return false;
    const auto& [matrix, axis] =
        std::ranges::max(kind_.joined, {}, [&](auto joined) { return (gemm.*joined.matrix).numel(); });
    const View& large = gemm.*matrix;
    const bool is_band = large.stride(3 - axis) > large.size(axis);  // of a matrix that is merged already
    return large.stride(axis) == 1 && (is_band || can_repitch(program_, large, large.size(axis), {&position, 1}));
  }

  bool can_join(int position) const {
    const Gemm *gemm = plain_product(program_[position]), &first = product(members_[0]);
    return gemm != nullptr && position > members_.back() &&
           program_.calls_between(members_[0], position, kReach) < kReach &&
           program_[position].origin.precision == program_[members_[0]].origin.precision &&
           gemm->a.dtype == first.a.dtype && gemm->b.dtype == first.b.dtype && gemm->out.dtype == first.out.dtype &&
           (gemm->*kind_.shared).sizes == (first.*kind_.shared).sizes && suits(position) &&
           (sums() || bool{gemm->epilogue.bias} == bool{first.epilogue.bias});
  }

  /// The later products that read the shared matrix.
  void gather_readers() {
    const View& shared = product(members_[0]).*kind_.shared;
    for (const Program::Mention& mention : program_.mentions(shared)) {
      if (can_join(mention.position) && coincide(product(mention.position).*kind_.shared, shared))
        members_.push_back(mention.position);
    }
  }

  /// The products that each add to the one before, whose result nothing else sees.
  void gather_terms() {
    while (true) {
      const View& so_far = product(members_.back()).out;
      const auto mentions = program_.mentions(so_far);
      const auto next = std::ranges::find_if(mentions, [&](const Program::Mention& mention) {
        return mention.position > members_.back() && overlap(mention.view, so_far);
      });
      if (next == mentions.end() || !can_join(next->position)) return;
      const Gemm& term = product(next->position);
      const bool is_unseen = coincide(term.out, so_far) || program_.private_source(so_far, next->position) >= 0;
      if (!coincide(term.epilogue.addend, so_far) || !is_unseen || overlap(term.a, so_far) || overlap(term.b, so_far))
        return;
      members_.push_back(next->position);
    }
  }

  bool can_meet_at(int position) const {
    if (!sums()) {
      const auto is_independent = [&](int member) {
        const std::vector<Use> uses = program_[member].uses();
        const auto is_clear = [&](const Use& use) {
          return program_.is_clear(use, member, position + (position > member ? 1 : -1));
        };
        return member == position || std::ranges::all_of(uses, is_clear);
      };
      return std::ranges::all_of(members_, is_independent);
    }
    const auto stays = [&](const View& view, int member) {
      return !view || member == position || program_.is_clear({view, Access::read}, member, position + 1);
    };
    const auto can_wait = [&](int member) {
      const Gemm& gemm = product(member);
      return stays(gemm.a, member) && stays(gemm.b, member) && stays(gemm.epilogue.bias, member);
    };
    const Gemm& first = product(members_[0]);
    const bool adds_in_place =
        std::ranges::all_of(members_, [&](int member) { return coincide(product(member).out, first.epilogue.addend); });
    return position == members_.back() && std::ranges::all_of(members_, can_wait) &&
           (adds_in_place || stays(first.epilogue.addend, members_[0]));
  }

  View joined_bias(Origin origin, std::vector<Call>& before) const {
    const auto as_row = [](const View& bias) { return bias ? *reshaped(bias, {1, 1, bias.numel()}) : bias; };
    const std::vector<View> biases = collect([&](const Gemm& gemm) { return as_row(gemm.epilogue.bias); });
    if (biases.empty()) return {};
    View whole = biases[0];
    if (!sums()) whole = Stack(program_, biases, 2, {}).join(program_, Access::read, origin, before);
    for (size_t i = 1; sums() && i < biases.size(); ++i) {
      const View total = program_.temporary(whole.dtype, whole.sizes);
      before.emplace_back(kernels::Pointwise{number_of<fn::Add>(), DType::f32, total, {{{whole}, {biases[i]}}}, "add"},
                          origin);
      whole = total;
    }
    return kernels::dense_view(whole.data, whole.dtype, {whole.numel()});
  }

  void rewrite(int position, const std::vector<Stack>& stacks) {
    const Origin origin = program_[position].origin;
    std::vector<Call> before, after;
    Gemm merged = product(members_.back());
    merged.epilogue = {joined_bias(origin, before), product(members_[0]).epilogue.addend};
    for (int member : members_) program_.erase(member);
    for (int i = 0; i < 2; ++i) {
      const bool is_out = kind_.joined[i].matrix == &Gemm::out;
      merged.*kind_.joined[i].matrix =
          stacks[i].join(program_, is_out ? Access::write : Access::read, origin, is_out ? after : before);
    }
    program_.replace(position, {merged, origin});
    program_.insert(position + 1, std::move(after));
    program_.insert(position, std::move(before));
  }

  Program& program_;
  const Kind& kind_;
  std::vector<int> members_;
};

}  // namespace

void merge_products(Program& program) {
  for (const Kind* kind : {&kSameOut, &kSameA, &kSameB}) {
    for (int position = 0; position < program.size(); ++position) Merger(program, *kind, position).merge();
  }
}

}  // namespace kinema::compiler
