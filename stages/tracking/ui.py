"""MLflow's UI, and the view of a family's runs that its links open."""

import json
import socket
from collections.abc import Iterable

from mlflow.entities import Experiment, Run
from pandas import DataFrame

from seqgen.errors import UserError
from stages.tracking.models import list_headline_keys
from stages.tracking.store import EXPERIMENT_KIND_TAG, Store

LOOPBACK_HOST = "127.0.0.1"
VIEW_NAME = "seqgen"
MAX_PARAM_COLUMNS = 30  # a view is stored in a tag, whose length is limited


def serve_ui(store: Store, family_names: Iterable[str], port: str) -> None:
    """Run MLflow's server, on loopback only."""
    if store.is_remote_server:
        print("MLFLOW_TRACKING_URI names a server, which has its own UI. The tables of runs:")
        print_links(store, family_names, store.uri.rstrip("/"))
        return
    try:
        socket.create_server((LOOPBACK_HOST, int(port))).close()
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(f"cannot serve on port {port}: {error}; choose another with PORT=") from error
    print("MLflow is starting; Ctrl-C stops it. The tables of runs:")
    print_links(store, family_names, f"http://{LOOPBACK_HOST}:{port}")
    from stages.tracking.server import run_server  # only the full installation of MLflow has a server

    run_server(store, LOOPBACK_HOST, int(port))


def print_links(store: Store, family_names: Iterable[str], server_url: str) -> None:
    query = f"workflowType=machine_learning&viewStateShareKey={VIEW_NAME}"
    with store.connect():
        for name in family_names:
            experiment = store.get_experiment(name)
            if experiment.lifecycle_stage == "active":
                print(f"  {name:9}{server_url}/#/experiments/{experiment.experiment_id}/runs?{query}", flush=True)


def save_view(store: Store, experiment: Experiment, family_name: str, runs: list[Run]) -> None:
    """Save a view of the runs' table, as the UI's Views menu does: the headline metrics, and the params that differ."""
    columns = [f"metrics.`{key}`" for key in list_headline_keys(family_name, runs)]
    columns += [f"params.`{key}`" for key in list_varied_params(runs)[:MAX_PARAM_COLUMNS]]
    state = {"selectedColumns": columns, "columnOrder": columns}
    view = {"name": VIEW_NAME, "createdAt": experiment.creation_time, "state": json.dumps(state)}
    tags = EXPERIMENT_KIND_TAG | {f"mlflow.sharedViewState.{VIEW_NAME}": json.dumps(view)}
    for key, value in tags.items():
        if experiment.tags.get(key) != value:
            store.client.set_experiment_tag(experiment.experiment_id, key, value)


def list_varied_params(runs: list[Run]) -> list[str]:
    """Return the params with several values, the model's own before those under `data.` or `training.`."""
    params = DataFrame([run.data.params for run in runs])
    return sorted(params.columns[params.nunique() > 1], key=lambda key: ("." in key, key))
