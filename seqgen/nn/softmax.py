"""The output layer of the text models. Its weights are the token embeddings (Press and Wolf, 2017)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqgen.data.vocabulary import END, PAD, Vocabulary

MIN_CONVOLUTION_ROWS = 256  # below this, setting up a convolution costs more than it saves


class TiedSoftmax(nn.Module):
    """logits = E · norm(W h) + b + log(unigram counts), so that training starts from the unigram model."""

    log_unigram_counts: Tensor

    def __init__(self, vocabulary: Vocabulary, embedding_size: int, hidden_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(vocabulary), embedding_size)
        nn.init.normal_(self.embedding.weight, std=0.3 * embedding_size**-0.5)
        self.projection = nn.Sequential(nn.Linear(hidden_size, embedding_size), nn.LayerNorm(embedding_size))
        self.bias = nn.Parameter(torch.zeros(len(vocabulary)))
        # The padding and begin tokens have a count of 0, so their logits are always -inf.
        counts = torch.tensor(list(vocabulary.counts.values()))
        self.register_buffer("log_unigram_counts", counts.log(), persistent=False)

    @property
    def total_bias(self) -> Tensor:
        return self.bias + self.log_unigram_counts

    def forward(self, hidden: Tensor, vocabulary_limit: int | None = None) -> Tensor:
        """Return the logits of all tokens, or of the `vocabulary_limit` most frequent ones."""
        weight = self.embedding.weight[:vocabulary_limit]
        return apply_linear(self.projection(hidden), weight, self.total_bias[:vocabulary_limit])

    def compute_nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return the negative log-likelihood of each row of `targets` (batch, time), in nats, without padding."""
        return sum_without_padding(compute_cross_entropy(self(hidden), targets), targets)

    def compute_training_loss(
        self, hidden: Tensor, targets: Tensor, fraction: float = 1.0, label_smoothing: float = 0.0
    ) -> Tensor:
        """Return `compute_nll` with label smoothing. On a CPU, `fraction` < 1 makes it a faster estimate."""
        features = self.projection(hidden)
        if fraction < 1 and hidden.is_cpu:  # on a GPU, the varying number of candidates would stall every step
            weight, bias, target_indices = self.sample_candidates(targets, fraction)
        else:
            weight, bias, target_indices = self.embedding.weight, self.total_bias, targets
        losses = compute_cross_entropy(F.linear(features, weight, bias), target_indices)
        if label_smoothing:
            losses = losses + label_smoothing * self.compute_smoothing_term(features, targets)
        return sum_without_padding(losses, targets)

    def sample_candidates(self, targets: Tensor, fraction: float) -> tuple[Tensor, Tensor, Tensor]:
        """Select the tokens in `targets` and a random `fraction` of the others, for a sampled softmax.

        Return their weights, their biases, and each target's index among them. A sampled token represents
        1 / `fraction` tokens, so the softmax's denominator is unbiased.
        """
        is_target = torch.zeros_like(self.bias, dtype=torch.bool)
        is_target[targets] = True
        is_target[PAD] = True
        is_candidate = is_target | (torch.rand_like(self.bias) < fraction)
        candidate_ids = is_candidate.nonzero()[:, 0]
        log_importance_weights = torch.where(is_target, 0.0, -math.log(fraction))
        bias = self.total_bias + log_importance_weights
        candidate_indices = is_candidate.cumsum(0) - 1
        return self.embedding(candidate_ids), bias[candidate_ids], candidate_indices[targets]

    def compute_smoothing_term(self, features: Tensor, targets: Tensor) -> Tensor:
        """Return the target's logit minus the mean logit. Label smoothing by ε adds ε times this to the loss."""
        bias = self.total_bias
        weight_difference = self.embedding(targets) - self.embedding.weight[END:].mean(0)
        bias_difference = bias[targets] - bias[END:].mean()
        return (features * weight_difference).sum(-1) + bias_difference


def compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return -log softmax(`logits`)[`targets`], computed in float32."""
    log_probabilities = logits.log_softmax(-1, torch.float32)
    return -log_probabilities.gather(-1, targets[..., None])[..., 0]


def sum_without_padding(losses: Tensor, targets: Tensor) -> Tensor:
    return losses.masked_fill(targets == PAD, 0).sum(1)


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return `F.linear(x, weight, bias)`. For CPU inference it runs as a 1×1 convolution, which is faster on AMD."""
    row_shape = x.shape[:-1]
    if torch.is_grad_enabled() or not x.is_cpu or row_shape.numel() < MIN_CONVOLUTION_ROWS:
        return F.linear(x, weight, bias)
    image = x.reshape(1, 1, -1, x.shape[-1]).movedim(3, 1)  # each row is a pixel, in channels-last memory format
    return F.conv2d(image, weight[..., None, None], bias).movedim(1, 3).reshape(*row_shape, -1)
