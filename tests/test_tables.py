"""Tables are read cell for cell, or rejected with the line and the param that resolves the ambiguity."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqgen.errors import UserError

from preparation import join_lines, read_pair_files, read_text_file

SENTENCES = [f"I count {number} stones." for number in range(20)]


def read_prose(tmp_path, name, lines, **params):
    return [example.text for example in read_text_file(tmp_path, name, join_lines(lines), "prose", **params)]


def replace_lines(lines, replacements):
    return [replacements.get(index, line) for index, line in enumerate(lines)]


def test_an_unclosed_quotation_mark_in_a_csv_file_is_refused_by_its_line(tmp_path):
    rows = ["id,text", '0,"Two\nlines."', *(f"1,{text}" for text in SENTENCES), '2,"Come in.', '3,"Yes, sir."']
    with pytest.raises(UserError, match=r"line 24: a quotation mark opens.*quoting to none"):
        read_prose(tmp_path, "a.csv", rows)


def test_two_stray_quotation_marks_do_not_merge_rows(tmp_path):
    texts = replace_lines(SENTENCES, {3: '"Come in.', 9: 'Sit down."'})
    rows = ["id,text", *(f"1,{text}" for text in texts)]
    with pytest.raises(UserError, match=r"line 5: a quoted cell has lines that may be rows"):
        read_prose(tmp_path, "a.csv", rows)
    assert read_prose(tmp_path, "a.csv", rows, quoting="none") == texts
    assert len(read_prose(tmp_path, "a.csv", rows, quoting="csv")) == len(texts) - 6


@pytest.mark.parametrize("replacements", [{3: '"Come in.'}, {3: '"Come in.', 9: 'Sit down."'}, {3: '"Hello."'}])
def test_quotation_marks_in_a_tsv_corpus_are_text(replacements, tmp_path):
    texts = replace_lines(SENTENCES, replacements)
    assert read_prose(tmp_path, "a.tsv", ["text", *texts]) == texts
    pairs = [(text, text.upper()) for text in texts]
    assert read_pair_files(tmp_path, {"a.tsv": join_lines(map("\t".join, pairs))}) == pairs


def test_a_comma_in_a_file_of_one_column_does_not_truncate_the_text(tmp_path):
    texts = [f"Well, {text}" if index % 4 else text for index, text in enumerate(SENTENCES)]
    with pytest.raises(UserError, match=r"line 2: .*param separator"):
        read_prose(tmp_path, "a.csv", texts)
    with pytest.raises(UserError, match=r"line 5: 1 column where 2"):
        read_prose(tmp_path, "a.csv", [text.replace(", ", ",") for text in texts])
    assert read_prose(tmp_path, "a.csv", texts, separator="none") == texts
    assert read_prose(tmp_path, "a.csv", ["text", *texts]) == texts
    assert read_prose(tmp_path, "a.csv", SENTENCES + texts[:4]) == SENTENCES + texts[:4]


def test_a_comma_in_a_number_does_not_truncate_the_text(tmp_path):
    with pytest.raises(UserError, match="param separator"):
        read_prose(tmp_path, "a.csv", [f"{text} They weigh 5,000 kg." for text in SENTENCES])


def test_several_multiline_cells_in_a_tsv_file_of_one_column_need_the_quoting_param(tmp_path):
    rows = ["text", '"a\nb"', '"c\nd"', "e"]
    with pytest.raises(UserError, match=r"line 2: a quoted cell has lines"):
        read_prose(tmp_path, "a.tsv", rows)
    assert read_prose(tmp_path, "a.tsv", rows, quoting="csv") == ["a\nb", "c\nd", "e"]


def test_a_cell_with_the_name_of_a_column_is_not_parsed_as_the_header(tmp_path):
    rows = [f"{'Body' if index == 3 else 'news'},{text}" for index, text in enumerate(SENTENCES)]
    with pytest.raises(UserError, match="line 4 may be a header or data; set the param column"):
        read_prose(tmp_path, "a.csv", rows)
    assert read_prose(tmp_path, "a.csv", rows, column=2) == SENTENCES


def test_the_column_param_is_validated(tmp_path):
    rows = ["id,review", "1,Good"]
    assert read_prose(tmp_path, "a.csv", rows, column="Review") == ["Good"]
    assert read_prose(tmp_path, "a.csv", rows[1:], column=1) == ["1"]
    for column in (0, 3, "body"):
        with pytest.raises(UserError, match="param column"):
            read_prose(tmp_path, "a.csv", rows, column=column)


def test_a_long_cell_and_words_for_missing_values_are_text(tmp_path):
    texts = ["a" * 200_000, "NA", "null", "007", "#1"]
    assert read_prose(tmp_path, "a.csv", ["id,text", *(f"1,{text}" for text in texts)]) == texts


cell_texts = st.text("ab ,;|\"'=\\\t\n\x0c\u2028é明", min_size=1).filter(str.strip)


@given(
    st.lists(st.tuples(cell_texts, cell_texts), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_written_by_the_csv_module_is_read_back_unchanged(tmp_path_factory, pairs, separator, newline, quoting):
    table = io.StringIO()
    csv.writer(table, delimiter=separator, lineterminator=newline, quoting=quoting).writerows([("EN", "de"), *pairs])
    assert read_pair_files(tmp_path_factory.getbasetemp(), {"a.csv": table.getvalue()}, quoting="csv") == pairs
