"""Reading and preparing sets of images."""

import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import zoom

from seqgen.data.images import ImageFormat
from seqgen.errors import UserError
from seqgen.files import read_bytes
from seqgen.preprocessing.download import download_source
from seqgen.preprocessing.image_sets import read_idx, read_image_set
from seqgen.preprocessing.source import Source

from factories import CHECKOUT, POEMS, build_model, run_command
from preparation import prepare_files, write_files

SAMPLE_DIRECTORY = CHECKOUT / "data/sample"
GRADIENT = np.arange(0, 256, 4, dtype=np.uint8).reshape(1, 8, 8)
COLOUR_IMAGES = np.random.default_rng(0).integers(0, 256, (40, 6, 8, 3), dtype=np.uint8)


def prepare_images(tmp_path, files, **params):
    """Return the format, the images and labels of each split, and the dropped records."""
    directory, splits, dropped = prepare_files(tmp_path, "images", files, **params)
    labelled_splits = {split: (images, np.load(directory / f"{split}_labels.npy")) for split, images in splits.items()}
    return ImageFormat.read(directory / "images.json"), labelled_splits, dropped


def index_labels_by_pixels(splits):
    return {image.tobytes(): label for split in splits.values() for image, label in zip(*split, strict=True)}


def read_images(path):
    return np.stack([example.image for example in read_image_set(Source(path))[0]])


def encode_image(*frames, image_format="PNG"):
    first, *others = map(Image.fromarray, frames)
    buffer = io.BytesIO()
    first.save(buffer, image_format, save_all=True, append_images=others)
    return buffer.getvalue()


def test_fashion_mnist_keeps_its_test_split_and_gets_a_validation_split_of_its_own(tmp_path):
    download_source(SAMPLE_DIRECTORY / "fashion/manifest.json", tmp_path / "raw", tmp_path / "cache")
    image_format, splits, _ = prepare_images(tmp_path, tmp_path / "raw", valid_images=400)
    assert [len(labels) for _, labels in splits.values()] == [3600, 400, 800]
    for index, kind in enumerate(["images-idx3", "labels-idx1"]):
        train, test = (read_idx(SAMPLE_DIRECTORY / f"fashion/{name}-{kind}-ubyte.xz") for name in ("train", "t10k"))
        assert np.array_equal(np.concatenate([splits["train"][index], splits["valid"][index]]), train)
        assert np.array_equal(splits["test"][index], test)
    assert [image_format.find_class(label) for label in ("Sneaker", "T shirt", "ankle_boot", "3")] == [7, 0, 9, 3]


@pytest.mark.parametrize("shape", [(30, 28, 28), (3, 28, 20, 3)])
def test_resizing_is_bilinear_between_pixel_centres_as_in_scipy(shape):
    images = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    factors = (1, 16 / 28, 16 / shape[2], 1)[: len(shape)]
    resized = zoom(images.astype(float), factors, order=1, grid_mode=True, mode="nearest")
    actual = ImageFormat(height=16, width=16, channels=3 if len(shape) == 4 else 1, levels=4).quantize(images)
    assert np.array_equal(actual, resized * 4 // 256)


@given(st.integers(2, 256))
def test_quantizing_inverts_dequantizing(levels):
    image_format = ImageFormat(height=1, width=levels, levels=levels)
    all_levels = np.arange(levels, dtype=np.uint8)[None, None]
    assert np.array_equal(image_format.quantize(image_format.dequantize(all_levels)), all_levels)


def test_colour_becomes_grey_as_in_pillow():
    expected = [np.asarray(Image.fromarray(image).convert("L")) for image in COLOUR_IMAGES]
    assert np.abs(ImageFormat(height=6, width=8).quantize(COLOUR_IMAGES) - np.array(expected, int)).mean() < 0.01


def test_subdirectories_are_classes_and_no_image_is_in_two_splits(tmp_path):
    for number, image in enumerate([*COLOUR_IMAGES, COLOUR_IMAGES[0]]):
        directory = tmp_path / "raw" / ("train station" if number % 2 else "猫")
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"test {number}.PNG")
    (tmp_path / "raw/猫/notes.txt").write_text("not an image")
    image_format, splits, dropped = prepare_images(tmp_path, tmp_path / "raw", size=6, width=8)
    assert image_format.channels == 3
    assert list(image_format.classes) == ["train station", "猫"]
    assert len(dropped["duplicate"]) == 1
    assert [len(labels) for _, labels in splits.values()] == [32, 4, 4]
    actual = index_labels_by_pixels(splits)
    assert actual == {image.tobytes(): 1 - number % 2 for number, image in enumerate(COLOUR_IMAGES)}


def test_an_npz_has_its_splits_and_labels_by_name_and_a_sorted_set_is_shuffled_first(tmp_path):
    (tmp_path / "raw").mkdir()
    grey = COLOUR_IMAGES[..., :1].repeat(3, 3)
    labels = np.array([2] * 15 + [10] * 15 + [2] * 10)[:, None]
    np.savez(tmp_path / "raw/a.npz", x_train=grey[:30], y_train=labels[:30], x_test=grey[30:], y_test=labels[30:])
    image_format, splits, _ = prepare_images(tmp_path, tmp_path / "raw", size=6, width=8, valid_images=3)
    assert (image_format.channels, list(image_format.classes)) == (1, ["2", "10"])
    assert np.array_equal(splits["test"][0], grey[30:, ..., 0])
    assert not np.array_equal(splits["valid"][0], grey[27:30, ..., 0])


def test_all_of_a_photographs_patches_are_in_one_split(tmp_path):
    (tmp_path / "raw").mkdir()
    for number in range(5):
        photograph = np.dstack([np.full((20, 30), number), *np.mgrid[:20, :30]]).astype(np.uint8)
        Image.fromarray(photograph).save(tmp_path / f"raw/{number}.png")
    _, splits, _ = prepare_images(tmp_path, tmp_path / "raw", size=4, patches=7)
    assert sorted(number for images, _ in splits.values() for number in np.unique(images[..., 0])) == list(range(5))
    assert splits["train"][0].shape == (21, 4, 4, 3)
    assert (np.diff(splits["train"][0][..., 2], axis=2) == 1).all()  # cropped, not resized


def test_the_photographs_of_the_manifest_are_those_that_scikit_image_ships(tmp_path):
    download_source(CHECKOUT / "data/sources/photos.json", tmp_path / "raw", tmp_path / "cache")
    assert len(list((tmp_path / "raw").iterdir())) == 7


def test_a_single_file_named_test_is_split_like_any_other(tmp_path):
    _, splits, _ = prepare_images(tmp_path, {"test.npy": COLOUR_IMAGES})
    assert [len(images) for images, _ in splits.values()] == [32, 4, 4]


def test_too_few_images_to_split_are_refused(tmp_path):
    with pytest.raises(UserError, match="too few examples"):
        prepare_images(tmp_path, {"images.npy": COLOUR_IMAGES[:2]})


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        *((a, GRADIENT) for a in (GRADIENT[0], GRADIENT[:, None], GRADIENT[..., None], GRADIENT.astype(">i8"))),
        (GRADIENT / 255, GRADIENT),
        (GRADIENT.astype(np.float32), GRADIENT),
        (np.asfortranarray(GRADIENT), GRADIENT),
        (COLOUR_IMAGES[..., 0], COLOUR_IMAGES[..., 0]),
        (COLOUR_IMAGES[0], COLOUR_IMAGES[:1]),
        (COLOUR_IMAGES.transpose(0, 3, 1, 2), COLOUR_IMAGES),
    ],
)
def test_every_array_layout_and_value_range_is_read(array, expected, tmp_path):
    np.save(tmp_path / "images.npy", array)
    assert np.array_equal(read_images(tmp_path / "images.npy"), expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (GRADIENT / 128 - 1, "values from -1 to"),
        (GRADIENT / 100, "integers from 0 to 255"),
        (np.full((2, 8, 8), np.nan), "values from nan"),
        (np.zeros((16, 16, 4), np.uint8), "has shape"),
        (GRADIENT.astype(int) * 2, "values from 0 to 504"),
        (GRADIENT[:0], "has shape"),
        (np.zeros((5, 784), np.uint8), "has shape"),
        (np.zeros((2, 8, 8, 4), np.uint8), "has shape"),
        (np.zeros(5, np.uint8), "no array of images"),
        (np.array([{}]), "not a valid .npy"),
    ],
)
def test_an_array_that_is_not_8_bit_images_is_refused(array, message, tmp_path):
    np.save(tmp_path / "images.npy", array)
    with pytest.raises(UserError, match=message):
        read_images(tmp_path / "images.npy")


@pytest.mark.parametrize(
    "content", [b"", b"\0\0\x08\x03\0", b"\0\0\x08\x01\0\0\0\x02\x07", b"\0\0\x0d\x01\0\0\0\x01\x07"]
)
def test_a_truncated_idx_file_or_one_of_another_type_is_refused(content, tmp_path):
    (tmp_path / "a-ubyte").write_bytes(content)
    with pytest.raises(UserError, match="not a valid IDX"):
        read_images(tmp_path)


def test_other_files_are_listed(tmp_path):
    dropped = prepare_images(tmp_path, {"a.npy": COLOUR_IMAGES, "IMG_1.HEIC": b"ftyp"})[2]
    assert dropped == {"another kind of file": ["IMG_1.HEIC"]}


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_binary_images_keep_their_pixels_in_every_type(dtype, tmp_path):
    pixels = COLOUR_IMAGES[..., 0] < 40
    prepared = prepare_files(tmp_path, "images", {"x.npy": pixels.astype(dtype)}, levels=2)
    assert sorted(image.tolist() for image in prepared.examples) == sorted(pixels.astype(int).tolist())


def test_an_idx_file_beside_its_compressed_copy_is_read_once(tmp_path):
    content = read_bytes(SAMPLE_DIRECTORY / "fashion/t10k-images-idx3-ubyte.xz")
    prepared = prepare_files(tmp_path, "images", {"a-ubyte": content, "a-ubyte.gz": gzip.compress(content)})
    assert prepared.sizes == [640, 80, 80]
    assert prepared.dropped == {"a compressed copy of another file": ["a-ubyte.gz"]}


def test_every_page_of_a_tiff_is_an_image(tmp_path):
    prepared = prepare_files(tmp_path, "images", {"a.tiff": encode_image(*COLOUR_IMAGES, image_format="TIFF")})
    assert sorted(image.tolist() for image in prepared.examples) == sorted(COLOUR_IMAGES.tolist())


@pytest.mark.parametrize(("background", "level"), [("auto", 255), ("black", 0)])
def test_all_images_of_a_set_get_one_background(background, level, tmp_path):
    alpha = np.pad(np.full((2, 2), 255, np.uint8), 1)
    files = {
        f"{brightness}.png": encode_image(np.dstack([np.full_like(alpha, brightness), alpha]))
        for brightness in range(20)
    }
    image_format, splits, _ = prepare_images(tmp_path, files, background=background)
    images = np.concatenate([images for images, _ in splits.values()])
    assert (set(images[:, 0, 0]), set(images[:, 1, 1])) == ({level}, set(range(20)))
    white_square = np.dstack([np.full_like(alpha, 255)] * 3 + [alpha])
    assert image_format.quantize_each([white_square])[0, 0, 0] == level


def test_an_npz_may_have_class_names_one_hot_labels_and_other_vectors(tmp_path):
    labels = np.arange(40) % 2
    arrays = {"x": COLOUR_IMAGES, "y": np.eye(2)[labels], "class_names": np.array(["cat", "dog"]), "ids": np.arange(40)}
    image_format, splits, dropped = prepare_images(tmp_path, {"a.npz": arrays})
    assert list(image_format.classes) == ["cat", "dog"]
    actual = index_labels_by_pixels(splits)
    assert actual == {image.tobytes(): label for image, label in zip(COLOUR_IMAGES, labels, strict=True)}
    assert dropped == {"an array of neither images nor labels": ["a.npz/ids"]}


def test_the_labels_param_selects_among_several_arrays_of_labels(tmp_path):
    arrays = {"x": COLOUR_IMAGES, "coarse_labels": np.eye(2)[np.arange(40) % 2], "fine_labels": np.arange(40) % 3}
    files = {"a.npz": arrays | {"digits": np.arange(40) % 4}}
    with pytest.raises(UserError, match="the param labels selects"):
        prepare_images(tmp_path, files)
    with pytest.raises(UserError, match='labels is "fine", which matches no array'):
        prepare_images(tmp_path, files, labels="fine")
    _, splits, dropped = prepare_images(tmp_path, files, labels="*digits")
    assert index_labels_by_pixels(splits) == {image.tobytes(): index % 4 for index, image in enumerate(COLOUR_IMAGES)}
    assert dropped == {"an array of neither images nor labels": ["a.npz/coarse_labels", "a.npz/fine_labels"]}


def test_an_array_of_labels_beside_image_files_is_listed(tmp_path):
    files = {f"{index}.png": encode_image(image) for index, image in enumerate(COLOUR_IMAGES)}
    dropped = prepare_images(tmp_path, files | {"labels.npy": np.arange(40)})[2]
    assert dropped == {"labels without an array of images": ["labels.npy"]}


def test_labels_pair_with_the_images_of_the_same_name(tmp_path):
    files = {"a_images.npy": COLOUR_IMAGES[:20], "a_k_images.npy": COLOUR_IMAGES[20:]}
    files |= {"a_labels.npy": np.zeros(20, int), "a_k_labels.npy": np.ones(20, int)}
    _, splits, _ = prepare_images(tmp_path, files)
    actual = index_labels_by_pixels(splits)
    assert actual == {image.tobytes(): index // 20 for index, image in enumerate(COLOUR_IMAGES)}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"k-imgs.npz": {"arr_0": COLOUR_IMAGES}, "k-labels.npz": {"arr_0": np.arange(40) % 2}}, ["0", "1"]),
        ({"a.npz": {"trainX": COLOUR_IMAGES, "trainY": np.arange(40.0) % 2}}, ["0", "1"]),
        ({"a.npz": {"x": COLOUR_IMAGES, "y": np.array([b"cat", b"dog"] * 20)}}, ["cat", "dog"]),
        ({"a.npz": {"x": COLOUR_IMAGES, "y": np.arange(40) % 2, "classes": np.array(["cat", "dog"])}}, ["cat", "dog"]),
        (
            {"classes.txt": "cat\ndog"} | {f"{i % 2}/{i}.png": encode_image(COLOUR_IMAGES[i]) for i in range(9)},
            ["cat", "dog"],
        ),
    ],
)
def test_every_label_format_is_read(files, expected, tmp_path):
    assert list(prepare_images(tmp_path, files)[0].classes) == expected


def test_labels_that_the_class_names_do_not_cover_are_refused(tmp_path):
    with pytest.raises(UserError, match="classes 0 to 1, but has the label 2"):
        prepare_images(tmp_path, {"a.npz": {"x": COLOUR_IMAGES, "y": 1 + np.arange(40) % 2}, "classes.txt": "cat\ndog"})


def test_a_directory_of_no_split_beside_those_of_splits_is_refused(tmp_path):
    files = {f"{name}/a.png": encode_image(COLOUR_IMAGES[0]) for name in ("seg_train", "seg_test", "seg_pred")}
    with pytest.raises(UserError, match=r"seg_pred/a.png to none"):
        prepare_images(tmp_path, files)


def test_a_grey_image_file_is_a_duplicate_of_an_array_with_the_same_pixels(tmp_path):
    grey = COLOUR_IMAGES[..., 0]
    files = {"train.npy": grey, "test/a.png": encode_image(grey[3])}
    assert prepare_images(tmp_path, files)[2] == {"repeating a held-out example": ["train.npy[3]"]}


def test_labels_of_another_length_are_refused_by_name(tmp_path):
    with pytest.raises(UserError, match=r"a.npz/labels \(3,\)"):
        prepare_images(tmp_path, {"a.npz": {"x": COLOUR_IMAGES, "labels": np.arange(3)}})


def test_images_keep_their_size_unless_a_param_sets_another(tmp_path, recwarn):
    assert prepare_files(tmp_path, "images", {"a.npy": COLOUR_IMAGES}).examples[0].shape == (6, 8, 3)
    assert not recwarn
    with pytest.warns(UserWarning, match="40 images are resized to 4×4"):
        assert prepare_files(tmp_path, "images", {"a.npy": COLOUR_IMAGES}, size=4).examples[0].shape == (4, 4, 3)
    files = {f"{index}.png": encode_image(image[: 3 + index % 2]) for index, image in enumerate(COLOUR_IMAGES)}
    with pytest.warns(UserWarning, match="resized to 28×28"):
        assert prepare_files(tmp_path, "images", files).examples[0].shape == (28, 28, 3)


@pytest.mark.parametrize("count", [401, 440])
def test_validation_takes_a_tenth_of_a_sorted_training_set_from_every_class(count, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (count + 10, 6, 6), dtype=np.uint8)
    labels = (np.arange(count) >= 40).astype(int)
    arrays = {"x_train": images[10:], "y_train": labels, "x_test": images[:10], "y_test": labels[:10]}
    _, splits, _ = prepare_images(tmp_path, {"a.npz": arrays})
    assert [len(labels) for _, labels in splits.values()] == [count - count // 10, count // 10, 10]
    assert set(splits["train"][1]) == set(splits["valid"][1]) == {0, 1}


def test_a_predefined_test_split_keeps_its_duplicates_and_their_training_copies_are_dropped(tmp_path):
    test_images = COLOUR_IMAGES[[0, 0, 1]]
    prepared = prepare_files(tmp_path, "images", {"train.npy": COLOUR_IMAGES, "test.npy": test_images})
    assert np.array_equal(prepared.splits["test"], test_images)
    assert prepared.dropped == {"repeating a held-out example": ["train.npy[0]", "train.npy[1]"]}


@pytest.mark.parametrize(
    ("directories", "splits"),
    [
        (("seg_train", "seg_test"), {}),
        (("Training set", "test2016"), {}),
        (("training_set/training_set", "test_set/test_set"), {}),
        (("data/a", "data/b"), {"train": "*", "test": "data/b"}),
    ],
)
def test_the_directory_of_a_split_is_not_a_class(directories, splits, tmp_path):
    files = {
        f"{directories[i >= 30]}/{'xy'[i % 2]}/{i}.png": encode_image(image) for i, image in enumerate(COLOUR_IMAGES)
    }
    image_format, prepared_splits, _ = prepare_images(tmp_path, files, splits=splits)
    assert list(image_format.classes) == ["x", "y"]
    assert [len(labels) for _, labels in prepared_splits.values()] == [27, 3, 10]


def test_an_idx_file_with_a_side_of_zero_is_refused(tmp_path):
    (tmp_path / "a.idx").write_bytes(bytes([0, 0, 8, 3, *[255] * 8, 0, 0, 0, 0]))
    with pytest.raises(UserError, match="not a valid IDX file"):
        read_images(tmp_path / "a.idx")


@pytest.mark.parametrize(
    ("family", "key", "text_count", "image_count"), [("lm", "poems", 1, 3), ("pixelcnn", "images", 3, 1)]
)
def test_the_model_selects_the_files_to_score_even_if_they_are_the_minority(
    family, key, text_count, image_count, tmp_path, monkeypatch, capsys
):
    files = {f"{index}.txt": str(POEMS[index]) for index in range(text_count)}
    files |= {f"{index}.png": encode_image(COLOUR_IMAGES[index]) for index in range(image_count)}
    build_model(family).save(tmp_path / "model")
    arguments = ["score", str(write_files(tmp_path, files)), "--model", str(tmp_path / "model"), "--json"]
    (line,), _ = run_command(arguments, "", monkeypatch, capsys)
    assert json.loads(line)[key] == 1
