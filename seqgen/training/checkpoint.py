"""The file from which an interrupted training resumes, and when it is written."""

import io
import time
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch

from seqgen.errors import UserError
from seqgen.files import read_bytes, write_bytes

MAX_CHECKPOINT_INTERVAL_SECONDS = 50
MIN_CHECKPOINT_COUNT = 12  # over a whole training
CHECKSUM_SIZE = 32  # bytes of SHA-256 at the end of the file, since torch.load verifies nothing


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    buffer.write(sha256(buffer.getvalue()).digest())
    write_bytes(path, buffer.getvalue())


def read_checkpoint(path: Path | None) -> dict[str, Any] | None:
    if path is None or not path.exists():
        return None
    content = read_bytes(path)
    payload = content[:-CHECKSUM_SIZE]
    if sha256(payload).digest() != content[-CHECKSUM_SIZE:]:
        raise UserError(f"{path} is damaged: its SHA-256 is wrong; delete it to train from the start")
    return torch.load(io.BytesIO(payload), map_location="cpu", weights_only=True)


class Stopwatch:
    """Counts the time since its creation, starting at `initial_seconds`."""

    def __init__(self, initial_seconds: float = 0.0) -> None:
        self.start_time = time.monotonic() - initial_seconds

    def get_seconds(self) -> float:
        return time.monotonic() - self.start_time


class CheckpointTimer:
    """Schedules the checkpoints of a training of `total_steps`, from the speed of its steps so far."""

    def __init__(self, total_steps: int) -> None:
        self.total_steps = total_steps
        self.step_count = 0
        self.stopwatch = Stopwatch()
        self.checkpoint_time = time.monotonic()

    def record_step(self) -> bool:
        """Count one step, and return whether a checkpoint is due after it."""
        self.step_count += 1
        total_seconds = self.stopwatch.get_seconds() / self.step_count * self.total_steps
        interval = min(total_seconds / MIN_CHECKPOINT_COUNT, MAX_CHECKPOINT_INTERVAL_SECONDS)
        is_due = time.monotonic() - self.checkpoint_time >= interval
        if is_due:
            self.checkpoint_time = time.monotonic()
        return is_due
