"""MLflow's server, with a front page that starts in the model-training view."""

import os
import warnings
from pathlib import Path

import uvicorn
from flask import request
from mlflow.server import app, constants

from seqgen.files import read_text
from stages.tracking.store import Store

# The UI keeps these preferences in the browser. Without the first, a click on a run leads to the GenAI pages.
PREFERENCES_SCRIPT = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
</script>"""


def run_server(store: Store, host: str, port: int) -> None:
    """Do what `mlflow server --backend-store-uri` does, in this process."""
    os.environ |= {
        constants.BACKEND_STORE_URI_ENV_VAR: store.uri,
        constants.SERVE_ARTIFACTS_ENV_VAR: "true",
        constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
        constants.ARTIFACTS_DESTINATION_ENV_VAR: store.artifact_directory.as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # background workers that nothing here uses
    }
    warnings.filterwarnings("ignore", "starlette")  # deprecations, which concern MLflow's developers
    app.before_request(serve_front_page)
    uvicorn.run("mlflow.server.fastapi_app:app", host=host, port=port, log_level="warning")


def serve_front_page() -> str | None:
    if request.path != "/":
        return None
    page = read_text(Path(str(app.static_folder), "index.html"))
    return page.replace("</head>", f"{PREFERENCES_SCRIPT}</head>")
