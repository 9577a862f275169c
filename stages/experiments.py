"""Connect the workspace to MLflow: `make publish` and `make ui`."""

from seqgen.families import FAMILIES
from stages.params import load_params
from stages.paths import CHECKPOINT_DIRECTORY, ROOT_DIRECTORY
from stages.records import read_result
from stages.tracking.publish import publish_results
from stages.tracking.store import Store
from stages.tracking.ui import serve_ui

STORE = Store(ROOT_DIRECTORY, CHECKPOINT_DIRECTORY)


def publish_workspace() -> bool:
    """Send MLflow the results of all models in params.yaml that it lacks. Return False if MLflow failed."""
    params = load_params()
    results = [read_result(paths, params.preset) for paths in params.get_model_configs()]
    return publish_results(STORE, filter(None, results))


def serve_workspace(port: str) -> None:
    publish_workspace()
    serve_ui(STORE, FAMILIES, port)
