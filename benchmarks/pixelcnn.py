"""The training time to the bits per dimension of the classic PixelCNN under a plain training loop."""

from pathlib import Path

import numpy as np

from benchmarks.comparison import Benchmark, Measurement, Results, compare_measurements
from benchmarks.peers.plain_loop import iterate_plain_steps
from benchmarks.timing import Stopwatch
from seqgen.pixelcnn.config import PixelCNNConfig
from seqgen.pixelcnn.model import PixelCNN
from seqgen.pixelcnn.score import score_levels
from seqgen.training.config import TrainingConfig

PEER_TRAINING = TrainingConfig(steps=5600, batch_size=128, learning_rate=0.0005, weight_decay=0.0)  # Adam
PEER_CONFIG = PixelCNNConfig(
    dataset="", network="classic", channels=128, blocks=5, head="softmax", training=PEER_TRAINING
)


def run_benchmark(benchmark: Benchmark) -> Results:
    data_directory = benchmark.prepare_dataset("pixelcnn")
    steps = benchmark.scale_count(PEER_TRAINING.steps)
    stopwatch = Stopwatch()
    peer_model = PixelCNN.from_dataset(PEER_CONFIG, data_directory).to(benchmark.device)
    with stopwatch.pause_timing():
        train_set = peer_model.read_split(data_directory, "train")
    for _ in iterate_plain_steps(peer_model, train_set, steps):
        pass
    peer = measure_model(peer_model, stopwatch.read_seconds(), data_directory, steps=steps)

    model, seconds = benchmark.train_model("pixelcnn", data_directory)
    ours = measure_model(model, seconds, data_directory)
    return compare_measurements(ours, peer, reached=ours.quality <= peer.quality)


def measure_model(model: PixelCNN, seconds: float, data_directory: Path, **details: int) -> Measurement:
    def score_split(split: str) -> float:
        return score_levels(model, np.load(data_directory / f"{split}.npy"))["bits_per_dim"]

    return Measurement(seconds, score_split("test"), {"valid_quality": score_split("valid"), **details})
