"""What is trained: the Video Former, and the transformer that denoises actions."""

import torch
from torch import Tensor, nn

from ..layers import Dropout, attend, attend_along, group, rounded
from ..recipe import Config
from .video_model import FRAMES

Memory = tuple[Tensor, Tensor]  # keys and values


def two_layers(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


class FormerLayer(nn.ModuleList):
    def __init__(self, c: Config) -> None:
        super().__init__()
        d, inner, self.heads = c.latent_dim, c.Former_heads * c.Former_dim_head, c.Former_heads
        maps = {f"to_{name}": nn.Linear(d, inner, bias=False) for name in "qkv"}
        self.append(
            group(
                norm_media=nn.LayerNorm(d), norm_latents=nn.LayerNorm(d), to_out=nn.Linear(inner, d, bias=False), **maps
            )
        )
        if c.use_Former == "3d":
            self.append(group(qkv=nn.Linear(d, 3 * d), proj=nn.Linear(d, d)))
        self.append(nn.Sequential(nn.LayerNorm(d), nn.Linear(d, 4 * d, False), nn.GELU(), nn.Linear(4 * d, d, False)))

    def forward(self, x: Tensor, media: Tensor) -> Tensor:
        within, *others, feed_forward = self
        own = rounded(within.norm_latents(x)).flatten(0, 1)
        seen = torch.cat([rounded(within.norm_media(media)).flatten(0, 1), own], 1)
        x = x + within.to_out(attend(within.to_q(own), within.to_k(seen), within.to_v(seen), self.heads)).view_as(x)
        for across in others:
            q, k, v = across.qkv(x).chunk(3, -1)
            x = x + across.proj(attend_along(1, q, k, v, self.heads))
        return x + feed_forward(x)


class VideoFormer(nn.Module):
    def __init__(self, c: Config, channels: int) -> None:
        super().__init__()
        self.goal_emb = two_layers(channels, c.latent_dim)
        self.time_pos_emb = nn.Parameter(torch.randn(FRAMES, 1, c.latent_dim))
        self.latents = nn.Parameter(torch.randn(FRAMES, c.num_latents // FRAMES, c.latent_dim))
        self.layers = nn.ModuleList(FormerLayer(c) for _ in range(c.Former_depth))
        self.norm = nn.LayerNorm(c.latent_dim)

    def forward(self, features: Tensor) -> Tensor:
        media, x = rounded(self.goal_emb(features) + self.time_pos_emb), self.latents.repeat(len(features), 1, 1, 1)
        for layer in self.layers:
            x = layer(x, media)
        return self.norm(x).flatten(1, 2)


class Attention(nn.Module):
    def __init__(self, c: Config, causal: bool) -> None:
        super().__init__()
        e, self.heads, self.causal, self.attn_pdrop = c.embed_dim, c.n_heads, causal, c.attn_pdrop
        self.query, self.key, self.value = nn.Linear(e, e), nn.Linear(e, e), nn.Linear(e, e)
        self.c_proj, self.dropout = nn.Linear(e, e, bias=False), Dropout(c.resid_pdrop)

    def memory(self, x: Tensor) -> Memory:
        return self.key(x), self.value(x)

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        x = rounded(x)
        q, (k, v), dropout = self.query(x), memory or self.memory(x), self.attn_pdrop * self.training
        return self.dropout(self.c_proj(attend(q, k, v, self.heads, causal=self.causal, dropout=dropout)))


class EncoderBlock(nn.Module):
    def __init__(self, c: Config, causal: bool = False) -> None:
        super().__init__()
        e = c.embed_dim
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(e, bias=False), Attention(c, causal), nn.LayerNorm(e, bias=False)
        self.mlp = mlp = nn.Sequential()
        mlp.c_fc, mlp.act = nn.Linear(e, 4 * e, bias=False), nn.GELU()
        mlp.c_proj, mlp.dropout = nn.Linear(4 * e, e, bias=False), Dropout(c.mlp_pdrop)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class DecoderBlock(EncoderBlock):
    def __init__(self, c: Config) -> None:
        super().__init__(c, causal=True)
        self.ln3, self.cross_att = nn.LayerNorm(c.embed_dim), Attention(c, c.causal_cross_attention)
        self.adaLN_zero = group(modulation=nn.Sequential(nn.SiLU(), nn.Linear(c.embed_dim, 6 * c.embed_dim)))

    def denoise(self, x: Tensor, modulation: Tensor, memory: Memory) -> Tensor:
        shift1, scale1, gate1, shift2, scale2, gate2 = modulation.chunk(6, -1)
        x = x + gate1 * self.attn(shift1 + scale1 * self.ln_1(x))
        x = x + self.cross_att(self.ln3(x), memory)
        return x + gate2 * self.mlp(shift2 + scale2 * self.ln_2(x))


class ActionTransformer(nn.Module):
    def __init__(self, c: Config, goal: int) -> None:
        super().__init__()
        e = c.embed_dim
        self.lang_emb, self.tok_emb = two_layers(goal, e), nn.Linear(c.latent_dim, e)
        self.encoder = group(
            blocks=nn.Sequential(*(EncoderBlock(c) for _ in range(c.n_enc_layers))), ln=nn.LayerNorm(e, bias=False)
        )
        self.sigma_emb = nn.Sequential(nn.Identity(), nn.Linear(e, 2 * e), nn.Mish(), nn.Linear(2 * e, e))
        self.action_emb, self.action_pred = nn.Linear(c.action_dim, e), nn.Linear(e, c.action_dim)
        self.decoder = group(
            blocks=nn.ModuleList(DecoderBlock(c) for _ in range(c.n_dec_layers)), ln=nn.LayerNorm(e, bias=False)
        )

    def memories(self, state: Tensor, goal: Tensor) -> list[Memory]:
        seen = self.encoder.ln(self.encoder.blocks(torch.cat([self.lang_emb(goal), self.tok_emb(state)], 1)))
        return [block.cross_att.memory(seen) for block in self.decoder.blocks]

    def modulations(self, sigma: Tensor) -> list[Tensor]:
        rates = 10000 ** -torch.linspace(0, 1, self.action_emb.out_features // 2, device=sigma.device)
        angles = sigma.log() / 4 * rates
        level = self.sigma_emb(torch.cat([angles.sin(), angles.cos()], -1))
        return [block.adaLN_zero.modulation(level) for block in self.decoder.blocks]

    def denoise(self, actions: Tensor, modulations: list[Tensor], memories: list[Memory]) -> Tensor:
        x = self.action_emb(actions)
        for block, modulation, memory in zip(self.decoder.blocks, modulations, memories, strict=True):
            x = block.denoise(x, modulation, memory)
        return self.action_pred(self.decoder.ln(x)).float()

    def forward(self, state: Tensor, goal: Tensor, actions: Tensor, sigma: Tensor) -> Tensor:
        return self.denoise(actions, self.modulations(sigma), self.memories(state, goal))
