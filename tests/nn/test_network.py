from itertools import pairwise

import numpy as np
import pytest
from helpers import compute_finite_differences
from numpy.testing import assert_allclose

from dbnrun.nn.activations import RELU, SIGMOID
from dbnrun.nn.layers import Dense
from dbnrun.nn.network import Network
from dbnrun.studies.paper import compute_worked_example
from dbnrun.tasks.classification import Classification


def test_the_articles_worked_example():
    outputs, gradients = compute_worked_example()
    published = [0.731058578630005, 0.188143725087062, 0.407022630083087, 0.307029145835665]
    assert_allclose(outputs, [*published, 0.576159944190332], rtol=1e-13)
    expected = [-2.294519e-4, 4.265834e-4, -3.593707e-4, 1.610589e-3, 5.710199e-3]
    assert_allclose(gradients, expected, rtol=1e-6)


@pytest.mark.parametrize("activation", [SIGMOID, RELU])
@pytest.mark.parametrize(("dropout", "smoothing"), [(0, 0), (0.3, 0.1)])
def test_backpropagation_matches_finite_differences(rng, activation, dropout, smoothing):
    sizes = [4, 5, 6, 3]
    weights = [rng.normal(size=shape) for shape in pairwise(sizes)]
    network = Network([Dense(w, rng.normal(size=w.shape[1]), activation) for w in weights])
    x, y = rng.normal(size=(7, 4)), rng.integers(3, size=7)
    targets = (1 - smoothing) * np.eye(3)[y] + smoothing / 3

    def forward():
        return network.forward(x, dropout, np.random.default_rng(1))  # the same mask each time

    def compute_loss():
        p = np.exp(forward()[1])
        return -(targets * np.log(p / p.sum(axis=1, keepdims=True))).sum()

    inputs, logits = forward()
    _, delta = Classification("abc").compute_loss_and_gradient(logits, y, smoothing)
    deltas = network.backward(inputs, delta, dropout)
    for layer, *activations in zip(network.layers, inputs, deltas, strict=True):
        gradients = layer.compute_gradients(1, [tuple(activations)])
        for name, parameter in layer.get_parameters(1).items():
            assert_allclose(
                gradients[name],
                compute_finite_differences(compute_loss, parameter.value),
                atol=1e-6,
            )


def test_cross_entropy_at_chance_and_at_extremes():
    assert Classification(range(26)).compute_loss_and_gradient(np.zeros((1, 26)), np.array([3]))[0][
        0
    ] == pytest.approx(np.log(26))
    assert (
        Classification("ab").compute_loss_and_gradient(np.array([[1e4, 0.0]]), np.array([1]))[0][0]
        == 1e4
    )
