"""The project's paths. A relative one is in the running experiment's workspace, which may be a temporary copy."""

import os
from pathlib import Path
from typing import NamedTuple

# What must outlive a temporary workspace is under the main checkout.
ROOT_DIRECTORY = Path(os.environ.get("DVC_ROOT", ".")).resolve()
DOWNLOAD_DIRECTORY = ROOT_DIRECTORY / "data/downloads"
CHECKPOINT_DIRECTORY = ROOT_DIRECTORY / ".checkpoints"

PIPELINE_PATH = Path("dvc.yaml")
LOCK_PATH = Path("dvc.lock")
PARAMS_PATH = Path("params.yaml")
APPLIED_PRESET_PATH = Path(".params.preset")  # params.yaml as the last preset wrote it
REPORT_PATH = Path("report.html")
PRESET_DIRECTORY = Path("presets")
RAW_DIRECTORY = Path("data/.copies")  # not data/raw, where users keep their originals
PREPARED_DIRECTORY = Path("data/prepared")
SUMMARY_DIRECTORY = Path("metrics/datasets")
CURVE_DIRECTORY = Path("metrics/curves")


class ModelPaths(NamedTuple):
    family: str
    name: str

    def __str__(self) -> str:
        return f"{self.family}/{self.name}"

    @property
    def directory(self) -> Path:
        return Path("models", self.family, self.name)

    @property
    def curve(self) -> Path:
        return CURVE_DIRECTORY / self.family / f"{self.name}.csv"

    @property
    def metrics(self) -> Path:
        return Path("metrics", self.family, f"{self.name}.json")

    @property
    def samples(self) -> Path:
        return Path("metrics/samples", self.family, self.name)

    @property
    def training_record(self) -> Path:
        return self.directory / "training.json"

    @property
    def evaluation_record(self) -> Path:
        return Path("metrics/records", self.family, f"{self.name}.json")
