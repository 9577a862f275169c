"""Divide the machine among the stages.

A stage's number of threads determines its weights' last digits, so it never depends on the number of jobs. The jobs
are then as many as fit, since a training is several times slower while its threads have to share cores.
"""

import os
import shutil
import subprocess

import joblib
import psutil

from seqgen.errors import UserError
from stages.params import Params

MAX_STAGE_THREADS = 4
BYTES_PER_JOB = 2.5 * 2**30  # about the peak of a stage in the largest CPU presets
GPU_MEGABYTES_PER_JOB = 6000


def limit_threads(params: Params) -> None:
    """Leave cores for other stages on a large machine. Call this before torch is imported."""
    if not is_distributed(params) and joblib.cpu_count() > MAX_STAGE_THREADS:
        os.environ.setdefault("OMP_NUM_THREADS", str(MAX_STAGE_THREADS))


def select_job_count(requested_count: str, params: Params) -> int:
    """Return `JOBS` if it is set, and otherwise as many jobs as the cores and the free memory allow."""
    if requested_count and not (requested_count.isdecimal() and int(requested_count) > 0):
        raise UserError(f'JOBS is "{requested_count}"; set it to a whole number from 1 up')
    if is_distributed(params):  # one training takes every device
        return 1
    if requested_count:
        return int(requested_count)
    core_count = joblib.cpu_count(only_physical_cores=True)
    limits = [psutil.virtual_memory().available / BYTES_PER_JOB]
    gpu_megabytes = list_free_gpu_megabytes() if params.device != "cpu" else []
    if gpu_megabytes:  # a stage on a GPU keeps only one thread busy
        limits += [core_count, min(gpu_megabytes) / GPU_MEGABYTES_PER_JOB]
    else:
        user_threads = os.environ.get("OMP_NUM_THREADS", "")
        thread_count = int(user_threads) if user_threads.isdecimal() else 0
        limits.append(core_count / (thread_count or MAX_STAGE_THREADS))
    return max(int(min(limits)), 1)


def is_distributed(params: Params) -> bool:
    return params.distributed.processes * params.distributed.machines > 1


def list_free_gpu_megabytes() -> list[int]:
    """Ask NVIDIA's driver, since importing torch takes seconds."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    return [int(line) for line in lines if line.isdecimal()]
