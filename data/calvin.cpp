#include "data/calvin.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <mutex>
#include <unordered_map>

#include "engine/io/npy.h"

#include "engine/io/yaml.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kStateSize = 15;

fs::path find_annotations(const fs::path& folder, const std::string& lang_folder) {
  // The authors' default is not in CALVIN's download, but any other name was meant.
  require(lang_folder == CalvinOptions().lang_folder || fs::is_directory(folder / lang_folder),
          "data.lang_folder: there is no folder ", folder / lang_folder);
  for (const std::string& place : {lang_folder, std::string(), std::string("lang_annotations")}) {
    if (fs::path file = folder / place / "auto_lang_ann.npy"; fs::exists(file)) return file;
  }
  fail(folder, " has no annotations: expected auto_lang_ann.npy in it, in ", lang_folder, "/ or in lang_annotations/");
}

/// A list of pairs, or an array of them.
std::vector<int64_t> flattened_pairs(const io::Object& stored) {
  const io::Object pairs = io::from_numpy(stored);
  if (pairs.is_tensor()) return pairs.as_tensor().to_vector<int64_t>();
  std::vector<int64_t> numbers;
  for (const io::Object& element : pairs.elements()) {
    const io::Object pair = io::from_numpy(element);
    for (int64_t number : pair.is_tensor() ? pair.as_tensor().to_vector<int64_t>() : pair.as_ints())
      numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

struct CalvinSplit::Actions {
  std::mutex mutex;
  std::unordered_map<int64_t, std::vector<float>> by_frame;
};

CalvinSplit::CalvinSplit(const fs::path& folder, CalvinOptions options)
    : folder_(folder), options_(std::move(options)), actions_(std::make_shared<Actions>()) {
  require(fs::is_directory(folder), "there is no folder ", folder, ". CALVIN's root holds training/ and validation/");
  require(options_.actions <= options_.min_window_size + 1, "windows of ", options_.actions,
          " actions would run past their annotation: raise data.min_window_size (", options_.min_window_size, ")");
  read_annotations(list_frames());
}

CalvinSplit::CalvinSplit(const Recording& recording, CalvinOptions options)
    : folder_(recording.source),
      annotations_file_(recording.source),
      options_(std::move(options)),
      recorded_(recording.read),
      actions_(std::make_shared<Actions>()) {
  for (const auto& [first, end, instruction] : recording.episodes) {
    require(0 <= first && first <= end, folder_, ": an episode runs from frame ", first, " to ", end);
    const int64_t room = end - first - options_.actions;
    instructions_.push_back(instruction);
    starts_.push_back(first);
    windows_before_.push_back(size() + (room < 0 ? 0 : room / options_.skip_frames + 1));
  }
  require(size() > 0, folder_, ": none of its ", instructions_.size(), " episodes has ", options_.actions, " frames");
}

Tensor CalvinSplit::read(int64_t frame, const std::string& name) const {
  return recorded_ ? recorded_(frame, name) : io::Npz(file_of(frame))[name];
}

std::vector<float> CalvinSplit::vector_in(int64_t frame, const std::string& name) const {
  const Tensor stored = read(frame, name);
  require(stored.rank() == 1 && is_floating(stored.dtype()), file_of(frame), ": ", name,
          " should be a vector of floats, got ", stored);
  return stored.to_vector<float>();
}

std::vector<int64_t> CalvinSplit::list_frames() {
  std::vector<int64_t> frames;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (!name.ends_with(".npz") || name.starts_with('.')) continue;
    const std::string_view stem(name.data(), name.size() - 4);
    const size_t digits_at = stem.find_last_not_of("0123456789") + 1;
    int64_t frame = 0;
    if (std::from_chars(stem.begin() + digits_at, stem.end(), frame).ec != std::errc{}) continue;
    if (frames.empty()) prefix_ = stem.substr(0, digits_at), digits_ = stem.size() - digits_at;
    require(stem.substr(0, digits_at) == prefix_, folder_, " has frames named both ", prefix_, "N.npz and ", name);
    digits_ = std::min(digits_, stem.size() - digits_at);
    frames.push_back(frame);
  }
  require(!frames.empty(), folder_, " has no frames: expected files such as episode_0000000.npz");
  std::sort(frames.begin(), frames.end());
  return frames;
}

void CalvinSplit::read_annotations(const std::vector<int64_t>& frames) {
  annotations_file_ = find_annotations(folder_, options_.lang_folder);
  const io::Object annotations = io::read_npy_object(annotations_file_);
  for (const io::Object& text : io::from_numpy(annotations["language"]["ann"]).elements())
    instructions_.push_back(text.as_string());
  const std::vector<int64_t> bounds = flattened_pairs(annotations["info"]["indx"]);
  require(bounds.size() == 2 * instructions_.size(), annotations_file_,
          ": expected a start and an end in info.indx for each of its ", instructions_.size(), " instructions, got ",
          bounds.size(), " numbers");

  for (size_t i = 0; i < instructions_.size(); ++i) {
    const int64_t start = bounds[2 * i], end = bounds[2 * i + 1];
    require(0 <= start && start <= end, annotations_file_, ": annotation ", i, " runs from frame ", start, " to ", end);
    const int64_t room = end - start - options_.min_window_size,
                  windows = room < 0 ? 0 : room / options_.skip_frames + 1;
    auto present = std::lower_bound(frames.begin(), frames.end(), start);
    for (int64_t frame = start; windows > 0 && frame - start < (windows - 1) * options_.skip_frames + options_.actions;
         ++frame, ++present) {
      if (present != frames.end() && *present == frame) continue;
      fail(file_of(frame), " is missing, and annotation ", i, " (frames ", start, " to ", end,
           ") needs it. Unpack the data set again");
    }
    starts_.push_back(start);
    windows_before_.push_back(size() + windows);
  }
  require(size() > 0, annotations_file_, ": none of its ", instructions_.size(),
          " annotations spans data.min_window_size (", options_.min_window_size, ") frames");
}

CalvinSplit::Window CalvinSplit::window(int64_t index) const {
  require(index >= 0 && index < size(), folder_, " has ", size(), " windows, and no number ", index);
  const auto annotation =
      std::upper_bound(windows_before_.begin(), windows_before_.end(), index) - windows_before_.begin() - 1;
  return {starts_[annotation] + (index - windows_before_[annotation]) * options_.skip_frames, annotation};
}

fs::path CalvinSplit::file_of(int64_t frame) const {
  const std::string number = std::to_string(frame);
  if (recorded_) return folder_ / ("frame " + number);
  return folder_ / concat(prefix_, std::string(digits_ - std::min(digits_, number.size()), '0'), number, ".npz");
}

Tensor CalvinSplit::images(int64_t frame, const ItemRandom* random) const {
  Tensor all = empty({std::ssize(options_.cameras), options_.transform.size, options_.transform.size, 3}).movedim(3, 1);
  for (int64_t camera = 0; const std::string& name : options_.cameras) {
    const Tensor image = read(frame, name);
    require(image.dtype() == DType::u8 && image.rank() == 3 && image.size(2) == 3 && image.numel() > 0, file_of(frame),
            ": ", name, " should be an image of u8[height, width, 3], got ", image);
    const Tensor one = options_.transform(letterboxed(image), random, name);
    std::memcpy(all[camera++].raw_data(), one.raw_data(), one.nbytes());  // a loader's threads launch no kernels
  }
  return all;
}

Tensor CalvinSplit::state(int64_t frame) const { return from_vector(vector_in(frame, options_.state_key)); }

Tensor CalvinSplit::actions(int64_t frame) const {
  const auto action_of = [&](int64_t number) -> const std::vector<float>& {
    std::unique_lock lock(actions_->mutex);
    if (const auto known = actions_->by_frame.find(number); known != actions_->by_frame.end()) return known->second;
    lock.unlock();
    std::vector<float> action = vector_in(number, options_.action_key);
    lock.lock();
    return actions_->by_frame.try_emplace(number, std::move(action)).first->second;
  };
  std::vector<float> all;
  for (int64_t i = 0; i < options_.actions; ++i) {
    const std::vector<float>& action = action_of(frame + i);
    require(action.size() * i == all.size(), file_of(frame + i), ": ", options_.action_key, " has ", action.size(),
            " numbers, unlike the frame before");
    all.insert(all.end(), action.begin(), action.end());
  }
  return from_vector(all).reshape({options_.actions, -1});
}

Tensor CalvinSplit::robot_state(int64_t frame) const {
  const std::vector<float> state = vector_in(frame, "robot_obs");
  require(state.size() == kStateSize, file_of(frame), ": robot_obs should have ", kStateSize, " numbers, got ",
          state.size());
  const fs::path statistics = folder_ / "statistics.yaml";
  const auto transforms = fs::exists(statistics) ? io::read_yaml(statistics).find("robot_obs") : std::nullopt;
  std::vector<float> kept;
  for (const int i : {0, 1, 2, 3, 4, 5, 6, 14}) {
    const double mean = transforms ? (*transforms)[0]["mean"][i].as_double() : 0,
                 deviation = transforms ? (*transforms)[0]["std"][i].as_double() : 1;
    kept.push_back(static_cast<float>((state[i] - mean) / (deviation != 0 ? deviation : 1)));
  }
  return from_vector(kept);
}

}  // namespace kinema::data
