"""Train stages under torchrun, with two CPU processes on loopback."""

import os
import signal

import psutil
import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors.torch import load

from projects import LONG_STEP_COUNT, MODEL_NAMES


@pytest.mark.parametrize(
    ("family", "batch_size"),
    [
        ("pixelcnn", 5),  # shards of three and two images
        ("pixelcnn", 1),  # one shard is empty
        ("lm", 5),  # shards with different numbers of tokens
    ],
)
def test_two_processes_train_as_one_with_the_same_global_batch(project, family, batch_size):
    model_key = f"{family}.models.{MODEL_NAMES[family]}"
    project.set_param(f"{model_key}.training.batch_size", batch_size)
    project.set_param(f"{model_key}.training.precision", "float32")
    if family == "lm":  # each process would draw its own random numbers
        project.set_param(f"{model_key}.dropout", 0.0)
        project.set_param(f"{model_key}.softmax_fraction", 1.0)
    project.run(f"dvc repro train_{family}")
    expected_weights = load(project.read_weights(family))
    expected_curve = project.read_curve(family)

    project.set_param("distributed.processes", 2)
    project.run(f"dvc repro train_{family}")
    torch.testing.assert_close(load(project.read_weights(family)), expected_weights, atol=1e-4, rtol=0)
    assert_frame_equal(project.read_curve(family), expected_curve, atol=1e-4, rtol=0)
    assert [run.data.tags["processes"] for run in project.list_runs(family)] == ["1", "1", "2"]


def test_two_killed_processes_resume_and_end_in_the_uninterrupted_weights(project, tmp_path):
    project.increase_training_steps()
    project.set_param("distributed.processes", 2)
    uninterrupted_project = project.copy(tmp_path / "uninterrupted")
    uninterrupted_project.run("dvc repro train_lm")

    with project.start_until_checkpoint("dvc repro train_lm") as process:
        descendants = psutil.Process(process.pid).children(recursive=True)  # each worker has its own process group
        for pid in [process.pid, *(descendant.pid for descendant in descendants)]:
            os.kill(pid, signal.SIGKILL)
        process.communicate()
    step = project.read_checkpoint_step()
    assert 0 < step < LONG_STEP_COUNT

    assert f" {step}/{LONG_STEP_COUNT} " in project.run("dvc repro train_lm")
    assert project.read_weights("lm") == uninterrupted_project.read_weights("lm")
    assert [run.info.status for run in project.list_runs("lm")] == ["FINISHED", "FINISHED"]


def test_each_process_gets_an_equal_fraction_of_the_threads_unless_the_user_sets_their_number(project):
    project.set_param("distributed.processes", 2)
    project.append_line("stages/train.py", "torch.set_num_threads(6) if 'RANK' not in os.environ else None")  # 6 cores
    project.append_line("stages/train.py", "print('threads:', os.environ.get('OMP_NUM_THREADS'), flush=True)")
    assert project.run("dvc repro train_lm").count("threads: 1") == 3  # the launcher and both workers
    del project.environment["OMP_NUM_THREADS"]
    assert project.run("dvc repro --force --single-item train_lm").count("threads: 3") == 2


def test_the_check_stage_refuses_more_processes_than_gpus(project):
    project.set_param("device", "cuda")
    project.set_param("distributed.processes", torch.cuda.device_count() + 1)
    expected_message = "distributed.processes is" if torch.cuda.is_available() else "device is cuda"
    assert expected_message in project.run("dvc repro check", fails=True)
