"""What identifies an evaluation, and what makes two evaluations comparable."""

import shutil

import pytest

from seqgen.families import FAMILIES
from seqgen.files import read_text, write_json, write_text
from seqgen.training.loop import ValidationRecord
from stages.records import hash_held_out_data, read_curve, round_curve, write_curve
from stages.tracking.identity import EvaluationRecord, hash_values

from factories import CHECKOUT

FAMILY_NAMES = {"words": "lm", "pairs": "seq2seq", "images": "pixelcnn"}


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "is_comparable"),
    [
        ("words", "train.txt", "Ann", "Bob", True),
        ("words", "vocabulary.json", '"said": 48', '"said": 49', True),
        ("words", "vocabulary.json", '"said"', '"asked"', False),
        ("words", "vocabulary.json", '"word"', '"character"', False),
        ("words", "valid.txt", "said", "asked", False),
        ("pairs", "train.tsv", "cat", "dog", True),
        ("pairs", "target.json", "sieht", "sah", True),
        ("pairs", "test.tsv", "cat", "dog", False),
        ("pairs", "scoring.json", "13a", "zh", False),
        ("images", "images.json", '"0": 7', '"0": 8', True),
        ("images", "images.json", '"levels": 4', '"levels": 5', False),
    ],
)
def test_the_held_out_hash_covers_the_held_out_data_and_its_scoring_only(name, file, old, new, is_comparable, tmp_path):
    shutil.copytree(CHECKOUT / "tests/stored/format-2/experiments" / name / "prepared", tmp_path, dirs_exist_ok=True)
    if name == "images":
        (tmp_path / "format.json").rename(tmp_path / "images.json")  # its name in the current format
    family = FAMILIES[FAMILY_NAMES[name]]
    original_hash = hash_held_out_data(family, tmp_path, tmp_path)
    text = read_text(tmp_path / file)
    assert old in text
    write_text(tmp_path / file, text.replace(old, new))
    assert (hash_held_out_data(family, tmp_path, tmp_path) == original_hash) == is_comparable


def test_a_record_without_a_held_out_hash_keeps_its_identity_and_so_its_run(tmp_path):
    values = {"model": "a", "params": {}, "data_hash": "b", "code_hash": "c", "figures": {"perplexity": 9.5}}
    write_json(tmp_path / "record.json", values)
    assert EvaluationRecord.read(tmp_path / "record.json").identity == hash_values(values)


def test_a_curve_file_has_five_decimals_and_reads_back_exactly(tmp_path):
    curve = round_curve([ValidationRecord(2, 0.1 + 0.2, 7.123456), ValidationRecord(4, 3.0, 1 / 3)])
    write_curve(tmp_path / "curve.csv", curve)
    assert read_text(tmp_path / "curve.csv") == "step,train_loss,valid_loss\n2,0.3,7.12346\n4,3.0,0.33333\n"
    assert read_curve(tmp_path / "curve.csv").equals(curve)
