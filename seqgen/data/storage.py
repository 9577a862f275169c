"""The JSON files of a model directory and of a prepared data set. Needs no torch, so a wrong path fails quickly."""

from pathlib import Path
from typing import Any

from seqgen.data.migration import read_prepared_format, read_upgraded_json
from seqgen.errors import UserError
from seqgen.schema import Schema, validate_as

FORMAT = 3


class ModelHeader(Schema, extra="ignore"):
    """The content of model.json."""

    format: int
    family: str
    weights_sha256: str | None = None  # absent from formats 1 and 2


def read_header(model_directory: Path) -> ModelHeader:
    path = model_directory / "model.json"
    if not path.is_file():
        raise UserError(
            f"{model_directory} holds no trained model; train one with `make run`, or name another directory"
        )
    header = ModelHeader.read(path)
    reject_newer_format(model_directory, header.format)
    return header


def find_model_directory(directory: Path) -> Path:
    """Return `directory`, or the model inside it if it is a downloaded MLflow model. No code of that is run."""
    headers = list(directory.glob("data/*/model.json")) if (directory / "MLmodel").is_file() else []
    return headers[0].parent if headers else directory


def reject_overwrite(directory: Path, file_names: list[str]) -> None:
    """Raise a `UserError` if `directory` has one of `file_names` and does not hold a model."""
    if (directory / "model.json").exists():
        read_header(directory)  # fails if the file is not a model's header
        return
    for name in file_names:
        if (directory / name).exists():
            raise UserError(
                f"saving would overwrite {directory / name}, which is not a model's; name another directory"
            )


def read_model_metadata(model_directory: Path, name: str, schema: Any) -> Any:
    """Read `<name>.json` of a model as `schema`, upgraded to the current format."""
    return read_metadata(model_directory / f"{name}.json", schema, read_header(model_directory).format)


def read_dataset_metadata(data_directory: Path, name: str, schema: Any) -> Any:
    """Read `<name>.json` of a prepared data set as `schema`, upgraded to the current format."""
    return read_metadata(data_directory / f"{name}.json", schema, read_prepared_format(data_directory))


def read_metadata(path: Path, schema: Any, format_version: int) -> Any:
    reject_newer_format(path.parent, format_version)
    return validate_as(schema, read_upgraded_json(path, format_version), path)


def reject_newer_format(directory: Path, format_version: int) -> None:
    if format_version > FORMAT:
        raise UserError(
            f"{directory} has format {format_version}, but this seqgen reads up to {FORMAT}; upgrade seqgen"
        )
