"""Read a set of images with its classes and splits, from image files or from arrays: `.npy`, `.npz` and MNIST's IDX."""

import math
import re
import struct
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqgen.data.images import Images, validate_images
from seqgen.errors import UserError
from seqgen.files import read_bytes, read_text, split_lines
from seqgen.preprocessing.config import SplitPatterns
from seqgen.preprocessing.image_files import read_frames
from seqgen.preprocessing.source import CLASS_NAMES_FILE, Source
from seqgen.preprocessing.splits import SPLIT_NAMES, NamedSplits, find_named_splits, find_split_name, matches_pattern

IMAGE_FILE = re.compile(r".*\.(png|jpe?g|jfif|gif|bmp|tiff?|webp|avif|p[bgp]m)", re.IGNORECASE)
ARRAY_FILE = re.compile(r".*(\.np[yz]|ubyte(\.[gx]z)?|\.idx)", re.IGNORECASE)
CLASS_NAMES_ARRAY = re.compile(r"(class|label|target)[\W_]?names", re.IGNORECASE)
LABELS_ARRAY = re.compile(
    r"labels?|class(es)?|targets?|(?<![^\W_])(train|test|val)?y(train|test|val)?(?![^\W_])|arr_1", re.IGNORECASE
)
IMAGES_ARRAY = re.compile(r"images?|data|(?<![^\W_])x(?![^\W_])|arr_0", re.IGNORECASE)


class Example(NamedTuple):
    image: Images  # (height, width), or with a last axis of RGB or RGBA
    label: str  # empty if there is none
    split: str | None  # the one that its path names
    path: Path  # relative; within an .npz, the array's name is the last part
    position: int  # among the file's pages or the array's images

    def __str__(self) -> str:
        return f"{self.path}[{self.position}]"


def is_image_data(path: Path) -> bool:
    """Return whether the suffix of `path` is that of an image file or an array file."""
    return bool(IMAGE_FILE.fullmatch(path.name) or ARRAY_FILE.fullmatch(path.name))


def read_image_set(
    source: Source,
    shrink_to: tuple[int, int] | None = None,
    split_patterns: SplitPatterns | None = None,
    label_pattern: str | None = None,
) -> tuple[list[Example], list[str]]:
    """Return the examples and the declared class names. The patterns are the params `splits` and `labels`."""
    files = source.list_files(lambda path: is_image_data(path) or path.name == CLASS_NAMES_FILE)
    arrays, class_names = read_arrays_and_class_names(files)
    image_names = [name for name in files if IMAGE_FILE.fullmatch(name.name)]
    paths = {*arrays, *(name.parent for name in image_names)}
    examples = label_arrays(arrays, find_named_splits(paths), label_pattern, source)
    directory_splits = find_named_splits(paths, find_directory_split)
    for name in image_names:
        label = get_directory_label(name.parent, split_patterns or {})
        for index, image in enumerate(read_frames(files[name], shrink_to)):
            examples.append(Example(image, label, directory_splits[name.parent], name, index))
    if not examples:
        raise UserError(f"{source.path} has no image files and no array of images{source.describe_dropped()}")
    return apply_class_names(examples, class_names, source), class_names


def read_arrays_and_class_names(files: dict[Path, Path]) -> tuple[dict[Path, NDArray[Any]], list[str]]:
    """Return the arrays in `files` by relative path, and the class names from `classes.txt` or from an array."""
    class_names: list[str] = []
    arrays: dict[Path, NDArray[Any]] = {}
    for name, path in files.items():
        if name.name == CLASS_NAMES_FILE:
            class_names = [line.strip() for line in split_lines(read_text(path).strip())]
        elif ARRAY_FILE.fullmatch(name.name):
            arrays |= {name / key: array for key, array in read_arrays(path).items()}
    for name, array in list(arrays.items()):
        lists_classes = name.name == "classes" and array.dtype.kind in "SU" and len(np.unique(array)) == array.size
        if lists_classes or CLASS_NAMES_ARRAY.search(name.name):
            class_names = convert_labels(arrays.pop(name))
    return arrays, class_names


def apply_class_names(examples: list[Example], class_names: list[str], source: Source) -> list[Example]:
    """Return `examples` with each numbered label replaced by its name in `class_names`."""
    names_by_number = {str(number): name for number, name in enumerate(class_names) if not name.isdecimal()}
    if not names_by_number:
        return examples
    for label in {example.label for example in examples} - {*names_by_number, *class_names}:
        if label.isdecimal():
            raise UserError(f"{source.path} names the classes 0 to {len(class_names) - 1}, but has the label {label}")
    return [example._replace(label=names_by_number.get(example.label, example.label)) for example in examples]


def find_directory_split(name: str) -> str | None:
    """Return the split that a directory's name gives. `test set` is a split, but `train station` is a class."""
    is_phrase = " " in name and not any(pattern.fullmatch(name) for pattern in SPLIT_NAMES.values())
    return None if is_phrase else find_split_name(name)


def get_directory_label(directory: Path, patterns: SplitPatterns) -> str:
    """Return the class of the images in `directory`: its path without the parts that give its split."""
    if patterns == {"train": "*"}:
        return "/".join(directory.parts)
    parts = [part for part in directory.parts if not find_directory_split(part)]
    if not parts and len(directory.parts) > 1:  # test/train is the class train
        return directory.name
    return "/".join(parts[-1:] if patterns else parts)


def label_arrays(
    arrays: dict[Path, NDArray[Any]], splits: NamedSplits, label_pattern: str | None, source: Source
) -> list[Example]:
    """Within a split, pair each array of images with the array of labels whose name sorts into the same position."""
    image_names = defaultdict(list)
    label_names = defaultdict(list)
    for name in sorted(arrays, key=lambda name: LABELS_ARRAY.sub("", IMAGES_ARRAY.sub("", str(name)))):
        has_label_shape = is_vector(arrays[name]) or is_one_hot(arrays[name])
        if has_label_shape and is_label_name(name, label_pattern):
            label_names[splits[name]].append(name)
        elif is_vector(arrays[name]) or (has_label_shape and is_label_name(name, None)):
            source.drop_record("an array of neither images nor labels", name)
        else:
            image_names[splits[name]].append(name)
    if label_pattern is not None and not label_names:
        raise UserError(f'labels is "{label_pattern}", which matches no array of labels in {source.path}')
    if not image_names:
        for name in chain(*label_names.values()):
            source.drop_record("labels without an array of images", name)
        return []

    examples = []
    for split in image_names | label_names:
        image_arrays = [validate_images(arrays[name], name) for name in image_names[split]]
        label_lists = [convert_labels(arrays[name]) for name in label_names[split]]
        label_lists = label_lists or [[""] * len(images) for images in image_arrays]
        if list(map(len, label_lists)) != list(map(len, image_arrays)):
            shapes = ", ".join(f"{name} {arrays[name].shape}" for name in image_names[split] + label_names[split])
            raise UserError(
                f"{source.path}: each array of images needs one array with as many labels, but the shapes are "
                f"{shapes}; the param labels selects the arrays of labels"
            )
        for name, images, labels in zip(image_names[split], image_arrays, label_lists, strict=True):
            examples += [Example(image, labels[index], split, name, index) for index, image in enumerate(images)]
    return examples


def is_label_name(name: Path, label_pattern: str | None) -> bool:
    """Return whether the array's path `name` matches `label_pattern` or, without one, is a usual name of labels."""
    if label_pattern is not None:
        return matches_pattern(name, label_pattern)
    is_unnamed = name.name.startswith("arr_")  # numpy's default, so the name of the file counts too
    return bool(LABELS_ARRAY.search(f"{name.parent.name} {name.name}" if is_unnamed else name.name))


def convert_labels(array: NDArray[Any]) -> list[str]:
    values = array.argmax(1) if is_one_hot(array) and not is_vector(array) else array.ravel()
    strings = np.strings.decode(values, errors="replace") if values.dtype.kind == "S" else values.astype(str)
    return [label.removesuffix(".0") for label in strings.tolist()]


def is_vector(array: NDArray[Any]) -> bool:
    return array.ndim <= 1 or array.shape[1:] == (1,)


def is_one_hot(array: NDArray[Any]) -> bool:
    return array.ndim == 2 and array.dtype.kind in "biuf" and bool(((array != 0).sum(1) == 1).all())


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Return the arrays of an `.npz` by name, or the one array of another file under an empty name."""
    if path.suffix.lower() not in (".npy", ".npz"):
        return {"": read_idx(path)}
    try:
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return {"": np.asarray(content)}
        with content:
            return {name: np.asarray(array) for name, array in content.items()}
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # a damaged file can fail in numpy, zipfile, zlib or Python's own parser
        raise UserError(
            f"{path} is not a valid {path.suffix} file, or has object arrays; save it with numpy"
        ) from error


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Parse an IDX file: three bytes of type, the number of dimensions, each dimension, and then the values."""
    content = read_bytes(path)
    start = 4 + 4 * int.from_bytes(content[3:4])
    if content[:3] == b"\0\0\x08" and 8 <= start <= min(len(content), 20):
        shape = struct.unpack(f">{content[3]}I", content[4:start])
        if len(content) - start == math.prod(shape) > 0:
            return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
    raise UserError(f"{path} is not a valid IDX file of unsigned bytes")
