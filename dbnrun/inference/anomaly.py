"""Anomaly scores: −log p of a row under the first RBM, up to a constant."""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.feature_encoders import OneHotEncoder, PiecewiseLinearEncoder
from dbnrun.data.preprocessing.scaling import MAX_SCALED_VALUE
from dbnrun.inference.imputation import encode_with_mean_field
from dbnrun.models.composite_units import CompositeUnits
from dbnrun.models.rbm import RBM

_UNSEEN_VALUE_PENALTY = 12.0  # nats, as for a probability of 1 in 160,000


def compute_anomaly_scores(encoder: Encoder, rbm: RBM, raw: Array) -> Array:
    """Return the free energy of each row of `raw` plus penalties, shape (n_samples,).

    A bin's probability becomes a density through its width. Quantile bins also fit a cluster of
    outliers, so each number adds its −log p under a normal distribution too.
    """
    v = encode_with_mean_field(encoder, rbm, raw)
    scores: Array = rbm.compute_free_energy(v) + compute_novelty_penalties(encoder, raw)
    binned = [
        (e, columns)
        for e, columns in encoder.encoder_slices
        if isinstance(e, PiecewiseLinearEncoder)
    ]
    if binned and isinstance(rbm.visible, CompositeUnits):
        scores += sum(e.compute_log_bin_width(raw, v[:, columns]) for e, columns in binned)
        scaled = encoder.scaler.transform(raw[:, encoder.numeric_features]).astype(float)
        scores += np.vecdot(scaled, scaled) / 2
    return scores


def compute_novelty_penalties(encoder: Encoder, raw: Array) -> Array:
    """Return each row's penalty for unseen categories, and for new values of constant features."""
    one_hots = (e for e in encoder.feature_encoders if isinstance(e, OneHotEncoder))
    unseen = (e.is_missing(raw) & ~np.isnan(raw[:, e.feature]) for e in one_hots)
    penalties = np.asarray(_UNSEEN_VALUE_PENALTY * sum(unseen, np.zeros(len(raw))))
    if not encoder.schema.is_image and (is_constant := encoder.scaler.scale == 0).any():
        constants = encoder.scaler.offset[is_constant]
        values = raw[:, np.array(encoder.numeric_features)[is_constant]]
        distances = np.nan_to_num(np.abs(values - constants) / np.maximum(1, np.abs(constants)))
        distances = distances.clip(max=MAX_SCALED_VALUE)
        penalties += (_UNSEEN_VALUE_PENALTY * (distances > 1e-6) + np.square(distances) / 2).sum(
            axis=1
        )
    return penalties
