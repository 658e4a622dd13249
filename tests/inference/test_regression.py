import csv
import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import read_json
from numpy.testing import assert_allclose

import dbnrun

RUN = ["data.train=t.csv", "data.test_share=0.25", "layers=[32]", "pretrain.max_epochs=2"]


def write(x, y, separator=","):
    rows = [["a", "b", "target"], *np.c_[x, y].tolist()]
    text = "".join(separator.join(map(str, row)) + "\n" for row in rows)
    Path("t.csv").write_text(text.replace(".", ",") if separator == ";" else text)


@pytest.mark.parametrize(
    "shape", [lambda z: z, lambda z: 1e-9 * z, lambda z: 1e12 + 1e6 * z, lambda z: np.exp(2 * z)]
)
def test_targets_of_any_size_or_skew_through_every_command(cli, rng, shape):
    x = rng.uniform(-1, 1, (400, 2))
    write(x, y := shape(2 * x[:, 0] - x[:, 1]), ";")
    assert "task: regress" in cli("run", *RUN, "figures=false", "--out", "run").stderr
    assert read_json("run/metrics.json")["test"]["r2"] > 0.95

    rows = list(csv.DictReader(io.StringIO(cli("predict", "run", "t.csv").stdout)))
    values = np.array([float(row["value"]) for row in rows])
    assert list(rows[0]) == ["input", "value"]
    assert_allclose(dbnrun.load("run").predict(x), values)
    scores = json.loads(cli("evaluate", "run", "t.csv", "--json").stdout)
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((values - y) ** 2)))
    cli("export", "run", "--out", "m.onnx")
    (actual,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input": np.float32(x)})
    assert_allclose(actual, values, atol=1e-4 * y.std())


def test_sweeps_rank_by_rmse_and_figures_suit_a_table(cli, rng):
    x = rng.normal(size=(200, 2))
    write(x, x[:, 0] + 0.05 * rng.normal(size=200))
    cli("sweep", "default", *RUN, "finetune.learning_rate=1e-6,3e-3", "--out", "s")
    best = next(csv.DictReader(io.StringIO(cli("compare", "s", "--format", "csv").stdout)))
    assert best["finetune.learning_rate"] == "0.003" and float(best["test_rmse"]) < 0.2
    samples = {path.stem for path in Path("s").glob("*/figures/*")}
    assert samples == {"learning-curves", "weight-change", "predicted", "importance"}


def test_a_stray_word_among_measurements_is_named(cli, rng):
    write(rng.normal(size=(50, 2)), rng.normal(size=50))
    Path("t.csv").write_text(Path("t.csv").read_text() + "1,2,tall\n")
    assert "line 52: the label 'tall' is not a number" in cli.fails("run", *RUN)


def test_a_rare_class_keeps_its_fraction_and_shows_in_the_summary(cli, rng):
    for name, rows in (("t", 1000), ("test", 5000)):
        y = np.arange(rows) % 100 == 0
        np.savez(
            f"{name}.npz", x=rng.normal(size=(rows, 4)) + y[:, None], y=np.where(y, "rare", "c")
        )
    result = cli("run", "data.train=t.npz", "data.test=test.npz", "figures=false", "--out", "run")
    assert "balanced accuracy" in result.stdout and "recall of 'rare'" in result.stdout
    assert 0.006 < dbnrun.load("run").predict_proba("test.npz")[:, 1].mean() < 0.016
