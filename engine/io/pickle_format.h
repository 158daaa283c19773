// What the reader and the writer of pickles share. Internal.
#pragma once

#include <cstdint>
#include <string_view>

namespace kinema::io {

// clang-format off
enum class PickleOp : uint8_t {
  mark = '(', stop = '.', pop = '0', pop_mark = '1', dup = '2', proto = 0x80, frame = 0x95,
  none = 'N', true_value = 0x88, false_value = 0x89, float64 = 'G',
  int32 = 'J', uint8 = 'K', uint16 = 'M', long8 = 0x8a, long32 = 0x8b,
  string8 = 'U', string32 = 'T', unicode8 = 0x8c, unicode32 = 'X', unicode64 = 0x8d,
  bytes8 = 'C', bytes32 = 'B', bytes64 = 0x8e, bytearray64 = 0x96,
  empty_tuple = ')', tuple = 't', tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87,
  empty_list = ']', list = 'l', append = 'a', appends = 'e',
  empty_dict = '}', dict = 'd', set_item = 's', set_items = 'u',
  empty_set = 0x8f, add_items = 0x90, frozen_set = 0x91,
  put8 = 'q', put32 = 'r', memoize = 0x94, get8 = 'h', get32 = 'j',
  global = 'c', stack_global = 0x93, reduce = 'R', new_object = 0x81, new_object_ex = 0x92, build = 'b',
  persistent_id = 'Q',
  // Protocol 0, where each argument is a line of text.
  int_line = 'I', long_line = 'L', float_line = 'F', string_line = 'S', unicode_line = 'V', put_line = 'p',
  get_line = 'g', instance_line = 'i', instance = 'o',
};
// clang-format on

inline constexpr std::string_view kStorageClasses[] = {  // as in DType
    "torch.FloatStorage", "torch.BFloat16Storage", "torch.HalfStorage", "torch.DoubleStorage",
    "torch.LongStorage",  "torch.IntStorage",      "torch.ByteStorage", "torch.BoolStorage"};

}  // namespace kinema::io
