"""dbnrun's real training path, and its matrix products alone.

A contender takes the work and its data, and returns the function to time. That returns a second
function, which hands over the result after the clock has stopped.
"""

from functools import partial
from itertools import pairwise

import numpy as np
from work import load, make_random_parameters

from dbnrun.backend import create_backend, use_backend
from dbnrun.config.schema import Config
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.array_files import create_dataset
from dbnrun.experiment.data_loading import split_for_task
from dbnrun.experiment.experiment import build_experiment
from dbnrun.experiment.pipeline import StageRunner, run_pipeline
from dbnrun.models.annealing import MixturePath
from dbnrun.models.rbm import RBM


def _build_experiment(work, x, y):
    stage = {
        "learning_rate": work.rate,
        "momentum": work.momentum,
        "batch_size": work.batch,
        "max_epochs": work.epochs,
    }
    chain = {"gibbs_steps": work.steps, "persistent": work.persistent}
    chain["sample_visible"] = work.sample_visible
    config = Config(
        layers=list(work.hidden),
        data={"validation_share": 0, "scaling": "none"},
        pretrain=stage | chain if work.kind == "rbm" else None,
        finetune=stage | {"keep": "last", "activation": "rectified"},
    )
    splits = split_for_task(config, create_dataset("x", ReadOptions(), x, y))
    return build_experiment(config, splits, finetunes=work.kind != "rbm")


def dbnrun(work, x, y, backend_name="numpy", precision="float32"):
    backend = create_backend(backend_name, precision=precision)
    if work.kind == "ais":
        rbm = RBM(*make_random_parameters(work)).map_arrays(backend.to_device)
        rng = np.random.default_rng(0)

        def anneal():
            with use_backend(backend), backend.optimize_for_steps(work.batch, rbm.weight_count):
                estimate = MixturePath(rbm, rbm.hidden_bias[None]).anneal_forward(
                    work.batch, work.steps, rng
                )
            return estimate.compute_log_mean_weight

        return anneal
    experiment, (test_x, test_y) = _build_experiment(work, x, y), load(work, "test")

    def train():
        with use_backend(backend):
            rbms, model, _ = run_pipeline(experiment, StageRunner(0))
        if work.kind == "rbm":
            return lambda: rbms[0][:3]
        return lambda: np.mean(model.network.compute_outputs(test_x).argmax(axis=1) == test_y)

    return train


dbnrun_torch = partial(dbnrun, backend_name="torch")
dbnrun_torch_bfloat16 = partial(dbnrun, backend_name="torch", precision="bfloat16")


def products(work, x, y):
    """Each product in whichever layout is fastest here, on warm operands and into a buffer."""
    from timeit import repeat

    def fastest(rows, inner, columns, left_transposed=False, right_transposed=False):
        a = np.ones((rows, inner), np.float32, "F" if left_transposed else "C")
        b = np.ones((inner, columns), np.float32, "F" if right_transposed else "C")
        forms = [(a, b, np.empty((rows, columns), np.float32))]
        forms.append((b.T, a.T, np.empty((columns, rows), np.float32)))
        return min(forms, key=lambda form: min(repeat(lambda: np.matmul(*form), number=3)))

    n, sizes = work.batch, [x.shape[1], *work.hidden]
    if work.kind == "net":
        step = []
        for layer, (below, above) in enumerate(pairwise([*sizes, 10])):
            step += [fastest(n, below, above), fastest(below, n, above, left_transposed=True)]
            step += [fastest(n, above, below, right_transposed=True)] if layer else []
    else:
        visible, hidden = sizes
        up = fastest(n, visible, hidden)
        long_chain = work.kind == "ais" or work.steps > 5  # can afford a transposed copy of W
        step = [fastest(n, hidden, visible, right_transposed=not long_chain), up] * work.steps
        if work.kind == "rbm":
            step += [up, fastest(visible, 2 * n, hidden, left_transposed=True)]

    def run():
        for _ in range(1 if work.kind == "ais" else work.epochs * work.rows // n):
            for operands in step:
                np.matmul(*operands)
        return lambda: None

    return run
