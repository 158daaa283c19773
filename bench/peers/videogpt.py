"""VideoGPT's second stage, and its sampler."""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from .layers import Dropout, SigmoidGelu, attend, group, join_heads, rounded, split_heads
from .recipe import Config, Draws, Sampler, Tensors
from .vqvae import Conv, Positions, ResidualBlock, VideoRecipe, Vqvae

FLEX_TILE = 32  # the published mask is 3.3% full in these, and 8.6% in FlexAttention's own, of 128
FLEX_TILES = {f"BLOCK_{side}{step}": FLEX_TILE for side in "MN" for step in ("", 1, 2)}
fused_flex_attention = torch.compile(flex_attention, dynamic=False)


class ChannelNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = group(norm=nn.LayerNorm(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.norm.norm(x.movedim(1, -1)).movedim(-1, 1)


class FrameBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: Sequence[int] | None = None) -> None:
        super().__init__()
        self.stride = stride or (1, 1, 1)
        self.conv1, self.bnr1 = Conv(inputs, width, 3, self.stride, bias=False), ChannelNorm(width)
        self.conv2, self.bnr2 = Conv(width, width, 3, bias=False), ChannelNorm(width)
        self.proj_conv = Conv(inputs, width, 1, bias=False) if stride else nn.Identity()
        self.proj_bnr = ChannelNorm(width) if stride else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.bnr2(self.conv2(self.bnr1(self.conv1(x)).relu())).relu()
        # With AVX2, PyTorch 2.16 gets the filter's gradient of a narrow, strided 1x1 convolution wrong, so we slice.
        t, h, w = self.stride
        return (y + self.proj_bnr(self.proj_conv(x[..., ::t, ::h, ::w]))).relu_()


def frame_encoder(c: Config, clip: Sequence[int]) -> nn.Module:
    """The ResNet over the given frames."""
    left = [size // kept for size, kept in zip((c.n_cond_frames, *clip[1:]), c.resnet_output_shape, strict=True)]

    def take_stride() -> list[int]:
        stride = [2 if factor > 1 else 1 for factor in left]
        left[:] = [factor // 2 for factor in left]
        return stride

    width = int(64 * c.width_multiplier)
    if clip[2] < 128:
        stem = [Conv(3, width, 3, bias=False), ChannelNorm(width), nn.ReLU()]
    else:
        stem = [Conv(3, width, 7, take_stride(), False), ChannelNorm(width), nn.ReLU(), nn.MaxPool3d(3, (1, 2, 2), 1)]
        left[1:] = [factor // 2 for factor in left[1:]]
    network = nn.Sequential()
    network.stem = nn.Sequential(*stem)
    widths = [width, width, 2 * width, 4 * width, c.resnet_dim]
    for i, depth in enumerate({18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}[c.resnet_depth], 1):
        stage = nn.Sequential()
        stage.start_block = FrameBlock(widths[i - 1], widths[i], take_stride() if i > 1 else (1, 1, 1))
        stage.blocks = nn.Sequential(*(FrameBlock(widths[i], widths[i]) for _ in range(depth - 1)))
        network.add_module(f"group{i}", stage)
    return network


class Mask(nn.Module):
    """Which blocks of tokens each block sees, with itself last. Full attention is one block."""

    def __init__(self, c: Config, shape: Sequence[int]) -> None:
        super().__init__()
        self.block, self.seen = math.prod(shape), [[0]]
        if c.attn_type == "sparse":
            outer, inner = list(shape), 1
            while inner <= c.block:
                inner *= outer.pop()
            places = list(itertools.product(*map(range, [*outer, inner // c.block])))

            def sees(i: int, j: int) -> bool:
                differs = [a != b for a, b in zip(places[i], places[j], strict=True)]
                return bool(i - j <= c.num_local_blocks or (sum(differs) == 1 and not differs[-1]))

            self.block, self.seen = c.block, [[j for j in range(i + 1) if sees(i, j)] for i in range(len(places))]
        self.runs = [(len(list(rows)), count) for count, rows in itertools.groupby(self.seen, len)]
        self.index = nn.Buffer(torch.tensor([j for row in self.seen for j in row]), persistent=False)
        self.tiles: BlockMask | None = None

    def use_flex_attention(self, heads: int, size: int, dtype: torch.dtype) -> None:
        """If the blocks are whole tiles. It must agree with the gathers, which the reference cases check."""
        if len(self.seen) == 1 or self.block % FLEX_TILE != 0 or size < 16:
            return
        device, length = self.index.device, len(self.seen) * self.block
        allowed = torch.zeros(len(self.seen), len(self.seen), dtype=torch.bool)
        for row, seen in zip(allowed, self.seen, strict=True):
            row[seen] = True
        allowed = allowed.to(device)

        def sees(_batch: Tensor, _head: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return allowed[i // self.block, j // self.block] & (j <= i)

        q, k, v = torch.randn(3, 1, length, heads * size, device=device, dtype=dtype)
        gathered = self(q, k, v, heads, 0)
        self.tiles = create_block_mask(sees, None, None, length, length, device, BLOCK_SIZE=FLEX_TILE)
        torch.testing.assert_close(self(q, k, v, heads, 0), gathered, rtol=2**-6, atol=2**-6)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, heads: int, dropout: float) -> Tensor:
        """Gathers the blocks that are seen, and attends once for each run of blocks that see equally many."""
        if len(self.seen) == 1:
            return attend(q, k, v, heads, causal=True, dropout=dropout)
        if self.tiles is not None:
            q, k, v = (split_heads(x, heads) for x in (q, k, v))
            return join_heads(fused_flex_attention(q, k, v, block_mask=self.tiles, kernel_options=FLEX_TILES))
        batch, _, width = q.shape
        sizes = [rows * count for rows, count in self.runs]
        starts = len(self.seen) * torch.arange(batch, device=q.device)[:, None]
        index = torch.cat([(starts + part).flatten() for part in self.index.split(sizes)])
        keys, values = (
            x.reshape(-1, self.block * width).index_select(0, index).split([batch * size for size in sizes])
            for x in (k, v)
        )
        queries = q.split([rows * self.block for rows, _ in self.runs], 1)
        results = []
        for (_, count), *parts in zip(self.runs, queries, keys, values, strict=True):
            length = count * self.block
            causal = q.new_ones(self.block, length, dtype=torch.bool).tril(length - self.block)
            q_run, k_run, v_run = (
                x.reshape(-1, n, width) for x, n in zip(parts, (self.block, length, length), strict=True)
            )
            results.append(attend(q_run, k_run, v_run, heads, mask=causal).reshape(batch, -1, width))
        return torch.cat(results, 1)


class Norm(nn.Module):
    """Layer norm with its epsilon outside the root."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        if classes:
            self.w, self.wb = nn.Linear(classes, width, bias=False), nn.Linear(classes, width, bias=False)
        else:
            self.g, self.b = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, label: Tensor | None) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        if label is None:
            return rounded(F.layer_norm(x, x.shape[-1:], self.g, self.b, 0).addcmul(centred, self.g, value=1e-5))
        normal = F.layer_norm(x, x.shape[-1:], eps=0) + 1e-5 * centred
        return rounded(normal * (1 + self.w(label)[:, None]) + self.wb(label)[:, None])


class Layer(nn.Module):
    def __init__(self, c: Config, frame_width: int, classes: int) -> None:
        super().__init__()
        width, inner = c.out_features, c.n_head * c.proj_dim
        self.heads, self.attn_dropout, self.dropout = c.n_head, c.attn_dropout, Dropout(c.dropout)

        def attention(source: int) -> nn.Module:
            maps = group(
                w_qs=nn.Linear(width, inner, bias=False),
                w_ks=nn.Linear(source, inner, bias=False),
                w_vs=nn.Linear(source, inner, bias=False),
                fc=nn.Linear(inner, width, bias=False),
            )
            return group(norm=Norm(width, classes), module=group(attn=maps))

        self.attn = attention(width)
        self.enc_attn = attention(frame_width) if frame_width else None
        mlp = nn.Sequential(nn.Linear(width, c.ff_mult * width), SigmoidGelu(), nn.Linear(c.ff_mult * width, width))
        self.fc_block = group(norm=Norm(width, classes), module=mlp)

    def memory(self, frames: Tensor | None) -> list[Tensor]:
        """The keys and values of the given frames."""
        if self.enc_attn is None:
            return []
        return [self.enc_attn.module.attn.w_ks(frames), self.enc_attn.module.attn.w_vs(frames)]

    def after_self_attention(self, x: Tensor, mixed: Tensor, memory: Sequence[Tensor], label: Tensor | None) -> Tensor:
        x = x + self.dropout(self.attn.module.attn.fc(mixed))
        if self.enc_attn is not None:
            maps, dropout = self.enc_attn.module.attn, self.attn_dropout * self.training
            q = maps.w_qs(self.enc_attn.norm(x, label))
            x = x + self.dropout(maps.fc(attend(q, memory[0], memory[1], self.heads, dropout=dropout)))
        return x + self.dropout(self.fc_block.module(self.fc_block.norm(x, label)))

    def forward(self, x: Tensor, mask: Mask, frames: Tensor | None, label: Tensor | None) -> Tensor:
        maps, y = self.attn.module.attn, self.attn.norm(x, label)
        mixed = mask(maps.w_qs(y), maps.w_ks(y), maps.w_vs(y), self.heads, self.attn_dropout * self.training)
        return self.after_self_attention(x, mixed, self.memory(frames), label)


class Prior(nn.Module):
    def __init__(self, c: Config, cond: Config, clip: Sequence[int], vqvae: Vqvae) -> None:
        super().__init__()
        _, codes, code_width = vqvae.codebook.embeddings.shape
        width, classes = c.out_features, cond.n_classes if cond.class_cond else 0
        self.given_frames = cond.n_cond_frames
        frame_width = cond.resnet_dim if self.given_frames else 0
        self.mask = Mask(c, vqvae.grid)
        self.fc_in = nn.Linear(code_width, width, bias=False)
        self.attn_model = group(
            pre_pos_embd=nn.ParameterDict({"sos": 0.02 * torch.randn(width)}),
            pos_embd=Positions(vqvae.grid, width),
            attn_nets=nn.ModuleList(Layer(c, frame_width, classes) for _ in range(c.n_layer)),
        )
        if self.given_frames:
            self.cond_nets = nn.ModuleList([frame_encoder(cond, clip)])
            self.attn_model["cond_pos_embd"] = Positions(cond.resnet_output_shape, frame_width)
        self.norm, self.fc_out = Norm(width, classes), nn.Linear(width, codes, bias=False)

    def frames(self, video: Tensor | None) -> Tensor | None:
        if video is None or not self.given_frames:
            return None
        given = video[:, :, : self.given_frames].to(self.fc_in.weight.dtype, memory_format=torch.channels_last_3d)
        return rounded(self.cond_nets[0](given).movedim(1, -1) + self.attn_model.cond_pos_embd()).flatten(1, 3)

    def forward(self, vectors: Tensor, video: Tensor, label: Tensor | None) -> Tensor:
        first = self.attn_model.pre_pos_embd.sos.expand(len(vectors), 1, -1)
        x = torch.cat([first, self.fc_in(vectors.flatten(1, 4)[:, :-1])], 1) + self.attn_model.pos_embd().flatten(0, 3)
        frames = self.frames(video)
        for layer in self.attn_model.attn_nets:
            x = layer(x, self.mask, frames, label)
        return self.fc_out(self.norm(x, label)).unflatten(1, vectors.shape[1:5])


class PriorRecipe(VideoRecipe):
    regions = (ResidualBlock, Layer)
    gpu_mode = "default"  # as it was timed on an H100

    def build(self) -> None:
        c = self.config
        dtype = torch.float32 if getattr(c.vqvae, "fp32", False) else self.dtype
        self.vqvae = self.freeze("vqvae", lambda: Vqvae(c.vqvae, self.clip()), dtype)
        self.model = Prior(c.model, c.cond, self.clip(), self.vqvae)

    def prepare_for_timing(self) -> None:
        if self.device.type == "cuda":  # on a CPU it has no backward pass
            self.model.mask.use_flex_attention(self.config.model.n_head, self.config.model.proj_dim, self.dtype)

    def random_batch(self, size: int) -> Tensors:
        batch, cond = super().random_batch(size), self.config.cond
        if cond.class_cond:
            batch["label"] = torch.eye(cond.n_classes)[torch.randint(cond.n_classes, (size,))].to(self.device)
        return batch

    def forward(self, batch: Tensors, draws: Draws) -> Tensors:
        with torch.no_grad():
            codes = self.vqvae.encode(batch["video"])
        with self.autocast():
            logits = self.model(self.vqvae.codebook.vectors(codes), batch["video"], batch.get("label"))
            loss = F.cross_entropy(logits.flatten(0, -2).float(), codes.flatten())
        return {"loss": loss, "encodings": codes, "logits": logits}

    def sampler(self, size: int) -> tuple[Sampler, Tensors]:
        return PriorSampler(self, size), self.random_batch(size)


class CachedLayer(nn.Module):
    """A layer for one token at a time. The blocks that the current block sees are gathered once, into a window."""

    def __init__(self, layer: Layer, mask: Mask, batch: int) -> None:
        super().__init__()
        self.layer, maps = layer, layer.attn.module.attn
        self.qkv = nn.Buffer(torch.cat([maps.w_qs.weight, maps.w_ks.weight, maps.w_vs.weight]))
        size, widest = maps.w_qs.out_features // layer.heads, max(map(len, mask.seen))
        self.blocks = nn.Buffer(self.qkv.new_zeros(2, batch, layer.heads, len(mask.seen), mask.block, size))
        self.keys = nn.Buffer(self.qkv.new_zeros(batch, layer.heads, widest * mask.block, size))
        self.values = nn.Buffer(torch.zeros_like(self.keys))

    def windows(self) -> list[tuple[Tensor, Tensor]]:
        pairs = zip(self.blocks, (self.keys, self.values), strict=True)
        return [(blocks, window.unflatten(2, (-1, blocks.shape[3]))) for blocks, window in pairs]

    def open_block(self, seen: list[int]) -> None:
        for blocks, window in self.windows():
            window[:, :, : len(seen)] = blocks[:, :, seen]

    def close_block(self, seen: list[int]) -> None:
        for blocks, window in self.windows():
            blocks[:, :, seen[-1]] = window[:, :, len(seen) - 1]

    def forward(self, x: Tensor, slot: Tensor, hidden: Tensor, memory: list[Tensor], label: Tensor | None) -> Tensor:
        layer = self.layer
        q, k, v = split_heads(F.linear(layer.attn.norm(x, label), self.qkv), 3 * layer.heads).chunk(3, 1)
        self.keys.index_copy_(2, slot, k)
        self.values.index_copy_(2, slot, v)
        mixed = join_heads(F.scaled_dot_product_attention(q, self.keys, self.values, hidden))
        return layer.after_self_attention(x, mixed, memory, label)


class PriorSampler(Sampler):
    def __init__(self, recipe: PriorRecipe, batch: int) -> None:
        self.batch, self.dtype, self.temperature = batch, recipe.dtype, recipe.config.sample.temperature
        self.prior, self.vqvae = (n.requires_grad_(False).eval().to(self.dtype) for n in (recipe.model, recipe.vqvae))
        self.layers = nn.ModuleList(CachedLayer(x, self.prior.mask, batch) for x in self.prior.attn_model.attn_nets)
        self.slots = torch.arange(self.layers[0].keys.shape[2], device=recipe.device)
        self.next_token = self.token

    def compile(self) -> None:
        self.next_token = torch.compile(
            self.token, dynamic=False, mode="reduce-overhead" if self.slots.is_cuda else None
        )

    def token(
        self, x: Tensor, slot: Tensor, u: Tensor, memories: list[list[Tensor]], label: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        hidden = torch.where(self.slots <= slot, 0, -math.inf).to(x.dtype)[None]
        for layer, memory in zip(self.layers, memories, strict=True):
            x = layer(x, slot, hidden, memory, label)
        logits = self.prior.fc_out(self.prior.norm(x, label))[:, 0].float()
        return (torch.softmax(logits / self.temperature, -1).cumsum(-1)[:, :-1] <= u[:, None]).sum(-1), logits

    @torch.no_grad()
    def draw(self, batch: Tensors, draws: Draws, blocks: int | None = None) -> Tensors:
        """Only a case's logits are kept."""
        prior, grid = self.prior, self.vqvae.grid
        frames, label = prior.frames(batch.get("video")), batch["label"].to(self.dtype) if "label" in batch else None
        memories = [layer.memory(frames) for layer in prior.attn_model.attn_nets]
        inputs, positions = prior.fc_in(self.vqvae.codebook.embeddings), prior.attn_model.pos_embd().flatten(0, 3)
        u = draws.uniform("uniform", self.batch, len(positions))
        codes = torch.zeros_like(u, dtype=torch.long)
        x, kept = prior.attn_model.pre_pos_embd.sos.expand(self.batch, -1), []
        for seen in prior.mask.seen[:blocks]:
            for layer in self.layers:
                layer.open_block(seen)
            for offset in range(prior.mask.block):
                j, slot = seen[-1] * prior.mask.block + offset, (len(seen) - 1) * prior.mask.block + offset
                torch.compiler.cudagraph_mark_step_begin()
                code, logits = self.next_token(
                    (x + positions[j])[:, None], self.slots[slot, None], u[:, j], memories, label
                )
                codes[:, j], x = code, inputs[j % grid[3]][code]
                if draws.given is not None:
                    kept.append(logits.clone())
            for layer in self.layers:
                layer.close_block(seen)
        return {"encodings": codes.unflatten(1, grid)} | (
            {"logits": torch.stack(kept, 1).unflatten(1, grid)} if kept else {}
        )

    def warm_up(self, batch: Tensors, draws: Draws) -> None:
        self.draw(batch, draws, blocks=1)

    def __call__(self, batch: Tensors, draws: Draws) -> Tensors:
        results = self.draw(batch, draws)
        video = self.vqvae.decode(self.vqvae.codebook.vectors(results["encodings"]))
        return {**results, "samples": (video + 0.5).clamp(0, 1)}
