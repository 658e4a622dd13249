"""Scoring an RBM that omits missing units, by how well it predicts cells that are withheld."""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import run_mean_field

_REPETITIONS = 8


def compute_cell_errors(rbm: RBM, v: Array) -> Array:
    """Return the summed squared errors on withheld cells of `v`: the RBM's, and the means'.

    A row withholds the cells that another row has too, so a column's units stay together.
    """
    assert rbm.fill_values is not None
    xp, errors = ops.get_namespace(v), np.zeros(2)
    is_observed = ~xp.isnan(v)
    for shift in range(1, _REPETITIONS + 1):
        is_withheld = is_observed & xp.roll(is_observed, shift, axis=0)
        mean = rbm.visible.compute_mean(run_mean_field(rbm, xp.where(is_withheld, np.nan, v)))
        for index, prediction in enumerate((mean, rbm.fill_values)):
            errors[index] += float(xp.sum(xp.where(is_withheld, prediction - v, 0) ** 2))
    return errors


def compute_error_ratio(errors: Array) -> float:
    """Return the RBM's RMSE over the means', from the sums of `compute_cell_errors`."""
    return float(np.sqrt(errors[0] / errors[1])) if errors[1] else 1.0
