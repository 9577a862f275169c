"""What the benchmarks share: seqgen's side, run by the pipeline's own calls, and the comparison of two sides."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benchmarks.timing import time_call
from seqgen.families import FAMILIES
from seqgen.preprocessing.prepare import prepare_splits
from seqgen.training.config import ModelConfig, TrainingConfig
from seqgen.training.device import select_device, should_use_bf16
from seqgen.training.loop import TrainerOptions, train_on_dataset
from stages.download import fetch_source
from stages.params import Params
from stages.preset import resolve_preset

Results = dict[str, Any]


class Measurement(NamedTuple):
    seconds: float
    quality: float
    details: Results = {}


@dataclass
class Benchmark:
    device: Literal["cpu", "cuda"] = "cpu"
    preset: str = "quick"  # has seqgen's recipes
    budget_fraction: float = 1.0
    model_directory: Path | None = None  # of the model to sample from
    work_directory: Path = Path(".benchmarks")

    @cached_property
    def params(self) -> Params:
        return resolve_preset(self.preset)

    @property
    def peer_uses_bf16(self) -> bool:
        """A peer uses bf16 wherever seqgen does."""
        return should_use_bf16(select_device(self.device), TrainingConfig())

    def scale_count(self, count: int) -> int:
        return max(round(self.budget_fraction * count), 1)

    def fetch_files(self, source: Path, name: str) -> Path:
        raw_directory = self.work_directory / "raw" / name
        shutil.rmtree(raw_directory, ignore_errors=True)  # it may hold the files of another preset's source
        fetch_source(source, raw_directory)
        return raw_directory

    def prepare_dataset(self, family: str) -> Path:
        """Prepare the data set of the preset's first model of `family`, and return its directory."""
        name = self.get_config(family).dataset
        config = self.params.datasets[name]
        data_directory = self.work_directory / "prepared" / name
        prepare_splits(config, self.fetch_files(Path(config.source), name), data_directory)
        return data_directory

    def get_config(self, family: str, index: int = 0) -> ModelConfig:
        """Return the params of the preset's model `index` of `family`, with its steps scaled."""
        config = list_configs(self.params, family)[index]
        return update_training(config, steps=self.scale_count(config.training.steps))

    def train_model(self, family: str, data_directory: Path, index: int = 0) -> tuple[Any, float]:
        """Return a trained model and the seconds taken. Unlike a peer's, they include reading and validation."""
        model_class = FAMILIES[family].get_model_class()
        config = self.get_config(family, index)
        return time_call(lambda: train_on_dataset(model_class, config, data_directory, TrainerOptions(self.device))[0])


def list_configs(params: Params, family: str) -> list[ModelConfig]:
    return [config for paths, config in params.get_model_configs().items() if paths.family == family]


def update_training(config: ModelConfig, **training_params: Any) -> ModelConfig:
    return config.model_copy(update={"training": config.training.model_copy(update=training_params)})


def compare_measurements(ours: Measurement, peer: Measurement, reached: bool | None = None) -> Results:
    """Return the speed ratio and both sides' values. The ratio counts only if seqgen `reached` the peer's quality."""
    results: Results = {"ratio": peer.seconds / ours.seconds}
    if reached is not None:
        results["reached"] = reached
    for prefix, measurement in {"": ours, "peer_": peer}.items():
        values = {"quality": measurement.quality, "seconds": measurement.seconds, **measurement.details}
        results |= {f"{prefix}{key}": value for key, value in values.items()}
    return results
