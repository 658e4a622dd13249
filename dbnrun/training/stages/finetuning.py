"""Supervised fine-tuning by backpropagation, from pre-trained or random weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import get_backend, ops
from dbnrun.backend.geometry import Geometry
from dbnrun.backend.random import make_rng
from dbnrun.config.layers import LayerShape, get_output_count
from dbnrun.config.stages import ResolvedNetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.neighbours import l2_normalize
from dbnrun.models.rbm import RBM
from dbnrun.nn.activations import ACTIVATIONS, IDENTITY
from dbnrun.nn.convolution import Convolution, TimeDistributed
from dbnrun.nn.layers import Dense, Layer
from dbnrun.nn.network import Network
from dbnrun.nn.normalization import BatchNorm
from dbnrun.nn.parameter import ArrayDict, Parameter
from dbnrun.tasks import NetworkTask, Transcription
from dbnrun.training.stages.base import Batch, StepResult
from dbnrun.training.stages.losses import LossTerm, Objective
from dbnrun.training.stages.network_stage import LabelledBatch, LabelledDataset, NetworkStage

_STATISTICS_ELEMENTS = 2**20  # of the training rows from which batch normalisation is frozen


class BackpropagationStage(NetworkStage[Batch]):
    """Trains a network with `hidden_shapes`, whose lowest layers are initialised from `rbms`.

    With `centre_inputs`, a dense network is trained on x − μ, where μ is the mean of `population`
    (by default the training rows). `build_network` folds μ back into the first bias.
    """

    code_depth = 0

    def __init__(
        self,
        settings: ResolvedNetworkSettings,
        hidden_shapes: Sequence[LayerShape],
        task: NetworkTask,
        rbms: Sequence[RBM],
        train: LabelledDataset,
        validation: LabelledDataset | None = None,
        population: DataLoader | None = None,
    ) -> None:
        super().__init__(settings, task, train, validation)
        self._rbms, self._activation = rbms, ACTIVATIONS[settings.activation]
        self._shapes, self._sample = [*hidden_shapes, task.output_count], None
        to_device, self._mean, self._fill_values = get_backend().to_device, None, None
        if isinstance(hidden_shapes[0], Geometry):
            row_count = max(2, _STATISTICS_ELEMENTS // train.loader.input_count)
            self._sample = (population or train.loader).subsample_evenly(row_count)
        elif settings.centre_inputs:
            self._mean = to_device((population or train.loader).estimate_mean())
        if settings.drop_to == "usual" and settings.input_dropout:
            self._fill_values = self._centre_inputs(to_device(train.loader.estimate_mode()))

    def _centre_inputs(self, x: Array) -> Array:
        return x if self._mean is None else x - self._mean

    def _apply_input_dropout(self, x: Array, rng: Generator) -> Array:
        return ops.dropout(x, self.settings.input_dropout, rng, self._fill_values)

    def _build_objective(self, parameters: ArrayDict) -> Objective:
        network = self._architecture.load_parameters(parameters)
        return Objective(network, self._task, self.settings.dropout, self.settings.label_smoothing)

    def _compute_gradients(
        self, objective: Objective, terms: Sequence[LossTerm]
    ) -> dict[str, Array]:
        """Return the gradients of the `terms` and of any group lasso (Yuan and Lin, 2006).

        That is λ Σᵢ ‖Wᵢ‖ over the first layer's rows, so it removes inputs that do not help.
        """
        gradients = objective.sum_gradients(terms, self._trained_layers)
        first = objective.network.layers[0]
        if self.settings.group_lasso and isinstance(first, Dense) and 0 in self._trained_layers:
            gradients["weights_1"] += self.settings.group_lasso * l2_normalize(first.weights)
        return gradients

    def init_parameters(self, seed: int, name: str) -> tuple[dict[str, Parameter], ArrayDict]:
        layers, factors, pretrained = list[Layer](), list[float](), self._build_pretrained_layers()
        for index in range(len(self._shapes)):
            rng = make_rng(seed, name, index, "init")
            block = self._create_block(index, pretrained.get(index), rng)
            factor = self.settings.pretrained_rate_factor if self._is_pretrained(index) else 1.0
            layers, factors = [*layers, *block], factors + [factor] * len(block)
        if pretrained and self._mean is not None:
            layers[0] = cast(Dense, layers[0]).shift_inputs(ops.to_numpy(self._mean))
        self._architecture, parameters = Network(layers, self.code_depth), dict[str, Parameter]()
        self._trained_layers = [index for index, factor in enumerate(factors) if factor]
        for number, (layer, factor) in enumerate(zip(layers, factors, strict=True), 1):
            parameters |= layer.get_parameters(number, factor)
        return parameters, {}

    def _create_block(self, index: int, pretrained: Layer | None, rng: Generator) -> list[Layer]:
        """Return the layers for the shape at `index`, with `pretrained` or random weights."""
        shape, std = self._shapes[index], self.settings.init_std
        below = self._shapes[index - 1] if index else self._train.loader.input_count
        if isinstance(shape, Geometry):
            filters = rng.standard_normal(shape.weight_shape, np.float32)
            filters = pretrained.weights if isinstance(pretrained, Convolution) else filters
            normalization = BatchNorm.initialize(shape.output_shape, self._activation)
            return [Convolution.initialize(shape, filters), normalization]
        if isinstance(below, Geometry) and self._task.has_frames:
            _, frame_count, channels = below.output_shape
            dense = Dense.initialize((channels, shape), IDENTITY, std, rng)
            bias = cast(Transcription, self._task).compute_initial_bias(self._train.targets)
            return [TimeDistributed(dense._replace(bias=bias), frame_count)]
        is_linear = index + 1 in (self.code_depth, len(self._shapes))
        activation = IDENTITY if is_linear else self._activation
        return [
            pretrained or Dense.initialize((get_output_count(below), shape), activation, std, rng)
        ]

    def _build_pretrained_layers(self) -> dict[int, Layer]:
        return {index: rbm.build_layer(self._activation) for index, rbm in enumerate(self._rbms)}

    def _is_pretrained(self, layer_index: int) -> bool:
        return layer_index < len(self._rbms)

    def build_network(self, parameters: ArrayDict, state: ArrayDict) -> Network:
        network = self._architecture.load_parameters(parameters)
        if self._sample is not None:
            return network.freeze_statistics(self._sample)
        if self._mean is None:
            return network
        first, *others = network.layers
        return replace(network, layers=[cast(Dense, first).shift_inputs(-self._mean), *others])


class Finetuning(BackpropagationStage[LabelledBatch]):
    """Minimises the task's loss, with optional adversarial and virtual adversarial terms."""

    def step(
        self, parameters: ArrayDict, state: ArrayDict, batch: LabelledBatch, rng: Generator
    ) -> StepResult:
        """Run the forward pass and backpropagation for each loss term, and sum the gradients."""
        settings, objective, targets = (
            self.settings,
            self._build_objective(parameters),
            batch.targets,
        )
        x = self._apply_input_dropout(self._centre_inputs(batch.inputs), rng)
        term_count = 1 + bool(settings.adversarial) + bool(settings.virtual_adversarial)
        scale = 1 / (term_count * (1 if settings.sums_gradients else len(x)))
        weight = scale if batch.sample_weights is None else scale * batch.sample_weights[:, None]

        terms = [clean := objective.compute_loss(x, targets, weight, rng)]
        if settings.adversarial:
            direction = objective.normalize_input_gradient(clean.trace, clean.deltas)
            perturbed = x + settings.adversarial * direction
            terms.append(objective.compute_loss(perturbed, targets, weight, rng))
        if settings.virtual_adversarial:
            direction = objective.compute_adversarial_direction(clean.trace, clean.outputs, targets)
            perturbed = x + settings.virtual_adversarial * direction
            terms.append(objective.compute_consistency_loss(perturbed, clean, weight, rng))
        return StepResult(self._compute_gradients(objective, terms), loss=clean.losses.sum())

    def iter_batches(self, epoch: int, rng: Generator) -> Iterator[LabelledBatch]:
        return self._train.iter_batches(self.settings.get_batch_size(self.row_count), rng)
