// What the compiler's passes rewrite: calls in order, and who uses each buffer.
#pragma once

#include <span>

#include "engine/compiler/call.h"
#include "engine/compiler/views.h"

namespace kinema::compiler {

struct Buffer {
  int64_t bytes;
  bool is_given = false;  ///< it has memory and contents from before the program
  bool is_kept = false;   ///< someone can look at it afterwards

  bool is_temporary() const { return !is_given && !is_kept; }
};

/// A call is known by its position, which it keeps while others come and go: one that is erased leaves a gap.
class Program {
 public:
  struct Mention : Use {
    int position;
  };

  Program(Device device, std::vector<Buffer> buffers)
      : device_(device), buffers_(std::move(buffers)), mentions_(buffers_.size()) {}

  Device device() const { return device_; }
  int size() const { return static_cast<int>(calls_.size()); }
  const Call& operator[](int position) const { return calls_[position]; }
  const std::vector<Buffer>& buffers() const { return buffers_; }
  const Buffer& buffer(const View& view) const { return buffers_[buffer_of(view)]; }
  /// In order.
  std::span<const Mention> mentions(int buffer) const { return mentions_[buffer]; }
  std::span<const Mention> mentions(const View& view) const { return mentions(buffer_of(view)); }

  void append(Call call);
  Call erase(int position);
  void replace(int position, Call call);
  /// Puts `both` in the place of two calls, if the second can move to the first, or else the first to the second.
  bool join(int first, int second, Call both);
  /// In front of the call at `position`. It and all later ones get new positions.
  void insert(int position, std::vector<Call> calls);
  /// A new temporary, dense.
  View temporary(DType dtype, const Dims& sizes);
  /// Changes every view of the buffer that `view` is in, from a position on.
  void change_views(const View& view, const std::function<void(View&)>& change, int from = 0);

  /// Strictly between, and counted only as far as `enough`.
  int calls_between(int first, int second, int enough) const;
  /// Whether it is all of its buffer.
  bool fills_buffer(const View& view) const;
  bool is_whole_temporary(const View& view) const { return buffer(view).is_temporary() && fills_buffer(view); }
  /// The position of the last call before `position` that writes any of `view`, or -1.
  int last_writer(const View& view, int position) const;
  /// The position of the call that makes `view`, if it is a whole temporary that only the call at `position` reads.
  /// Otherwise -1.
  int private_source(const View& view, int position) const;
  /// Whether the calls strictly between two positions leave `use` free to happen at either.
  bool is_clear(const Use& use, int from, int to) const;
  /// The same, for all of a call's uses.
  bool can_move(int from, int to) const;

 private:
  Device device_;
  std::vector<Call> calls_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<Mention>> mentions_;
};

}  // namespace kinema::compiler
