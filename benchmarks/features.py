"""Each feature as a command and as a Python call. `python -m benchmarks.features NAME SIZE` times one call."""

import json
import random
import re
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.comparison import list_configs, update_training
from benchmarks.timing import time_call
from seqgen import evaluate_model, load_model, train_model
from seqgen.ci.check import check
from seqgen.cli.models import ATTENTION_DIRECTORY, BIDIRECTIONAL_DIRECTORY, LM_DIRECTORY, PIXELCNN_DIRECTORY
from seqgen.data.chinese import CLAUSE
from seqgen.data.pairs import read_prepared_pairs
from seqgen.data.texts import read_prepared_poems
from seqgen.files import read_text, write_lines
from seqgen.lm.fill import fill
from seqgen.lm.score import score_poems
from seqgen.lm.write import get_tunebook, write_poems
from seqgen.pixelcnn.draw import draw
from seqgen.pixelcnn.score import score_images
from seqgen.preprocessing.config import PoemsConfig
from seqgen.preprocessing.prepare import prepare_source, prepare_splits
from seqgen.preprocessing.source import Source
from seqgen.preprocessing.texts import read_examples
from seqgen.seq2seq.translate import translate
from stages.params import load_params
from stages.paths import PREPARED_DIRECTORY, RAW_DIRECTORY

POEM = "江南好，风景旧曾谙。日出江花红胜火，春来江水绿如蓝。能不忆江南？"
TEXT_WITH_GAPS = "明月几时□，把酒问□□。"


class Feature(NamedTuple):
    model_directory: Path  # the command's default
    sizes: tuple[int, ...]  # small, typical, and ten times that
    command: str  # a template, with the fields `size` and `text_with_gaps`
    call: Callable[[Any, int], object]  # takes the loaded model and the size


def score_text_file(model: Any, size: int) -> object:
    return score_poems(model, read_examples(PoemsConfig(source=""), Source(Path(f"inputs/{size}.txt"))))


def translate_file(model: Any, size: int) -> object:
    return list(translate(model, read_text(Path(f"inputs/{size}.pinyin")).splitlines()))


def score_image_file(model: Any, size: int) -> object:
    return score_images(model, np.load(f"inputs/{size}.npy"))


FEATURES = {
    "poem": Feature(LM_DIRECTORY, (1, 100, 1000), "poem --seed 0 -n {size}", partial(write_poems, seed=0)),
    "check": Feature(LM_DIRECTORY, (1,), f"check {POEM}", lambda model, _: check(get_tunebook(model), POEM)),
    "fill": Feature(
        BIDIRECTIONAL_DIRECTORY,
        (1, 10),
        "fill {text_with_gaps}",
        lambda model, size: fill(model, size * TEXT_WITH_GAPS),
    ),
    "score texts": Feature(LM_DIRECTORY, (1, 1000, 10_000), "score inputs/{size}.txt", score_text_file),
    "translate": Feature(ATTENTION_DIRECTORY, (1, 2000, 20_000), "translate inputs/{size}.pinyin", translate_file),
    "draw": Feature(PIXELCNN_DIRECTORY, (1, 160, 1600), "draw --seed 0 -n {size}", partial(draw, seed=0)),
    "score images": Feature(PIXELCNN_DIRECTORY, (1, 1000, 10_000), "score inputs/{size}.npy", score_image_file),
}


def write_inputs(size: int) -> None:
    """Write `size` real poems, pinyin lines and images, with repeats where there are too few."""
    poems = read_prepared_poems(PREPARED_DIRECTORY / "songci/train.txt")
    write_lines(Path(f"inputs/{size}.txt"), islice(cycle(poems), size))
    pairs = read_prepared_pairs(PREPARED_DIRECTORY / "pinyin/train.tsv")
    write_lines(Path(f"inputs/{size}.pinyin"), (pair.source for pair in islice(cycle(pairs), size)))
    images = np.load(PREPARED_DIRECTORY / load_params().pixelcnn.models["mixture"].dataset / "train.npy")
    np.save(f"inputs/{size}.npy", np.resize(images, (size, *images.shape[1:])))


def write_corpus(size: int) -> None:
    """Write `size` distinct poems, by cycling through Song ci and shuffling the characters of each clause."""
    generator = random.Random(0)

    def shuffle_clause(clause: re.Match[str]) -> str:
        return "".join(generator.sample(clause[0], len(clause[0])))

    poems = islice(cycle(read_prepared_poems(PREPARED_DIRECTORY / "songci/train.txt")), size)
    write_lines(Path("inputs/corpus.txt"), (f"{poem.tune}:{CLAUSE.sub(shuffle_clause, poem.text)}" for poem in poems))


def run_without_pipeline() -> None:
    """Do the pipeline's work in one process, without DVC and MLflow."""
    params = load_params()
    output_directory = Path("inputs/run")
    for name, dataset in params.datasets.items():
        prepare_source(dataset, output_directory / name)
    for paths, config in params.get_model_configs().items():
        data_directory = output_directory / config.dataset
        model, _ = train_model(paths.family, data_directory, device=params.device, **config.model_dump())
        evaluate_model(model, data_directory, **params.get_settings(paths.family).model_dump())


def train_first_model(family: str, steps: int) -> None:
    config = update_training(list_configs(load_params(), family)[0], steps=steps, validations=1)
    train_model(family, PREPARED_DIRECTORY / config.dataset, device="cpu", **config.model_dump())


def main(name: str, size: int) -> None:
    function: Callable[[], object]
    if name == "whole run":
        function = run_without_pipeline
    elif name.startswith("train "):
        function = partial(train_first_model, name.split()[1], size)
    elif name == "tokenize":
        config = load_params().datasets["corpus"]
        function = partial(prepare_splits, config, RAW_DIRECTORY / "corpus", Path("inputs/prepared"))
    else:
        feature = FEATURES[name]
        function = partial(feature.call, load_model(feature.model_directory), size)
    _, seconds = time_call(function)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
