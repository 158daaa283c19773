#include <memory>

#include "engine/core/random.h"
#include "engine/ops/body.h"
#include "tests/ops/op_case.h"

namespace kinema::testing {
namespace {

Tensor times(const Tensor& matrix, const Tensor& vector) { return sum(matrix * vector.unsqueeze(-2), {-1}); }

Tensor plain_rotation(const Tensors& in) {
  const auto unit = [](const Tensor& v) { return v / sqrt(sum(v * v, {-1}, true)); };
  const auto rolled = [](const Tensor& v, int by) { return cat({v.narrow(-1, by, 3 - by), v.narrow(-1, 0, by)}, -1); };
  const Tensor x = unit(in[0].narrow(-1, 0, 3)), b = in[0].narrow(-1, 3, 3), y = unit(b - sum(x * b, {-1}, true) * x);
  return stack({x, y, rolled(x, 1) * rolled(y, 2) - rolled(x, 2) * rolled(y, 1)}, -2);
}

PosedChain plain_chain(const Tensor& rotations, const Tensor& rest, const std::vector<int64_t>& parents) {
  Tensors turns{rotations.select(-3, 0)}, joints{rest.select(-2, 0)};
  for (size_t j = 1; j < parents.size(); ++j) {
    const Tensor above = turns[parents[j]];
    turns.push_back(sum(above.unsqueeze(-1) * rotations.select(-3, j).unsqueeze(-3), {-2}));
    joints.push_back(joints[parents[j]] + times(above, rest.select(-2, j) - rest.select(-2, parents[j])));
  }
  const Tensor turn = stack(turns, -3), positions = stack(joints, -2);
  return {cat({turn, (positions - times(turn, rest)).unsqueeze(-1)}, -1), positions};
}

OpCase chain_case(const std::string& name, int64_t bodies, const std::vector<int64_t>& parents,
                  const std::function<Tensor(const PosedChain&)>& result) {
  const int64_t joints = std::ssize(parents);
  return {"body/" + name,
          {weight({bodies, joints, 3, 3}), weight({bodies, joints, 3})},
          [=](const Tensors& in) {
            return result(kinematic_chain(in[0], in[1], {parents, in[0].device()}));
          },
          [=](const Tensors& in) { return result(plain_chain(in[0], in[1], parents)); }};
}

OpCase skin_case(int64_t bodies, int64_t vertices, int64_t joints, double density) {
  const RandomScope draws(0, 0, Device::cpu());
  const Tensor weights = relu(random_uniform("weights", {vertices, joints}) - (1 - density));
  return {"body/skin " + label({bodies, vertices, joints}),
          {weight({bodies, vertices, 3}), weight({bodies, joints, 3, 4})},
          [=, sparse = std::make_shared<std::pair<Device, SkinWeights>>()](const Tensors& in) {
            const Device device = in[0].device();  // they are made once for each device, as a model would
            if (sparse->second.vertices == 0 || sparse->first != device) *sparse = {device, {weights, device}};
            return skin(in[0], in[1], sparse->second);
          },
          [=](const Tensors& in) {
            const Tensor share = weights.to(in[0].device()).reshape({vertices, joints, 1, 1});
            const Tensor blended = sum(share * in[1].unsqueeze(1), {2});
            return times(blended.narrow(-1, 0, 3), in[0]) + blended.select(-1, 3);
          }};
}

}  // namespace

void add_body_cases(CaseTable& table) {
  table.test({"body/rotation_from_6d",
              {weight({5, 14, 6})},
              [](const Tensors& in) { return rotation_from_6d(in[0]); },
              plain_rotation});

  const std::vector<int64_t> tree{-1, 0, 0, 1, 3, 1, 2};
  const auto both = [](const PosedChain& c) { return cat({c.transforms, c.joints.unsqueeze(-1)}, -1); };
  table.test(chain_case("chain", 67, tree, both));
  table.test(chain_case("chain_joints", 3, tree, [](const PosedChain& c) { return c.joints; }));
  table.test(chain_case("chain_transforms", 3, tree, [](const PosedChain& c) { return c.transforms; }));
  table.test(skin_case(3, 23, 5, 0.4));
  table.test(skin_case(9, 71, 67, 0.05));  // whole groups of bodies and a rest, and vertices without a joint

  table.family("body/skin BODIESxVERTICESxJOINTS", [](const CaseName& name) {
    const Dims& s = name.sizes(0, 3);
    return skin_case(s[0], s[1], s[2], 0.1);
  });
  table.family("body/chain BODIESxJOINTS", [](const CaseName& name) {
    const Dims& s = name.sizes(0, 2);
    std::vector<int64_t> parents{-1};
    while (std::ssize(parents) < s[1]) parents.push_back((std::ssize(parents) - 1) / 2);
    return chain_case("chain " + label(s), s[0], parents, [](const PosedChain& c) { return c.transforms; });
  });
  table.bench(table.named("body/chain " + label({table.batch() * 8 * 120, 55})));
  table.bench(table.named("body/skin " + label({table.batch() * 8 * 120, 569, 55})));
}

}  // namespace kinema::testing
