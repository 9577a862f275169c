"""Interruptions, edits during a stage, failed trainings and failures of MLflow."""

import os
import re
import signal
import socket

import psutil
import pytest

from seqgen import load_model
from seqgen.errors import UserError
from seqgen.files import read_text, write_text

from projects import LONG_STEP_COUNT, parse_executed_stages, wait_until

TRAIN_COMMAND = "dvc repro train_lm"
FIRST_STEP = f" 0/{LONG_STEP_COUNT} "  # in the progress bar


def interrupt_training(project, signal_number):
    """Send a signal to a training once it has a new checkpoint and a run in MLflow. Return its output."""

    def has_started_run():
        runs = project.list_runs("lm")
        return any(run.info.status == "RUNNING" and "moved_from" not in run.data.tags for run in runs)

    with project.start_until_checkpoint(TRAIN_COMMAND) as process:
        children = psutil.Process(process.pid).children(recursive=True)
        training = [child for child in children if child.cmdline()[-2:] == ["train", "lm"]][-1]
        training.suspend()  # or it could finish before its worker has started the run
        wait_until(has_started_run)
        training.resume()
        os.killpg(process.pid, signal_number)
        return process.communicate()[0]


def test_after_ctrl_c_sigterm_and_sigkill_training_ends_in_the_uninterrupted_weights(project, tmp_path):
    project.increase_training_steps()
    uninterrupted_project = project.copy(tmp_path / "uninterrupted")
    uninterrupted_project.run(TRAIN_COMMAND)
    for signal_number, status in [(signal.SIGINT, "KILLED"), (signal.SIGTERM, "KILLED"), (signal.SIGKILL, "RUNNING")]:
        assert "Traceback" not in interrupt_training(project, signal_number)
        assert project.list_runs("lm")[-1].info.status == status

    step = project.read_checkpoint_step()
    assert f" {step}/{LONG_STEP_COUNT} " in project.run(TRAIN_COMMAND)
    assert project.read_weights("lm") == uninterrupted_project.read_weights("lm")
    _, run = project.list_runs("lm")
    assert run.info.status == "FINISHED"
    steps = sorted(point.step for point in project.mlflow.get_metric_history(run.info.run_id, "valid_loss"))
    assert steps == list(uninterrupted_project.read_curve("lm").step)
    assert not list((project / ".checkpoints").iterdir())


def test_a_killed_training_resumes_with_another_thread_count(project):
    project.increase_training_steps()
    interrupt_training(project, signal.SIGKILL)
    step = project.read_checkpoint_step()
    project.environment |= {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    assert f" {step}/{LONG_STEP_COUNT} " in project.run(TRAIN_COMMAND)
    runs = [(run.data.tags["threads"], run.info.status) for run in project.list_runs("lm")[1:]]
    assert runs == [("1", "KILLED"), ("2", "FINISHED")]


def test_a_checkpoint_of_other_code_is_not_resumed_and_its_killed_run_is_closed(project):
    project.increase_training_steps()
    interrupt_training(project, signal.SIGKILL)
    project.append_line("seqgen/lm/model.py")
    assert FIRST_STEP in project.run(TRAIN_COMMAND)
    assert [run.info.status for run in project.list_runs("lm")] == ["FINISHED", "KILLED", "FINISHED"]


# Edits during a stage.


def test_a_training_fails_if_its_dependencies_change_and_resumes_once_they_are_restored(project):
    project.increase_training_steps()
    with project.start_until_checkpoint(TRAIN_COMMAND) as process:
        project.set_param("lm.models.lstm.hidden_size", 32)
        project.append_line("seqgen/lm/model.py")
        project.set_param("seq2seq.search.beam_size", 4)  # not a dependency
        project.append_line("seqgen/lm/write.py")  # not a dependency
        output = process.communicate()[0]
    assert process.returncode
    assert "\nlm.models.lstm.hidden_size, seqgen/lm/model.py changed while train_lm@lstm was running" in output
    assert "hidden_size: 32" not in read_text(project / "dvc.lock")
    assert project.list_runs("lm")[-1].info.status == "FAILED"
    assert project.read_checkpoint_step() == LONG_STEP_COUNT

    project.set_param("lm.models.lstm.hidden_size", 8)
    project.run("git restore seqgen/lm/model.py")
    assert FIRST_STEP not in project.run(TRAIN_COMMAND)
    assert [run.info.status for run in project.list_runs("lm")] == ["FINISHED", "FINISHED"]


@pytest.mark.parametrize(
    ("stage", "module", "dependency"),
    [
        ("tokenize@songci", "stages/tokenize.py", "data/.copies/songci/ci.json"),
        ("evaluate_lm@lstm", "seqgen/lm/evaluate.py", "data/prepared/songci/dropped.txt"),
    ],
)
def test_a_stage_whose_data_changes_records_and_publishes_nothing(project, stage, module, dependency):
    lock_text = read_text(project / "dvc.lock")
    project.append_line(module, f"with open({dependency!r}, 'a') as file: file.write(' ')")  # runs on import
    assert f"{dependency} changed while {stage} was running" in project.run(f"dvc repro -s {stage}", fails=True)
    assert read_text(project / "dvc.lock") == lock_text
    project.run("python -m stages publish")
    assert len(project.list_runs("lm")) == 1


# Failed trainings.


def test_a_model_too_large_for_memory_names_the_params_to_lower(project):
    project.set_param("lm.models.lstm.hidden_size", 8192)
    project.set_param("lm.models.lstm.layers", 64)
    output = project.run("sh -c", f"ulimit -v 8000000 && {TRAIN_COMMAND}", fails=True)
    assert "does not fit in memory; lower layers (64), embedding_size (8), hidden_size (8192) or training" in output
    assert project.list_runs("lm")[-1].info.status == "FAILED"


def test_a_name_never_reaches_the_shell(project):
    name = "a;touch MARK;$(touch MARK)`touch MARK`'\""
    project.set_param("lm.models", {name: {"dataset": "songci"}})
    for group in ("attach_lm", "train_lm"):
        write_text(project / "models/lm" / name / ".attached", "ok")  # or DVC would not start the train stage
        output = project.run(f"dvc repro -s {group}", fails=True)
        assert parse_executed_stages(output)
        assert "should match pattern" in output
    assert not (project / "MARK").exists()


def test_a_diverged_training_fails_its_stage_and_leaves_no_result(project):
    project.set_param("lm.models.lstm.training.learning_rate", 1e30)
    assert "training diverged: the loss is nan at step 2" in project.run("dvc repro", fails=True)
    run = project.list_runs("lm")[-1]
    assert (run.info.status, run.data.metrics) == ("FAILED", {})
    assert not (project / "models/lm/lstm/weights.safetensors").exists()
    with pytest.raises(UserError, match="no trained model"):
        load_model(project / "models/lm/lstm")
    assert not list((project / ".checkpoints").iterdir())


def test_a_training_that_diverges_late_fails_and_reports_the_path_of_its_best_weights(project):
    project.set_param("lm.models.lstm.training.steps", 2000)
    project.set_param("lm.models.lstm.training.validations", 1000)
    project.set_param("lm.models.lstm.training.learning_rate", 30)
    output = project.run(TRAIN_COMMAND, fails=True)
    assert project.list_runs("lm")[-1].info.status == "FAILED"
    assert "best earlier weights" in output
    assert load_model(re.search("best earlier weights are in (.*)", output)[1], "cpu").family == "lm"


# Failures of MLflow.


def test_a_kill_during_the_creation_of_the_database_leaves_a_usable_store(project):
    (project / "mlflow.db").unlink()
    with project.start("python -m stages publish") as process:
        wait_until(lambda: any(file.stat().st_size > 50_000 for file in project.directory.glob("mlflow.db.partial")))
        process.kill()
    project.run("python -m stages publish")
    assert [run.info.status for run in project.list_runs("lm")] == ["FINISHED"]


def test_a_corrupt_database_loses_neither_the_training_nor_the_evaluation(project):
    write_text(project / "mlflow.db", "not a database")
    project.set_param("lm.models.lstm.seed", 1)
    assert project.run("dvc repro evaluate_lm").count("`make publish` sends them") == 2
    assert project.list_outdated_stages() == {"report"}
    project.run("python -m stages publish", fails=True)

    (project / "mlflow.db").unlink()
    project.run("python -m stages publish")
    (run,) = project.list_runs("lm")
    assert run.data.metrics["perplexity"] == project.read_metrics("lm")["perplexity"]


@pytest.mark.parametrize("fault", ["hung server", "missing driver", "missing MLflow"])
def test_a_fault_of_mlflow_costs_a_training_one_warning(project, fault):
    project.set_param("lm.models.lstm.seed", 1)
    with socket.create_server(("127.0.0.1", 0)) as server:  # it accepts connections and never answers
        scheme = "http" if fault == "hung server" else "mysql+mysqldb"
        project.environment["MLFLOW_TRACKING_URI"] = f"{scheme}://127.0.0.1:{server.getsockname()[1]}"
        if fault == "missing MLflow":
            write_text(project / "mlflow.py", "raise ModuleNotFoundError('No module named mlflow')")
        output = project.run("dvc repro --single-item train_lm@lstm")
    assert output.count("`make publish` sends them") == 1
    assert "did not finish" not in output


def test_the_curve_is_completed_after_a_failure_of_mlflow(project):
    lock_path = project / "mlflow.db.lock"
    lock_path.unlink()
    lock_path.mkdir()
    project.increase_training_steps()
    with project.start("dvc repro --single-item train_lm@lstm") as process:
        assert any("MLflow failed" in line for line in process.stdout)
        lock_path.rmdir()
        process.stdout.read()
        assert process.wait() == 0
    run = project.list_runs("lm")[-1]
    assert run.info.status == "FINISHED"
    assert len(project.mlflow.get_metric_history(run.info.run_id, "training_seconds")) == len(project.read_curve("lm"))


def test_a_remote_server_gets_the_runs_and_its_failure_loses_no_model(project, tmp_path):
    with project.copy(tmp_path / "server").serve_ui() as (url, _, server):
        project.environment["MLFLOW_TRACKING_URI"] = url
        project.set_param("lm.models.lstm.seed", 1)
        project.run("dvc repro evaluate_lm")
        run = project.list_runs("lm")[1]
        assert run.data.metrics["perplexity"] == project.read_metrics("lm")["perplexity"]
        assert project.get_logged_model(run).status == "READY"

        project.increase_training_steps()
        with project.start_until_checkpoint("dvc repro evaluate_lm") as process:
            os.killpg(server.pid, signal.SIGKILL)
            output = process.communicate()[0]
    assert process.returncode == 0
    assert "`make publish` sends them" in output

    project.environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/server/mlflow.db"
    project.run("python -m stages publish")
    _, _, run = project.list_runs("lm")
    assert (run.info.status, run.data.metrics["perplexity"]) == ("FINISHED", project.read_metrics("lm")["perplexity"])
