"""Parse CSV and TSV files with pandas. Ambiguous input is rejected, with the name of the param that resolves it."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from seqgen.errors import UserError
from seqgen.files import read_text, split_lines
from seqgen.preprocessing.config import ReaderConfig
from seqgen.preprocessing.source import get_format_suffix

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ","}
NO_SEPARATOR = "\0"  # which read_text rejects, so no line contains it
QUOTED_CELL = r'"(?:[^"]|"")*+"'
MAX_HEADER_ROW = 10  # rows above the header are titles
MAX_COLUMN_COUNT = 1000
SAMPLE_LINE_COUNT = 200


class Row(NamedTuple):
    line_number: int
    cells: list[str]  # up to the last one that is not blank


def read_table(path: Path, config: ReaderConfig, is_header: Callable[[list[str]], bool], is_pairs: bool) -> list[Row]:
    """Return the rows that are not blank, the header included."""
    import pandas as pd

    lines = split_lines(read_text(path, config.encoding))
    if config.separator == "auto":
        separator = choose_separator(lines, path, is_header, is_pairs)
    else:
        separator = SEPARATORS.get(config.separator, NO_SEPARATOR)
    first_row = next((line for line in lines if separator in line), "")
    is_padded = separator != "\t" and 0 < first_row.count(separator) == first_row.count(f"{separator} ")
    text = "".join(f"{line}\n" for line in lines)
    has_quoting = config.quoting != "none" and uses_quoting(text, separator, is_padded, path, config.quoting)

    structure = re.sub(build_quoted_cell_pattern(separator, is_padded), "", text) if has_quoting else text
    column_count = 1 + max(line.count(separator) for line in structure.split("\n"))
    if column_count > MAX_COLUMN_COUNT:
        raise UserError(f"{path} has a row of over {MAX_COLUMN_COUNT:,} columns; check the param separator")
    frame = pd.read_csv(
        io.StringIO(f"{separator * (column_count - 1)}\n{text}"),  # a blank first row, so that pandas infers nothing
        sep=separator,
        names=range(column_count),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=is_padded,
        lineterminator="\n",
        quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
    )
    rows = []
    line_number = 0
    for cells in frame.to_numpy().tolist():
        line_count = 1 + "".join(cells).count("\n")
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            rows.append(Row(line_number, [cell.strip() for cell in cells] if is_padded else cells))
        line_number += line_count
    return rows


def choose_separator(lines: list[str], path: Path, is_header: Callable[[list[str]], bool], is_pairs: bool) -> str:
    """Return the header's separator, or else the first that most lines have."""
    sample = [line for line in lines if line.strip()][:SAMPLE_LINE_COUNT]
    for line in sample[:MAX_HEADER_ROW]:
        for separator in (NO_SEPARATOR, *SEPARATORS.values()):
            if is_header([cell.strip('" ') for cell in line.split(separator)]):
                return separator
    # No program writes a space after a separator, while punctuation has one, or is part of a number as in 5,000.
    unquoted_sample = re.sub(rf"(?<![^\n\t;|,]){QUOTED_CELL}(?![^\n\t;|,])", "", "\n".join(sample)).split("\n")
    for separator in SEPARATORS.values():
        pattern = re.escape(separator) + ("" if separator == "\t" else r"(?! |(?<=\d,)\d{3}\b)")
        if 2 * sum(bool(re.search(pattern, line)) for line in unquoted_sample) > len(unquoted_sample):
            return separator
    for separator in SEPARATORS.values():
        if is_pairs and all(line.count(separator) == 1 for line in sample):
            return separator
    for name, separator in SEPARATORS.items():
        matches = [line for line in sample if separator in line]
        if 2 * len(matches) > len(sample):
            raise UserError(
                f'{path}, line {lines.index(matches[0]) + 1}: "{separator}" may be punctuation or a separator; '
                f"set the param separator to {name}, or to none if each line is one text"
            )
    return NO_SEPARATOR


def build_quoted_cell_pattern(separator: str, is_padded: bool) -> str:
    return rf"(?<![^\n{separator}]){' *' * is_padded}{QUOTED_CELL}(?=[\n{separator}])"


def uses_quoting(text: str, separator: str, is_padded: bool, path: Path, quoting: str) -> bool:
    """Return whether quotation marks delimit cells, and reject a quoted cell that may contain other rows."""
    pattern = build_quoted_cell_pattern(separator, is_padded)
    quoted_cells = list(re.finditer(pattern, text))
    multiline_cells = [cell for cell in quoted_cells if "\n" in cell[0]]
    lines = [line for line in text.split("\n") if line.strip()]
    is_rectangular = len({line.count(separator) for line in lines}) == 1
    is_one_column = separator == NO_SEPARATOR
    is_tsv = separator == "\t" or (is_one_column and get_format_suffix(path) != ".csv")

    # If the lines are as regular as rows, a cell of several lines may be just two stray quotation marks.
    if is_tsv:
        is_ambiguous = is_one_column and len(multiline_cells) > 1
    else:
        is_ambiguous = not is_one_column and is_rectangular and bool(multiline_cells)
    if quoting == "auto" and is_ambiguous:
        raise UserError(
            f"{format_location(path, text, multiline_cells[0].start())}: a quoted cell has lines that may be "
            "rows; set the param quoting to csv if it is one cell, or to none if quotation marks are ordinary text"
        )
    if quoting == "auto" and is_tsv:
        # Corpora are TSV without quoting, while spreadsheets quote a cell that has a quotation mark or a comma.
        contents = [cell[0][1:-1] for cell in quoted_cells]
        is_spreadsheet = any('"' in content or ("," in content and "\n" not in content) for content in contents)
        has_stray_mark = '"' in re.sub(pattern, "", text)
        return not has_stray_mark and (is_spreadsheet or not is_rectangular or len(quoted_cells) >= len(lines))

    unquoted_cell = rf'(?!{" *" * is_padded}")[^\n{separator}]*+'
    valid_prefix = re.match(rf"(?:(?:{pattern}|{unquoted_cell})[\n{separator}])*+", text)
    if valid_prefix and valid_prefix.end() < len(text):
        raise UserError(
            f"{format_location(path, text, valid_prefix.end())}: a quotation mark opens a cell and does not close it; "
            "double each one inside a quoted cell, or set the param quoting to none if they are ordinary text"
        )
    return True


def format_location(path: Path, text: str, position: int) -> str:
    line_number = text.count("\n", 0, position) + 1
    return f"{path}, line {line_number}"
