"""Recognise the long n-grams of the training poems, without storing their text."""

import base64
import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator

from seqgen.data.chinese import extract_ngrams
from seqgen.schema import Schema

CHECKSUM_DTYPE = "<u4"


class NgramIndex(Schema):
    """The content of runs.json."""

    checksums: str = ""  # the CRC-32 of each n-gram, sorted, little-endian, in base64

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        ngrams = (ngram for text in texts for ngram in extract_ngrams(text))
        checksums = np.fromiter(map(compute_checksum, ngrams), CHECKSUM_DTYPE)
        return cls(checksums=base64.b64encode(np.sort(checksums).tobytes()).decode())

    @field_validator("checksums")
    @classmethod
    def validate_checksums(cls, checksums: str) -> str:
        try:
            decode_checksums(checksums)
        except ValueError as error:
            raise ValueError("it should be 32-bit integers in base64") from error
        return checksums

    @cached_property
    def sorted_checksums(self) -> NDArray[np.uint32]:
        return decode_checksums(self.checksums)

    def contains_any(self, text: str) -> bool:
        """Return whether an n-gram of `text` is in the index. About one n-gram in 4,000 is a false positive."""
        for ngram in extract_ngrams(text):
            checksum = np.uint32(compute_checksum(ngram))
            index = self.sorted_checksums.searchsorted(checksum)
            if index < len(self.sorted_checksums) and self.sorted_checksums[index] == checksum:
                return True
        return False


def compute_checksum(ngram: str) -> int:
    return zlib.crc32(ngram.encode())


def decode_checksums(checksums: str) -> NDArray[np.uint32]:
    return np.frombuffer(base64.b64decode(checksums), CHECKSUM_DTYPE)
