"""DC-AE's first phase: the autoencoder, with L1 and LPIPS."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import group
from .recipe import Config, Draws, OneGraphSampler, Recipe, Sampler, Tensors

ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU, "mish": nn.Mish}


def conv(inputs: int, outputs: int, kernel: int = 3, **options: Any) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, **options)


def mean_to(x: Tensor, channels: int) -> Tensor:
    return x.movedim(1, -1).unflatten(-1, (channels, -1)).mean(-1).movedim(-1, 1)


def repeat_to(x: Tensor, channels: int) -> Tensor:
    return x.movedim(1, -1).repeat_interleave(channels // x.shape[1], -1).movedim(-1, 1)


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        normal = F.rms_norm(x.movedim(1, -1), self.weight.shape, self.weight.to(x.dtype), 1e-5)
        return (normal + self.bias.to(x.dtype)).movedim(-1, 1)


NORMS = {"rms_norm": RmsNorm, "batch_norm": nn.BatchNorm2d}


class ResBlock(nn.Module):
    def __init__(self, width: int, norm: str, activation: str) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(width, width), conv(width, width, bias=False)
        self.activation, self.norm = ACTIVATIONS[activation](), NORMS[norm](width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.norm(self.conv2(self.activation(self.conv1(x))))


class VitBlock(nn.Module):
    def __init__(self, width: int, norm: str, head: int, scales: list[int]) -> None:
        super().__init__()
        self.head, inner = head, width // head * head
        self.attn = group(
            **{f"to_{name}": nn.Linear(width, inner, bias=False) for name in "qkv"},
            to_qkv_multiscale=nn.ModuleList(
                group(
                    proj_in=conv(3 * inner, 3 * inner, kernel, groups=3 * inner, bias=False),
                    proj_out=conv(3 * inner, 3 * inner, 1, groups=3 * inner // head, bias=False),
                )
                for kernel in scales
            ),
            to_out=nn.Linear(inner * (1 + len(scales)), width, bias=False),
            norm_out=NORMS[norm](width),
        )
        self.conv_out = group(
            conv_inverted=conv(width, 8 * width, 1),
            conv_depth=conv(8 * width, 8 * width, groups=8 * width),
            conv_point=conv(4 * width, width, 1, bias=False),
            norm=RmsNorm(width),
        )

    def forward(self, x: Tensor) -> Tensor:
        attn, glu, pixels = self.attn, self.conv_out, x.movedim(1, -1)
        t = torch.cat([attn.to_q(pixels), attn.to_k(pixels), attn.to_v(pixels)], -1)
        scales = [s.proj_out(s.proj_in(t.movedim(-1, 1))).movedim(1, -1) for s in attn.to_qkv_multiscale]
        q, k, v = torch.cat([t, *scales], -1).flatten(1, 2).unflatten(-1, (-1, 3, self.head)).transpose(1, 2).unbind(3)
        mixed = (q.relu() @ (k.relu().mT @ F.pad(v, (0, 1), value=1))).float()
        mixed = (mixed[..., :-1] / (mixed[..., -1:] + 1e-15)).transpose(1, 2).reshape(*t.shape[:3], -1)
        x = x + attn.norm_out(attn.to_out(mixed).movedim(-1, 1))
        value, gate = glu.conv_depth(F.silu(glu.conv_inverted(x))).chunk(2, 1)
        return x + glu.norm(glu.conv_point(value * F.silu(gate)))


class Down(nn.Module):
    def __init__(self, c: Config, inputs: int, outputs: int, shortcut: bool = True) -> None:
        super().__init__()
        self.shuffles, self.shortcut = c.downsample_block_type == "pixel_unshuffle", shortcut
        self.conv = conv(inputs, outputs // 4) if self.shuffles else conv(inputs, outputs, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        y = F.pixel_unshuffle(self.conv(x), 2) if self.shuffles else self.conv(x)
        return y + mean_to(F.pixel_unshuffle(x, 2), y.shape[1]) if self.shortcut else y


class Up(nn.Module):
    def __init__(self, c: Config, inputs: int, outputs: int, shortcut: bool = True) -> None:
        super().__init__()
        self.shuffles, self.shortcut = c.upsample_block_type != "interpolate", shortcut
        self.conv = conv(inputs, 4 * outputs if self.shuffles else outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = F.pixel_shuffle(self.conv(x), 2) if self.shuffles else self.conv(F.interpolate(x, scale_factor=2))
        return y + F.pixel_shuffle(repeat_to(x, 4 * y.shape[1]), 2) if self.shortcut else y


def blocks_of(c: Config, side: str, level: int) -> list[nn.Module]:
    def setting(name: str, default: str = "") -> Any:
        value = getattr(c, f"{side}_{name}", default)
        return value if isinstance(value, str) else value[min(level, len(value) - 1)]

    def block() -> nn.Module:
        width, norm = setting("block_out_channels"), setting("norm_types", "rms_norm")
        if setting("block_types") == "ResBlock":
            return ResBlock(width, norm, setting("act_fns", "silu"))
        return VitBlock(width, norm, c.attention_head_dim, setting("qkv_multiscales"))

    return [block() for _ in range(setting("layers_per_block"))]


class Encoder(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        widths, depths = c.encoder_block_out_channels, c.encoder_layers_per_block
        self.conv_in = conv(c.in_channels, widths[0]) if depths[0] else Down(c, c.in_channels, widths[1], False)
        self.down_blocks = nn.Sequential(*(nn.Sequential(*blocks_of(c, "encoder", i)) for i in range(len(widths))))
        for i in range(len(widths) - 1):
            if depths[i]:
                self.down_blocks[i].append(Down(c, widths[i], widths[i + 1]))
        self.conv_out = conv(widths[-1], c.latent_channels)

    def forward(self, images: Tensor) -> Tensor:
        x = self.down_blocks(self.conv_in(images))
        return self.conv_out(x) + mean_to(x, self.conv_out.out_channels)


class Decoder(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        widths, depths = c.decoder_block_out_channels, c.decoder_layers_per_block
        self.conv_in = conv(c.latent_channels, widths[-1])
        self.up_blocks = nn.ModuleList(nn.Sequential(*blocks_of(c, "decoder", i)) for i in range(len(widths)))
        for i in range(len(widths) - 1):
            if depths[i]:
                self.up_blocks[i] = nn.Sequential(Up(c, widths[i + 1], widths[i]), *self.up_blocks[i])
        self.norm_out = RmsNorm(widths[0 if depths[0] else 1])
        self.conv_out = conv(widths[0], c.in_channels) if depths[0] else Up(c, widths[1], c.in_channels, False)

    def forward(self, latent: Tensor) -> Tensor:
        x = self.conv_in(latent) + repeat_to(latent, self.conv_in.out_channels)
        for level in reversed(self.up_blocks):
            x = level(x)
        return self.conv_out(self.norm_out(x).relu()).float()


class Lpips(nn.Module):
    """On VGG16, whose layers keep their numbers."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.shift = nn.Buffer(torch.tensor([-0.030, -0.088, -0.188])[:, None, None], persistent=False)
        self.scale = nn.Buffer(torch.tensor([0.458, 0.448, 0.450])[:, None, None], persistent=False)
        self.net, inputs, number = group(), 3, 0
        for i, (width, depth) in enumerate(zip(widths, (2, 2, 3, 3, 3), strict=True)):
            layers = [nn.MaxPool2d(2)] if i else []
            for _ in range(depth):
                layers += [conv(inputs, width), nn.ReLU(inplace=True)]
                inputs = width
            self.net[f"slice{i + 1}"] = nn.Sequential()
            for layer in layers:
                self.net[f"slice{i + 1}"].add_module(str(number), layer)
                number += 1
            self.add_module(f"lin{i}", group(model=group(**{"1": conv(width, 1, 1, bias=False)})))

    def taps(self, images: Tensor) -> list[Tensor]:
        x, taps = ((images - self.shift) / self.scale).to(self.shift.dtype), []
        for part in self.net.values():
            x = part(x)
            tap = x.movedim(1, -1).float()
            taps.append(tap / (torch.linalg.vector_norm(tap, dim=-1, keepdim=True) + 1e-10))
        return taps

    def forward(self, images: Tensor, reconstruction: Tensor) -> Tensor:
        return sum(
            (a - b).square().mean((0, 1, 2)) @ getattr(self, f"lin{i}").model["1"].weight.flatten().float()
            for i, (a, b) in enumerate(zip(self.taps(images), self.taps(reconstruction), strict=True))
        )


class DcaeRecipe(Recipe):
    regions = (ResBlock, VitBlock)

    def build(self) -> None:
        c = self.config
        self.model = group(encoder=Encoder(c.model), decoder=Decoder(c.model))
        if c.loss.perceptual_weight > 0:
            widths = c.lpips.chns if hasattr(c, "lpips") else [64, 128, 256, 512, 512]
            self.freeze("perceptual_loss", lambda: Lpips(widths), self.dtype)

    def random_batch(self, size: int) -> Tensors:
        data, channels = self.config.data, self.config.model.in_channels
        shape = (size, data.n_frames, data.resolution, data.resolution, channels)
        return {"video": torch.rand(shape, device=self.device).movedim(-1, 2)}

    def forward(self, batch: Tensors, draws: Draws) -> Tensors:
        images = (2 * batch["video"].flatten(0, 1) - 1).contiguous(memory_format=torch.channels_last)
        with self.autocast():
            latent = self.model.encoder(images)
            reconstruction = self.model.decoder(latent)
        terms = {"rec_loss": F.l1_loss(reconstruction, images)}
        for name, lpips in self.frozen.items():
            terms[name] = self.config.loss.perceptual_weight * lpips(images, reconstruction)
        return terms | {"loss": sum(terms.values()), "latent": latent, "reconstruction": reconstruction}

    def sampler(self, size: int) -> tuple[Sampler, Tensors]:
        return DcaeSampler(self), {"image": 2 * self.random_batch(size)["video"].flatten(0, 1) - 1}


class DcaeSampler(OneGraphSampler):
    def generate(self, batch: Tensors, draws: Draws) -> Tensors:
        with self.recipe.autocast():
            latent = self.recipe.model.encoder(batch["image"].contiguous(memory_format=torch.channels_last))
            return {"latent": latent, "reconstruction": self.recipe.model.decoder(latent)}
