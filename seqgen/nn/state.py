"""What a sequence layer remembers between calls: nested tuples of tensors, each with the batch on axis 0."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch import Tensor

State = tuple[Any, ...]  # each item is a Tensor or a State
StateType = TypeVar("StateType", bound=State)


def map_state(function: Callable[[Tensor], Tensor], state: StateType) -> StateType:
    """Apply `function` to each tensor. A NamedTuple keeps its type."""
    items = (function(item) if isinstance(item, Tensor) else map_state(function, item) for item in state)
    make_tuple = getattr(state, "_make", tuple)
    return cast(StateType, make_tuple(items))


def list_tensors(state: State) -> list[Tensor]:
    tensors = []
    for item in state:
        tensors += [item] if isinstance(item, Tensor) else list_tensors(item)
    return tensors


def select_state(state: StateType, indices: Tensor) -> StateType:
    """Return the rows `indices` of `state`. A search calls this when it reorders its hypotheses."""
    return map_state(lambda tensor: tensor.index_select(0, indices), state)


def reset_state(state: State, is_reset: Tensor) -> State:
    """Return `state` with zeros in the rows where `is_reset` is true. Zeros are the state at the start of a text."""
    return map_state(lambda tensor: tensor.masked_fill(is_reset.view(-1, *[1] * (tensor.ndim - 1)), 0), state)


def detach_state(state: State) -> State:
    """Return `state` without its gradient history, as truncated backpropagation through time requires."""
    return map_state(Tensor.detach, state)
