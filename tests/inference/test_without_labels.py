import csv
import io
import json
import pickle
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from helpers import read_json
from numpy.testing import assert_allclose

import dbnrun
from dbnrun.estimator import DBNClassifier, RBMTransformer
from dbnrun.runs.history import read_history

QUICK = ["figures=false", "pretrain.max_epochs=30", "layers=[12]", "pretrain.learning_rate=0.03"]
KINDS = np.array(["small, red", "=big"])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A run on two kinds of row, whose size, price and day all follow the kind."""
    directory, rng, big = (
        tmp_path_factory.mktemp("shop"),
        np.random.default_rng(0),
        np.arange(400) % 2,
    )
    frame = pd.DataFrame(
        {
            "kind": KINDS[big],
            "size": rng.integers(10, 20, 400) + 50 * big,
            "price": (rng.uniform(1, 2, 400) + 7 * big).round(2),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(3, size=400) + 90 * big, "D"),
        }
    )
    frame.to_csv(directory / "shop.csv", index=False)
    settings = f"data.train={directory}/shop.csv", "data.label_column=false"
    return dbnrun.run("default", *settings, *QUICK, out=directory / "run")


def test_a_run_without_labels_ends_with_its_likelihood(cli, tiny):
    with np.load("tiny.npz") as arrays:
        np.save("x.npy", arrays["x"])
    settings = ["data.train=x.npy", "data.test_share=0.2", *QUICK, "--out", "run"]
    cli("pretrain", *settings)
    result = cli("run", *settings)
    assert "log-likelihood" in result.stdout and "Warning" not in result.stderr
    test = read_json("run/metrics.json")["test"]
    assert test["log_likelihood"] > test["independent_log_likelihood"] + 5
    curve = {
        e.epoch: e.log_likelihood for e in read_history(Path("run"))["rbm-1"] if e.log_likelihood
    }
    kept = read_json("run/run.json")["stages"]["rbm-1"]["kept_epoch"]
    assert kept == max(curve, key=curve.get)
    assert curve[kept] == pytest.approx(
        read_json("run/metrics.json")["validation"]["log_likelihood"]
    )
    assert "Already finished" in cli("run", *settings).stdout
    assert "has no labels" in cli.fails("finetune", *settings)


def test_unrelated_features_are_reported(cli, rng):
    np.save("noise.npy", rng.random((400, 8)) < 0.3)
    assert "independent features" in cli("run", "data.train=noise.npy", *QUICK).stderr


def test_a_sweep_without_finetuning_is_ranked_by_likelihood(cli, tiny):
    cli(
        "sweep",
        tiny,
        "finetune=null",
        "layers=[1],[8]",
        "pretrain={max_epochs: 60, sample_visible: true}",
        "--out",
        "s",
    )
    rows = list(csv.DictReader(io.StringIO(cli("compare", "s", "--format", "csv").stdout)))
    assert [row["layers"] for row in rows[:2]] == ["[8]", "[1]"]
    assert float(rows[2]["test_log_likelihood"]) > 0


def test_a_finetuned_run_is_not_taken_for_one_without(cli, tiny):
    cli("run", tiny, "--out", "run")
    assert "it has finetune" in cli.fails("run", tiny, "finetune=null", "--out", "run")
    assert "finetune is null" in cli.fails("run", tiny, "finetune=null", "finetune.dropout=0.1")


def test_odd_rows_score_higher(cli, shop):
    rows = ["=big,65,8.5,2024-04-01", "=big,65,,2024-04-01"]
    rows += ["=big,15,1.5,2024-04-01", "new,65,8.5,2024-04-01", "=big,6500,8.5,2024-04-01"]
    Path("new.csv").write_text("\n".join(["kind,size,price,day", *rows]))
    scores = [row["score"] for row in json.loads(cli("score", shop, "new.csv", "--json").stdout)]
    assert max(scores[:2]) + 2 < min(scores[2:])
    assert_allclose(dbnrun.load(shop).score("new.csv"), scores, atol=1e-5)


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "utf-16")])
def test_imputing_changes_the_missing_cells_alone(cli, shop, separator, encoding):
    lines = [
        "Stock of the café",
        "note|price|size|kind|day",
        '"two\nlines"|NA|0065|=BIG|2024-04-01',
        "",
        "|1.50| 12 |?|2024-01-02",
        'x|1.25||"small, red"|',
    ]
    text = "\r\n".join(lines).replace("|", separator).replace(".", "." if separator == "," else ",")
    Path("gaps.csv").write_bytes(text.encode(encoding))
    assert "filled 4" in cli("impute", shop, "gaps.csv", "--out", "full.csv").stderr
    imputed = Path("full.csv").read_bytes().decode(encoding)
    rows = list(csv.reader(io.StringIO(imputed, newline=""), delimiter=separator))
    price, size, day = rows[2][1], rows[5][2], rows[5][4]
    assert 7 < float(price.replace(",", ".")) < 9 and len(price) <= 4 and 10 <= int(size) < 25
    kind = '"small, red"' if separator == "," else "small, red"
    text = (
        text.replace("NA", price)
        .replace("?", kind)
        .replace(2 * separator, size.join(2 * separator))
    )
    assert imputed == text + day and day.startswith("2024-01-")
    assert "is an input" in cli.fails("impute", shop, "gaps.csv", "--out", "gaps.csv")


def test_frames_and_parquet_keep_their_types(cli, shop):
    frame = pd.read_csv(shop.parent / "shop.csv", parse_dates=["day"])[:6].set_axis(list("abcdef"))
    frame = frame.astype({"size": "Int64", "kind": "category"})
    incomplete = frame.mask(np.eye(6, 4, dtype=bool))
    incomplete.to_parquet("gaps.parquet")
    cli("impute", shop, "gaps.parquet", "--out", "full.parquet")
    for imputed in (dbnrun.load(shop).impute(incomplete), pd.read_parquet("full.parquet")):
        assert list(imputed.dtypes) == list(incomplete.dtypes) and imputed.notna().all(axis=None)
        assert list(imputed.kind) == list(frame.kind) and imputed["size"]["b"] > 50
        assert imputed[4:].equals(incomplete[4:])
    assert incomplete.isna().to_numpy().sum() == 4


def test_samples_and_reconstructions_are_in_the_tables_own_units(cli, shop):
    cli("sample", shop, "--out", "new.csv", "--count", 200, "--steps", 100)
    new = pd.read_csv("new.csv")
    is_big = new.kind == "'=big"
    assert 0.15 < is_big.mean() < 0.85 and new["size"].dtype == int and new.price.nunique() > 50
    assert ((new.price > 5) == is_big).mean() > 0.85
    cli("reconstruct", shop, shop.parent / "shop.csv", "--out", "again.csv")
    missing_mask = pd.read_csv("again.csv")["size"] - pd.read_csv(shop.parent / "shop.csv")["size"]
    assert missing_mask.abs().mean() < 6
    assert "write a .csv" in cli.fails("sample", shop, "--out", "new.npy")
    assert "task=generate" in cli.fails("sample", shop, "--out", "new.csv", "--label", "a")


def test_an_autoencoder_gives_codes_reconstructions_and_a_map(cli, tiny):
    settings = ["task=autoencode", "layers=[12,2]", "finetune.max_epochs=40", "figures=true"]
    cli("run", tiny, *settings, "--out", "run")
    model, x = dbnrun.load("run"), np.load("tiny.npz")["x"]
    errors = np.square(model.reconstruct(x) - x).sum(axis=(1, 2))
    scores = json.loads(cli("evaluate", "run", "tiny.npz", "--json").stdout)
    assert scores["squared_error"] == pytest.approx(errors.mean(), rel=1e-4) and errors.mean() < 7
    assert_allclose(model.score(x), errors, rtol=1e-4)
    cli("transform", "run", "tiny.npz", "--layer", 1, "--out", "first.npy")
    assert np.load("first.npy").shape == (120, 12) and Path("run/figures/map.png").exists()
    assert "no layer 3" in cli.fails("transform", "run", "tiny.npz", "--layer", 3, "--out", "x.npy")
    cli("export", "run", "--out", "m.onnx")
    (codes,) = onnxruntime.InferenceSession("m.onnx").run(
        ["code"], {"input": np.float32(x).reshape(120, -1)}
    )
    assert_allclose(codes, model.transform(x), atol=1e-4)
    assert "autoencoder" in cli.fails("predict", "run", "tiny.npz")


@pytest.mark.parametrize("layers", ["[12,16]", "[16]"])
def test_a_belief_net_classifies_and_draws_the_label_asked_for(cli, tiny, layers):
    settings = [f"layers={layers}", "finetune.max_epochs=60", "finetune.learning_rate=0.02"]
    cli(
        "run",
        tiny,
        "task=generate",
        *settings,
        "pretrain.max_epochs=40",
        "finetune={keep: last, schedule: cosine}",
        "--out",
        "run",
    )
    assert read_json("run/metrics.json")["test"]["accuracy"] == 1
    cli("sample", "run/model.npz", "--label", "b", "--out", "b.npy", "--count", 40, "--steps", 100)
    x = np.load("tiny.npz")["x"]
    patterns = x.reshape(40, 3, 8, 8).mean(axis=0)
    missing_mask = np.square(np.load("b.npy")[:, None] - patterns).sum(axis=(2, 3))
    assert (missing_mask.argmin(axis=1) == 1).mean() > 0.85
    assert "3 classes" in cli.fails("sample", "run", "--label", "z", "--out", "z.npy")
    cli("export", "run", "--out", "m.onnx")
    p, _ = onnxruntime.InferenceSession("m.onnx").run(
        None, {"input": np.float32(x).reshape(120, -1)}
    )
    assert_allclose(p, dbnrun.load("run").predict_proba(x), atol=1e-4)


@pytest.mark.parametrize(("config", "layers"), [("default", [12]), ("autoencoder", [12, 2])])
def test_the_transformer_scores_and_inverts(tiny, rng, config, layers):
    x = np.load("tiny.npz")["x"].reshape(120, -1)
    rates = {"pretrain.learning_rate": 0.02, "finetune.learning_rate": 0.02}
    fitted = pickle.loads(
        pickle.dumps(RBMTransformer(layers, config=config, overrides=rates).fit(x))
    )
    assert np.abs(fitted.inverse_transform(fitted.transform(x)) - x).mean() < 0.22
    noise = rng.random((50, 64)) < 0.4
    assert np.median(fitted.score_samples(x)) > fitted.score_samples(noise).max()


def test_the_classifier_can_be_a_belief_net(tiny):
    x, y = (np.load("tiny.npz")[name] for name in "xy")
    fitted = DBNClassifier([12, 16], overrides={"task": "generate"}).fit(x.reshape(120, -1), y)
    assert fitted.score(x.reshape(120, -1), y) > 0.95
    assert fitted.model_.sample(3, "a", steps=4).shape == (3, 64)


def test_moments_keep_their_time_of_day_and_their_zone(rng):
    minutes = np.sort(rng.integers(200, size=200))
    when = pd.Timestamp("2024-03-05 22:00", tz="Asia/Tokyo") + pd.to_timedelta(minutes, "min")
    frame = pd.DataFrame({"when": when, "wear": minutes + rng.random(200)})
    model = RBMTransformer([12], overrides={"pretrain.max_epochs": 60}).fit(frame).model_
    incomplete = frame.assign(when=frame.when.mask(frame.index == 50))
    for imputed in (model.impute(incomplete), model.impute(pa.table(incomplete)).to_pandas()):
        assert abs(imputed.when[50] - frame.when[50]) < pd.Timedelta(hours=1)


def test_scores_of_different_inputs_are_not_ranked(cli, tiny):
    result = cli("sweep", tiny, "task=autoencode", "data.scaling=none,standard", "--out", "s")
    assert "encode it differently" in result.stdout


def test_filled_cells_are_written_as_their_column_is(cli, rng):
    rows = [f"{n % 50 + 0.5}%,${100 + n}.25,{13 + n % 9}/02/2021,k{n % 2}" for n in range(80)]
    Path("t.csv").write_text(
        "\n".join(["share,cost,day,kind", *rows, ",,,k1", "1.5%,$1,13/02/2021,k7"])
    )
    Path("known.csv").write_text("\n".join(["share,cost,day,kind", *rows]))
    cli("run", "data.train=known.csv", "data.label_column=false", *QUICK, "--out", "run")
    cli("impute", "run", "t.csv", "--out", "full.csv")
    imputed = Path("full.csv").read_text().splitlines()[-2]
    assert re.fullmatch(r"\d\d(\.\d)?%,\$1\d\d(\.\d\d?)?,[12]\d/02/2021,k1", imputed)
    cli(
        "run",
        "autoencoder",
        "data.train=known.csv",
        "data.label_column=false",
        *QUICK,
        "layers=[8,2]",
        "--out",
        "codes",
    )
    new = pd.read_csv("known.csv")[:3].assign(kind=["k0", "k1", "k7"])
    assert dbnrun.load("codes").score(new).argmax() == 2
