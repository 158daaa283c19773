"""DDIM with classifier-free guidance, as far as the network's prediction."""

import itertools
import math

import torch
from torch import Tensor

from ..layers import cosine_signal_shares
from ..recipe import Draws, Recipe, Sampler, Tensors, under
from .network import CHANNELS, Memory, windows_of
from .observer import Observer

LEVELS = 1000


def respaced(respacing: str) -> list[int]:
    count = int(respacing.removeprefix("ddim"))
    stride = math.ceil(LEVELS / count) if respacing.startswith("ddim") else (LEVELS - 1) / max(count - 1, 1)
    return [round(place) for place in itertools.accumulate([stride] * (count - 1), initial=0)][::-1]


class GenmoSampler(Sampler):
    """The conditions and the texts' keys and values are made once, and both halves of guidance are one batch."""

    def __init__(self, recipe: Recipe, observer: Observer) -> None:
        recipe.for_inference()
        c = recipe.config
        self.recipe, self.observer, self.denoise = recipe, observer, self.guided
        self.denoiser = recipe.model.pipeline.denoiser3d.denoiser
        for block in self.denoiser.text_encoder_layers.values():
            block.cross_attn.to(recipe.dtype)
        linear = (1 - torch.linspace(1e-4, 0.02, LEVELS, dtype=torch.float64)).cumprod(0)
        self.signal = (cosine_signal_shares()[1:] if c.diffusion.noise_schedule == "cosine" else linear).tolist()
        self.timesteps = (
            [LEVELS - 1] if c.model.regression_only else respaced(c.sampling.gen_only_test_timestep_respacing)
        )

    def compile(self) -> None:
        if self.recipe.device.type == "cuda":
            self.denoise = torch.compile(self.guided, dynamic=False, mode="reduce-overhead")
        else:
            self.recipe.compile_regions()

    def conditions(self, batch: Tensors, guides: bool) -> Tensor:
        """With guidance, the batch's are followed by those without the sound."""
        c, model, masks = self.recipe.config, self.recipe.model, under(batch, "mask/")
        pixels, confidence = batch["kp2d"][..., :2], batch["kp2d"][..., 2]
        visible = (confidence > c.sampling.keypoint_threshold) & masks["has_2d_mask"][..., None]
        inputs = self.observer.describe(batch, batch["bbx_xys"], pixels, visible & masks["valid"][..., None])
        inputs |= {
            "has_f_cliffcam": visible.sum(-1) > 3,
            "has_f_cam_angvel": masks["has_cam_mask"],
            "has_f_imgseq": masks["has_img_mask"],
        }
        sounds = {f"has_encoded_{name}": masks[f"has_{name}_mask"] for name in ("music", "audio")}
        for name, key in (("f_imgseq", "f_imgseq"), ("encoded_music", "music_embed")):
            if name in c.model.in_attr:
                inputs[name] = batch[key]
        if "encoded_audio" in c.model.in_attr:
            inputs["encoded_audio"] = model.audio_encoder(batch["audio_array"][:, None]).mT
        silence = {name: torch.zeros_like(flag) for name, flag in sounds.items()}
        return torch.cat([model.embed(inputs | flags) for flags in (sounds, silence)[: 1 + guides]])

    def guided(
        self, x: Tensor, t: Tensor, cond: Tensor, length: Tensor, memories: dict[str, Memory], covers: Tensor | None
    ) -> Tensors:
        passes = len(cond) // len(x)
        with self.recipe.autocast():
            out = self.denoiser(x.repeat(passes, 1, 1), t, cond, length, memories, covers)
        results = {name: out[name].float() for name in ("pred_x", "pred_cam", "static_conf_logits")}
        if passes == 1:
            return results
        scale = self.recipe.config.sampling.guidance_param
        return {name: both[len(x) :].lerp(both[: len(x)], scale) for name, both in results.items()}

    def sample(self, batch: Tensors, draws: Draws, timesteps: list[int]) -> Tensors:
        c, (size, frames), texts = self.recipe.config, batch["kp2d"].shape[:2], under(batch, "multi_text_data/")
        text, covers = (texts["text_embed"], windows_of(texts, frames)) if texts else (batch.get("text_embed"), None)
        generates = text is not None or bool((batch["mask/has_music_mask"] | batch["mask/has_audio_mask"]).any())
        guides = generates and not c.model.regression_only and c.sampling.use_cfg_sampler_for_gen
        with self.recipe.autocast():
            cond, length, memories = self.conditions(batch, guides), batch["length"].repeat(1 + guides), {}
            if c.model.encode_text:
                if text is None:
                    text = cond.new_zeros(size, c.model.max_text_len, c.model.encoded_text_dim)
                memories = self.denoiser.memories(torch.cat([text, torch.zeros_like(text)]) if guides else text)

        def denoise(x: Tensor, t: int) -> Tensors:
            torch.compiler.cudagraph_mark_step_begin()
            return self.denoise(x, torch.full_like(length, t), cond, length, memories, covers)

        shape = (size, frames, CHANNELS)
        x = cond.new_zeros(shape) if c.model.regression_only else draws.normal("noise", *shape)
        for step, (t, following) in enumerate(itertools.pairwise(timesteps)):
            now, then = self.signal[t], self.signal[following]
            fresh = c.sampling.ddim_eta * math.sqrt((1 - then) / (1 - now) * (1 - now / then))
            kept = math.sqrt((1 - then - fresh**2) / (1 - now))
            x = torch.add(kept * x, denoise(x, t)["pred_x"], alpha=math.sqrt(then) - kept * math.sqrt(now))
            if fresh > 0:
                x.add_(draws.normal(f"step_noise/{step}", *shape), alpha=fresh)
        return denoise(x, timesteps[-1])

    @torch.no_grad()
    def warm_up(self, batch: Tensors, draws: Draws) -> None:
        for _ in range(3 if self.recipe.device.type == "cuda" else 1):  # until the graph is recorded
            self.sample(batch, draws, self.timesteps[:1])

    @torch.no_grad()
    def __call__(self, batch: Tensors, draws: Draws) -> Tensors:
        return self.sample(batch, draws, self.timesteps)
