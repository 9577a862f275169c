"""`make run` with several stages at the same time."""

import os
import signal
from itertools import pairwise
from types import SimpleNamespace

import joblib
import networkx as nx
import psutil
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from seqgen.errors import UserError
from seqgen.files import read_text, write_text
from stages.preset import resolve_preset
from stages.resources import limit_threads, select_job_count
from stages.run import merge_chains

from projects import MODEL_NAMES, Project, wait_until

RUN_COMMAND = "python -m stages.run"


@pytest.fixture
def new_project(tmp_path):
    project = Project.create(tmp_path / "project")
    project.environment["JOBS"] = "3"
    return project


def write_pipeline(project, **commands):
    """Replace dvc.yaml with independent stages, and a stage `last` that needs them all."""
    stages = {
        name: {"cmd": f"{command} && touch {name}.out", "outs": [f"{name}.out"]} for name, command in commands.items()
    }
    stages["last"] = {"cmd": "touch last.out", "deps": [f"{name}.out" for name in commands], "outs": ["last.out"]}
    write_text(project / "dvc.yaml", yaml.safe_dump({"stages": stages}))


def test_several_jobs_give_the_results_of_dvc_repro(new_project, reference_project):
    output = new_project.run(RUN_COMMAND)
    assert all(line.startswith("[") for line in output.splitlines())
    assert "[evaluate_lm@lstm] lm/lstm: perplexity" in output
    assert new_project.list_outdated_stages() == set()
    for family in MODEL_NAMES:
        assert new_project.read_weights(family) == reference_project.read_weights(family)
        assert [run.info.status for run in new_project.list_runs(family)] == ["FINISHED"]


def test_a_failure_names_its_stage_and_keeps_the_result_of_a_running_one(new_project):
    # Each of the two stages waits for the other, so they end only if they run at the same time.
    write_pipeline(
        new_project,
        good="touch good.started && until test -f bad.started; do sleep 0.1; done",
        bad="touch bad.started && until test -f good.started; do sleep 0.1; done && echo reason && false",
    )
    output = new_project.run(RUN_COMMAND, fails=True)
    assert "[bad] reason\n" in output
    assert output.splitlines()[-1].startswith("bad failed")
    assert new_project.list_outdated_stages() == {"bad", "last"}
    assert not (new_project / "last.out").exists()


def test_ctrl_c_stops_every_stage(new_project):
    write_pipeline(new_project, **{name: f"echo $$ > {name}.pid && exec sleep 1000" for name in "ab"})
    pid_paths = [new_project / f"{name}.pid" for name in "ab"]
    with new_project.start(RUN_COMMAND) as process:
        wait_until(lambda: all(path.exists() and read_text(path) for path in pid_paths))
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        output = process.communicate(timeout=60)[0]
        assert not any(psutil.pid_exists(int(read_text(path))) for path in pid_paths)
    assert process.returncode != 0
    assert output.endswith("Stopped. Run the same command again to resume.\n")


@given(st.sets(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=15))
def test_chains_have_every_stage_once_and_keep_every_dependency(pairs):
    graph = nx.DiGraph((str(first), str(second)) for first, second in pairs if first < second)
    chains = merge_chains(graph)
    assert sorted(stage for chain in chains for stage in chain) == sorted(graph)
    order = nx.DiGraph(edge for chain in chains for edge in pairwise(chain))
    order.add_edges_from((needed[-1], chain[0]) for chain, needed_chains in chains.items() for needed in needed_chains)
    assert set(nx.transitive_closure(order).edges) == set(nx.transitive_closure(graph).edges)


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_an_invalid_job_count_is_an_error(value):
    with pytest.raises(UserError, match=f'JOBS is "{value}"'):
        select_job_count(value, resolve_preset("tiny"))


@pytest.mark.parametrize(
    ("core_count", "gigabytes", "user_threads", "expected_threads", "expected_jobs"),
    [
        (2, 64, None, None, 1),
        (2, 64, "1", "1", 2),
        (16, 64, None, "4", 4),
        (16, 6, None, "4", 2),
        (16, 64, "8", "8", 2),
    ],
)
def test_the_default_jobs_fit_the_cores_and_the_memory(
    core_count, gigabytes, user_threads, expected_threads, expected_jobs, monkeypatch
):
    monkeypatch.setattr(joblib, "cpu_count", lambda **_: core_count)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=gigabytes * 2**30))
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": user_threads} if user_threads else {})
    params = resolve_preset("tiny")
    assert select_job_count("", params) == expected_jobs
    limit_threads(params)
    assert os.environ.get("OMP_NUM_THREADS") == expected_threads
