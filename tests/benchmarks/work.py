"""The rows of the training benchmark, and one measure of quality for every contender."""

from dataclasses import dataclass, replace

import numpy as np
from common import load_generated


@dataclass(frozen=True)
class Work:
    kind: str  # rbm, net or ais
    data: str
    rows: int
    hidden: tuple
    batch: int
    peers: tuple
    steps: int = 1
    epochs: int = 1
    rate: float = 0.05
    momentum: float = 0.0
    persistent: bool = False
    sample_visible: bool = True

    @property
    def gaussian(self):
        return self.data == "standardised"


FRAMEWORKS = ("torch", "jax", "torch_bfloat16")
CD, PCD = ("learnergy", "rbms", *FRAMEWORKS), ("sklearn", "rbms", *FRAMEWORKS)
LONG = Work("rbm", "letters", 850, (100,), 10, CD, steps=35, epochs=2, rate=0.001, momentum=0.9)
WIDE = Work("rbm", "mnist", 10_000, (500,), 100, CD)
DEEP = Work("net", "mnist", 10_000, (500, 500, 2000), 100, ("sklearn", *FRAMEWORKS), momentum=0.9)
ROWS = {
    "RBM 841×100, CD-35, batch 10": LONG,
    "RBM 784×256, PCD-1, batch 10": Work(
        "rbm", "mnist", 5000, (256,), 10, PCD, rate=0.01, persistent=True
    ),
    "RBM 784×500, CD-1, batch 100": WIDE,
    "Gaussian RBM 784×500, CD-1, batch 100": replace(
        WIDE,
        data="standardised",
        rate=0.005,
        sample_visible=False,
        peers=("learnergy", *FRAMEWORKS),
    ),
    "RBM 4096×1024, PCD-1, batch 256": Work(
        "rbm", "enlarged", 3840, (1024,), 256, PCD, rate=0.01, persistent=True
    ),
    "net 784-500-500-2000-10, batch 100": DEEP,
    "net 784-100-300-100-50-10, batch 100": replace(DEEP, hidden=(100, 300, 100, 50), epochs=3),
    "AIS 784×500, 100 chains, 300 steps": replace(WIDE, kind="ais", steps=300, peers=("rbms",)),
    # Nothing was chosen by timing these. Replace them if that changes.
    "untuned: RBM 784×720, PCD-1, batch 160": replace(
        WIDE, rows=9600, hidden=(720,), batch=160, persistent=True, peers=PCD
    ),
    "untuned: net 784-400-200-100-10, batch 125": replace(
        DEEP, hidden=(400, 200, 100), batch=125, epochs=2
    ),
}


def load(work, split="train"):
    """Float32 rows and class numbers. The test part is only ever used to report quality."""
    x, y = load_generated("paper/shallow" if work.data == "letters" else "mnist/best", split)
    count = work.rows if split == "train" else 10_000 if work.kind == "net" else 1000
    x, y = x[:count], np.unique(y, return_inverse=True)[1][:count]
    if work.data == "enlarged":
        x = np.pad(x.repeat(2, axis=1).repeat(2, axis=2), [(0, 0), (4, 4), (4, 4)])
    x = x.reshape(len(x), -1).astype(np.float32)
    x /= x.max()
    if work.gaussian:
        return (x - np.float32(0.13)) / np.float32(0.31), y
    return x.round() if work.kind in ("rbm", "ais") else x, y


def compute_reconstruction_error(work, weights, visible_bias, hidden_bias):
    """The squared error of a mean-field reconstruction, for each unseen example."""
    x, _ = load(work, "test")
    h = (1 + np.tanh((x @ weights + hidden_bias) / 2)) / 2
    v = h @ weights.T + visible_bias
    return np.square((v if work.gaussian else (1 + np.tanh(v / 2)) / 2) - x).sum(axis=1).mean()


def make_random_parameters(work):
    rng = np.random.default_rng(0)
    shapes = [(784, *work.hidden), 784, work.hidden]
    return [0.03 * rng.standard_normal(shape, np.float32) for shape in shapes]
