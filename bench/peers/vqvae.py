"""VideoGPT's first stage."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import attend_along, group
from .recipe import Config, Draws, OneGraphSampler, Recipe, Sampler, Tensors


class Conv(nn.Module):
    """Pads so that the output is the input over the stride, with the larger half in front."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: Sequence[int] = (1, 1, 1), bias: bool = True):
        super().__init__()
        totals = [max(kernel - s, 0) for s in stride]
        self.conv = nn.Conv3d(inputs, outputs, kernel, tuple(stride), tuple(p // 2 for p in totals), bias=bias)
        self.extra = [amount for p in reversed(totals) for amount in (p % 2, 0)]

    def forward(self, x: Tensor) -> Tensor:
        x, conv = F.pad(x, self.extra) if any(self.extra) else x, self.conv
        if x.shape[2] > 1:
            return conv(x)
        # One frame meets only one slice of the filter.
        weight = conv.weight.movedim(1, -1)[:, conv.padding[0]].movedim(-1, 1)
        frame = x.movedim(1, -1).squeeze(1).movedim(-1, 1)
        y = F.conv2d(frame, weight, conv.bias, conv.stride[1:], conv.padding[1:])
        return y.movedim(1, -1).unsqueeze(1).movedim(-1, 1)


class TransposedConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: Sequence[int]) -> None:
        super().__init__()
        self.convt = nn.ConvTranspose3d(inputs, outputs, 4, tuple(stride), padding=1)

    def forward(self, x: Tensor) -> Tensor:
        t, h, w = (size * s for size, s in zip(x.shape[2:], self.convt.stride, strict=True))
        return self.convt(x)[..., :t, :h, :w]


class Positions(nn.Module):
    """A table for each axis, whose rows are joined: [*shape, width]."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()
        self.emb = group(**{f"d_{i}": nn.Embedding(size, width // len(shape)) for i, size in enumerate(shape)})
        for table in self.emb.values():
            nn.init.normal_(table.weight, std=0.01)

    def forward(self) -> Tensor:
        tables = [table.weight for table in self.emb.values()]
        views = [t.view(len(t), *[1] * (len(tables) - 1 - i), -1) for i, t in enumerate(tables)]
        return torch.cat(torch.broadcast_tensors(*views), -1)


class AxialAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.axial_attentions = nn.ModuleList(
            group(
                fn=group(
                    to_q=nn.Linear(width, width, bias=False),
                    to_kv=nn.Linear(width, 2 * width, bias=False),
                    to_out=nn.Linear(width, width),
                )
            )
            for _ in range(3)
        )

    def forward(self, x: Tensor) -> Tensor:
        def along(axis: int) -> Tensor:
            fn = self.axial_attentions[axis - 1].fn
            k, v = (F.linear(x, weight) for weight in fn.to_kv.weight.chunk(2))
            return fn.to_out(attend_along(axis, fn.to_q(x), k, v, self.heads))

        return along(1) + along(2) + along(3)


class ResidualBlock(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        width, inner = c.num_hiddens, c.num_residual_hiddens
        layers = {
            "0": nn.BatchNorm3d(width),
            "2": Conv(width, inner, 3, bias=False),
            "3": nn.BatchNorm3d(inner),
            "5": Conv(inner, width, 1, bias=False),
        }
        if c.use_attn:
            layers |= {"6": nn.BatchNorm3d(width), "11": AxialAttention(width, c.attn_n_heads)}
        self.block = group(**layers)

    def forward(self, x: Tensor, positions: Tensor | None) -> Tensor:
        layers = self.block
        y = layers["2"](layers["0"](x).relu_())
        y = layers["5"](layers["3"](y).relu_())
        if positions is not None:
            y = layers["11"](layers["6"](y).relu_().movedim(1, -1) + positions).movedim(-1, 1)
        return x + y


class ResidualStack(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ResidualBlock(c) for _ in range(c.num_residual_layers))
        self.bn = nn.BatchNorm3d(c.num_hiddens)

    def forward(self, x: Tensor, positions: Positions | None) -> Tensor:
        table = None if positions is None else positions().to(x.dtype)
        for block in self.blocks:
            x = block(x, table)
        return self.bn(x).relu_()


class Codebook(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.decay, self.needs_init = c.decay, True
        self.embeddings = nn.Buffer(torch.randn(c.n_codebooks, c.codes_per_book, c.embedding_dim))
        self.z_avg = nn.Buffer(self.embeddings.clone())
        self.N = nn.Buffer(torch.zeros(c.n_codebooks, c.codes_per_book))

    def nearest(self, z: Tensor) -> Tensor:
        """From [..., books, width] to [..., books]."""
        rows, e = z.detach().flatten(0, -3).transpose(0, 1), self.embeddings
        distances = torch.baddbmm(e.square().sum(-1)[:, None], rows, e.mT, alpha=-2)
        return distances.min(-1).indices.T.reshape(z.shape[:-1])

    def flat(self, codes: Tensor) -> Tensor:
        books, size = self.N.shape
        return codes + size * torch.arange(books, device=codes.device)

    def vectors(self, codes: Tensor) -> Tensor:
        return F.embedding(self.flat(codes), self.embeddings.flatten(0, 1))

    def counts(self, codes: Tensor) -> Tensor:
        index = self.flat(codes).flatten()
        return self.N.new_zeros(self.N.numel()).index_add_(0, index, self.N.new_ones(len(index))).view_as(self.N)

    def candidates(self, z: Tensor, draws: Draws, name: str) -> Tensor:
        books, size, width = self.embeddings.shape
        rows = z.flatten(0, -3).transpose(0, 1)
        if rows.shape[1] < size:
            rows = rows.repeat(1, math.ceil(size / rows.shape[1]), 1)
            rows = rows + draws.normal(f"{name}_noise", *rows.shape) * 0.01 / math.sqrt(width)
        return rows.take_along_dim(draws.distinct(f"{name}_rows", rows.shape[1], books, size)[..., None], 1)

    @torch.no_grad()
    def forward(self, z: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """The codes, their vectors, and how often each was chosen."""
        if self.training and self.needs_init:
            self.z_avg.copy_(self.embeddings.copy_(self.candidates(z, draws, "init")))
            self.N.fill_(1)
            self.needs_init = False
        codes = self.nearest(z)
        vectors, counts = self.vectors(codes), self.counts(codes)
        if self.training:
            self.N.mul_(self.decay).add_(counts, alpha=1 - self.decay)
            sums = self.z_avg.mul_(self.decay).flatten(0, 1)
            sums.index_add_(0, self.flat(codes).flatten(), z.flatten(0, -2), alpha=1 - self.decay)
            total = self.N.sum(1, keepdim=True)
            smoothed = (self.N + 1e-7) / (total + self.N.shape[1] * 1e-7) * total
            fresh = self.candidates(z, draws, "restart")
            self.embeddings.copy_(torch.where(self.N[..., None] < 1, fresh, self.z_avg / smoothed[..., None]))
        return codes, vectors, counts


class Vqvae(nn.Module):
    def __init__(self, c: Config, clip: Sequence[int]) -> None:
        super().__init__()
        self.grid = (*(size // s for size, s in zip(clip, c.downsample, strict=True)), c.n_codebooks)
        self.commitment_cost = c.commitment_cost
        width, latent = c.num_hiddens, c.n_codebooks * c.embedding_dim
        strides = [[2 if s > 2**i else 1 for s in c.downsample] for i in range(int(math.log2(max(c.downsample))))]
        self.pos_embd = Positions(self.grid[:3], width) if c.use_attn else None
        self.encoder = group(
            ds_convs=nn.ModuleList(Conv(width if i else 3, width, 4, s) for i, s in enumerate(strides)),
            conv_last=Conv(width, width, 3),
            res_stack=ResidualStack(c),
        )
        self.pre_vq_conv1 = Conv(width, latent, 1)
        self.codebook = Codebook(c)
        self.decoder = group(
            conv1=Conv(latent, width, 3),
            res_stack=ResidualStack(c),
            us_convts=nn.ModuleList(
                TransposedConv(width, width if i < len(strides) else 3, s) for i, s in enumerate(strides, 1)
            ),
        )

    def latents(self, video: Tensor) -> Tensor:
        """[batch, t, h, w, books, width]"""
        x = video.contiguous(memory_format=torch.channels_last_3d)
        for conv in self.encoder.ds_convs:
            x = conv(x).relu_()
        x = self.encoder.res_stack(self.encoder.conv_last(x), self.pos_embd)
        return self.pre_vq_conv1(x).movedim(1, -1).unflatten(-1, (self.grid[3], -1))

    def encode(self, video: Tensor) -> Tensor:
        return self.codebook.nearest(self.latents(video.to(self.codebook.embeddings.dtype)))

    def decode(self, vectors: Tensor) -> Tensor:
        x = self.decoder.res_stack(self.decoder.conv1(vectors.flatten(-2).movedim(-1, 1)), self.pos_embd)
        for i, conv in enumerate(self.decoder.us_convts):
            x = conv(x.relu() if i else x)
        return x.float()

    def forward(self, video: Tensor, draws: Draws) -> Tensors:
        z = self.latents(video).float()
        codes, vectors, counts = self.codebook(z.detach(), draws)
        reconstruction = self.decode(z + (vectors - z).detach())
        recon = F.mse_loss(reconstruction, video) / 0.06
        commitment = self.commitment_cost * F.mse_loss(z, vectors)
        shares = counts / counts.sum(1, keepdim=True)
        return {
            "loss": recon + commitment,
            "recon": recon,
            "commitment": commitment,
            "perplexity": torch.exp(-(shares * torch.log(shares + 1e-10)).sum(1)).mean(),
            "encodings": codes,
            "reconstruction": reconstruction,
        }


class VideoRecipe(Recipe):
    def clip(self) -> Sequence[int]:
        data = self.config.data
        return getattr(data, "input_shape", None) or (data.n_frames, data.resolution, data.resolution)

    def random_batch(self, size: int) -> Tensors:
        return {"video": (torch.rand(size, *self.clip(), 3, device=self.device) - 0.5).movedim(-1, 1)}


class VqvaeRecipe(VideoRecipe):
    regions = (ResidualBlock,)

    def build(self) -> None:
        self.model = Vqvae(self.config.model, self.clip())

    def forward(self, batch: Tensors, draws: Draws) -> Tensors:
        with self.autocast():
            results: Tensors = self.model(batch["video"], draws)
        return results

    def sampler(self, size: int) -> tuple[Sampler, Tensors]:
        return VqvaeSampler(self), self.random_batch(size)


class VqvaeSampler(OneGraphSampler):
    def generate(self, batch: Tensors, draws: Draws) -> Tensors:
        model = self.recipe.model
        with self.recipe.autocast():
            codes = model.encode(batch["video"])
            return {"encodings": codes, "reconstruction": model.decode(model.codebook.vectors(codes))}
