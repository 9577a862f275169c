"""Split a line into sentences, since a model trained on single sentences translates only one of several."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

import regex

# A word that ends in a stop, with any closing quotation marks, before the first letter or digit of another word.
BOUNDARY = re.compile(r"(?<!\S)(?P<word>\S*?[.!?…।॥؟۔።։])(?P<quote> »|[\"'”“»«)\]]*) (?=\W{0,3}(?P<next>\w))")
CJK_SENTENCE = re.compile(r"[^。！？]*[。！？]+[”」』）]* ?|[^。！？]+")
INITIALS = regex.compile(r"\W*((?!I\.)\p{Lu}\.|(\p{L}\.){2,})")  # J. or e.g.
TITLES = set("mr mrs ms dr prof st mt jr sr sra mme mlle hr fr rev gen capt sgt lt vs cf ca bzw approx".split())
NUMBER_PREFIXES = set("no nr vol fig p pp ch art jan feb mar apr jun jul aug sep sept oct nov dec".split())
MIN_ABBREVIATION_COUNT = 3


def split_sentences(text: str, abbreviations: Collection[str]) -> list[str]:
    """Return the sentences of `text`, which has single spaces. `abbreviations` are from `find_abbreviations`."""
    parts = []
    start = 0
    for boundary in BOUNDARY.finditer(text):
        if ends_sentence(boundary) and normalize_word(boundary["word"]) not in abbreviations:
            parts.append(text[start : boundary.end()])
            start = boundary.end()
    parts.append(text[start:])
    return [sentence.strip() for part in parts for sentence in CJK_SENTENCE.findall(part)]


def ends_sentence(boundary: re.Match[str]) -> bool:
    stem = normalize_word(boundary["word"]).removesuffix(".")
    if stem in TITLES or INITIALS.fullmatch(boundary["word"]):
        return False
    if boundary["next"].isdigit():
        return stem not in NUMBER_PREFIXES
    return not (boundary["next"].islower() and (boundary["quote"] or stem == "etc"))  # "Stop!" he said.


def find_abbreviations(sources: Iterable[str]) -> list[str]:
    """Return the words with a final stop that occur inside `sources` more often than at their ends."""
    inner_counts = Counter[str]()
    final_counts = Counter[str]()
    for source in sources:
        inner_counts.update(normalize_word(boundary["word"]) for boundary in BOUNDARY.finditer(source))
        final_counts[normalize_word(source.rpartition(" ")[2])] += 1
    frequent_words = [word for word, count in inner_counts.items() if count >= MIN_ABBREVIATION_COUNT]
    return sorted(word for word in frequent_words if inner_counts[word] > final_counts[word])


def normalize_word(word: str) -> str:
    """Lower-case `word` and make all numbers equal, so that German ordinals such as `3.` count as one word."""
    return re.sub(r"\d+", "0", word.lower().strip("\"'„“”«»()[]"))
