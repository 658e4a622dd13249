"""Out-of-fold predictions, for scoring and calibration where validation rows are too few."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dbnrun.arrays import Array
from dbnrun.training.stages.network_stage import LabelledDataset, NetworkStage, predict_outputs
from dbnrun.training.trainer import Trainer

Fold = tuple[Array, Array]
"""The indices of the labelled rows to train on, and of those to hold out."""


def predict_out_of_fold(
    build_stage: Callable[[Array], NetworkStage[Any]],
    dataset: LabelledDataset,
    folds: Iterable[Fold],
    seed: int,
) -> tuple[Array, Array]:
    """Train `build_stage(training_indices)` for each fold, and apply it to the held-out rows.

    Returns their indices in `dataset`, and their outputs, shape (n_held_out, n_outputs).
    """
    indices, outputs = [], []
    for training_indices, held_out_indices in folds:
        network = Trainer("trial", seed, build_stage(training_indices)).fit()
        indices.append(held_out_indices)
        outputs.append(predict_outputs(network, dataset.loader.select(held_out_indices)))
    return np.concatenate(indices), np.concatenate(outputs)
