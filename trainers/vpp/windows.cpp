#include "trainers/vpp/windows.h"

#include <cstring>

#include "engine/io/checksum.h"

namespace kinema::trainers {

namespace {

/// Zeros, without a kernel, which a loader's threads must not launch.
Tensor blank(const Dims& shape, DType dtype = DType::f32) {
  Tensor tensor = empty(shape, dtype);
  std::memset(tensor.raw_data(), 0, tensor.nbytes());
  return tensor;
}

}  // namespace

Windows::Windows(data::CalvinSplit split, data::ImageTransform transform,
                 const std::function<StateDict(const std::string&)>& embed, Options options)
    : split_(std::move(split)), transform_(std::move(transform)), options_(std::move(options)) {
  for (const std::string& instruction : split_.instructions()) {
    if (embeddings_.contains(instruction)) continue;
    try {
      for (const auto& [name, value] : embed(instruction))
        embeddings_[instruction].set(name, value[0].to(Device::cpu()));
    } catch (const InputError& error) {
      fail(split_.annotations_file(), ": ", error.what());
    }
  }
}

StateDict Windows::observation(int64_t index, const data::ItemRandom& random) const {
  const int64_t frame = split_.window(index).frame;
  if (options_.cache == nullptr) return {{"images", split_.images(frame, options_.augment ? &random : nullptr)}};

  const std::string key =
      io::digest(concat("latents 1, ", options_.encoder, ", ", io::digest_of_file(split_.file_of(frame))));
  const Tensor latents = blank(options_.latent_shape, options_.latent_type);
  const bool found = options_.cache->open(key).read(
      0, {static_cast<std::byte*>(latents.raw_data()), static_cast<size_t>(latents.nbytes())});
  return {
      {"images", found ? blank({options_.latent_shape[0], transform_.size, transform_.size, 3}).movedim(3, 1)
                       : split_.images(frame)},
      {"latents", latents},
      {"cache_key", found ? blank({std::ssize(key)}, DType::u8) : from_host(key.data(), {std::ssize(key)}, DType::u8)}};
}

StateDict Windows::get(int64_t index, data::ItemRandom& random) const {
  const auto source_of = [&](Shuffled part) { return shuffled_ == part ? random.below("other", size()) : index; };
  StateDict item = observation(source_of(Shuffled::images), random);
  item.merge(embeddings_.at(instruction(source_of(Shuffled::instructions))));
  item.set("actions", split_.actions(split_.window(index).frame));
  if (options_.has_state) item.set("state", split_.state(split_.window(index).frame));
  return item;
}

StateDict Windows::pixel_levels() const {
  return options_.cache == nullptr ? StateDict{{"images", transform_.levels()}} : StateDict();  // or they seldom travel
}

std::string Windows::item_name(int64_t index) const {
  return concat(split_.file_of(split_.window(index).frame).filename(), " (", instruction(index), ")");
}

std::string Windows::describe() const {
  return concat(split_.source(), ": ", size(), " samples from ", split_.instructions().size(), " annotations, with ",
                embeddings_.size(), " distinct instructions");
}

std::shared_ptr<const Windows> Windows::with(Shuffled shuffled) const {
  auto other = std::make_shared<Windows>(*this);
  other->shuffled_ = shuffled;
  return other;
}

}  // namespace kinema::trainers
