"""The condition embedders and the denoiser."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import Dropout, attend, frequencies, group, rotate, rounded, sinusoids
from ..recipe import Config, Tensors
from .statistics import constant

CHANNELS, KEYPOINTS = 151, 17
Memory = tuple[Tensor, Tensor]  # a text's keys and values


class Mlp(nn.Sequential):
    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float = 0, gelu: str = "none") -> None:
        super().__init__()
        self.fc1, self.act, self.drop1 = nn.Linear(inputs, hidden), nn.GELU(gelu), Dropout(dropout)
        self.fc2, self.drop2 = nn.Linear(hidden, outputs), Dropout(dropout)


class AudioBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv1d(inputs, outputs, 15, stride, 7), nn.BatchNorm1d(outputs)
        self.conv2, self.bn2 = nn.Conv1d(outputs, outputs, 15, 1, 7), nn.BatchNorm1d(outputs)
        self.dropout, self.downsample = Dropout(dropout), nn.Identity()
        if stride > 1 or inputs != outputs:
            self.downsample = nn.Sequential(nn.Conv1d(inputs, outputs, 15, stride, 7), nn.BatchNorm1d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.dropout(F.leaky_relu(self.bn1(self.conv1(x))))
        return F.leaky_relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Block(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        d, self.heads, self.dropout = c.latent_dim, c.num_heads, c.dropout
        self.norm1, self.norm2 = nn.LayerNorm(d, 1e-6), nn.LayerNorm(d, 1e-6)
        self.attn = group(**{name: nn.Linear(d, d) for name in ("query", "key", "value", "proj")})
        self.mlp = Mlp(d, int(d * c.mlp_ratio), d, c.dropout, "tanh")
        self.gate_msa, self.gate_mlp = nn.Parameter(torch.zeros(1, 1, d)), nn.Parameter(torch.zeros(1, 1, d))

    def forward(self, h: Tensor, mask: Tensor, rates: Tensor) -> Tensor:
        attn, x = self.attn, rounded(self.norm1(h))
        q, k = rotate(attn.query(x), rates), rotate(attn.key(x), rates)
        mixed = attend(q, k, attn.value(x), self.heads, mask=mask, dropout=self.dropout * self.training)
        h = h.addcmul(self.gate_msa, attn.proj(mixed))
        return h.addcmul(self.gate_mlp, self.mlp(self.norm2(h)))


class TextBlock(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        d, self.heads, self.dropout = c.latent_dim, c.num_heads, c.dropout
        self.norm2, self.norm3 = nn.LayerNorm(d, 1e-6), nn.LayerNorm(d, 1e-6)
        self.cross_attn = group(out_proj=nn.Linear(d, d))
        stacked = nn.Linear(d, 3 * d)
        self.cross_attn.in_proj_weight, self.cross_attn.in_proj_bias = stacked.weight, stacked.bias
        self.mlp = Mlp(d, int(d * c.mlp_ratio), d, c.dropout, "tanh")
        self.gate_cross_attn, self.gate_mlp = nn.Parameter(torch.zeros(1, 1, d)), nn.Parameter(torch.zeros(1, 1, d))

    def maps(self) -> list[tuple[Tensor, Tensor]]:
        """The weights and biases of queries, keys and values."""
        attn = self.cross_attn
        return list(zip(rounded(attn.in_proj_weight).chunk(3), attn.in_proj_bias.chunk(3), strict=True))

    def forward(self, h: Tensor, text: Tensor | Memory, covers: Tensor | None) -> Tensor:
        """With `covers` [texts, frames, 1], each clip has that many texts in a row."""
        query, *others = self.maps()
        q = F.linear(self.norm2(h), *query)
        k, v = text if isinstance(text, tuple) else (F.linear(text, *parameters) for parameters in others)
        if covers is not None:
            q = q.repeat_interleave(len(covers), 0)
        read = self.cross_attn.out_proj(attend(q, k, v, self.heads, dropout=self.dropout * self.training))
        if covers is not None:
            read = (read.unflatten(0, (len(h), -1)) * covers).sum(1)
        h = h.addcmul(self.gate_cross_attn, read)
        return h.addcmul(self.gate_mlp, self.mlp(self.norm3(h)))


class Denoiser(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.c, d = c, c.latent_dim
        self.embed_timestep = group(time_embed=nn.Sequential(nn.Linear(d, d), nn.SiLU(), nn.Linear(d, d)))
        self.add_cond_linear = nn.Linear(d + CHANNELS, d)
        self.text_encoder_layers = group()
        if c.encode_text:
            self.embed_text = nn.Linear(c.encoded_text_dim, d)
            mode = c.text_encoder_mode
            every = {"all": 1, "first": c.num_layers, "none": 1}.get(mode) or int(mode.removeprefix("every_"))
            self.text_encoder_layers.update(
                {str(i): TextBlock(c) for i in range(0, c.num_layers, every) if mode != "none"}
            )
        self.blocks = nn.ModuleList(Block(c) for _ in range(c.num_layers))
        self.final_layer, self.pred_cam_head, self.static_conf_head = (Mlp(d, d, n) for n in (CHANNELS, 3, 6))
        self.camera = nn.Buffer(
            torch.stack([constant("CropCameraMean"), constant("CropCameraDeviation")]), persistent=False
        )

    def tokens(self, text: Tensor) -> Tensor:
        text = self.embed_text(text)
        if not self.c.use_text_pos_enc:
            return text
        return text + sinusoids(torch.arange(text.shape[1], device=text.device), self.c.latent_dim).to(text.dtype)

    def memories(self, text: Tensor) -> dict[str, Memory]:
        """What `forward` takes in the place of a text that it reads many times."""
        tokens = self.tokens(text)
        maps = {name: block.maps() for name, block in self.text_encoder_layers.items()}
        return {name: (F.linear(tokens, *k), F.linear(tokens, *v)) for name, (_, k, v) in maps.items()}

    def forward(
        self,
        x: Tensor,
        t: Tensor,
        cond: Tensor,
        length: Tensor,
        text: Tensor | dict[str, Memory] | None,
        covers: Tensor | None = None,
    ) -> Tensors:
        c, frames = self.c, torch.arange(x.shape[1], device=x.device)
        valid = frames < length[:, None]
        mask = valid[:, None, None]
        if len(frames) > c.max_len:
            first = (frames - c.max_len // 2).clamp(0, len(frames) - c.max_len)[:, None]
            mask = mask & (frames >= first) & (frames < (frames + c.max_len // 2).clamp(min=c.max_len)[:, None])
        step = self.embed_timestep.time_embed(sinusoids(t, c.latent_dim))[:, None]
        h = self.add_cond_linear(torch.cat([cond + step, x], -1)).float()
        read = dict.fromkeys(self.text_encoder_layers, self.tokens(text)) if isinstance(text, Tensor) else text or {}
        rates = frequencies(c.latent_dim // c.num_heads // 2, x.device)
        for i, block in enumerate(self.blocks):
            if str(i) in self.text_encoder_layers:
                h = self.text_encoder_layers[str(i)](h, read[str(i)], covers)
            h = block(h, mask, rates)

        h = rounded(h)
        motion = self.final_layer(h).float()
        if c.avgbeta:
            betas = (motion[..., 126:136] * valid[..., None]).sum(1, keepdim=True) / length[:, None, None]
            motion = torch.cat([motion[..., :126], betas.expand(-1, len(frames), -1), motion[..., 136:]], -1)
        camera = self.pred_cam_head(h) * self.camera[1] + self.camera[0]
        return {
            "pred_x": motion,
            "pred_cam": torch.cat([camera[..., :1].clamp(min=0.25), camera[..., 1:]], -1),
            "static_conf_logits": self.static_conf_head(h).float(),
            "pred_context": h,
        }


def windows_of(texts: Tensors, frames: int) -> Tensor:
    """The `covers` of "multi_text_data"."""
    start, end = ((texts[f"window_{name}"] * frames).round()[:, None] for name in ("start", "end"))
    frame = torch.arange(frames, device=start.device)
    return ((frame >= start) & (frame < end))[..., None]


class Network(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        d, self.takes = c.latent_dim, c.in_attr

        def small(inputs: int) -> nn.Module:
            return nn.Sequential(nn.Linear(inputs, d), nn.SiLU(), Dropout(c.dropout), nn.Linear(d, d))

        def normed(inputs: int) -> nn.Module:
            return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, d))

        self.learned_pos_linear, self.learned_pos_params = nn.Linear(2, 32), nn.Parameter(torch.randn(KEYPOINTS, 32))
        self.embed_noisyobs = Mlp(KEYPOINTS * 32, 2 * d, d, c.dropout)
        embedders: dict[str, tuple[str, Callable[[], nn.Module]]] = {
            "f_cliffcam": ("cliffcam_embedder", lambda: small(3)),
            "f_cam_angvel": ("cam_angvel_embedder", lambda: small(6)),
            "f_imgseq": ("imgseq_embedder", lambda: normed(c.imgseq_dim)),
            "encoded_music": ("music_embedder", lambda: Mlp(c.encoded_music_dim, 2 * d, d, c.dropout)),
            "encoded_audio": ("audio_embedder", lambda: normed(c.audio_channels[2])),
        }
        self.embedders = {condition: name for condition, (name, _) in embedders.items() if condition in self.takes}
        self.cond_exists_embedder = group()
        for condition, name in self.embedders.items():
            self.add_module(name, embedders[condition][1]())
            if c.use_cond_exists_as_input:
                self.cond_exists_embedder[condition] = nn.Sequential(nn.Linear(d + 1, d), nn.SiLU(), nn.Linear(d, d))
        if "encoded_audio" in self.takes:
            u, v, w = c.audio_channels
            stages = [(1, u, 5), (u, u, 6), (u, u, 1), (u, v, 5), (v, v, 1), (v, w, 4)]
            self.audio_encoder = nn.Sequential(*(AudioBlock(*stage, c.dropout) for stage in stages))
        self.pipeline = group(denoiser3d=group(denoiser=Denoiser(c)))

    def embed(self, inputs: Tensors) -> Tensor:
        joints = torch.where(inputs["seen"][..., None], self.learned_pos_linear(inputs["obs"]), self.learned_pos_params)
        cond = self.embed_noisyobs(joints.flatten(2)).float()
        for condition, name in self.embedders.items():
            feature = getattr(self, name)(inputs[condition])
            flag = inputs[f"has_{condition}"][..., None].to(feature.dtype)
            feature = feature * flag
            if condition in self.cond_exists_embedder:
                feature = self.cond_exists_embedder[condition](torch.cat([feature, flag], -1))
            cond = cond + feature
        return cond

    def forward(self, inputs: Tensors) -> Tensors:
        denoiser, cond = self.pipeline.denoiser3d.denoiser, self.embed(inputs)
        results: Tensors = denoiser(inputs["x"], inputs["t"], cond, inputs["length"], inputs.get("text"))
        return results
