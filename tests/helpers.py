"""Reference implementations and utilities that several test files share."""

import json
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

from dbnrun.models.rbm import RBM
from dbnrun.models.units import BERNOULLI
from dbnrun.training.trainer import Trainer


def enumerate_states(count):
    return np.array(list(product([0.0, 1.0], repeat=count)))


def make_random_rbm(rng, visible, hidden, units=BERNOULLI):
    return RBM(*(rng.normal(size=s) for s in [(visible, hidden), visible, hidden]), units)


def compute_joint(rbm):
    """Return every v, every h, and exp(−E(v, h)) from the definition of the energy."""
    v, h = map(enumerate_states, rbm.weights.shape)
    fields = (v @ rbm.visible_bias)[:, None] + h @ rbm.hidden_bias
    return v, h, np.exp(fields + v @ rbm.weights @ h.T)


def compute_finite_differences(function, array, step=1e-6):
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        original = array[index]
        array[index] = original + step
        above = function()
        array[index] = original - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = original
    return gradient


def read_json(path):
    return json.loads(Path(path).read_text())


def read_run_results(run):
    """Return all that `run` computed, in a form that compares bit for bit."""
    result = {name: Path(run, name).read_text() for name in ("history.csv", "metrics.json")}
    for path in Path(run).glob("*.npz"):
        with np.load(path) as arrays:
            result |= {(path.name, key): value.tobytes() for key, value in arrays.items()}
    return result


def start_process(*arguments, module="dbnrun", **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A child inherits an ignored SIGINT, as in a background job, but not a handler.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, **(pipes | options))
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


def encode_idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def train_stage(stage, seed=0):
    trainer = Trainer("stage", seed, stage)
    trainer.fit()
    return trainer
