"""Random typed tables, written as different programs write them, read back as the same values."""

import csv
import datetime
import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_dataset
from dbnrun.errors import DataError

WORDS = ["red", "dark blue", "crème", "a,b", "x;y", 'say "hi"', "l'eau", "Ünï"]
EPOCH = datetime.datetime(1970, 1, 1)
many = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)


def make_random_columns(rng, rows):
    """Each column is complete in its first rows, and may have gaps below."""
    makers = [
        lambda: (rng.normal(size=rows) * 10.0 ** rng.integers(4)).round(2).tolist(),
        lambda: rng.integers(-(10**6), 10**6, rows).tolist(),
        lambda: rng.choice(rng.choice(WORDS, 3, replace=False), rows).tolist(),
        lambda: (rng.random(rows) < 0.5).tolist(),
        lambda: [
            EPOCH + datetime.timedelta(seconds=int(s)) for s in rng.integers(2**31, size=rows)
        ],
    ]
    columns = [makers[kind]() for kind in [0, *rng.integers(5, size=rng.integers(1, 6))]]
    return [[None if r > 2 and rng.random() < 0.1 else v for r, v in enumerate(c)] for c in columns]


def get_expected_value(value):
    if isinstance(value, datetime.datetime):
        return (value - EPOCH).total_seconds()
    return str(value).lower() if isinstance(value, str | bool) else value


def check(path, columns, labels):
    data = read_dataset(Path(path), ReadOptions(label_columns=[-1]))
    assert data.labels.tolist() == labels and data.x.shape[1] == len(columns)
    for feature, column in enumerate(columns):
        words = data.categories.get(feature)
        actual = [None if v != v else words[v].lower() if words else v for v in data.x[:, feature]]
        assert actual == list(map(get_expected_value, column))


@many
@given(st.integers(0, 10**6))
def test_text_in_any_dialect(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    columns = make_random_columns(rng, rows := int(rng.integers(12, 60)))
    labels = rng.choice(["yes", "no", "thé"], rows).tolist()
    separator, marker = pick(",", ";", "\t", "|"), pick("", "NA", "?", "NaN", "#N/A", "null")
    mark, pad = pick(".", "." if separator == "," else ","), pick("", "", " ")
    day = pick(
        "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p"
    )

    def format_cell(value):
        if isinstance(value, datetime.datetime):
            return value.strftime(day)
        if isinstance(value, str | bool):
            return pad + pick(str.lower, str.upper, str.title)(str(value))
        return marker if value is None else pad + str(value).replace(".", mark)

    lines = [[*map(format_cell, row), label] for *row, label in zip(*columns, labels, strict=True)]
    lines[:0] = pick([], [[*(f"c{n}" for n in range(len(columns))), "kind"]])
    lines[:0] = pick([], [["Survey of spring"], []], [["Results", *[""] * len(columns)]])
    lines.insert(len(lines) // 2, pick(*[[]] * 2, [""] * (len(columns) + 1)))
    text, quoting = io.StringIO(), pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    writer = csv.writer(
        text, delimiter=separator, quoting=quoting, lineterminator=pick("\n", "\r\n")
    )
    writer.writerows(lines if rng.random() < 0.5 else filter(any, lines))
    Path("t.csv").write_bytes(
        text.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    )
    check("t.csv", columns, labels)


@settings(many, max_examples=15)
@given(st.integers(0, 10**6))
def test_workbooks_and_parquet(seed):
    rng = np.random.default_rng(seed)
    columns, labels = make_random_columns(rng, 20), ["yes", "no"] * 10
    frame = pd.DataFrame({f"c{n}": column for n, column in enumerate(columns)} | {"kind": labels})
    frame.to_excel("t.xlsx", index=False, startrow=seed % 3, startcol=seed % 2)
    frame.to_parquet("t.parquet")
    for path in ("t.xlsx", "t.parquet"):
        check(path, columns, labels)


@many
@given(st.lists(st.sampled_from([*',,,;\t "#\n\n\n\r', "1", "2.5", "a", "label", "NA", "1/2/03"])))
def test_any_text_is_read_or_refused_without_a_traceback(pieces):
    Path("t.csv").write_bytes(b"a,b,label\n1,x,k\n2.5,y,j\n")
    reference = read_dataset(Path("t.csv"), ReadOptions()).schema
    Path("t.csv").write_bytes("".join(pieces).encode())
    for options in (ReadOptions(), ReadOptions(reference)):
        with suppress(DataError):
            data = read_dataset(Path("t.csv"), options)
            assert 0 < len(data) == len(data.get_names()) <= len(pieces)
