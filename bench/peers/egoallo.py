"""EgoAllo: its denoiser, loss and sampler."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import (
    Dropout,
    apply,
    attend,
    cosine_signal_shares,
    frequencies,
    group,
    quaternion_matrix,
    rotate,
    rounded,
    sinusoids,
)
from .recipe import Config, Draws, Recipe, Sampler, Tensors

PARTS = {"betas": 16, "body_rotmats": 189, "contacts": 21, "hand_rotmats": 270}
ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}


def pose_matrix(pose: Tensor) -> Tensor:
    """[R | p], from a quaternion and a translation."""
    return torch.cat([quaternion_matrix(pose[..., :4]), pose[..., 4:, None]], -1)


def facing_x(rotation: Tensor) -> Tensor:
    """The turn about z that brings the forward axis toward +x."""
    half = -torch.atan2(rotation[..., 1, 2], rotation[..., 0, 2]) / 2
    return quaternion_matrix(torch.stack([half.cos(), 0 * half, 0 * half, half.sin()], -1))


def conditioning(c: Config, pose: Tensor, step: Tensor, wrists: Tensor | None = None) -> Tensor:
    """From the head's pose, and its pose in the frame before, both [batch, frames, 3, 4]."""
    rotation, position = pose[..., :3], pose[..., 3]
    if c.cond_param == "ours":
        parts = [step, position[..., 2:]]
        if c.include_canonicalized_cpf_rotation_in_cond:
            parts.append(facing_x(rotation) @ rotation)
    elif c.cond_param == "canonicalized":
        parts = [facing_x(rotation[:, :1]) @ torch.cat([rotation, (position - position[:, :1])[..., None]], -1)]
    elif c.cond_param == "absrel_global_deltas":
        parts = [pose, step[..., :3], -apply(rotation @ step[..., :3].mT, step[..., 3])]
    else:
        parts = {"absolute": [pose], "absrel": [pose, step]}[c.cond_param]
    if c.include_hand_positions_cond:
        parts.append(pose.new_zeros(*pose.shape[:2], 6) if wrists is None else wrists)
    raw = torch.cat([part.flatten(2) for part in parts], -1)
    scaled = (raw[..., None] * 2 ** torch.arange(c.fourier_enc_freqs, device=raw.device)).flatten(2)
    return torch.cat([raw, scaled.sin(), scaled.cos()], -1)


def nearest_orthogonal(flat: Tensor) -> Tensor:
    u, _, vt = torch.linalg.svd(flat.unflatten(-1, (-1, 3, 3)))
    return (u @ vt).flatten(-3)


class Block(nn.Module):
    def __init__(self, c: Config, crosses: bool) -> None:
        super().__init__()
        d = c.d_latent
        self.heads, self.swapped = c.num_heads, c.xattn_mode == "kv_from_x_q_from_cond"
        self.activation, self.dropout = ACTIVATIONS[c.activation](), Dropout(c.dropout_p)
        self.rotary_emb = None
        if c.positional_encoding == "rope":
            self.rotary_emb = nn.ParameterDict({"freqs": frequencies(d // c.num_heads // 2)}).requires_grad_(False)
        self.sattn_qkv_proj, self.sattn_out_proj = nn.Linear(d, 3 * d, bias=False), nn.Linear(d, d, bias=False)
        self.layernorm1, self.layernorm2 = nn.LayerNorm(d), nn.LayerNorm(d)
        if crosses:
            self.xattn_q_proj, self.xattn_kv_proj = nn.Linear(d, d, bias=False), nn.Linear(d, 2 * d, bias=False)
            self.xattn_out_proj, self.xattn_layernorm = nn.Linear(d, d, bias=False), nn.LayerNorm(d)
        self.mlp0, self.mlp1 = nn.Linear(d, c.d_feedforward), nn.Linear(c.d_feedforward, d)
        films = c.noise_conditioning == "film"
        self.mlp_film_cond_proj = nn.Linear(c.d_noise_emb, 2 * c.d_feedforward, bias=False) if films else None

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        if self.rotary_emb is not None:
            q, k = rotate(q, self.rotary_emb.freqs), rotate(k, self.rotary_emb.freqs)
        return attend(q, k, v, self.heads, mask=mask, dropout=self.dropout.p * self.training)

    def forward(
        self, x: Tensor, noise: Tensor, own_mask: Tensor | None, cond: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        q, k, v = self.sattn_qkv_proj(x).chunk(3, -1)
        x = self.layernorm1(x + self.sattn_out_proj(self.dropout(self.attend(q, k, v, own_mask))))
        if cond is not None:
            asking, answering = (cond, x) if self.swapped else (x, cond)
            k, v = self.xattn_kv_proj(answering).chunk(2, -1)
            x = self.xattn_layernorm(x + self.xattn_out_proj(self.attend(self.xattn_q_proj(asking), k, v, mask)))
        u = self.activation(self.mlp0(x))
        if self.mlp_film_cond_proj is not None:
            scale, shift = self.mlp_film_cond_proj(noise).chunk(2, -1)
            u = F.layer_norm(u, u.shape[-1:]) * (1 + scale) + shift
        return self.layernorm2(x + self.mlp1(self.dropout(u)))


class Denoiser(nn.Module):
    def __init__(self, c: Config, masks_self_attention: bool) -> None:
        super().__init__()
        d, act = c.d_latent, ACTIVATIONS[c.activation]
        self.parts = {name: size for name, size in PARTS.items() if c.include_hands or name != "hand_rotmats"}
        self.masks_self_attention, self.adds_positions = masks_self_attention, c.positional_encoding == "transformer"
        self.encoders, self.decoders = group(), group()
        for name, size in self.parts.items():
            self.encoders[name] = nn.Sequential(nn.Linear(size, d), act(), nn.Linear(d, d), act(), nn.Linear(d, d))
            self.decoders[name] = nn.Sequential(
                nn.Linear(d, d), nn.LayerNorm(d), act(), nn.Linear(d, d), act(), nn.Linear(d, size)
            )
        still = torch.eye(3, 4)[None, None]
        self.latent_from_cond = nn.Linear(conditioning(c, still, still).shape[-1], d)
        self.noise_emb = nn.Embedding(c.max_t, c.d_noise_emb)
        self.noise_emb_token_proj = nn.Linear(c.d_noise_emb, d, bias=False) if c.noise_conditioning == "token" else None
        self.encoder_layers = nn.ModuleList(Block(c, crosses=False) for _ in range(c.encoder_layers))
        self.decoder_layers = nn.ModuleList(Block(c, crosses=True) for _ in range(c.decoder_layers))

    def forward(self, x: Tensor, t: Tensor, cond: Tensor, mask: Tensor | None = None) -> Tensor:
        frames, dtype = x.shape[1], self.noise_emb.weight.dtype
        pieces = x.to(dtype).split(list(self.parts.values()), -1)
        h = torch.stack([encode(piece) for encode, piece in zip(self.encoders.values(), pieces, strict=True)]).sum(0)
        g, noise = self.latent_from_cond(cond.to(dtype)), self.noise_emb(t - 1)[:, None]
        if self.adds_positions:
            positions = sinusoids(torch.arange(frames, device=x.device), h.shape[-1]).to(h.dtype)
            g, h = g + positions, h + positions
        if self.noise_emb_token_proj is not None:
            token = self.noise_emb_token_proj(noise)
            g, h = torch.cat([token, g], 1), torch.cat([token, h], 1)
        if mask is not None:
            mask = F.pad(mask, (h.shape[1] - frames, 0), value=True)[:, None, None]
        own_mask = mask if self.masks_self_attention else None
        for block in self.encoder_layers:
            g = block(g, noise, own_mask, None, None)
        g = rounded(g)
        for block in self.decoder_layers:
            h = block(h, noise, own_mask, g, mask)
        h = rounded(h[:, -frames:]).contiguous()
        return torch.cat([decode(h) for decode in self.decoders.values()], -1).float()


class EgoAlloRecipe(Recipe):
    regions = (Block,)

    def build(self) -> None:
        self.model = Denoiser(self.config.model, getattr(self.config.kinema, "mask_self_attention", False))
        self.signal = cosine_signal_shares().float().to(self.device)

    def random_batch(self, size: int) -> Tensors:
        shapes = {
            "T_world_cpf": [7],
            "T_cpf_tm1_cpf_t": [7],
            "betas": [16],
            "body_quats": [21, 4],
            "hand_quats": [30, 4],
            "contacts": [21],
            "joints_wrt_cpf": [21, 3],
        }
        frames = self.config.data.subseq_len
        return {name: torch.randn(size, frames, *shape, device=self.device) for name, shape in shapes.items()}

    def condition(self, batch: Tensors, wrists: Tensor | None) -> Tensor:
        pose, step = pose_matrix(batch["T_world_cpf"]), pose_matrix(batch["T_cpf_tm1_cpf_t"])
        return conditioning(self.config.model, pose, step, wrists)

    @torch.compiler.disable  # Triton 3.6 fails on a forward pass that holds these draws
    def levels_and_noise(self, draws: Draws, size: int, frames: int) -> tuple[Tensor, Tensor]:
        return draws.integer("t", 1, 1001, size), draws.normal("eps", size, frames, sum(self.model.parts.values()))

    def forward(self, batch: Tensors, draws: Draws) -> Tensors:
        c, (size, frames, _) = self.config, batch["betas"].shape
        t, noise = self.levels_and_noise(draws, size, frames)
        clean = [batch["betas"], quaternion_matrix(batch["body_quats"]).flatten(2), batch["contacts"]]
        if c.model.include_hands:
            clean.append(quaternion_matrix(batch["hand_quats"]).flatten(2))
        x0 = torch.cat(clean, -1)
        signal = self.signal[t][:, None, None]
        noisy = signal.sqrt() * x0 + (1 - signal).sqrt() * noise

        wrists = None
        if c.model.include_hand_positions_cond:
            kept = draws.uniform("hand_keep_u", size, frames, 1) < draws.uniform("hand_keep_p", size, 1, 1)
            wrists = batch["joints_wrt_cpf"][:, :, 19:21].flatten(2) * kept
        cond = self.condition(batch, wrists)
        if c.loss.cond_dropout_prob > 0:
            cond = cond * (draws.uniform("cond_keep_u", size) > c.loss.cond_dropout_prob)[:, None, None]
        with self.autocast():
            prediction = self.model(noisy, t, cond, batch.get("mask"))

        ratio = self.signal / (1 - self.signal)
        weight = (0.99 * ratio[t] / ratio[1] + 0.01)[:, None]
        mask = batch["mask"].float() if "mask" in batch else x0.new_ones(size, frames)
        errors = (prediction - x0).square().split(list(self.model.parts.values()), -1)
        terms = {"hand_rotmats": x0.new_zeros(())}
        for name, error in zip(self.model.parts, errors, strict=True):
            counted, least = mask, 0
            if name == "betas":
                error = error * error.new_tensor(c.loss.beta_coeff_weights)
            elif name == "hand_rotmats":
                moves = ((clean[3] - clean[3][:, :1]).abs().sum(-1) * mask).sum(1, keepdim=True) > 1e-5
                counted, least = mask * moves, 256
            terms[name] = (weight * counted * error.mean(-1)).sum() / counted.sum().clamp(min=least)
        loss = sum(getattr(c.loss.loss_weights, name) * term for name, term in terms.items())
        return {"loss": loss, "x_0_packed_pred": prediction} | {f"loss_term/{name}": v for name, v in terms.items()}

    def sampler(self, size: int) -> tuple[Sampler, Tensors]:
        path = self.random_batch(size)["T_world_cpf"]
        return EgoAlloSampler(self, size), {"T_world_cpf": torch.cat([path[:, :1], path], 1)}


class EgoAlloSampler(Sampler):
    """The authors' sampler without guidance. A path has one pose more than there are frames."""

    def __init__(self, recipe: EgoAlloRecipe, batch: int) -> None:
        self.recipe, self.batch = recipe, batch
        self.denoise = recipe.model.requires_grad_(False).eval()
        for module in recipe.model.modules():
            if isinstance(module, nn.Linear | nn.LayerNorm | nn.Embedding):
                module.to(recipe.dtype)
        self.signal = cosine_signal_shares().tolist()

    def compile(self) -> None:
        if self.recipe.device.type == "cuda":
            self.denoise = torch.compile(self.recipe.model, dynamic=False, mode="reduce-overhead")
        else:
            self.recipe.compile_regions()

    def warm_up(self, batch: Tensors, draws: Draws) -> None:
        self(batch, draws)

    @torch.no_grad()
    def __call__(self, batch: Tensors, draws: Draws) -> Tensors:
        c, parts = self.recipe.config.sample, self.recipe.model.parts
        path = pose_matrix(batch["T_world_cpf"]).expand(self.batch, -1, -1, -1)
        pose, before = path[:, 1:].clone(), path[:, :-1]
        step = before[..., :3].mT @ torch.cat([pose[..., :3], pose[..., 3:] - before[..., 3:]], -1)
        pose[..., 2, 3] -= c.floor_z
        frames = pose.shape[1]
        windows = [slice(start, start + c.window_size) for start in range(0, frames, c.window_size - c.overlap_size)]
        conds = [conditioning(self.recipe.config.model, pose[:, w], step[:, w]) for w in windows]
        offsets = torch.arange(frames, device=path.device)[:, None]
        ramp = torch.minimum(offsets + 1, frames - offsets).clamp(max=c.overlap_size) / c.overlap_size

        x = draws.normal("0", self.batch, frames, sum(parts.values()))
        for i, (t, following) in enumerate(itertools.pairwise([1000, *(n * n for n in range(29, -1, -1))]), 1):
            level, clean, total = offsets.new_full((self.batch,), t), torch.zeros_like(x), torch.zeros_like(ramp)
            for window, cond in zip(windows, conds, strict=True):
                torch.compiler.cudagraph_mark_step_begin()
                clean[:, window] += ramp[: cond.shape[1]] * self.denoise(x[:, window], level, cond)
                total[window] += ramp[: cond.shape[1]]
            clean /= total
            clean[..., 16:205] = nearest_orthogonal(clean[..., 16:205])
            now, previous, then = self.signal[t], self.signal[t - 1], self.signal[following]
            sigma = 0.8 * math.sqrt((1 - now / previous) * (1 - previous) / (1 - now))
            noise = (x - math.sqrt(now) * clean) / math.sqrt(1.1 - now)
            x = (
                math.sqrt(then) * clean
                + math.sqrt(1 - then - sigma**2) * noise
                + sigma * draws.normal(str(i), *x.shape)
            )
        pieces = dict(zip(parts, x.split(list(parts.values()), -1), strict=True))
        return {name: v.unflatten(-1, (-1, 3, 3)) if name.endswith("rotmats") else v for name, v in pieces.items()}
