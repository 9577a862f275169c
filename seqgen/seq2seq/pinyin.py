"""Parse a user's pinyin: in any case, with or without tones and spaces, and with punctuation."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container
from functools import cache
from string import ascii_letters, digits
from typing import NamedTuple

from seqgen.data.tokenizer import collapse_whitespace
from seqgen.data.vocabulary import Vocabulary

# The patterns match text in NFD, where tone marks and the umlaut are combining characters (U+0300 to U+036F).
# A word is letters with their marks, or with the colon of lu: and nu:, and then an optional tone number.
WORD = re.compile(r"((?:[a-zA-Z][\u0300-\u036f]*|(?<=[lnLN][uU]):)+[0-5]?(?!\d))")
LETTER_AND_TONE_MARK = re.compile(r"([a-z])([\u0300-\u036f]*)")
U_SPELLED_AS_V = re.compile("u[\u0308:]|(?<=[ln])u(?=e)")  # lü and lu: are lv, and lue is lve
V_SPELLED_AS_U = re.compile("(?<=[jqxy])v")  # jv is ju
SYLLABLE_SEPARATOR = re.compile(r"[\s'’-]*")
PUNCTUATION_MARK = re.compile(r" ?([,.;:!?，。；：！？])(?!\d) ?")

FULL_WIDTH_OFFSET = 0xFEE0  # from an ASCII code point to that of its full-width form
TO_FULL_WIDTH_PUNCTUATION = str.maketrans(",.;:!?", "，。；：！？")
TO_ASCII = {ord(character) + FULL_WIDTH_OFFSET: character for character in ascii_letters + digits}
TO_ASCII |= {ord("ɑ"): "a", ord("ɡ"): "g"}  # the letterforms of Chinese textbooks

MAX_SYLLABLE_LETTERS = 6  # zhuang


class SplitCandidate(NamedTuple):
    """One way to split the start of a word into syllables. Of two candidates, the smaller tuple is better."""

    vowel_initial_count: int  # syllables that start with a vowel
    syllable_count: int
    last_syllable_start: int


class DictionaryEntry(NamedTuple):
    character: str
    reading_rank: int  # 0 if the syllable is the character's most frequent reading


def parse_pinyin(line: str, model_syllables: Container[str]) -> list[list[str] | str]:
    """Split `line` into clauses, as lists of syllables, and the text around them, which includes non-pinyin words."""
    parts: list[list[str] | str] = []
    clause: list[str] = []
    pending_text = ""  # since the last syllable
    for token in WORD.split(unicodedata.normalize("NFD", line).translate(TO_ASCII)):
        syllables = split_word(token, model_syllables) if WORD.fullmatch(token) else []
        if not syllables:
            pending_text += token
            continue
        if not (clause and SYLLABLE_SEPARATOR.fullmatch(pending_text)):
            clause = []
            parts += [convert_punctuation(pending_text), clause]
        clause.extend(syllables)
        pending_text = ""
    return [*parts, convert_punctuation(pending_text)]


def convert_punctuation(text: str) -> str:
    """Return `text` with full-width punctuation and no spaces around it. The point in 3.14 is unchanged."""
    text = collapse_whitespace(unicodedata.normalize("NFC", text))
    return PUNCTUATION_MARK.sub(lambda match: match[1].translate(TO_FULL_WIDTH_PUNCTUATION), text)


def split_word(word: str, model_syllables: Container[str]) -> list[str]:
    """Return the syllables of `word` without tones, or an empty list if it is not pinyin.

    The dictionary is slow to load, so `model_syllables` are tried first.
    """
    word = U_SPELLED_AS_V.sub("v", word.lower())
    word = V_SPELLED_AS_U.sub("u", word)
    letters_and_marks = LETTER_AND_TONE_MARK.findall(word)
    letters = "".join(letter for letter, _ in letters_and_marks)
    has_tone_mark = [bool(mark) for _, mark in letters_and_marks]
    if letters in model_syllables and sum(has_tone_mark) <= 1:
        return [letters]
    syllables = split_syllables(letters, has_tone_mark, model_syllables)
    if not syllables or any(starts_with_vowel(syllable) for syllable in syllables[1:]):
        syllables = split_syllables(letters, has_tone_mark, load_dictionary())
    return syllables


def split_syllables(letters: str, has_tone_mark: list[bool], valid_syllables: Container[str]) -> list[str]:
    """Return the best split of `letters` by dynamic programming, or an empty list if there is none.

    The best split has the fewest syllables that start with a vowel, and then the fewest in total. In standard spelling
    such a syllable follows an apostrophe, so fangan is fan gan, but tiananmen has no split other than tian an men.
    """
    best_splits = {0: SplitCandidate(0, 0, 0)}  # of letters[:end], by end
    for end in range(1, len(letters) + 1):
        candidates = []
        for start in range(max(end - MAX_SYLLABLE_LETTERS, 0), end):
            syllable = letters[start:end]
            if start in best_splits and syllable in valid_syllables and sum(has_tone_mark[start:end]) <= 1:
                prefix = best_splits[start]
                vowel_initial_count = prefix.vowel_initial_count + starts_with_vowel(syllable)
                candidates.append(SplitCandidate(vowel_initial_count, prefix.syllable_count + 1, start))
        if candidates:
            best_splits[end] = min(candidates)
    if len(letters) not in best_splits:
        return []

    reversed_syllables = []
    end = len(letters)
    while end > 0:
        start = best_splits[end].last_syllable_start
        reversed_syllables.append(letters[start:end])
        end = start
    return reversed_syllables[::-1]


def starts_with_vowel(syllable: str) -> bool:
    return syllable[0] in "aeo"  # no syllable starts with i, u or ü


def find_dictionary_character(syllable: str, target: Vocabulary) -> str:
    """Return the character that ranks `syllable` highest among its readings. Its count in `target` breaks a tie."""
    entries = load_dictionary()[syllable]
    best_entry = min(entries, key=lambda entry: (entry.reading_rank, -target.counts.get(entry.character, 0)))
    return best_entry.character


@cache
def load_dictionary() -> dict[str, list[DictionaryEntry]]:
    """Return the characters of GB 2312 by syllable."""
    from pypinyin import Style, pinyin

    han_codes = [bytes([row, cell]) for row in range(0xB0, 0xF8) for cell in range(0xA1, 0xFF)]
    characters = "".join(code.decode("gb2312", "ignore") for code in han_codes)  # a few codes are unassigned
    entries = defaultdict(list)
    for character in characters:
        (readings,) = pinyin(character, Style.NORMAL, heteronym=True)
        for rank, syllable in enumerate(readings):
            if re.search("[aeiouv]", syllable):  # with interjections such as m and n, most words would be pinyin
                entries[syllable].append(DictionaryEntry(character, rank))
    return dict(entries)
