"""FAR's plain networks: one modulation a frame, attention that skips hidden frames, and a cache for sampling."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from .layers import Policy, group, rounded
from .recipe import Config, Draws, Recipe, Sampler, Tensors

SIZES = {"FAR": (12, 12), "FAR_B": (12, 12), "FAR_M": (12, 16), "FAR_L": (24, 16), "FAR_XL": (28, 18)}
CLEAN = -1.0
FRAMES_AT_ONCE = 2  # of queries, where there is no FlexAttention

compiled_flex = torch.compile(flex_attention, dynamic=False)


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """x is [batch, frames, tokens, width], and the others have one token a frame."""
    return rounded(torch.addcmul(shift, F.layer_norm(x, x.shape[-1:], eps=1e-6), 1 + scale.float()))


def norm_and_turn(x: Tensor, gain: Tensor, turns: Tensor) -> Tensor:
    pairs = F.rms_norm(x.float(), gain.shape, gain, 1e-6).unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # which makes no kernels for complex numbers
        (a, b), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
        turned = torch.stack([a * cos - b * sin, b * cos + a * sin], -1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns))
    return turned.flatten(-2).to(x.dtype).transpose(1, 2)


def frame_mask(frames: int, tokens: int, device: torch.device) -> BlockMask:
    length = frames * tokens
    return create_block_mask(lambda _b, _h, q, k: q // tokens >= k // tokens, None, None, length, length, device)


def attend_to_earlier(q: Tensor, k: Tensor, v: Tensor, tokens: int) -> Tensor:
    """FlexAttention has no backward on a CPU. There, each few frames attend to just the keys that they may see."""
    parts = []
    for start in range(0, q.shape[2], FRAMES_AT_ONCE * tokens):
        end = min(start + FRAMES_AT_ONCE * tokens, q.shape[2])
        frame = torch.arange(end, device=q.device) // tokens
        own, keys, values, seen = q[:, :, start:end], k[:, :, :end], v[:, :, :end], frame[start:, None] >= frame
        if Policy.stores_scores and q.requires_grad:
            scores = (own * q.shape[-1] ** -0.5) @ keys.mT + torch.where(seen, 0, -math.inf).to(q.dtype)
            parts.append(scores.softmax(-1) @ values)
        else:
            parts.append(F.scaled_dot_product_attention(own, keys, values, seen))
    return torch.cat(parts, 2)


class Block(nn.Module):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.norm1, self.norm2 = (group(linear=nn.Linear(width, 3 * width)) for _ in range(2))
        self.attn = group(
            **{f"norm_{name}": nn.RMSNorm(size) for name in "qk"},
            **{f"to_{name}": nn.Linear(width, width) for name in "qkv"},
            to_out=nn.Sequential(nn.Linear(width, width)),
        )
        up, down = group(proj=nn.Linear(width, 4 * width)), nn.Linear(4 * width, width)
        self.mlp = group(net=group(**{"0": up, "2": down}))

    def modulation(self, e: Tensor) -> Tensor:
        return torch.cat([self.norm1.linear(e), self.norm2.linear(e)], -1)

    def project(self, x: Tensor, modulation: Tensor, turns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        a, h = self.attn, modulate(x, *modulation.chunk(6, -1)[:2]).flatten(1, 2)
        q, k, v = (layer(h).unflatten(-1, (-1, self.size)) for layer in (a.to_q, a.to_k, a.to_v))
        return norm_and_turn(q, a.norm_q.weight, turns), norm_and_turn(k, a.norm_k.weight, turns), v.transpose(1, 2)

    def finish(self, x: Tensor, attended: Tensor, modulation: Tensor) -> Tensor:
        gate, shift, scale, second_gate = modulation.chunk(6, -1)[2:]
        x = torch.addcmul(x, gate, self.attn.to_out(attended.transpose(1, 2).reshape(x.shape)))
        hidden = F.gelu(self.mlp.net["0"].proj(modulate(x, shift, scale)), approximate="tanh")
        return torch.addcmul(x, second_gate, self.mlp.net["2"](hidden))

    def forward(self, x: Tensor, e: Tensor, turns: Tensor, mask: BlockMask | None) -> Tensor:
        modulation = self.modulation(e)
        q, k, v = self.project(x, modulation, turns)
        attended = attend_to_earlier(q, k, v, x.shape[2]) if mask is None else compiled_flex(q, k, v, block_mask=mask)
        return self.finish(x, attended, modulation)


class Far(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        if c.type not in SIZES or c.patch_size != 1 or c.slope_scale != 0:
            raise ValueError("the peer has the plain networks, with patches of 1 and no slope")
        layers, heads = c.num_layers or SIZES[c.type][0], c.num_attention_heads or SIZES[c.type][1]
        width, self.axes, self.classes = heads * c.attention_head_dim, c.axes_dims_rope, c.num_classes
        self.x_embedder = nn.Linear(c.in_channels, width)
        self.timestep_embedder = group(linear_1=nn.Linear(256, width), linear_2=nn.Linear(width, width))
        self.condition = c.condition
        if c.condition != "none":
            self.add_module(f"{c.condition}_embedder", group(embedding_table=nn.Embedding(c.num_classes + 1, width)))
        self.transformer_blocks = nn.ModuleList(Block(width, c.attention_head_dim) for _ in range(layers))
        self.norm_out, self.proj_out = group(linear=nn.Linear(width, 2 * width)), nn.Linear(width, c.in_channels)

    def frame_vectors(self, times: Tensor, given: Tensor | None) -> Tensor:
        """`times` are [..., batch, frames]. `given` are labels [batch], or actions [batch, frames]."""
        angles = times[..., None] * 10000 ** (-torch.arange(128, device=times.device) / 127)
        time = self.timestep_embedder
        e = time.linear_2(F.silu(time.linear_1(torch.cat([angles.cos(), angles.sin()], -1))))
        if given is not None:
            e = e + getattr(self, f"{self.condition}_embedder").embedding_table(given.reshape(len(given), -1))
        return rounded(F.silu(e)).unsqueeze(-2)

    def turns(self, sizes: tuple[int, ...], device: torch.device) -> Tensor:
        """[tokens, 1, pairs, 2], for a grid of frames, rows and columns."""
        grid = torch.meshgrid(*(torch.arange(size, device=device) for size in sizes), indexing="ij")
        rates = (10000 ** (-torch.arange(0, n, 2, device=device) / n) for n in self.axes)
        angles = torch.cat([at.reshape(-1, 1) * rate for at, rate in zip(grid, rates, strict=True)], -1)
        return torch.stack([angles.cos(), angles.sin()], -1)[:, None]

    def embed(self, latents: Tensor) -> Tensor:
        return self.x_embedder(latents.flatten(3).mT).float()

    def velocity(self, x: Tensor, modulation: Tensor, shape: torch.Size) -> Tensor:
        scale, shift = modulation.chunk(2, -1)
        return self.proj_out(modulate(x, shift, scale)).float().mT.reshape(shape)

    def forward(self, latents: Tensor, times: Tensor, given: Tensor | None, mask: BlockMask | None = None) -> Tensor:
        x, e = self.embed(latents), self.frame_vectors(times, given)
        turns = self.turns((latents.shape[1], *latents.shape[3:]), latents.device)
        for block in self.transformer_blocks:
            x = block(x, e, turns, mask)
        return self.velocity(x, self.norm_out.linear(e), latents.shape)


class FarRecipe(Recipe):
    regions = (Block,)
    model: Far
    mask: BlockMask | None = None

    def build(self) -> None:
        self.model = Far(self.config.model)

    def latent_shape(self) -> tuple[int, ...]:
        c = self.config
        compression = 2 ** (len(c.vae.encoder_block_out_channels) - 1)
        sides = (c.data.resolution, c.data.width or c.data.resolution)
        return (c.data.n_frames, c.model.in_channels, *(side // compression for side in sides))

    def random_batch(self, size: int) -> Tensors:
        batch = {"latent": torch.randn(size, *self.latent_shape(), device=self.device)}
        if (condition := self.model.condition) != "none":
            shape = batch["latent"].shape[: 1 if condition == "label" else 2]
            batch[condition] = torch.randint(self.model.classes, shape, device=self.device)
        return batch

    def prepare_for_timing(self) -> None:
        if self.device.type != "cuda":
            return
        frames, _, height, width = self.latent_shape()
        self.mask = frame_mask(frames, height * width, self.device)
        q, k, v = torch.randn(3, 1, 2, frames * height * width, 64, device=self.device)
        want = attend_to_earlier(q, k, v, height * width)
        torch.testing.assert_close(compiled_flex(q, k, v, block_mask=self.mask), want, atol=1e-2, rtol=1e-2)

    def shifted(self, sigma: Tensor) -> Tensor:
        shift = self.config.noise.shift
        return shift * sigma / (1 + (shift - 1) * sigma)

    def forward(self, batch: Tensors, draws: Draws) -> Tensors:
        c, given = self.config, batch.get(self.model.condition)
        data, levels = batch["latent"] * c.vae.scaling_factor, c.noise.num_train_timesteps
        frames, noise = data.shape[:2], draws.normal("noise", *data.shape)
        is_uniform = c.loss.weighting_scheme == "uniform"
        u = draws.uniform("time", *frames) if is_uniform else draws.normal("time", *frames).sigmoid()
        sigma = self.shifted((levels - (u * levels).floor()) / levels)
        counts = draws.uniform("clean", *frames) >= c.loss.clean_context_ratio
        if given is not None:
            given = torch.where(draws.uniform("drop", *given.shape) < 0.1, self.model.classes, given)
        noisy = data.lerp(noise, (sigma * counts)[..., None, None, None])
        with self.autocast():
            prediction = self.model(noisy, torch.where(counts, sigma * levels, CLEAN), given, self.mask)
        errors = (prediction - (noise - data)).square().mean((2, 3, 4)) * counts
        return {"loss": (errors.sum(1) / (counts.sum(1) + 1e-9)).mean(), "prediction": prediction}

    def sampler(self, size: int) -> tuple[Sampler, Tensors]:
        return FarSampler(self, self.config.metrics.context_length), self.random_batch(size)


class FarSampler(Sampler):
    """Keys are cached after their turn, guidance is one batch, and all steps' modulation is made at once."""

    def __init__(self, recipe: FarRecipe, context: int) -> None:
        recipe.for_inference()
        self.recipe, self.model, self.context = recipe, recipe.model, context
        c = recipe.config
        lowest = float(recipe.shifted(torch.tensor(1 / c.noise.num_train_timesteps)))
        self.sigmas = F.pad(recipe.shifted(torch.linspace(1, lowest, c.sampling.num_inference_steps)), (0, 1))
        self.guidance = c.sampling.guidance_scale if c.model.condition != "none" else 1
        self.project, self.finish = Block.project, Block.finish

    def compile(self) -> None:
        # Attention's length changes with each frame, so it stays outside.
        self.project, self.finish = (torch.compile(part, dynamic=False) for part in (Block.project, Block.finish))

    def warm_up(self, batch: Tensors, draws: Draws) -> None:
        self(batch | {"latent": batch["latent"][:, : self.context + 2]}, draws)

    @torch.inference_mode()
    def __call__(self, batch: Tensors, draws: Draws) -> Tensors:
        """batch["latent"] gives the context, and the shape of the whole."""
        c, model, blocks = self.recipe.config, self.model, self.model.transformer_blocks
        clip, given = batch["latent"] * c.vae.scaling_factor, batch.get(model.condition)
        if 0 < getattr(c.sampling, "max_context", 0) < clip.shape[1] - 1:
            raise ValueError("the peer's frames see all earlier ones")
        noise = draws.normal("noise", len(clip), clip.shape[1] - self.context, *clip.shape[2:])
        clip = torch.cat([clip[:, : self.context], noise], 1)
        if self.guidance > 1 and given is not None:
            clip, given = torch.cat([clip, clip]), torch.cat([torch.full_like(given, model.classes), given])
        rows, frames, tokens = len(clip), clip.shape[1], clip[0, 0, 0].numel()
        turns = model.turns((frames, *clip.shape[3:]), clip.device)
        size = blocks[0].size
        shape = (len(blocks), 2, rows, model.x_embedder.out_features // size, frames * tokens, size)
        held = clip.new_empty(shape, dtype=self.recipe.dtype)

        def modulations_at(times: Tensor, given: Tensor | None) -> list[Tensor]:
            e = model.frame_vectors(times[:, None, None].expand(-1, rows, 1), given)
            return [*(block.modulation(e) for block in blocks), model.norm_out.linear(e)]

        def run(x: Tensor, first: int, step: int) -> Tensor:
            start, end = first * tokens, (first + x.shape[1]) * tokens
            h = model.embed(x)
            for block, (keys, values), modulation in zip(blocks, held, modulations, strict=False):
                q, keys[:, :, start:end], values[:, :, start:end] = self.project(
                    block, h, modulation[step], turns[start:end]
                )
                if step == -1 and block is blocks[-1]:
                    return x  # a clean frame is wanted only for its keys and values
                seen = keys[:, :, :end], values[:, :, :end]
                is_one = x.shape[1] == 1
                attended = F.scaled_dot_product_attention(q, *seen) if is_one else attend_to_earlier(q, *seen, tokens)
                h = self.finish(block, h, attended, modulation[step])
            return model.velocity(h, modulations[-1][step], x.shape)

        with self.recipe.autocast():
            times = F.pad(self.sigmas[:-1] * c.noise.num_train_timesteps, (0, 1), value=CLEAN).to(clip.device)
            actions = given if model.condition == "action" else None
            if actions is None:  # one modulation serves every frame
                modulations = modulations_at(times, given)
            if self.context > 0:
                if actions is not None:
                    modulations = modulations_at(times[-1:], actions[:, : self.context])
                run(clip[:, : self.context], 0, -1)
            for frame in range(self.context, frames):
                if actions is not None:
                    modulations = modulations_at(times, actions[:, frame])
                x = clip[:, frame : frame + 1]
                for step, stride in enumerate(self.sigmas.diff().tolist()):
                    velocity = run(x, frame, step)
                    if self.guidance > 1:
                        velocity = torch.lerp(*velocity.chunk(2), self.guidance).repeat(2, 1, 1, 1, 1)
                    x.add_(velocity, alpha=stride)
                if frame + 1 < frames:
                    run(x, frame, -1)
        return {"latent": clip[: len(noise), self.context :] / c.vae.scaling_factor, "sigmas": self.sigmas}
