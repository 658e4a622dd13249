"""Stacks of RBMs, and the deep belief net with label units (Hinton, Osindero and Teh, 2006)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.models.rbm import RBM
from dbnrun.nn.layers import Dense
from dbnrun.nn.network import Network
from dbnrun.nn.onnx import GraphBuilder


def propagate_down(stack: Sequence[RBM], h: Array) -> Array:
    """Return the means of the input layer, given the top RBM's hidden states `h`."""
    for rbm in reversed(stack):
        h = rbm.compute_visible_mean(h[:, : len(rbm.hidden_bias)])  # without any label units
    return h


def get_invertible_rbms(stack: Sequence[RBM]) -> Sequence[RBM]:
    """Return the RBMs up to the first that pools, since pooling discards the positions."""
    pooled = (n for n, rbm in enumerate(stack, 1) if rbm.has_pooling)
    return stack[: next(pooled, len(stack))]


def compute_class_logits(z: Array, label_weights: Array, label_bias: Array) -> Array:
    """Return log p(y | features) up to a constant, shape (n_samples, n_classes).

    −F(features, y) is d_y + Σⱼ log(1 + exp(zⱼ + U_yj)), and dividing each term by 1 + exp(zⱼ)
    leaves d_y + Σⱼ log(σ(−zⱼ) + σ(zⱼ)·exp(U_yj)).

    Parameters
    ----------
    z : the hidden pre-activations from the features alone, shape (n_samples, n_hidden).
    label_weights, label_bias : U, shape (n_classes, n_hidden), and d, shape (n_classes,).
    """
    xp, p_on, p_off = get_namespace(z), ops.sigmoid(z), ops.sigmoid(-z) + 1e-30
    sums = [xp.sum(xp.log(p_off + p_on * odds), axis=1) for odds in xp.exp(label_weights)]
    return label_bias + xp.stack(sums, axis=1)


@dataclass(frozen=True)
class DeepBeliefNet(Network):
    """`layers` are the recognition model, and `stack` is the generative model.

    The top RBM's visible layer ends in one softmax unit per class. The last of `layers` is that
    RBM without those units.
    """

    stack: Sequence[RBM] = field(kw_only=True)
    logit_scale: float = 1.0

    @classmethod
    def from_rbms(cls, recognition: Sequence[RBM], stack: Sequence[RBM], class_count: int) -> Self:
        top = stack[-1]._replace(weights=stack[-1].weights[:-class_count])
        return cls([rbm.build_layer() for rbm in [*recognition, top]], stack=stack)

    def get_label_parameters(self) -> tuple[Array, Array]:
        """Return the label units' weights U and bias d."""
        top, feature_count = self.stack[-1], len(cast(Dense, self.layers[-1]).weights)
        return top.weights[feature_count:], top.visible_bias[feature_count:]

    def compute_outputs(self, x: Array) -> Array:
        z = super().compute_outputs(x)
        return self.logit_scale * compute_class_logits(z, *self.get_label_parameters())

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        stack = [rbm.map_arrays(function) for rbm in self.stack]
        return replace(super().map_arrays(function), stack=stack)

    def scale_logits(self, factor: float) -> Self:
        return replace(self, logit_scale=factor * self.logit_scale)

    def add_onnx_nodes(self, graph: GraphBuilder, x: str) -> str:
        add, (weights, bias) = graph.add_node, self.get_label_parameters()
        z = add("Unsqueeze", super().add_onnx_nodes(graph, x), np.array([1]))
        terms = add("Sub", add("Softplus", add("Add", z, weights)), add("Softplus", z))
        logits = add("Add", add("ReduceSum", terms, np.array([2]), keepdims=0), bias)
        return add("Mul", logits, np.array(self.logit_scale, np.float32))
