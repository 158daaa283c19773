"""The training step. Its modes share their targets, and go through the network as one batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers import apply, cosine_signal_shares
from ..recipe import Draws, Recipe, Sampler, Tensors, under
from .body import Body, Points, from_6d, from_axis_angle, to_6d
from .network import CHANNELS, KEYPOINTS, Block, Network, TextBlock
from .observer import Observer, project
from .sampler import GenmoSampler
from .statistics import constant

CONTACT_JOINTS = [7, 10, 8, 11, 20, 21]


def rotations_of(parameters: Tensors) -> Tensor:
    return from_axis_angle(torch.cat([parameters["global_orient"], parameters["body_pose"]], -1).unflatten(-1, (22, 3)))


def steps_of(path: Tensor) -> Tensor:
    """To each next frame; the last is repeated."""
    steps = path.diff(dim=1)
    return torch.cat([steps, steps[:, -1:]], 1)


def masked_square(error: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, error, 0).square().mean()


class GenmoRecipe(Recipe):
    regions = (Block, TextBlock)

    def build(self) -> None:
        c = self.config
        self.model, self.body, self.observer = (
            Network(c.model),
            Body.random().to(self.device),
            Observer(c).to(self.device),
        )
        self.mean = constant("MotionMean").to(self.device)
        self.deviation = constant("MotionDeviation").clamp(min=1 if c.endecoder.clip_std else 0).to(self.device)
        self.signal = cosine_signal_shares()[1:].to(self.device)

    def random_batch(self, size: int) -> Tensors:
        c, frames = self.config.model, self.config.data.motion_frames
        shapes = {
            "bbx_xys": [3],
            "kp2d": [KEYPOINTS, 3],
            "cam_angvel": [6],
            "f_imgseq": [c.imgseq_dim],
            "music_embed": [c.encoded_music_dim],
        }
        for space in "cw":
            sizes = {"global_orient": 3, "body_pose": 63, "betas": 10, "transl": 3}
            shapes |= {f"smpl_params_{space}/{name}": [n] for name, n in sizes.items()}
        batch = {name: 0.2 * torch.randn(size, frames, *shape) for name, shape in shapes.items()}
        batch["smpl_params_c/transl"][..., 2] += 4
        batch |= {
            "length": torch.full((size,), frames),
            "K_fullimg": torch.tensor([[1260.0, 0, 500], [0, 1260, 500], [0, 0, 1]]).repeat(size, frames, 1, 1),
            "R_c2gv": torch.eye(3).repeat(size, frames, 1, 1),
            "audio_array": 0.2 * torch.randn(size, 600 * frames),
            "text_embed": 0.2 * torch.randn(size, c.max_text_len, c.encoded_text_dim),
        }
        for name in ("valid", "has_2d_mask", "has_cam_mask", "has_img_mask", "has_audio_mask", "has_music_mask"):
            batch[f"mask/{name}"] = torch.ones(size, frames, dtype=torch.bool)
        for name in ("has_text", "mask/bbx_xys", "mask/vitpose", "mask/spv_incam_only", "mask/invalid_contact"):
            batch[name] = torch.zeros(size, dtype=torch.bool)
        return {name: tensor.to(self.device) for name, tensor in batch.items()}

    def targets(self, batch: Tensors) -> tuple[Tensors, Points]:
        c, seen, world = self.config, under(batch, "smpl_params_c/"), under(batch, "smpl_params_w/")
        in_camera, in_world = rotations_of(seen), rotations_of(world)
        root, heading = in_camera[:, :, 0], in_world[:, :, 0]
        velocity = apply(heading.mT if c.compat.local_vel_transpose else heading, steps_of(world["transl"]))
        plain = [
            to_6d(in_camera[:, :, 1:]).flatten(2),
            seen["betas"],
            to_6d(root),
            to_6d(batch["R_c2gv"] @ root),
            velocity,
        ]
        feet = self.body.chain(in_world, world["betas"])[1][:, :, CONTACT_JOINTS] + world["transl"][:, :, None]
        targets = {
            "encoded": (torch.cat(plain, -1) - self.mean) / self.deviation,
            "heading": heading,
            "contacts": (steps_of(feet).norm(dim=-1) / 0.033 < c.loss.vel_thr).float(),
        }
        return targets, self.body(in_camera, seen["betas"], seen["transl"])

    def inputs(self, batch: Tensors, encoded: Tensor, truth: Points, mode: str, draws: Draws) -> Tensors:
        c, clips = self.config.model, len(encoded)
        inputs: Tensors = self.observer(batch, truth, mode, draws) | {"length": batch["length"]}
        if mode == "regression":
            inputs |= {"x": torch.zeros_like(encoded), "t": torch.full_like(batch["length"], 999)}
        else:
            t = draws.integer("t", 0, 1000, clips)
            signal, clean = self.signal[t][:, None, None], encoded * batch["mask/valid"][..., None]
            noisy = signal.sqrt().float() * clean + (1 - signal).sqrt().float() * draws.normal("noise", *clean.shape)
            inputs |= {"x": noisy, "t": t}
        if c.encode_text:
            inputs["text"] = batch["text_embed"] * (draws.uniform("text_u", clips) >= c.text_mask_prob)[:, None, None]
        for name, key in (("f_imgseq", "f_imgseq"), ("encoded_music", "music_embed")):
            if name in c.in_attr:
                inputs[name] = batch[key]
        if "encoded_audio" in c.in_attr:
            with self.autocast():  # for each mode, since batch norm keeps them apart
                inputs["encoded_audio"] = self.model.audio_encoder(batch["audio_array"][:, None]).mT
        return inputs

    def losses(self, batch: Tensors, targets: Tensors, truth: Points, box: Tensor, out: Tensors) -> Tensors:
        lens, valid = batch["K_fullimg"], batch["mask/valid"][..., None]
        in_world = valid & ~batch["mask/spv_incam_only"][:, None, None]
        focal, off_centre = lens[..., 0, :1], box[..., :2] - lens[..., :2, 2]
        side = torch.where(box[..., 2:] > 0, box[..., 2:], 1)

        plain, camera = out["pred_x"] * self.deviation + self.mean, out["pred_cam"]
        rotations = from_6d(torch.cat([plain[..., 136:142], plain[..., :126]], -1).unflatten(-1, (22, 6)))
        reach = 2 / (camera[..., :1] * side + 1e-9)
        got = self.body(
            rotations, plain[..., 126:136], torch.cat([camera[..., 1:] + off_centre * reach, focal * reach], -1)
        )

        def centred(points: Tensor, origin: Tensor) -> Tensor:
            return (points - origin.mean(2, keepdim=True)).flatten(2)

        def reprojection(points: Tensor, true: Tensor) -> Tensor:
            a, b = ((project(p, lens) - box[..., None, :2]) / side[..., None] for p in (points, true))
            counts = in_world & (points[..., 2] > 0.3) & (true[..., 2] > 0.3) & (b.abs() < 0.5).all(-1)
            return masked_square(a - b, counts[..., None])

        place, path = batch["smpl_params_c/transl"], batch["smpl_params_w/transl"]
        scale, shift = 2 * focal / (place[..., 2:] * side), place[..., :2] - place[..., 2:] * off_centre / focal
        sane = valid & (truth.keypoints[..., 2] > 0.3).all(-1, keepdim=True) & (box[..., 2:] > 0)
        sane &= (scale > 0.3) & (scale < 5) & (shift.abs() < 3).all(-1, keepdim=True)
        everywhere = torch.arange(CHANNELS, device=box.device) < self.config.compat.incam_only_from
        travelled = F.pad(apply(targets["heading"], plain[..., 148:])[:, :-1].cumsum(1), (0, 0, 1, 0))
        joints = [centred(p.joints, p.joints[:, :, :1]) for p in (got, truth)]
        vertices = [centred(p.vertices, p.keypoints[:, :, 11:13]) for p in (got, truth)]
        counted = (in_world & ~batch["mask/invalid_contact"][:, None, None]).float()
        contacts = F.binary_cross_entropy_with_logits(out["static_conf_logits"], targets["contacts"], counted)

        w = self.config.loss
        terms = {
            "simple_loss": (w.simple, masked_square(out["pred_x"] - targets["encoded"], in_world | valid & everywhere)),
            "cr_j3d_loss": (w.cr_j3d, masked_square(joints[0] - joints[1], valid)),
            "transl_c_loss": (w.transl_c, masked_square(camera - torch.cat([scale, shift], -1), sane)),
            "j2d_loss": (w.j2d, reprojection(got.joints, truth.joints)),
            "cr_vert_loss": (w.cr_verts, masked_square(vertices[0] - vertices[1], valid)),
            "verts2d_loss": (w.verts2d, reprojection(got.vertices, truth.vertices)),
            "shape_loss": (w.shape_loss, masked_square(plain[..., 126:136] - batch["smpl_params_c/betas"], valid)),
            "transl_w_loss": (w.transl_w, ((path[:, :1] + travelled - path).abs() * in_world).mean()),
            "static_conf_loss": (w.static_conf_bce, contacts),
        }
        total = sum(weight * term for weight, term in terms.values() if weight)
        return {name: term for name, (_, term) in terms.items()} | {"loss": total}

    def forward(self, batch: Tensors, draws: Draws) -> Tensors:
        modes = self.config.model.train_modes
        targets, truth = self.targets(batch)
        inputs = [self.inputs(batch, targets["encoded"], truth, mode, draws.under(mode)) for mode in modes]
        with self.autocast():
            outputs = self.model({name: torch.cat([each[name] for each in inputs]) for name in inputs[0]})
        results: Tensors = {}
        for i, mode in enumerate(modes):
            own = {name: tensor.chunk(len(modes))[i] for name, tensor in outputs.items()}
            own |= self.losses(batch, targets, truth, inputs[i]["box"], own)
            results |= {f"{mode}/{name}": tensor for name, tensor in own.items()}
        return results | {"loss": sum(results[f"{mode}/loss"] for mode in modes)}

    def sampler(self, size: int) -> tuple[Sampler, Tensors]:
        batch = self.random_batch(size)
        for name in ("img", "audio", "music"):
            batch[f"mask/has_{name}_mask"].fill_(False)
        if not self.config.model.encode_text:
            del batch["text_embed"]
        return GenmoSampler(self, self.observer), batch
