"""The training time to the loss of nanoGPT's CPU recipe on Tiny Shakespeare."""

import torch

from benchmarks.comparison import Benchmark, Measurement, Results, compare_measurements
from benchmarks.peers import nanogpt
from benchmarks.timing import Stopwatch
from seqgen.data.texts import read_prepared_stream
from seqgen.lm.model import LanguageModel, split_windows
from seqgen.lm.score import score_stream


def run_benchmark(benchmark: Benchmark) -> Results:
    """seqgen's model is the preset's first. Both sides are scored on the test split, over separate windows of 64."""
    data_directory = benchmark.prepare_dataset("lm")
    train_text, test_text = (read_prepared_stream(data_directory / f"{split}.txt") for split in ("train", "test"))
    character_ids = {character: index for index, character in enumerate(sorted({*train_text, *test_text}))}
    train_tokens, test_tokens = (
        torch.tensor([character_ids[character] for character in text], device=benchmark.device)
        for text in (train_text, test_text)
    )

    torch.manual_seed(0)
    stopwatch = Stopwatch()
    peer_model = nanogpt.GPT(len(character_ids)).to(benchmark.device)
    nanogpt.train_model(peer_model, train_tokens, benchmark.scale_count(nanogpt.STEPS), benchmark.peer_uses_bf16)
    peer = Measurement(stopwatch.read_seconds(), peer_model.compute_window_loss(test_tokens))

    model: LanguageModel
    model, seconds = benchmark.train_model("lm", data_directory)
    loss = model.compute_mean_nll(split_windows(model.encode_stream(test_text), nanogpt.WINDOW_LENGTH))
    ours = Measurement(seconds, loss, {"stream_loss": score_stream(model, test_text)["loss"]})
    return compare_measurements(ours, peer, reached=ours.quality <= peer.quality)
