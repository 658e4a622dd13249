"""Self-training for transcription, as in FixMatch (Sohn et al., 2020).

A confident transcription of a clean, unlabelled image is the pseudo-label of its augmented copy.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend.ops import get_namespace
from dbnrun.config.layers import LayerShape
from dbnrun.config.stages import ResolvedNetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.rbm import RBM
from dbnrun.nn.parameter import ArrayDict
from dbnrun.tasks import ctc
from dbnrun.tasks.transcription import Transcription
from dbnrun.training.stages.base import StepResult
from dbnrun.training.stages.finetuning import BackpropagationStage
from dbnrun.training.stages.network_stage import LabelledBatch, LabelledDataset

CONFIDENCE_THRESHOLD = 0.7  # on the probability of the whole string
WARM_UP_FRACTION = 0.2  # of training, in which the network learns from the labels alone


class TranscriptionBatch(NamedTuple):
    inputs: Array
    clean_inputs: Array  # `inputs` without augmentation
    labelled: LabelledBatch
    uses_pseudo_labels: bool


class TranscriptionSelfTraining(BackpropagationStage[TranscriptionBatch]):
    """An epoch is one pass over all rows of `pool`. Each batch has as many labelled rows too."""

    _task: Transcription

    def __init__(
        self,
        settings: ResolvedNetworkSettings,
        hidden_shapes: Sequence[LayerShape],
        task: Transcription,
        rbms: Sequence[RBM],
        train: LabelledDataset,
        validation: LabelledDataset | None,
        pool: DataLoader,
    ) -> None:
        super().__init__(settings, hidden_shapes, task, rbms, train, validation, pool)
        lengths = ctc.count_tokens(train.targets)
        self.row_count, self._pool = len(pool), pool
        self._min_length, self._max_length = int(lengths.min()), train.targets.shape[1]

    def step(
        self, parameters: ArrayDict, state: ArrayDict, batch: TranscriptionBatch, rng: Generator
    ) -> StepResult:
        xp, objective = get_namespace(batch.inputs), self._build_objective(parameters)
        (x, targets, _), n = batch.labelled, len(batch.labelled.inputs)
        weights = xp.ones_like(x[:, 0]) / n
        if batch.uses_pseudo_labels:
            outputs = objective.network.compute_outputs(batch.clean_inputs)
            pseudo_labels, is_accepted = self.compute_pseudo_labels(outputs)
            x, targets = xp.concat([x, batch.inputs]), xp.concat([targets, pseudo_labels])
            weights = xp.concat([weights, xp.astype(is_accepted, x.dtype) / len(is_accepted)])
        weights = weights * n if self.settings.sums_gradients else weights
        x = self._apply_input_dropout(x, rng)
        term = objective.compute_loss(x, targets, weights[:, None], rng)
        gradients = self._compute_gradients(objective, [term])
        return StepResult(gradients, loss=term.losses[:n].mean() * len(batch.inputs))

    def compute_pseudo_labels(self, outputs: Array) -> tuple[Array, Array]:
        """Return the strings, and a mask of those that are confident and of a plausible length."""
        log_p = self._task.compute_log_probabilities(outputs)
        lengths = ctc.count_tokens(tokens := ctc.decode_best_path(log_p))
        tokens = tokens[:, : self._max_length]
        is_confident = ctc.compute_log_probability(log_p, tokens) > np.log(CONFIDENCE_THRESHOLD)
        return tokens, is_confident & (self._min_length <= lengths) & (lengths <= self._max_length)

    def iter_batches(self, epoch: int, rng: Generator) -> Iterator[TranscriptionBatch]:

        settings, position = self.settings, (epoch - 1) * self.row_count
        start = WARM_UP_FRACTION * settings.max_epochs * self.row_count
        batch_size = settings.get_batch_size(self.row_count)
        labelled = chain.from_iterable(self._train.iter_batches(batch_size, rng) for _ in count())
        for x, clean in self._pool.iter_batches(batch_size, rng, self._pool.get_inputs):
            yield TranscriptionBatch(x, clean, next(labelled), position >= start)
            position += len(x)
