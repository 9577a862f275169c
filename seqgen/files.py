"""Read and write files. Text is written as UTF-8 with LF on every platform."""

import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from seqgen.errors import UserError

BOM = "\ufeff"
DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {".gz": gzip.decompress, ".xz": lzma.decompress}
BINARY_SUFFIX = re.compile(r"(?i)\.(docx?|xlsx?|od[ts]|rtf|pdf|epub|pages|numbers|parquet|zip|7z|rar|tar|tgz)")
IGNORED_NAME = re.compile(r"(?i)\.|~\$|__macosx$|thumbs\.db$|desktop\.ini$|(readme|licen[cs]e)(\.\w+)?$")


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, decompressed if its suffix is `.gz` or `.xz`."""
    decompress = DECOMPRESSORS.get(path.suffix.lower(), bytes)
    try:
        return decompress(path.read_bytes())
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_text(path: Path, encoding: str = "utf-8", keep_bom: bool = False) -> str:
    reject_binary_suffix(path)
    try:
        text = read_bytes(path).decode(encoding)
    except UnicodeError as error:
        raise build_encoding_error(path, encoding) from error
    reject_nul_characters(text, path)
    return text if keep_bom else text.removeprefix(BOM)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def split_lines(text: str) -> list[str]:
    """Split `text` at LF or CRLF. A carriage return alone ends a line only in a text that has no LF."""
    terminator = "\n" if "\n" in text else "\r"
    lines = [line.rstrip("\r") for line in text.split(terminator)]
    return lines if lines[-1] else lines[:-1]


def reject_binary_suffix(path: Path) -> None:
    if BINARY_SUFFIX.fullmatch(path.suffix):
        raise UserError(f"{path} is not a text file; unpack it, or save it as plain text (.txt) or a table (.csv)")


def reject_nul_characters(text: str, source_name: object) -> None:
    """Detect UTF-16 without a BOM, which decodes as UTF-8 with a NUL after each letter."""
    if "\0" in text:
        raise UserError(
            f"{source_name} has a NUL character; remove it, or if the text is UTF-16, name its encoding (utf-16-le) "
            "in the data set's `encoding` param or with --encoding"
        )


def build_encoding_error(source_name: object, encoding: str) -> UserError:
    return UserError(
        f"{source_name} is not {encoding.upper()} text; save it as UTF-8, or name its encoding (such as gb18030, "
        "big5, cp1252 or utf-16) in the data set's `encoding` param or with --encoding"
    )


def validate_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise ValueError("it should name an encoding, such as utf-8, gb18030, big5, cp1252 or utf-16") from error
    return name


def list_data_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the files under it in sorted order, except hidden files and READMEs."""
    if not path.is_dir():
        return [path]
    children = filter(is_data_path, sorted(path.iterdir()))
    return [file for child in children for file in list_data_files(child)]


def is_data_path(path: Path) -> bool:
    if IGNORED_NAME.match(path.name):
        return False
    if path.is_symlink() and path.is_dir():  # DVC does not follow the link, so an edit there would rerun nothing
        raise UserError(f"{path} is a link to a directory; copy the directory here, or name it by its own path")
    return path.is_dir() or path.is_file()


def write_bytes(path: Path, content: bytes) -> None:
    """Write atomically: after any failure, `path` has either its old content or all of `content`."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    except OSError as error:
        with suppress(OSError):
            temporary_path.unlink()
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def write_buffered(path: Path, save: Callable[[BinaryIO], object]) -> None:
    """Write atomically what `save` writes to a file object."""
    buffer = io.BytesIO()
    save(buffer)
    write_bytes(path, buffer.getvalue())


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_lines(path: Path, lines: Iterable[object]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def write_json(path: Path, value: object) -> None:
    write_lines(path, [json.dumps(value, ensure_ascii=False, indent=2)])
