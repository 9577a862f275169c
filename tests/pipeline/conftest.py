import subprocess

import pytest
from filelock import FileLock

from factories import CHECKOUT
from projects import Project


def read_modification_times():
    """Return the modification time of every file in the checkout, ignored ones too, except the tools' caches."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude=/.venv"]
    names = subprocess.check_output(command, cwd=CHECKOUT, text=True).split("\0")
    files = [CHECKOUT / name for name in names if "_cache" not in name]
    return {
        file: file.stat().st_mtime_ns
        for file in files
        if file.is_file() and "__pycache__" not in file.parts and ".hypothesis" not in file.parts
    }


@pytest.fixture(scope="session")
def reference_project(shared_directory):
    """A tiny project after its first `dvc repro`, built once for all workers. Tests must not change it."""
    directory = shared_directory / "reference"
    modification_times = read_modification_times()
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            project = Project.create(directory)
            project.run("dvc repro")
            project.commit()
    yield Project(directory)
    assert read_modification_times() == modification_times


@pytest.fixture
def project(reference_project, tmp_path):
    return reference_project.copy(tmp_path / "my project")
