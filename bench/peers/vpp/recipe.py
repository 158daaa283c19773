"""The training step, from pixels and an embedded instruction to the loss, and the plan that a robot waits for."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers import group
from ..recipe import Config, Draws, OneGraphSampler, Recipe, Sampler, Tensors
from .planner import ActionTransformer, FormerLayer, VideoFormer
from .video_model import FRAMES, VaeEncoder, VaeResidual, VideoResidual, VideoTransformer, VideoUnet


def noise_levels(c: Config, u: Tensor) -> Tensor:
    ends = u.new_tensor([c.sigma_min, c.sigma_max], dtype=torch.float64)
    if c.sigma_sample_density_type == "loguniform":
        return torch.lerp(*ends.log(), u.double()).exp().float()
    if c.sigma_sample_density_type == "loglogistic":
        p = torch.lerp(*torch.sigmoid(2 * torch.log(ends / c.sigma_data)), u.double())
        return (c.sigma_data * torch.sqrt(p / (1 - p))).float()
    raise ValueError(f"expected the density loglogistic or loguniform, got {c.sigma_sample_density_type}")


class VppRecipe(Recipe):
    regions = (VaeResidual, VideoResidual, VideoTransformer, FormerLayer)

    def build(self) -> None:
        c = self.config
        if hasattr(c, "unet"):
            self.vae = self.freeze("vae", lambda: VaeEncoder(c.vae), self.dtype)
            self.unet = self.freeze("unet", lambda: VideoUnet(c), self.dtype)
        self.model = group(
            Video_Former=VideoFormer(c.model, c.model.condition_dim or self.unet.channels),
            model=group(inner_model=ActionTransformer(c.model, c.model.goal_dim or c.language_goal.embed_dim)),
        )

    def random_batch(self, size: int) -> Tensors:
        c, side = self.config, self.config.transforms.size
        batch = {
            "rgb_static": 2 * torch.rand(size, 1, 3, side, side) - 1,
            "rgb_gripper": 2 * torch.rand(size, 1, 3, side, side) - 1,
            "context": torch.randn(size, c.model.max_length, c.unet.cross_attention_dim),
            "goal": torch.randn(size, 1, c.language_goal.embed_dim),
            "actions": 2 * torch.rand(size, c.model.action_seq_len, c.model.action_dim) - 1,
        }
        return {name: tensor.to(self.device) for name, tensor in batch.items()}

    @torch.no_grad()
    def foresee(self, batch: Tensors, draws: Draws) -> Tensor:
        latent = self.vae(torch.cat([batch["rgb_static"], batch["rgb_gripper"]])[:, 0])
        side = self.config.unet.sample_size // 3
        noise = draws.normal("latent_noise", len(latent), FRAMES, latent.shape[1], side, side)
        return self.unet(latent, noise, batch["context"].repeat(2, 1, 1))

    def state(self, batch: Tensors, draws: Draws) -> Tensor:
        features = batch["features"] if "features" in batch else self.foresee(batch, draws)
        features = torch.cat(features.flatten(3).mT.chunk(2), 2)  # both cameras' pixels, for each frame
        with self.autocast():
            return self.model.Video_Former(features)

    def forward(self, batch: Tensors, draws: Draws) -> Tensors:
        state = self.state(batch, draws)
        actions, data = batch["actions"], self.config.loss.sigma_data
        sigma = noise_levels(self.config.loss, draws.uniform("sigma_u", len(actions)))[:, None, None]
        noisy, total = actions + sigma * draws.normal("noise", *actions.shape), (sigma**2 + data**2).sqrt()
        with self.autocast():
            prediction = self.model.model.inner_model(state, batch["goal"], noisy / total, sigma)
        target = (actions - (data / total) ** 2 * noisy) * total / (sigma * data)
        return {"loss": F.mse_loss(prediction, target), "sigma": sigma.flatten(), "prediction": prediction}

    def sampler(self, size: int) -> tuple[Sampler, Tensors]:
        return VppSampler(self, self.config.sampling.rollout_sigma_min), self.random_batch(size)


class VppSampler(OneGraphSampler):
    """The memory's keys and values are made once a plan, and the noise levels' modulations once for all plans."""

    recipe: VppRecipe

    def __init__(self, recipe: VppRecipe, sigma_min: float) -> None:
        super().__init__(recipe)
        c, self.network = recipe.config.sampling, recipe.model.model.inner_model
        if c.sampler_type not in ("ddim", "euler") or c.noise_scheduler != "exponential":
            raise ValueError(f"expected ddim or euler, and exponential, got {c.sampler_type} and {c.noise_scheduler}")
        sigmas = torch.linspace(
            math.log(c.sigma_max), math.log(sigma_min), c.num_sampling_steps, dtype=torch.float64
        ).exp()
        self.sigmas, self.denoise = [*sigmas.tolist(), 0.0], self.network.denoise
        with torch.no_grad(), recipe.autocast():
            self.modulations = [
                self.network.modulations(s) for s in sigmas.float().to(recipe.device)[:, None, None, None]
            ]

    def compile(self) -> None:
        if self.recipe.device.type == "cuda":
            super().compile()
        else:
            self.recipe.compile_regions()
            self.denoise = torch.compile(self.network.denoise, dynamic=False)

    def generate(self, batch: Tensors, draws: Draws) -> Tensors:
        c, state = self.recipe.config, self.recipe.state(batch, draws)
        x = self.sigmas[0] * draws.normal("x", len(state), c.model.action_seq_len, c.model.action_dim)
        data = c.loss.sigma_data
        with self.recipe.autocast():
            memories = self.network.memories(state, batch["goal"])
            for now, then, modulations in zip(self.sigmas, self.sigmas[1:], self.modulations, strict=False):
                total = (now**2 + data**2) ** 0.5
                clean = (data / total) ** 2 * x + now * data / total * self.denoise(x / total, modulations, memories)
                x = clean.lerp(x, then / now)
        return {"actions": x}
