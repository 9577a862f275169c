"""JoeyNMT (Kreutzer et al., 2019), in an environment of its own, run by its command line and timed by its log."""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

from seqgen.errors import UserError
from seqgen.files import read_text, write_json, write_lines

VERSION = "2.3.0"
EPOCHS = 10
TRANSLATION_BATCH_SIZES = (16, 32, 64, 128, 256, 1000)

ENVIRONMENT = {
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",  # its checkpoints are pickles
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),  # the allocator settings of seqgen.runtime
    "MALLOC_MMAP_MAX_": "0",
    "GOMP_SPINCOUNT": "300000",  # OpenMP's default, which suits it better than seqgen's
}

VOCABULARY = {"level": "word", "lowercase": False, "max_length": 60, "voc_min_freq": 2}
RECURRENT_LAYERS = {
    "type": "recurrent",
    "rnn_type": "gru",
    "embeddings": {"embedding_dim": 128},
    "hidden_size": 256,
    "num_layers": 1,
    "dropout": 0.2,
}
MODEL = {
    "initializer": "xavier_uniform",
    "embed_initializer": "normal",
    "embed_init_weight": 0.1,
    "bias_initializer": "zeros",
    "encoder": RECURRENT_LAYERS | {"bidirectional": True},
    "decoder": RECURRENT_LAYERS
    | {"hidden_dropout": 0.2, "attention": "bahdanau", "input_feeding": True, "init_hidden": "bridge"},
}
TRAINING = {
    "optimizer": "adam",
    "learning_rate": 0.001,
    "learning_rate_min": 0.0,
    "scheduling": "exponential",
    "decrease_factor": 0.9,
    "label_smoothing": 0.1,
    "clip_grad_norm": 5.0,
    "batch_size": 64,
    "batch_type": "sentence",
    "normalization": "batch",
    "logging_freq": 151,
    "validation_freq": 453,  # an epoch
    "early_stopping_metric": "bleu",
    "keep_best_ckpts": 1,
    "overwrite": True,
    "shuffle": True,
}
TESTING = {
    "beam_size": 5,
    "beam_alpha": 1.0,
    "batch_type": "sentence",
    "max_output_length": 60,
    "eval_metrics": ["bleu"],
    "sacrebleu_cfg": {"tokenize": "none"},
}


class JoeyNMT:
    def __init__(self, directory: Path, corpus_directory: Path, use_cuda: bool, epochs: int) -> None:
        """`corpus_directory` holds Multi30k's lc.norm.tok files."""
        self.directory = directory.resolve()
        self.corpus_directory = corpus_directory.resolve()
        self.use_cuda = use_cuda
        self.epochs = epochs
        self.python_path = self.directory / "venv/bin/python"
        self.model_directory = self.directory / f"model-{epochs}"

    @property
    def is_trained(self) -> bool:
        return (self.model_directory / "trained").exists()

    def train_model(self) -> float:
        """Train, and return the seconds of the epochs without validation."""
        log = self.run_command(["train", "--skip-test"], train="train.lc.norm.tok", dev="val.lc.norm.tok")
        (self.model_directory / "trained").touch()
        return sum(map(float, re.findall(r"num\. of tokens: \d+, ([\d.]+)\[sec\]", log)))

    def translate_lines(self, lines: list[str], batch_size: int = 64) -> tuple[list[str], float]:
        """Return the translations and the seconds of the search alone. Sorting `lines` by length makes it faster."""
        order = sorted(range(len(lines)), key=lambda index: len(lines[index].split()))
        write_lines(self.corpus_directory / "input.en", (lines[index] for index in order))
        log = self.run_command(["test", "-o", "output"], batch_size, test="input")
        outputs = dict(zip(order, read_text(self.directory / "output.test").splitlines(), strict=True))
        seconds = float(re.findall(r"Generation took ([\d.]+)", log)[-1])
        return [outputs[index] for index in range(len(lines))], seconds

    def run_command(self, command: list[str], batch_size: int = 64, **file_names: str) -> str:
        """Run `joeynmt COMMAND` on the corpus files `file_names`, and return its log."""
        self.install_environment()
        paths = {key: str(self.corpus_directory / name) for key, name in file_names.items()}
        vocabularies = {"src": VOCABULARY | {"lang": "en"}, "trg": VOCABULARY | {"lang": "de"}}
        config = {
            "name": "multi30k",
            "joeynmt_version": VERSION,
            "model_dir": str(self.model_directory),
            "random_seed": 42,
            "use_cuda": self.use_cuda,
            "data": {"dataset_type": "plain", **vocabularies, **paths},
            "training": TRAINING | {"epochs": self.epochs},
            "testing": TESTING | {"batch_size": batch_size},
            "model": MODEL,
        }
        write_json(self.directory / "config.yaml", config)
        log_path = self.directory / "log.txt"
        print(f"JoeyNMT {command[0]}: see {log_path}", file=sys.stderr)
        arguments = [str(self.python_path), "-m", "joeynmt", command[0], "config.yaml", *command[1:]]
        with log_path.open("w") as log:
            process = subprocess.run(
                arguments, cwd=self.directory, env=os.environ | ENVIRONMENT, stdout=log, stderr=log
            )
        if process.returncode:
            raise UserError(f"JoeyNMT failed; see {log_path}")
        return read_text(log_path)

    def install_environment(self) -> None:
        marker_path = self.directory / "venv/installed"
        if marker_path.exists():
            return
        venv.create(marker_path.parent, with_pip=True)
        pip_install = [str(self.python_path), "-m", "pip", "install", "--quiet"]
        requirements_path = Path(__file__).with_name("joeynmt.txt")
        for arguments in ["-r", str(requirements_path)], ["--no-deps", f"joeynmt=={VERSION}"]:
            subprocess.run([*pip_install, *arguments], check=True, stdout=sys.stderr)
        marker_path.touch()
