"""The default config on awkward data, and everything that uses a trained model."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import read_json
from numpy.testing import assert_allclose
from PIL import Image

import dbnrun
from dbnrun.io.tables import Table

SMALL = ["layers=[40, 20]", "figures=false"]
LABELS = ["007", "NA", "é", "=1+1"]


def make_blobs(rng, rows=200, features=5):
    y = np.arange(rows) % 2
    return rng.normal(size=(rows, features)) * 0.5 + 3 * y[:, None] - 1.5, y


def make_sparse(rng):
    x, y = (rng.random((300, 1000)) < 0.007) * rng.uniform(1, 5, (300, 1000)), np.arange(300) % 2
    for _ in range(3):
        x[np.arange(300), rng.integers(6, size=300) + 6 * y] = rng.uniform(1, 5, 300)
    return x, y


CASES = {
    "13 rows": lambda rng: make_blobs(rng, rows=13),
    "one feature": lambda rng: make_blobs(rng, features=1),
    "constant column": lambda rng: (np.c_[make_blobs(rng)[0], np.full(200, 7)], np.arange(200) % 2),
    "huge values": lambda rng: (make_blobs(rng)[0] * 1e6 + 1e9, np.arange(200) % 2),
    "sorted": lambda rng: (np.sort(make_blobs(rng)[0], axis=0), np.arange(200) // 100),
    "class of two": lambda rng: (make_blobs(rng)[0], np.r_[2, 2, np.arange(198) % 2]),
    "mostly ones": lambda rng: (make_blobs(rng, features=64)[0] > -1.5, np.arange(200) % 2),
    "99% zeros": make_sparse,
}


@pytest.mark.parametrize("case", CASES)
def test_the_default_config_learns_awkward_data(cli, rng, case):
    x, y = CASES[case](rng)
    np.savez("set.npz", x=x, y=y)
    batches = ["pretrain.batch_size=10", "finetune.batch_size=10"] * (case == "13 rows")
    result = cli("run", "default", "data.train=set.npz", *SMALL, *batches, "--out", "run")
    metrics = read_json("run/metrics.json")
    assert metrics["validation"]["accuracy"] >= 0.9 and metrics["train"]["accuracy"] >= 0.9
    assert "test" not in metrics and "test" not in result.stdout
    assert "scaling: " in result.stderr and "Warning" not in result.stderr


@pytest.fixture
def table_run(cli, rng):
    y = np.arange(120) % 4
    x = np.c_[100 * (y % 2), y // 2] + rng.normal(size=(120, 2)) * [5, 0.05]
    rows = [f"{a:.3f},{LABELS[label]},{b:.3f}\n" for (a, b), label in zip(x, y, strict=True)]
    Path("set.csv").write_text("a,label,b\n" + "".join(rows))
    cli("run", "default", "data.train=set.csv", *SMALL, "finetune.max_epochs=40", "--out", "run")
    return x


def test_labels_come_back_as_text(cli, table_run):
    Path("new.csv").write_text("b;a\n0;0\n0;100\n1;0\n1;100\n")
    rows = list(csv.DictReader(io.StringIO(cli("predict", "run", "new.csv").stdout)))
    assert [row["label"] for row in rows] == ["007", "NA", "é", "'=1+1"]
    assert [row["input"] for row in rows] == [f"new.csv:{n}" for n in (1, 2, 3, 4)]
    exact = json.loads(cli("predict", "run", "new.csv", "--json").stdout)
    assert [row["label"] for row in exact] == LABELS
    assert dbnrun.load("run").predict([[0, 0], [100, 1]]).tolist() == ["007", "=1+1"]


def test_text_stays_text_in_tables():
    table = Table(["a|b"], [["-1.5"], ["-x"], ["@sum"], ["<b>[x](y)"]])
    assert table.to_csv().split() == ["a|b", "-1.5", "'-x", "'@sum", "<b>[x](y)"]
    assert r"a\|b" in table.to_markdown() and r"\<b\>[x\](y)" in table.to_markdown()


def test_scaling_is_fitted_on_training_rows_only(cli, tiny):
    np.savez("train.npz", x=[[0.0], [1], [2], [3], [4]], y=[0, 0, 0, 1, 1])
    np.savez("far.npz", x=[[1000.0]], y=[1])
    data = "data={train: train.npz, validation: far.npz, test: far.npz, test_share: 0}"
    cli("run", tiny, data, "--out", "run")
    assert dbnrun.load("run").encoder.scaler.offset.tolist() == [2]


def test_evaluate_agrees_with_the_probabilities(cli, table_run):
    model = dbnrun.load("run/model.npz")
    p = model.predict_proba("set.csv")[
        np.arange(120), [model.classes.index(c) for c in LABELS * 30]
    ]
    scores = json.loads(cli("evaluate", "run", "set.csv", "--json").stdout)
    assert (scores["correct"], scores["total"], scores["accuracy"]) == (120, 120, 1)
    assert scores["cross_entropy"] == pytest.approx(-np.log(p).mean(), rel=1e-4)
    Path("odd.csv").write_text("a,b,label\n0,0,7.0\n100,0,na.\n0,0,new\n")
    line = cli("evaluate", "run", "odd.csv").stdout
    assert "(2/3)" in line and "1 of classes unseen in training" in line


@pytest.mark.parametrize("activation", ["logistic", "rectified"])
def test_onnx_matches_predict(cli, table_run, activation):
    settings = [*SMALL, f"finetune.activation={activation}", "finetune.max_epochs=3"]
    cli("run", "default", "data.train=set.csv", *settings, "--out", "unsure")
    cli("export", "unsure", "--out", "model.onnx")
    session, model = onnxruntime.InferenceSession("model.onnx"), dbnrun.load("unsure")
    x = table_run.astype(np.float32)
    p, labels = session.run(None, {"input": x})
    assert_allclose(p, model.predict_proba(x), atol=1e-5)
    assert labels.tolist() == model.predict(x).tolist()
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(model.classes)


def test_bad_labels_stop_a_run_before_it_starts(cli, tiny):
    np.savez("one.npz", x=np.eye(8), y=["a"] * 8)
    assert "one.npz: has one class only" in cli.fails("run", tiny, "data.train=one.npz")
    np.savez("new.npz", x=np.zeros((2, 64)), y=["y", "z"])
    message = cli.fails("run", tiny, "data.test_share=0", "data.test=new.npz")
    assert "new.npz: none of its labels (y, z) matches" in message
    assert not Path("runs").exists()


def test_unlabelled_images_then_a_few_labels(cli, tiny):
    with np.load("tiny.npz") as arrays:
        x, y = arrays["x"], arrays["y"]
    for number, (pixels, label) in enumerate(zip(x, y, strict=True)):
        for directory in ["all", f"few/{label}"][: 1 + (number < 30)]:
            Path(directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(255 * pixels).save(f"{directory}/{number}.png")
    Path("all/broken.png").touch()
    cli("run", tiny, "data={train: few, unlabelled: all, test_share: 0}", "--out", "both")
    data = read_json("both/run.json")["data"]
    assert (data["dropped_copies"], data["skipped_count"], data["rows"]["training"]) == (3, 1, 144)

    cli("pretrain", tiny, "data={train: null, unlabelled: all}", "--out", "stack")
    assert "only been pre-trained" in cli.fails("predict", "stack", "all/0.png")
    cli("finetune", tiny, "data.train=few", "--from", "stack", "--out", "later")
    cli("run", tiny, "--out", "zero-one")  # trained on 0 and 1, then shown 0 and 255
    for run in ("both", "later", "zero-one"):
        answers = json.loads(
            cli("predict", run, *(f"all/{n}.png" for n in (60, 61, 62)), "--json").stdout
        )
        assert [answer["label"] for answer in answers] == ["a", "b", "c"]


def test_transform_gives_the_top_rbms_means_in_each_format(cli, tiny):
    cli("pretrain", tiny, "--out", "run")
    with np.load("tiny.npz") as data:
        expected = data["x"].reshape(120, -1)
    for name in ("rbm-1", "rbm-2"):
        with np.load(f"run/{name}.npz") as rbm:
            expected = 1 / (
                1 + np.exp(-expected.astype(float) @ rbm["weights"] - rbm["hidden_bias"])
            )
    for name in ("f.npy", "f.npz", "f.csv"):
        cli("transform", "run", "tiny.npz", "--out", name)
    with np.load("f.npz") as archive:
        text = np.loadtxt("f.csv", delimiter=",", skiprows=1, usecols=range(1, 9))
        assert_allclose([np.load("f.npy"), archive["x"], text], [expected] * 3, atol=1e-5)


def test_help_and_predict_import_nothing_heavy(cli, tiny):
    def list_imported_modules(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "dbnrun", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.split("|")[-1].strip() for line in log.splitlines()}

    cli("run", tiny, "--out", "run")
    assert "numpy" not in list_imported_modules("--help")
    assert list_imported_modules("predict", "run", "tiny.npz").isdisjoint(
        {"numba", "pydantic", "matplotlib"}
    )
