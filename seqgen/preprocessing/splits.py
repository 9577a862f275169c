"""Assign files and examples to splits, so that no held-out example is trained on and no seed changes a split."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from seqgen.data.chinese import CLAUSE, NGRAM_LENGTH
from seqgen.data.tokenizer import CHINESE_SPACE
from seqgen.errors import UserError
from seqgen.preprocessing.config import SplitPatterns
from seqgen.preprocessing.source import Source

T = TypeVar("T")
Splits = dict[str, list[T]]
NamedSplits = dict[Path, str | None]

SPLITS = ("train", "valid", "test")
SPLIT_WORDS = {
    "train": "train|training|训练",
    "valid": "val|valid|validation|dev|eval|验证",
    "test": "test|testing|tst|t10k|devtest|测试",
}
SPLIT_NAMES = {
    split: re.compile(rf"(?<![a-z])(news[a-z]*?|[xy])?({words})([ _-]?(set|data|images|[xy]))?(?![a-z])", re.IGNORECASE)
    for split, words in SPLIT_WORDS.items()
}
HELD_OUT_BUCKETS = {0: "test", 1: "valid"}
BUCKET_COUNT = 20
OVERLAP = "repeating a held-out example"
MAX_VERSION_COUNT = 20  # an n-gram in more texts than this is boilerplate; the Song ci maximum is 11
SENTENCE_PUNCTUATION = re.compile(r"[,.;:!?'\"‘’“”„«»。、](?!\d)")


def find_split_name(name: str) -> str | None:
    """Return the one split that a word of `name` names, as `newstest2014.en` names `test`."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    splits = [split for split, pattern in SPLIT_NAMES.items() if pattern.search(words)]
    return splits[0] if len(splits) == 1 else None


def find_named_splits(
    paths: Collection[Path], find_split: Callable[[str], str | None] = find_split_name
) -> NamedSplits:
    """Return the split that each path names, below the directories that all share. The outermost name is used."""
    shared_count = len(Path(os.path.commonpath(paths)).parts) if paths else 0
    splits: NamedSplits = {}
    for path in paths:
        names = list(filter(None, map(find_split, path.parts[shared_count:])))
        is_contradictory = names[:1] == ["train"] and len(set(names)) > 1  # train/test.txt
        splits[path] = names[0] if names and not is_contradictory else None
    return splits


def assign_file_splits(named_splits: NamedSplits, patterns: SplitPatterns) -> dict[Path, str]:
    """Assign each file to the last of `SPLITS` with a pattern that matches it, or else to its named split."""
    splits = dict(named_splits)
    pattern_lists = {str(split): [value] if isinstance(value, str) else value for split, value in patterns.items()}
    for split in SPLITS:  # the held-out splits come last, so that they take precedence where patterns overlap
        for pattern in pattern_lists.get(split, []):
            matches = [path for path in splits if matches_pattern(path, pattern)]
            if not matches:
                raise UserError(f'splits.{split} is "{pattern}", which matches no file, such as {next(iter(splits))}')
            splits |= dict.fromkeys(matches, split)
    if len(set(splits.values())) == 1 and not patterns:  # such as a single test.txt
        return dict.fromkeys(splits, "train")
    assigned_splits = {path: split for path, split in splits.items() if split}
    unassigned_paths = [path for path in splits if path not in assigned_splits]
    if unassigned_paths:
        path, split = next(iter(assigned_splits.items()))
        raise UserError(
            f"{path} belongs to the {split} split, but {unassigned_paths[0]} to none by its name. "
            'Remove it if it is not data, or assign it with the param splits, as in {test: "holdout*"}; '
            '{train: "*"} ignores all names'
        )
    return assigned_splits


def matches_pattern(path: Path, pattern: str) -> bool:
    return any(fnmatchcase(prefix.as_posix(), pattern.rstrip("/")) for prefix in (path, *path.parents))


def complete_splits(
    source_splits: Splits[T], get_keys: Callable[[list[T]], list[str]], source: Source, bucket_count: int = BUCKET_COUNT
) -> Splits[T]:
    """Drop training examples that share a key with a held-out one, and fill each empty split by a hash of the key."""
    splits: Splits[T] = {"train": [], "valid": list(source_splits["valid"]), "test": list(source_splits["test"])}
    keys = get_keys([example for split in SPLITS for example in source_splits[split]])
    held_out_keys = set() if source.is_published else set(keys[len(source_splits["train"]) :])
    for example, key in zip(source_splits["train"], keys, strict=False):
        bucket = int(hashlib.sha256(key.encode()).hexdigest(), 16) % bucket_count
        split = HELD_OUT_BUCKETS.get(bucket, "train")
        if key in held_out_keys:
            source.drop_record(OVERLAP, example)
        else:
            splits["train" if source_splits[split] else split].append(example)
    return splits


def require_examples(splits: Splits[T], source: Source, advice: str = "About 100 are required") -> None:
    if not all(splits.values()):
        sizes = ", ".join(f"{len(examples):,} {split}" for split, examples in splits.items())
        raise UserError(f"{source.path} has too few examples to split: {sizes}{source.describe_dropped()}. {advice}.")


def get_duplicate_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing or sentence punctuation."""
    words = SENTENCE_PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", text).casefold()).split()
    return CHINESE_SPACE.sub("", " ".join(words)) or text


def find_cluster_representatives(texts: list[str], min_shared_fraction: float) -> list[str]:
    """For each text, return the smallest text that a chain of duplicates and near-duplicates links it to."""
    from scipy.sparse import coo_array, csgraph

    key_indices: dict[str, int] = {}
    nodes = [key_indices.setdefault(get_duplicate_key(text), len(key_indices)) for text in texts]
    edges = link_near_duplicates(list(key_indices), min_shared_fraction)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(key_indices),) * 2)
    clusters = csgraph.connected_components(graph, directed=False)[1][nodes].tolist()
    representatives: dict[int, str] = {}
    for text, cluster in sorted(zip(texts, clusters, strict=True)):
        representatives.setdefault(cluster, text)
    return [representatives[cluster] for cluster in clusters]


def link_near_duplicates(texts: list[str], min_shared_fraction: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Link texts that share an n-gram of Han characters and have `min_shared_fraction` of their n-grams in others."""
    han_texts = ["".join(CLAUSE.findall(text)) for text in texts]
    text_indices = np.repeat(np.arange(len(texts)), np.array([len(text) for text in han_texts], int))
    codes = np.frombuffer("".join(han_texts).encode("utf-32-le"), np.uint32)
    last_text_indices = text_indices[NGRAM_LENGTH - 1 :]  # of the last character of each n-gram
    starts = np.flatnonzero(last_text_indices == text_indices[: len(last_text_indices)])
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(NGRAM_LENGTH):
        hashes = hashes * np.uint64(0x100000001B3) + codes[starts + offset]
    _, ngram_ids, counts = np.unique(hashes, return_inverse=True, return_counts=True)

    # An n-gram that overlaps boilerplate is partly boilerplate, and would be shared by chance.
    boilerplate_starts = np.append(starts[counts[ngram_ids] > MAX_VERSION_COUNT], len(codes) + NGRAM_LENGTH)
    nearest_starts = boilerplate_starts[boilerplate_starts.searchsorted(starts - NGRAM_LENGTH, "right")]
    is_content = nearest_starts >= starts + NGRAM_LENGTH
    text_indices = text_indices[starts[is_content]]
    ngram_ids = ngram_ids[is_content]

    shared_counts = np.bincount(text_indices, counts[ngram_ids] > 1)
    is_linked = (shared_counts >= min_shared_fraction * np.bincount(text_indices))[text_indices]
    text_indices = text_indices[is_linked]
    ngram_ids = ngram_ids[is_linked]
    text_index_by_ngram = np.zeros(len(counts), np.intp)
    text_index_by_ngram[ngram_ids] = text_indices
    return text_indices, text_index_by_ngram[ngram_ids]
