"""The process that logs a stage's messages to MLflow. It reads them from standard input, until that is closed."""

import gc
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

from stages.tracking.background import Result, TrainingProgress, print_warning

UPDATE_INTERVAL_SECONDS = 1  # the least time between two updates, which bounds the CPU time taken from a training
FINAL_ATTEMPT_COUNT = 2
SLOW_FAILURE_SECONDS = 3  # an attempt that fails after this long has timed out


class Worker:
    """Logs the newest message, and tries again after a failure."""

    def __init__(self, root_directory: Path, checkpoint_directory: Path) -> None:
        self.root_directory = root_directory
        self.checkpoint_directory = checkpoint_directory
        self.message: TrainingProgress | Result | None = None
        self.run_id: str | None = None
        self.is_up_to_date = False  # so that the store is opened before the first message
        self.has_timed_out = False
        self.has_warned = False

    def run(self, connection: Connection) -> None:
        try:
            while True:
                self.update_store()
                self.receive_messages(connection)
        except EOFError:
            for _ in range(FINAL_ATTEMPT_COUNT):
                if self.message and not self.has_timed_out:  # the stage is waiting now
                    self.update_store()

    def receive_messages(self, connection: Connection) -> None:
        deadline = time.monotonic() + UPDATE_INTERVAL_SECONDS
        while connection.poll(deadline - time.monotonic()):
            self.message = connection.recv()
            self.is_up_to_date = False

    def update_store(self) -> None:
        if self.is_up_to_date:
            return
        start_time = time.monotonic()
        try:
            from stages.tracking.publish import publish_result
            from stages.tracking.runs import log_progress
            from stages.tracking.store import Store

            store = Store(self.root_directory, self.checkpoint_directory)
            with store.connect():
                if isinstance(self.message, TrainingProgress):
                    self.run_id = log_progress(store, self.message, self.run_id)
                elif self.message:
                    publish_result(store, self.message)
        except Exception as error:  # also that of a missing or broken installation
            self.has_timed_out = time.monotonic() - start_time > SLOW_FAILURE_SECONDS
            if not self.has_warned:
                print_warning(error)
                self.has_warned = True
        else:
            self.is_up_to_date = True
            self.has_timed_out = False


def main(root_directory: str, checkpoint_directory: str) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # an interrupted stage still sends its run's status
        signal.signal(signal_number, signal.SIG_IGN)
    Worker(Path(root_directory), Path(checkpoint_directory)).run(Connection(os.dup(sys.stdin.fileno())))
    gc.freeze()  # or the exit would collect all of MLflow's objects


if __name__ == "__main__":
    main(*sys.argv[1:])
