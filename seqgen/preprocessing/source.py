"""A data set's files, and the records that were dropped from them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from seqgen.files import DECOMPRESSORS, list_data_files, read_bytes

CLASS_NAMES_FILE = "classes.txt"  # the name of each numbered label, one on each line


@dataclass
class Source:
    path: Path  # a file or a directory
    is_published: bool = False  # a benchmark, whose texts and splits are not modified
    dropped: dict[str, list[object]] = field(default_factory=lambda: defaultdict(list))  # by reason

    def drop_record(self, reason: str, record: object) -> None:
        self.dropped[reason].append(record)

    def list_files(self, is_readable: Callable[[Path], object]) -> dict[Path, Path]:
        """Return each file by its relative path. A single file is always included, so its reader reports errors."""
        root = self.path if self.path.is_dir() else self.path.parent
        paths = list_data_files(self.path)
        files: dict[Path, Path] = {}
        for path in paths:
            name = path.relative_to(root)
            plain_path = remove_compression_suffix(path)
            if len(paths) > 1 and not is_readable(name):
                self.drop_record("another kind of file", name)
            elif remove_compression_suffix(name) in files and read_bytes(plain_path) == read_bytes(path):
                self.drop_record("a compressed copy of another file", name)
            else:
                files[name] = path
        return files

    def describe_dropped(self) -> str:
        return "".join(f"; {len(records):,} were dropped for {reason}" for reason, records in self.dropped.items())


def remove_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def get_format_suffix(path: Path) -> str:
    """Return `.csv` for `a.CSV.gz`."""
    return remove_compression_suffix(path).suffix.lower()
