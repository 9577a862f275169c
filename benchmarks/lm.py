"""The training time to the standard LSTM recipe's perplexity on Song ci."""

import torch

from benchmarks.comparison import Benchmark, Measurement, Results, compare_measurements
from benchmarks.peers import word_lm
from benchmarks.timing import Stopwatch
from seqgen.data.texts import read_prepared_poems
from seqgen.data.vocabulary import Vocabulary
from seqgen.lm.score import score_poems

PEER_STEPS = 26_000


def run_benchmark(benchmark: Benchmark) -> Results:
    data_directory = benchmark.prepare_dataset("lm")
    train, valid, test = (read_prepared_poems(data_directory / f"{split}.txt") for split in ("train", "valid", "test"))
    vocabulary = Vocabulary.read(data_directory / "vocabulary.json")

    torch.manual_seed(0)
    steps = benchmark.scale_count(PEER_STEPS)
    stopwatch = Stopwatch()
    peer_model = word_lm.WordModel(vocabulary).to(benchmark.device)
    valid_perplexity = word_lm.train_model(peer_model, train, valid, steps, stopwatch, benchmark.peer_uses_bf16)
    details = {"valid_quality": valid_perplexity, "steps": steps}
    peer = Measurement(stopwatch.read_seconds(), peer_model.compute_perplexity(test), details)

    model, seconds = benchmark.train_model("lm", data_directory)
    details = {"valid_quality": score_poems(model, valid)["perplexity"]}
    ours = Measurement(seconds, score_poems(model, test)["perplexity"], details)
    return compare_measurements(ours, peer, reached=ours.quality <= peer.quality)
