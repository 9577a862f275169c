"""Peak memory, measured in a process of its own."""

import subprocess
import sys

import pytest

from factories import CHECKOUT


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_receptive_field_of_a_large_image_takes_under_a_gigabyte():
    program = """
from pathlib import Path
from seqgen.data.images import ImageFormat
from seqgen.pixelcnn.config import PixelCNNConfig
from seqgen.pixelcnn.model import PixelCNN
from seqgen.pixelcnn.plots import compute_receptive_field
model = PixelCNN(PixelCNNConfig(dataset="", channels=24), ImageFormat(height=256, width=256))
compute_receptive_field(model, image_count=4)
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    peak_kilobytes = int(subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT))
    assert peak_kilobytes < 1_000_000
