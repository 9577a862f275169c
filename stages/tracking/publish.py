"""Send results from their files to MLflow, once each, whether they were run, restored, applied or pulled."""

import hashlib
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from seqgen.data.storage import find_model_directory
from seqgen.errors import UserError
from seqgen.families import FAMILIES
from seqgen.files import read_bytes
from stages.tracking.background import Result, print_warning
from stages.tracking.dvc_experiments import DvcExperiments
from stages.tracking.identity import hash_values
from stages.tracking.models import list_headline_keys, log_model
from stages.tracking.runs import (
    build_metric,
    close_dead_runs,
    create_run,
    find_runs,
    format_run_name,
    is_deleted,
    log_curve,
    log_params,
    log_tags,
    report_deleted_experiment,
    tag_origin,
)
from stages.tracking.store import Store, StoreError
from stages.tracking.ui import save_view

MLFLOW_METRIC_NAMES = {"valid_loss": "final_valid_loss"}  # in MLflow, valid_loss is the learning curve
# The checks of sampled and real poems would outnumber all other metrics, so only the artifact metrics.json has them.
POEM_CHECK_KEY = re.compile(r"(raw|constrained|real|chance)_(form|rhyme|tone|faultless|distinct_pairs|copied_\w+)")


def publish_results(store: Store, results: Iterable[Result]) -> bool:
    """Send `results`, and update all stored runs. Return False, with a warning, if MLflow failed."""
    try:
        with store.connect():
            for result in results:
                publish_result(store, result)
            dvc_experiments = DvcExperiments(store.root_directory)
            for family_name in FAMILIES:
                update_runs(store, family_name, dvc_experiments)
    except StoreError as error:
        print_warning(error)
        return False
    return True


def publish_result(store: Store, result: Result) -> None:
    """Send what MLflow lacks of `result`, unless the user has deleted its run or its experiment."""
    if report_deleted_experiment(store, result.training.family):
        return
    run = select_run(store, result)
    if "published" not in run.data.tags:
        log_result(store, run, result)
    if run.info.status != "FINISHED" and not is_deleted(run):
        store.client.set_terminated(run.info.run_id)


def select_run(store: Store, result: Result) -> Run:
    """Return the run of `result`. The first evaluation joins the training's run, and each other one gets a new run."""
    runs_by_evaluation = {run.data.tags.get("evaluation"): run for run in find_runs(store, result.training)}
    run = runs_by_evaluation.get(result.evaluation.identity) or runs_by_evaluation.get(None)
    if run is None:
        run = create_run(store, result.training)
        store.client.set_terminated(run.info.run_id, "FAILED")  # until all is sent, so that no kill leaves it RUNNING
    return run


def log_result(store: Store, run: Run, result: Result) -> None:
    run_id = run.info.run_id
    evaluation = result.evaluation
    record_md5 = hashlib.md5(read_bytes(result.evaluation_path), usedforsecurity=False).hexdigest()  # as in dvc.lock
    tags = {
        "evaluation": evaluation.identity,
        "evaluation_hash": hash_values(evaluation.data_hash, evaluation.code_hash),
        "record_md5": record_md5,
    }
    if evaluation.held_out_hash:
        tags["held_out_hash"] = evaluation.held_out_hash
    metrics = []
    for key, value in evaluation.figures.items():
        if isinstance(value, str):
            tags[key] = value
        elif not POEM_CHECK_KEY.fullmatch(key):
            metrics.append(build_metric(MLFLOW_METRIC_NAMES.get(key, key), value))

    log_tags(store, run_id, tags)
    tag_origin(store, run, result.preset, DvcExperiments(store.root_directory).find_origin(record_md5))
    log_params(store, run_id, result.training.params | evaluation.params)
    store.client.log_batch(run_id, metrics)
    copy_ranking_metric(store, run_id, result.training.family)
    log_curve(store, run_id, result.curve)
    store.client.log_artifacts(run_id, str(result.samples_directory))  # the UI compares only top-level artifacts
    store.client.log_dict(run_id, evaluation.figures, "metrics.json")
    log_model(store.client, run_id, result.model_directory)
    log_tags(store, run_id, {"published": "yes"})


def copy_ranking_metric(store: Store, run_id: str, family_name: str) -> None:
    """Log the metric by which runs rank under a second name too, which the Compare page sorts first."""
    run = store.client.get_run(run_id)
    for key in list_headline_keys(family_name, [run])[:1]:
        if f"_{key}" not in run.data.metrics:
            store.client.log_metric(run_id, f"_{key}", run.data.metrics[key])


def update_runs(store: Store, family_name: str, dvc_experiments: DvcExperiments) -> None:
    """Update a family's stored runs, whether or not the workspace has their results."""
    experiment = store.get_experiment(family_name)
    if experiment.lifecycle_stage != "active":
        return
    close_dead_runs(store, family_name)
    runs = store.search_runs([experiment.experiment_id], "tags.published = 'yes'")
    for run in runs:
        update_names(store, run, dvc_experiments.list_run_names(run.data.tags))
        if "model_id" not in run.data.tags:
            upgrade_run(store, run, family_name)
    save_view(store, experiment, family_name, runs)


def update_names(store: Store, run: Run, names: list[str]) -> None:
    """Name `run` after the DVC experiments `names`. A name that the user gave the run is kept."""
    tags = run.data.tags
    old_names = tags.get("dvc_experiments", tags.get("dvc_experiment", "")).split()
    if names and names != old_names:
        new_tags = {"dvc_experiment": names[-1], "dvc_experiments": " ".join(names)}
        if run.info.run_name == format_run_name(tags["model"], old_names):
            new_tags["mlflow.runName"] = format_run_name(tags["model"], names)
        log_tags(store, run.info.run_id, new_tags)


def upgrade_run(store: Store, run: Run, family_name: str) -> None:
    """Give a run of seqgen 0.4 or earlier a logged model, made from the model among its artifacts."""
    run_id = run.info.run_id
    copy_ranking_metric(store, run_id, family_name)
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            store.client.download_artifacts(run_id, "model", temporary_directory)
            model_directory = find_model_directory(Path(temporary_directory, "model"))
            # Under the name "model", MLflow would mix its files with the artifact's in runs:/<id>/model.
            log_model(store.client, run_id, model_directory, "upgraded_model")
        except (MlflowException, UserError) as error:  # one run with damaged artifacts must not block the others
            print(f"The MLflow run {run_id} gets no logged model: {error}", file=sys.stderr)
