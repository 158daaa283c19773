"""Stable Video Diffusion's VAE encoder, and its UNet as far as the features. Activations stay channels-last."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import attend, attend_along, frequencies, group
from ..recipe import Config

FRAMES = 16


def sinus(values: Tensor, width: int) -> Tensor:
    angles = values[..., None] * frequencies(width // 2, values.device)
    return torch.cat([angles.cos(), angles.sin()], -1)


def tokens(x: Tensor) -> Tensor:
    return x.movedim(1, -1).flatten(1, 2)


def as_image(rows: Tensor, like: Tensor) -> Tensor:
    return rows.reshape(len(like), *like.shape[2:], -1).movedim(-1, 1)


def resampler(width: int, stride: int, padding: int) -> nn.Module:
    return nn.ModuleList([group(conv=nn.Conv2d(width, width, 3, stride, padding))])


class Mlp(nn.Sequential):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.linear_1, self.act, self.linear_2 = nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs)


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int, groups: int, eps: float, embedding: int = 0, over_frames: bool = False):
        super().__init__()

        def conv(channels: int) -> nn.Module:
            if over_frames:
                return nn.Conv3d(channels, width, (3, 1, 1), padding=(1, 0, 0))
            return nn.Conv2d(channels, width, 3, padding=1)

        self.norm1, self.conv1 = nn.GroupNorm(groups, inputs, eps), conv(inputs)
        self.norm2, self.conv2 = nn.GroupNorm(groups, width, eps), conv(width)
        self.time_emb_proj = nn.Linear(embedding, width) if embedding else None
        self.conv_shortcut = nn.Conv2d(inputs, width, 1) if inputs != width else nn.Identity()

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        h = self.conv1(F.silu(self.norm1(x), inplace=True))
        if self.time_emb_proj is not None:
            h += self.time_emb_proj(embedding).view(-1, *[1] * (x.dim() - 2))
        return self.conv2(F.silu(self.norm2(h), inplace=True)).add_(self.conv_shortcut(x))


class VaeResidual(Residual):
    """Named apart, since it is compiled on its own, and the UNet's as parts of larger blocks."""


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, source: int = 0, bias: bool = False) -> None:
        super().__init__()
        self.heads, self.to_q = heads, nn.Linear(width, width, bias)
        self.to_k, self.to_v = nn.Linear(source or width, width, bias), nn.Linear(source or width, width, bias)
        self.to_out = nn.Sequential(nn.Linear(width, width))

    def along(self, axis: int, x: Tensor) -> Tensor:
        return self.to_out(attend_along(axis, self.to_q(x), self.to_k(x), self.to_v(x), self.heads))

    def across(self, x: Tensor, context: Tensor) -> Tensor:
        """All of a clip's pixels read one projection of its context."""
        mixed = attend(self.to_q(x).flatten(1, 2), self.to_k(context), self.to_v(context), self.heads)
        return self.to_out(mixed).view_as(x)


class VaeEncoder(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        widths, groups, self.latent = c.block_out_channels, c.norm_num_groups, c.latent_channels
        levels, top = nn.ModuleList(), widths[-1]
        for i, width in enumerate(widths):
            inputs = [widths[max(i - 1, 0)]] + [width] * (c.layers_per_block - 1)
            levels.append(group(resnets=nn.Sequential(*(VaeResidual(n, width, groups, 1e-6) for n in inputs))))
            if i < len(widths) - 1:
                levels[i]["downsamplers"] = resampler(width, 2, 0)
        attention = Attention(top, 1, bias=True)
        attention.group_norm = nn.GroupNorm(groups, top, 1e-6)
        self.encoder = group(
            conv_in=nn.Conv2d(3, widths[0], 3, padding=1),
            down_blocks=levels,
            mid_block=group(
                resnets=nn.ModuleList(VaeResidual(top, top, groups, 1e-6) for _ in range(2)),
                attentions=nn.ModuleList([attention]),
            ),
            conv_norm_out=nn.GroupNorm(groups, top, 1e-6),
            conv_out=nn.Conv2d(top, 2 * self.latent, 3, padding=1),
        )
        self.quant_conv = nn.Conv2d(2 * self.latent, 2 * self.latent, 1)

    def forward(self, images: Tensor) -> Tensor:
        encoder, middle = self.encoder, self.encoder.mid_block
        x = encoder.conv_in(images.to(self.quant_conv.weight.dtype, memory_format=torch.channels_last))
        for level in encoder.down_blocks:
            x = level.resnets(x)
            if "downsamplers" in level:
                x = level.downsamplers[0].conv(F.pad(x, (0, 1, 0, 1)))
        x, attention = middle.resnets[0](x), middle.attentions[0]
        x = middle.resnets[1](x + as_image(attention.along(1, tokens(attention.group_norm(x))), x))
        return self.quant_conv(encoder.conv_out(F.silu(encoder.conv_norm_out(x))))[:, : self.latent]


class Mixer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix_factor = nn.Parameter(torch.zeros(1))

    def forward(self, spatial: Tensor, temporal: Tensor) -> Tensor:
        return temporal.lerp_(spatial, self.mix_factor.sigmoid())


class VideoResidual(nn.Module):
    def __init__(self, c: Config, inputs: int, width: int, eps: float) -> None:
        super().__init__()
        common = c.norm_num_groups, eps, 4 * c.block_out_channels[0]
        self.spatial_res_block = Residual(inputs, width, *common)
        self.temporal_res_block = Residual(width, width, *common, over_frames=True)
        self.time_mixer = Mixer()

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        clips = self.spatial_res_block(x, embedding).unflatten(0, (-1, FRAMES)).transpose(1, 2)
        return self.time_mixer(clips, self.temporal_res_block(clips, embedding)).transpose(1, 2).flatten(0, 1)


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = group(**{"0": group(proj=nn.Linear(width, 8 * width)), "2": nn.Linear(4 * width, width)})

    def forward(self, x: Tensor) -> Tensor:
        proj = self.net["0"].proj  # in halves, so that the passes over each are contiguous
        value, gate = (F.linear(x, *half) for half in zip(proj.weight.chunk(2), proj.bias.chunk(2), strict=True))
        return self.net["2"](value.mul_(F.gelu(gate)))


class TransformerBlock(nn.Module):
    """Along one axis of [clips, frames, pixels, width]."""

    def __init__(self, width: int, heads: int, context: int, axis: int) -> None:
        super().__init__()
        self.axis = axis
        if axis == 1:
            self.norm_in, self.ff_in = nn.LayerNorm(width), FeedForward(width)
        self.norm1, self.attn1 = nn.LayerNorm(width), Attention(width, heads)
        self.norm2, self.attn2 = nn.LayerNorm(width), Attention(width, heads, context)
        self.norm3, self.ff = nn.LayerNorm(width), FeedForward(width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        if self.axis == 1:
            x = self.ff_in(self.norm_in(x)).add_(x)
        x = self.attn1.along(self.axis, self.norm1(x)).add_(x)
        x = self.attn2.across(self.norm2(x), context).add_(x)
        return self.ff(self.norm3(x)).add_(x)


class VideoTransformer(nn.Module):
    def __init__(self, c: Config, level: int) -> None:
        super().__init__()
        width, heads = c.block_out_channels[level], c.num_attention_heads[level]
        self.norm, self.proj_in = nn.GroupNorm(c.norm_num_groups, width, 1e-6), nn.Linear(width, width)
        self.transformer_blocks = nn.ModuleList([TransformerBlock(width, heads, c.cross_attention_dim, axis=2)])
        self.time_pos_embed = Mlp(width, 4 * width, width)
        self.temporal_transformer_blocks = nn.ModuleList(
            [TransformerBlock(width, heads, c.cross_attention_dim, axis=1)]
        )
        self.time_mixer, self.proj_out = Mixer(), nn.Linear(width, width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        h = self.transformer_blocks[0](self.proj_in(tokens(self.norm(x))).unflatten(0, (-1, FRAMES)), context)
        times = self.time_pos_embed(sinus(torch.arange(FRAMES, device=x.device), x.shape[1]).to(x.dtype))
        m = self.temporal_transformer_blocks[0](h + times[:, None], context)
        return as_image(self.proj_out(self.time_mixer(h, m)), x).add_(x)


class Stage(nn.Module):
    def __init__(self, c: Config, level: int, inputs: list[int], eps: float, attentions: int) -> None:
        super().__init__()
        self.resnets = nn.ModuleList(VideoResidual(c, n, c.block_out_channels[level], eps) for n in inputs)
        self.attentions = nn.ModuleList(VideoTransformer(c, level) for _ in range(attentions))

    def forward(self, i: int, x: Tensor, embedding: Tensor, context: Tensor) -> Tensor:
        x = self.resnets[i](x, embedding)
        return self.attentions[i](x, context) if i < len(self.attentions) else x


class VideoUnet(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        c, self.all_layers = config.unet, config.model.use_all_layer
        widths, depth = c.block_out_channels, c.layers_per_block
        self.time = nn.Buffer(
            sinus(torch.tensor(math.log(config.scheduler.sigma_max) / 4).float(), widths[0]), persistent=False
        )
        self.ids = nn.Buffer(sinus(torch.tensor([4, 127, 0]), c.addition_time_embed_dim).flatten(), persistent=False)
        self.time_embedding, self.add_embedding = (
            Mlp(len(x), 4 * widths[0], 4 * widths[0]) for x in (self.time, self.ids)
        )
        self.conv_in = nn.Conv2d(8, widths[0], 3, padding=1)
        self.down_blocks, self.up_blocks, skips = nn.ModuleList(), nn.ModuleList(), [widths[0]]
        for level, width in enumerate(widths):
            inputs, lowest = [skips[-1]] + [width] * (depth - 1), level == 3
            self.down_blocks.append(Stage(c, level, inputs, 1e-5 if lowest else 1e-6, 0 if lowest else depth))
            self.down_blocks[level].downsamplers = nn.ModuleList() if lowest else resampler(width, 2, 1)
            skips += [width] * (depth + (not lowest))
        self.mid_block = Stage(c, 3, [widths[3]] * 2, 1e-5, 1)
        for level in range(3, 2 - config.model.extract_layer_idx, -1):
            inputs = [n + skips.pop() for n in [widths[min(level + 1, 3)]] + [widths[level]] * depth]
            self.up_blocks.append(Stage(c, level, inputs, 1e-6, 0 if level == 3 else depth + 1))
            self.up_blocks[-1].upsamplers = resampler(widths[level], 1, 1)
        given = [stage.upsamplers[0].conv.out_channels for stage in self.up_blocks]
        self.channels = sum(given) if self.all_layers else given[-1]

    def forward(self, latent: Tensor, noise: Tensor, context: Tensor) -> Tensor:
        """[clips, frames, channels, h, w]"""
        dtype = self.conv_in.weight.dtype
        embedding = F.silu(self.time_embedding(self.time.to(dtype)) + self.add_embedding(self.ids.to(dtype)))
        given = embedding, context.to(dtype)
        x = torch.cat([noise, latent[:, None].expand_as(noise)], 2).flatten(0, 1)
        skips = [self.conv_in(x.to(dtype, memory_format=torch.channels_last))]
        for stage in self.down_blocks:
            for i in range(len(stage.resnets)):
                skips.append(stage(i, skips[-1], *given))
            for sampler in stage.downsamplers:
                skips.append(sampler.conv(skips[-1]))
        x = self.mid_block(1, self.mid_block(0, skips[-1], *given), *given)
        features: list[Tensor] = []
        for stage in self.up_blocks:
            for i in range(len(stage.resnets)):
                x = stage(i, torch.cat([x, skips.pop()], 1), *given)
            x = stage.upsamplers[0].conv(F.interpolate(x, scale_factor=2))
            features = [F.interpolate(earlier, scale_factor=2) for earlier in features if self.all_layers] + [x]
        return torch.cat(features, 1).unflatten(0, (-1, FRAMES))
