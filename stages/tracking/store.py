"""The project's one MLflow store, which the main checkout and every temporary workspace share."""

import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType

from seqgen.errors import UserError
from stages.tracking.relocation import relocate_experiments

SQLITE_PREFIX = "sqlite:///"
MAX_ERROR_LENGTH = 300  # characters
EXPERIMENT_KIND_TAG = {"mlflow.experimentKind": "custom_model_development"}  # selects the model-training view


class StoreError(UserError):
    """MLflow could not be reached or written to."""


class Store:
    client: MlflowClient  # for use inside `connect`

    def __init__(self, root_directory: Path, checkpoint_directory: Path) -> None:
        """`root_directory` is the main checkout. Each running training holds a lock in `checkpoint_directory`."""
        self.root_directory = root_directory
        self.checkpoint_directory = checkpoint_directory
        self.database_path = root_directory / "mlflow.db"
        self.artifact_directory = root_directory / "mlartifacts"
        self.experiment_prefix = os.environ.get("SEQGEN_EXPERIMENT_PREFIX", "")
        self.default_uri = build_sqlite_uri(self.database_path)
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or self.default_uri
        if self.uri.startswith(SQLITE_PREFIX) and not self.uri.startswith(f"{SQLITE_PREFIX}/"):
            # A path relative to a temporary workspace would be deleted with it.
            self.uri = f"{build_sqlite_uri(root_directory)}/{self.uri.removeprefix(SQLITE_PREFIX)}"
        self.is_remote_server = self.uri.startswith(("http", "databricks"))

    @contextmanager
    def connect(self) -> Iterator[MlflowClient]:
        """Admit one process at a time, since two would both create the database or the same run.

        Any failure in the block becomes a `StoreError`. MLflow passes on the exceptions of all its backends.
        """
        try:
            if self.is_remote_server:  # before the lock, so that processes don't queue for a timeout each
                MlflowClient(self.uri).search_experiments(max_results=1)
            with FileLock(self.database_path.with_suffix(".db.lock")):
                if self.uri == self.default_uri and not self.database_path.exists():
                    self.create_database()
                self.client = MlflowClient(self.uri)
                if self.uri == self.default_uri:
                    relocate_experiments(self)
                yield self.client
        except Exception as error:
            message = " ".join(str(error).split())[:MAX_ERROR_LENGTH]
            raise StoreError(f"MLflow failed with {type(error).__name__}: {message}") from error

    def create_database(self) -> None:
        """Create it under a temporary name, since MLflow cannot open a database whose creation was interrupted."""
        temporary_path = self.database_path.with_suffix(".db.partial")
        temporary_path.unlink(missing_ok=True)
        with chdir(self.root_directory):  # MLflow puts its default experiment's artifacts in the working directory
            MlflowClient(build_sqlite_uri(temporary_path)).search_experiments()
        temporary_path.rename(self.database_path)

    def get_experiment_id(self, family_name: str) -> str:
        return self.get_experiment(family_name).experiment_id

    def get_experiment(self, family_name: str, name: str | None = None) -> Experiment:
        """Return a family's experiment, which is created if necessary. It may be a deleted one."""
        name = name or self.experiment_prefix + family_name
        experiment = self.client.get_experiment_by_name(name)
        if experiment:
            return experiment
        # A server chooses its own location. A database would choose the working directory, which may be temporary.
        artifact_location = None if self.is_remote_server else (self.artifact_directory / family_name).as_uri()
        return self.client.get_experiment(self.client.create_experiment(name, artifact_location, EXPERIMENT_KIND_TAG))

    def search_runs(
        self, experiment_ids: list[str], query: str = "", view_type: int = ViewType.ACTIVE_ONLY
    ) -> list[Run]:
        """Return all runs that match `query`, newest first."""
        page = self.client.search_runs(experiment_ids, query, view_type)
        runs = list(page)
        while page.token:
            page = self.client.search_runs(experiment_ids, query, view_type, page_token=page.token)
            runs += page
        return runs


def build_sqlite_uri(path: Path) -> str:
    """Quote the two characters that SQLAlchemy would interpret."""
    return SQLITE_PREFIX + path.as_posix().replace("%", "%25").replace("?", "%3F")
