"""Permutation feature importance."""

import numpy as np

from dbnrun.arrays import Array, iter_chunks
from dbnrun.inference.model import Model


def compute_permutation_importance(
    model: Model, raw: Array, targets: Array, rng: np.random.Generator
) -> Array:
    """Return the increase in loss from shuffling each feature of `raw`, shape (n_features,)."""

    def compute_loss(rows: Array) -> float:
        outputs = np.concatenate(list(model.iter_outputs(iter_chunks(rows))))
        return model.require_supervised_task().compute_mean_loss(outputs, targets)

    shuffled, losses = raw.copy(), []
    for feature in range(raw.shape[1]):
        shuffled[:, feature] = rng.permutation(raw[:, feature])
        losses.append(compute_loss(shuffled))
        shuffled[:, feature] = raw[:, feature]
    return np.asarray(np.array(losses) - compute_loss(raw))
