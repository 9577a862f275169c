"""Dropout for sequences of shape (batch, time, features), after Gal and Ghahramani (2016).

Both kinds draw far fewer random numbers than ordinary dropout, which matters on a CPU.
"""

from torch import Tensor, nn
from torch.nn import functional as F


class LockedDropout(nn.Dropout):
    """Drops the same features at every time step of a sequence."""

    def forward(self, input: Tensor) -> Tensor:
        batch_size, _, feature_count = input.shape
        return apply_shared_mask(self, input, (batch_size, 1, feature_count))


class TokenDropout(nn.Dropout):
    """Drops all features of some time steps."""

    def forward(self, input: Tensor) -> Tensor:
        batch_size, step_count, _ = input.shape
        return apply_shared_mask(self, input, (batch_size, step_count, 1))


def apply_shared_mask(dropout: nn.Dropout, x: Tensor, mask_shape: tuple[int, ...]) -> Tensor:
    if not dropout.training or dropout.p == 0:
        return x
    return x * F.dropout(x.new_ones(mask_shape), dropout.p)
