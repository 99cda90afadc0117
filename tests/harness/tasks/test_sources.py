"""Files as people save them read like the clean one, or are refused with the cause."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys
import zipfile
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.tasks import labelled
from harness.tasks.formats import delimited
from harness.tasks.labelled import read_labelled
from harness.tasks.sources import stream_texts
from harness.tasks.spec import MAX_CHARACTERS, DataSpec
from reports.errors import InputError

HEADER = ("text", "label")
ROWS = [
    ("Café, really", "NA"),
    ('He said "no"; twice', "01"),
    ("two\nlines", "1.0"),
    (" null ", "TRUE"),
    ("007", "None"),
]


def table(rows, separator=",", end="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **dialect).writerows(rows)
    return text.getvalue()


def lines(rows, **options):
    return "".join(json.dumps(dict(zip(HEADER, row, strict=True)), **options) + "\n" for row in rows)


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def edited(book, old, new):
    """A workbook with what openpyxl won't write."""
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as source, zipfile.ZipFile(content, "w") as target:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return content.getvalue()


def parquet(**columns):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content)
    return content.getvalue()


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")

    def save(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(folder / name)

    return save


@pytest.fixture(scope="module")
def read(save):
    def read(name, content, **fields):
        rows = read_labelled(save(name, content), DataSpec(**fields))
        return [(*texts, label) for texts, label in zip(rows.texts, rows.written, strict=True)]

    return read


CLEAN = table([HEADER, *ROWS])
SPELLINGS = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "semicolons.csv": table([HEADER, *ROWS], ";"),
    "bars.txt": table([HEADER, *ROWS], "|"),
    "tabs.csv": table([HEADER, *ROWS], "\t"),
    "excel.tsv": table([HEADER, *ROWS], "\t", "\r\n"),
    "bom-and-quotes.csv": "\ufeff" + table([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "doubled-cr.csv": table([HEADER, *ROWS], end="\r\r\n"),
    "no-last-line-end.csv": CLEAN.rstrip(),
    "header-case.csv": table([(" Text ", "LABEL"), *ROWS]),
    "blank-rows.csv": table([(), ("", ""), HEADER, (), *ROWS[:2], ("", ""), (" ",), *ROWS[2:], ()]),
    "declared.csv": "\ufeffsep=;\r\n" + table([HEADER, *ROWS], ";"),
    "title.csv": "My reviews\n\n" + CLEAN,
    "title-padded.csv": table([("My reviews", ""), ("", ""), HEADER, *ROWS]),
    "title-semicolons.csv": "Reviews, May\n" + table([HEADER, *ROWS], ";"),
    "title-tabs.txt": '"Best" reviews, of May\n' + table([HEADER, *ROWS], "\t"),
    "two-cell-title.csv": "Reviews, May\n" + CLEAN,
    "export-details.csv": "# Exported: 2024-01-02\n# Source: shop\nOwner,Ann\n" + CLEAN,
    "title.xlsx": workbook(data=[("My reviews",), (), HEADER, *ROWS]),
    "title-and-notes.xlsx": workbook(notes=[("Read me",)], data=[("My reviews",), HEADER, *ROWS]),
    "empty-columns.csv": table([(*row, "", "") for row in [HEADER, *ROWS]]),
    "trailing-separators.csv": table([HEADER, *((*row, "") for row in ROWS)]),
    "index.csv": table([("", *HEADER), *((index, *row) for index, row in enumerate(ROWS))]),
    "comma-in-header.csv": table([(*HEADER, "price, net"), *((*row, "1,5") for row in ROWS)], ";"),
    "spaced-labels.csv": table([HEADER, *((text, f" {label}\xa0") for text, label in ROWS)]),
    "typed.csv": "text, label\n"
    + "".join('"{}", "{}"\n'.format(text.replace('"', '""'), label) for text, label in ROWS),
    "packed.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "clean.jsonl": lines(ROWS),
    "windows.jsonl": "\ufeff" + lines(ROWS, ensure_ascii=False).replace("\n", "\r\n\r\n"),
    "key-case.ndjson": lines(ROWS[:2]) + lines(ROWS[2:]).replace('"text"', '"Text"'),
    "array.json": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=1),
    "clean.parquet": parquet(text=[text for text, _ in ROWS], label=[label for _, label in ROWS]),
    "clean.xlsx": workbook(data=[HEADER, *ROWS], empty=[]),
    "offset.xlsx": workbook(data=[(), *((None, *row) for row in [HEADER, *ROWS])]),
    "notes-first.xlsx": workbook(notes=[("Read me",)], data=[HEADER, *ROWS]),
    "wrong-size.xlsx": edited(workbook(data=[HEADER, *ROWS]), b'ref="A1:B6"', b'ref="A1:A2"'),
    "crlf.xlsx": edited(workbook(data=[HEADER, *ROWS]), b"two\n", b"two_x000D_\n"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_reads_like_the_clean_file(read, name):
    assert read(name, SPELLINGS[name]) == ROWS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_needs_its_flag(read, encoding):
    content = table([HEADER, *ROWS], "\t", "\r\n").encode(encoding)
    with pytest.raises(InputError, match=r"is not utf-8 text.*--encoding utf-16.*--encoding cp1252"):
        read("unicode.txt", content)
    assert read("unicode.txt", content, encoding=encoding) == ROWS


REFUSED = {
    "title-over-rows.csv": ("My reviews\ngood film,1\nbad film,0\nfine film,1\n", "row 1 looks like a title"),
    "header-below-rows.csv": ("good film,1\nbad film,0\ntext,label\nfine film,1\n", "row 3 looks like the header"),
    "header-or-row.csv": ("Thanks,ham\nsee you,ham\nwin now,spam\n", "row 1 could be a header, a title or an example"),
    "title-or-header.csv": ("Kritiken,Mai\nKritik,Note\ngood film,1\nbad film,0\n", "row 1 could be a header, a title"),
    "headless-pairs.tsv": ("a b\tc d\t0\ne f\tg h\t0\n", r"twice for pairs.* 0 \('a b'\), 1 \('c d'\)"),
    "unnamed-column.csv": ("label,text,\n0,a,x\n1,b,y\n", "row 2: 'text' is followed by a cell .* without a name"),
    "lines-or-rows.tsv": ('text\tlabel\n"open\t0\nswallowed\t1\na disk of 5"\t0\n', "row 2: .*--quoting"),
    "one-mark.tsv": ('text\tlabel\n"well"""\t0\nplain\t1\n', "row 2: .*stray ones, or doubled.*--quoting"),
    "one-comma.tsv": ('text\tlabel\n"well, yes"\t0\nplain\t1\n', "row 2: a spreadsheet may .*--quoting"),
    "short.csv": ('label,text\n0,"a\nb"\n\n1\n', "row 4 has 1 cell, but the header .* names 2"),
    "long.csv": ("text,label\nwell, yes,1\nno,0\n", "row 2 has 3 cells"),
    "very-long.csv": ("text,label\n" + "a," * 30 + "1\n", "row 2 has 31 cells"),
    "spilled.csv": ("text,label,\nno,0,\nwell, yes,1\n", "row 3: 'label' is followed by a cell"),
    "unmatched.csv": ('text,label\na,0\n"b,1\nc,0\n', "row 3 has a quotation mark.*--quoting none"),
    "late-unmatched.csv": ("text,label\n" + "a,0\n" * 2500 + '"b" c,1\n', "row 2502 has a quotation mark"),
    "ragged-strays.tsv": ('text\tlabel\n"a" b\t0\nc\n', "row 3 has 1 cell"),
    "half-quoted.tsv": ('text\tlabel\n"a ""b"""\t0\n5" disk\t1\n', "row 2 is quoted.*row 3 is not.*--quoting"),
    "two-separators.csv": ("a,b;c\n1,2;3\n", "--separator"),
    "twice.csv": ("text,label,Label \na,0,1\n", "2 columns called 'label'"),
    "header-again.csv": (CLEAN + CLEAN, "row 7 repeats the header"),
    "no-label.csv": ("text,label\na,0\n\nb, \n", "row 4: the label .* is empty"),
    "half-a-pair.csv": ("question,sentence,label\na,b,0\n", "--text, twice for pairs"),
    "which-label.csv": ("text,topic,stars\na,b,0\n", "--label. Its columns are 'text', 'topic', 'stars'"),
    "header-only.csv": ("text,label\n", "no rows below its header"),
    "empty.csv": ("", "no rows"),
    "empty.jsonl": ("\n", "no rows"),
    "empty.xlsx": (workbook(data=[]), "no rows"),
    "broken.jsonl": (lines(ROWS[:1]) + '\n{"text": "a",\n', "line 3 is not valid JSON"),
    "lists.jsonl": ('{"text": ["a", "b"], "label": 1}\n', "row 1: 'text' holds"),
    "no-key.jsonl": (lines(ROWS[:1]) + '{"label": 1}\n', "row 2: 'text' is missing"),
    "key-twice.jsonl": ('{"text": "a", "label": 1, "label": 2}\n', "row 1: 'label' occurs twice"),
    "null.jsonl": ('{"text": "a", "label": null}\n', "row 1: the label .* is empty"),
    "nan.jsonl": ('{"text": "a", "label": NaN}\n', "row 1: the label .* is empty"),
    "surrogate.jsonl": ('{"text": "a\\ud83d", "label": 1}\n', "row 1: 'text' has half of a character"),
    "values.json": ('["a", "b"]', "row 1 is not a JSON object"),
    "null.parquet": (parquet(text=["a", "b"], label=[1, None]), "row 2: the label .* is empty"),
    "formula.xlsx": (workbook(data=[HEADER, ("a", "=1+1")]), "row 2: 'label' is a formula without a stored value"),
    "sheets.xlsx": (workbook(train=[HEADER, *ROWS], test=[HEADER, *ROWS]), "'train', 'test'. Choose one with --sheet"),
    "text.xlsx": (CLEAN, "Save it as .xlsx"),
    "text.parquet": (CLEAN, "whole Parquet file"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "whole gzip file"),
    "old.xls": (CLEAN, "Save it as one of .csv"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(read, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_flags_settle_what_is_ambiguous(read):
    assert read("a.csv", REFUSED["unmatched.csv"][0], quoting="none") == [("a", "0"), ('"b', "1"), ("c", "0")]
    assert read("a.tsv", REFUSED["half-quoted.tsv"][0], quoting="csv") == [('a "b"', "0"), ('5" disk', "1")]
    assert read("a.csv", REFUSED["two-separators.csv"][0], separator=";", label="C") == [("1,2", "3")]
    assert read("a.xlsx", workbook(train=[HEADER, *ROWS], test=[HEADER, ROWS[0]]), sheet="Test") == ROWS[:1]
    assert read("a.csv", "question,sentence,label\na,b,0\n", text=("sentence", "QUESTION")) == [("b", "a", "0")]


@pytest.mark.parametrize(
    ("cells", "texts", "warns"),
    [
        (['"open', "plain"], None, False),
        (['"Yes," he said', '"whole"'], None, False),
        (['"open', "swallowed", 'a disk of 5"', 'of 3" too'], None, False),
        (['"whole"', "plain"], None, True),
        (['"well, yes"', "no, never"], None, True),
        (['"well, yes"', "plain", '"no, no"'], ["well, yes", "plain", "no, no"], False),
        (['"a"', '"b"', '"c"'], ["a", "b", "c"], False),
        (['"a ""b"""', "plain"], ['a "b"', "plain"], False),
        (['"a\tb"', "plain"], ["a\tb", "plain"], False),
    ],
)
def test_quotation_marks_in_a_tsv_are_text_unless_a_writer_put_them(read, caplog, cells, texts, warns):
    content = "text\tlabel\tnote\n" + "".join(f"{cell}\t0\t\n" for cell in cells)
    assert read("a.tsv", content) == [(text, "0") for text in texts or cells]
    assert ("--quoting" in caplog.text) == warns


def test_rows_inside_a_csv_cell_get_a_warning(read, caplog):
    assert len(read("a.csv", CLEAN)) == 5 and "--quoting" not in caplog.text
    assert read("a.csv", 'text,label\n"a,0\nb,1\nc 5",0\n') == [("a,0\nb,1\nc 5", "0")]
    assert "row 2: a quoted cell holds lines that look like whole rows" in caplog.text


@pytest.mark.parametrize("text", ["\nMy card?", "\n\nMy card?"])
def test_a_text_that_starts_with_blank_lines_swallowed_no_row(read, caplog, text):
    assert read("a.csv", f'text,label\na,0\n"{text}",1\n') == [("a", "0"), (text, "1")]
    assert "--quoting" not in caplog.text


def test_json_values_keep_their_spelling(read):
    written = ["1", "1.0", "1.50", "1e3", "-0", "true", "12345678901234567890123"]
    content = "".join(f'{{"text": {value}, "label": {value}, "more": [{{}}]}}\n' for value in written)
    assert read("a.jsonl", content) == [(value, value) for value in written]


def test_parquet_numbers_keep_their_digits_beside_a_null(read):
    content = parquet(text=[2**60 + 1, None, None], label=pa.array([1, 0.1, None], pa.float32()))
    assert read("a.parquet", content) == [("1152921504606846977", "1"), ("", "0.1")]


def test_workbook_cells_read_as_they_show(read):
    rows = [(123456789012345, 1.0), (None, 2.5), ("#N/A", True), (datetime(2024, 1, 2), "=1+1")]
    content = edited(workbook(data=[HEADER, *rows]), b"<f>1+1</f><v", b"<f>1+1</f><v>2</v><x")
    assert read("a.xlsx", content) == [("123456789012345", "1"), ("", "2.5"), ("#N/A", "TRUE"), ("2024-01-02", "2")]


def test_a_workbook_keeps_leading_zeros_that_its_format_shows(read):
    book, content = openpyxl.load_workbook(io.BytesIO(workbook(data=[HEADER, ("a", 7)]))), io.BytesIO()
    book.active["B2"].number_format = "000"
    book.save(content)
    assert read("a.xlsx", content.getvalue()) == [("a", "007")]


@pytest.mark.parametrize("header", ["review,label", "Sentence,stars", "id,review,label", "id,text,stars"])
def test_the_only_other_column_is_taken(read, header):
    assert read("a.csv", f"{header}\n{'7,' * header.startswith('id')}good,5\n") == [("good", "5")]


def test_a_column_of_remarks_is_not_taken_for_the_labels(read):
    assert read("a.csv", "text,Remarks,topic\ngood,checked,5\n") == [("good", "5")]


def test_a_stream_needs_no_labels_and_numbers_rows_as_a_spreadsheet(save):
    source = save("a.csv", '\nID,text\n01,"a\nb"\n\n02,\n')
    assert list(stream_texts(source, DataSpec(), keep=["id"])) == [(3, ("a\nb",), ("01",)), (5, ("",), ("02",))]


def test_a_stream_yields_rows_before_it_has_read_the_rest(save):
    rows = stream_texts(save("a.csv", "text\n" + "a\n" * 2 * delimited.CHUNK_ROWS + '"open'), DataSpec())
    assert next(rows) == (2, ("a",), ())
    with pytest.raises(InputError, match="quotation mark"):
        list(rows)


@pytest.mark.parametrize(
    ("content", "fields", "first"),
    [
        ("good film\nbad, too\nwell, no\n", {}, 1),
        ("good film\nbad, too\nwell, no\n", {"text": "body"}, 1),
        ("Review text\nbad, too\nwell, no\n", {}, 2),
        ("Kritik\nbad, too\nwell, no\n", {"text": "kritik"}, 2),
        ("Thanks\nbad, too\nwell, no\n", {"text": 0}, 1),
        ("My reviews\ntext\nwell, no\n", {}, 3),
    ],
)
def test_a_lone_column_loses_no_text(save, content, fields, first):
    expected = [(number, (line,), ()) for number, line in enumerate(content.splitlines(), 1)][first - 1 :]
    assert list(stream_texts(save("a.txt", content), DataSpec(**fields))) == expected


MESSAGES = [(f'"See you" at {hour}, then' if hour % 5 else f"Win {hour} prizes", hour % 3) for hour in range(1, 31)]
LAYOUTS = {
    "label-first.tsv": lambda rows: "".join(f"{label}\t{text}\n" for text, label in rows),
    "ids.tsv": lambda rows: "".join(f"{text}\t{label}\tee{n:x}q\n" for n, (text, label) in enumerate(rows)),
    "counted.csv": lambda rows: table([(n, *row) for n, row in enumerate(rows)]),
    "plain.csv": table,
    "semicolons.csv": lambda rows: table(rows, ";"),
    "quoted.tsv": lambda rows: table(rows, "\t", quoting=csv.QUOTE_ALL),
    "sheet.xlsx": lambda rows: workbook(data=rows),
    "comma-in-title-and-unusual-names.csv": lambda rows: table([("Kritiken", " Mai"), (), ("Kritik", "Urteil"), *rows]),
    "pandas.csv": lambda rows: table([(0, 1), *rows]),
    "unusual-names.csv": lambda rows: table([("Kritik", "Urteil"), *rows]),
    "title-and-unusual-names.csv": lambda rows: table([("Kritiken im Mai",), ("Kritik", "Urteil"), *rows]),
}


@pytest.mark.parametrize("names", [("0", "1", "2"), ("ham", "spam", "other mail")])
@pytest.mark.parametrize("name", LAYOUTS)
def test_columns_are_found_without_their_names(read, save, name, names):
    rows = [(text, names[label]) for text, label in MESSAGES]
    assert read(name, LAYOUTS[name](rows)) == rows
    if "names" not in name and name != "pandas.csv":  # as an export asks for them
        assert read(name, LAYOUTS[name](rows), text="body", label="queue") == rows
        texts = stream_texts(save(name, LAYOUTS[name](rows)), DataSpec(text="body"))
        assert [text for _, (text,), _ in texts] == [text for text, _ in rows]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("label-first.tsv", {"label": 0}),
        ("label-first.tsv", {"label": 0, "text": 1}),
        ("plain.csv", {"label": 1}),
        ("plain.csv", {"label": 0}),
        ("counted.csv", {"label": 2, "text": 1}),
    ],
)
def test_a_label_by_number_or_by_its_first_cell_loses_no_row(read, name, fields):
    rows = [(text, str(label)) for text, label in MESSAGES[2:]]
    assert rows[0][1] == "0" and read(name, LAYOUTS[name](rows), **fields) == rows


@pytest.mark.parametrize("fields", [{"text": 1, "label": 2}, {"label": 2}, {"text": 0, "label": 0}])
def test_columns_counted_from_one_are_refused(read, fields):
    with pytest.raises(InputError, match="go by number: 0"):
        read("a.tsv", LAYOUTS["ids.tsv"](MESSAGES), **fields)


@pytest.mark.parametrize(
    ("header", "fields"),
    [
        (("message", "spam"), {}),
        (("Nachricht", "spam"), {"text": "nachricht", "label": "spam"}),
        (("What did they write?", "Kind"), {"label": "kind"}),
        (("Nachricht", "Art"), {"text": 0, "label": 1}),
    ],
)
def test_a_header_that_resembles_a_row_is_no_example(read, header, fields):
    rows = [(text, "spam" if label else "ham") for text, label in MESSAGES]
    assert read("a.csv", table([header, *rows]), **fields) == rows


def test_texts_that_spill_into_unnamed_columns_are_whole(read):
    rows = [(text.replace("Win", "£"), "spam" if label else "ham") for text, label in MESSAGES]
    content = table([("v1", "v2", "", "", ""), *((label, text, "", "", "") for text, label in rows)], end="\r\n")
    content = (content + 'spam,"Call, now", Box 5,," 16"""\r\n').encode("latin-1")
    with pytest.raises(InputError, match="--encoding latin-1"):
        read("spam.csv", content)
    assert read("spam.csv", content, encoding="latin-1") == [*rows, ('Call, now, Box 5,, 16"', "spam")]


def test_a_hub_data_set_gives_its_class_names(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"]))
    for split, labels in {"train": [1, 0], "test": [0, -1]}.items():
        part = datasets.Dataset.from_dict({"text": ["NA", "b"], "label": labels}, features)
        part.to_parquet(tmp_path / "reviews" / f"{split}.parquet")
    source = f"hub:{tmp_path / 'reviews'}"
    rows = read_labelled(source, DataSpec())
    assert (rows.name, rows.texts, rows.labels) == ("hub:reviews", [("NA",), ("b",)], ["good", "bad"])
    with pytest.raises(InputError, match=r"row 2: the label .* is empty"):
        read_labelled(f"{source}:default:test", DataSpec())
    with pytest.raises(InputError, match=r"Can't get .*Unknown split"):
        read_labelled(f"{source}:dev", DataSpec())


@pytest.mark.parametrize("length", [MAX_CHARACTERS + 1, 3 * MAX_CHARACTERS])
def test_a_text_past_the_limit_is_refused(read, length):
    assert read("a.csv", f"text,label\n{'a' * MAX_CHARACTERS},0\n") == [("a" * MAX_CHARACTERS, "0")]
    with pytest.raises(InputError, match=r"row 2.*limit of 1,000,000"):
        read("a.csv", f"text,label\n{'a' * length},0\n")


@pytest.mark.parametrize("name", ["clean.csv", "clean.jsonl", "array.json", "clean.parquet", "clean.xlsx"])
def test_rows_past_the_limit_are_refused(read, monkeypatch, name):
    monkeypatch.setattr(labelled, "MAX_ROWS", len(ROWS))
    assert read(name, SPELLINGS[name]) == ROWS
    monkeypatch.setattr(labelled, "MAX_ROWS", len(ROWS) - 1)
    with pytest.raises(InputError, match="limit of 4 rows"):
        read(name, SPELLINGS[name])


def test_too_many_rows_are_refused_before_any_is_parsed(read, monkeypatch):
    monkeypatch.setattr(labelled, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="limit of 2 rows"):
        read("a.csv", "text,label\nshort\na,0\nb,1\n")


def test_the_readers_import_no_heavy_library():
    code = "import sys, harness.cli.data, harness.tasks.summary; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "pyarrow", "openpyxl", "datasets", "torch"} & set(loaded)


@pytest.mark.glue
@pytest.mark.parametrize(("name", "column"), [("MRPC/dev.tsv", "#1 String"), ("QNLI/dev.tsv", "sentence")])
def test_glue_keeps_every_row_and_quotation_mark(glue_dir, name, column):
    text = (glue_dir / name).read_text("utf-8-sig")
    header, *rows = (line.split("\t") for line in text.rstrip("\n").split("\n"))
    texts = [text for _, (text,), _ in stream_texts(str(glue_dir / name), DataSpec(text=column))]
    assert texts == [row[header.index(column)] for row in rows]


def rows_of(*marks):
    pieces = st.sampled_from(["a", "NA", "1.0", "é", " ", '"', ",", ";", "\\", "#", "\u2028", "\ufeff", *marks])
    labels = st.sampled_from(["NA", "None", "null", "nan", "01", "1", "1.0", "TRUE", "a,b"])
    return st.lists(st.tuples(st.lists(pieces, max_size=6).map("".join), labels), min_size=1, max_size=6)


@given(
    rows=rows_of("\n", "\t", "\0"),
    separator=st.sampled_from(",;|\t"),
    end=st.sampled_from(["\n", "\r\n"]),
    mark=st.sampled_from(["", "\ufeff"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_writes_reads_back(read, rows, separator, end, mark, quoting):
    assert read("a.csv", mark + table([HEADER, *rows], separator, quoting=quoting).replace("\n", end)) == rows


@given(rows=rows_of())
def test_an_unquoted_tsv_loses_no_row(read, rows):
    content = "".join("\t".join(row) + "\n" for row in [HEADER, *rows])
    assert read("a.tsv", content, quoting="none") == rows
    try:
        found = read("a.tsv", content)
    except InputError as error:
        assert "--quoting" in str(error)
    else:
        # A file that a spreadsheet could have written is read as one.
        assert found == rows or found == [tuple(row) for row in csv.reader(io.StringIO(content), delimiter="\t")][1:]
        assert [label for _, label in found] == [label for _, label in rows]


def test_a_tsv_full_of_quotation_marks_is_read_as_written_or_refused(save):
    draw, refused = random.Random(0), 0
    for _ in range(250):
        quoting = draw.choice([None, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        pieces = ["a", "b c", '"', '"', ",", *([] if quoting is None else ["\n", "\t"])]
        rows = [(draw.choice("01"), "".join(draw.choices(pieces, k=draw.randint(0, 5)))) for _ in range(4)]
        rows.insert(0, ("label", "text"))
        content = (
            "".join("\t".join(row) + "\n" for row in rows) if quoting is None else table(rows, "\t", quoting=quoting)
        )
        try:
            found = [
                (label, text) for _, (text,), (label,) in stream_texts(save("a.tsv", content), DataSpec(), ["label"])
            ]
        except InputError as error:
            assert "--quoting" in str(error) and quoting != csv.QUOTE_ALL
            refused += 1
        else:
            # Bytes that a writer would leave for other texts are read as those.
            assert found == rows[1:] or (len(found) == 4 and table([rows[0], *found], "\t") == content)
    assert refused < 25


@given(rows=rows_of("\n", "\r", "\t", "\0", "😀"), escaped=st.booleans())
def test_json_lines_and_parquet_read_back(read, rows, escaped):
    assert read("a.jsonl", lines(rows, ensure_ascii=escaped)) == rows
    assert read("a.parquet", parquet(text=[text for text, _ in rows], label=[label for _, label in rows])) == rows


@given(rows=rows_of("\n", "\t"))
def test_a_workbook_reads_back(read, rows):
    assert read("a.xlsx", workbook(data=[HEADER, *rows])) == rows


@given(
    name=st.sampled_from(["a.csv", "a.tsv", "a.jsonl"]),
    start=st.sampled_from(["", "text,label\n", "text\tlabel\n", '{"text": "a", "label": 1}\n']),
    rest=st.text('a1,;\t\n\r"{}[]: \0\ufeff', max_size=30),
)
def test_any_text_gives_labelled_rows_or_a_message_with_the_file(read, name, start, rest):
    try:
        rows = read(name, start + rest)
    except InputError as error:
        assert name in str(error)
    else:
        assert rows and all(label.strip() for _, label in rows)


def test_a_file_without_an_extension_is_separated_text(tmp_path):
    lines = (f"{'spam' if row % 3 == 0 else 'ham'}\tsee you at the station at {row} then\n" for row in range(30))
    (file := tmp_path / "SMSSpamCollection").write_text("".join(lines))
    assert harness.describe_data(file).labels == {"ham": 20, "spam": 10}
