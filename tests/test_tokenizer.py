"""Tokenizers, and the conversion to simplified characters."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqgen.data.chinese import HAN, simplify
from seqgen.data.tokenizer import Tokenizer, collapse_whitespace

TEXT = "The Dogs weren't running, 明月几时有。"
WORDS = Tokenizer(unit="word")
WORDS_AND_MARKS = Tokenizer(unit="word", split_punctuation=True)
SUBWORDS = Tokenizer(unit="subword").learn_subwords(["lower lowest slow", "newer newest"] * 5, 25)


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ({}, "The|Dogs|weren't|running,|明月|几时|有|。"),
        ({"split_punctuation": True}, "The|Dogs|weren't|running|, |明月|几时|有|。"),
        ({"split_punctuation": True, "lowercase": True, "stem": True}, "the|dog|weren't|run|, |明月|几时|有|。"),
        ({"punctuation": False}, "The|Dogs|weren't|running|明月|几时|有"),
    ],
)
def test_words_follow_the_options(options, tokens):
    assert Tokenizer(unit="word", **options).tokenize(TEXT) == tokens.split("|")


def test_characters_follow_the_options():
    assert Tokenizer(lowercase=True, punctuation=False).tokenize("A b, 月。") == list("a b 月")


def test_words_end_at_white_space_only():
    assert WORDS.tokenize(" the <unk> does n't\tcost N in the u.s. ") == "the <unk> does n't cost N in the u.s.".split()


@pytest.mark.parametrize("tokenizer", [WORDS, WORDS_AND_MARKS])
@pytest.mark.parametrize("word", ["चिट्ठी", "பள்ளி", "مُدَرِّس", "می\u200cروم", "cafe\u0301", "3.50", "well-made"])
def test_a_word_is_one_token_in_every_script(word, tokenizer):
    assert tokenizer.tokenize(f"a {word} b") == ["a", word, "b"]


@pytest.mark.parametrize("tokenizer", [WORDS, WORDS_AND_MARKS])
@pytest.mark.parametrize("text", ['Ann said "the pen costs $3.50" at 10:30 (twice)!', "明月几时有，把酒问青天。"])
def test_detokenizing_words_restores_the_text(text, tokenizer):
    assert tokenizer.detokenize(tokenizer.tokenize(text)) == text


@given(st.text() | st.text("ab1 \n.,'-_\u0301明月。"), st.sampled_from([Tokenizer(), WORDS_AND_MARKS]))
def test_detokenizing_inverts_tokenizing(text, tokenizer):
    assert tokenizer.detokenize(tokenizer.tokenize(text)) == text


@given(st.text())
def test_splitting_at_white_space_loses_no_other_character(text):
    assert "".join(WORDS.detokenize(WORDS.tokenize(text)).split()) == "".join(text.split())


@given(st.text(st.characters(exclude_characters="▁\0", exclude_categories=["Cs"])))
def test_detokenizing_subwords_restores_the_text(text):
    assert SUBWORDS.detokenize(SUBWORDS.tokenize(text)) == collapse_whitespace(text)


def test_subwords_merge_characters_and_survive_serialization():
    tokens = SUBWORDS.tokenize("lowest")
    assert len(tokens) < 4
    assert Tokenizer.validate_values(SUBWORDS.model_dump(), "").tokenize("lowest") == tokens


@given(st.text() | st.from_regex(f"[{HAN}]*", fullmatch=True))
def test_simplifying_preserves_the_length(text):
    assert len(simplify(text)) == len(text)
