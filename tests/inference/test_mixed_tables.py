"""One encoding, fitted on training rows, serves the commands, Python and ONNX alike."""

import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import read_json
from numpy.testing import assert_allclose

import dbnrun
from dbnrun.arrays import RowView
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.preprocessing.fitting import MAX_CATEGORIES, EncoderOptions, fit_encoder
from dbnrun.data.readers.dispatch import read_in_memory

RUN = ["run", "data.train=t.csv", "layers=[30]", "figures=false", "--out", "run"]


@pytest.fixture
def frame(cli, rng):
    colour = rng.choice(["red", "green (dark)", "blue", "1"], 300)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(300) < 0.1, np.nan, np.exp(3 * rng.normal(size=300))),
            "colour": np.where(rng.random(300) < 0.05, "?", colour),
            "when": pd.to_datetime(rng.integers(10**9, 11 * 10**8, 300), unit="s"),
            "label": np.where(colour == "red", "warm", "cool"),
        }
    )
    frame.to_csv("t.csv", index=False)
    summary = cli(*RUN).stderr
    for line in ("labels from label", "categories: colour", "dates and times: when", "cool, warm"):
        assert line in summary
    assert read_json("run/metrics.json")["train"]["accuracy"] > 0.95
    return frame


def test_files_frames_and_onnx_agree(cli, frame):
    model = dbnrun.load("run")
    frame.loc[:3, "colour"] = [" RED ", "pink", "", "1.0"]
    frame.to_csv("new.csv", index=False)
    expected = model.predict_proba("new.csv")
    assert_allclose(model.predict_proba(frame[frame.columns[::-1]]), expected)
    assert model.predict(frame)[0] == "warm"
    assert "unseen in training: 1 in colour" in cli("predict", "run", "new.csv").stderr

    cli("export", "run", "--out", "m.onnx")
    columns = {
        "size": frame["size"].to_numpy(np.float32),
        "colour": frame["colour"].to_numpy(object),
        "when": frame["when"].to_numpy("datetime64[s]").astype(float),
    }
    p, labels = onnxruntime.InferenceSession("m.onnx").run(None, columns)
    assert_allclose(p, expected, atol=1e-4)
    assert labels.tolist() == model.predict("new.csv").tolist()


def test_a_test_files_categories_stay_out_of_the_model(cli, frame):
    frame.assign(colour="pink").to_csv("test.csv", index=False)
    assert "300 in colour" in cli(*RUN, "data.test=test.csv", "--force").stderr
    with np.load("run/model.npz") as arrays:
        assert "red" in str(arrays["input_parts"]) and "pink" not in str(arrays["input_parts"])


def test_thousands_of_categories_take_little_memory(rng):
    frame = pd.DataFrame({"zip": [f"z{n}" for n in rng.integers(8000, size=50_000)]})
    data = read_in_memory("frame", frame, ReadOptions())
    tracemalloc.start()
    encoder, _ = fit_encoder(
        data.schema, RowView.from_array(data.x), data.categories, EncoderOptions()
    )
    assert encoder.transform(data.x[:1024]).shape[1] == MAX_CATEGORIES
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()


def test_values_in_other_units_are_mentioned(cli, frame):
    frame.assign(when=pd.Timestamp("1900-01-01")).to_csv("new.csv", index=False)
    assert "other units: when" in cli("predict", "run", "new.csv").stderr
    assert cli("predict", "run", "t.csv").stderr == ""


def test_pretraining_on_an_unlabelled_table_and_adding_labels_later(cli, rng):
    frame = pd.DataFrame({"region": rng.choice(["north", "south"], 60), "a": rng.normal(size=60)})
    frame.to_csv("all.csv", index=False)
    frame.assign(label=np.where(frame.a > 0, "up", "down")).to_csv("few.csv", index=False)
    cli("pretrain", "data.unlabelled=all.csv", "layers=[6,5,4]", "figures=false", "--out", "stack")
    finetune = ["finetune", "data.train=few.csv", "figures=false", "--from", "stack"]
    notes = cli(*finetune).stderr
    assert "labels from label" in notes and "down, up" in notes and "layers: 6, 5, 4" in notes
    assert "cannot be ignored now" in cli.fails(*finetune, "data.ignore_columns=[region]")
