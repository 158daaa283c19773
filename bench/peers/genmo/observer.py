"""What the network is shown of a clip: noisy keypoints in a box, with some joints and conditions hidden."""

import torch
from torch import Tensor, nn

from ..recipe import Config, Draws, Tensors
from .body import Points
from .network import KEYPOINTS
from .statistics import constant

# Each keypoint, and one without which it cannot be seen.
HANGS_FROM = [(0, 5), (0, 6), (1, 0), (2, 0), (3, 1), (4, 2), (7, 5), (8, 6), (9, 7), (10, 8)]
HANGS_FROM += [(13, 11), (14, 12), (15, 13), (16, 14)]


def project(points: Tensor, intrinsics: Tensor) -> Tensor:
    return (intrinsics[..., :2, :] @ (points / points[..., 2:].clamp(min=1e-6)).mT).mT


class Observer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        hides = torch.eye(KEYPOINTS)
        for child, parent in HANGS_FROM:
            hides[:, child] += hides[:, parent]
        self.hides = nn.Buffer(hides)
        self.errors = nn.Buffer(
            torch.stack([constant(f"Keypoint{n}") for n in ("Bias", "Jitter", "Peak", "PeakRarity")])
        )
        self.turn = nn.Buffer(torch.stack([constant("CameraTurnMean"), constant("CameraTurnDeviation")]))

    def box(self, batch: Tensors, vertices: Tensor, draws: Draws) -> Tensor:
        shape = vertices.shape[:2]
        ahead = torch.cat([vertices[..., :2], vertices[..., 2:].clamp(min=0.3)], -1)
        low, high = project(ahead, batch["K_fullimg"]).aminmax(dim=2)
        width, height = (high - low).unbind(-1)
        tight, margin = torch.maximum(height, width / 0.75), 1.05 + 0.3 * draws.uniform("bbx_scale_u", *shape)
        u = torch.stack([draws.uniform("bbx_x_u", *shape), draws.uniform("bbx_y_u", *shape)], -1)
        centre = (low + high) / 2 + (tight * (margin - 1))[..., None] * (0.8 * u - 0.4)
        made = torch.cat([centre, (tight * margin)[..., None]], -1)
        return torch.where(batch["mask/bbx_xys"][:, None, None], batch["bbx_xys"], made)

    def noisy(self, keypoints: Tensor, draws: Draws) -> Tensor:
        clips, frames = keypoints.shape[:2]
        bias, jitter, peak, rarity = self.errors[..., None]
        jumps = draws.uniform("peak_u", clips, frames, KEYPOINTS)[..., None] * rarity < 0.005
        return (
            keypoints
            + 0.1 * bias * draws.normal("bias", clips, KEYPOINTS, 3)[:, None]
            + 0.05 * jitter * draws.normal("jitter", *keypoints.shape)
            + 0.3 * peak * draws.normal("peak", 3) * jumps
        )

    def spans(self, table: str, length: Tensor, frames: Tensor, draws: Draws) -> Tensor:
        """[clips, spans, frames]"""
        c, draws, clips = getattr(self.config, table), draws.under(table), len(length)
        shape, length = (clips, c.max_num_drops), length[:, None]
        count = draws.integer("count", 1, c.max_num_drops + 1, clips) * (draws.uniform("u", clips) < c.drop_prob)
        size = draws.integer("len", c.min_drop_nframes, length.clamp(max=c.max_drop_nframes) + 1, *shape)
        start = draws.integer("start", 0, (length - size).clamp(min=1), *shape)
        size = size * (torch.arange(c.max_num_drops, device=length.device) < count[:, None])
        return (frames >= start[..., None]) & (frames < (start + size)[..., None])

    def hidden(self, length: Tensor, frames: Tensor, draws: Draws) -> Tensor:
        clips, c = len(length), self.config.body_mask_cfg
        hidden = draws.uniform("visible_u", clips, len(frames), KEYPOINTS) < 0.03
        since = frames - draws.integer("legs_start", 0, max(len(frames) - 90, 1), clips)[:, None]
        lasts = draws.integer("legs_len", 30, 90, clips) * (draws.uniform("legs_u", clips) < 0.03)
        hidden[..., 11:] |= ((since >= 0) & (since < lasts[:, None]))[..., None]
        hidden |= self.spans("mask_cfg", length, frames, draws).any(1)[..., None]
        chosen = draws.uniform("body_mask_cfg/joint_u", clips, c.max_num_drops, KEYPOINTS) < c.joint_drop_prob
        hidden |= (self.spans("body_mask_cfg", length, frames, draws)[..., None] & chosen[:, :, None]).any(1)
        return hidden.float() @ self.hides > 0

    def describe(self, batch: Tensors, box: Tensor, pixels: Tensor, visible: Tensor) -> Tensors:
        """The keypoints, the box and the camera's turns, as the network takes them."""
        offsets, side = pixels - box[..., None, :2], box[..., None, 2:]
        lens, turn = batch["K_fullimg"], batch["cam_angvel"]
        return {
            "box": box,
            "obs": torch.where(visible[..., None], 2 * offsets / side.clamp(min=0.01), 0),
            "seen": visible & (offsets.abs() <= side / 2).all(-1),
            "f_cliffcam": torch.cat([box[..., :2] - lens[..., :2, 2], box[..., 2:]], -1) / lens[..., 0, :1],
            "f_cam_angvel": (turn - self.turn[0]) / self.turn[1] if self.config.model.normalize_cam_angvel else turn,
        }

    def forward(self, batch: Tensors, truth: Points, mode: str, draws: Draws) -> Tensors:
        c, model, valid = self.config.condition_mask, self.config.model, batch["mask/valid"]
        clips, frames = len(valid), torch.arange(valid.shape[1], device=valid.device)

        def chance(name: str, probability: float) -> Tensor:
            return (draws.uniform(name, clips) < probability)[:, None]

        box, noisy, lens = (
            self.box(batch, truth.vertices, draws),
            self.noisy(truth.keypoints, draws),
            batch["K_fullimg"],
        )
        detected = (batch["mask/vitpose"][:, None] & chance("vitpose_u", 0.5))[..., None]
        pixels = torch.where(detected[..., None], batch["kp2d"][..., :2], project(noisy, lens))
        visible = torch.where(detected, batch["kp2d"][..., 2] > 0.5, noisy[..., 2] >= 0.3)
        visible &= batch["mask/has_2d_mask"][..., None] & ~self.hidden(batch["length"], frames, draws)
        shown = visible.sum(-1) > 3

        has_image, has_keypoints = batch["mask/has_img_mask"] & shown, shown
        generates = batch["has_text"][:, None] | batch["mask/has_audio_mask"] | batch["mask/has_music_mask"]
        if mode == "regression" and c.regression_no_img_mask:
            has_keypoints = torch.ones_like(shown)
        else:
            keeps_video = ~(generates & chance("mask_img_u", c.mask_img_prob))
            has_image, has_keypoints = has_image & keeps_video, has_keypoints & keeps_video
        visible &= (valid & has_keypoints)[..., None]
        flags = {
            "f_cliffcam": visible.sum(-1) > 3,
            "f_imgseq": has_image,
            "f_cam_angvel": batch["mask/has_cam_mask"] & ~(generates & chance("mask_cam_u", c.mask_cam_prob)),
        }
        inputs = self.describe(batch, box, pixels, visible)
        for sound, lost in (("music", c.music_mask_prob), ("audio", c.audio_mask_prob)):
            if f"encoded_{sound}" in model.in_attr:
                flags[f"encoded_{sound}"] = batch[f"mask/has_{sound}_mask"] & ~chance(f"{sound}_u", lost)
        for name, flag in flags.items():
            inputs[f"has_{name}"] = flag & (draws.uniform(f"null_u/{name}", *valid.shape) >= c.uncond_prob)
        return inputs
