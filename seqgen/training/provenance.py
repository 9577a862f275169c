"""What a model was trained from: its parent, if it was fine-tuned, and a checksum of each training example."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np

from seqgen.data.pairs import read_prepared_pairs
from seqgen.data.storage import read_dataset_metadata
from seqgen.data.texts import Corpus, read_prepared_stream, read_prepared_texts
from seqgen.schema import Schema

ExampleUnit = Literal["text", "sentence", "pair", "image"]

CHECKSUM_BYTES = 6  # among a million checksums, about one example in 300 million matches by chance
CHECKSUM_LENGTH = 8  # characters of one checksum in base64
SENTENCE = re.compile(r"[^\s.!?。！？][^\r\n.!?。！？]{29,}")  # one of under 30 characters recurs by chance


class Provenance(Schema):
    """The content of provenance.json. A model that was saved without that file has the defaults."""

    init_from: str | None = None  # the parent's directory, unless it was only in memory
    parent_weights_sha256: str | None = None
    example_unit: ExampleUnit | None = None  # None if the training examples are unknown
    checksums: str = ""  # of the training examples, sorted and concatenated
    parent: "Provenance | None" = None

    @classmethod
    def from_dataset(cls, data_directory: Path) -> Self:
        checksums = sorted(set(compute_checksums(data_directory, "train")))
        return cls(example_unit=get_example_unit(data_directory), checksums="".join(checksums))

    def list_ancestors(self) -> list["Provenance"]:
        return [self.parent, *self.parent.list_ancestors()] if self.parent else []

    def count_seen_by_parent(self, data_directory: Path) -> dict[str, int]:
        """Count the held-out examples that the parent or an earlier ancestor trained on.

        The result is empty unless every ancestor has checksums of such examples, since a count could be too low.
        """
        ancestors = self.list_ancestors()
        if {ancestor.example_unit for ancestor in ancestors} != {get_example_unit(data_directory)}:
            return {}
        text = "".join(ancestor.checksums for ancestor in ancestors)
        seen_checksums = {text[start : start + CHECKSUM_LENGTH] for start in range(0, len(text), CHECKSUM_LENGTH)}
        counts = {}
        for split, key in (("test", "seen_by_parent"), ("valid", "valid_seen_by_parent")):
            checksums = list(compute_checksums(data_directory, split))
            if checksums:
                counts[key] = sum(checksum in seen_checksums for checksum in checksums)
        return counts


def get_example_unit(data_directory: Path) -> ExampleUnit:
    if (data_directory / "train.tsv").exists():
        return "pair"
    if (data_directory / "train.txt").exists():
        return "sentence" if read_dataset_metadata(data_directory, "corpus", Corpus).is_stream else "text"
    return "image"


def compute_checksums(data_directory: Path, split: str) -> Iterator[str]:
    for example in read_examples(data_directory, split):
        content = example.encode() if isinstance(example, str) else example
        yield base64.b64encode(hashlib.blake2b(content, digest_size=CHECKSUM_BYTES).digest()).decode()


def read_examples(data_directory: Path, split: str) -> Iterable[str | bytes]:
    """Return the examples of `split`, without their labels. Those of a continuous text are its sentences."""
    path = data_directory / split
    match get_example_unit(data_directory):
        case "text":
            return (example.text for example in read_prepared_texts(path.with_suffix(".txt")))
        case "sentence":
            return (sentence[0] for sentence in SENTENCE.finditer(read_prepared_stream(path.with_suffix(".txt"))))
        case "pair":
            return map(str, read_prepared_pairs(path.with_suffix(".tsv")))
        case "image":
            return (image.tobytes() for image in np.load(path.with_suffix(".npy")))
