"""Reading poems and prose: every supported file format gives the same texts."""

import gzip
import json
import re
from collections import Counter, defaultdict

import pytest

from seqgen.data.chinese import CLAUSE
from seqgen.data.poems import Poem
from seqgen.data.texts import Prose
from seqgen.errors import UserError
from seqgen.files import read_json, write_text
from seqgen.preprocessing.verse import load_tune_shapes

from factories import CHECKOUT, QIN_GUAN
from preparation import generate_quatrains, join_lines, prepare_files, read_directory, read_text_file

FIRST_STANZA = QIN_GUAN[:24]
SECOND_STANZA = QIN_GUAN[24:]
RU_MENG_LING = "常记溪亭日暮。沉醉不知归路。兴尽晚回舟，误入藕花深处。"
LI_BAI = "床前明月光，疑是地上霜。举头望明月，低头思故乡。"
WANG_ZHIHUAN = "白日依山尽，黄河入海流。欲穷千里目，更上一层楼。"
CI = [Poem("浣溪沙", QIN_GUAN), Poem("如梦令", RU_MENG_LING)]
SHI = [Poem("五绝", LI_BAI), Poem("五绝", WANG_ZHIHUAN)]


def break_sentences(text, end="\n"):
    return text.replace("。", f"。{end}")


def dump_json(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


POEM_FILES = {
    "labelled.txt": (f"浣溪沙:{QIN_GUAN}\n如梦令:{RU_MENG_LING}\n", CI),
    "windows.TXT": (
        f"\ufeff我的词集\r\n\r\n浣溪沙： {QIN_GUAN}\r\n  \r\n如梦令・忆仙姿\t{RU_MENG_LING.replace('，', ', ')}",
        CI,
    ),
    "headed.txt": (
        f"《浣溪沙·春》\n[宋] 秦观\n{FIRST_STANZA}\n\n{SECOND_STANZA}\n\n\n"
        f"如梦令\n作者：李清照\n{break_sentences(RU_MENG_LING)}",
        CI,
    ),
    "packed.md": (f"# 词选\n## 浣溪沙\n{break_sentences(QIN_GUAN)}## 如梦令（常记，溪亭）\n{RU_MENG_LING}\n", CI),
    "stanzas.txt": (f"浣溪沙：{FIRST_STANZA}\n{SECOND_STANZA}\n如梦令：{RU_MENG_LING[:14]}\n{RU_MENG_LING[14:]}", CI),
    "lines.txt": (f"{LI_BAI}\n{WANG_ZHIHUAN}\n", SHI),
    "spaced.txt": (f"唐诗\n\n{LI_BAI}\n\n{WANG_ZHIHUAN}\n", SHI),
    "blocks.txt": (f"{break_sentences(LI_BAI)}\n{break_sentences(WANG_ZHIHUAN)}", SHI),
    "titles.txt": (
        f"1. 静夜思\n李白\n{break_sentences(LI_BAI)}2. 登鹳雀楼\n{break_sentences(WANG_ZHIHUAN)}——王之涣",
        SHI,
    ),
    "double.txt": (
        f"静夜思\n\n{break_sentences(LI_BAI, 2 * chr(10))}登鹳雀楼\n\n{break_sentences(WANG_ZHIHUAN, 2 * chr(10))}",
        SHI,
    ),
    "excel.csv": (
        f'\ufeff词选;;\r\n\r\nAuthor;Tune;Text\r\n秦观;浣溪沙;"{FIRST_STANZA}\n{SECOND_STANZA}"\r\n;;\r\n李;如梦令;{RU_MENG_LING}',
        CI,
    ),
    "chinese.tsv": (f"标题\t作者\t正文\n浣溪沙 春\t秦观\t{QIN_GUAN}\n如梦令\t李\t{RU_MENG_LING}\n", CI),
    "bare.csv": (f"1,浣溪沙,秦观,{QIN_GUAN}\n2,如梦令,李,{RU_MENG_LING}\n", CI),
    "bare.txt": (f"浣溪沙\t秦观\t{QIN_GUAN}\n如梦令\t李清照\t{RU_MENG_LING}\n", CI),
    "unicode.txt": (f"tune\tauthor\ttext\n浣溪沙\t秦观\t{QIN_GUAN}\n如梦令\t李\t{RU_MENG_LING}\n", CI),
    "column.csv": (f"text\n{LI_BAI.replace('，', ',')}\n{WANG_ZHIHUAN.replace('，', ',')}\n", SHI),
    "labelled.csv": (f"浣溪沙:{QIN_GUAN}\n如梦令：{RU_MENG_LING}\n", CI),
    "labelled.json": (dump_json(list(map(str, CI))), CI),
    "songci.json": (
        dump_json([{"rhythmic": tune, "paragraphs": break_sentences(text).split()} for tune, text in CI]),
        CI,
    ),
    "nalan.json": (
        dump_json([{"title": f"{tune}·某", "para": text.split("。")[:-1]} for tune, text in CI], indent=2),
        CI,
    ),
    "shijing.json": (dump_json([{"title": "某", "chapter": "国风", "content": [text]} for _, text in SHI]), SHI),
    "mengxue.json": (
        dump_json({"title": "千家诗", "content": [{"content": [{"paragraphs": [t]} for _, t in SHI]}]}),
        SHI,
    ),
    "wrapped.json": (dump_json({"poems": [LI_BAI, WANG_ZHIHUAN]}, indent=1), SHI),
    "capitalized.jsonl": ("\r\n\r\n".join(dump_json({"Tune": tune, "Text": text}) for tune, text in CI), CI),
    "columns.json": (dump_json({"tune": [tune for tune, _ in CI], "text": [text for _, text in CI]}), CI),
    "authors.txt": (f"静夜思:李白:{LI_BAI}\n登鹳雀楼 王之涣 {WANG_ZHIHUAN}\n", SHI),
    "numbered.txt": (f"1、{LI_BAI}\n2、{WANG_ZHIHUAN}\n", SHI),
    "unmarked.txt": (f"静夜思\n{LI_BAI[:12]}\n举头望明月 低头思故乡\n\n登鹳雀楼\n{WANG_ZHIHUAN}", SHI),
    "lines.json": ("\n".join(json.dumps({"content": text}) for _, text in SHI), SHI),
}


@pytest.mark.parametrize("name", POEM_FILES)
def test_every_file_format_gives_the_same_poems(name, tmp_path):
    content, poems = POEM_FILES[name]
    assert read_text_file(tmp_path, name, content) == poems


YAN_SHU = "一曲新词酒一杯。去年天气旧亭台。夕阳西下几时回。", "无可奈何花落去，似曾相识燕归来。小园香径独徘徊。"
FIRST_POEM = f"{FIRST_STANZA}\n{SECOND_STANZA}\n"
SECOND_POEM = "\n".join(YAN_SHU)
SAME_TUNE_POEMS = [CI[0], Poem("浣溪沙", "".join(YAN_SHU))]
CLAUSE_LINES = break_sentences(LI_BAI).replace("，", "，\n")


@pytest.mark.parametrize(
    ("content", "poems", "note_count"),
    [
        (f"浣溪沙\n与友游湖，归而作此。\n{FIRST_POEM}", CI[:1], 1),
        (f"浣溪沙\n\n小序：与友游湖。\n\n{break_sentences(QIN_GUAN)}\n写于北京，时大雪。", CI[:1], 2),
        (f"浣溪沙 与友游湖，归而作此。\n{FIRST_POEM}2018年4月2日，于北京。", CI[:1], 2),
        (f"静夜思\n{break_sentences(LI_BAI)}注：为母亲生日而作。\n登楼\n{WANG_ZHIHUAN}\n\n写于北京，时大雪。", SHI, 2),
        (
            f"春日，寄友人\n{break_sentences(LI_BAI)}\n> 题记\n{break_sentences(WANG_ZHIHUAN)}戊戌年春，作于北京。",
            SHI,
            2,
        ),
        (f"浣溪沙\n{FIRST_POEM}\n{SECOND_POEM}", SAME_TUNE_POEMS, 0),
        (f"浣溪沙二首\n{FIRST_POEM}\n{SECOND_POEM}", SAME_TUNE_POEMS, 0),
        (f"浣溪沙二首\n其一\n{FIRST_POEM}其二\n{SECOND_POEM}", SAME_TUNE_POEMS, 0),
        (f"浣溪沙\n{FIRST_POEM}又\n{SECOND_POEM}\n静夜思\n{LI_BAI}", [*SAME_TUNE_POEMS, SHI[0]], 0),
        (f"浣溪沙\n{FIRST_POEM}\n{SECOND_POEM[1:]}", [CI[0], Poem("浣溪沙", SAME_TUNE_POEMS[1].text[1:])], 0),
        (f"浣溪沙\n{FIRST_POEM}\n{break_sentences(LI_BAI)}\n{break_sentences(WANG_ZHIHUAN)}", [CI[0], *SHI], 0),
        (f"浣溪沙\n梦中得句，醒而忘之。\n语多不复能记。\n觉后感而赋此：\n{FIRST_POEM}", CI[:1], 3),
        (f"静夜思 {LI_BAI}\n《登楼》{WANG_ZHIHUAN}\n浣溪沙　{QIN_GUAN}", [*SHI, CI[0]], 0),
        (f"静夜思\n{break_sentences(LI_BAI.replace('霜。', '霜①。').replace('月，', '月[2]，'))}", SHI[:1], 0),
        (f"静夜思\n{break_sentences(LI_BAI).replace('。', '')}", SHI[:1], 0),
        *(
            (f"静夜思\n{re.sub(f'(?<={word}).', '', CLAUSE_LINES)}", SHI[:1], 0)
            for word in ("光", "霜", "望明月", "乡")
        ),
        (f"浣溪沙\n{QIN_GUAN[:35]}\n{QIN_GUAN[35:]}", CI[:1], 0),
    ],
    ids=lambda value: "",
)
def test_poems_are_separated_from_prefaces_and_notes(content, poems, note_count, tmp_path):
    write_text(tmp_path / "a.txt", content)
    examples, dropped_counts = read_directory(tmp_path)
    assert (examples, sum(dropped_counts.values())) == (poems, note_count)


def test_suffixes_may_be_in_upper_case(tmp_path):
    assert read_text_file(tmp_path, "A.JSON.GZ", gzip.compress(dump_json([LI_BAI, WANG_ZHIHUAN]).encode())) == SHI


def test_a_directory_has_one_poem_in_each_file_and_its_other_files_are_counted(tmp_path):
    write_text(tmp_path / "a/浣溪沙 春.txt", f"{FIRST_STANZA}\n{SECOND_STANZA}\n")
    write_text(tmp_path / "b.txt", f"静夜思\n{break_sentences(LI_BAI)}")
    write_text(tmp_path / "c.txt", "登楼\n白日依山尽\n黄河入海流\n欲穷千里目\n更上一层楼")
    write_text(tmp_path / "authors.json", dump_json([{"name": "李白", "desc": "字太白。"}]))
    for name in ("cover.jpg", "README.md", ".DS_Store"):
        (tmp_path / name).write_bytes(b"\xff\xd8")
    texts, dropped_counts = read_directory(tmp_path)
    assert texts == [CI[0], SHI[0]]
    assert dropped_counts == dict.fromkeys(["no text", "no punctuation", "another kind of file"], 1)


def test_tang_poems_are_stripped_of_annotations_and_labelled_by_their_shape(tmp_path):
    lines = ["牀前看[月]光，疑是地上霜(一作「雪」)。", "舉頭望山月？低頭思故鄉。", "（見《李太白集》）。"]
    content = dump_json([{"title": "靜夜思", "paragraphs": part} for part in (lines, lines[:1], [])])
    expected_text = "牀前看月光，疑是地上霜。舉頭望山月。低頭思故鄉。"
    assert read_text_file(tmp_path, "poet.json", content) == [Poem("五绝", expected_text), Poem("", expected_text[:12])]


def test_the_tunes_that_a_title_may_name_are_those_of_three_song_ci_or_more():
    records = read_json(CHECKOUT / "data/sample/songci/ci.song.json.xz")
    shapes = defaultdict(Counter)
    for record in records:
        for name in record["rhythmic"].split("・"):
            shapes[name][tuple(map(len, re.findall("[^，。、]+", "".join(record["paragraphs"]))))] += 1
    assert load_tune_shapes() == {
        name: [shape for shape, count in counts.most_common() if count >= max(2, counts.total() / 50) and shape[3:]]
        for name, counts in shapes.items()
        if counts.total() >= 3 and CLAUSE.fullmatch(name) and name[1:]
    }


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_never_guessed(encoding, tmp_path):
    content = POEM_FILES["labelled.txt"][0].encode(encoding)
    with pytest.raises(UserError, match=r"a\.txt is not UTF-8.*`encoding` param"):
        read_text_file(tmp_path, "a.txt", content)
    assert read_text_file(tmp_path, "a.txt", content, encoding=encoding) == CI


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n\n", "has no texts"),
        ("a.txt", "plain text".encode("utf-16-le"), "has a NUL character.*UTF-16"),
        ("a.RTF", "{\\rtf1 明月几时有。}", "not a text file"),
        ("a.txt", "明" * 1_000_001, "line 1: over 1,000,000"),
        ("a.json", "[" * 60 + "]" * 60, "nested over 50"),
        ("a.json", "[" * 100_000, "nested over 50"),
        ("a.json", '[{"verse": "明月"}]', "column named text"),
        ("a.json", '{"columns": ["text", "label"], "data": [["明月。", "pos"]]}', "lists of strings inside a list"),
        ("a.json", '[["明月，", "清风。"]]', "lists of strings inside a list"),
        ("a.jsonl", '{"text": "一"}\n{"text": "二"}\n{"text": \n', "line 3: not valid JSON"),
        ("a.csv", "tune,text\n如梦令,知否,知否\n如梦令,知否\n如梦令,知否", "line 2: 3 columns where 2"),
        ("a.csv", f"{LI_BAI},{WANG_ZHIHUAN}\n{WANG_ZHIHUAN},{LI_BAI}", "none of 2 columns is named text"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_file_without_texts_is_refused_with_the_cause(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_text_file(tmp_path, name, content)


def test_the_title_of_a_shi_is_neither_verse_nor_a_tune(tmp_path):
    titles = [
        "春日",
        "春日",
        "四时歌。其一",
        "山中晚归，寄友人",
        "秋日与诸友同登江上高楼望远山有怀故乡因成一首",
        "夜坐（其二）",
    ]
    texts = generate_quatrains(len(titles))
    for colon in ":：":
        content = join_lines(f"{title}{colon}{text}" for title, text in zip(titles, texts, strict=True))
        assert read_text_file(tmp_path, "a.txt", content) == [Poem("五绝", text) for text in texts]


def test_a_label_is_the_tune_of_a_ci_even_if_the_tune_is_rare(tmp_path):
    content = f"某某慢:{RU_MENG_LING}\n{LI_BAI}\n自度曲：{RU_MENG_LING}\n"
    assert read_text_file(tmp_path, "a.txt", content) == [
        Poem("某某慢", RU_MENG_LING),
        SHI[0],
        Poem("自度曲", RU_MENG_LING),
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.json"])
def test_a_colon_within_verse_marks_no_label(name, tmp_path):
    lines = ["问春桂：桃李正芬华，年光随处满。", "何事独无花。"]
    content = join_lines(["春桂问答", *lines]) if name == "a.txt" else dump_json({"paragraphs": lines})
    assert read_text_file(tmp_path, name, content) == [Poem("", "".join(lines).replace("：", "，"))]


@pytest.mark.parametrize(("heading", "separator"), [("", "\n"), ("对联集\n", "\n"), ("", "\n\n")])
def test_a_long_list_of_couplets_has_one_text_on_each_line(heading, separator, tmp_path):
    texts = [quatrain[:12] for quatrain in generate_quatrains(200)]
    assert read_text_file(tmp_path, "a.txt", heading + separator.join(texts)) == [Poem("", text) for text in texts]


def test_the_layout_param_decides_where_a_poem_ends(tmp_path):
    assert read_text_file(tmp_path, "a.txt", break_sentences(LI_BAI), layout="lines") == [
        Poem("", LI_BAI[:12]),
        Poem("", LI_BAI[12:]),
    ]
    assert read_text_file(tmp_path, "a.txt", f"{LI_BAI}\n{WANG_ZHIHUAN}\n", layout="blocks") == [
        Poem("五律", LI_BAI + WANG_ZHIHUAN)
    ]


def test_a_prose_text_file_is_never_a_table(tmp_path):
    lines = ["We walked.", "text, message, email", "id\ttext", "1\tWe ran.", '"An open quotation']
    assert read_text_file(tmp_path, "a.txt", join_lines(lines), "prose") == list(map(Prose, lines))


def test_prose_keeps_its_white_space_through_preparation(tmp_path):
    texts = [f" def f{index}(x):\n    if x:\r\n\treturn  'a\\n'\u2028\n" for index in range(100)]
    prepared = prepare_files(tmp_path, "prose", {"a.jsonl": join_lines(json.dumps({"text": text}) for text in texts)})
    assert sorted(prepared.examples) == sorted(map(Prose, texts))


def test_a_json_key_can_be_named_and_a_number_is_read_verbatim(tmp_path):
    content = '{"Review": "Good.", "text": "x"}\n{"review": 1.50}'
    assert read_text_file(tmp_path, "a.jsonl", content, "prose", column="review") == [Prose("Good."), Prose("1.50")]


def test_the_error_for_english_read_as_poems_suggests_kind_prose(tmp_path):
    with pytest.raises(UserError, match=r"0 train.*200 were dropped for stray.*kind: prose"):
        prepare_files(tmp_path, "poems", {"a.txt": join_lines(f"It was day {day}. It rained." for day in range(200))})


def test_a_linked_directory_is_refused(tmp_path):
    write_text(tmp_path / "elsewhere/b.txt", WANG_ZHIHUAN)
    write_text(tmp_path / "mine/a.txt", LI_BAI)
    (tmp_path / "mine/more").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="more is a link to a directory"):
        read_directory(tmp_path / "mine")
