"""nanoGPT's recipe for a CPU (https://github.com/karpathy/nanoGPT): a small GPT-2 on random windows of characters."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LAYER_COUNT = 4
HEAD_COUNT = 4
WIDTH = 128
WINDOW_LENGTH = 64
BATCH_SIZE = 12
STEPS = 2000
WARMUP_STEPS = 100
MAX_LEARNING_RATE = 1e-3
MIN_LEARNING_RATE = 1e-4
ADAM_BETAS = (0.9, 0.99)
WEIGHT_DECAY = 0.1
WEIGHT_STD = 0.02


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_inputs = nn.Sequential(nn.LayerNorm(WIDTH, bias=False), nn.Linear(WIDTH, 3 * WIDTH, bias=False))
        self.attention_output = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp_hidden = nn.Sequential(nn.LayerNorm(WIDTH, bias=False), nn.Linear(WIDTH, 4 * WIDTH, bias=False))
        self.mlp_output = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.attention_inputs(x).unflatten(2, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        contexts = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.attention_output(contexts.transpose(1, 2).flatten(2))
        return x + self.mlp_output(F.gelu(self.mlp_hidden(x)))


class GPT(nn.Module):
    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(vocabulary_size, WIDTH)
        self.position_embedding = nn.Embedding(WINDOW_LENGTH, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYER_COUNT)), nn.LayerNorm(WIDTH, bias=False))
        for name, weight in self.named_parameters():
            if weight.ndim == 2:  # as in GPT-2, the layers that write to the residual stream start smaller
                scale = (2 * LAYER_COUNT) ** -0.5 if "_output" in name else 1
                nn.init.normal_(weight, std=WEIGHT_STD * scale)

    def forward(self, windows: Tensor) -> Tensor:
        """Return the loss of each token of `windows` (batch, length + 1) after the first."""
        inputs = windows[:, :-1]
        x = self.token_embedding(inputs) + self.position_embedding.weight[: inputs.shape[1]]
        logits = F.linear(self.blocks(x), self.token_embedding.weight)
        return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten(), reduction="none")

    @torch.no_grad()
    def compute_window_loss(self, tokens: Tensor) -> float:
        """Return the nats per token over consecutive windows, each with one token of context, as seqgen's are."""
        windows = (tokens[start : start + WINDOW_LENGTH + 1] for start in range(0, len(tokens) - 1, WINDOW_LENGTH))
        return float(torch.cat([self(window[None]) for window in windows]).mean())


def compute_learning_rate(step: int, steps: int) -> float:
    """Return the rate of `step`, counted from 1: a linear warm-up, then a cosine."""
    if step <= WARMUP_STEPS:
        return MAX_LEARNING_RATE * step / WARMUP_STEPS
    progress = (step - WARMUP_STEPS) / (steps - WARMUP_STEPS)
    return MIN_LEARNING_RATE + (MAX_LEARNING_RATE - MIN_LEARNING_RATE) * (1 + math.cos(math.pi * progress)) / 2


def train_model(model: GPT, tokens: Tensor, steps: int, use_bf16: bool) -> None:
    groups = [
        {"params": [weight for weight in model.parameters() if weight.ndim == 2], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in model.parameters() if weight.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=ADAM_BETAS, fused=True)
    all_windows = tokens.unfold(0, WINDOW_LENGTH + 1, 1)
    for step in range(1, steps + 1):
        for group in optimizer.param_groups:
            group["lr"] = compute_learning_rate(step, steps)
        windows = all_windows[torch.randint(len(all_windows), (BATCH_SIZE,), device=tokens.device)]
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=use_bf16):
            loss = model(windows).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
