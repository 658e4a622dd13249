"""A small RBM, fitted by L-BFGS to its exact likelihood, from which equilibrium training starts.

Its few hidden units learn the data's main clusters with no sampling, so none can be lost.
"""

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.models.partition_function import enumerate_hidden_states
from dbnrun.models.rbm import RBM
from dbnrun.models.units import Units
from dbnrun.training.equilibrium.natural_gradient import Whitening

MAX_UNITS = 10
_L2 = 1e-4
_INITIAL_STD = 0.1  # of the whitened weights


def compute_hidden_distribution(rbm: RBM) -> tuple[Array, Array, Array, float]:
    """Return all hidden states h, their visible pre-activations, p(h), and log Z."""
    h, z, log_p = enumerate_hidden_states(rbm, 0, 2 ** len(rbm.hidden_bias))
    log_z = float(np.logaddexp.reduce(log_p))
    return h, z, np.exp(log_p - log_z).astype(h.dtype), log_z


def compute_exact_gradient(rbm: RBM, v: Array) -> tuple[float, Array, Array, Array]:
    """Return the mean of −log p over the rows of `v`, and its gradients for W, b and c."""
    h_model, z, p, log_z = compute_hidden_distribution(rbm)
    v_model, z = rbm.visible.compute_mean(z), rbm.compute_hidden_preactivation(v)
    h = rbm.hidden.compute_mean(z)
    return (
        float(rbm.compute_free_energy(v, z).mean()) + log_z,
        v_model.T @ (h_model * p[:, None]) - v.T @ h / len(v),
        p @ v_model - ops.mean_rows(v),
        p @ h_model - ops.mean_rows(h),
    )


def fit_exact_rbm(
    visible: Units,
    unit_count: int,
    whitening: Whitening,
    train: Array,
    validation: Array,
    iteration_count: int,
    rng: Generator,
) -> RBM:
    """Return the iterate with the best likelihood of `validation`. All arrays are NumPy's.

    The search is over whitened, centred parameters, in which all directions are about as steep.
    """
    from scipy.optimize import minimize  # slow to import

    mean, count = whitening.mean, unit_count
    base_bias = visible.compute_bias_from_mean(mean)

    def build_rbm(vector: Array) -> RBM:
        vector = vector.astype(np.float32)
        columns = whitening.apply(vector[count:].reshape(len(mean), count + 1))
        columns = visible.mask_unused(columns.T).T
        w = columns[:, :count].copy()
        b = base_bias + columns[:, count] - w.sum(axis=1) / 2
        return RBM(w, b, vector[:count] - mean @ w, visible)

    def compute_loss_and_gradient(vector: Array) -> tuple[float, Array]:
        loss, dw, db, dc = compute_exact_gradient(rbm := build_rbm(vector), train)
        dw += _L2 * rbm.weights - db[:, None] / 2 - np.outer(mean, dc)
        columns = whitening.apply_transposed(np.column_stack([dw, db]))
        loss += _L2 / 2 * float(np.square(rbm.weights).sum())
        return loss, np.concatenate([dc, columns.ravel()], dtype=float)

    initial = rng.normal(0, _INITIAL_STD, count + len(mean) * (count + 1)) / np.sqrt(len(mean))
    best_loss, best_rbm = np.inf, build_rbm(initial)

    def keep_if_best(vector: Array) -> None:
        nonlocal best_loss, best_rbm
        rbm = build_rbm(vector)
        loss = rbm.compute_free_energy(validation).mean() + compute_hidden_distribution(rbm)[3]
        if loss < best_loss:
            best_loss, best_rbm = loss, rbm

    minimize(  # type: ignore[call-overload]
        compute_loss_and_gradient,
        initial,
        method="L-BFGS-B",
        jac=True,
        callback=keep_if_best,
        options={"maxfun": iteration_count, "ftol": 1e-8},
    )
    return best_rbm
