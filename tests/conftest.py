import os

# The workers share the cores. Set before torch loads, and inherited by every stage that a test starts.
os.environ["OMP_NUM_THREADS"] = "1"
for name in [name for name in os.environ if name.startswith(("DVC_", "SEQGEN_", "MLFLOW_TRACKING"))]:
    del os.environ[name]

import pytest  # noqa: E402
import torch  # noqa: E402
from filelock import FileLock  # noqa: E402
from hypothesis import settings  # noqa: E402

import stages.tracking  # noqa: E402, F401  (turns MLflow's telemetry off)
from seqgen.files import read_json, write_json  # noqa: E402
from seqgen.preprocessing.config import PoemsConfig  # noqa: E402
from seqgen.preprocessing.download import download_source  # noqa: E402
from seqgen.preprocessing.prepare import prepare_splits  # noqa: E402

from factories import CHECKOUT  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU, and there is none")
    torch.manual_seed(0)


def pytest_collection_modifyitems(items):
    """Schedule the long pipeline tests first, so that the short tests balance the workers' load at the end."""
    items.sort(key=lambda item: item.path.parent.name != "pipeline")


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """Return a temporary directory that all xdist workers share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory


@pytest.fixture(scope="session")
def songci(shared_directory):
    """Prepare all Song ci once. Return the raw directory, the prepared directory and the summary."""
    raw_directory = shared_directory / "raw"
    data_directory = shared_directory / "songci"
    summary_path = data_directory / "summary.json"
    with FileLock(data_directory.with_suffix(".lock")):
        if not summary_path.exists():
            manifest_path = CHECKOUT / "data/sample/songci/manifest.json"
            download_source(manifest_path, raw_directory, shared_directory / "downloads")
            write_json(summary_path, prepare_splits(PoemsConfig(source=""), raw_directory, data_directory))
    return raw_directory, data_directory, read_json(summary_path)
