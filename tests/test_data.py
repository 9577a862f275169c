"""The built-in Song ci, and the pinyin pairs made from it."""

import hashlib

import numpy as np
import pytest

from seqgen.data.chinese import CLAUSE
from seqgen.data.pairs import Pair
from seqgen.data.poems import Poem
from seqgen.data.texts import read_prepared_poems
from seqgen.data.vocabulary import END, Vocabulary
from seqgen.errors import UserError
from seqgen.lm.evaluate import compute_unigram_perplexity
from seqgen.preprocessing.pinyin import build_pairs

from factories import CHECKOUT, POEMS
from preparation import generate_quatrains, join_lines, prepare_files

SAMPLE_DIRECTORY = CHECKOUT / "data/sample"


def test_the_sample_is_under_4_mb():
    assert sum(file.stat().st_size for file in SAMPLE_DIRECTORY.rglob("*") if file.is_file()) <= 4_000_000


def test_the_song_ci_split_is_the_benchmark_split_byte_for_byte(songci):
    _, data_directory, summary = songci
    paths = {split: data_directory / f"{split}.txt" for split in summary["splits"]}
    assert {split: hashlib.sha256(path.read_bytes()).hexdigest() for split, path in paths.items()} == {
        "train": "93096ff9ac5a9af8d5afd5f3a7ca5b5c26da6ab5eb8dfce8b22d44b1a27eb801",
        "valid": "aaf7fc53749f2c609f5d0916461573d264929fe9355b62117c0226c01ada247c",
        "test": "2cbca7d37efeedbdf19605c3f651372e29f1e8cfd548b680dc9cbb3eb7a27d89",
    }
    dropped_count = sum(entry["count"] for entry in summary["dropped"].values())
    assert sum(summary["splits"].values()) + dropped_count == 21_053


def test_vocabularies_come_from_the_training_split_alone(songci):
    _, data_directory, _ = songci
    text = "".join(map(str, read_prepared_poems(data_directory / "train.txt")))
    vocabulary = Vocabulary.read(data_directory / "vocabulary.json")
    characters, counts = np.unique(list(text), return_counts=True)
    assert set(vocabulary.ids) == set(characters[counts >= 2])
    assert len(vocabulary) - 2 == 5024  # the benchmark's; padding and begin are never predicted
    assert "失调名" not in Vocabulary.read(data_directory / "labels.json").ids


def test_each_defective_poem_is_dropped_for_its_reason(tmp_path):
    text = POEMS[0].text
    defective_poems = {
        "lost characters (□)": Poem("调", text + "□"),
        "editor's note": Poem("调", text + "《缺词文》"),
        "stray characters": Poem("调", text + "け\ufffd"),
        "unreadable tune": Poem("□□", text + "月"),
        "under 10 characters": Poem("调", "明月。"),
        "over 24 characters": Poem("调", text * 3),
        "duplicate": Poem("别调", text),
    }
    valid_poems = [
        POEMS[0],
        Poem("调", text + "\U00020000"),
        *(Poem("五绝", quatrain) for quatrain in generate_quatrains(100)),
    ]
    rows = join_lines(f"{tune}\t{text}" for tune, text in [("tune", "text"), *valid_poems, *defective_poems.values()])
    prepared = prepare_files(tmp_path, "poems", {"a.tsv": rows}, max_length=24)
    assert sorted(prepared.examples) == sorted(valid_poems)
    assert prepared.dropped == {reason: [str(poem)] for reason, poem in defective_poems.items()}


@pytest.mark.parametrize(
    "pair",
    [
        Pair("ming yue ji shi you", "明月几时有"),
        Pair("chang yi gu shan", "长忆孤山"),
        Pair("chun hua qiu yue he shi liao", "春花秋月何时了"),
        Pair("zha nuan huan han shi hou", "乍暖还寒时候"),
        Pair("qia si yi jiang chun shui", "恰似一江春水"),
        Pair("sheng zhang xi hu", "生长西湖"),
    ],
)
def test_pinyin_has_the_classical_readings(pair):
    assert build_pairs([Poem("", pair.target)]) == [pair]


def read_first_poems(directory):
    return [
        poem for split in ("train", "valid", "test") for poem in read_prepared_poems(directory / f"{split}.txt")[:300]
    ]


def test_every_clause_is_a_pair_in_its_poems_split_or_is_listed(songci, tmp_path):
    poems = read_first_poems(songci[1])
    files = {"a.txt": join_lines(poems)}
    poem_splits = prepare_files(tmp_path, "poems", files).splits
    prepared = prepare_files(tmp_path, "pinyin", files, held_out_pairs=500)
    assert prepared.sizes[1:] == [500, 500]
    for split, pairs in prepared.splits.items():
        clauses = {clause for poem in poem_splits[split] for clause in CLAUSE.findall(poem.text)}
        assert {pair.target for pair in pairs} <= clauses
    dropped_clauses = [record.split("\t")[-1] for records in prepared.dropped.values() for record in records]
    all_clauses = [clause for poem in poems for clause in CLAUSE.findall(poem.text)]
    assert sorted([pair.target for pair in prepared.examples] + dropped_clauses) == sorted(all_clauses)
    assert prepared.dropped["repeating a held-out example"]
    assert set(prepared.splits["train"]).isdisjoint(prepared.splits["valid"] + prepared.splits["test"])


def test_a_predefined_test_file_of_poems_is_not_subsampled_for_pinyin(songci, tmp_path):
    poems = read_first_poems(songci[1])
    files = {"train.txt": join_lines(poems[20:]), "test.txt": join_lines(poems[:20])}
    prepared = prepare_files(tmp_path, "pinyin", files, held_out_pairs=10)
    assert prepared.sizes[1:] == [10, sum(len(CLAUSE.findall(poem.text)) for poem in poems[:20])]


def test_a_corpus_too_small_to_split_is_refused(tmp_path):
    with pytest.raises(UserError, match="too few examples to split"):
        prepare_files(tmp_path, "poems", {"a.txt": join_lines(POEMS)})


def test_the_vocabulary_follows_the_token_params(tmp_path):
    files = {"a.txt": join_lines(f"Note {number}:  The dogs were Running!" for number in range(200))}
    tokens = {"unit": "word", "lowercase": True, "stem": True, "punctuation": False}
    directory = prepare_files(tmp_path, "prose", files, tokens=tokens).directory
    assert set(Vocabulary.read(directory / "vocabulary.json").ids) == {"note", "the", "dog", "were", "run"}


def test_a_word_corpus_has_the_token_count_and_unigram_perplexity_of_its_files(tmp_path):
    train = [" the <unk> does n't fall ", " u.s. sales rose N ", " terms were n't disclosed "] * 3
    test = [" terms were n't disclosed ", " <unk> ", " <unk> "]
    files = {"ptb.train.txt": join_lines(train), "ptb.valid.txt": " N \n", "ptb.test.txt": join_lines(test)}
    prepared = prepare_files(tmp_path, "prose", files, min_count=1, tokens={"unit": "word"})
    train_words, test_words = (join_lines(lines).replace("\n", " <eos> ").split() for lines in (train, test))
    vocabulary = Vocabulary.read(prepared.directory / "vocabulary.json")
    assert sum(len(vocabulary.encode(example.text)) + 1 for example in prepared.splits["test"]) == len(test_words)
    total_count = len(train_words) + 1  # the unknown token counts once
    expected = np.exp(-np.mean([np.log(train_words.count(word) / total_count) for word in test_words]))
    token_ids = [index for example in prepared.splits["test"] for index in (*vocabulary.encode(example.text), END)]
    assert compute_unigram_perplexity(vocabulary, token_ids) == pytest.approx(expected)
