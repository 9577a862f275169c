"""The records of a training and of an evaluation, whose hashes identify checkpoints and MLflow runs.

They are stage outputs. They contain no time and no run id, so that a rerun writes the same bytes.
"""

import hashlib
import json
from typing import Any

from seqgen.schema import Schema

HASH_LENGTH = 16  # hexadecimal digits


def hash_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:HASH_LENGTH]


class TrainingRecord(Schema):
    family: str
    name: str
    params: dict[str, Any]  # the model's and its data set's, under dotted keys
    data_hash: str
    code_hash: str
    environment: dict[str, str]  # the device and the libraries, which also determine the weights' last digits
    parent_hash: str | None = None  # of the files in `init_from`, for a fine-tuned model

    @property
    def identity(self) -> str:
        return hash_values(self.model_dump(exclude_defaults=True))

    @property
    def checkpoint_name(self) -> str:
        """Return a hash that omits the environment, so that a training resumes on another machine."""
        return hash_values(self.model_dump(exclude={"environment"}, exclude_defaults=True))


class EvaluationRecord(Schema):
    model: str  # the identity of the training
    params: dict[str, Any]
    data_hash: str
    code_hash: str
    figures: dict[str, int | float | str]  # the metrics; this stored key is part of the identity
    held_out_hash: str | None = None  # absent from the records of seqgen 0.3 and earlier

    @property
    def identity(self) -> str:
        return hash_values(self.model_dump(exclude_defaults=True))
