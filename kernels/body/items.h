// The body kernels, written once for both back ends: each is a function of an item's number, for `count` independent
// items.
#pragma once

#include <cmath>

#include "kernels/backend/backend.h"
#include "kernels/body/body.h"
#include "kernels/common/host_device.h"

// Rows of weights are short, so a GPU gains nothing from unrolling them.
#ifdef __CUDA_ARCH__
#define KINEMA_ROLLED _Pragma("unroll 1")
#else
#define KINEMA_ROLLED
#endif

namespace kinema::kernels::cpu {
void add_body(KernelTable& table);
}
namespace kinema::kernels::cuda {
void add_body(KernelTable& table);
}

namespace kinema::kernels::body {

struct Vec {
  float x = 0, y = 0, z = 0;
};

KINEMA_HOST_DEVICE Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
KINEMA_HOST_DEVICE Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
KINEMA_HOST_DEVICE Vec operator*(float s, Vec a) { return {s * a.x, s * a.y, s * a.z}; }
KINEMA_HOST_DEVICE float dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
KINEMA_HOST_DEVICE Vec cross(Vec a, Vec b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
KINEMA_HOST_DEVICE float inverse_length(Vec a) {
  const float length = sqrtf(dot(a, a));
  return 1 / (length < 1e-12F ? 1e-12F : length);  // fmaxf would drop a NaN
}

/// By rows.
struct Mat {
  Vec x, y, z;
};

KINEMA_HOST_DEVICE Mat operator+(const Mat& a, const Mat& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
KINEMA_HOST_DEVICE Mat operator-(const Mat& a, const Mat& b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
KINEMA_HOST_DEVICE Vec operator*(const Mat& m, Vec v) { return {dot(m.x, v), dot(m.y, v), dot(m.z, v)}; }
/// A row times a matrix, which is the transposed matrix times a column.
KINEMA_HOST_DEVICE Vec operator*(Vec v, const Mat& m) { return v.x * m.x + v.y * m.y + v.z * m.z; }
KINEMA_HOST_DEVICE Mat operator*(const Mat& a, const Mat& b) { return {a.x * b, a.y * b, a.z * b}; }
KINEMA_HOST_DEVICE Mat outer(Vec a, Vec b) { return {a.x * b, a.y * b, a.z * b}; }
KINEMA_HOST_DEVICE Mat transposed(const Mat& m) {
  return {{m.x.x, m.y.x, m.z.x}, {m.x.y, m.y.y, m.z.y}, {m.x.z, m.y.z, m.z.z}};
}

/// Laid out as a 3 x 4 matrix.
struct Transform {
  Vec x;
  float tx = 0;
  Vec y;
  float ty = 0;
  Vec z;
  float tz = 0;

  KINEMA_HOST_DEVICE static Transform of(const Mat& r, Vec t) { return {r.x, t.x, r.y, t.y, r.z, t.z}; }
  KINEMA_HOST_DEVICE static Transform identity() { return of({{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}, {}); }
  KINEMA_HOST_DEVICE Mat rotation() const { return {x, y, z}; }
  KINEMA_HOST_DEVICE Vec translation() const { return {tx, ty, tz}; }
  KINEMA_HOST_DEVICE Vec operator()(Vec point) const {
    const auto moved = [&](float shift, Vec row) {
      return shift + row.x * point.x + row.y * point.y + row.z * point.z;
    };
    return {moved(tx, x), moved(ty, y), moved(tz, z)};
  }
  KINEMA_HOST_DEVICE void add(const Mat& r, Vec t) { *this = of(rotation() + r, translation() + t); }
};

struct Rows {
  const int32_t *starts, *columns;
  const float* values;

  explicit Rows(const SparseRows& m)
      : starts(m.starts.as<int32_t>()), columns(m.columns.as<int32_t>()), values(m.values.as<float>()) {}
};

/// An item is a rotation.
struct Orthonormalize {
  int64_t count;
  Mat* rotations;
  const Vec* rows;

  explicit Orthonormalize(const RotationFrom6d& c)
      : count(c.rows.size(0)), rotations(c.rotations.as<Mat>()), rows(c.rows.as<Vec>()) {}

  KINEMA_HOST_DEVICE void operator()(int64_t i) const {
    const Vec a = rows[2 * i], b = rows[2 * i + 1], x = inverse_length(a) * a;
    const Vec across = b - dot(x, b) * x, y = inverse_length(across) * across;
    rotations[i] = {x, y, cross(x, y)};
  }
};

struct OrthonormalizeBackward {
  int64_t count;
  Vec* drows;
  const Mat* drotations;
  const Vec* rows;

  explicit OrthonormalizeBackward(const RotationFrom6dBackward& c)
      : count(c.rows.size(0)), drows(c.drows.as<Vec>()), drotations(c.drotations.as<Mat>()), rows(c.rows.as<Vec>()) {}

  KINEMA_HOST_DEVICE void operator()(int64_t i) const {
    const Vec a = rows[2 * i], b = rows[2 * i + 1], x = inverse_length(a) * a;
    const Vec across = b - dot(x, b) * x, y = inverse_length(across) * across;
    const Mat d = drotations[i];
    const Vec dy = d.y + cross(d.z, x), dacross = inverse_length(across) * (dy - dot(y, dy) * y);
    const Vec dx = d.x + cross(y, d.z) - dot(x, b) * dacross - dot(x, dacross) * b;
    drows[2 * i] = inverse_length(a) * (dx - dot(x, dx) * x);
    drows[2 * i + 1] = dacross - dot(x, dacross) * x;
  }
};

struct Chain {
  int64_t count, joints;
  Transform* transforms;
  const Mat* rotations;
  const Vec* rest;
  const int32_t* parents;

  template <class Call>
  explicit Chain(const Call& c)
      : count(c.rest.size(0)),
        joints(c.rest.size(1)),
        transforms(static_cast<Transform*>(c.transforms.data)),
        rotations(static_cast<Mat*>(c.rotations.data)),
        rest(static_cast<Vec*>(c.rest.data)),
        parents(static_cast<int32_t*>(c.parents.data)) {}

  KINEMA_HOST_DEVICE Transform above(int64_t first, int64_t joint) const {
    return parents[joint] < 0 ? Transform::identity() : transforms[first + parents[joint]];
  }
};

/// An item is a body, walked from the root.
struct PoseChain : Chain {
  Vec* positions;

  explicit PoseChain(const KinematicChain& c) : Chain(c), positions(c.joints.as<Vec>()) {}

  KINEMA_HOST_DEVICE void operator()(int64_t body) const {
    for (int64_t j = 0, first = body * joints; j < joints; ++j) {
      const Transform parent = above(first, j);
      const Mat rotation = parent.rotation() * rotations[first + j];
      const Vec pivot = rest[first + j], position = parent(pivot);
      transforms[first + j] = Transform::of(rotation, position - rotation * pivot);
      positions[first + j] = position;
    }
  }
};

/// An item is a body, walked from the leaves.
struct PoseChainBackward : Chain {
  Mat* drotations;
  Vec* drest;
  Transform* dtransforms;
  const Vec* dpositions;

  explicit PoseChainBackward(const KinematicChainBackward& c)
      : Chain(c),
        drotations(c.drotations.as<Mat>()),
        drest(c.drest.as<Vec>()),
        dtransforms(c.dtransforms.as<Transform>()),
        dpositions(c.djoints.as<Vec>()) {}

  KINEMA_HOST_DEVICE void operator()(int64_t body) const {
    for (int64_t j = joints - 1, first = body * joints; j >= 0; --j) {
      const int64_t i = first + j;
      const Mat parent = above(first, j).rotation();
      const Vec pivot = rest[i], dshift = dtransforms[i].translation(), dposition = dpositions[i] + dshift;
      const Mat drotation = dtransforms[i].rotation() - outer(dshift, pivot);
      drotations[i] = transposed(parent) * drotation;
      drest[i] = dposition * parent - dshift * transforms[i].rotation();
      if (parents[j] < 0) continue;
      dtransforms[first + parents[j]].add(drotation * transposed(rotations[i]) + outer(dposition, pivot), dposition);
    }
  }
};

/// An item is a vertex of a body. Its adjoint takes the gradient of the result to that of the points.
template <bool kAdjoint>
struct Blend {
  int64_t count, vertices, joints;
  Vec* out;
  const Vec* in;
  const Transform* transforms;
  Rows weights;

  Blend(const View& to, const View& from, const View& moves, const SparseRows& by_vertex)
      : count(to.numel() / 3),
        vertices(to.size(1)),
        joints(moves.size(1)),
        out(to.as<Vec>()),
        in(from.as<Vec>()),
        transforms(moves.as<Transform>()),
        weights(by_vertex) {}

  KINEMA_HOST_DEVICE void operator()(int64_t i) const { (*this)(i / vertices, i % vertices); }

  KINEMA_HOST_DEVICE void operator()(int64_t body, int64_t vertex) const {
    const int64_t i = body * vertices + vertex;
    const Transform* const moves = transforms + body * joints;
    const Vec given = in[i];
    Vec total;
    KINEMA_ROLLED
    for (uint32_t k = weights.starts[vertex], end = weights.starts[vertex + 1]; k != end; ++k) {
      const Transform& move = moves[weights.columns[k]];
      total = total + weights.values[k] * (kAdjoint ? given * move.rotation() : move(given));
    }
    out[i] = total;
  }
};

/// An item is a joint of a body, which gathers from its vertices in a fixed order.
struct GatherToJoint {
  int64_t count, vertices, joints;
  Transform* dtransforms;
  const Vec *dout, *points;
  Rows weights;

  explicit GatherToJoint(const SkinBackward& c)
      : count(c.transforms.numel() / 12),
        vertices(c.points.size(1)),
        joints(c.transforms.size(1)),
        dtransforms(c.dtransforms.as<Transform>()),
        dout(c.dout.as<Vec>()),
        points(c.points.as<Vec>()),
        weights(c.by_joint) {}

  KINEMA_HOST_DEVICE void operator()(int64_t i) const { (*this)(i / joints, i % joints); }

  KINEMA_HOST_DEVICE void operator()(int64_t body, int64_t joint) const {
    const Vec *const own_dout = dout + body * vertices, *const own_points = points + body * vertices;
    Transform total;
    KINEMA_ROLLED
    for (uint32_t k = weights.starts[joint], end = weights.starts[joint + 1]; k != end; ++k) {
      const int vertex = weights.columns[k];
      const Vec pull = weights.values[k] * own_dout[vertex];
      total.add(outer(pull, own_points[vertex]), pull);
    }
    dtransforms[body * joints + joint] = total;
  }
};

/// `Each::run(context, items, work)` calls items(i) for each i. An item is about as much work as `work` elements.
template <class Each>
void add_kernels(KernelTable& table) {
  table.add<RotationFrom6d>([](const Context& x, const RotationFrom6d& c) { Each::run(x, Orthonormalize(c), 64); });
  table.add<RotationFrom6dBackward>(
      [](const Context& x, const RotationFrom6dBackward& c) { Each::run(x, OrthonormalizeBackward(c), 128); });
  table.add<KinematicChain>(
      [](const Context& x, const KinematicChain& c) { Each::run(x, PoseChain(c), 64 * c.rest.size(1)); });
  table.add<KinematicChainBackward>([](const Context& x, const KinematicChainBackward& c) {
    Each::run(x, PoseChainBackward(c), 128 * c.rest.size(1));
  });
  table.add<Skin>([](const Context& x, const Skin& c) {
    Each::run(x, Blend<false>(c.out, c.points, c.transforms, c.by_vertex), 64);
  });
  table.add<SkinBackward>([](const Context& x, const SkinBackward& c) {
    Each::run(x, Blend<true>(c.dpoints, c.dout, c.transforms, c.by_vertex), 64);
    Each::run(x, GatherToJoint(c), 16 * c.by_joint.values.numel() / c.transforms.size(1));
  });
}

}  // namespace kinema::kernels::body
