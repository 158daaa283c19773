#include "data/genmo/bodies.h"

#include "engine/io/npy.h"
#include "engine/io/pickle.h"
#include "engine/io/sparse.h"
#include "engine/io/torch_file.h"
#include "engine/ops/ops.h"
#include "models/geometry/simple_body.h"

namespace kinema::genmo {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVertexList = "smplx_verts437.pt";

struct MapNames {
  const char *file, *array;
};

constexpr MapNames kMaps[]{{"smplx2smpl_sparse.pt", "smplx2smpl"},
                           {"smpl_coco17_J_regressor.pt", "coco17_regressor"},
                           {"smpl_neutral_J_regressor.pt", "joint_regressor"},
                           {"smpl_3dpw14_J_regressor_sparse.pt", "3dpw_regressor"}};

void need_from_gvhmr(Needs& needs, const fs::path& file) {
  needs.add(file, "from hmr4d/utils/body_model in github.com/zju3dv/GVHMR",
            concat("https://github.com/zju3dv/GVHMR/raw/HEAD/hmr4d/utils/body_model/", file.filename()));
}

StateDict read_smplx(const fs::path& file) {
  const io::Npz npz(file);
  StateDict arrays{{"parents", npz["kintree_table"][0]}};
  require(arrays.at("parents").numel() == 55, file, " has ", arrays.at("parents").numel(),
          " joints, and SMPL-X has 55");
  for (const char* name :
       {"v_template", "shapedirs", "posedirs", "J_regressor", "weights", "hands_meanl", "hands_meanr"})
    arrays.set(name, npz[name]);
  return arrays;
}

/// A pickle of NumPy, SciPy and chumpy objects.
StateDict read_smpl(const fs::path& path) {
  io::Reader file(path);
  file.reject_placeholder();
  const auto no_storage = [&](const std::string&, DType, int64_t) -> Tensor { file.fail("it holds a torch tensor"); };
  const io::Object model = io::unpickle(file, no_storage).from(path);
  std::vector<int64_t> parents(geometry::kBodyParents.begin(), geometry::kBodyParents.end());
  parents.insert(parents.end(), {geometry::kLeftWrist, geometry::kRightWrist});
  StateDict arrays{{"parents", from_vector(parents)}, {"J_regressor", io::as_sparse(model["J_regressor"]).dense()}};
  for (const char* name : {"v_template", "shapedirs", "posedirs", "weights"}) {
    const io::Object array = io::from_numpy(model[name]);
    arrays.set(name, (array.is_mapping() ? io::from_numpy(array["x"]) : array).as_tensor());
  }
  return arrays;
}

}  // namespace

Bodies::Bodies(const DataOptions& options)
    : folder_(options.body_path.empty() ? options.root() / "checkpoints/body_models" : options.body_path),
      given_(options.body == BodyKind::simple ? simple_body() : StateDict()),
      name_("the simple body") {}

fs::path Bodies::file_of(Family family, const std::string& gender) const {
  require(gender == "neutral" || gender == "male" || gender == "female",
          "expected the gender male, female or neutral, got '", gender, "'");
  std::string upper = gender;
  for (char& letter : upper) letter = static_cast<char>(std::toupper(letter));
  return folder_ /
         (family == Family::smplx ? concat("smplx/SMPLX_", upper, ".npz") : concat("smpl/SMPL_", upper, ".pkl"));
}

void Bodies::need(Needs& needs, Family family, const std::string& gender) const {
  if (!given_.empty()) return;
  needs.add(file_of(family, gender),
            concat("from ", family == Family::smplx ? "smpl-x" : "smpl", ".is.tue.mpg.de, after registering"));
}

void Bodies::need(Needs& needs, Map map) const {
  if (given_.empty()) need_from_gvhmr(needs, folder_ / kMaps[static_cast<int>(map)].file);
}

void Bodies::need_for_training(Needs& needs) const {
  need(needs, Family::smplx, "neutral");
  for (const Map map : {Map::to_smpl, Map::keypoints, Map::joints}) need(needs, map);
  if (given_.empty()) need_from_gvhmr(needs, folder_ / kVertexList);
}

const BodyArrays& Bodies::arrays(Family family, const std::string& gender) const {
  const std::lock_guard lock(mutex_);
  if (!given_.empty()) return models_.try_emplace("", given_, name_).first->second;
  const fs::path file = file_of(family, gender);
  if (!models_.contains(file)) {
    Needs needs;
    need(needs, family, gender);
    needs.require_all();
    models_.try_emplace(file, family == Family::smplx ? read_smplx(file) : read_smpl(file), file.string());
  }
  return models_.at(file);
}

SparseMatrix Bodies::matrix(Map map) const {
  const auto& [file, array] = kMaps[static_cast<int>(map)];
  return given_.empty() ? io::as_sparse(io::read_torch(folder_ / file)) : SparseMatrix::of(given_.at(array));
}

Body Bodies::training_body(Device device) const {
  const Tensor listed = given_.empty() ? io::read_torch(folder_ / kVertexList).as_tensor() : given_.at("verts437");
  return {arrays(), matrix(Map::keypoints) * matrix(Map::to_smpl), listed.to_vector<int64_t>(), device};
}

Tensor Bodies::joints_for_camera(const BodyParams& params, const std::string& gender) const {
  constexpr int64_t kHeld = 10;
  const Regressed& body = [&]() -> const Regressed& {
    const std::lock_guard lock(mutex_);
    if (!regressed_.contains(gender))
      regressed_.try_emplace(gender, arrays(Family::smplx, gender), matrix(Map::joints) * matrix(Map::to_smpl));
    return regressed_.at(gender);
  }();
  const Tensor keys = arange(ceil_div(params.frames(), kHeld)) * kHeld;
  const BodyParams few{index_select(params.global_orient, 0, keys), index_select(params.body_pose, 0, keys),
                       index_select(params.betas, 0, keys)};
  const Tensor joints = body.regressor(body.mesh(few.rotations(), few.betas).vertices).unsqueeze(1);
  return joints.expand(joints.shape().with(1, kHeld)).flatten(0, 1).narrow(0, 0, params.frames()) +
         params.transl.unsqueeze(1);
}

}  // namespace kinema::genmo
