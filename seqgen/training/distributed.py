"""Data-parallel training under `torchrun`. With one process, every operation here is the identity."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor, distributed, nn

T = TypeVar("T")


class DistributedContext(NamedTuple):
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0  # the rank on this machine

    @classmethod
    def from_environment(cls) -> Self:
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_RANK"]))

    @contextmanager
    def init_process_group(self, device: torch.device) -> Iterator[None]:
        if self.world_size == 1:
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(self.local_rank)
        # Python objects travel through gloo, so that exchanging them never waits for a GPU.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Return `module` such that its backward pass averages the gradients over all ranks."""
        return module if self.world_size == 1 else nn.parallel.DistributedDataParallel(module)

    def shard_indices(self, indices: Tensor) -> tuple[Tensor, int]:
        """Return this rank's slice of `indices` and its loss scale: `world_size`, because DDP averages gradients."""
        local_indices = indices[self.rank :: self.world_size]
        if len(local_indices) == 0:  # the rank must still take part in the averaging, with a gradient of zero
            return indices[:1], 0
        return local_indices, self.world_size

    def all_reduce_mean(self, value: Tensor) -> Tensor:
        if self.world_size == 1:
            return value
        distributed.all_reduce(value)
        return value / self.world_size

    def broadcast_object(self, value: T) -> T:
        """Return rank 0's `value`."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def all_gather_objects(self, value: T) -> list[T]:
        """Return every rank's `value`, in order of rank."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values
