"""Create a runnable project: the pipeline and the library's source, so that no later install changes its results."""

import getpass
import os
import shutil
import subprocess
import tomllib
import warnings
from pathlib import Path

from seqgen.errors import UserError
from seqgen.files import read_text

PACKAGE_DIRECTORY = Path(__file__).parent
WHEEL_FILES_DIRECTORY = PACKAGE_DIRECTORY / "project-files"  # a checkout has these files beside the package instead
EXCLUDED_DIRECTORY_NAMES = {"__pycache__", WHEEL_FILES_DIRECTORY.name}
# Stages delete or overwrite files at and under these paths.
OUTPUT_PATHS = (".params.here", ".params.ok", "data/.copies", "data/prepared", "metrics", "models", "report.html")


def create_project(folder: str | Path) -> None:
    """Copy the project's files into `folder` and commit them, since `dvc exp run` starts from a commit."""
    directory = Path(folder)
    source_paths = list_project_files()
    conflicts = find_conflicts(directory, list(source_paths))
    if conflicts:
        suffix = f" and {len(conflicts) - 1} more" if len(conflicts) > 1 else ""
        raise UserError(f"a project would replace {conflicts[0]}{suffix}; nothing was written. Name another directory.")
    if not shutil.which("git"):
        raise UserError("a project needs git; install it")
    for relative_path, source_path in source_paths.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_path, directory / relative_path)
    run_git(directory, "init")
    ensure_git_identity(directory)
    run_git(directory, "add", "--force", "--", *source_paths)
    run_git(directory, "commit", "--message", "Start a seqgen project", "--", *source_paths)


def list_project_files() -> dict[Path, Path]:
    """Return the source path of each file, by its relative path in a project."""
    root = WHEEL_FILES_DIRECTORY if WHEEL_FILES_DIRECTORY.is_dir() else PACKAGE_DIRECTORY.parent
    wheel_config = tomllib.loads(read_text(root / "pyproject.toml"))["tool"]["hatch"]["build"]["targets"]["wheel"]
    sources = {name: root / name for name in wheel_config["force-include"]} | {"seqgen": PACKAGE_DIRECTORY}
    source_paths = {}
    for name, source in sources.items():
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            relative_path = name / path.relative_to(source)
            if path.is_file() and EXCLUDED_DIRECTORY_NAMES.isdisjoint(relative_path.parts):
                source_paths[relative_path] = path
    return source_paths


def find_conflicts(directory: Path, relative_paths: list[Path]) -> list[Path]:
    """Return the existing paths in `directory` that the files at `relative_paths`, or a stage, would replace."""
    files = [directory / path for path in relative_paths]
    parents = sorted({directory / parent for path in relative_paths for parent in path.parents})
    outputs = [directory / path for path in OUTPUT_PATHS]
    conflicts = [path for path in files if os.path.lexists(path)]
    conflicts += [path for path in parents if os.path.lexists(path) and not path.is_dir()]
    conflicts += [path for path in outputs if has_content(path)]
    return conflicts


def has_content(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


def ensure_git_identity(directory: Path) -> None:
    """Set `user.name` and `user.email` in the repository if git has none, since a commit needs both."""
    for key, suffix in {"user.name": "", "user.email": "@localhost"}.items():
        if not run_git(directory, "config", "--default", "", "--get", key):
            value = getpass.getuser() + suffix
            run_git(directory, "config", key, value)
            warnings.warn(f"git had no {key}, so this project's is {value}; `git config` changes it", stacklevel=3)


def run_git(directory: Path, *arguments: str | Path, check: bool = True) -> str:
    """Return the standard output of git. With `check`, a non-zero exit status raises a `UserError`."""
    process = subprocess.run(
        ["git", *arguments], cwd=directory, capture_output=True, encoding="utf-8", errors="replace"
    )
    if check and process.returncode:
        raise UserError(f"git {arguments[0]} failed in {directory}: {' '.join(process.stderr.split())}")
    return process.stdout.strip()
