"""CLIP's text tower in its two layouts. Both sides embed an instruction once, outside the step, so it is not timed."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers import SigmoidGelu, attend, frequencies
from ..recipe import Config, Tensors, under

OPENAI_NAMES = {
    "transformer.resblocks": "encoder.layers",
    "attn.out_proj": "self_attn.out_proj",
    "ln_1": "layer_norm1",
    "ln_2": "layer_norm2",
    "ln_final": "final_layer_norm",
    "c_fc": "fc1",
    "c_proj": "fc2",
    "token_embedding": "embeddings.token_embedding",
    "positional_embedding": "embeddings.position_embedding.weight",
}


def tower(weights: Tensors, ids: Tensor, visible: Tensor, layers: int, heads: int) -> Tensor:
    def linear(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    length = ids.shape[1]
    mask = visible[:, None, None].expand(-1, 1, length, -1).tril()
    x = weights["embeddings.token_embedding.weight"][ids] + weights["embeddings.position_embedding.weight"][:length]
    for layer in (f"encoder.layers.{i}" for i in range(layers)):
        y = norm(f"{layer}.layer_norm1", x)
        q, k, v = (linear(f"{layer}.self_attn.{name}_proj", y) for name in "qkv")
        x = x + linear(f"{layer}.self_attn.out_proj", attend(q, k, v, heads, mask=mask))
        x = x + linear(f"{layer}.mlp.fc2", SigmoidGelu()(linear(f"{layer}.mlp.fc1", norm(f"{layer}.layer_norm2", x))))
    return norm("final_layer_norm", x)


def embed(config: Config, weights: Tensors, batch: Tensors) -> Tensors:
    """The video model's "context", and the planner's "goal"."""
    c, own = config.text_encoder, under(weights, "TVP_encoder.text_encoder.text_model.")
    context = tower(own, batch["input_ids"], batch["attention_mask"] > 0, c.num_hidden_layers, c.num_attention_heads)
    if getattr(config.model, "use_position_encoding", False):
        length, width = context.shape[1:]
        angles = torch.arange(length, device=context.device)[:, None] * frequencies(width // 2, context.device)
        context = context + torch.cat([angles.sin(), angles.cos()], -1)

    c, own, ids = config.language_goal, {}, batch["goal_ids"]
    for name, weight in under(weights, "language_goal.clip_rn50.").items():
        for theirs, ours in OPENAI_NAMES.items():
            name = name.replace(theirs, ours)
        layer, stacked, kind = name.partition("attn.in_proj_")
        if stacked:
            own |= {f"{layer}self_attn.{n}_proj.{kind}": part for n, part in zip("qkv", weight.chunk(3), strict=True)}
        own[name] = weight
    rows = tower(own, ids, torch.ones_like(ids) > 0, c.transformer_layers, c.transformer_heads)
    goal = rows.take_along_dim(ids.argmax(1)[:, None, None], 1) @ own["text_projection"]
    return {"context": context.repeat(1, 1, 2), "goal": goal}
