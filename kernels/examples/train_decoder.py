"""Train a small decoder on `tribe_kernels`, beside the same model in plain PyTorch.

    python kernels/examples/train_decoder.py

The decoder has shared key heads, RoPE and SwiGLU experts. It learns to continue sequences that count up in
steps of 1, 2 or 3, which come in padded batches. Every run starts from the same weights and sees the same
batches, so the losses should differ only by rounding. `Block` shows how to use the library.
"""

import statistics
import time
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

import tribe_kernels as tk

VOCABULARY, HEADS, KEY_HEADS, EXPERTS, CHOSEN = 64, 8, 2, 8, 2
CHECKPOINTING = ("none", "non-reentrant", "reentrant")


@dataclass(frozen=True)
class Settings:
    device: str = "cuda"
    bf16: bool = True
    dim: int = 1024
    layers: int = 4
    batch: int = 8
    length: int = 2048  # with the padding
    steps: int = 30
    learning_rate: float = 1e-4


class Block(nn.Module):
    """One layer of the decoder, on the library's kernels."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        rotary = tk.RotaryEmbedding(dim // HEADS)
        self.attention = tk.SelfAttention(dim, HEADS, n_kv_heads=KEY_HEADS, causal=True, rotary=rotary)
        self.moe = tk.MoE(dim, 2 * dim, EXPERTS, CHOSEN, activation="swiglu")
        self.attention_norm, self.moe_norm = nn.RMSNorm(dim), nn.RMSNorm(dim)

    def forward(self, x: Tensor, lengths: Tensor, unpadded: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new x, and the load-balancing loss of the tokens that are not padding."""
        x = x + self.attention(self.attention_norm(x), key_lengths=lengths)
        mixed, logits, experts = self.moe(self.moe_norm(x), return_routing=True)
        return x + mixed, tk.load_balancing_loss(select(logits, unpadded), select(experts, unpadded))


class PlainBlock(Block):
    """The same layer in plain PyTorch. It uses the library's modules only to hold its weights."""

    def forward(self, x: Tensor, lengths: Tensor, unpadded: Tensor) -> tuple[Tensor, Tensor]:
        x = x + self.attend(self.attention_norm(x), lengths)
        normed = self.moe_norm(x)
        probabilities = self.moe.router(normed).softmax(-1, dtype=torch.float32)
        weights, experts = probabilities.topk(CHOSEN)
        shares = F.one_hot(select(experts, unpadded), EXPERTS).float().mean((0, 1))
        balance = EXPERTS * (shares * select(probabilities, unpadded).mean(0)).sum()
        return x + self.mix(normed.flatten(0, 1), weights.flatten(), experts.flatten()).view_as(x), balance

    def attend(self, x: Tensor, lengths: Tensor) -> Tensor:
        width, positions = x.shape[2] // HEADS, torch.arange(x.shape[1], device=x.device)
        heads = self.attention.qkv(x).unflatten(2, (-1, width)).transpose(1, 2)
        qk, v = heads.split([HEADS + KEY_HEADS, KEY_HEADS], dim=1)
        (cos, sin), (a, b) = tk.rope_tables(x.shape[1], width, device=x.device), qk.chunk(2, dim=3)
        rotated = torch.cat([(a * cos - b * sin).to(v.dtype), (a * sin + b * cos).to(v.dtype)], dim=3)
        q, k = rotated.split([HEADS, KEY_HEADS], dim=1)
        visible = (positions <= positions[:, None]) & (positions < lengths[:, None, None, None])
        attended = F.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)
        out: Tensor = self.attention.output(attended.transpose(1, 2).flatten(2))
        return out

    def mix(self, tokens: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
        """Sort the tokens by expert and then loop over the experts, so that the CPU seldom waits."""
        order = experts.argsort(stable=True)
        owners, counts = order // CHOSEN, experts.bincount(minlength=EXPERTS).tolist()
        groups, results = tokens.index_select(0, owners).split(counts), []
        for rows, up, down in zip(groups, self.moe.up.weight, self.moe.down.weight, strict=True):
            gate, hidden = F.linear(rows, up).chunk(2, dim=1)
            results.append(F.linear(F.silu(gate) * hidden, down))
        weighted = torch.cat(results) * weights.index_select(0, order)[:, None]
        return torch.zeros_like(tokens).index_add(0, owners, weighted)


def select(x: Tensor, unpadded: Tensor) -> Tensor:
    """Return the rows of x [batch, length, ...] that are not padding."""
    return x.flatten(0, 1).index_select(0, unpadded)


class Decoder(nn.Module):
    def __init__(self, block: type[Block], dim: int, layers: int, checkpointing: str) -> None:
        super().__init__()
        self.embedding, self.checkpointing = nn.Embedding(VOCABULARY, dim), checkpointing
        self.blocks = nn.ModuleList(block(dim) for _ in range(layers))
        self.head = nn.Sequential(nn.RMSNorm(dim), nn.Linear(dim, VOCABULARY))

    def forward(self, tokens: Tensor, lengths: Tensor, unpadded: Tensor) -> Tensor:
        """Return the loss of predicting each next token, plus a little of the load-balancing losses."""
        x, balances = self.embedding(tokens[:, :-1]), []
        for block in self.blocks:
            if self.checkpointing == "none":
                x, balance = block(x, lengths, unpadded)
            else:
                reentrant = self.checkpointing == "reentrant"
                x, balance = checkpoint(block, x, lengths, unpadded, use_reentrant=reentrant)
            balances.append(balance)
        loss = F.cross_entropy(self.head(select(x, unpadded)), select(tokens[:, 1:], unpadded))
        return loss + 0.01 * torch.stack(balances).mean()


def draw_batch(batch: int, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return tokens [batch, length + 1], each sequence's length, and the flat indices of unpadded inputs."""
    positions, lengths = torch.arange(length + 1), torch.randint(length // 4, length + 1, (batch,))
    counted = torch.randint(VOCABULARY, (batch, 1)) + positions * torch.randint(1, 4, (batch, 1))
    tokens = (counted % VOCABULARY).where(positions <= lengths[:, None], 0)
    return tokens, lengths, (positions[:-1] < lengths[:, None]).flatten().nonzero()[:, 0]


def train(block: type[Block], checkpointing: str, settings: Settings) -> tuple[list[float], float]:
    """Return the loss at each step, and the median time of a step in seconds."""
    torch.manual_seed(0)
    with torch.device(settings.device):
        model = Decoder(block, settings.dim, settings.layers, checkpointing)
    optimizer = torch.optim.AdamW(model.parameters(), settings.learning_rate, fused=True)
    losses, times = [], []
    for _ in range(settings.steps):
        batch = [x.to(settings.device) for x in draw_batch(settings.batch, settings.length)]
        start = time.perf_counter()
        with torch.autocast(settings.device, torch.bfloat16, enabled=settings.bf16):
            loss = model(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # this waits for the GPU to finish the step
        times.append(time.perf_counter() - start)
    return losses, statistics.median(times)


def compare(settings: Settings) -> list[list[float]]:
    """Train both models with each kind of checkpointing. Print the runs, and return their losses."""
    shown = [*range(0, settings.steps - 1, 5), settings.steps - 1]
    print(f"{'':42}loss at step")
    print(f"{'model':15}{'checkpointing':15}{'ms a step':>9}", *(f"{step + 1:7}" for step in shown))
    runs = []
    for checkpointing in CHECKPOINTING:
        for name, block in {"tribe_kernels": Block, "plain PyTorch": PlainBlock}.items():
            losses, seconds = train(block, checkpointing, settings)
            print(f"{name:15}{checkpointing:15}{1e3 * seconds:9.1f}", *(f"{losses[i]:7.4f}" for i in shown))
            runs.append(losses)
    return runs


if __name__ == "__main__":
    if torch.cuda.is_available():
        compare(Settings())
    else:
        print("There is no GPU, so a tiny model runs on the library's PyTorch references.")
        compare(Settings("cpu", bf16=False, dim=64, layers=2, length=32, learning_rate=3e-3))
