"""The split files of a prepared data set: one example on each line, with tabs between its fields."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from seqgen.data.migration import read_upgraded_split
from seqgen.files import write_lines

T = TypeVar("T")

ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r", "\0": r"\0"}
UNESCAPES = {escape: character for character, escape in ESCAPES.items()}
SPECIAL_CHARACTER = re.compile(r"[\\\t\n\r\0]")
ESCAPE_SEQUENCE = re.compile(r"\\[\\tnr0]")


def write_rows(path: Path, rows: Iterable[Iterable[str]]) -> None:
    write_lines(path, ("\t".join(map(escape_field, row)) for row in rows))


def read_rows(path: Path) -> list[list[str]]:
    lines = read_upgraded_split(path).split("\n")[:-1]
    return [[unescape_field(field) for field in line.split("\t")] for line in lines]


def escape_field(field: str) -> str:
    return SPECIAL_CHARACTER.sub(lambda match: ESCAPES[match[0]], field) if SPECIAL_CHARACTER.search(field) else field


def unescape_field(field: str) -> str:
    return ESCAPE_SEQUENCE.sub(lambda match: UNESCAPES[match[0]], field) if "\\" in field else field


def select_evenly(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` evenly spaced items. The first `count` would be biased, since corpora are often sorted."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
