"""`make bench-libraries`: predicting beside ONNX Runtime, and reading beside PyArrow alone."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from common import load_generated, write_report
from pyarrow import csv

import dbnrun
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_dataset
from dbnrun.inference.export.model import export_onnx

ROWS, TURNS = 100_000, 7
BRIEF = ["pretrain=null", "finetune.max_epochs=1", "figures=false"]


def time_interleaved(title, candidate, baseline):
    seconds = {candidate: [], baseline: []}
    for function in [candidate, baseline] * TURNS:
        time.sleep(0.15)  # lets the other's threads stop spinning
        started = time.perf_counter()
        function()
        seconds[function].append(time.perf_counter() - started)
    item, other = map(statistics.median, seconds.values())
    return [title, f"{item:.2f}", f"{other:.2f}", f"{item / other:.2f}"]


def make_mixed_table(rng, rows):
    frame = pd.DataFrame(rng.lognormal(size=(rows, 10)).round(3)).add_prefix("size ")
    for number in range(5):
        frame[f"kind {number}"] = rng.choice([f"sort {n}" for n in range(12)], rows)
    return frame.assign(label=np.where(frame["size 0"] > 1, "high", "low"))


def time_prediction(title, directory, train, data, inputs, *settings):
    model = dbnrun.load(
        dbnrun.run("default", f"data.train={train}", *BRIEF, *settings, out=directory / title)
    )
    session = onnxruntime.InferenceSession(export_onnx(model).SerializeToString())
    return time_interleaved(
        f"predict {len(data):,} {title}",
        lambda: model.predict_proba(data),
        lambda: session.run(["probabilities"], inputs),
    )


def rows(directory):
    (x, y), rng = load_generated("mnist/best", "train"), np.random.default_rng(0)
    np.savez(directory / "digits.npz", x=x[:2000], y=y[:2000])
    many = x[np.arange(ROWS) % len(x)].reshape(ROWS, -1).astype(np.float32)
    for title, x_new, settings in [
        ("digits, dense", many, ["layers=[800,500]"]),
        ("digits, convolutional", many[:10_000], []),
    ]:
        yield time_prediction(
            title, directory, directory / "digits.npz", x_new, {"input": x_new}, *settings
        )

    make_mixed_table(rng, 10_000).to_csv(directory / "few.csv", index=False)
    frame = make_mixed_table(rng, ROWS).drop(columns="label")
    columns = {n: c.to_numpy(np.float32 if "size" in n else object) for n, c in frame.items()}
    yield time_prediction("rows of a mixed table", directory, directory / "few.csv", frame, columns)

    digits = pd.DataFrame(x.reshape(len(x), -1)).add_prefix("p").assign(label=y)
    tables = {
        "60,000 × 785 pixels": digits,
        "1,000,000 × 16 mixed": make_mixed_table(rng, 1_000_000),
    }
    for title, table in tables.items():
        table.to_csv(path := directory / "large.csv", index=False)
        yield time_interleaved(
            f"read a CSV of {title}",
            lambda p=path: read_dataset(p, ReadOptions()),
            lambda p=path: csv.read_csv(p),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["work", "dbnrun, s", "the library, s", "ours ÷ theirs"]
        write_report("libraries", {"Beside the libraries": (header, list(rows(Path(scratch))))})
