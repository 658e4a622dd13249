"""Ranking labelled examples by how strongly a model's outputs contradict their labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array
from dbnrun.tasks import SupervisedTask


class RankedExamples(NamedTuple):
    """Each array has one entry per example, by decreasing loss."""

    indices: Array
    labels: Array
    predictions: Array  # as text
    losses: Array  # for classes and strings, −log p(label)
    is_wrong: Array


def rank_by_loss(
    task: SupervisedTask, outputs: Iterable[Array], targets: Array, labels: Array
) -> RankedExamples:
    """`outputs` are consecutive chunks. A label that the task cannot output has infinite loss."""
    losses, chunks, end = np.full(len(targets), np.inf), [], 0
    for chunk in outputs:
        rows, end = np.arange(end, end + len(chunk)), end + len(chunk)
        if (mask := task.is_learnable(targets[rows])).any():
            losses[rows[mask]] = task.compute_loss_and_gradient(chunk[mask], targets[rows[mask]])[0]
        chunks.append(next(iter(task.format_predictions(chunk).values())))
    predictions = np.concatenate(chunks)
    predictions = np.char.mod("%.6g", predictions) if task.has_ordered_labels else predictions
    is_wrong = (
        (predictions != labels) if task.has_frames else task.encode_labels(predictions) != targets
    )
    order = np.argsort(-losses, kind="stable")
    return RankedExamples(order, labels[order], predictions[order], losses[order], is_wrong[order])
