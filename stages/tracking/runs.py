"""The MLflow runs of one trained model: find or create them, log to them, and link them to DVC's experiments."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Self

from filelock import FileLock, Timeout
from mlflow.entities import Metric, Param, Run, RunTag
from pandas import DataFrame

from seqgen.project import run_git
from stages.tracking.identity import TrainingRecord
from stages.tracking.store import Store, StoreError


class LiveRun:
    """Shows a training in MLflow while it runs. A failure of MLflow only prints a warning and disables logging."""

    def __init__(self, store: Store, record: TrainingRecord, preset: str, is_enabled: bool = True) -> None:
        self.store = store
        self.record = record
        self.preset = preset
        self.is_enabled = is_enabled
        self.lock = get_training_lock(store, record.checkpoint_name)

    def __enter__(self) -> Self:
        if self.is_enabled:
            self.lock.acquire()  # waits for another worker that is training the same model
        self.call_if_available(self.start_run)
        return self

    def __exit__(self, error_class: type[BaseException] | None, *_: object) -> None:
        failure_status = "KILLED" if error_class is KeyboardInterrupt else "FAILED"
        status = failure_status if error_class else "FINISHED"
        self.call_if_available(lambda: self.store.client.set_terminated(self.run_id, status))
        self.lock.release()

    def start_run(self) -> None:
        close_dead_runs(self.store)
        runs = find_runs(self.store, self.record)
        run = runs[0] if runs else create_run(self.store, self.record)
        self.run_id = run.info.run_id
        if "published" not in run.data.tags:
            tag_origin(self.store, run, self.preset)
        self.store.client.update_run(self.run_id, status="RUNNING")
        log_params(self.store, self.run_id, self.record.params)

    def log_progress(self, curve: DataFrame, costs: Sequence[tuple[int, float]]) -> None:
        series = curve.join(DataFrame(costs, columns=["training_tokens", "training_seconds"]))
        series["tokens_per_second"] = series.training_tokens / series.training_seconds
        self.call_if_available(lambda: log_curve(self.store, self.run_id, series))

    def call_if_available(self, action: Callable[[], object]) -> None:
        if not self.is_enabled:
            return
        try:
            with self.store.connect():
                action()
        except StoreError as error:
            error.print_warning()
            self.is_enabled = False


def get_training_lock(store: Store, checkpoint_name: str) -> FileLock:
    """Return the lock that a process holds while it trains a model. The system releases it if the process dies.

    It is reentrant, so that its holder can close the run of a killed process whose checkpoint it resumes.
    """
    return FileLock(store.checkpoint_directory / checkpoint_name / "lock", is_singleton=True)


def close_dead_runs(store: Store) -> None:
    """End the runs of killed trainings. A run without a checkpoint directory here belongs to another checkout."""
    experiment_ids = [experiment.experiment_id for experiment in store.client.search_experiments()]
    for run in store.search_runs(experiment_ids, "status = 'RUNNING' AND tags.identity != ''"):
        checkpoint_name = run.data.tags.get("checkpoint", run.data.tags["identity"])
        if checkpoint_name.isalnum() and (store.checkpoint_directory / checkpoint_name).is_dir():
            with suppress(Timeout), get_training_lock(store, checkpoint_name).acquire(blocking=False):
                store.client.set_terminated(run.info.run_id, "KILLED")


def find_runs(store: Store, record: TrainingRecord) -> list[Run]:
    """Return a model's runs, oldest first. It has one, and one more for each further way of evaluating it."""
    runs = store.search_runs([store.get_experiment_id(record.family)], f"tags.identity = '{record.identity}'")
    return runs[::-1]


def create_run(store: Store, record: TrainingRecord) -> Run:
    tags = {
        "identity": record.identity,
        "checkpoint": record.checkpoint_name,
        "model": record.name,
        "data_hash": record.data_hash,
        "code_hash": record.code_hash,
        **record.environment,
        "dvc": version("dvc"),
        "mlflow": version("mlflow"),
    }
    if record.parent_hash:
        tags |= {"parent": record.params["init_from"], "parent_hash": record.parent_hash}
    return store.client.create_run(store.get_experiment_id(record.family), tags=tags, run_name=record.name)


def tag_origin(store: Store, run: Run, preset: str, dvc_experiment: str | None = None) -> None:
    """Tag `run` with its preset, commit and DVC experiment. A resumed training replaces the tags of its first start."""
    model_name = run.data.tags["model"]
    commit = os.environ.get("DVC_EXP_BASELINE_REV")
    commit = commit or run_git(store.root_directory, "rev-parse", "--verify", "HEAD", check=False)
    tags = {"preset": preset, "git_commit": commit, "mlflow.source.git.commit": commit, "mlflow.runName": model_name}
    dvc_experiment = os.environ.get("DVC_EXP_NAME", dvc_experiment)
    if dvc_experiment:
        tags |= {"dvc_experiment": dvc_experiment, "mlflow.runName": f"{model_name} ({dvc_experiment})"}
    elif "dvc_experiment" in run.data.tags:
        store.client.delete_tag(run.info.run_id, "dvc_experiment")
    log_tags(store, run.info.run_id, tags)


def log_tags(store: Store, run_id: str, tags: dict[str, str]) -> None:
    store.client.log_batch(run_id, tags=[RunTag(key, value) for key, value in tags.items()])


def log_params(store: Store, run_id: str, params: dict[str, object]) -> None:
    """Log each value as `str` formats it. MLflow refuses a param that it already has in another format."""
    store.client.log_batch(run_id, params=[Param(key, str(value)) for key, value in params.items()])


def log_curve(store: Store, run_id: str, curve: DataFrame) -> None:
    """Log the points that the run lacks, so that resuming or publishing again duplicates none."""
    for key in curve.columns.drop("step"):
        logged_points = {(metric.step, metric.value) for metric in store.client.get_metric_history(run_id, key)}
        points = curve[["step", key]].dropna().itertuples(index=False)  # NaN without a validation split
        metrics = [build_metric(key, value, step) for step, value in points if (step, value) not in logged_points]
        store.client.log_batch(run_id, metrics)


def build_metric(key: str, value: float, step: int = 0) -> Metric:
    return Metric(key, value, timestamp=int(1000 * time.time()), step=step)


# A DVC experiment is a git ref. It contains a result if its dvc.lock has the MD5 of the evaluation's record.


def find_dvc_experiment(store: Store, record_md5: str) -> str | None:
    """Return the name of the oldest DVC experiment that contains a result, or None if the last commit does too."""
    refs = find_refs_with_hash(store, ["HEAD", *list_experiment_refs(store, "*")], record_md5)
    return refs[0].rsplit("/", 1)[-1] if refs and refs[0] != "HEAD" else None


def experiment_contains_hash(store: Store, dvc_experiment: str, record_md5: str) -> bool:
    """Return False if the experiment was removed, also if its name has been used again."""
    refs = list_experiment_refs(store, dvc_experiment)
    return bool(refs and find_refs_with_hash(store, refs, record_md5))


def list_experiment_refs(store: Store, name_pattern: str) -> list[str]:
    arguments = ["for-each-ref", "--sort=committerdate", "--format=%(refname)", f"refs/exps/??/*/{name_pattern}"]
    return run_git(store.root_directory, *arguments, check=False).split()


def find_refs_with_hash(store: Store, refs: list[str], md5: str) -> list[str]:
    output = run_git(store.root_directory, "grep", "--files-with-matches", md5, *refs, "--", "dvc.lock", check=False)
    return [line.removesuffix(":dvc.lock") for line in output.split()]
