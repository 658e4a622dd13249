"""A peer's process in `make races`: `racer.py PEER RACE FOLDER`. It imports nothing of dbnrun."""

import json
import sys
from functools import partial
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Recipe(NamedTuple):
    layers: tuple
    epochs: int
    batch: int
    rate: float
    dropouts: tuple = (0, 0)  # of the inputs, and of hidden units
    smoothing: float = 0
    steps: int = 1
    l2: float = 0
    shift: int = 0  # of the images, which are then mirrored too


# Each dense one reaches its goal in `races.py --tuning`. The convolutional ones are not tuned.
RECIPES = {
    "labels": Recipe((512, 256), 14, 256, 6e-3, (0.3, 0.1), 0.1),
    "few": Recipe((256, 128), 2, 256, 6e-3, (0.5, 0.1), 0.05),
    "autoencoder": Recipe((1280, 30), 6, 192, 1.4e-2, l2=1.5e-3),
    "rbm": Recipe((500,), 26, 128, 3e-3, l2=1e-5),
    "captcha": Recipe((16, 32, 64, 128), 4, 32, 6e-3, l2=2e-4),
    "cifar": Recipe((32, 64, 128, 128), 14, 64, 3e-3, smoothing=0.05, l2=1e-3, shift=2),
    "wide": Recipe((4096, 4096, 4096), 10, 1024, 1e-3, (0.2, 0.3), 0.1),  # no goal, and untuned
}
IMAGE_RACES = ("captcha", "cifar")
# Where zeros are skipped, it is quicker to drop inputs to the background than to their mean.
OURS = RECIPES | {
    "labels": RECIPES["labels"]._replace(epochs=16, dropouts=(0.2, 0.1)),
}


def propagate_labels(x, y):
    """Poisson learning over ten neighbours, found by scikit-learn."""
    from sklearn.decomposition import PCA
    from sklearn.neighbors import kneighbors_graph

    adjacency = kneighbors_graph(PCA(50).fit(x[::10]).transform(x), 10, mode="distance")
    distances = np.square(adjacency.data.reshape(-1, 10))
    adjacency.data = (
        np.exp(-4 * distances / distances.max(axis=1, keepdims=True)).ravel().astype(np.float32)
    )
    adjacency, known = adjacency + adjacency.T, y >= 0
    sources, degree = np.eye(10, dtype=np.float32)[y[known]], np.asarray(adjacency.sum(axis=1))
    u = before = np.zeros((len(x), 10), np.float32)
    for _ in range(50):
        inflow = adjacency @ u
        inflow[known] += sources - sources.mean(axis=0)
        u, before = inflow / degree + 0.8 * (u - before), u
    for step in np.abs(u).mean() * np.geomspace(4, 0.5, 60):  # until the classes are even
        u = u + step * (0.1 - np.bincount(u.argmax(axis=1), minlength=10) / len(u))
    return np.where(known, y, u.argmax(axis=1))


def load(path):
    with np.load(path) as arrays:
        x, y = arrays["x"].reshape(len(arrays["y"]), -1), arrays["y"]
    return x / np.float32(x.max()), np.where(y == "", "-1", y).astype(int)


def score_images(recipes, race, directory, options):
    """Return the accuracy of a convolutional network, on classes or on whole strings."""
    train, test = (dict(np.load(directory / f"{race}{suffix}.npz")) for suffix in ("", "-test"))
    x, test_x = (a["x"].reshape(*a["x"].shape[:3], -1).astype(np.float32) for a in (train, test))
    is_text = race == "captcha"
    names, y = np.unique(train["y"].view("U1") if is_text else train["y"], return_inverse=True)
    y = 1 + y.reshape(len(x), -1) if is_text else y
    predicted = recipes.convolutional_network(RECIPES[race], x, y, test_x, **options)
    if not is_text:
        return np.mean(names[predicted] == test["y"])
    strings = ["".join(names[t - 1] for t, _ in groupby(path[0]) if t) for path in predicted]
    return np.mean(strings == test["y"])


def main(peer, race, directory):
    options = {"half": True} if "bfloat16" in peer else {}
    options |= {"graphs": True} if "graphs" in peer else {}
    options |= {"device": "cuda"} if "cuda" in peer else {}  # JAX takes any GPU unasked
    recipes, recipe = import_module(f"{peer.split()[0]}_recipes"), RECIPES[race]
    if race in IMAGE_RACES:
        scores = {"accuracy": float(score_images(recipes, race, directory, options))}
        return (directory / "metrics.json").write_text(json.dumps({"test": scores}))
    x, y = load(directory / f"{race}.npz")
    if race == "rbm":
        w, b, c = recipes.rbm(recipe, x, **options)
        return np.savez(directory / "rbm-1.npz", weights=w, visible_bias=b, hidden_bias=c)
    test, true = load(directory / "test.npz")
    outputs = partial(recipes.network, recipe, x, test=test, **options)
    if race == "autoencoder":
        rebuilt = (1 + np.tanh(outputs(None) / 2)) / 2
        scores = {"squared_error": float(np.square(rebuilt - test).sum(axis=1).mean())}
    else:
        predicted = outputs(propagate_labels(x, y) if race == "few" else y).argmax(axis=1)
        scores = {"accuracy": float(np.mean(predicted == true))}
    return (directory / "metrics.json").write_text(json.dumps({"test": scores}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
