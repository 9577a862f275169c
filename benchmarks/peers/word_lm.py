"""The recipe of PyTorch's word language model example: two LSTM layers of 200, tied, under plain SGD on one stream."""

import copy
import math
import sys
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.timing import Stopwatch
from seqgen.data.poems import Poem
from seqgen.data.vocabulary import END, Vocabulary

HIDDEN_SIZE = 200
LAYER_COUNT = 2
DROPOUT = 0.2
LEARNING_RATE = 20.0
LEARNING_RATE_DIVISOR = 4  # applied after an epoch that does not lower the validation perplexity
MAX_GRADIENT_NORM = 0.25
BATCH_SIZE = 20
WINDOW_LENGTH = 35

State = tuple[Tensor, Tensor]


class WordModel(nn.Module):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        token_count = len(vocabulary) - END  # it needs no padding and no begin token
        self.embedding = nn.Embedding(token_count, HIDDEN_SIZE)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.bias = nn.Parameter(torch.zeros(token_count))
        self.lstm = nn.LSTM(HIDDEN_SIZE, HIDDEN_SIZE, LAYER_COUNT, dropout=DROPOUT)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Map `tokens` (time, batch) to logits (time · batch, vocabulary) and the next state."""
        hidden, state = self.lstm(self.dropout(self.embedding(tokens)), state)
        return F.linear(self.dropout(hidden).flatten(0, 1), self.embedding.weight, self.bias), state

    def encode_poem(self, poem: Poem) -> Tensor:
        """Return the ids of `tune:text` and of the end token, which is 0."""
        return torch.tensor([*self.vocabulary.encode(str(poem)), END], device=self.bias.device) - END

    @torch.no_grad()
    def compute_perplexity(self, poems: Sequence[Poem]) -> float:
        """Score as seqgen does: each poem alone, conditioned on its tune, which is not scored."""
        self.eval()
        total_nll = 0.0
        for poem in poems:
            targets = self.encode_poem(poem)
            logits, _ = self(targets.roll(1)[:, None])  # the stream has an end token before every poem
            text_start = len(poem.tune) + 1
            total_nll += F.cross_entropy(logits[text_start:], targets[text_start:], reduction="sum").item()
        return math.exp(total_nll / sum(len(poem.text) + 1 for poem in poems))


def train_model(
    model: WordModel, train: Sequence[Poem], valid: Sequence[Poem], steps: int, stopwatch: Stopwatch, use_bf16: bool
) -> float:
    """Train for `steps`, restore the weights of the best epoch, and return their validation perplexity."""
    with stopwatch.pause_timing():
        stream = torch.cat([model.encode_poem(poem) for poem in train])
        columns = stream[: len(stream) // BATCH_SIZE * BATCH_SIZE].view(BATCH_SIZE, -1).T.contiguous()
        windows = list(zip(columns[:-1].split(WINDOW_LENGTH), columns[1:].split(WINDOW_LENGTH), strict=True))
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, fused=True)
    best_perplexity = math.inf
    best_weights = model.state_dict()
    for first_step in range(0, steps, len(windows)):
        train_epoch(model.train(), windows[: steps - first_step], optimizer, use_bf16)
        with stopwatch.pause_timing():
            perplexity = model.compute_perplexity(valid)
            if perplexity < best_perplexity:
                best_perplexity = perplexity
                best_weights = copy.deepcopy(model.state_dict())
            else:
                optimizer.param_groups[0]["lr"] /= LEARNING_RATE_DIVISOR
        print(f"peer: validation perplexity {perplexity:.1f} after {stopwatch.read_seconds():.0f} s", file=sys.stderr)
    model.load_state_dict(best_weights)
    return best_perplexity


def train_epoch(
    model: WordModel, windows: list[tuple[Tensor, Tensor]], optimizer: torch.optim.Optimizer, use_bf16: bool
) -> None:
    state = None
    for tokens, targets in windows:
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=use_bf16):
            logits, (hidden, memory) = model(tokens, state)
        state = hidden.detach(), memory.detach()
        optimizer.zero_grad()
        F.cross_entropy(logits, targets.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM, foreach=True)
        optimizer.step()
