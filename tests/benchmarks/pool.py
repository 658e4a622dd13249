"""`make pool`: the untouched `default` config with awkward unlabelled rows, and without any.

TABLES and UCI_LETTERS are as for `make tables`. CIFAR names a directory or zip of CIFAR-10's
images, as train/CLASS/ and test/CLASS/. Arguments pick cases by a part of their name.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import load_generated, write_report
from tables import split

import dbnrun
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_subsets
from dbnrun.runs.manifest import load_manifest, load_metrics
from dbnrun.sweep.intervals import MeanEstimate

DRAWS = [int(draw) for draw in os.environ.get("DRAWS", "0,1,2").split(",")]
EVEN, TEN_TO_ONE = np.ones(10), np.array([10, 1] * 5)


def draw_with_fractions(y, fractions, count, rng):
    counts = np.round(count * fractions / fractions.sum()).astype(int)
    return np.concatenate(
        [rng.permutation(np.flatnonzero(y == str(c)))[:n] for c, n in enumerate(counts)]
    )


def save(directory, **splits):
    for name, (x, y) in splits.items():
        np.savez(directory / f"{name}.npz", x=x, **({} if name == "unlabelled" else {"y": y}))
    return {name: directory / f"{name}.npz" for name in splits}


def load_digits_case(label_fractions, pool_fractions, test_fractions, directory, rng):
    """110 labels and 4,000 unlabelled images."""
    (x, y), (test_x, test_y) = (load_generated("mnist/best", split) for split in ("train", "test"))
    labelled = draw_with_fractions(y, label_fractions, 110, rng)
    pool = draw_with_fractions(
        np.where(np.isin(np.arange(len(y)), labelled), "", y), pool_fractions, 4000, rng
    )
    test = draw_with_fractions(test_y, test_fractions, 4500, rng)
    return save(
        directory,
        train=(x[labelled], y[labelled]),
        unlabelled=(x[pool], None),
        test=(test_x[test], test_y[test]),
    )


def load_cifar_case(directory, rng):
    splits = read_subsets([Path(os.environ["CIFAR"])], ReadOptions())
    (x, y), test = (
        (item.x.reshape(-1, 32, 32, 3), item.labels) for item in (splits["train"], splits["test"])
    )
    labelled, pool = np.split(rng.permutation(len(x))[:5000], [500])
    return save(directory, train=(x[labelled], y[labelled]), unlabelled=(x[pool], None), test=test)


def table(name, directory, rng):
    """200 labels, and the other training rows unlabelled."""
    train, test = split(name, 0)
    train = train.iloc[rng.permutation(len(train))]
    splits = {"train": train[:200], "unlabelled": train[200:].drop(columns="target"), "test": test}
    for key, frame in splits.items():
        frame.to_csv(directory / f"{key}.csv", index=False)
    return {split: directory / f"{split}.csv" for split in splits}


SEVEN = np.array([1] * 7 + [0] * 3)
CASES = {
    "digits, classes 10:1": partial(load_digits_case, TEN_TO_ONE, TEN_TO_ONE, TEN_TO_ONE),
    "digits, even labels and a 10:1 pool": partial(load_digits_case, EVEN, TEN_TO_ONE, EVEN),
    "digits, a third of the pool in no class": partial(
        load_digits_case, SEVEN, SEVEN * 6 + (1 - SEVEN) * 7, SEVEN
    ),
    "Adult, 200 labels": partial(table, "adult"),
    "UCI letters, 200 labels": partial(table, "letters"),
    "spambase, 200 labels": partial(table, "spambase"),
    "CIFAR-10, 500 labels": load_cifar_case,
}


def row(name):
    scores, used = [], 0
    for draw in DRAWS:
        with tempfile.TemporaryDirectory() as scratch:
            paths = CASES[name](Path(scratch), np.random.default_rng(draw))
            settings = {f"data.{split}": path for split, path in paths.items()} | {"seed": draw}
            runs = [
                dbnrun.run(
                    "default", settings | item, "figures=false", out=f"{scratch}/{len(item)}"
                )
                for item in ({"data.unlabelled": None}, {})
            ]
            scores.append([100 * load_metrics(run)["test"]["accuracy"] for run in runs])
            notes = load_manifest(runs[1]).stages["finetune"].notes
            used += "learns from" in notes[-1]
            print(name, scores[-1], notes, file=sys.stderr)
    without, within = np.transpose(scores)
    difference = MeanEstimate.from_values((within - without).tolist())
    return [
        name,
        f"{without.mean():.1f}",
        f"{within.mean():.1f}",
        f"{difference:+.1f}",
        f"{used} of {len(DRAWS)}",
    ]


if __name__ == "__main__":
    names = [
        name for name in CASES if not sys.argv[1:] or any(split in name for split in sys.argv[1:])
    ]
    header = ["case", "no pool", "pool", "difference", "self-trained"]
    write_report("pool", {"Test accuracy, %": (header, list(map(row, names)))})
