#include "trainers/dcae/pretrained.h"

#include <cstdlib>

#include "engine/io/weights.h"
#include "trainers/core/prerequisites.h"
#include "trainers/interop/lookup.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

/// Where PyTorch keeps what it downloads.
fs::path torch_cache() {
  for (const auto& [variable, below] :
       {std::pair("TORCH_HOME", ""), {"XDG_CACHE_HOME", "torch"}, {"HOME", ".cache/torch"}}) {
    if (const char* root = std::getenv(variable)) return fs::path(root) / below / "hub/checkpoints";
  }
  return {};
}

/// From the names of the port that StyleGAN-V's archive was scripted from, such as mixed_3b.branch_1.0.batch3d.bias.
constexpr std::pair<std::string_view, std::string_view> kI3dNames[] = {
    {"conv3d_0c_1x1", "logits"}, {"conv3d_", "Conv3d_"}, {"mixed_", "Mixed_"},  {"branch_0", "b0"},
    {"branch_1.0", "b1a"},       {"branch_1.1", "b1b"},  {"branch_2.0", "b2a"}, {"branch_2.1", "b2b"},
    {"branch_3.1", "b3b"},       {"batch3d", "bn"}};

void require_present(const Prerequisite& needed, std::string_view way_out) {
  std::string missing;
  for (const auto& [path, how_to_get] : needed.files) {
    if (!fs::is_regular_file(path)) missing += concat("\n  ", how_to_get);
  }
  require(missing.empty(), needed.purpose, " needs weights that are not there:", missing,
          "\nGet them, name their folder with --pretrained, or ", way_out);
}

}  // namespace

PretrainedFiles::PretrainedFiles(Recipe& recipe)
    : recipe_(recipe),
      vgg_{"pretrained.vgg", "vgg16-397923af.pth", "https://download.pytorch.org/models/vgg16-397923af.pth"},
      vgg_heads_{"pretrained.vgg_heads", "vgg.pth",
                 "https://github.com/richzhang/PerceptualSimilarity/raw/HEAD/lpips/weights/v0.1/vgg.pth"},
      alexnet_{"pretrained.alexnet", "alexnet-owt-7be5be79.pth",
               "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"},
      alexnet_heads_{"pretrained.alexnet_heads", "alex.pth",
                     "https://github.com/richzhang/PerceptualSimilarity/raw/HEAD/lpips/weights/v0.1/alex.pth"},
      i3d_{"pretrained.i3d", "i3d_torchscript.pt",
           "https://www.dropbox.com/s/ge9e5ujwgetktms/i3d_torchscript.pt?dl=1"} {
  Settings& settings = recipe.settings;
  settings.add("pretrained.folder", folder_,
               "the folder of the pretrained files that are not named; none: PyTorch's downloads");
  for (File* file : {&vgg_, &vgg_heads_, &alexnet_, &alexnet_heads_, &i3d_})
    settings.add(file->key, file->given, concat("the path of ", file->name, "; none: in pretrained.folder"));
}

fs::path PretrainedFiles::locate(const File& file) const {
  return !file.given.empty() ? file.given : (folder_.empty() ? torch_cache() : folder_) / file.name;
}

Prerequisite::File PretrainedFiles::download(const File& file) const { return from_url(locate(file), file.url); }

Prerequisite PretrainedFiles::lpips_files(Lpips::Trunk trunk) const {
  const auto load = [this, trunk] { lpips(trunk, Device::cpu()); };
  if (trunk == Lpips::Trunk::vgg) return {"the perceptual loss", {download(vgg_), download(vgg_heads_)}, load};
  return {"the metric lpips", {download(alexnet_), download(alexnet_heads_)}, load};
}

Prerequisite PretrainedFiles::i3d_file() const {
  return {"the metric fvd", {download(i3d_)}, [this] { i3d(Device::cpu()); }};
}

Lpips PretrainedFiles::lpips(Lpips::Trunk trunk, Device device) const {
  const bool is_loss = trunk == Lpips::Trunk::vgg;
  const File &body = is_loss ? vgg_ : alexnet_, &heads = is_loss ? vgg_heads_ : alexnet_heads_;
  require_present(lpips_files(trunk), is_loss ? "set loss.perceptual_weight=0" : "take lpips out of metrics.names");

  StateDict weights = io::read_weights(locate(heads));
  const StateDict features = io::read_weights(locate(body)).under("features.");
  const nn::Weights layout({.device = Device::meta(), .frozen = true});
  const Lpips published(layout.root(), trunk);
  for (const auto& [name, shape] : layout.state_dict().under("net.")) {  // sliceS.I.weight is torchvision's I.weight
    if (const Tensor found = features.find(name.substr(name.find('.') + 1)); found.defined())
      weights.set("net." + name, found);
  }
  const std::string source = concat(locate(body), " with ", locate(heads));
  recipe_.tie_frozen(is_loss ? "vgg" : "alexnet", weights, source);
  return Lpips::with_weights(trunk, weights, device, source);
}

I3d PretrainedFiles::i3d(Device device) const {
  require_present(i3d_file(), "take fvd out of metrics.names");
  StateDict renamed;
  for (const auto& [name, tensor] : io::read_weights(locate(i3d_))) renamed.set(respelled(name, kI3dNames), tensor);
  return I3d::with_weights(renamed, device, locate(i3d_).string());
}

}  // namespace kinema::trainers
