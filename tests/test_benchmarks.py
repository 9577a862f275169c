import math

import pytest
import torch

from benchmarks.comparison import Benchmark, Measurement, compare_measurements
from benchmarks.peers import word_lm
from benchmarks.peers.plain_loop import iterate_plain_steps
from benchmarks.timing import Stopwatch
from seqgen.data.tokenizer import Tokenizer
from seqgen.data.vocabulary import Vocabulary

from factories import POEMS, VALID_EXAMPLES, build_model, encode_examples


def build_word_model():
    return word_lm.WordModel(Vocabulary.from_texts(map(str, POEMS), 1, Tokenizer()))


def test_a_data_set_keeps_no_file_of_an_earlier_source(tmp_path):
    benchmark = Benchmark(work_directory=tmp_path / "work")
    for name in ("old.txt", "new.txt"):
        (tmp_path / name).write_text(name)
        raw_directory = benchmark.fetch_files(tmp_path / name, "texts")
    assert [file.name for file in raw_directory.iterdir()] == ["new.txt"]


def test_the_ratio_is_the_peers_time_divided_by_seqgens():
    results = compare_measurements(Measurement(2.0, 80.0), Measurement(10.0, 90.0, {"steps": 7}), reached=True)
    assert results == {
        "ratio": 5.0,
        "reached": True,
        "quality": 80.0,
        "seconds": 2.0,
        "peer_quality": 90.0,
        "peer_seconds": 10.0,
        "peer_steps": 7,
    }


def test_a_stopwatch_excludes_its_pauses(monkeypatch):
    times = iter([10, 13, 20, 22])
    monkeypatch.setattr("benchmarks.timing.read_clock", lambda: next(times))
    stopwatch = Stopwatch()
    with stopwatch.pause_timing():
        pass
    assert stopwatch.read_seconds() == 5


def test_the_lm_peer_scores_the_same_tokens_as_seqgen():
    """A uniform model has the vocabulary size as its perplexity only if the loss and the count cover equal tokens."""
    model = build_word_model()
    torch.nn.init.zeros_(model.embedding.weight)
    assert model.compute_perplexity(POEMS) == pytest.approx(len(model.bias), rel=1e-5)


def test_the_lm_peer_makes_exactly_its_steps_across_epochs():
    model = build_word_model()
    modes = []
    model.register_forward_hook(lambda module, *_: modes.append(module.training))
    perplexity = word_lm.train_model(model, POEMS * 20, POEMS, 5, Stopwatch(), use_bf16=False)
    assert sum(modes) == 5
    assert model.compute_perplexity(POEMS) == pytest.approx(perplexity)


def test_the_plain_loop_lowers_the_held_out_loss():
    model = build_model("lm", training={"learning_rate": 0.01})
    valid_set = encode_examples(model, VALID_EXAMPLES["lm"])
    initial_perplexity = math.exp(model.compute_mean_nll(valid_set))
    assert list(iterate_plain_steps(model, encode_examples(model), 5)) == [1, 2, 3, 4, 5]
    assert math.exp(model.compute_mean_nll(valid_set)) < 0.9 * initial_perplexity
