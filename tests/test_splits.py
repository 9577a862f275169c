"""Predefined held-out data is unchanged and is never trained on, and every record is kept or listed."""

import csv
import io
import json
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqgen.data.pairs import Pair
from seqgen.data.poems import Poem
from seqgen.data.texts import Prose
from seqgen.errors import UserError
from seqgen.preprocessing.download import PUBLISHED_MARKER
from seqgen.preprocessing.splits import OVERLAP, find_cluster_representatives, find_split_name

from preparation import generate_quatrains, join_lines, prepare_files


def prepare_numbers(tmp_path, files, **params):
    files = {name: join_lines(numbers) for name, numbers in files.items()}
    splits = prepare_files(tmp_path, "prose", files, **params).splits
    return {split: [int(example.text) for example in examples] for split, examples in splits.items()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("ptb.train.txt Training_set x_train train-images-idx3-ubyte.gz europarlTrain.en xtrain", "train"),
        ("val.de dev2010.en newsdev2017.en Validation", "valid"),
        ("test2016.en tst2012.de newstest2014.en t10k-labels testset.txt test_2016_flickr.en", "test"),
        ("newsdiscusstest2015.en Xtest", "test"),
        ("contest.txt latest.en values.csv trainer.txt devil.txt train-test.txt", None),
    ],
)
def test_a_word_of_a_name_gives_its_split(names, expected):
    assert {find_split_name(name) for name in names.split()} == {expected}


@pytest.mark.parametrize(
    ("train_name", "test_name", "splits"),
    [
        ("ptb.train.txt", "ptb.test.txt", {}),
        ("train/a.txt", "test/train.txt", {}),
        ("training_data/train.txt", "training_data/test.txt", {}),
        ("宋词训练集.txt", "宋词test.txt", {}),
        ("mine.txt", "Test.txt", {"train": "mine.txt"}),
        ("a.txt", "b/c.txt", {"train": "*", "test": ["b"]}),
    ],
)
def test_a_predefined_test_file_is_unchanged_and_never_trained_on(train_name, test_name, splits, tmp_path):
    test_numbers = [*range(190, 210), 190]
    actual = prepare_numbers(tmp_path, {train_name: range(200), test_name: test_numbers}, splits=splits)
    assert actual["test"] == test_numbers
    assert sorted(actual["train"] + actual["valid"]) == list(range(190))


def test_every_test_set_of_a_translation_corpus_is_held_out(tmp_path):
    sizes = {"train": range(200), "tst2012": range(200, 230), "test2016": range(230, 260), "newstest2014": [260]}
    files = {f"{name}.{side}": join_lines(numbers) for name, numbers in sizes.items() for side in ("en", "de")}
    splits = prepare_files(tmp_path, "pairs", files, source_language="en", target_language="de").splits
    assert sorted(int(pair.source) for pair in splits["test"]) == list(range(200, 261))


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        ("prose", {"acid test.txt": "a", "b.txt": "b"}),
        ("prose", {"test/a.txt": "a", "train/test.txt": "b"}),
        ("pairs", {"test2016.tsv": "a\tb", "b.tsv": "c\td"}),
        ("images", {"test.npy": np.zeros((2, 4, 4)), "b.npy": np.ones((2, 4, 4))}),
    ],
)
def test_files_of_which_only_some_name_a_split_are_refused(kind, files, tmp_path):
    with pytest.raises(UserError, match=r"test split, but (train/)?\w+\.\w+ to none.*param splits"):
        prepare_files(tmp_path, kind, files)


def test_a_split_column_is_not_ignored(tmp_path):
    with pytest.raises(UserError, match="several splits in its field split"):
        prepare_files(tmp_path, "prose", {"a.csv": "text,split\na,train\nb,test\n"})


def test_a_pattern_may_name_both_aligned_files(tmp_path):
    files = {"a.en": join_lines(range(100)), "a.de": join_lines(range(100)), "h.en": "one", "h.de": "eins"}
    params = {"source_language": "en", "target_language": "de", "splits": {"train": "a.*", "test": ["h.en", "h.de"]}}
    assert prepare_files(tmp_path, "pairs", files, **params).splits["test"] == [("one", "eins")]


def test_a_pattern_that_matches_no_file_is_refused(tmp_path):
    with pytest.raises(UserError, match=r'splits\.test is "holdout\.txt", which matches no file'):
        prepare_numbers(tmp_path, {"a.txt": range(200)}, splits={"train": "*", "test": "holdout.txt"})


@pytest.mark.parametrize(
    ("files", "splits"),
    [({"test.txt": range(200)}, {}), ({"acid test.txt": range(100), "b.txt": range(100, 200)}, {"train": "*"})],
)
def test_names_are_ignored_if_all_give_one_split_or_a_pattern_overrides_them(files, splits, tmp_path):
    assert prepare_numbers(tmp_path, files, splits=splits) == prepare_numbers(tmp_path, {"a.txt": range(200)})


def test_test_poems_are_neither_filtered_nor_normalized_and_their_training_variants_are_dropped(tmp_path):
    quatrains = generate_quatrains(100)
    variant = quatrains[0][:-2] + "月？"
    test_poems = [
        Poem("五绝", variant),
        Poem("如梦令", "知否！□（注）a"),
        Poem("如梦令", "春。"),
        Poem("如梦令", "春。"),
    ]
    prepared = prepare_files(
        tmp_path, "poems", {"train.txt": join_lines(quatrains), "test.txt": join_lines(test_poems)}
    )
    assert prepared.splits["test"] == test_poems
    assert prepared.dropped == {OVERLAP: [f"五绝:{quatrains[0]}"]}


def test_a_published_split_keeps_its_duplicates(tmp_path):
    files = {"train.txt": [1, 2, 2], "valid.txt": [1], "test.txt": [2], PUBLISHED_MARKER: []}
    assert prepare_numbers(tmp_path, files) == {"train": [1, 2, 2], "valid": [1], "test": [2]}


@pytest.mark.parametrize("kind", ["prose", "poems"])
def test_a_footer_that_many_texts_share_does_not_make_them_duplicates(kind, tmp_path):
    characters = np.random.default_rng(0).choice(list("田舟秋江雪桥天雨竹林梅泉村鱼云松山春鸟花"), (400, 20))
    texts = ["".join(row) + "。本段文字出自同一部示例文集的某一卷。" for row in characters]
    sizes = prepare_files(tmp_path, kind, {"a.txt": join_lines(texts)}).sizes
    assert sizes == pytest.approx([360, 20, 20], abs=12)


def test_prose_texts_are_near_duplicates_only_if_they_share_most_of_their_text():
    first, second, third = ("".join(generate_quatrains(3, seed)) for seed in range(3))
    texts = [first, first[:-3], second + third[:15], third]
    assert find_cluster_representatives(texts, 0.5) == [first[:-3], first[:-3], *texts[2:]]


@given(st.lists(st.lists(st.text("一二", min_size=7, max_size=7), max_size=3).map("，".join), min_size=1, max_size=8))
def test_texts_that_share_an_ngram_have_one_representative_transitively(texts):
    texts += [f"三{text[1:]}三" for text in texts[:3]]
    clusters = [{text} for text in texts]
    for first, second in [*combinations(range(len(texts)), 2)] * len(texts):
        first_text = texts[first].replace("，", "")
        second_text = texts[second].replace("，", "")
        ngrams = [first_text[start : start + 12] for start in range(len(first_text) - 11)]
        if first_text == second_text or any(ngram in second_text for ngram in ngrams):
            clusters[first] = clusters[second] = clusters[first] | clusters[second]
    ngram_counts = Counter()
    for text in set(texts):
        ngram_counts.update(text.replace("，", "")[start : start + 12] for start in range(len(text) - 13))
    if max(ngram_counts.values(), default=0) <= 10:  # more would count as boilerplate
        assert find_cluster_representatives(texts, 0) == [min(cluster) for cluster in clusters]


def serialize_rows(name, keys, rows):
    """Write `rows` with the standard library, in the format of `name`."""
    if name.endswith(".jsonl"):
        return join_lines(json.dumps(dict(zip(keys, row, strict=True))) for row in rows)
    table = io.StringIO()
    separator = "," if name.endswith(".csv") else "\t"
    csv.writer(table, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([("id", *keys), *((0, *r) for r in rows)])
    return table.getvalue()


def count_dropped(prepared):
    return sum(map(len, prepared.dropped.values()))


SPECIAL_CHARACTERS = "ab \t\"',;|\\:=\x0b\x1c\x85\u2028\u00a0\u0301\ufeff明😀"
lines = st.text(SPECIAL_CHARACTERS + "\r", max_size=12).map(lambda text: f"x{text}x")
fields = st.text(SPECIAL_CHARACTERS + "\n", max_size=12).filter(lambda text: "\n" not in text or text.count(",") != 1)
PADDING_TEXTS = [f"filler {number}" for number in range(60)]  # enough for every split
limit_example_count = settings(max_examples=15)


@limit_example_count
@given(st.sampled_from(["txt", "csv", "tsv", "jsonl"]), st.data())
def test_each_prose_text_is_kept_unchanged_or_listed(tmp_path_factory, suffix, data):
    train, test = (data.draw(st.lists(lines if suffix == "txt" else fields, max_size=8)) for _ in range(2))
    texts = {f"train.{suffix}": train + test[:2] + PADDING_TEXTS, f"test.{suffix}": [*test, "last"]}
    files = {
        name: join_lines(rows) if suffix == "txt" else serialize_rows(name, ["text"], [[row] for row in rows])
        for name, rows in texts.items()
    }
    prepared = prepare_files(tmp_path_factory.getbasetemp(), "prose", files, max_length=10, quoting="csv")
    expected = Counter(text for rows in texts.values() for text in rows)
    assert len(prepared.examples) + count_dropped(prepared) == expected.total()
    assert Counter(example.text for example in prepared.examples) <= expected
    assert prepared.splits["test"] == [Prose(text) for text in [*test, "last"] if text.strip()]


@limit_example_count
@given(st.sampled_from(["aligned", "csv", "tsv", "jsonl"]), st.data())
def test_each_pair_is_kept_aligned_and_unchanged_or_listed(tmp_path_factory, suffix, data):
    side = lines if suffix == "aligned" else fields
    pairs = data.draw(st.lists(st.builds(Pair, side, side), max_size=10)) + [Pair(text, text) for text in PADDING_TEXTS]
    files = {f"a.{suffix}": serialize_rows(f"a.{suffix}", Pair._fields, pairs)}
    if suffix == "aligned":
        files = {f"{name}/a.txt": join_lines(getattr(pair, name) for pair in pairs) for name in Pair._fields}
    prepared = prepare_files(tmp_path_factory.getbasetemp(), "pairs", files, max_length=10, quoting="csv")
    assert len(prepared.examples) + count_dropped(prepared) == len(pairs)
    assert Counter(prepared.examples) <= Counter(pairs)


@limit_example_count
@given(st.sampled_from(["txt", "csv", "jsonl"]), st.lists(st.text("明月□a…", max_size=14), max_size=10))
def test_each_poem_is_kept_unchanged_or_listed(tmp_path_factory, suffix, clauses):
    poems = [Poem("如梦令", f"春{clause}。") for clause in clauses]
    poems += [Poem("五绝", text) for text in generate_quatrains(60)]
    content = join_lines(poems) if suffix == "txt" else serialize_rows(f"a.{suffix}", Poem._fields, poems)
    prepared = prepare_files(tmp_path_factory.getbasetemp(), "poems", {f"a.{suffix}": content})
    dropped_records = [record for records in prepared.dropped.values() for record in records]
    assert sorted([*map(str, prepared.examples), *dropped_records]) == sorted(map(str, poems))


@limit_example_count
@given(st.lists(st.integers(0, 19), max_size=20), st.lists(st.integers(0, 9), min_size=1, max_size=5))
def test_each_image_is_kept_unchanged_or_listed(tmp_path_factory, train_indices, test_indices):
    images = np.random.default_rng(0).integers(0, 256, (20, 4, 5), dtype=np.uint8)
    train = images[[*train_indices, 17, 18, 19]]
    test = images[test_indices]
    prepared = prepare_files(tmp_path_factory.getbasetemp(), "images", {"a.npz": {"x_train": train, "x_test": test}})
    assert len(prepared.examples) + count_dropped(prepared) == len(train) + len(test)
    assert np.array_equal(prepared.splits["test"], test)
    actual = sorted(image.tobytes() for split in ("train", "valid") for image in prepared.splits[split])
    assert actual == sorted({image.tobytes() for image in train} - {image.tobytes() for image in test})
