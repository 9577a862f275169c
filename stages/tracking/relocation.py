"""Follow a moved project.

The database holds absolute artifact locations, and no MLflow call changes one, so the runs are copied into a new
experiment. Each step can be repeated after an interruption.
"""

import shutil
from typing import TYPE_CHECKING

from mlflow.entities import Experiment, Param, Run, ViewType

from stages.tracking.models import upload_model

if TYPE_CHECKING:
    from stages.tracking.store import Store


def relocate_experiments(store: "Store") -> None:
    for experiment in store.client.search_experiments():
        moved_suffix = f" (moved, id {experiment.experiment_id})"  # MLflow reserves the names of deleted ones too
        name = experiment.name.removesuffix(moved_suffix)
        parent_uri, _, family_name = experiment.artifact_location.rpartition("/")
        if not parent_uri.endswith(f"/{store.artifact_directory.name}") or not name.endswith(family_name):
            continue  # the user created or renamed it
        if parent_uri != store.artifact_directory.as_uri():
            store.client.rename_experiment(experiment.experiment_id, name + moved_suffix)
            move_experiment(store, experiment, family_name, store.get_experiment(family_name, name).experiment_id)


def move_experiment(store: "Store", old_experiment: Experiment, family_name: str, experiment_id: str) -> None:
    """Move the runs, models and artifacts of `old_experiment` into another experiment, and delete the old one."""
    for key, value in old_experiment.tags.items():
        store.client.set_experiment_tag(experiment_id, key, value)
    for run in store.search_runs([old_experiment.experiment_id], view_type=ViewType.ALL):
        copies = store.search_runs([experiment_id], f"tags.moved_from = '{run.info.run_id}'", ViewType.ALL)
        tags = run.data.tags | {"moved_from": run.info.run_id}
        new_run = copies[0] if copies else store.client.create_run(experiment_id, run.info.start_time, tags)
        if new_run.info.lifecycle_stage == "active":
            copy_run_data(store, run, new_run.info.run_id)
            move_artifacts(store, run, new_run.info.run_id, family_name)
            if run.info.lifecycle_stage == "deleted":  # without a deleted copy, it would be published again
                store.client.delete_run(new_run.info.run_id)
    store.client.delete_experiment(old_experiment.experiment_id)


def copy_run_data(store: "Store", run: Run, new_run_id: str) -> None:
    params = [Param(key, value) for key, value in run.data.params.items()]
    metrics = [point for key in run.data.metrics for point in store.client.get_metric_history(run.info.run_id, key)]
    store.client.log_batch(new_run_id, metrics, params)
    if run.info.status != "RUNNING":
        store.client.set_terminated(new_run_id, run.info.status, run.info.end_time)


def move_artifacts(store: "Store", run: Run, new_run_id: str, family_name: str) -> None:
    run_directory = store.artifact_directory / family_name / run.info.run_id
    if run_directory.exists():
        run_directory.rename(run_directory.with_name(new_run_id))
    for model in store.client.search_logged_models([run.info.experiment_id], f"source_run_id = '{run.info.run_id}'"):
        model_directory = store.artifact_directory / family_name / "models" / model.model_id
        if (model_directory / "artifacts").exists():
            upload_model(store.client, new_run_id, family_name, model_directory / "artifacts", model.name)
            store.client.delete_logged_model(model.model_id)
            shutil.rmtree(model_directory)
