"""Cross-validating whether unlabelled rows help.

They help where the classes form clusters. Where classes overlap, both self-training and
pre-training can be worse than the labels alone.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array
from dbnrun.models.rbm import RBM
from dbnrun.training.cross_validation import Fold, predict_out_of_fold
from dbnrun.training.semi_supervised.label_propagation import NeighbourGraph
from dbnrun.training.stages.finetuning import Finetuning
from dbnrun.training.stages.network_stage import LabelledDataset

FOLD_COUNT = 4
_MIN_HELD_OUT_LABELS = 500  # further folds are skipped once this many have been held out


class MethodComparison(NamedTuple):
    """For each method, whether it predicts each held-out label."""

    supervised: Array
    pretrained: Array | None
    propagated: Array

    def is_propagation_best(self) -> bool:
        """Return True if it leads each other method by a standard error of the difference."""
        a, others = self.propagated, (b for b in self[:2] if b is not None)
        return all((a > b).sum() - (a < b).sum() > np.sqrt((a != b).sum()) for b in others)

    def is_pretraining_harmful(self) -> bool:
        return self.pretrained is not None and self.pretrained.mean() < self.supervised.mean()

    def describe(self) -> str:
        names = "the labels alone", "after pre-training", "label propagation"
        scores = (f"{n} {x.mean():.0%}" for n, x in zip(names, self, strict=True) if x is not None)
        return f"cross-validation on {len(self.propagated):,} labels: {', '.join(scores)}"


def limit_folds(folds: Iterable[Fold]) -> list[Fold]:
    """Return the first `folds` that together hold out enough labels."""
    selected: list[Fold] = []
    for fold in folds:
        if sum(len(held_out) for _, held_out in selected) < _MIN_HELD_OUT_LABELS:
            selected.append(fold)
    return selected


def compare_methods(
    build_stage: Callable[[Sequence[RBM], Array], Finetuning],
    rbms: Sequence[RBM],
    train: LabelledDataset,
    graph: NeighbourGraph,
    positions: Array,
    folds: Sequence[Fold],
    seed: int,
) -> MethodComparison:
    """Cross-validate a network with and without `rbms`, and label propagation on `graph`.

    `build_stage` takes RBMs and indices into `train`, whose rows are the graph's `positions`.
    """
    y = train.targets

    def evaluate_network(initial_rbms: Sequence[RBM]) -> Array:
        indices, outputs = predict_out_of_fold(
            partial(build_stage, initial_rbms), train, folds, seed
        )
        return np.asarray(outputs.argmax(axis=1) == y[indices])

    propagated = [
        graph.propagate_labels(positions[known], y[known], y.max() + 1)[positions[held]] == y[held]
        for known, held in folds
    ]
    return MethodComparison(
        evaluate_network(()), evaluate_network(rbms) if rbms else None, np.concatenate(propagated)
    )
