"""Read records with named fields, for texts and for pairs, from JSON, JSON Lines and tables."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seqgen.errors import UserError
from seqgen.files import read_text
from seqgen.preprocessing.config import ReaderConfig
from seqgen.preprocessing.source import Source, get_format_suffix
from seqgen.preprocessing.splits import find_split_name
from seqgen.preprocessing.tables import MAX_HEADER_ROW, Row, read_table

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
RECORD_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv")
MAX_NESTING_DEPTH = 50  # the deepest chinese-poetry collection has 8 levels
JSON_VALUE_START = re.compile(r"\S")
SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can escape half a character, which UTF-8 cannot encode

Record = dict[str, str]


class Fields(NamedTuple):
    """The lower-case names that each field may have in a file, in order of priority."""

    required: dict[str, Sequence[str]]  # text, or source and target
    optional: dict[str, Sequence[str]] = {}
    is_order_reversed: bool = False  # the file's name has the target language first, as in de-en.tsv

    def select_values(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return each field's value under the first of its names that `values` has, or an empty string."""
        fields = self.required | self.optional | {"split": ["split"]}
        return {field: next((values[key] for key in keys if key in values), "") for field, keys in fields.items()}

    def count_matches(self, cells: list[str]) -> int:
        names_in_row = {cell.strip().lower() for cell in cells}
        return sum(not names_in_row.isdisjoint(names) for names in self.required.values())


def read_records(
    path: Path, fields: Fields, columns: Sequence[str | int], config: ReaderConfig, source: Source
) -> list[Record]:
    """Return the records with a text. `columns` is empty, or has a name or a number from 1 for each required field."""
    field_columns = zip(fields.required, columns, strict=False)
    custom_names = {field: [column.lower()] for field, column in field_columns if isinstance(column, str)}
    fields = fields._replace(required=fields.required | custom_names)
    if get_format_suffix(path) in JSON_SUFFIXES:
        values = parse_json_values(read_text(path, config.encoding), path)
        records = find_json_records(transpose_columns(values), fields, path)
    else:
        records = read_table_records(path, fields, columns, config, source)
    nonempty_records = []
    for record, original in records:
        if any(record.get(field, "").strip() for field in fields.required):
            nonempty_records.append(record)
        else:
            source.drop_record("no text", json.dumps(original, ensure_ascii=False).encode(errors="replace").decode())
    split_values = {record.get("split", "") for record in nonempty_records}
    if len(set(map(find_split_name, split_values)) - {None}) > 1:
        raise UserError(f"{path} has several splits in its field split; save each in its own file, such as test.csv")
    return nonempty_records


def parse_json_values(text: str, path: Path) -> list[Any]:
    """Parse a sequence of JSON values, which covers both JSON and JSON Lines. Numbers are returned as strings."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    values = []
    position = 0
    while start := JSON_VALUE_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            line_number = text.rstrip().count("\n", 0, error.pos) + 1
            raise UserError(f"{path}, line {line_number}: not valid JSON: {error.msg}") from error
        except RecursionError as error:
            raise UserError(f"{path} is nested over {MAX_NESTING_DEPTH} levels deep") from error
        values.append(value)
    return values


def transpose_columns(values: list[Any]) -> list[Any]:
    """Turn a file that is one object of equally long lists, as in {"en": […], "de": […]}, into one object per row."""
    columns = values[0] if len(values) == 1 and isinstance(values[0], dict) and "paragraphs" not in values[0] else {}
    lengths = {len(column) if isinstance(column, list) else 0 for column in columns.values()}
    if len(lengths) != 1 or lengths == {0}:
        return values
    if len(columns) == 1:  # {"poems": […]}
        return list(columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def find_json_records(value: Any, fields: Fields, path: Path, depth: int = 0) -> Iterator[tuple[Record, Any]]:
    """Yield each record with its JSON value: objects with a required field, at any depth, and strings in lists."""
    if depth > MAX_NESTING_DEPTH:
        raise UserError(f"{path} is nested over {MAX_NESTING_DEPTH} levels deep")
    children = []
    if isinstance(value, list):
        children = value
        if depth > 0 and any(isinstance(row, list) and str in map(type, row) for row in value):
            raise UserError(f"{path} has lists of strings inside a list; each record must be an object with named keys")
    elif isinstance(value, dict):
        field_values = fields.select_values({key.strip().lower(): item for key, item in value.items()})
        record = {field: join_strings(item) if item else "" for field, item in field_values.items()}
        has_objects = any(isinstance(item, dict) for item in value.values())
        has_text = (all if has_objects else any)(record[field].strip() for field in fields.required)
        for item in [field_values[field] for field in fields.required] if has_text else value.values():
            parts = item if isinstance(item, list) else [item]
            containers = [part for part in parts if isinstance(part, dict | list)]
            if containers:
                children.append(containers)
        if has_text or not children:
            yield record, value
    else:
        yield {"text": join_strings(value)}, value
    for child in children:
        yield from find_json_records(child, fields, path, depth + 1)


def join_strings(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    return SURROGATE.sub("\ufffd", "\n".join(part for part in parts if isinstance(part, str)))


def read_table_records(
    path: Path, fields: Fields, columns: Sequence[str | int], config: ReaderConfig, source: Source
) -> Iterator[tuple[Record, Any]]:
    def is_header(cells: list[str]) -> bool:
        return fields.count_matches(cells) == len(fields.required)

    is_pairs = len(fields.required) == 2
    param = "columns" if is_pairs else "column"
    rows = read_table(path, config, is_header, is_pairs)
    if not rows:
        return
    start = next((index for index, row in enumerate(rows[:MAX_HEADER_ROW]) if is_header(row.cells)), None)
    if start and sum(len(row.cells) >= len(rows[start].cells) > 1 for row in rows[:start]) > 1:
        if not columns:
            raise UserError(f"{path}, line {rows[start].line_number} may be a header or data; set the param {param}")
        start = None
    header: list[str] = []
    if start is not None:
        header = [cell.strip().lower() for cell in rows[start].cells]
        width = len(header)
        title_rows = rows[:start]
        rows = rows[start + 1 :]
        indices = fields.select_values({name: index for index, name in reversed(list(enumerate(header)))})
    else:
        width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        start = next((index for index, row in enumerate(rows[:MAX_HEADER_ROW]) if len(row.cells) >= min(width, 2)), 0)
        title_rows = rows[:start]
        rows = rows[start:]
        if any(isinstance(column, str) for column in columns):
            raise UserError(f"{path} has no header with the names in the param {param}: {columns}")
        indices = {} if columns else choose_columns(rows, width, fields, path)
    for field, column in zip(fields.required, columns, strict=False):
        if isinstance(column, int):
            if not 1 <= column <= width:
                raise UserError(f"{path} has columns 1 to {width}, but the param {param} has {column}")
            indices[field] = column - 1
    for row in title_rows:
        source.drop_record("a title above the table", " ".join(row.cells))
    for line_number, cells in rows:
        if len(cells) > width and not (is_pairs and columns):
            raise UserError(
                f"{path}, line {line_number}: {len(cells)} columns where {width} were expected; "
                f"quote a cell that contains the separator, or set the params separator and {param}"
            )
        cells = cells + [""] * (width - len(cells))
        record = {field: cells[index] for field, index in indices.items() if index != ""}
        if not header:
            record["title"] = "\t".join(cell for index, cell in enumerate(cells) if index not in indices.values())
        yield record, cells


def choose_columns(rows: list[Row], width: int, fields: Fields, path: Path) -> dict[str, Any]:
    """Return column indices for a table without a header: the first two for pairs, or the longest for texts."""
    location = f"{path}, line {rows[0].line_number}"
    if len(fields.required) == 2:
        starts_with_ids = width > 2 and all(re.fullmatch(r"\S*\d\S*", row.cells[0].strip()) for row in rows[1:] or rows)
        has_partial_header = fields.count_matches([word for cell in rows[0].cells for word in cell.split("_")])
        if width < 2 or starts_with_ids or has_partial_header or fields.is_order_reversed:
            raise UserError(
                f"{location}: cannot identify the source and target among {width} column(s); name them in a header and "
                "in the params source_language and target_language, or set the params columns and separator"
            )
        return {"source": 0, "target": 1}
    short_row = next((row for row in rows if len(row.cells) == 1), None)
    if short_row and width > 1:
        raise UserError(
            f"{path}, line {short_row.line_number}: 1 column where {width} were expected; "
            "set the param column, or the param separator to none if each line is one text"
        )
    sizes = [sum(len(cell) for row in rows for cell in row.cells[index : index + 1]) for index in range(width)]
    if 3 * max(sizes) < 2 * sum(sizes):
        raise UserError(f"{location}: none of {width} columns is named text; add a header, or set the param column")
    return {"text": sizes.index(max(sizes))}
