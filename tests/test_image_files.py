"""Reading single image files."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from seqgen.data.images import remove_alpha
from seqgen.errors import UserError
from seqgen.preprocessing.image_files import read_frames

GREY = np.array([[0, 60, 120], [180, 240, 0]], np.uint8)


def read_image(path, shrink_to=None):
    (image,) = remove_alpha(read_frames(path, shrink_to), None)
    return image


def save_rotated(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate 90° clockwise
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)


def save_transparent(path):
    white_if_transparent = np.where(GREY == 0, 255, GREY).astype(np.uint8)
    Image.fromarray(np.dstack([white_if_transparent] * 3 + [np.uint8(255) * (GREY > 0)])).save(path)


@pytest.mark.parametrize(
    "save",
    [
        Image.fromarray(GREY).save,
        Image.fromarray(GREY).convert("RGB").save,
        Image.fromarray(GREY).convert("RGB").quantize(8).save,
        Image.fromarray(GREY).convert("LA").save,
        Image.fromarray(GREY.astype(np.uint16) * 257).save,
        save_rotated,
        save_transparent,
    ],
)
def test_an_image_is_read_the_same_however_it_was_saved(save, tmp_path):
    save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", (2, 3)).tolist() == np.dstack([GREY] * 3).tolist()


@pytest.mark.parametrize(
    "pixels",
    [
        GREY.astype(np.int32),
        GREY.astype(np.int32) * 257,
        GREY.astype(np.int32) << 23,
        GREY.astype(np.float32),
        GREY / np.float32(255),
    ],
)
def test_a_32_bit_tiff_is_read_at_its_true_brightness(pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif")[..., 0].tolist() == GREY.tolist()


def test_black_pixels_on_a_transparent_background_stay_visible(tmp_path):
    Image.fromarray(np.dstack([0 * GREY, GREY])).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[..., 0].tolist() == (255 - GREY).tolist()


def test_a_large_jpeg_is_scaled_down(tmp_path):
    Image.new("CMYK", (900, 600), (0, 255, 255, 0)).save(tmp_path / "a.jpg")
    assert np.abs(read_image(tmp_path / "a.jpg", (2, 3)) - np.full((2, 3, 3), [255, 0, 0])).max() <= 3


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_an_excessive_size_is_refused_from_the_header_alone(side, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(GREY).save(path)
    header = b"IHDR" + struct.pack(">2I", side, side) + path.read_bytes()[24:29]
    path.write_bytes(path.read_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + path.read_bytes()[33:])
    with pytest.raises(UserError, match="over 120,000,000 pixels"):
        read_image(path)


@pytest.mark.parametrize("length", [0, 20, 45])
def test_a_truncated_file_is_refused(length, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(GREY).save(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match="not an image, or it is damaged"):
        read_image(path)
