"""What `dvc repro` produces, and that it is reproducible."""

import json
import subprocess
import sys

import pytest

from seqgen.files import read_text, write_text
from stages.params import flatten_params, read_yaml
from stages.tracking.publish import POEM_CHECK_KEY

from projects import MODEL_NAMES, parse_executed_stages


def read_result_files(project):
    files = [file for name in ("metrics", "models") for file in (project / name).rglob("*") if file.is_file()]
    return {file.relative_to(project.directory): file.read_bytes() for file in [*files, project / "dvc.lock"]}


def test_the_table_the_page_and_dvc_show_the_metrics(project):
    table = project.run("python -m stages.results")
    page = read_text(project / "report.html")
    for family, key, digits in [("lm", "perplexity", 1), ("seq2seq", "bleu_beam", 1), ("pixelcnn", "bits_per_dim", 3)]:
        for name in (key, f"valid_{key}"):
            value = f"{project.read_metrics(family)[name]:.{digits}f}"
            assert value in table
            assert value in page
    assert "make run PRESET=default" in table
    assert str(project.read_metrics("lm")["perplexity"]) in project.run("dvc metrics show")
    plots = json.loads(project.run("dvc plots show --json"))
    assert "errors" not in plots
    assert len(plots["data"]) == 3 + 6  # curves and images


@pytest.mark.parametrize("family", MODEL_NAMES)
def test_each_model_is_one_finished_run_with_its_params_curve_metrics_and_samples(reference_project, family):
    (run,) = reference_project.list_runs(family)
    name = MODEL_NAMES[family]
    params = flatten_params(read_yaml(reference_project / "params.yaml")[family]["models"][name])
    metrics = {
        key: value for key, value in reference_project.read_metrics(family).items() if not isinstance(value, str)
    }
    if family == "lm":
        metrics = {key: value for key, value in metrics.items() if not POEM_CHECK_KEY.fullmatch(key)}
        metrics["final_valid_loss"] = metrics.pop("valid_loss")
    history = reference_project.mlflow.get_metric_history(run.info.run_id, "valid_loss")
    assert (run.info.run_name, run.info.status) == (name, "FINISHED")
    assert {key: str(value) for key, value in params.items()}.items() <= run.data.params.items()
    assert metrics.items() <= run.data.metrics.items()
    assert run.data.metrics["tokens_per_second"] > 0
    curve = reference_project.read_curve(family)
    assert sorted((point.step, point.value) for point in history) == list(
        zip(curve.step, curve.valid_loss, strict=True)
    )
    assert min(run.data.metrics) in ("_valid_perplexity", "_valid_bleu_beam", "_valid_bits_per_dim")
    for key in ("training_tokens", "training_seconds"):
        points = reference_project.mlflow.get_metric_history(run.info.run_id, key)
        assert [point.step for point in sorted(points, key=lambda point: point.value)] == list(curve.step)
    model = reference_project.get_logged_model(run)
    assert model.status == "READY"
    assert [metric.value for metric in model.metrics] == [metrics[metric.key] for metric in model.metrics] != []
    assert [output.model_id for output in run.outputs.model_outputs] == [model.model_id]
    samples = {file.path for file in reference_project.mlflow.list_artifacts(run.info.run_id)}
    assert samples & {"poems.txt", "translations.json", "samples.png"}
    assert "metrics.json" in samples


def test_a_second_repro_does_nothing(project):
    assert parse_executed_stages(project.run("dvc repro")) == set()
    assert project.run("git status --porcelain") == ""
    assert not list((project / ".checkpoints").iterdir())


def test_a_fresh_clone_retrains_and_gets_the_same_bytes(reference_project, tmp_path):
    clone = reference_project.clone(tmp_path / "clone")
    expected_stages = {
        f"{verb}_{family}@{name}" for family, name in MODEL_NAMES.items() for verb in ("train", "evaluate")
    }
    assert parse_executed_stages(clone.run("dvc repro")) >= expected_stages
    assert read_result_files(clone) == read_result_files(reference_project)
    assert [len(clone.list_runs(family)) for family in MODEL_NAMES] == [1, 1, 1]


def test_forcing_one_family_gives_the_same_bytes_and_no_second_run(project, reference_project):
    executed_stages = parse_executed_stages(project.run("dvc repro --force evaluate_lm"))
    model_stages = {"attach_lm@lstm", "train_lm@lstm", "evaluate_lm@lstm"}
    assert executed_stages == {"check", "download@songci", "tokenize@songci", *model_stages}
    assert read_result_files(project) == read_result_files(reference_project)
    (run,) = project.list_runs("lm")
    assert len(project.mlflow.get_metric_history(run.info.run_id, "valid_loss")) == 3


def test_another_beam_size_trains_nothing_and_overwrites_no_metric(project):
    (original,) = project.list_runs("seq2seq")
    project.set_param("seq2seq.search.beam_size", 1)
    assert parse_executed_stages(project.run("dvc repro")) == {"check", "evaluate_seq2seq@attention", "report"}
    first, second = project.list_runs("seq2seq")
    assert (first.data.params, first.data.metrics) == (original.data.params, original.data.metrics)
    assert second.data.params == first.data.params | {"search.beam_size": "1"}
    assert second.data.metrics["bleu_beam"] == second.data.metrics["bleu_greedy"]
    assert second.info.status == "FINISHED"


def test_a_removed_model_loses_its_metrics_and_keeps_its_weights(project, reference_project):
    write_text(project / "metrics/pixelcnn/notes.json", "{}")
    project.set_param("pixelcnn.models", {})
    project.run("dvc repro")
    assert not list((project / "metrics").rglob("mixture*"))
    assert "mixture" not in project.run("dvc plots show --json")
    assert project.read_weights("pixelcnn") == reference_project.read_weights("pixelcnn")
    (project / "metrics/pixelcnn/notes.json").unlink()

    project.run("git restore params.yaml")
    assert parse_executed_stages(project.run("dvc repro")) == {"check"}
    assert read_result_files(project) == read_result_files(reference_project)


def test_invalid_params_fail_in_the_check_stage_and_change_no_result(project, reference_project):
    project.set_param("lm.models.lstm.cell", "GUR")
    output = project.run("dvc repro", fails=True)
    assert 'params.yaml: lm.models.lstm.cell is "GUR"; choose from rnn, lstm, gru' in output
    assert parse_executed_stages(output) == {"check"}
    assert read_result_files(project) == read_result_files(reference_project)


def test_neither_tool_sends_telemetry(reference_project):
    """Both disable it under CI and pytest anyway, so this test removes those environment variables."""
    program = """
import stages.tracking
from dvc.analytics import is_enabled
from mlflow.telemetry.utils import is_telemetry_disabled
print(is_enabled(), is_telemetry_disabled())
"""
    environment = {key: reference_project.environment[key] for key in ("PATH", "DVC_SITE_CACHE_DIR")}
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=reference_project.directory, env=environment, text=True
    )
    assert output.split() == ["False", "True"]
