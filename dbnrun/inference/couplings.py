"""The effective coupling of each pair of columns (Tubiana, Cocco and Monasson, 2019)."""

from pathlib import Path

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.random import make_rng
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.feature_encoders import OneHotEncoder
from dbnrun.data.schema import FEATURE, Schema
from dbnrun.errors import RunError
from dbnrun.io import files
from dbnrun.models.modes import search_modes
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import GibbsSampler

MAX_COLUMNS = 5000
_PSEUDOCOUNT = 0.5  # the weight of uniform frequencies, as in Morcos et al. (2011)
_SAMPLER, _SEARCH_STEPS = GibbsSampler(10), 50


def compute_couplings(encoder: Encoder, rbm: RBM) -> Array:
    """Return the corrected coupling scores, shape (n_columns, n_columns), with a zero diagonal.

    The mean second derivative of −F(v) is Jᵢⱼ = Σₖ Wᵢₖ Wⱼₖ ⟨Var(hₖ | v)⟩. A pair of columns scores
    the norm of its block of J, with each unit weighted by how much it varies, and without gaps.
    """
    column_count, rng = encoder.schema.feature_count, make_rng(0, "couplings")
    if rbm.connection.geometry or not 3 <= column_count <= MAX_COLUMNS:
        raise RunError(f"couplings needs a dense RBM of 3 to {MAX_COLUMNS:,} columns")
    if rbm.fill_values is None:
        modes = search_modes(rbm, _SEARCH_STEPS, rng) if rbm.modes is None else rbm.modes
        v, z = _SAMPLER.run_chains(rbm, modes, rng)
        h, scales = rbm.hidden.compute_mean(z), v.std(axis=0)
    else:
        h, scales = rbm.compute_hidden_mean(rbm.fill_values[None]), np.ones(len(rbm.weights))
    factors = rbm.weights * np.sqrt((h * (1 - h)).mean(axis=0))  # J = factors · factorsᵀ
    for feature_encoder, units in encoder.encoder_slices:
        if isinstance(feature_encoder, OneHotEncoder):
            frequencies = np.array(feature_encoder.frequencies)
            factors[units] -= frequencies @ factors[units]
            frequencies += _PSEUDOCOUNT * (1 / len(frequencies) - frequencies)
            scales[units] = np.sqrt(frequencies)
            scales[units.start] *= not encoder.schema.alphabet
    factors *= scales[:, None]
    squares, columns = np.zeros((column_count, column_count)), encoder.input_features
    for column in range(column_count):
        block = np.square(factors[columns == column] @ factors.T).sum(axis=0)
        squares[column] = np.bincount(columns, block, column_count)
    return correct_average_product(np.sqrt((squares + squares.T) / 2))


def write_couplings(path: Path, scores: Array, schema: Schema) -> None:
    """Write each pair once, strongest first. Its positions in the training file count from 1."""
    i, j = np.triu_indices(len(scores), 1)
    order = np.argsort(-scores[i, j], kind="stable")
    positions = 1 + np.array(schema.find_positions(FEATURE) or range(len(scores)))
    table = np.column_stack([positions[i], positions[j], scores[i, j]])[order]
    with files.open_atomic(path) as file:
        np.savetxt(file, table, "%d,%d,%.6g", header="i,j,score", comments="")


def correct_average_product(scores: Array) -> Array:
    """Subtract meanᵢ · meanⱼ / mean, over the pairs of different columns (Dunn et al., 2008)."""
    is_pair = ~np.eye(len(scores), dtype=bool)
    means = scores.mean(axis=1, where=is_pair)
    return np.where(is_pair, scores - np.outer(means, means) / max(means.mean(), 1e-30), 0)
