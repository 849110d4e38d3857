import csv
import gzip
import random
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from edgefuse.data import DataError, read_table, stream_table, write_table
from edgefuse.formats import files
from edgefuse.formats.tables import row_index_columns
from edgefuse.formats.tables.contents import Contents, contents_of, read_quantities
from edgefuse.formats.tables.dates import read_days

CLEAN = "id,text,y\n007,好电影,1.125\nNA,a film,\n3,dull,-0.5\n"


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return saved


def assert_is_clean(table):
    assert (table["id"], table["text"]) == (["007", "NA", "3"], ["好电影", "a film", "dull"])
    np.testing.assert_equal(table.numbers("y"), [1.125, np.nan, -0.5])


@pytest.mark.parametrize("names", [(), ("id", "y")])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "\ufeffsep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("text", " TEXT "),
        "Films, reviews, scores\n\n" + CLEAN.replace(",", " | "),
        "Films,,\n,,\n" + CLEAN.replace("\n3", "\n,,\n \nid,text,y\n3"),
        "# " + CLEAN.replace(",\n", "\n"),
        CLEAN.replace(",\n", ",n/a\n").replace("\n", ",,\n"),
        'id text y\n007 好电影 1.125\nNA "a film" NA\n  3  dull  -0.5\n',
    ],
)
def test_tables_as_people_save_them(saved, text, names):
    table = read_table(saved(text), names)
    assert_is_clean(table)
    assert len(table.names) == 3


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("35\t0\t1\tTheory\n40\t1\t0\tLearning\n", ["1", "2", "3", "4"]),
        ("?,0,1\n2,0,1\n3,1,1\n", ["1", "2", "3"]),
        ("pos\ta good film\npos\tfine\n", ["1", "2"]),
        ("a,0.5,\nb,1.5,x\nc,2.5,y\n", ["1", "2", "3"]),
        ("node,0,1,2,3\na,1,0,0,1\nb,0,1,1,0\n", ["node", "0", "1", "2", "3"]),
        (",y,y\n0,1,2\n1,3,4\n", ["", "y", "y (2)"]),
        ("text\nfine, really\ndull\n", ["text"]),
    ],
)
def test_the_header_is_told_from_the_rows(saved, text, names):
    table = read_table(saved(text))
    assert (table.names, len(table) + table.has_header) == (names, text.count("\n"))
    assert table["-1"] == table[names[-1]]


@pytest.mark.cases(200, sample=10)
def test_any_cells_come_back_with_their_lines(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(files, "BLOCK", rng.choice([16, 300]))
    letters = rng.choice(["ab1 北", 'ab1 北,;"\n\x85#', 'a,\t"'])
    rows = [[str(i), *("".join(rng.choices(letters, k=rng.randrange(5))).strip() for _ in "ab")] for i in range(200)]
    with open(tmp_path / "t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=rng.choice(",;\t")).writerows([["id", "a", "b"], *rows])
    chunks = list(stream_table(tmp_path / "t.csv", ["a"], rows=7))
    assert max(map(len, chunks)) <= 7
    assert [list(row) for chunk in chunks for row in zip(*chunk.cells.values(), strict=True)] == rows
    starts = np.cumsum([2] + [1 + "".join(row).count("\n") for row in rows[:-1]])
    assert np.concatenate([chunk.lines for chunk in chunks]).tolist() == starts.tolist()


def test_chunks_and_columns_agree_on_the_decimal_mark(saved):
    chunks = stream_table(saved("a;y\nx;0,5\nx;1,125\nx;1.125\n"), rows=1)
    assert [next(chunks).numbers("y")[0] for _ in range(2)] == [0.5, 1.125]
    with pytest.raises(DataError, match="line 4: expected a number such as 1234,5"):
        next(chunks).numbers("y")
    assert read_table(saved("a;b\n1,125;0,5\n")).matrix(["a", "b"]).tolist() == [[1.125, 0.5]]
    with pytest.raises(DataError, match="could mean thousands"):
        read_table(saved("a;b\n1.125;0,5\n")).numbers("a")


@pytest.mark.parametrize("cells", ["1,234.5|2,000|0.125", "1.234,5|2.000|0,125", "1\xa0234,5|2\xa0000|0,125"])
def test_separators_that_can_only_mean_thousands(saved, cells):
    table = read_table(saved("a;y\n" + "".join(f"x;{cell}\n" for cell in cells.split("|"))))
    assert table.numbers("y").tolist() == [1234.5, 2000, 0.125]


@pytest.mark.parametrize(
    "cells",
    [
        "$1,234.50|-$2.00|$-3|($4.00)|5",
        "1.234,50\xa0€|(2,00) €|-3 €|(4,00 €)|5€",
        "USD 1234.5|USD -2|-3 USD|USD (4)|USD 5",
        "USD1,234.50|-USD2|(3USD)|(USD4)|5USD",
        "R$ 1.234,50|-R$2|R$ -3|(R$ 4,00)|R$5",
        *(f"{sign}1234.5|-{sign}2|{sign}(3)|({sign}4)|5 {sign}" for sign in ("US$", "C$", "A$")),
    ],
)
def test_amounts_in_one_currency_are_numbers(saved, cells):
    table = read_table(saved("a;y\n" + "".join(f"x;{cell}\n" for cell in cells.split("|")) + "x;\n"))
    assert contents_of(table, "y") is Contents.NUMBERS
    np.testing.assert_equal(table.numbers("y"), [1234.5, -2, -3, -4, 5, np.nan])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("$1", "€2", "got '€2'"),
        ("$1", "C$2", r"got 'C\$2'"),
        ("A$1", "$2", r"got '\$2'"),
        ("2 €", "(-3 €)", r"got '\(-3 €\)'"),
        ("2 €", "1.234 €", "thousands or decimals"),
        ("1.50", "2.50-", "got '2.50-'"),
    ],
)
def test_doubtful_amounts_are_refused_in_any_chunk(saved, first, second, message):
    file = saved(f"a,y\nx,{first}\nx,{second}\n")
    assert contents_of(read_table(file), "y") is Contents.NUMBERS
    with pytest.raises(DataError, match=f"line 3: .*{message}"):
        [chunk.numbers("y") for chunk in stream_table(file, rows=1)]


@pytest.mark.parametrize("cells", ["INR001|INR002|INR003", "CAD1|CAD2|CHF1", "CAD1|TP53|BRCA2", "USDA5|USDA6|USDA7"])
def test_names_that_begin_like_a_currency_are_text(saved, cells):
    table = read_table(saved("a;y\n" + "".join(f"1;{cell}\n" for cell in cells.split("|"))), ["y"])
    assert contents_of(table, "y") is Contents.TEXT


def test_quotes_in_tab_separated_text(saved):
    texts = ['"Jaws" again', '"never closed', 'a 12" record', '"two\nlines"', '"so ""quoted"""']
    table = read_table(saved("y\ttext\n" + "".join(f"1\t{text}\n" for text in texts)), ["text"])
    assert table["text"] == [*texts[:3], "two\nlines", 'so "quoted"']


def test_chunks_stay_small_when_most_lines_are_inside_cells(saved, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 256)
    sizes = list(map(len, stream_table(saved("y,text\n" + ('1,"' + "a\n" * 50 + '"\n') * 100), ["text"])))
    assert (sum(sizes), max(sizes)) == (100, 3)


def test_names_match_loosely_and_labels_whatever_their_accents(saved):
    assert read_table(saved("Log S,y\ne\u0301,1\n\xe9,2\n"), ["log_s"])["logS"] == ["\xe9"] * 2


@pytest.mark.parametrize("cell", ["1_000", "inf", "1e999", "1e39", "1 234", "0x10", "5%", "1.2.3", "1$2"])
def test_what_is_no_number(saved, cell):
    with pytest.raises(DataError, match=r"line 3: .*column 'y'"):
        read_table(saved(f"id,y\na,1\nb,{cell}\n"), ["y"]).matrix(["y"])


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("\n,,\n", "t.csv", "the file is empty"),
        ('y\tb\n1\t"a\n2\tb"\n', "t.tsv", "line 2: a quotation mark joins the rows down to line 3"),
        ("y," * 100_001, "t.csv", "line 1: there are 100,001 columns"),
        ('"\n\u3000\t', "t.csv", "the file is empty"),
        ("id,y\n", "t.csv", "line 1: there are no rows"),
        ("1,2\n3,4\n", "t.csv", "no column 'y': the table has no header"),
        ("id,y\n1,2\né,3\n".encode("latin1"), "t.csv", "line 3: the text is not UTF-8"),
        ("id,y\n1,2\n\0\0", "t.csv", "line 3: this is not text"),
        (CLEAN.encode("utf-16")[:-1], "t.csv", "cut short"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "t.csv.gz", "cut short"),
        (
            gzip.compress(b"y\n" + b"1" * 2**25, 1, mtime=0),
            "t.csv.gz",
            "line 2: the line has over 16,777,216 characters",
        ),
        (CLEAN, "t.xlsx", "not an Excel workbook"),
        (CLEAN, "t.parquet", "not a Parquet file"),
        (CLEAN, "t.xls", "save the sheet as .xlsx"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_bad_files(saved, text, name, message):
    with pytest.raises(DataError, match=message):
        read_table(saved(text, name), ["y"])


def test_a_workbook_with_notes_a_title_and_padded_ids(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Films"], [], ["ID", "Text", "Y"], [7, "好电影", 1.125], ["NA", "a film"], [], [3.0, "dull", -0.5]):
        sheet.append([None, *row])
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert_is_clean(table := read_table(tmp_path / "t.xlsx", ["y"]))
    assert table.names == ["ID", "Text", "Y"]
    assert str(table.error(2, "why")).endswith("t.xlsx, row 7: why")


def test_a_missing_extra_is_named(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'edgefuse\[tables\]'"):
        read_table(saved("", "t.xlsx"))


@pytest.mark.parametrize("name", ["o.csv", "o.tsv.gz", "o.parquet", "o.xlsx"])
def test_written_tables_keep_the_input(saved, tmp_path, name):
    with write_table(tmp_path / name) as out:
        for chunk in stream_table(saved(CLEAN), rows=2):
            out.write({"y": chunk.numbers("y").astype(np.float32) / 10, "why": ['a "b",\n\x07'] * len(chunk)}, chunk)
    assert_is_clean(table := read_table(tmp_path / name))
    assert (table["y (2)"], table["why"][0]) == (["0.1125", "", "-0.05"], 'a "b",\n\x07')


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.DataFrame({"id": [2**60 + 1, 2], "x": np.array([0.1, np.nan], np.float32), "on": [True, False]})
    frame.to_parquet(tmp_path / "in.parquet")
    with write_table(tmp_path / "out.parquet") as out:
        out.write({}, read_table(tmp_path / "in.parquet"))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame)


@pytest.mark.parametrize(
    ("index", "columns"), [([5, 2, 9], [["1", "2", "3"]]), (list("abc"), [list("123"), list("abc")])]
)
def test_parquets_unnamed_index_stays_if_it_is_text(tmp_path, index, columns):
    pd.DataFrame({"x": [1, 2, 3]}, index).to_parquet(tmp_path / "t.parquet")
    assert list(read_table(tmp_path / "t.parquet").cells.values()) == columns


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    formulas, others = ["=1+1", "@SUM(A1)", " +A1", "-2+3", "\t=1"], ["-0.5", "-1,5", "+1", "-", "C=O", "007", "#N/A"]
    for name in ("o.csv", "o.xlsx"):
        with write_table(tmp_path / name) as out:
            out.write({"=name": formulas + others})
    with open(tmp_path / "o.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == [f"'{cell}" for cell in ["=name", *formulas]] + others
    cells = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A"]
    assert [str(cell.value) for cell in cells] == ["=name", *formulas, *others]
    assert [cell.value for cell in cells if cell.data_type != "s"] == [-0.5]


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.xlsx"])
def test_a_failed_write_leaves_the_old_file(saved, tmp_path, name):
    with pytest.raises(ValueError, match="as before"), write_table(saved("old", name)) as out:
        out.write({"a": ["1"]})
        out.write({"b": ["1"]})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["o.csv", "o.tsv.gz", "o.parquet", "o.xlsx"])
def test_our_own_output_reads_back_as_it_was_written(tmp_path, name):
    ids = ["@ann", "'@ann", "''@ann", "-x7", "+ve", "=1", "'-1", "-1", "'tis", "'", "007", "7.0", "0.00001", "#a", "NA"]
    with write_table(tmp_path / name) as out:
        out.write({"@id": ids, "y": np.arange(len(ids))})
    assert read_table(tmp_path / name, ["@id"])["@id"] == ids


@pytest.mark.parametrize("name", ["o.json", "o.xls", "o.parquet.gz", "o.cvs", "o.sdf", "o.csv.zip"])
def test_an_unknown_suffix_is_refused_at_once(tmp_path, name):
    with pytest.raises(DataError, match="unknown suffix"), write_table(tmp_path / name):
        pytest.fail("the block ran")


@pytest.mark.parametrize("last", ["2,b,c", "2"], ids=["regular", "short row"])
def test_a_long_cell_needs_no_change_to_the_csv_modules_limit(saved, last):
    limit, text = csv.field_size_limit(), 'a "b",\n' * 20_000 + "c"
    table = read_table(saved('id,text,y\n1,"{}",0\n{}\n'.format(text.replace('"', '""'), last)), ["text"])
    assert (table["text"][0], table.lines.tolist(), csv.field_size_limit()) == (text, [2, 20_003], limit)


@pytest.mark.parametrize(("row", "fault"), [('2,"a', "never closed"), ('2,"Jaws" again', "has text after it")])
def test_wrong_quotes_are_refused(saved, row, fault):
    with pytest.raises(DataError, match=f"line 3: .*{fault}"):
        read_table(saved(f"id,y\n1,a\n{row}\n3,b\n"), ["y"])


@pytest.mark.parametrize(
    ("text", "index"),
    [
        (",id,x\n7,0,1\n2,1,1\n7,2,0\n", [""]),
        (",Unnamed: 0,index,x\n0,0,5,1\n1,1,3,2\n", ["", "Unnamed: 0", "index"]),
        ('"","X","x"\n"1",1,0.5\n"2",2,0.1\n', ["", "X"]),
        ('"id" "x"\n"1" "a" 0.5\n"2" "b" 0.1\n', [""]),
        (",X,index,x\nann,4,1,1\nbob,9,1,2\n", []),
    ],
)
def test_the_row_numbers_of_pandas_and_r_are_recognised(saved, text, index):
    assert row_index_columns(read_table(saved(text), ["x"])) == index


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ("><f>1+1</f><v>2</v>", "2"),
        (' t="str"><f>""</f><v></v>', ""),
        ("><f>1+1</f>", None),
        ("><f>1</f><v>0</v>", None),
    ],
)
def test_a_formula_gives_its_value_or_is_refused(tmp_path, stored, read):
    book = openpyxl.Workbook()
    for row in (["id", "y"], ["a", 1], ["b", 99]):
        book.active.append(row)
    book.save(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as changed:
        for name in plain.namelist():
            changed.writestr(name, plain.read(name).replace(b' t="n"><v>99</v>', stored.encode()))
    if read is None:
        with pytest.raises(DataError, match="row 3: the formula in cell B3 was never computed"):
            read_table(tmp_path / "t.xlsx", ["y"])
    else:
        assert read_table(tmp_path / "t.xlsx", ["y"])["y"] == ["1", read]


def test_further_gaps_among_numbers(saved):
    table = read_table(saved("a,b\n1,-999.0\nUnknown,inf\n-999,2\n"), ["a"])
    values = [table.numbers(name, ["unknown", "-999", "inf"]) for name in "ab"]
    np.testing.assert_equal(values, [[1, np.nan, np.nan], [np.nan, np.nan, 2]])


@pytest.mark.parametrize(("last", "is_kept"), [("Total,,3.5", False), ("```", False), ("Total,oil,7", True)])
def test_a_total_below_the_table_is_skipped(saved, last, is_kept):
    assert read_table(saved(f"id,kind,y\nBP,oil,1\nEON,gas,2.5\n{last}\n"), ["y"])["id"] == [
        "BP",
        "EON",
        *["Total"] * is_kept,
    ]


def test_a_total_is_skipped_in_a_stream_of_any_columns(saved):
    rows = "".join(f"{'Total' if n % 2 else n},{n % 7}\n" for n in range(300_000))  # so that some chunk ends in one
    file = saved(f"id,y\n{rows}Total,{sum(n % 7 for n in range(300_000))}\n")
    assert sum(map(len, stream_table(file, ["id"], only=True))) == 300_000


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.txt", ["name", "Ann Lee", "Bob Roy"]),
        ("a.csv", ["Full name", "Ann Lee", "Bob Roy"]),
        ("a.txt", ["Full name", "Ann Lee", "Cy van Young"]),
    ],
)
def test_one_column_of_names_is_not_split_at_spaces(tmp_path, name, lines):
    (tmp_path / name).write_text("\n".join(lines))
    assert read_table(tmp_path / name).cells == {lines[0]: lines[1:]}


@pytest.mark.parametrize(("top", "units", "end"), [("```csv\n", "", "```\n"), ("", ",-,\n", "")])
def test_a_short_table_keeps_its_header_beside_a_fence_or_a_row_of_units(top, units, end, tmp_path):
    (tmp_path / "short.csv").write_text(f"{top}id,mass,note\n{units}a,1.5,x\nb,2.5,y\nc,3.5,z\nd,4.5,w\n{end}")
    table = read_table(tmp_path / "short.csv")
    assert table.names == ["id", "mass", "note"] and table["mass"][-4:] == ["1.5", "2.5", "3.5", "4.5"]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize("wanted", [["id", "a"], ["id", "f"], ["f"]])
def test_a_header_of_several_rows_is_named_as_the_cause(tmp_path, name, wanted):
    frame = pd.DataFrame({("f", "a"): np.arange(20) / 7, ("g", "b"): np.arange(20)}).rename_axis("id")
    (frame.to_csv if name == "t.csv" else frame.to_excel)(tmp_path / name)
    with pytest.raises(DataError, match="if the header has several rows, join them into one"):
        read_quantities(read_table(tmp_path / name, wanted), wanted[-1])


@pytest.mark.parametrize("layout", ["2024-01-13 {}", "13/01/2024 {}", "Sat Jan 13 2024 {}", "Sat Jan 13 {} 2024"])
def test_a_time_may_end_in_an_offset(saved, layout):
    times = ["14:00 GMT+2", "14:00:00 UTC+02:00", "07:00 utc -5", "17:30UTC+5:30", "09:00 UTC−03:00", "12:00 PM UTC"]
    times += ["2:00 PM +02:00", "1:00:00 pm GMT+1", "13:00:00 GMT+0100 (Central European Standard Time)"]
    table = read_table(saved("id,time\n" + "".join(f"x,{layout.format(time)}\n" for time in times)), ["time"])
    assert contents_of(table, "time") is Contents.DATES
    assert read_days(table, "time")[0].tolist() == [np.datetime64("2024-01-13").astype(int) + 0.5] * len(times)


@pytest.mark.parametrize("zone", ["GMT+99", "GMT+5.5", "Etc/GMT+2", "EST+2", "+01:00 GMT+2"])
def test_a_doubtful_offset_is_refused(saved, zone):
    with pytest.raises(DataError, match="line 2: expected a date"):
        read_days(read_table(saved(f"id,time\nx,2024-01-13 14:00 {zone}\n"), ["time"]), "time")


@pytest.mark.parametrize("name", ["t.xlsx", "t.xlsm", "t.parquet", "T.PQ"])
def test_a_file_without_lines_is_blamed_by_its_rows(name):
    assert str(DataError(name, 3, "why")) == f"{name}, row 3: why"
