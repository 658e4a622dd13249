"""The feed-forward network, and backpropagation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.nn.activations import IDENTITY
from dbnrun.nn.layers import Layer, Saved
from dbnrun.nn.normalization import BatchNorm
from dbnrun.nn.onnx import FLOAT, GraphBuilder
from dbnrun.nn.parameter import ArrayDict


@dataclass(frozen=True)
class Network:
    """A sequence of layers. Its outputs, such as logits, are the last layer's pre-activations."""

    layers: Sequence[Layer]
    code_depth: int = 0  # in an autoencoder, the number from 1 of the linear bottleneck layer

    @property
    def feature_depth(self) -> int:
        """The number, from 1, of the latent code's layer or else of the top hidden layer."""
        return self.code_depth or len(self.layers) - (self.layers[-1].activation is IDENTITY)

    @property
    def hidden_depths(self) -> list[int]:
        """The number of the layer that ends each entry of the setting `layers`."""
        depths = range(1, self.feature_depth + 1)
        return [n for n in depths if not self._is_batch_norm(n + 1)]

    def _is_batch_norm(self, number: int) -> bool:
        return number <= len(self.layers) and isinstance(self.layers[number - 1], BatchNorm)

    def forward(
        self, x: Array, dropout_rate: float = 0.0, rng: np.random.Generator | None = None
    ) -> tuple[list[Saved], Array]:
        """Run the forward pass.

        Parameters
        ----------
        x : shape (n_samples, n_inputs).
        dropout_rate : applied to the nonlinear units below a dense layer, if `rng` is given.

        Returns
        -------
        What each layer saved for `backward`, and the outputs, shape (n_samples, n_outputs).
        """
        trace = []
        for layer, above in pairwise(self.layers):
            z, saved = layer.forward(x)
            x = layer.activation.forward(z)
            if rng and above.has_input_dropout and layer.activation is not IDENTITY:
                x = ops.dropout(x, dropout_rate, rng, None)
            trace.append(saved)
        outputs, saved = self.layers[-1].forward(x)
        return [*trace, saved], outputs

    def backward(
        self, trace: Sequence[Saved], delta: Array, dropout_rate: float = 0.0
    ) -> list[Array]:
        """Run backpropagation. By the chain rule, δ(below) = δWᵀ ⊙ f′.

        Parameters
        ----------
        trace, dropout_rate : of the forward pass.
        delta : δ = dE/dz at the outputs, such as p − t, shape (n_samples, n_outputs).

        Returns
        -------
        δ = dE/dz of every layer, from the input up.
        """
        deltas = [delta]
        for index in reversed(range(1, len(self.layers))):
            layer, saved = self.layers[index], trace[index]
            activation = self.layers[index - 1].activation
            mask = None if activation is IDENTITY else saved.inputs  # f = 0 implies f′ = 0
            gradient = layer.compute_input_gradient(saved, deltas[0], mask)
            keep_probability = 1.0 - dropout_rate * layer.has_input_dropout
            deltas.insert(0, activation.backward(gradient, saved.inputs, keep_probability))
        return deltas

    def compute_outputs(self, x: Array) -> Array:
        """Return the outputs, shape (n_samples, n_outputs), without dropout."""
        return self.layers[-1].forward(self.compute_features(x, len(self.layers) - 1))[0]

    def compute_features(self, x: Array, depth: int) -> Array:
        """Return the activations of layer `depth`, counted from 1, shape (n_samples, n_units)."""
        for layer in self.layers[:depth]:
            x = layer.activation.forward(layer.forward(x)[0])
        return x

    def freeze_statistics(self, x: Array) -> Self:
        """Return the network whose batch normalisation always uses the statistics of `x`."""
        layers = []
        for layer in self.layers:
            layers.append(layer.freeze(x) if isinstance(layer, BatchNorm) else layer)
            x = layer.activation.forward(layers[-1].forward(x)[0])
        return replace(self, layers=layers)

    def get_decoder(self) -> "Network":
        """Return the layers above an autoencoder's latent code."""
        return Network(self.layers[self.code_depth :])

    def load_parameters(self, values: ArrayDict) -> "Network":
        """Return a network of the same architecture that holds the parameter `values`."""
        layers = [layer.load_parameters(n, values) for n, layer in enumerate(self.layers, 1)]
        return Network(layers, self.code_depth)

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """Return a copy with `function` applied to each parameter."""
        return replace(self, layers=[layer.map_arrays(function) for layer in self.layers])

    def scale_logits(self, factor: float) -> Self:
        """Return a copy whose outputs are multiplied by `factor`."""
        output_layer = self.layers[-1].map_arrays(lambda array: factor * array)
        return replace(self, layers=[*self.layers[:-1], output_layer])

    def add_onnx_nodes(self, graph: GraphBuilder, x: str) -> str:
        """Add the forward pass of the value `x` to `graph`, and return the name of the outputs."""
        for number, layer in enumerate(self.layers[:-1], 1):
            x = graph.add_node(layer.activation.onnx_operator, layer.add_onnx_node(graph, x))
            if number == self.code_depth:
                graph.add_output("code", x, FLOAT, layer.output_count)
        return self.layers[-1].add_onnx_node(graph, x)
