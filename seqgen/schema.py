"""Validate params and stored JSON files, with error messages that name the key, its value and the valid values."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from seqgen.errors import UserError
from seqgen.files import read_json, write_json

MAX_QUOTED_LENGTH = 60  # characters of an invalid value


class Schema(BaseModel):
    """An immutable record that rejects unknown keys and wrong types, so that a typo never selects a default."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def validate_values(cls, values: Any, source_name: object) -> Self:
        return validate_as(cls, values, source_name)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.validate_values(read_json(path), path)

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump())


def validate_as(annotation: Any, values: Any, source_name: object) -> Any:
    """Convert `values` to a `Schema` class or a union of them. A `UserError` has one line for each invalid key."""
    try:
        return TypeAdapter(annotation).validate_python(values)
    except ValidationError as error:
        lines = [f"{source_name}: {format_validation_error(details, values)}" for details in error.errors()]
        raise UserError("\n".join(lines)) from error


def format_validation_error(error: ErrorDetails, values: Any) -> str:
    key = ".".join(find_key_path(error, values)) or "the content"
    kind_key = "kind" if key == "the content" else f"{key}.kind"
    value = json.dumps(error["input"], ensure_ascii=False, default=str)[:MAX_QUOTED_LENGTH]
    context = error.get("ctx", {})
    match error["type"]:
        case "missing":
            return f"{key} is missing"
        case "extra_forbidden":
            return f"{key} is not a known key"
        case "literal_error":
            return f"{key} is {value}; choose from {format_choices(context['expected'])}"
        case "union_tag_invalid":
            return f'{kind_key} is "{context["tag"]}"; choose from {format_choices(context["expected_tags"])}'
        case "union_tag_not_found":
            return f"{kind_key} is missing"
        case "model_type" | "model_attributes_type" | "dict_type":
            return f"{key} is {value}; it should be a map of keys to values"
        case _:
            return f"{key} is {value}; {error['msg'].replace('Input', 'it').removeprefix('Value error, ')}"


def find_key_path(error: ErrorDetails, values: Any) -> list[str]:
    """Return the keys from the root of `values` to the error, without those that pydantic adds for a union's tag."""
    path = []
    for key in error["loc"]:
        if isinstance(values, dict) and key in values:
            path.append(str(key))
            values = values[key]
    if error["type"] == "missing":
        path.append(str(error["loc"][-1]))
    return path


def format_choices(quoted_choices: str) -> str:
    return quoted_choices.replace("'", "").replace(" or ", ", ")
