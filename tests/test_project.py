import os

import pytest

from seqgen.errors import UserError
from seqgen.files import read_text, write_text
from seqgen.project import create_project, run_git

from factories import CHECKOUT


@pytest.fixture(autouse=True)
def unset_git_identity(monkeypatch):
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"):
        monkeypatch.setenv(name, os.devnull)


def test_a_project_is_the_repository_without_its_results_and_does_not_commit_other_files(tmp_path):
    directory = tmp_path / "my 'lab'"
    write_text(directory / "data/mine.txt", "mine")
    with pytest.warns(UserWarning, match="git had no user"):
        create_project(directory)
    tracked_paths = run_git(CHECKOUT, "ls-files").splitlines()
    expected_paths = {path for path in tracked_paths if not path.startswith((".ci/", "metrics/", "dvc.lock"))}
    assert expected_paths - set(run_git(directory, "ls-files").splitlines()) == set()
    assert run_git(directory, "status", "--short") == "?? data/mine.txt"


@pytest.mark.parametrize("name", ["params.yaml", "seqgen/lm/model.py", "data"])
def test_no_file_is_replaced(name, tmp_path):
    write_text(tmp_path / name, "mine")
    initial_paths = list(tmp_path.rglob("*"))
    with pytest.raises(UserError, match=f"would replace .*{name}"):
        create_project(tmp_path)
    assert list(tmp_path.rglob("*")) == initial_paths
    assert read_text(tmp_path / name) == "mine"


@pytest.mark.parametrize("output", ["models", "metrics", "data/prepared", "data/.copies", "report.html"])
def test_a_directory_where_a_stage_would_delete_a_file_is_rejected(output, tmp_path):
    write_text(tmp_path / output / ("" if output == "report.html" else "songci/notes.txt"), "mine")
    with pytest.raises(UserError, match=f"would replace .*{output}; nothing was written"):
        create_project(tmp_path)
    assert not (tmp_path / "dvc.yaml").exists()


def test_a_git_failure_is_an_error_only_with_check(tmp_path):
    run_git(tmp_path, "init")
    with pytest.raises(UserError, match="git log failed in"):
        run_git(tmp_path, "log")
    assert run_git(tmp_path, "log", check=False) == ""
