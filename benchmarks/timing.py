"""Wall-clock timing that waits for a GPU to finish its work."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")


def read_clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def time_call(function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `function` and its duration in seconds."""
    start_time = read_clock()
    result = function()
    return result, read_clock() - start_time


class Stopwatch:
    """Runs from its creation, except while it is paused."""

    def __init__(self) -> None:
        self.start_time = read_clock()

    def read_seconds(self) -> float:
        return read_clock() - self.start_time

    @contextmanager
    def pause_timing(self) -> Iterator[None]:
        pause_time = read_clock()
        yield
        self.start_time += read_clock() - pause_time
