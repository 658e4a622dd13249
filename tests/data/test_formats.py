"""Files and directories are read as their specifications and their authors mean them."""

import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_dataset, read_in_memory, read_subsets
from dbnrun.errors import DataError
from dbnrun.tasks.label_checks import describe_combined_labels
from dbnrun.tasks.selection import infer_task

DAY = 86_400


def read_text(content, name="t.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(Path(name), ReadOptions(**options))


def get_categories(data, feature=0):
    return [data.categories[feature].get(value) for value in data.x[:, feature].tolist()]


def save_images(*names, mode="L", **options):
    for index, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new(mode, (8, 4), index + 1).save(name, **options)


def test_a_number_with_one_unit_is_a_number():
    data = read_text("power,label\n74 bhp,a\n88.5BHP,b\nnull bhp,a\n74 bhp,b\n")
    np.testing.assert_equal(data.x[:, 0], [74, 88.5, np.nan, 74])
    assert read_text("power\n90 bhp\n91\n", reference_schema=data.schema).x.tolist() == [[90], [91]]
    with pytest.raises(DataError, match="line 2, column 'power': '66 kW' is not a number of bhp"):
        read_text("power\n66 kW\n", reference_schema=data.schema)


def test_a_numeric_marker_matches_by_value():
    data = read_text("a;target\n-200,0;1,5\n2,5;-200,00\n-200;3\n", missing_markers=("-200",))
    np.testing.assert_equal(data.x[:, 0], [np.nan, 2.5, np.nan])
    assert data.labels.tolist() == ["1.5", "", "3"]


def test_codes_regions_and_compact_dates():
    data = read_text("zip,region,day,label\n" + "09754,NA,19700102,a\n11274,EMEA,,b\n" * 3)
    assert (get_categories(data)[:2], get_categories(data, 1)[:2]) == (
        ["09754", "11274"],
        ["NA", "EMEA"],
    )
    np.testing.assert_equal(data.x[:2, 2], [DAY, np.nan])


def test_a_second_header_row_and_a_label_without_a_name():
    data = read_text(
        "Q1,Q2,Q3\nAge?,Rating?,Return?\n" + "70,4,Yes\n34,2,No\n" * 5, label_columns=["Q3"]
    )
    assert (
        set(data.labels) == {"Yes", "No"}
        and "line 2: skipped an additional header" in data.notes[0]
    )
    short_header = "p0,p1\n" + "0,5,1\n0,7,2\n" * 5
    data = read_text(short_header, label_columns=[-1])
    assert (data.schema.columns, data.labels[:2].tolist()) == (("p0", "p1"), ["1", "2"])
    assert read_text(short_header, reference_schema=data.schema).x.tolist() == data.x.tolist()


def test_an_encoding_is_named_or_refused_by_line():
    russian = "a,label\n1.5,cat\n2.5,кот\n".encode("cp1251")
    for content in (russian, "a,label\n1.5,Köln\n2.5,caf".encode() + b"\xe9\n"):
        with pytest.raises(DataError, match=r"line 3: is not valid UTF-8.*data\.encoding"):
            read_text(content)
    data = read_text(russian, text_encoding="cp1251")
    assert data.labels[1] == read_text(russian, reference_schema=data.schema).labels[1] == "кот"
    assert (
        "read as windows-1252" in read_text("a,label\n1,ação\n2,Größe\n".encode("cp1252")).notes[0]
    )
    with pytest.raises(DataError, match="line 3: has a NUL byte"):
        read_text("a,label\n1.5,k\n2.5,\0k\n")


def test_arff_follows_wekas_specification():
    header = (
        "@relation r\n@attribute 'it\\'s' {NA,a,A,'p, q',\"it's\"}\n"
        '@attribute day date "dd/MM/yy"\n@attribute class {x,y} % two\n@data\n'
    )
    body = "NA,02/01/70,x % checked\na,?,y, {5}\nA,01/02/70,x\n'p, q',?,y\n\"it's\",?,y\n?,?,x\n"
    data = read_text(header + body, "t.arff")
    assert data.schema.columns == ("it's", "day") and "".join(data.labels) == "xyxyyx"
    assert get_categories(data) == ["NA", "a", "A", "p, q", "it's", None]
    assert data.x[[0, 2], 1].tolist() == [DAY, 31 * DAY] and data.weights[:2].tolist() == [1, 5]
    with pytest.raises(DataError, match="line 6: has 2 cell"):
        read_text(header + "a,x\n", "t.arff")


def test_a_workbook_gives_its_first_visible_table():
    book = openpyxl.Workbook()
    book.active.append(["Annual report"])
    for name, state in (("old", "hidden"), ("data", "visible")):
        sheet = book.create_sheet(name)
        sheet.sheet_state = state
        sheet.append(["wait", "double", "label"])
        for hours in range(20, 32):
            sheet.append([timedelta(hours=hours), "=A2*2", name])
    book.save("t.xlsx")
    data = read_dataset(Path("t.xlsx"), ReadOptions())
    assert set(data.labels) == {"data"} and data.x[:, 0].tolist() == [
        3600 * h for h in range(20, 32)
    ]
    assert "no values in: double; if those are formulas" in "".join(data.notes)
    assert set(read_dataset(Path("t.xlsx"), ReadOptions(sheet="OLD")).labels) == {"old"}
    with pytest.raises(DataError, match="the sheets are Sheet, old, data"):
        read_dataset(Path("t.xlsx"), ReadOptions(sheet="new"))


def test_merged_cells_of_an_opendocument_sheet():
    def get_cell(value, span=""):
        content = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string" {span}>{content}</table:table-cell>'

    covered = "<table:covered-table-cell/>"
    rows = [
        get_cell("label") + get_cell("a"),
        get_cell("x", 'table:number-rows-spanned="2"') + get_cell(1.5),
    ]
    rows += [covered + get_cell(2.5), get_cell("y") + get_cell(3.5)]
    namespaces = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"'
        for n in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert "".join(read_dataset(Path("t.ods"), ReadOptions()).labels) == "xxy"


def test_parquet_timestamps_indexes_lists_and_partitions():
    far = datetime(9999, 12, 31)
    table = pa.table(
        {
            "t": [far, far],
            "v": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
            "label": ["a", "b"],
        }
    )
    parquet.write_table(
        table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    seconds = (far - datetime(1970, 1, 1)).total_seconds()
    assert read_dataset(Path("t.parquet"), ReadOptions()).x.tolist() == [
        [seconds, 1, 2],
        [seconds, 3, 4],
    ]
    frame = pd.DataFrame({"k": [7, 3], "a": [0.5, 1.5], "region": ["n", "s"]})
    frame.set_index("k").to_parquet("t.parquet")
    options = ReadOptions(label_columns=[-1])
    assert read_dataset(Path("t.parquet"), options).schema.columns == ("a",)
    assert read_in_memory("frame", frame.set_index("k"), ReadOptions()).schema.columns == (
        "a",
        "region",
    )
    frame.to_parquet("partitioned", partition_cols=["region"])
    assert read_dataset(Path("partitioned"), options).labels.tolist() == ["n", "s"]


def test_part_names_joined_to_a_shared_word():
    Path("set").mkdir()
    for name in ("datatraining", "datatest2", "contest"):
        Path(f"set/{name}.txt").write_text(f"a,label\n1.5,{name}\n")
    subsets = read_subsets([Path("set")], ReadOptions())
    assert {name: data.labels[0] for name, data in subsets.items()} == {
        "train": "datatraining",
        "test": "datatest2",
    }


def test_directories_that_are_no_classes():
    save_images(
        "cat/a/1.png", "cat/b/1.png", "dog/c/1.png", "Unlabeled/1.png", "runs/x/figures/f.png"
    )
    Path("runs/x/.dbnrun.lock").touch()
    data = read_dataset(Path(), ReadOptions())
    assert data.labels.tolist() == ["", "cat", "cat", "dog"]
    assert "the first level of directories (cat, dog), not cat/a, cat/b, dog/c" in data.notes[-1]


def test_zip_names_without_the_utf_8_flag_or_with_backslashes():
    save_images("1.png")
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in ("cafXX/1.png", "dog\\1.png"):
            archive.writestr(name, Path("1.png").read_bytes())
    Path("t.zip").write_bytes(Path("t.zip").read_bytes().replace(b"XX", "é".encode()))
    assert read_dataset(Path("t.zip"), ReadOptions()).labels.tolist() == ["café", "dog"]


def test_unusual_image_files():
    mistyped = b"Exif\0\0MM\0*\0\0\0\x08\0\x02\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"
    mistyped += b"\x01\x1a\0\x02\0\0\0\x0372\0\0\0\0\0\0"
    save_images("rotated.jpg", exif=mistyped)
    assert read_dataset(Path("rotated.jpg"), ReadOptions()).schema.shape == (8, 4)
    save_images("set/subject01.happy", format="GIF")
    save_images("set/lab.tif", mode="LAB")
    save_images("set/stack.tif", save_all=True, append_images=[Image.new("L", (8, 4))])
    data = read_dataset(Path("set"), ReadOptions())
    assert len(data) == 3 and "only the first page or frame of 1 file(s)" in data.notes[0]


def test_eight_bit_reduces_deep_images():
    Image.fromarray(np.full((4, 4), 257 * 100, np.uint16)).save("deep.png")
    assert read_dataset(Path("deep.png"), ReadOptions()).x.max() == 25_700
    assert read_dataset(Path("deep.png"), ReadOptions(eight_bit=True)).x.max() == 100


def test_digit_strings_of_images_are_rejected_with_advice_and_combined_tags_are_named(rng):
    names = [f"{index}.png" for index in range(40)]
    save_images(*names)
    pd.DataFrame({"file": names, "label": rng.integers(1000, 9999, 40)}).to_csv(
        "t.csv", index=False
    )
    assert infer_task(None, read_dataset(Path("t.csv"), ReadOptions()), False) is None
    assert "each combination is one class" in describe_combined_labels(["a", "b", "a b"])
    assert not describe_combined_labels(["red fox", "red deer", "grey fox", "grey deer"])
