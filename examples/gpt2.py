"""GPT-2 (Radford et al. 2019) with OpenAI's weights: continues a prompt, after fine-tuning on a text if one is given.

pip install . huggingface_hub tokenizers
python examples/gpt2.py "The meaning of life is"
python examples/gpt2.py "ROMEO:" --train plays.txt --steps 100 --out tuned.safetensors
"""

import argparse
import json
from dataclasses import dataclass, fields
from pathlib import Path

import kinema
import numpy as np
from huggingface_hub import snapshot_download
from kinema import Tensor, nn
from kinema.nn import functional as F
from tokenizers import Tokenizer


@dataclass
class Config:
    vocab_size: int
    n_positions: int
    n_embd: int
    n_layer: int
    n_head: int
    resid_pdrop: float  # the published models have the same dropout everywhere


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.c_attn(x).unflatten(-1, (3, self.config.n_head, -1)).permute(2, 0, 3, 1, 4)
        dropout = self.config.resid_pdrop if self.training else 0
        heads = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        return self.c_proj(heads.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.ln_1, self.attn = nn.LayerNorm(config.n_embd), Attention(config)
        self.ln_2, self.mlp = nn.LayerNorm(config.n_embd), FeedForward(config)
        self.drop = nn.Dropout(config.resid_pdrop)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.drop = nn.Dropout(config.resid_pdrop)
        self.h = nn.Sequential(*(Block(config) for _ in range(config.n_layer)))
        self.ln_f = nn.LayerNorm(config.n_embd)

    def forward(self, tokens: Tensor) -> Tensor:
        """From [batch, length] to the logits of each next token."""
        x = self.drop(self.wte(tokens) + self.wpe.weight[: tokens.size(1)])
        return F.linear(self.ln_f(self.h(x)), self.wte.weight)

    def loss(self, tokens: Tensor) -> Tensor:
        return F.cross_entropy(self(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def as_published(name: str, weight: Tensor) -> Tensor:
    """The published matrices are [in, out]. This is its own inverse."""
    return weight.T if name.startswith("h.") and weight.ndim == 2 else weight


def load(name: str) -> tuple[GPT2, Tokenizer]:
    """From a folder, or by its name on Hugging Face."""
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
    settings = json.loads((folder / "config.json").read_text())
    model = GPT2(Config(**{field.name: settings[field.name] for field in fields(Config)}))
    stored = {key.removeprefix("transformer."): weight for key, weight in kinema.load(folder).items()}
    model.load_state_dict({key: as_published(key, stored[key]) for key in model.state_dict()})
    return model.eval(), Tokenizer.from_file(str(folder / "tokenizer.json"))


def fine_tune(model: GPT2, tokens: list[int], steps: int, batch: int = 4, length: int = 128, lr: float = 5e-5) -> None:
    windows = np.lib.stride_tricks.sliding_window_view(np.array(tokens), min(length + 1, len(tokens)))
    random = np.random.default_rng(0)
    optimizer = kinema.optim.AdamW(model.parameters(), lr=lr, max_norm=1.0)
    model.train()
    for step in range(steps):
        chosen = windows[random.integers(len(windows), size=batch)]
        loss = model.loss(kinema.tensor(chosen, device=model.wte.weight.device))
        loss.backward()
        print(f"step {step + 1}  loss {loss:.4f}  gradient norm {optimizer.step():.2f}")
    model.eval()


@kinema.no_grad()
def generate(model: GPT2, prompt: list[int], count: int, temperature: float) -> list[int]:
    tokens, device = list(prompt), model.wte.weight.device
    for _ in range(count):
        logits = model(kinema.tensor([tokens[-model.config.n_positions :]], device=device))[0, -1]
        gumbel = -(-kinema.rand(logits.shape, device=device).clamp(min=1e-10).log()).log()
        tokens.append(int((logits + temperature * gumbel).argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--train", type=Path, help="a text file to fine-tune on")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--out", type=Path, help="a .safetensors file for the weights, in the published layout")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--temperature", type=float, default=0.8)
    options = parser.parse_args()
    if options.out and options.out.suffix != ".safetensors":
        parser.error("--out must end in .safetensors")

    model, tokenizer = load(options.model)
    model.to(options.device)
    if options.train:
        fine_tune(model, tokenizer.encode(options.train.read_text()).ids, options.steps)
    if options.out:
        kinema.save({key: as_published(key, weight) for key, weight in model.state_dict().items()}, options.out)
    prompt = tokenizer.encode(options.prompt or "<|endoftext|>").ids
    print(tokenizer.decode(generate(model, prompt, options.tokens, options.temperature)))


if __name__ == "__main__":
    main()
