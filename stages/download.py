"""Fetch the files of one entry of `datasets`."""

import os
from pathlib import Path

from seqgen.preprocessing.download import download_source, is_url
from stages.paths import DOWNLOAD_DIRECTORY, RAW_DIRECTORY, ROOT_DIRECTORY
from stages.stage import Stage


def main(stage: Stage) -> None:
    fetch_source(Path(stage.params.datasets[stage.key].source), RAW_DIRECTORY / stage.key)


def fetch_source(source: Path, destination: Path) -> None:
    """Put the files of `source` in `destination`, through the project's download cache and `SEQGEN_MIRROR`."""
    mirror = os.environ.get("SEQGEN_MIRROR")
    if mirror and not is_url(mirror):
        mirror = str(ROOT_DIRECTORY / Path(mirror).expanduser())
    download_source(source, destination, DOWNLOAD_DIRECTORY, mirror)
