"""A stage's side of logging. A worker process talks to MLflow, so that no fault of it stops or stalls the stage.

This module does not import MLflow. The worker does, while the stage imports torch and works.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from multiprocessing import Pipe
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from filelock import FileLock

from stages.tracking.identity import EvaluationRecord, TrainingRecord

if TYPE_CHECKING:
    from pandas import DataFrame

EXIT_TIMEOUT_SECONDS = 30  # the longest that a finished stage waits for its worker


class TrainingProgress(NamedTuple):
    """All that is known of a training so far. A later one replaces it, so a lost one needs no repetition."""

    record: TrainingRecord
    preset: str
    status: str = "RUNNING"
    curve: "DataFrame | None" = None  # the column `step`, and one for each metric


class Result(NamedTuple):
    """A trained and evaluated model."""

    training: TrainingRecord
    evaluation: EvaluationRecord
    preset: str
    curve: "DataFrame"
    evaluation_path: Path
    model_directory: Path
    samples_directory: Path


class Tracker:
    """Sends messages to a worker process, and at the end of a `with` block waits until they are logged."""

    def __init__(self, root_directory: Path, checkpoint_directory: Path) -> None:
        self.checkpoint_directory = checkpoint_directory
        self.writer = ThreadPoolExecutor(1)  # a write blocks while the pipe is full
        receiver, self.sender = Pipe(duplex=False)
        command = [sys.executable, "-m", "stages.tracking.worker", str(root_directory), str(checkpoint_directory)]
        is_enabled = os.environ.get("RANK", "0") == "0"  # under torchrun, only one process logs
        with receiver:
            self.worker = subprocess.Popen(command, stdin=receiver.fileno()) if is_enabled else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.submit(self.sender.close)
        if self.worker:
            try:
                self.worker.wait(EXIT_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                print_warning(f"MLflow did not finish within {EXIT_TIMEOUT_SECONDS} seconds")
            finally:
                self.worker.kill()

    def send(self, message: TrainingProgress | Result) -> None:
        self.writer.submit(self.sender.send, message)

    @contextmanager
    def start_run(self, record: TrainingRecord, preset: str) -> Iterator["LiveRun"]:
        """Show a training in MLflow during a `with` block, whose outcome is the run's status."""
        run = LiveRun(self, TrainingProgress(record, preset))
        lock = get_training_lock(self.checkpoint_directory, record.checkpoint_name)
        with lock if self.worker else nullcontext():  # waits for another process that is training the same model
            run.set_status("RUNNING")
            try:
                yield run
            except BaseException as error:
                run.set_status("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
                raise
            run.set_status("FINISHED")


class LiveRun:
    def __init__(self, tracker: Tracker, progress: TrainingProgress) -> None:
        self.tracker = tracker
        self.progress = progress

    def set_status(self, status: str) -> None:
        self.progress = self.progress._replace(status=status)
        self.tracker.send(self.progress)

    def log_progress(self, curve: "DataFrame", costs: Sequence[tuple[int, float]]) -> None:
        """`costs` has the total tokens and seconds at each row of `curve`."""
        tokens, seconds = zip(*costs, strict=True)
        curve = curve.assign(training_tokens=tokens, training_seconds=seconds)
        curve["tokens_per_second"] = curve.training_tokens / curve.training_seconds
        self.progress = self.progress._replace(curve=curve)
        self.tracker.send(self.progress)


def get_training_lock(checkpoint_directory: Path, checkpoint_name: str) -> FileLock:
    """Return the lock that a process holds while it trains a model. The system releases it if the process dies."""
    return FileLock(checkpoint_directory / checkpoint_name / "lock")


def print_warning(cause: object) -> None:
    print(f"{cause}\nThe results are kept in files. `make publish` sends them once MLflow works.", file=sys.stderr)
