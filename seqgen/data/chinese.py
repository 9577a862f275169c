"""Chinese characters and punctuation."""

import re
from functools import cache
from typing import Any

HAN = "\u3400-\u9fff\U00020000-\U0002ffff"
PUNCTUATION = "，。、"
GAP = "□"  # the placeholder for a missing character
CLAUSE = re.compile(f"[{HAN}]+")
NGRAM_LENGTH = 12  # poems that share this many consecutive characters are versions of one poem


def extract_ngrams(text: str) -> list[str]:
    """Return every sequence of NGRAM_LENGTH Han characters in `text`, ignoring all other characters."""
    characters = "".join(CLAUSE.findall(text))
    return [characters[start : start + NGRAM_LENGTH] for start in range(len(characters) - NGRAM_LENGTH + 1)]


def simplify(text: str) -> str:
    """Convert traditional characters one for one, except where the result is above U+FFFF, which few fonts cover."""

    def simplify_clause(clause: re.Match[str]) -> str:
        pairs = zip(clause[0], load_converter().convert(clause[0]), strict=True)
        return "".join(simplified if simplified <= "\uffff" else original for original, simplified in pairs)

    return CLAUSE.sub(simplify_clause, text)


@cache
def load_converter() -> Any:
    from opencc import OpenCC

    return OpenCC("t2s")
