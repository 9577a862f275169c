"""Extract the embedded sample from the packaged editions of its two data sets. See README.md beside this file."""

import hashlib
import json
import lzma
import struct
import sys
from pathlib import Path

from seqgen.files import read_json, write_json
from seqgen.preprocessing.image_sets import read_idx

SAMPLE_DIRECTORY = Path(__file__).parent
IMAGE_COUNTS = {"train": 4000, "t10k": 800}


def extract_songci(directory: Path) -> dict[str, bytes]:
    """Return one file with every poem, uncleaned, and only the two fields that the pipeline reads."""
    records = [record for path in sorted(directory.glob("ci.song.*.json")) for record in read_json(path)]
    poems = [{"rhythmic": record["rhythmic"], "paragraphs": ["".join(record["paragraphs"])]} for record in records]
    return {"ci.song.json.xz": json.dumps(poems, ensure_ascii=False, separators=(",", ":")).encode()}


def extract_fashion(directory: Path) -> dict[str, bytes]:
    """Return IDX files with the first images and labels of each split, which the publishers have shuffled."""
    files = {}
    for split, count in IMAGE_COUNTS.items():
        for name in (f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"):
            values = read_idx(directory / f"{name}.gz")[:count]
            header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
            files[f"{name}.xz"] = header + values.tobytes()
    return files


def write_sample(output_directory: Path, files: dict[str, bytes], **manifest_fields: list[str]) -> None:
    """Compress and write `files`, and a manifest that lists them."""
    checksums = {}
    for name, content in files.items():
        compressed_content = lzma.compress(content, preset=9 | lzma.PRESET_EXTREME)
        (output_directory / name).write_bytes(compressed_content)
        checksums[name] = hashlib.sha256(compressed_content).hexdigest()
    write_json(output_directory / "manifest.json", {"published": True, "files": checksums, **manifest_fields})


if __name__ == "__main__":
    songci_directory, fashion_directory = map(Path, sys.argv[1:])
    write_sample(SAMPLE_DIRECTORY / "songci", extract_songci(songci_directory))
    classes = read_json(SAMPLE_DIRECTORY.parent / "sources/fashion.json")["classes"]
    write_sample(SAMPLE_DIRECTORY / "fashion", extract_fashion(fashion_directory), classes=classes)
