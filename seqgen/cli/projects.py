"""`seqgen init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from seqgen.cli.options import print_warning


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The project's directory; no file is replaced.")],
) -> None:
    """Start a project of your own: the pipeline, its sample data and the source, in a new git repository."""
    from seqgen.project import create_project

    create_project(directory)
    print_warning(f"created a project. Train its models with: cd {shlex.quote(str(directory))} && dvc repro")
