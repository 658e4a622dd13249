"""Activation functions."""

from collections.abc import Callable
from typing import NamedTuple

from dbnrun.arrays import Array
from dbnrun.backend import ops


class Activation(NamedTuple):
    """An elementwise function f, with its backward pass."""

    name: str  # in configs and model files
    onnx_operator: str
    forward: Callable[[Array], Array]  # z → f(z)
    backward: Callable[[Array, Array, float], Array]  # dE/df, output, keep probability → dE/dz
    rbm_scale: float = 1.0  # multiplies an RBM's parameters when they initialise such a layer


# f = σ(z), and f′ = f(1 − f).
SIGMOID = Activation("logistic", "Sigmoid", ops.sigmoid, ops.sigmoid_backward)
# f = max(0, z), and f′ is 1 or 0. max(0, z/4) has the slope of σ(z) at z = 0, so a pre-trained
# unit keeps its feature and its slope.
RELU = Activation("rectified", "Relu", ops.relu, ops.relu_backward, rbm_scale=0.25)
# f = z, for the output layer and an autoencoder's latent code.
IDENTITY = Activation("linear", "Identity", lambda z: z, lambda gradient, _, __: gradient)

ACTIVATIONS = {activation.name: activation for activation in (SIGMOID, RELU)}
