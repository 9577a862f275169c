"""The running stage: its name, and a snapshot of its dependencies at its start."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqgen.errors import UserError
from seqgen.files import list_data_files
from stages.params import flatten_params, read_yaml, validate_params
from stages.paths import PARAMS_PATH, PIPELINE_PATH
from stages.tracking.identity import hash_values


class Stage:
    """A snapshot of the params and files that dvc.yaml lists for one stage.

    DVC hashes them after the command has run, so it would record an edit made meanwhile as if the stage had used it.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        group, _, self.key = name.partition("@")  # the key names a model or a data set
        values = read_yaml(PARAMS_PATH)
        self.params = validate_params(values, PARAMS_PATH)
        definition = resolve_definition(group, self.key, flatten_params(values))
        self.param_keys = definition.get("params", [])
        self.dependency_paths = [Path(path) for path in definition["deps"]]
        self.param_values = select_params(values, self.param_keys)
        self.file_hashes = hash_files(self.dependency_paths)
        self.data_hash = self.hash_dependencies("data")
        self.code_hash = self.hash_dependencies("seqgen", "stages")

    def hash_dependencies(self, *directories: str) -> str:
        """Return one hash of the dependency files under `directories`."""
        files = [file for file in self.file_hashes if any(map(file.is_relative_to, directories))]
        return hash_values(*(self.file_hashes[file] for file in files))

    def reject_changed_dependencies(self) -> None:
        """Raise a `UserError` that names each param and file that differs from the snapshot."""
        changed_keys = find_changed_keys(self.param_values, select_params(read_yaml(PARAMS_PATH), self.param_keys))
        changed_keys += find_changed_keys(self.file_hashes, hash_files(self.dependency_paths))
        if changed_keys:
            raise UserError(
                f"{', '.join(changed_keys)} changed while {self.name} was running, so its result is not recorded. "
                "Run it again; a training resumes from its checkpoint if you undo the change first."
            )


def get_stage_name() -> str:
    """Read the name from the environment, since a shell would interpret a key that is part of the command."""
    address = os.environ.get("DVC_STAGE")
    if not address:
        raise UserError("DVC_STAGE is not set; run a stage with `dvc repro STAGE`")
    return re.sub(r"^[./]*dvc\.yaml:", "", address)  # DVC adds this prefix when it is run from a subdirectory


def resolve_definition(group: str, key: str, values: dict[str, Any]) -> dict[str, Any]:
    """Return the `params` and `deps` of `group` in dvc.yaml, with `${key}` and `${item.…}` substituted."""
    definition = read_yaml(PIPELINE_PATH)["stages"][group]
    if "foreach" not in definition:
        return definition
    item_key = f"{definition['foreach'].strip('${}')}.{key}"
    if not any(name.startswith(f"{item_key}.") for name in values):
        raise UserError(f"{item_key} was removed from {PARAMS_PATH} after DVC had started; run the command again")

    def substitute_variable(match: re.Match[str]) -> str:
        return key if match[1] == "key" else values[item_key + match[1].removeprefix("item")]

    return {
        field: [re.sub(r"\$\{(.+?)\}", substitute_variable, template) for template in definition["do"].get(field, [])]
        for field in ("params", "deps")
    }


def select_params(values: dict[str, Any] | None, keys: list[str]) -> dict[str, Any]:
    """Return the values at or under `keys`, by dotted key."""
    prefixes = tuple(f"{key}." for key in keys)
    return {key: value for key, value in flatten_params(values or {}).items() if f"{key}.".startswith(prefixes)}


def hash_files(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the SHA-256 of each existing file at or under `paths`."""
    hashes = {}
    for path in paths:
        for file in list_data_files(path):
            if file.is_file() and "__pycache__" not in file.parts:
                with file.open("rb") as stream:
                    hashes[file] = hashlib.file_digest(stream, "sha256").hexdigest()
    return hashes


def find_changed_keys(before: dict[Any, Any], after: dict[Any, Any]) -> list[str]:
    return [str(key) for key in before | after if before.get(key) != after.get(key)]
