"""A network's loss is a sum of terms, each computed by one forward and one backward pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.models.neighbours import l2_normalize
from dbnrun.nn.layers import Saved
from dbnrun.nn.network import Network
from dbnrun.tasks import NetworkTask


class LossTerm(NamedTuple):
    losses: Array  # of each row
    trace: Sequence[Saved]  # of each layer
    deltas: Sequence[Array]  # δ of each layer, times the term's weight
    outputs: Array


@dataclass(frozen=True)
class Objective:
    """The loss of `task` at the outputs of `network`. A `weight` is a float or (n_samples, 1)."""

    network: Network
    task: NetworkTask
    dropout_rate: float = 0.0
    label_smoothing: float = 0.0

    def compute_loss(
        self, x: Array, targets: Array, weight: float | Array, rng: Generator
    ) -> LossTerm:
        """Return the supervised term for the inputs `x`."""
        trace, outputs = self.network.forward(x, self.dropout_rate, rng)
        losses, delta = self.task.compute_loss_and_gradient(outputs, targets, self.label_smoothing)
        return LossTerm(losses, trace, self._backpropagate(trace, weight * delta), outputs)

    def compute_consistency_loss(
        self, x: Array, clean: LossTerm, weight: float | Array, rng: Generator
    ) -> LossTerm:
        """Return the term that penalises divergence of the outputs for `x` from `clean`."""
        trace, outputs = self.network.forward(x, self.dropout_rate, rng)
        delta = self.task.compute_consistency_gradient(outputs, clean.outputs)
        return LossTerm(clean.losses, trace, self._backpropagate(trace, weight * delta), outputs)

    def normalize_input_gradient(self, trace: Sequence[Saved], deltas: Sequence[Array]) -> Array:
        """Return dE/dx with rows of length 1, from the `deltas` of a backward pass."""
        return l2_normalize(
            self.network.layers[0].compute_input_gradient(trace[0], deltas[0], None)
        )

    def compute_adversarial_direction(
        self, trace: Sequence[Saved], outputs: Array, targets: Array
    ) -> Array:
        """Return the unit direction of each input row that most raises the unsmoothed loss."""
        delta = self.task.compute_adversarial_gradient(outputs, targets)
        return self.normalize_input_gradient(trace, self._backpropagate(trace, delta))

    def sum_gradients(
        self, terms: Sequence[LossTerm], layer_indices: Iterable[int]
    ) -> dict[str, Array]:
        """Return the gradients of the layers at `layer_indices`, summed over the `terms`."""
        gradients: dict[str, Array] = {}
        for index in layer_indices:
            passes = [(term.trace[index], term.deltas[index]) for term in terms]
            gradients.update(self.network.layers[index].compute_gradients(index + 1, passes))
        return gradients

    def _backpropagate(self, trace: Sequence[Saved], delta: Array) -> list[Array]:
        return self.network.backward(trace, delta, self.dropout_rate)
