"""Rotations and bodies. A quaternion is (w, x, y, z), and a pose a quaternion and then a position.

The two that give matrices have gradients, on any device. The others work on the host, in float64, and give float32.
"""

from collections.abc import Sequence
from typing import Any

from . import _engine
from ._absent import explaining
from ._exchange import shared
from ._tensor import Tensor

__all__ = [
    "quaternion_to_matrix", "axis_angle_to_matrix", "matrix_to_quaternion", "quaternion_to_axis_angle",
    "axis_angle_to_quaternion", "pose_body",
]  # fmt: skip
__getattr__ = explaining(__name__, __all__)


def quaternion_to_matrix(quaternions: Any) -> Tensor:
    return _engine.quaternions_to_matrices(shared(quaternions))


def axis_angle_to_matrix(axis_angles: Any) -> Tensor:
    return _engine.axis_angles_to_matrices(shared(axis_angles))


def matrix_to_quaternion(matrices: Any) -> Tensor:
    return _engine.matrices_to_quaternions(shared(matrices))


def quaternion_to_axis_angle(quaternions: Any) -> Tensor:
    return _engine.quaternions_to_axis_angles(shared(quaternions))


def axis_angle_to_quaternion(axis_angles: Any) -> Tensor:
    return _engine.axis_angles_to_quaternions(shared(axis_angles))


def pose_body(root: Any, rotations: Any, betas: Sequence[float] = ()) -> Tensor:
    """The poses [frames, 22, 7] of the generic body's joints, from the root's and from quaternions [frames, 21, 4]."""
    return _engine.pose_generic_body(shared(root), shared(rotations), betas)
