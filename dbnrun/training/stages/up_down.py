"""The up-down (wake-sleep) algorithm for a deep belief net (Hinton, Osindero and Teh, 2006).

Each lower layer has recognition weights, which point up, and generative weights, which point down.
Both are initialised from its RBM. The top RBM models the last of those layers and the label.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import get_backend, ops
from dbnrun.backend.random import make_rng
from dbnrun.config.stages import ResolvedNetworkSettings, ResolvedRBMSettings
from dbnrun.models.dbn import DeepBeliefNet
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import clamp
from dbnrun.models.units import BERNOULLI, Units
from dbnrun.nn.activations import SIGMOID
from dbnrun.nn.layers import Dense
from dbnrun.nn.parameter import ArrayDict, Parameter
from dbnrun.tasks import NetworkTask
from dbnrun.training.early_stopping import EpochRecord
from dbnrun.training.stages.base import StepResult
from dbnrun.training.stages.labelled_rbm import LabelledRBM
from dbnrun.training.stages.network_stage import LabelledDataset, NetworkStage

_MONITORED_ROWS = 1000


class UpDownBatch(NamedTuple):
    inputs: Array
    targets: Array
    is_lower_frozen: bool = False


class UpDown(NetworkStage[UpDownBatch]):
    """A missing input (NaN) is replaced by the mean."""

    def __init__(
        self,
        settings: ResolvedNetworkSettings,
        hidden_sizes: Sequence[int],
        task: NetworkTask,
        rbms: Sequence[RBM],
        train: LabelledDataset,
        validation: LabelledDataset | None,
        visible: Units,
    ) -> None:
        super().__init__(settings, task, train, validation)
        self._sizes, self._rbms, self._visible = hidden_sizes, rbms, visible
        self._lower_numbers = range(1, len(hidden_sizes))
        self._mean_input = get_backend().to_device(train.loader.estimate_mean())
        self._has_missing = train.loader.has_missing_values()
        indices = np.unique(np.linspace(0, self.row_count - 1, _MONITORED_ROWS).astype(int))
        self._monitored_sample = (
            clamp(self._mean_input, train.loader.get_inputs(indices)),
            train.targets[indices],
        )

    def step(
        self, parameters: ArrayDict, state: ArrayDict, batch: UpDownBatch, rng: Generator
    ) -> StepResult:
        ups, downs = self._build_layers(parameters, "up"), self._build_layers(parameters, "down")

        # Wake phase: the recognition weights sample hidden states for the data.
        wake = [batch.inputs]
        for up in ups:
            wake.append(up.sample_hidden(wake[-1], rng))

        # The top RBM learns those states, with the label, by persistent CD.
        means = reduce(lambda x, up: up.compute_hidden_mean(x), ups, batch.inputs)
        result = self._top.step(parameters, state, wake[-1], means, batch.targets, rng)
        if not ups or batch.is_lower_frozen:
            return result

        # Sleep phase: the generative weights pass the top RBM's samples down.
        top, chains = self._top.generative.build_model(parameters, state), result.state["chains"]
        h = top.hidden.sample(chains[: len(chains) // self.settings.up_down.temperatures], rng)
        sleep = [top.sample_visible(h, rng)[:, : means.shape[1]]]
        for down in reversed(downs[1:]):
            sleep.insert(0, down.sample_visible(sleep[0], rng))
        sleep.insert(0, downs[0].compute_visible_mean(sleep[0]))

        # Each direction learns to predict the states that the other sampled.
        gradients = dict(result.gradients)
        for n, up, down in zip(self._lower_numbers, ups, downs, strict=True):
            residual = down.compute_visible_mean(wake[n]) - wake[n - 1]
            gradients[f"weights_down_{n}"] = down.connection.compute_weight_gradient(
                [(residual, wake[n] / len(residual))]
            )
            gradients[f"bias_down_{n}"] = ops.mean_rows(residual)
            residual = up.compute_hidden_mean(sleep[n - 1]) - sleep[n]
            gradients[f"weights_up_{n}"] = up.connection.compute_weight_gradient(
                [(sleep[n - 1], residual / len(residual))]
            )
            gradients[f"bias_up_{n}"] = ops.mean_rows(residual)
        return StepResult(gradients, result.state)

    def _build_layers(self, parameters: ArrayDict, direction: str) -> list[RBM]:
        """Return each lower layer as an RBM with the weights of `direction`, up or down."""
        return [
            RBM(
                parameters[f"weights_{direction}_{n}"],
                parameters[f"bias_down_{n}"],
                parameters[f"bias_up_{n}"],
                BERNOULLI if n > 1 else self._visible,
            )
            for n in self._lower_numbers
        ]

    def init_parameters(self, seed: int, name: str) -> tuple[dict[str, Parameter], ArrayDict]:
        settings, x, units = self.settings, ops.to_numpy(self._monitored_sample[0]), self._visible
        parameters: dict[str, Parameter] = {}
        for n in self._lower_numbers:
            if n <= len(self._rbms):
                rbm, factor = self._rbms[n - 1], settings.up_down.rate_factor
            else:
                shape, rng = (x.shape[1], self._sizes[n - 1]), make_rng(seed, name, n, "init")
                w, c, _ = Dense.initialize(shape, SIGMOID, settings.init_std, rng)
                b = units.compute_bias_from_mean(x.mean(axis=0))
                rbm, factor = RBM(units.mask_unused(w.T).T, b, c, units), 1.0
            for direction, bias in (("up", rbm.hidden_bias), ("down", rbm.visible_bias)):
                parameters[f"weights_{direction}_{n}"] = Parameter(rbm.weights, True, factor)
                parameters[f"bias_{direction}_{n}"] = Parameter(bias, False, factor)
            x, units = rbm.compute_hidden_mean(x), BERNOULLI
        top_settings = ResolvedRBMSettings(
            temperatures=settings.up_down.temperatures,
            gibbs_steps=settings.up_down.gibbs_steps,
            batch_size=min(len(x), settings.get_batch_size(self.row_count)),
            persistent=True,
            sample_visible=True,
            centred=True,
            visible_bias="data",
        )
        sizes, alpha = (self._sizes[-1], self._task.output_count), settings.up_down.discriminative
        self._top = LabelledRBM(top_settings, units, *sizes, x, self._monitored_sample[1], alpha)
        top_parameters, state = self._top.generative.init_parameters(seed, name)
        return parameters | top_parameters, state

    def iter_batches(self, epoch: int, rng: Generator) -> Iterator[UpDownBatch]:
        """Pre-trained layers stay frozen until the top RBM gives useful samples."""
        settings, position = self.settings, (epoch - 1) * self.row_count
        is_pretrained = len(self._rbms) == len(self._lower_numbers)
        frozen_rows = (
            settings.up_down.top_alone * settings.max_epochs * self.row_count * is_pretrained
        )
        for x, targets, _ in self._train.iter_batches(settings.get_batch_size(self.row_count), rng):
            yield UpDownBatch(
                clamp(self._mean_input, x) if self._has_missing else x,
                targets,
                position < frozen_rows,
            )
            position += len(x)

    def evaluate_epoch(
        self, epoch: int, parameters: ArrayDict, state: ArrayDict, mean_loss: float, rng: Generator
    ) -> EpochRecord:
        """The training loss is the cross-entropy on a sample, since no step computes one."""
        x, targets = self._monitored_sample
        outputs = ops.to_numpy(self.build_network(parameters, state).compute_outputs(x))
        return super().evaluate_epoch(
            epoch, parameters, state, self._task.compute_mean_loss(outputs, targets), rng
        )

    def build_network(self, parameters: ArrayDict, state: ArrayDict) -> DeepBeliefNet:
        stack = [
            *self._build_layers(parameters, "down"),
            self._top.generative.build_model(parameters, state),
        ]
        return DeepBeliefNet.from_rbms(
            self._build_layers(parameters, "up"), stack, self._task.output_count
        )
