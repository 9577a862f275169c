"""The base class of all models: what training and scoring call, and how a model is saved and loaded."""

from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from seqgen.data.migration import read_prepared_format, read_upgraded_json, upgrade_weights
from seqgen.data.storage import (
    FORMAT,
    ModelHeader,
    read_dataset_metadata,
    read_header,
    read_model_metadata,
    reject_overwrite,
)
from seqgen.errors import UserError
from seqgen.files import read_bytes, write_bytes, write_json
from seqgen.nn.state import State
from seqgen.training.batches import ExampleDataset, bucket_by_length
from seqgen.training.config import Device, ModelConfig
from seqgen.training.device import allow_tf32, explain_out_of_memory, select_device
from seqgen.training.provenance import Provenance

GPU_EVAL_BATCH_TOKENS = 16_384


class Model(nn.Module):
    family: ClassVar[str]
    config_class: ClassVar[type[ModelConfig]]
    # The constructor's arguments after `config`. Each is a JSON file of the prepared data set and of the saved model.
    metadata_schemas: ClassVar[dict[str, Any]]
    # JSON files that an application of the model keeps with it. The model copies them and never interprets them.
    attachment_names: ClassVar[tuple[str, ...]] = ()
    cpu_eval_batch_tokens: ClassVar[int] = 1024  # few enough that a batch's logits stay in the cache

    config: ModelConfig

    def __init__(self) -> None:
        super().__init__()
        self.attachments: dict[str, Any] = {}
        self.provenance = Provenance()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def uses_cuda_graphs(self) -> bool:
        return self.config.cuda_graphs and self.device.type == "cuda"

    # What a family defines.

    def read_split(self, data_directory: Path, split: str) -> ExampleDataset:
        """Read and encode the split `train`, `valid` or `test` of a prepared data set."""
        raise NotImplementedError

    def compute_nll(self, *tensors: Any) -> Tensor:
        """Return the negative log-likelihood of each example of a batch, in nats."""
        raise NotImplementedError

    def compute_training_loss(self, tensors: tuple[Tensor, ...], state: State) -> tuple[Tensor, State]:
        """Return each example's loss, which may regularise or estimate `compute_nll`, and the next batch's `state`.

        The first batch gets the state `()`. A model of independent examples returns it unchanged.
        """
        return self.compute_nll(*tensors), state

    def get_input_output_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the input and output layers, apart from embeddings. All others are hidden."""
        return []

    # Scoring.

    def split_eval_batches(self, dataset: ExampleDataset, indices: Tensor | None = None) -> list[Tensor]:
        """Split `indices`, by default all examples of `dataset`, into batches of a size that suits the device."""
        max_tokens = self.cpu_eval_batch_tokens if self.device.type == "cpu" else GPU_EVAL_BATCH_TOKENS
        indices = torch.arange(len(dataset)) if indices is None else indices
        return bucket_by_length(indices, dataset.lengths, max_tokens)

    @torch.no_grad()
    @allow_tf32(False)
    def compute_example_nll(self, dataset: ExampleDataset, indices: Tensor | None = None) -> Tensor:
        """Return the NLL of each example of `dataset`, in nats. It is 0 for an example that is not in `indices`."""
        self.eval()
        dataset = dataset.to(self.device)
        batches = self.split_eval_batches(dataset, indices)
        batch_nlls = [self.compute_nll(*dataset.get_rows(batch)) for batch in batches]
        nll = torch.zeros(len(dataset), dtype=torch.double)
        nll[torch.cat(batches)] = torch.cat(batch_nlls).cpu().double()
        return nll

    def compute_mean_nll(self, dataset: ExampleDataset, indices: Tensor | None = None) -> float:
        """Return the nats per token or pixel over the examples `indices`, by default over all."""
        indices = torch.arange(len(dataset)) if indices is None else indices
        return float(self.compute_example_nll(dataset, indices).sum()) / dataset.count_tokens(indices)

    # Storage.

    @classmethod
    def from_dataset(cls, config: ModelConfig, data_directory: Path) -> Self:
        """Build an untrained model for a prepared data set. `config.seed` determines its weights."""
        schemas = cls.metadata_schemas.items()
        metadata = {name: read_dataset_metadata(data_directory, name, schema) for name, schema in schemas}
        torch.manual_seed(config.seed)
        with explain_out_of_memory(config):
            return cls(**{"config": config, **metadata})

    def copy_attachments(self, data_directory: Path) -> None:
        """Take the files `attachment_names` from a prepared data set."""
        self.read_attachments(data_directory, read_prepared_format(data_directory))

    def read_attachments(self, directory: Path, format_version: int) -> None:
        for name in self.attachment_names:
            self.attachments[name] = read_upgraded_json(directory / f"{name}.json", format_version)

    def save(self, directory: str | Path) -> None:
        """Write the model into `directory`. It may replace another model, but no other file."""
        directory = Path(directory)
        documents = {
            name: getattr(self, name).model_dump() for name in ("config", "provenance", *self.metadata_schemas)
        }
        documents |= self.attachments
        reject_overwrite(directory, ["weights.safetensors", *(f"{name}.json" for name in documents)])
        for name, document in documents.items():
            write_json(directory / f"{name}.json", document)
        content = safetensors.torch.save({key: weight.contiguous() for key, weight in self.state_dict().items()})
        write_bytes(directory / "weights.safetensors", content)
        header = ModelHeader(format=FORMAT, family=self.family, weights_sha256=sha256(content).hexdigest())
        header.write(directory / "model.json")  # last, so that an interrupted save does not load

    @classmethod
    def load(cls, directory: str | Path, device: Device = "auto") -> Self:
        directory = Path(directory)
        header = read_header(directory)
        if header.family != cls.family:
            raise UserError(
                f"{directory} holds a model of the {header.family} family; this needs one of the {cls.family} family"
            )
        schemas = {"config": cls.config_class, **cls.metadata_schemas}
        arguments = {name: read_model_metadata(directory, name, schema) for name, schema in schemas.items()}
        with explain_out_of_memory(arguments["config"]):
            model = cls(**arguments)
            model.read_weights(directory / "weights.safetensors", header)
            model.read_attachments(directory, header.format)
            if (directory / "provenance.json").exists():
                model.provenance = Provenance.read(directory / "provenance.json")
            return model.to(select_device(device)).eval()

    def read_weights(self, path: Path, header: ModelHeader) -> None:
        content = read_bytes(path)
        if header.weights_sha256 not in (None, sha256(content).hexdigest()):
            raise UserError(f"{path} is damaged: its SHA-256 differs from the one in model.json")
        try:
            weights = upgrade_weights(safetensors.torch.load(content), self.family, header.format)
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged: {error}") from error
        expected_shapes = {key: weight.shape for key, weight in self.state_dict().items()}
        shapes = {key: weight.shape for key, weight in weights.items()}
        for key in expected_shapes | shapes:
            if shapes.get(key) != expected_shapes.get(key):
                raise UserError(f"{path} does not match the model that the JSON files beside it describe, at {key}")
        self.load_state_dict(weights)
