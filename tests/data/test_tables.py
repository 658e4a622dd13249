import gzip
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_dataset
from dbnrun.errors import DataError

CLEAN = "width,height,label\n1.5,2,007\n-3,4.25,NA\n5,6e2,é\n7,8,=1+1\n"
X, LABELS = [[1.5, 2], [-3, 4.25], [5, 600], [7, 8]], ["007", "NA", "é", "=1+1"]


def read_table(text, **options):
    Path("t.csv").write_text(text, "utf-8", newline="")
    return read_dataset(Path("t.csv"), ReadOptions(**options))


def get_cells(data, feature):
    """A column's values, with categories as lower-case text and missing ones as None."""
    words = data.categories.get(feature)
    return [
        None if v != v else words[v].lower() if words else v for v in data.x[:, feature].tolist()
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("4.25", '"4,25"'),
        CLEAN.replace("label", "LABEL"),
        CLEAN.replace("-3", "−3"),
        CLEAN.replace("é", "e\u0301"),
        "Measurements, spring\n\n" + CLEAN,
        "Measurements,,\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "".join(f",{line.replace(',', ',,', 1)},\n" for line in CLEAN.splitlines()),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace("width,height", "400,410"),
        CLEAN.partition("\n")[2],
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace(",", "   ").replace("\n", " \n  "),
        CLEAN + CLEAN.partition("\n")[0] + "\nTotal,,\n",
        CLEAN + "\nSource: our own survey\n",
        CLEAN.replace("1.5", "$1.50").replace("6e2", "60000%"),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(text):
    data = read_table(text)
    assert (data.x.tolist(), data.labels.tolist()) == (X, LABELS)


def test_gzip():
    Path("t.CSV.gz").write_bytes(complete := gzip.compress(CLEAN.encode()))
    assert read_dataset(Path("t.CSV.gz"), ReadOptions()).x.tolist() == X
    Path("t.CSV.gz").write_bytes(complete[:-12])
    with pytest.raises(DataError, match=r"t\.CSV\.gz: truncated"):
        read_dataset(Path("t.CSV.gz"), ReadOptions())


@pytest.mark.parametrize(
    ("text", "column", "labels"),
    [
        ("x,y,colour\n1,2,red\n3,4,blue\n", None, ["red", "blue"]),
        ("a,b,y\n1,2,0\n3,4,1\n", None, ["0", "1"]),
        ("0.5,2.5,1\n3.5,4.5,0\n", None, ["1", "0"]),
        ("5,2,1\n3,4,0\n", None, None),
        ("5,2,1\n3,4,0\n", 0, ["5", "3"]),
        ("5,2,1,\n3,4,0,\n", -1, ["1", "0"]),
        ("a,Kind\n1,2\n3,4\n", "kind", ["2", "4"]),
        ("age,a,price\n" + "".join(f"{n},0.5,1.5\n" for n in range(30)), None, None),
        ("400,410,420,variety\n" + "3,1,2,k\n" * 9, None, ["k"] * 9),
        ("a,label\n" + "1,\n" * 500 + "2,k\n", None, [""] * 500 + ["k"]),
    ],
    ids=range(10),
)
def test_the_label_column_is_chosen_only_where_unambiguous(text, column, labels):
    actual = read_table(text, label_columns=None if column is None else [column]).labels
    assert labels == (None if actual is None else actual.tolist())


def test_later_files_are_matched_by_name_or_by_position():
    reference = read_table(CLEAN).schema
    assert read_table("note,HEIGHT,width\nhi,2,1\n", reference_schema=reference).x.tolist() == [
        [1, 2]
    ]
    assert read_table("1,2\n", reference_schema=reference).x.tolist() == [[1, 2]]
    assert read_table("1,2,007\n", reference_schema=reference).labels.tolist() == ["007"]
    with pytest.raises(DataError, match=r"lacks 1 of .* 2 features: height"):
        read_table("width,depth\n1,2\n", reference_schema=reference)
    with pytest.raises(DataError, match=r"t\.csv: cannot infer which of its 5 columns"):
        read_table("1,2,3,4,5\n", reference_schema=reference)


def test_ignored_columns_stay_ignored_without_a_header():
    reference = read_table("k,1,2,9\n", column_kinds={3: "ignore"}).schema
    for text in ("k,1,2,9\n", "k,1,2\n", "1,2\n"):
        assert read_table(text, reference_schema=reference).x.tolist() == [[1, 2]]
    with pytest.raises(DataError, match="cannot infer which"):
        read_table("1,2,9\n", reference_schema=reference)


def test_a_first_row_of_data_is_never_dropped():
    reference = read_table("5,5,5,k\n").schema
    assert len(read_table("0,1,2\n3,1,2\n1,1,2\n", reference_schema=reference)) == 3
    assert get_cells(read_table("NA,,2\n3,1,2\n1,1,2\n", reference_schema=reference), 0) == [
        None,
        3,
        1,
    ]


def test_a_leftover_column_is_not_taken_for_the_labels():
    assert (
        read_table("width,height,fold\n1,2,0\n", reference_schema=read_table(CLEAN).schema).labels
        is None
    )
    assert read_table("a,n\n0.5,1\n", label_columns=[]).x.tolist() == [[0.5, 1]]
    with pytest.raises(DataError, match=r"candidates: sex, survived.*data\.label_column=-1"):
        read_table("sex,a,b,survived\nm,0.5,1.5,0\nf,2.5,1.5,1\n", needs_labels=True)


def test_values_that_outgrow_a_byte_late_in_the_file_stay_exact():
    data = read_table("a,label\n" + "1,k\n" * 2000 + "256,k\n-1,k\n1700000000.5,k\n")
    assert data.x[-4:, 0].tolist() == [1, 256, -1, 1700000000.5]
    assert read_table("a,label\n1,k\n255,k\n").x.dtype == np.uint8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2", "line 6: has 2 cell.s., but the table has 3 columns"),
        ("1,2,3,k", "line 6: has 4 cell"),
        ("1,two,k", "line 6, column 'height': 'two' is not a number"),
        ("1,1e99,k", "line 6, feature 'height': 1e.99 is not a number between"),
        ('1,2,"k', "line 6: invalid quoting"),
        ('"1,5",2,k', "line 6, column 'width': '1,5' has a decimal comma, and other cells a point"),
    ],
)
def test_a_bad_row_is_named(line, message):
    with pytest.raises(DataError, match=rf"t\.csv.*{message}"):
        read_table(f"{CLEAN}{line}\n" + "1,2,k\n" * 9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "contains no data"),
        ("a,b\n", "no data rows"),
        ("a,label\noops,k\n" + "1,k\n" * 9, "line 2, column 'a': 'oops'"),
        ("a,b,label\n5\n" + "1,2,k\n" * 9, "line 2: has 1 cell"),
        ('a,label\n"1,234",k\n5,k\n', "line 2, .* thousands separator"),
        ("name,label\n" + "".join(f"n{n},k\n" for n in range(9)), "no feature.*name .names or"),
        ("1,oops,3,k\n4,5,6,k\n7,8,9,k\n1,2,3,k\n", "line 1, column 1 .from 0.: 'oops'"),
    ],
)
def test_an_unusable_table_says_why(text, message):
    with pytest.raises(DataError, match=message):
        read_table(text)


@pytest.mark.filterwarnings("ignore")
def test_integers_are_read_as_written_whatever_the_warning_filter():
    assert read_table("a,b,label\n52000,-3,k\n7,1,j\n").x.tolist() == [[52000, -3], [7, 1]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_excels_encodings(encoding):
    Path("t.txt").write_bytes(CLEAN.replace("width", "Länge").encode(encoding))
    data = read_dataset(Path("t.txt"), ReadOptions())
    assert (data.x.tolist(), data.labels.tolist(), data.schema.columns[0]) == (X, LABELS, "Länge")


@pytest.mark.parametrize(
    ("text", "columns", "labels"),
    [
        ('"a" "label"\n"1" 0.5 2\n"2" 1.5 0\n', ("a",), ["2", "0"]),
        ("a,b\ntall,0.5,1.5\ntall,2.5,3.5\n", ("a", "b"), ["tall"] * 2),
        ("a,b\n0.5,1.5,tall\n2.5,3.5,flat\n", ("a", "b"), ["tall", "flat"]),
        ("# label a b\n0 1 2\n1 5 3\n", ("a", "b"), ["0", "1"]),
    ],
)
def test_a_short_header_keeps_names_on_their_own_columns(text, columns, labels):
    data = read_table(text)
    assert (data.schema.columns, data.labels.tolist()) == (columns, labels)


@pytest.mark.parametrize(
    "numbers",
    [
        range(1, 61),
        range(6000, 0, -100),
        [*range(25), *range(35)],
        np.random.default_rng(0).permutation(90)[:60],
    ],
)
def test_row_numbers_are_left_out_whatever_they_are_called(numbers):
    text = "specimen,a,label\n" + "".join(f"{n},0.5,{i // 30}\n" for i, n in enumerate(numbers))
    data = read_table(text)
    assert data.schema.columns == ("a",) and "specimen (row numbers)" in "".join(data.notes)
    assert get_cells(read_table(text, column_kinds={"specimen": "number"}), 0) == list(numbers)


def test_whole_measurements_are_not_taken_for_row_numbers(rng):
    columns = [
        rng.integers(10**6, size=200),
        np.sort(rng.integers(90, size=200)),
        np.arange(200) % 12,
    ]
    rows = "".join(f"{a},{b},{c},k\n" for a, b, c in zip(*columns, strict=True))
    assert read_table("income,age,month,label\n" + rows).x.shape == (200, 3)


def test_a_file_without_header_or_row_numbers_lines_up_or_is_refused():
    reference = read_table("id,a,b,label\n1,0.5,1.5,0\n2,2.5,3.5,1\n").schema
    data = read_table("0.5,1.5,1\n2.5,3.5,0\n", reference_schema=reference)
    assert (data.x.tolist(), data.labels.tolist()) == ([[0.5, 1.5], [2.5, 3.5]], ["1", "0"])
    with pytest.raises(DataError, match="cannot infer which"):
        read_table("7,1.5,1\n9,3.5,0\n", reference_schema=reference)


def test_kinds_and_missing_values():
    text = (
        "size,colour,country,when,doors,note,label\n"
        "1.5,Red,NA,2024-01-02 06:00,2,first,a\n"
        "?, red ,DE,,3,second,b\n"
        "#N/A,NA,FR,1970-01-01T01:00:00+01:00,5more,third,a\n"
        ",BLUE,DE,2 Jan 1970,5more,fourth,b\n"
        "-,blue,,1970/01/03,2.0,fifth,b\n"
    )
    data = read_table(text)
    assert data.schema.kinds == ("number", "category", "code", "date", "category")
    assert [get_cells(data, feature) for feature in range(5)] == [
        [1.5, None, None, None, None],
        ["red", "red", None, "blue", "blue"],
        ["na", "de", "fr", "de", None],
        [1704175200, None, 0, 86400, 172800],
        ["2", "3", "5more", "5more", "2"],
    ]
    notes = "\n".join(data.notes)
    assert "NA is a value in country" in notes and "NA is missing in colour" in notes
    assert "note (names or free text)" in notes
    configured = read_table("a,b,label\n-999,NA,k\n5,x,k\n", missing_markers=("-999", "x"))
    assert [get_cells(configured, 0), get_cells(configured, 1)] == [[None, 5], ["na", None]]


def test_a_table_of_words_alone_with_or_without_a_header():
    body = "red,big,yes\nblue,big,no\nred,small,no\nblue,small,yes\n"
    assert len(read_table(body, label_columns=[-1])) == 4
    assert read_table("colour,size,eaten\n" + body, label_columns=[-1]).schema.columns == (
        "colour",
        "size",
    )


def test_the_order_of_day_and_month_is_proven_or_asked_for_and_then_kept():
    reference = read_table("day,label\n01/02/1970,a\n13/02/1970,b\n").schema
    assert get_cells(read_table("day\n03/02/1970\n", reference_schema=reference), 0) == [33 * 86400]
    text = "day,label\n01/02/1970,a\n03/02/1970,b\n"
    with pytest.raises(DataError, match=r"line 2, column 'day'.*date-dmy"):
        read_table(text)
    assert get_cells(read_table(text, column_kinds={"day": "date-mdy"}), 0) == [86400, 60 * 86400]


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        ("1,200;0.5;x\n950;1.5;y\n", [1200, 950]),
        ("1.200;0,5;x\n950;1,5;y\n", [1200, 950]),
        ("1 200,5;0;x\n950;1;y\n", [1200.5, 950]),
        ("1,200,000;0;x\n1,200;1;y\n", [1200000, 1200]),
        ("1,200;0;x\n950;1;y\n", None),
        ("1.200;0;x\n950;1;y\n", None),
    ],
)
def test_thousands_separators_are_read_where_proven(rows, values):
    if values:
        assert get_cells(read_table("a;b;label\n" + rows), 0) == values
    else:
        with pytest.raises(DataError, match=r"line 2, column 'a'.*thousands"):
            read_table("a;b;label\n" + rows)


def test_all_of_a_files_problems_come_in_one_line():
    with pytest.raises(DataError, match=r"cannot infer.*line 2, column 'a'.*line 3, column 'b'"):
        read_table("a,b\noops,1.5\n2.5,eh\n" + "0.5,1.5\n" * 20, needs_labels=True)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("0 ? 1 NaN NA", ["0", "", "1", "", ""]), ("EU NA ? AS", ["EU", "NA", "", "AS"])],
)
def test_markers_among_labels(labels, expected):
    text = "a,label\n" + "".join(f"0.5,{label}\n" for label in labels.split())
    assert read_table(text).labels.tolist() == expected


def test_one_hot_labels_are_read_together_and_rejected_with_advice_alone():
    text = "0.5,1,0,0\n1.5,0,1,0\n2.5,0,0,1\n" * 10
    data = read_table(text, label_columns=[1, 2, 3])
    assert (data.x.shape, data.labels[:3].tolist()) == ((30, 1), ["0", "1", "2"])
    assert read_table(text, reference_schema=data.schema).labels.tolist() == data.labels.tolist()
    with pytest.raises(DataError, match=r"one-hot.*label_column=\[1,2,3\]"):
        read_table(text, label_columns=[2], needs_labels=True)


def test_a_huge_cell_in_an_ignored_column():
    text = f"a,essay,label\n1.5,{'x' * 200_000},k\n\n2.5,short,j\n"
    assert read_table(text, column_kinds={"essay": "ignore"}).x.tolist() == [[1.5], [2.5]]


def test_a_wide_table_with_a_late_gap_and_a_late_slip():
    text = (
        ",".join(["label", *(f"p{n}" for n in range(120))]) + "\n" + ("k" + ",7" * 120 + "\n") * 300
    )
    assert get_cells(read_table(text + "k,7,NA" + ",7" * 118), 1)[-2:] == [7, None]
    with pytest.raises(DataError, match="line 302, column 'p1': 'oops'"):
        read_table(text + "k,7,oops" + ",7" * 118)


@pytest.mark.parametrize("filler", [2, 120])
def test_a_column_is_read_as_written_however_wide_its_table(filler):
    def make_wide_table(words, **options):
        header = ";".join(["first", "code", *(f"p{n}" for n in range(filler))])
        rows = [f"3;{word}" + ";7" * filler for word in words]
        return read_table("\n".join([header, rows[0], ";" * (filler + 1), *rows[1:]]), **options)

    codes = ["1.1", "1.10"] * 150 + ["007"]
    assert make_wide_table(codes, label_columns=["code"]).labels.tolist()[:2] == ["1.1", "1.10"]
    both = make_wide_table(codes, column_kinds={"code": "category", "p0": "category"})
    assert (get_cells(both, 1), get_cells(both, 2)) == (codes, ["7"] * 301)
    twice = read_dataset(
        [Path("t.csv"), Path(shutil.copy("t.csv", "u.csv"))],
        ReadOptions(column_kinds={"code": "category"}),
    )
    assert get_cells(twice, 1) == codes * 2
    with pytest.raises(DataError, match="thousands separator"):
        make_wide_table(["950", "2.065"] * 20)


@pytest.mark.parametrize("filler", [2, 120])
@pytest.mark.parametrize("small", [0, 300])
def test_round_thousands_follow_the_tables_decimal_comma(filler, small):
    header = ";".join(["weight", "salary", *(f"p{n}" for n in range(filler)), "label"])

    def make_salaries(first, words, **options):
        rows = [f"{first};{word}" + ";7" * filler + ";k" for word in words]
        return read_table("\n".join([header, *rows]), **options)

    trainer = make_salaries("1,5", ["0"] * small + ["35.000", "42.000"])
    assert get_cells(trainer, 1)[-2:] == [35_000, 42_000]
    assert get_cells(make_salaries("2", ["42.000"], reference_schema=trainer.schema), 1) == [42_000]
    assert get_cells(make_salaries("1,5", ["42.0", "35.0", "42.0"]), 1) == [42, 35, 42]


@pytest.mark.parametrize("width", [20, 120])
def test_a_repeated_header_of_numbers_is_left_out(width):
    header = ",".join(["label", *map(str, range(width))]) + "\n"
    data = read_table(2 * (header + ("k" + ",7" * width + "\n") * 300))
    assert data.x.shape == (600, width) and (data.x == 7).all()


def test_a_row_of_data_may_equal_a_header_of_numbers():
    answers = ["1,2,0", "2,0,1", "0,2,2", "1,1,0"] * 80
    data = read_table("\n".join(["0,1,2", *answers, "0,1,2", *answers]), label_columns=[])
    assert len(data.x) == 641


@pytest.mark.parametrize("piece", [1, 2, 7])
def test_a_file_is_the_same_in_any_pieces(piece, monkeypatch):
    monkeypatch.setattr("dbnrun.data.readers.content._BLOCK_SIZE", piece)
    monkeypatch.setattr("dbnrun.data.readers.content._EDGE_SIZE", 32)
    data = read_table(CLEAN.replace(",é", ', "é"') + "\n\n")
    assert (data.x.tolist(), data.labels.tolist()) == (X, LABELS)
    assert data.get_location(3) == "t.csv, line 5"


@pytest.mark.parametrize("caption", ["", "All", "Summe"])
def test_totals_under_any_caption_and_subtotals_are_left_out(caption):
    rows = "".join(f"{city},{n}.5,2\n" for n, city in enumerate(["Bern"] * 4 + ["Rome"] * 3))
    data = read_table(f"city,a,target\n{rows}Rome Total,16.5,6\n{caption},24.5,14\n")
    assert data.labels.tolist() == ["2"] * 7


def test_labels_that_are_measurements_follow_the_decimal_mark():
    assert read_table("a;target\n0,5;2.065\n1,5;950\n").labels.tolist() == ["2065", "950"]
    with pytest.raises(DataError, match=r"column 'target'.*thousands"):
        read_table("a;target\n5;2.065\n1;950\n")


def test_a_later_file_may_have_another_decimal_mark():
    point, comma = (
        read_table("a,b,label\n0.5,1,k\n").schema,
        read_table("a;b;label\n0,5;1;k\n").schema,
    )
    assert get_cells(read_table("a;b\n1,250;1\n", reference_schema=point), 0) == [1.25]
    assert get_cells(read_table("a,b\n1.250,1\n", reference_schema=comma), 0) == [1.25]


def test_accountants_negatives_months_and_repeated_ids():
    rows = "".join(f'{n // 2},"($1,200.50)",1970-02,k\n' for n in range(60))
    data = read_table("customer_id,a,month,label\n" + rows)
    assert data.x[0].tolist() == [-1200.5, 31 * 86400]


def test_empty_rows_among_the_data_are_mentioned():
    for text in ("a,b,label\n1,2,k\n,,\n3,5,j\n", "a,b,label\n1,2,k\n\n,,\n3,5,j\n"):
        assert "skipped 1 empty row" in read_table(text).notes[0]


def read_later_table(train, text):
    return read_table(
        text, reference_schema=read_table(train, label_columns=[-1]).schema
    ).x.tolist()


def test_a_blank_column_never_shifts_the_features():
    rows = [f"{n}.5,{n % 7}.25,{n % 5}.75,{'ab'[n % 2]}\n" for n in range(30)]
    np.testing.assert_equal(read_later_table("".join(rows), "5.1,,1.4,a\n"), [[5.1, np.nan, 1.4]])
    with pytest.raises(DataError, match="cannot infer which of its"):
        read_later_table("".join(rows), "5.1,,1.4,0\n")
    with_margin = "".join(f",{row}" for row in rows)
    for text in ("9.5,0.1,0.2,0.3,a\n", ",0.1,0.2,0.3\n", "0.1,0.2,0.3\n"):
        assert read_later_table(with_margin, text) == [[0.1, 0.2, 0.3]]
    with pytest.raises(DataError, match=r"its 4 columns \(1 of them blank\)"):
        read_later_table(with_margin, "0.1,0.2,0.3,\n")
    unlabelled = read_table(",1.5,2.5\n,3.5,1.5\n", label_columns=[]).schema
    assert read_table("9.5,0.5,1\n", reference_schema=unlabelled).x.tolist() == [[0.5, 1]]


@pytest.mark.parametrize(("kinds", "days"), [({}, 29), ({"day": "date-mdy"}, 1)])
def test_dotted_dates_have_the_day_first_unless_the_user_says_otherwise(kinds, days):
    data = read_table("day,label\n01.02.2024,a\n01.03.2024,b\n", column_kinds=kinds)
    assert np.diff(data.x[:, 0]).tolist() == [days * 86_400]


def test_a_first_row_that_counts_is_data_if_its_word_is_a_class():
    rows = "".join(f"{n % 4},{n % 3},{n % 5 + 3},{'ab'[n % 2]}\n" for n in range(30))
    assert len(read_table("0,1,2,a\n" + rows)) == 31


def test_a_row_of_dashes_is_left_out_with_a_note():
    assert "line 2: skipped a row of dashes" in read_table("a,b\n-,-\n1.5,2\n3,4.5\n").notes[0]


def test_a_long_table_reads_as_its_short_parts_do():
    rows = "1.5, 2,red,a\n,3,Blue,b\n-2e3,4 ,,a\n"
    short, long = (read_table("p,q,r,label\n" + rows * count) for count in (10, 10_000))
    np.testing.assert_array_equal(long.x, np.tile(short.x, (1000, 1)))
    assert long.schema == short.schema and long.categories == short.categories


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "xlsx"])
def test_a_name_need_not_be_utf_8(suffix):
    frame, name = pd.DataFrame({"a": [1.5, 2.5], "label": ["k", "j"]}), f"t.{suffix}"
    writers = {"parquet": frame.to_parquet, "xlsx": frame.to_excel}
    writers.get(suffix, frame.to_csv)(name, index=False)
    path = Path(name).rename(os.fsdecode(b"caf\xe9." + suffix.encode()))
    assert read_dataset(path, ReadOptions()).x.tolist() == [[1.5], [2.5]]
