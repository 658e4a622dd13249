"""Self-training with pseudo-labels.

The network's prediction for a clean row is its pseudo-label. The network is then trained to predict
that label for the row after augmentation, dropout and an adversarial perturbation (FixMatch, Sohn
et al., 2020; virtual adversarial training, Miyato et al., 2018).
"""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import get_backend, ops
from dbnrun.backend.ops import get_namespace
from dbnrun.config.layers import LayerShape
from dbnrun.config.stages import ResolvedNetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.rbm import RBM
from dbnrun.nn.parameter import ArrayDict, Parameter
from dbnrun.tasks import NetworkTask
from dbnrun.training.semi_supervised.label_propagation import IGNORE_INDEX
from dbnrun.training.stages.base import StepResult
from dbnrun.training.stages.finetuning import BackpropagationStage
from dbnrun.training.stages.losses import Objective
from dbnrun.training.stages.network_stage import LabelledBatch, LabelledDataset

CLASS_PRIOR_EMA_RATE = 0.01
ALIGNMENT_EXPONENT = 4  # where the class priors are known; otherwise it is 1
CONFIDENCE_THRESHOLD = 0.8  # for pseudo-labels of augmented rows
LOGIT_BIAS_DURATION = 0.7  # as a fraction of training
_CLASS_FREQUENCIES = "shares"  # the state's name in checkpoints


class SemiSupervisedDataset(NamedTuple):
    loader: DataLoader  # every training row, labelled or not
    propagated_labels: Array
    median_distance: float  # from a row to its nearest neighbour


class SemiSupervisedBatch(NamedTuple):
    inputs: Array
    propagated_labels: Array
    clean_inputs: Array | None  # `inputs` without augmentation, if there is any
    labelled: LabelledBatch
    logit_bias: float = 0.0  # toward the propagated label
    uses_pseudo_labels: bool = True  # otherwise the targets are the propagated labels


class SelfTraining(BackpropagationStage[SemiSupervisedBatch]):
    """An epoch is one pass over all rows of `pool`. Each batch also has some labelled rows."""

    def __init__(
        self,
        settings: ResolvedNetworkSettings,
        hidden_shapes: Sequence[LayerShape],
        task: NetworkTask,
        rbms: Sequence[RBM],
        train: LabelledDataset,
        validation: LabelledDataset | None,
        pool: SemiSupervisedDataset,
    ) -> None:
        super().__init__(settings, hidden_shapes, task, rbms, train, validation, pool.loader)
        assert settings.unlabelled
        self.row_count, self._pool, self._options = len(pool.loader), pool, settings.unlabelled
        labels = pool.propagated_labels[pool.propagated_labels != IGNORE_INDEX]
        counts = 1 + np.bincount(labels, minlength=task.output_count)
        self._class_priors = get_backend().to_device((counts / counts.sum()).astype(np.float32))
        self._perturbation_norm = (
            settings.adversarial
            or settings.virtual_adversarial
            or self._options.adversarial * pool.median_distance
        )

    def step(
        self, parameters: ArrayDict, state: ArrayDict, batch: SemiSupervisedBatch, rng: Generator
    ) -> StepResult:
        xp, objective, labelled = (
            get_namespace(batch.inputs),
            self._build_objective(parameters),
            batch.labelled,
        )
        x, n = self._centre_inputs(xp.concat([labelled.inputs, batch.inputs])), len(labelled.inputs)
        if self._perturbation_norm or batch.clean_inputs is None:
            trace, outputs = objective.network.forward(x)
        if batch.clean_inputs is None:
            logits = outputs[n:]
        else:
            logits = objective.network.compute_outputs(self._centre_inputs(batch.clean_inputs))

        is_propagated = batch.propagated_labels[:, None] == xp.arange(
            logits.shape[1], device=x.device
        )
        logits = logits + batch.logit_bias * xp.astype(is_propagated, x.dtype)
        pseudo_labels, frequencies = self.compute_pseudo_labels(logits, state[_CLASS_FREQUENCIES])
        pseudo_labels = pseudo_labels if batch.uses_pseudo_labels else batch.propagated_labels
        targets = xp.concat([labelled.targets, pseudo_labels.clip(0)])

        # The labelled rows have the same total weight as the pseudo-labelled ones.
        weights = (
            xp.ones_like(x[:n, 0]) if labelled.sample_weights is None else labelled.sample_weights
        )
        mask = xp.astype(pseudo_labels != IGNORE_INDEX, x.dtype)
        weights = xp.concat([weights / n, mask / len(mask)])[:, None]
        weights = weights * len(mask) if self.settings.sums_gradients else weights

        if self._perturbation_norm:
            without_dropout = Objective(objective.network, self._task)
            direction = without_dropout.compute_adversarial_direction(trace, outputs, targets)
            x = x + self._perturbation_norm * direction
        term = objective.compute_loss(self._apply_input_dropout(x, rng), targets, weights, rng)
        gradients = self._compute_gradients(objective, [term])
        return StepResult(
            gradients, {_CLASS_FREQUENCIES: frequencies}, term.losses[:n].mean() * len(mask)
        )

    def compute_pseudo_labels(self, logits: Array, frequencies: Array) -> tuple[Array, Array]:
        """Return pseudo-labels for `logits`, and the updated EMA of the predicted `frequencies`.

        Probabilities are reweighted toward the class priors from label propagation (distribution
        alignment). With augmentation, rows below CONFIDENCE_THRESHOLD get IGNORE_INDEX.
        """
        xp = get_namespace(logits)
        p = xp.exp(ops.log_softmax(logits))
        frequencies = frequencies + CLASS_PRIOR_EMA_RATE * (xp.mean(p, axis=0) - frequencies)
        ratios = self._class_priors / (frequencies + 1e-8)
        p = p * (ratios**ALIGNMENT_EXPONENT if self._options.balance else ratios)
        if not self.settings.augment:
            return xp.argmax(p, axis=1), frequencies
        is_confident = xp.max(p, axis=1) >= CONFIDENCE_THRESHOLD * xp.sum(p, axis=1)
        return xp.where(is_confident, xp.argmax(p, axis=1), IGNORE_INDEX), frequencies

    def init_parameters(self, seed: int, name: str) -> tuple[dict[str, Parameter], ArrayDict]:
        return super().init_parameters(seed, name)[0], {
            _CLASS_FREQUENCIES: ops.to_numpy(self._class_priors)
        }

    def iter_batches(self, epoch: int, rng: Generator) -> Iterator[SemiSupervisedBatch]:
        """The network first learns the propagated labels, while its own predictions are poor.

        That lasts for the fraction `spread` of training. They then become a logit bias, which
        decays from `hint` and keeps similar classes from merging.
        """
        (loader, labels, _), settings, position = (
            self._pool,
            self.settings,
            (epoch - 1) * self.row_count,
        )
        batch_size = settings.get_batch_size(self.row_count)
        labelled_size = min(batch_size, max(1, batch_size // 4, len(self._train.loader) // 64))
        labelled = chain.from_iterable(
            self._train.iter_batches(labelled_size, rng) for _ in count()
        )
        get_clean_inputs = loader.get_inputs if settings.augment else None
        for x, propagated, clean in loader.iter_batches(
            batch_size, rng, labels.take, get_clean_inputs
        ):
            progress = position / (settings.max_epochs * self.row_count)
            logit_bias = self._options.hint * max(0.0, 1 - progress / LOGIT_BIAS_DURATION)
            yield SemiSupervisedBatch(
                x, propagated, clean, next(labelled), logit_bias, progress >= self._options.spread
            )
            position += len(x)
