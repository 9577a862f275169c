"""Time every feature through the pipeline, the command and Python, on small and large inputs, in a new project."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.comparison import Benchmark, Results
from benchmarks.features import FEATURES, TEXT_WITH_GAPS, write_corpus, write_inputs
from seqgen.errors import UserError
from seqgen.files import write_text
from seqgen.project import create_project
from stages.params import Params
from stages.paths import PARAMS_PATH
from stages.preset import render_params

SONG_CI_POEM_COUNT = 21_053
BUSY_TRAINING_STEPS = 150
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024  # the unit of ru_maxrss

# A child's peak memory starts at its parent's, so a small process launches each measured one.
LAUNCHER = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class TimingTable:
    def __init__(self) -> None:
        self.rows: list[Results] = []
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def time_process(self, feature: str, interface: str, size: int, *arguments: str, must_fail: bool = False) -> float:
        """Run `python ARGUMENTS` and add a row. A Python call prints its own time, without imports and loading."""
        command = [sys.executable, "-c", LAUNCHER, sys.executable, *arguments]
        process = subprocess.run(command, env=self.environment, capture_output=True, encoding="utf-8", errors="replace")
        if bool(process.returncode) != must_fail:
            raise UserError(
                f"python {' '.join(arguments)} ended with status {process.returncode}:\n{process.stderr[-2000:]}"
            )
        *output_lines, usage_line = process.stdout.splitlines()
        process_seconds, max_rss = usage_line.split()
        seconds = json.loads(output_lines[-1]) if interface == "python" else float(process_seconds)
        megabytes = int(max_rss) * MAXRSS_BYTES // 2**20
        row = {"feature": feature, "interface": interface, "size": size, "seconds": seconds, "MB": megabytes}
        self.rows.append(row)
        print(f"{feature}, {interface}, {size}: {seconds:.2f} s, {megabytes} MB", file=sys.stderr)
        return seconds

    def time_python_call(self, feature: str, size: int) -> float:
        return self.time_process(feature, "python", size, "-m", "benchmarks.features", feature, str(size))


def run_benchmark(benchmark: Benchmark) -> Results:
    """`overhead` is the fraction of the pipeline's time that one Python process does not need for the same work."""
    params = benchmark.params.model_copy(update={"device": benchmark.device})
    table = TimingTable()
    with tempfile.TemporaryDirectory() as project_directory, chdir(project_directory):
        create_project(Path(project_directory))
        write_text(PARAMS_PATH, render_params(params))
        pipeline_seconds = table.time_process("whole run", "pipeline", 1, "-m", "stages.run")
        table.time_process("nothing to do", "pipeline", 1, "-m", "dvc", "repro")
        python_seconds = table.time_python_call("whole run", 1)
        time_commands(table, benchmark)
        busy_steps = benchmark.scale_count(BUSY_TRAINING_STEPS)
        results = {
            "overhead": 1 - python_seconds / pipeline_seconds,
            "busy_slowdown": measure_busy_slowdown(table, "lm", busy_steps),
            "pixelcnn_busy_slowdown": measure_busy_slowdown(table, "pixelcnn", busy_steps),
            "experiment_imports": measure_experiment(table),
        }
        time_tokenizing(table, benchmark, params)
    return results | {"rows": table.rows}


def measure_busy_slowdown(table: TimingTable, family: str, steps: int) -> float:
    """Return how many times longer a training takes beside one busy process than alone."""
    idle_seconds = table.time_python_call(f"train {family}", steps)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            return table.time_python_call(f"train {family} beside a busy process", steps) / idle_seconds
        finally:
            busy_process.kill()


def measure_experiment(table: TimingTable) -> float:
    """Return the time of an experiment that trains for one step, in units of the time to import torch."""
    arguments = ["-m", "dvc", "exp", "run", "-S", "lm.models.lstm.training.steps=1"]
    experiment_seconds = table.time_process("one-step experiment", "pipeline", 1, *arguments)
    import_times = [table.time_process("import torch", "baseline", 1, "-c", "import torch") for _ in range(3)]
    return experiment_seconds / statistics.median(import_times)


def time_commands(table: TimingTable, benchmark: Benchmark) -> None:
    table.time_process("help", "command", 1, "-m", "seqgen", "--help")
    table.time_process("refusal", "command", 1, "-m", "seqgen", "translate", "--beam", "0", must_fail=True)
    for name, feature in FEATURES.items():
        if not feature.model_directory.exists():
            continue
        for size in sorted(set(map(benchmark.scale_count, feature.sizes))):
            write_inputs(size)
            arguments = feature.command.format(size=size, text_with_gaps=size * TEXT_WITH_GAPS).split()
            table.time_process(name, "command", size, "-m", "seqgen", *arguments)
            table.time_python_call(name, size)


def time_tokenizing(table: TimingTable, benchmark: Benchmark, params: Params) -> None:
    corpus = params.datasets["songci"].model_copy(update={"source": "inputs/corpus.txt"})
    params = params.model_copy(update={"datasets": params.datasets | {"corpus": corpus}})
    write_text(PARAMS_PATH, render_params(params))
    for size in map(benchmark.scale_count, (SONG_CI_POEM_COUNT, 10 * SONG_CI_POEM_COUNT)):
        write_corpus(size)
        table.time_process("tokenize", "pipeline", size, "-m", "dvc", "repro", "tokenize@corpus")
        table.time_python_call("tokenize", size)
