"""Fetch the files that a manifest lists and verify their SHA-256, or copy a user's own files."""

import re
import shutil
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

from seqgen.errors import UserError
from seqgen.files import list_data_files, read_bytes, write_lines
from seqgen.preprocessing.source import CLASS_NAMES_FILE
from seqgen.schema import Schema

RETRY_COUNT = 2
PUBLISHED_MARKER = ".published"  # hidden, so that no reader treats it as data
CHECKSUM_LIST = re.compile(rb'"files"\s*:\s*\{[^{}]*"[0-9a-fA-F]{64}"')


class Manifest(Schema):
    files: dict[str, str]  # relative path -> SHA-256
    url: str | None = None  # the base of the paths; without it, the files are beside the manifest
    mirror_folder: str = ""  # the base of the paths within a mirror
    package: str | None = None  # an installed Python package that contains the files, instead of a URL
    classes: list[str] = []  # the name of each numbered label
    published: bool = False  # a benchmark, whose texts and splits are not modified


def is_manifest(source: Path) -> bool:
    """Return whether `source` is `manifest.json`, is in `data/sources`, or is another JSON file that lists checksums.

    The file is not parsed here, so that a manifest with a syntax error is reported and not read as data.
    """
    if source.suffix.lower() != ".json" or not source.is_file():
        return False
    if source.name == "manifest.json" or source.match("data/sources/*"):
        return True
    return bool(CHECKSUM_LIST.search(read_bytes(source)))


def download_source(source: Path, destination: Path, cache: Path, mirror: str | None = None) -> None:
    """Copy the files of `source` to `destination`. `mirror`, a directory or URL, is tried before a manifest's URL."""
    destination.mkdir(parents=True, exist_ok=True)
    if not is_manifest(source):
        root = source if source.is_dir() else source.parent
        for path in list_data_files(source):
            copy_file(path, destination / path.relative_to(root))
        return

    manifest = Manifest.read(source)
    for name in manifest.files:
        if Path(name).anchor or ".." in Path(name).parts:
            raise UserError(f'{source}: the path "{name}" must be relative, and must not contain ".."')
    fetchers = [Fetcher(location, manifest, cache) for location in list_locations(manifest, source, mirror)]
    for name in manifest.files:
        copy_file(fetch_with_fallback(name, fetchers), destination / name)
    if manifest.classes:
        write_lines(destination / CLASS_NAMES_FILE, manifest.classes)
    if manifest.published:
        write_lines(destination / PUBLISHED_MARKER, ["true"])


def is_published(raw_directory: Path) -> bool:
    return (raw_directory / PUBLISHED_MARKER).exists()


def copy_file(path: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, destination)


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def list_locations(manifest: Manifest, manifest_path: Path, mirror: str | None) -> list[str]:
    """Return the directories and base URLs that may have the manifest's files, in the order to try them."""
    if manifest.package:
        top_level_package = manifest.package.partition(".")[0]
        spec = find_spec(manifest.package) if find_spec(top_level_package) else None
        if not spec or not spec.origin:
            raise UserError(f"{manifest_path} requires the package {manifest.package}; install it")
        return [str(Path(spec.origin).parent)]
    if manifest.url is None:
        return [str(manifest_path.parent)]
    return [f"{mirror.rstrip('/')}/{manifest.mirror_folder}", manifest.url] if mirror else [manifest.url]


class Fetcher:
    """Fetches a manifest's files from one directory or base URL into a cache, where each is stored by its SHA-256."""

    def __init__(self, location: str, manifest: Manifest, cache_directory: Path) -> None:
        import pooch

        pooch.get_logger().setLevel("WARNING")  # the progress bar is enough
        self.location = location.rstrip("/")
        self.cache_keys = {name: f"{sha256}/{Path(name).name}" for name, sha256 in manifest.files.items()}
        is_remote = is_url(location)
        self.downloader = pooch.HTTPDownloader(progressbar=True) if is_remote else copy_local_file
        self.cache = pooch.Pooch(cache_directory, base_url="", retry_if_failed=RETRY_COUNT if is_remote else 0)
        for name, key in self.cache_keys.items():
            self.cache.registry[key] = manifest.files[name]
            self.cache.urls[key] = f"{self.location}/{quote(name) if is_remote else name}"

    def fetch_file(self, name: str) -> Path:
        """Return the path of a verified copy of the file `name` in the cache."""
        try:
            return Path(self.cache.fetch(self.cache_keys[name], downloader=self.downloader))
        except OSError as error:
            raise UserError(f"could not get {name} from {self.location}: {error}") from error
        except ValueError as error:
            raise UserError(f"{name} from {self.location} is truncated or corrupt: its SHA-256 is wrong") from error


def copy_local_file(path: str, destination: str, _cache: Any) -> None:
    """Act as pooch's downloader for a directory."""
    shutil.copyfile(path, destination)


def fetch_with_fallback(name: str, fetchers: list[Fetcher]) -> Path:
    """Return the copy of `name` from the first of `fetchers` that succeeds, and warn about each that fails."""
    fetcher, *fallbacks = fetchers
    try:
        return fetcher.fetch_file(name)
    except UserError as error:
        if not fallbacks:
            advice = "The partial download was deleted. Retry, or set SEQGEN_MIRROR to a mirror that has the file."
            raise UserError(f"{error}\n{advice}") from error
        warnings.warn(f"{error}; trying {fallbacks[0].location}", stacklevel=2)
    return fetch_with_fallback(name, fallbacks)
