"""The time to sample images, against one full forward pass of the same network for each pixel."""

from benchmarks.comparison import Benchmark, Measurement, Results, compare_measurements
from benchmarks.timing import time_call
from seqgen.data.images import Images
from seqgen.pixelcnn.draw import draw, sample_pixel_by_pixel, select_classes
from seqgen.pixelcnn.model import PixelCNN, to_image_array
from seqgen.pixelcnn.score import score_images, score_levels
from seqgen.search.sampling import Sampler

IMAGE_COUNT = 16
PEER_SEED = 1


def run_benchmark(benchmark: Benchmark) -> Results:
    """Each side's quality is the mean bits per dimension of its own samples, so the two differ by chance only."""
    if benchmark.model_directory:
        model = PixelCNN.load(benchmark.model_directory, benchmark.device)
    else:
        model, _ = benchmark.train_model("pixelcnn", benchmark.prepare_dataset("pixelcnn"))
    peer_levels, peer_seconds = time_call(lambda: sample_peer_images(model))
    images, seconds = time_call(lambda: draw(model, IMAGE_COUNT, seed=0))
    peer = Measurement(peer_seconds, score_levels(model, peer_levels)["bits_per_dim"])
    ours = Measurement(seconds, score_images(model, images)["bits_per_dim"])
    return compare_measurements(ours, peer)


def sample_peer_images(model: PixelCNN) -> Images:
    images = model.images
    sampler = Sampler(1.0, PEER_SEED)
    classes = select_classes(model, None, IMAGE_COUNT, sampler).to(model.device)
    quantiles = sampler.draw_quantiles((IMAGE_COUNT, images.channels, images.height, images.width), model.device)
    return to_image_array(sample_pixel_by_pixel(model, classes, sampler.select_indices, quantiles))
