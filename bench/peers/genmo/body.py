"""Rotations, and SMPL-X cut down to the vertices that training reads."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import apply, quaternion_matrix
from ..recipe import Tensors

PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19]


def from_axis_angle(vectors: Tensor) -> Tensor:
    half = vectors.norm(dim=-1, keepdim=True) / 2
    return quaternion_matrix(torch.cat([half.cos(), vectors * torch.sinc(half / torch.pi) / 2], -1))


def from_6d(rows: Tensor) -> Tensor:
    first, second = F.normalize(rows[..., :3], dim=-1), rows[..., 3:]
    second = F.normalize(second - (first * second).sum(-1, keepdim=True) * first, dim=-1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], -2)


def to_6d(rotations: Tensor) -> Tensor:
    return rotations[..., :2, :].flatten(-2)


class Points(NamedTuple):
    joints: Tensor
    vertices: Tensor
    keypoints: Tensor


class Body(nn.Module):
    def __init__(self, arrays: Tensors) -> None:
        super().__init__()
        regressor = arrays["coco17_regressor"] @ arrays["smplx2smpl"]
        regressed = regressor.abs().sum(0).nonzero()[:, 0]
        used = torch.cat([arrays["verts437"], regressed])
        self.listed, self.parents = len(arrays["verts437"]), arrays["parents"].tolist()
        shapes = torch.cat([arrays["shapedirs"][..., :10], arrays["v_template"][..., None]], -1)
        self.regressor = nn.Buffer(regressor[:, regressed])
        self.joint_basis = nn.Buffer(torch.einsum("jv,vck->jck", arrays["J_regressor"], shapes).flatten(0, 1))
        self.vertex_basis = nn.Buffer(torch.cat([shapes, arrays["posedirs"]], -1)[used].transpose(0, 1).flatten(0, 1))
        self.weights = nn.Buffer(arrays["weights"][used])
        hands = torch.cat([arrays["hands_meanl"], arrays["hands_meanr"]])
        self.face_and_hands = nn.Buffer(from_axis_angle(F.pad(hands, (9, 0)).view(-1, 3)))

    @staticmethod
    def random() -> "Body":
        """Of SMPL-X's sizes."""
        listed, regressed, joints = 437, 132, 55
        count = listed + regressed
        return Body(
            {
                "parents": torch.tensor(PARENTS + [15] * (joints - len(PARENTS))),
                "v_template": 0.3 * torch.randn(count, 3),
                "shapedirs": 0.01 * torch.randn(count, 3, 10),
                "posedirs": 0.001 * torch.randn(count, 3, 9 * (joints - 1)),
                "J_regressor": torch.randn(joints, count).softmax(1),
                "weights": torch.randn(count, joints).softmax(1),
                "hands_meanl": torch.zeros(45),
                "hands_meanr": torch.zeros(45),
                "verts437": torch.arange(listed),
                "coco17_regressor": torch.randn(17, regressed).softmax(1),
                "smplx2smpl": torch.eye(count)[listed:],
            }
        )

    def chain(self, rotations: Tensor, betas: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each joint's rotation and position, and its position at rest."""
        rest = F.linear(F.pad(betas, (0, 1), value=1), self.joint_basis).unflatten(-1, (-1, 3))
        local, places = rotations.unbind(-3), rest.unbind(-2)
        turns, positions = [local[0]], [places[0]]
        for joint in range(1, len(local)):
            parent = self.parents[joint]
            positions.append(positions[parent] + apply(turns[parent], places[joint] - places[parent]))
            turns.append(turns[parent] @ local[joint])
        return torch.stack(turns, -3), torch.stack(positions, -2), rest

    def forward(self, rotations: Tensor, betas: Tensor, translation: Tensor) -> Points:
        rotations = torch.cat([rotations, self.face_and_hands.expand(*betas.shape[:-1], -1, -1, -1)], -3)
        turns, positions, rest = self.chain(rotations, betas)
        bends = (rotations[..., 1:, :, :] - torch.eye(3, device=betas.device)).flatten(-3)
        # Vertices are the last axis here, so that the passes over them are vectorised.
        posed = F.linear(torch.cat([F.pad(betas, (0, 1), value=1), bends], -1), self.vertex_basis)
        transforms = torch.cat([turns, (positions - apply(turns, rest))[..., None]], -1)
        *columns, vertices = F.linear(transforms.transpose(-3, -1).contiguous(), self.weights).unbind(-3)
        for column, coordinate in zip(columns, posed.unflatten(-1, (3, 1, -1)).unbind(-3), strict=True):
            vertices = vertices.addcmul(column, coordinate)
        listed, regressed = (vertices + translation[..., None]).tensor_split([self.listed], -1)
        joints = positions[..., :22, :] + translation[..., None, :]
        return Points(joints, listed.mT, F.linear(regressed, self.regressor).mT)
