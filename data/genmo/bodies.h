// The body models and regressors of a run, each read when it is first asked for. Safe to share among threads.
#pragma once

#include <map>
#include <mutex>

#include "data/genmo/options.h"
#include "models/geometry/mesh.h"

namespace kinema::genmo {

class Bodies {
 public:
  enum class Family { smplx, smpl };
  /// From SMPL-X's vertices to SMPL's, and from those to points.
  enum class Map { to_smpl, keypoints, joints, joints_of_3dpw };

  explicit Bodies(const DataOptions& options);
  /// One body, from arrays like those of `simple_body`.
  Bodies(StateDict arrays, std::string name) : given_(std::move(arrays)), name_(std::move(name)) {}

  void need(Needs& needs, Family family, const std::string& gender) const;
  void need(Needs& needs, Map map) const;
  /// For `training_body` and `joints_for_camera`.
  void need_for_training(Needs& needs) const;

  const BodyArrays& arrays(Family family = Family::smplx, const std::string& gender = "neutral") const;
  const geometry::BodyModel& skeletons() const { return arrays().skeletons; }
  SparseMatrix matrix(Map map) const;

  Body training_body(Device device) const;
  /// What a synthetic camera looks at: the regressed joints of every tenth frame, held, and each frame's translation.
  Tensor joints_for_camera(const BodyParams& params, const std::string& gender) const;

 private:
  struct Regressed {
    Regressed(const BodyArrays& arrays, const SparseMatrix& matrix, std::vector<int64_t> vertices = {})
        : regressor(matrix, vertices, {}), mesh(arrays, vertices, {}) {}

    Regressor regressor;
    Mesh mesh;
  };

  std::filesystem::path file_of(Family family, const std::string& gender) const;

  std::filesystem::path folder_;
  StateDict given_;
  std::string name_;
  mutable std::recursive_mutex mutex_;
  mutable std::map<std::filesystem::path, BodyArrays> models_;
  mutable std::map<std::string, Regressed> regressed_;
};

}  // namespace kinema::genmo
