#include "engine/compiler/program.h"

#include <algorithm>

namespace kinema::compiler {
namespace {

auto first_from(auto&& mentions, int position) {
  return std::ranges::lower_bound(mentions, position, {}, &Program::Mention::position);
}

}  // namespace

void Program::append(Call call) {
  calls_.emplace_back();
  replace(size() - 1, std::move(call));
}

Call Program::erase(int position) {
  Call call = std::move(calls_[position]);
  if (!call) return call;
  call.for_each_operand([&](const View& view, Access) {
    std::vector<Mention>& mentions = mentions_[buffer_of(view)];
    mentions.erase(first_from(mentions, position), first_from(mentions, position + 1));
  });
  return call;
}

void Program::replace(int position, Call call) {
  erase(position);
  call.for_each_operand([&](const View& view, Access access) {
    std::vector<Mention>& mentions = mentions_[buffer_of(view)];
    mentions.insert(first_from(mentions, position + 1), {{view, access}, position});
  });
  calls_[position] = std::move(call);
}

bool Program::join(int first, int second, Call both) {
  const bool rises = can_move(second, first);
  if (!rises && !can_move(first, second)) return false;
  both.origin.range = calls_[rises ? first : second].origin.range;
  erase(rises ? second : first);
  replace(rises ? first : second, std::move(both));
  return true;
}

void Program::insert(int position, std::vector<Call> calls) {
  const auto count = static_cast<int>(calls.size());
  if (count == 0) return;
  for (auto& mentions : mentions_) {
    for (Mention& mention : mentions) mention.position += mention.position >= position ? count : 0;
  }
  calls_.resize(calls_.size() + count);
  std::move_backward(calls_.begin() + position, calls_.end() - count, calls_.end());
  for (Call& call : calls) replace(position++, std::move(call));
}

View Program::temporary(DType dtype, const Dims& sizes) {
  buffers_.push_back({sizes.product() * size_of(dtype)});
  mentions_.emplace_back();
  return kernels::dense_view(Address(static_cast<int>(buffers_.size()) - 1, 0).pointer(), dtype, sizes);
}

void Program::change_views(const View& view, const std::function<void(View&)>& change, int from) {
  const int buffer = buffer_of(view);
  std::vector<int> positions;
  for (const Mention& mention : mentions_[buffer]) {
    if (mention.position >= from) positions.push_back(mention.position);
  }
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  for (int position : positions) {
    Call call = erase(position);
    call.for_each_operand([&](View& operand, Access) {
      if (buffer_of(operand) == buffer) change(operand);
    });
    replace(position, std::move(call));
  }
}

int Program::calls_between(int first, int second, int enough) const {
  int count = 0;
  for (int position = first + 1; position < second && count < enough; ++position) count += calls_[position] ? 1 : 0;
  return count;
}

bool Program::fills_buffer(const View& view) const {
  return is_dense(view) && view.numel() * size_of(view.dtype) == buffer(view).bytes;
}

int Program::last_writer(const View& view, int position) const {
  const std::span<const Mention> all = mentions(view);
  for (auto mention = std::reverse_iterator(first_from(all, position)); mention != all.rend(); ++mention) {
    if (mention->writes() && overlap(mention->view, view)) return mention->position;
  }
  return -1;
}

int Program::private_source(const View& view, int position) const {
  if (!view || !is_whole_temporary(view)) return -1;
  const std::span<const Mention> all = mentions(view);
  const bool is_private = all.size() == 2 && all[0].access == Access::write && fills_buffer(all[0].view) &&
                          all[0].position < position && all[1].access == Access::read;
  return is_private ? all[0].position : -1;
}

bool Program::is_clear(const Use& use, int from, int to) const {
  const std::span<const Mention> all = mentions(use.view);
  const auto conflicts = [&](const Mention& other) { return use.conflicts_with(other); };
  return from == to ||
         std::none_of(first_from(all, std::min(from, to) + 1), first_from(all, std::max(from, to)), conflicts);
}

bool Program::can_move(int from, int to) const {
  return std::ranges::all_of(calls_[from].uses(), [&](const Use& use) { return is_clear(use, from, to); });
}

}  // namespace kinema::compiler
