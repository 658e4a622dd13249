"""`make bench-default`: the untouched `default` config beside scikit-learn's default MLP.

Set UCI_LETTERS to UCI's letter-recognition file, with a header row, to include it.
"""

import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import load_generated, write_report
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dbnrun
from dbnrun.estimator import DBNClassifier
from dbnrun.runs.manifest import load_metrics
from dbnrun.sweep.intervals import MeanEstimate
from dbnrun.tasks.metrics import compute_calibration_curve


def load_large_sets(directory):
    for name, change in [("MNIST", lambda x: x), ("inverted MNIST", lambda x: 255 - x)]:
        for split in ("train", "test"):
            x, y = load_generated("mnist/best", split)
            np.savez(directory / f"{split}.npz", x=change(x), y=y)
        yield name, directory / "train.npz", directory / "test.npz"
    if path := os.environ.get("UCI_LETTERS"):
        header, *rows = Path(path).read_bytes().splitlines(keepends=True)
        (directory / "train.csv").write_bytes(header + b"".join(rows[:16_000]))
        (directory / "test.csv").write_bytes(header + b"".join(rows[16_000:]))
        yield "UCI letters", directory / "train.csv", directory / "test.csv"


def compute_calibration_error(run, test):
    model = dbnrun.load(run)
    data = model.read_data(test)
    stated, actual, counts = compute_calibration_curve(
        model.predict_proba(data).max(axis=1), model.predict(data) == data.labels
    )
    return np.average(np.abs(stated - actual), weights=counts)


def evaluate_large_sets():
    with tempfile.TemporaryDirectory() as scratch:
        for name, train, test in load_large_sets(Path(scratch)):
            started = time.perf_counter()
            files = [f"data.train={train}", f"data.test={test}"]
            run = dbnrun.run("default", *files, out=Path(scratch, name))
            accuracy = 100 * load_metrics(run)["test"]["accuracy"]
            seconds = time.perf_counter() - started
            yield [
                name,
                f"{accuracy:.2f}",
                f"{compute_calibration_error(run, test):.3f}",
                f"{seconds:.0f}",
            ]


def evaluate_small_sets():
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for name in ("iris", "wine", "breast_cancer", "digits"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        models = DBNClassifier(), make_pipeline(StandardScaler(), MLPClassifier(random_state=0))
        candidate, baseline = (100 * cross_val_score(model, x, y, cv=folds) for model in models)
        difference = MeanEstimate.from_values((candidate - baseline).tolist())
        yield [
            name,
            len(x),
            f"{candidate.mean():.1f}",
            f"{baseline.mean():.1f}",
            f"{difference:+.1f}",
        ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    small = ["data", "rows", "default %", "MLP %", "difference by fold"]
    tables = {
        "Test accuracy": (
            ["data", "accuracy %", "calibration error", "seconds"],
            list(evaluate_large_sets()),
        ),
        "Five-fold cross-validation": (small, list(evaluate_small_sets())),
    }
    write_report("default", tables)
