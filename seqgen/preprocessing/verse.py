"""Find the poems in plain text: one on each line, or several lines each, with or without headings.

如梦令:昨夜雨疏风骤，浓睡不消残酒。…        浣溪沙·春景              床前明月光，
浣溪沙:一曲新词酒一杯，…                    晏殊                     疑是地上霜。…
                                            一曲新词酒一杯，…
                                                                     白日依山尽，
                                            无可奈何花落去，…        黄河入海流。…
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, groupby, pairwise, takewhile
from pathlib import Path
from statistics import median

from seqgen.data.chinese import CLAUSE, HAN, simplify
from seqgen.data.poems import NOTE, SHAPES, parse_tune_name
from seqgen.files import read_text
from seqgen.preprocessing.records import Record
from seqgen.preprocessing.source import Source

MARK = re.compile(r"[，。？！；,?!;]|(?<![\d\s])\.|(?<=\w{5})[:：]$")
SENTENCE_END = re.compile(r"[。？！?!.]")
METADATA_LINE = re.compile(
    r"\W*(作者|朝代|出[处處]|[标標][题題]|[题題]目|tune|title|author)\s*[:：\t]|[—–-]{2}|#", re.I
)
LABELLED_LINE = re.compile(r"(?P<label>[^，。,\n]{0,100}|.{0,100}?)(?P<separator>[:：\t])\s*+(?P<text>[^\t]++)")
# 春晓 孟浩然 春眠不觉晓，…
TITLED_LINE = re.compile(r"\s*(?P<title>[^\s:：》】，。,]{1,20})[\s》】]+(?:\w{2,3}\s+(?=\w{4}))?(?P<text>.+)")
BRACKETED_TITLE = re.compile(r"\s*[《【].*[》】]")
TITLE_WITH_SUBTITLE = re.compile(r"\W*+[^\W\d_]++\W?[·・•（(]")  # 水调歌头·丙辰中秋，…
# The heading of another poem to the previous tune.
SAME_TUNE_HEADING = re.compile(r"\W*(又|前[调調]|其?[一二三四五六七八九十]+|\d+)(\W.*)?")
POEM_COUNT_SUFFIX = re.compile("[一二两三四五六七八九十]+[首阕闋]")  # 浣溪沙二首
WRAPPED_LINE = re.compile(f"(?m)^(.{{29,}}[{HAN}])\n")  # so long that an editor may have broken it in mid-clause
NOTE_DROP_REASON = "a preface or a note"
LENGTH_TOLERANCE = 3  # characters by which two poems under one tune's heading may differ
MAX_STANZA_COUNT = 4
MAX_HEADING_LINES = 4  # a book, a title, a dynasty and an author
MAX_NOTE_LENGTH = 120  # characters
MAX_POEM_LINES = 100  # a longer block is a list of poems


@dataclass
class Section:
    headings: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # blank lines included
    label: Record | None = None  # if the first line was `tune:text`


def read_verse(lines: list[str], file_stem: str, layout: str, source: Source) -> Iterator[Record]:
    """Yield a record for each poem, with a line break after each line of its text."""
    sections = split_sections([line.rstrip() for line in lines], source)
    is_one_section = sum(bool(section.lines) for section in sections) == 1
    title = file_stem if is_one_section else ""
    for section in sections:
        inherits_title = is_one_section or any(SAME_TUNE_HEADING.fullmatch(heading) for heading in section.headings)
        candidates = [*reversed(section.headings), title if inherits_title else ""]
        title = next((candidate for candidate in candidates if find_tune(POEM_COUNT_SUFFIX.sub("", candidate))), "")
        has_couplet = any(is_couplet(*pair) for pair in pairwise(section.headings))
        if has_couplet or len(section.headings) > MAX_HEADING_LINES - (not section.lines):
            source.drop_record("no punctuation", " ".join(section.headings))
        for poem_lines, fields in split_section(section, title, layout, source):
            yield fields | {"text": WRAPPED_LINE.sub(r"\1", "".join(f"{line}\n" for line in poem_lines if line))}


def split_sections(lines: list[str], source: Source) -> list[Section]:
    sections = [Section()]
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if NOTE.match(line) and MARK.search(line):
            source.drop_record(NOTE_DROP_REASON, line)
        elif label := split_label(line):
            sections.append(Section([], [label["text"]], label))
        elif line and is_heading(before, line, after):
            if sections[-1].lines:
                sections.append(Section())
            sections[-1].headings.append(line.strip())
        elif (match := TITLED_LINE.fullmatch(line)) and (
            find_tune(match["title"]) or get_shape(match["text"]) in SHAPES
        ):
            sections.append(Section([match["title"]], [match["text"]]))
        elif line or sections[-1].lines:
            sections[-1].lines.append(line)
    return sections


def split_label(line: str) -> Record | None:
    """Split `tune:text`. The label of a shi, whose clauses all have five or seven characters, is its title."""
    match = LABELLED_LINE.fullmatch(line.rstrip("\t"))
    if not match or METADATA_LINE.match(line) or not MARK.search(match["text"]):
        return None
    label, text = match.group("label", "text")
    shape = get_shape(text)
    tune = find_tune(label)
    if match["separator"] == "：":  # verse has this colon too, so the line must also be long enough for a poem
        is_label = not MARK.search(label) and len(SENTENCE_END.findall(text)) >= 2 and "\n" not in text
    else:
        is_label = not MARK.search(label) or "。" in text
    if not shape or not (is_label or tune or shape in SHAPES):
        return None
    is_title = not CLAUSE.fullmatch(parse_tune_name(label)) or (set(shape) in ({5}, {7}) and not tune)
    return {"title" if is_title else "tune": label, "text": text}


def is_heading(before: str, line: str, after: str) -> bool:
    """Return whether `line` is a heading, which has no punctuation. Its neighbours identify verse that lacks a mark."""
    if (
        METADATA_LINE.match(line.strip())
        or BRACKETED_TITLE.fullmatch(line)
        or (TITLE_WITH_SUBTITLE.match(line) and find_tune(line))
    ):
        return True
    continues_sentence = before.endswith(("，", ",")) and CLAUSE.match(line[-1])
    starts_couplet = after.endswith("。") and is_couplet(line, after) and not find_tune(line)
    return not (MARK.search(line) or continues_sentence or starts_couplet or is_spaced_verse(line))


def is_spaced_verse(line: str) -> bool:
    """Return whether `line` is clauses with spaces in place of their marks, as in 举头望明月 低头思故乡."""
    clauses = line.split()
    if len(clauses) < 2 or not all(CLAUSE.fullmatch(clause) for clause in clauses):
        return False
    return is_couplet(*clauses[:2]) or (len(clauses) >= 4 and sum(map(len, clauses)) >= 20)


def split_section(section: Section, title: str, layout: str, source: Source) -> Iterator[tuple[list[str], Record]]:
    """Yield the lines and the tune or title of each poem in `section`."""
    lines = section.lines
    label = section.label
    tune = find_tune(label.get("tune", "") if label else POEM_COUNT_SUFFIX.sub("", title))
    fields = label or {"tune": tune}
    if layout != "auto":
        poems = split_blocks(lines) if layout == "blocks" else [[line] for line in lines if line]
        yield from ((poem, {} if label and index else fields) for index, poem in enumerate(poems))
        return
    spans = find_tune_spans(lines, tune)
    if label:
        # The poem continues to the end of its usual shape, or else over the lines that are too short to be poems.
        short_lines = takewhile(lambda line: line and not has_long_lines([line]), lines[1:])
        end = spans[0][1] if spans and spans[0][0] == 0 else 1 + len(list(short_lines))
        yield lines[:end], label
        yield from split_by_layout(lines[end:], False, source)
    elif spans:
        poem_length = sum(get_shape(*lines[slice(*spans[0])]))
        boundaries = [0, *(index for span in spans for index in span), len(lines)]
        for index, (start, end) in enumerate(pairwise(boundaries)):
            is_span = index % 2 == 1
            shape = get_shape(*lines[start:end])
            is_shi = len(shape) >= 4 and len(set(shape)) == 1
            if not is_span and (is_shi or sum(shape) > MAX_NOTE_LENGTH):
                yield from split_by_layout(lines[start:end], False, source)
            elif is_span or abs(sum(shape) - poem_length) <= LENGTH_TOLERANCE:
                yield lines[start:end], fields
            else:
                drop_notes(lines[start:end], source)
    elif lines and find_tune(title) and count_stanzas(lines) <= MAX_STANZA_COUNT:
        yield lines, fields  # in a rare form of the tune
    else:
        yield from split_by_layout(lines, bool(section.headings), source)


def split_by_layout(lines: list[str], has_heading: bool, source: Source) -> Iterator[tuple[list[str], Record]]:
    """Split lines of no known tune: at blank lines, or at every line if lines are as long as poems."""
    blocks = split_blocks(lines)
    lines = [line for line in lines if line]
    if not lines:
        return
    is_in_stanzas = len(blocks) > 2 and all(2 <= len(block) <= MAX_STANZA_COUNT for block in blocks)
    is_double_spaced = len(blocks) == len(lines) and not has_long_lines(lines)
    if is_double_spaced or trim_shi(lines)[1]:
        blocks = [lines]
    elif has_long_lines(lines) and not is_in_stanzas and (len(lines) > 2 or not has_heading):
        blocks = [[line] for line in lines]
    for block in blocks:
        poem, notes = trim_shi(block)
        drop_notes(notes, source)
        yield from [([line], {}) for line in poem] if len(poem) > MAX_POEM_LINES else [(poem, {})]


def trim_shi(lines: list[str]) -> tuple[list[str], list[str]]:
    """Separate a quatrain or an octave from a first or last line in no such metre. Any other poem stays whole."""
    for start, end in (0, len(lines)), (1, len(lines)), (0, len(lines) - 1), (1, len(lines) - 1):
        poem = lines[start:end]
        notes = lines[:start] + lines[end:]
        metres = [set(get_shape(note)) for note in notes]
        if get_shape(*poem) in SHAPES and not any(metre & {5, 7} or metre == {3} for metre in metres):
            return poem, notes
    return lines, []


def find_tune_spans(lines: list[str], tune: str) -> list[tuple[int, int]]:
    """Return the start and end of each run of lines that has one of the usual shapes of `tune`."""
    shapes = load_tune_shapes().get(tune) or load_tune_shapes().get(simplify(tune), [])
    clause_lengths = get_shape(*lines)
    offsets = [0, *accumulate(len(get_shape(line)) for line in lines)]  # clauses before each line
    line_indices = {offset: index for index, offset in enumerate(offsets)}
    spans: list[tuple[int, int]] = []
    for start, offset in enumerate(offsets):
        matches = [shape for shape in shapes if clause_lengths[offset : offset + len(shape)] == shape]
        end = max((line_indices.get(offset + len(shape), 0) for shape in matches), default=0)
        if end and (not spans or start >= spans[-1][1]):
            spans.append((start, end))
    return spans


def find_tune(title: str) -> str:
    """Return the tune of Song ci that `title`, or a tab-separated part of it, starts with; or an empty string."""
    names = [re.findall(r"[^\W\d_]+|$", part[:100])[0] for part in title.split("\t")]
    return next((name for name in names if not load_tune_shapes().keys().isdisjoint({name, simplify(name)})), "")


@cache
def load_tune_shapes() -> dict[str, list[tuple[int, ...]]]:
    """Return the usual shapes of each tune with three Song ci or more. The file has one hex digit for each clause."""
    rows = [line.split() for line in read_text(Path(__file__).with_name("tunes.txt")).splitlines()]
    return {name: [tuple(int(digit, 16) for digit in shape) for shape in shapes] for name, *shapes in rows}


def get_shape(*lines: str) -> tuple[int, ...]:
    """Return the length of each clause."""
    return tuple(len(clause) for line in lines for clause in CLAUSE.findall(line))


def is_couplet(first: str, second: str) -> bool:
    return get_shape(first, second) in ((5, 5), (7, 7))


def split_blocks(lines: list[str]) -> list[list[str]]:
    return [list(block) for is_text, block in groupby(lines, bool) if is_text]


def has_long_lines(lines: list[str]) -> bool:
    """Return whether a typical line is a stanza or a whole poem, and not just one sentence."""
    return median(len(SENTENCE_END.findall(line)) for line in lines if line) >= 2


def count_stanzas(lines: list[str]) -> int:
    return sum(map(bool, lines)) if has_long_lines(lines) else len(split_blocks(lines))


def drop_notes(lines: list[str], source: Source) -> None:
    for line in filter(None, lines):
        source.drop_record(NOTE_DROP_REASON, line)
