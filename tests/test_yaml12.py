"""DVC's own parser is the oracle, since it reads the same files."""

import pytest
from dvc.utils.serialize import ParseError
from dvc.utils.serialize import parse_yaml as parse_with_dvc
from hypothesis import given, settings
from hypothesis import strategies as st

from seqgen.errors import UserError
from seqgen.files import read_text, write_text
from stages.params import read_yaml
from stages.yaml12 import format_value, parse_yaml

from factories import CHECKOUT

SCALARS = (
    "1e-5 1E5 1.e3 1.5e+3 .5 -.5 .5e3 .5e+3 1_0.5 .inf -.INF .nan inf nan "
    "no No NO on off yes y n true True TRUE tRUE false null Null ~ none None "
    "0 -0 +1 010 089 -010 0o17 0x1F -0x1f 0b101 0b2 1_000 _1 1:30 1:30.5 190:20:30 127.0.0.1:29400 "
    "13a 2020-01-02 1.2.3 明月"
).split()


def assert_same_values(text):
    assert repr(parse_yaml(text)) == repr(parse_with_dvc(text, "params.yaml"))  # repr distinguishes 1, 1.0 and True


@pytest.mark.parametrize("scalar", [*SCALARS, "", "'1e-5'"])
def test_a_scalar_has_the_type_and_value_that_dvc_reads(scalar):
    assert_same_values(f"key: {scalar}")
    if ":" not in scalar:  # inside brackets, DVC's C parser needs quotation marks around a colon
        assert_same_values(f"key: [{scalar}]")


@settings(max_examples=300)
@given(st.from_regex(r"[-+]?\.?[0189][0189_.eExob+-]{0,4}[0189]", fullmatch=True))
def test_a_number_like_scalar_is_read_as_dvc_reads_it(scalar):
    assert_same_values(f"key: {scalar}")


def test_a_mapping_overrides_the_keys_that_it_merges():
    text = "a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {z: 4, <<: [*b, *a]}"
    assert parse_yaml(text) == parse_with_dvc(text, "params.yaml")
    assert parse_yaml(text)["c"] == {"x": 1, "y": 3, "z": 4}


@pytest.mark.parametrize("text", ["a: 1\na: 2", "a: {b: 1, 'b': 1}", "a: &a {x: 1}\nb: {<<: *a, <<: *a}"])
def test_a_duplicate_key_is_rejected_as_dvc_rejects_it(text, tmp_path):
    with pytest.raises(ParseError):
        parse_with_dvc(text, "params.yaml")
    write_text(tmp_path / "params.yaml", text)
    with pytest.raises(UserError, match=r"duplicate key .* line \d"):
        read_yaml(tmp_path / "params.yaml")


def test_the_projects_files_are_read_as_dvc_reads_them():
    for path in [CHECKOUT / "dvc.yaml", CHECKOUT / "params.yaml", *CHECKOUT.glob("presets/*.yaml")]:
        assert read_yaml(path) == parse_with_dvc(read_text(path), path), path


@pytest.mark.parametrize(
    "value",
    [
        *SCALARS,
        "",
        " a",
        "a: b",
        "a #b",
        "*.txt",
        "a\nb",
        "...",
        "=",
        "a " * 200,
        1e-5,
        1e20,
        None,
        {},
        ["a\nb", "no", 2, "a:b"],
    ],
)
def test_a_formatted_value_is_one_line_that_both_parsers_read_back(value):
    text = f"key: {format_value(value)}"
    assert "\n" not in text
    assert parse_yaml(text) == parse_with_dvc(text, "params.yaml") == {"key": value}
