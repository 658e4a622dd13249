import csv
import gzip
from pathlib import Path

import numpy as np
import pytest
from helpers import read_json
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from dbnrun.backend.numpy.sequence_identity import find_similar_rows
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_dataset
from dbnrun.data.splits import SplitOptions, split_dataset

CLEAN = ">a\nMKV-L\n>b\nMRVEL\n"


def read_text(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(Path(name), ReadOptions())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.FA", "\ufeff\r\n>a first\r\nMKV\r\n-L\r\n\r\n>b\r\nMRVEL"),
        ("x.fasta", CLEAN.lower()),
        ("x.fasta", ">a\nMKv-L\n>b\nMRveL\n"),
        ("x.fasta", ">a\nmkV-l\n>b\nmrvel\n"),
        ("x.fasta", CLEAN.replace("-", ".")),
        ("x.fasta", ">a\nMKggV-L\n>b\nMR..VEL\n"),
        ("x.a2m", ">a\nMKggV-L\n>b\nMRVELq\n"),
        ("x.sto", "# STOCKHOLM 1.0\na MKg\nb MR.\n#=GC RF xx.\n\na V-L\nb VEL\n#=GC RF xxx\n//\n"),
        ("x.fasta", CLEAN.replace("L\n", "L*\n")),
        ("x.a3m", f">ss_pred\nCCHHC\n>ss_conf\n99887\n{CLEAN}\0"),
        ("x.fasta.gz", gzip.compress(CLEAN.encode(), mtime=0)),
    ],
)
def test_every_form_of_an_alignment_reads_like_the_clean_one(name, content):
    expected, data = read_text("clean.fasta", CLEAN), read_text(name, content)
    assert data.schema == expected.schema and (data.x == expected.x).all()
    assert data.get_names() == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + ">c\nMKV\n", "x.fasta, record c: has 3 sites, but most others have 5"),
        (CLEAN + ">c\nMK3EL\n", "record c, site 3: '3' is not a residue"),
        ("MKVEL\n", "contains no record"),
        ("# STOCKHOLM 1.0\na MKV\nb MK\nc MRV\n//\n", "record b: has 2 sites"),
    ],
)
def test_an_invalid_alignment_is_refused_by_record(cli, content, message):
    Path("x.fasta").write_text(content)
    assert message in cli.fails("run", "data.train=x.fasta")


@given(st.integers(0, 1000))
def test_similar_rows_match_the_full_matrix(seed):
    letters = np.random.default_rng(seed).integers(3, size=(300, 8), dtype=np.uint8)
    is_similar = (letters[:, None] == letters).sum(axis=2) >= 7
    counts, clusters = find_similar_rows(letters, 7)
    expected = connected_components(is_similar)[1]
    assert (counts == is_similar.sum(axis=1)).all()
    assert ((clusters[:, None] == clusters) == (expected[:, None] == expected)).all()


def format_fasta(rows):
    return "".join(f">s{number}\n{''.join(row)}\n" for number, row in enumerate(rows))


def test_near_identical_sequences_share_a_weight_and_a_split(rng):
    rows = rng.choice(list("ACGU"), (40, 30)).repeat(3, axis=0)
    rows[::3, 0], rows[1::3, 1] = "-", "N"
    data = read_text("x.fasta", format_fasta(rows))
    splits = split_dataset(SplitOptions(0, 0.25, 0), data)
    assert data.schema.alphabet == "-ACGU" and np.isnan(data.x).sum() == 40
    assert set(np.bincount(splits.validation.indices // 3)) == {0, 3}
    assert splits.pretraining_weights.sum() == pytest.approx(30)


def test_an_alignment_gives_contacts_samples_and_mutants_scores(cli, rng):
    rows = rng.choice(list("DEKRLV"), (500, 14))
    rows[:, 11] = [dict(zip("DEKRLV", "KRDEVL", strict=True))[letter] for letter in rows[:, 2]]
    Path("x.fasta").write_text(format_fasta(rows))
    cli(
        "run",
        "data.train=x.fasta",
        "layers=[12]",
        "pretrain.max_epochs=10",
        "figures=false",
        "--out",
        "run",
    )
    cli("couplings", "run", "--out", "pairs.csv")
    lines = Path("pairs.csv").read_text().splitlines()
    assert (
        lines[0] == "i,j,score" and lines[1].startswith("3,12,") and len(lines) == 1 + 14 * 13 // 2
    )

    template = "DE{}RLVDEKRL{}DE"
    mutants = {"paired": "DK", "broken": "DV", "unseen": "DW"}
    Path("m.fasta").write_text(
        "".join(f">{n}\n{template.format(*pair)}\n" for n, pair in mutants.items())
    )
    scores = dict(csv.reader(cli("score", "run", "m.fasta").stdout.splitlines()[1:]))
    assert float(scores["paired"]) + 1 < min(float(scores["broken"]), float(scores["unseen"]))

    Path("given.fasta").write_text(f">open\n{template.format('D', 'X')}\n")
    cli("sample", "run", "--given", "given.fasta", "--count", 40, "--steps", 30, "--out", "s.fasta")
    lines = Path("s.fasta").read_text().splitlines()
    assert lines[2] == ">open_2" and lines.count(template.format("D", "K")) > 20


def test_a_site_that_is_never_observed_leaves_the_likelihood_unchanged(cli, rng):
    rows = rng.choice(list("ACGT"), (300, 12))
    rows[:, 5] = "N"
    Path("x.fasta").write_text(format_fasta(rows))
    cli(
        "run",
        "data.train=x.fasta",
        "layers=[4]",
        "pretrain.max_epochs=5",
        "figures=false",
        "--out",
        "run",
    )
    expected = 11 * np.log(1 / 4)
    assert read_json("run/metrics.json")["validation"]["log_likelihood"] == pytest.approx(
        expected, abs=0.7
    )
