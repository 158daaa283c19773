// Python's pickle format, with PyTorch's conventions for tensors.
#pragma once

#include <functional>

#include "engine/io/file.h"
#include "engine/io/object.h"

namespace kinema::io {

/// Gives the storage of that key, as a flat tensor of `numel` elements.
using StorageLoader = std::function<Tensor(const std::string& key, DType dtype, int64_t numel)>;

/// Reads one pickle of any protocol up to 5. Nothing is executed: the few calls that build plain data are recognised by
/// name, and any other is recorded as an instance. Where an instance holds itself, it holds None instead.
Object unpickle(Reader& file, const StorageLoader& load_storage);

void append_utf8(std::string& text, uint32_t character);

/// Protocol 2. The i-th tensor appended to `storages` is to be stored row-major under the key i.
std::string pickle(const Object& object, std::vector<Tensor>& storages);

}  // namespace kinema::io
