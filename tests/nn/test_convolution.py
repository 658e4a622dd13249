"""Convolution, pooling and batch normalisation, against loops and finite differences."""

import numpy as np
import pytest
from helpers import compute_finite_differences, enumerate_states
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate

from dbnrun.backend import ops
from dbnrun.backend.geometry import Geometry
from dbnrun.backend.numpy import threads
from dbnrun.models.connections import ConvolutionalConnection
from dbnrun.models.partition_function import compute_exact_log_z, run_ais
from dbnrun.models.rbm import RBM
from dbnrun.nn.activations import IDENTITY, RELU
from dbnrun.nn.convolution import Convolution, TimeDistributed
from dbnrun.nn.layers import Dense
from dbnrun.nn.network import Network
from dbnrun.nn.normalization import BatchNorm


@st.composite
def geometries(draw):
    sizes = [draw(st.integers(1, high)) for high in (12, 12, 20, 20)]
    pads = [draw(st.integers(0, 2)) for _ in range(2)]
    pools = [draw(st.integers(1, 3)) for _ in range(2)]
    return Geometry(*sizes, *(2 * pad + 1 for pad in pads), *pads, *pools)


def convolve_with_scipy(x, weights, g):
    padding = [(0, 0), (g.pad_height,) * 2, (g.pad_width,) * 2, (0, 0)]
    images = np.pad(x.reshape(-1, g.height, g.width, g.channels), padding)
    filters = weights.T.reshape(-1, 1, g.kernel_height, g.kernel_width, g.channels)
    return np.concatenate([correlate(images, f, "valid", "direct") for f in filters], axis=3)


@given(geometries(), st.integers(1, 9), st.integers(1, 3))
def test_convolution_and_both_transposes_are_exact_on_integers(g, row_count, thread_count):
    rng = np.random.default_rng(0)
    shapes = (row_count, g.input_count), g.weight_shape, (row_count, g.output_count), g.map_shape
    x, weights, delta, bias = (rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes)
    maps = convolve_with_scipy(x, weights, g) + bias
    for axis, size in ((1, g.pool_height), (2, g.pool_width)):
        maps = np.maximum.reduceat(maps, range(0, maps.shape[axis], size), axis)
    with threads.parallel_region(thread_count):
        assert_array_equal(ops.convolve(x, weights, bias.ravel(), g)[0], maps.reshape(len(x), -1))
        z, switches = ops.convolve(x, weights, None, g)
        # With fixed switches z is linear in x and in W, so ⟨δ, z⟩ = ⟨dx, x⟩ = ⟨dW, W⟩.
        assert (ops.convolve_transposed(delta, switches, weights, g) * x).sum() == (delta * z).sum()
        assert (ops.correlate(x, delta, switches, g) * weights).sum() == (delta * z).sum()


def test_operands_of_the_wrong_shape_never_reach_a_kernel():
    g = Geometry(4, 4, 1, 2, 3, 3, 1, 1)
    with pytest.raises(ValueError, match="expected"):
        ops.convolve(np.zeros((1, 15)), np.zeros((9, 2)), None, g)
    with pytest.raises(ValueError, match="not a valid convolution"):
        ops.convolve(np.zeros((1, 16)), np.zeros((9, 2)), None, g._replace(pad_width=-1))


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_backpropagation_matches_finite_differences(rng, dropout):
    layers = []
    for g in (Geometry(5, 7, 2, 3, 3, 3, 1, 1, 2, 2), Geometry(3, 4, 3, 4, 3, 5, 0, 2)):
        scale, shift = rng.normal(size=(2, g.filter_count))
        layers.append(Convolution(rng.normal(size=g.weight_shape), g))
        layers.append(BatchNorm(scale, shift, g.output_count // g.filter_count, RELU))
    output_layer = TimeDistributed(Dense(rng.normal(size=(4, 3)), np.zeros(3), IDENTITY), 4)
    network, x = Network([*layers, output_layer]), rng.normal(size=(3, 70))
    delta = rng.normal(size=(3, 12))

    def forward():
        return network.forward(x, dropout, np.random.default_rng(1))

    def differentiate(array):
        return compute_finite_differences(lambda: (delta * forward()[1]).sum(), array)

    trace, _ = forward()
    deltas = network.backward(trace, delta, dropout)
    input_gradient = layers[0].compute_input_gradient(trace[0], deltas[0], None)
    assert_allclose(input_gradient, differentiate(x), atol=1e-5)
    for layer, *layer_pass in zip(network.layers, trace, deltas, strict=True):
        gradients = layer.compute_gradients(1, [tuple(layer_pass)])
        for name, parameter in layer.get_parameters(1).items():
            assert_allclose(gradients[name], differentiate(parameter.value), atol=1e-5)


def test_frozen_batch_normalisation_standardises_its_sample_and_ignores_the_batch(rng):
    x = rng.normal([5, -3] * 6, [2, 0.5] * 6, (50, 12))
    frozen = BatchNorm.initialize((2, 3, 2), RELU).freeze(x)
    channels = frozen.forward(x)[0].reshape(-1, 2)
    assert_allclose([channels.mean(axis=0), channels.std(axis=0)], [[0, 0], [1, 1]], atol=1e-4)
    assert_array_equal(frozen.forward(x[:1])[0], frozen.forward(x)[0][:1])


def test_a_convolutional_rbm_agrees_with_enumeration(rng):
    g = Geometry(2, 3, 1, 2, 3, 3, 1, 1, 2, 2)
    connection, weights = ConvolutionalConnection(g), 0.5 * rng.normal(size=g.weight_shape)
    b, c = rng.normal(size=6), connection.repeat_bias(rng.normal(size=2))
    rbm, v, h = RBM(weights, b, c, connection=connection), *map(enumerate_states, (6, 12))

    def compute_joint():
        inputs = convolve_with_scipy(v, weights, g).reshape(len(v), -1)
        return np.exp((v @ b)[:, None] + h @ c + inputs @ h.T)

    joint = compute_joint()
    assert_allclose(rbm.compute_hidden_mean(v), joint @ h / joint.sum(axis=1)[:, None])
    assert_allclose(rbm.compute_visible_mean(h), joint.T @ v / joint.sum(axis=0)[:, None])
    assert_allclose(rbm.compute_free_energy(v), -np.log(joint.sum(axis=1)))
    assert compute_exact_log_z(rbm) == pytest.approx(np.log(joint.sum()))
    assert run_ais(rbm, 200, 200, rng)[0].log_z == pytest.approx(np.log(joint.sum()), abs=0.05)
    gradient = connection.compute_weight_gradient([(v, rbm.compute_hidden_mean(v))])
    expected = compute_finite_differences(lambda: np.log(compute_joint().sum(1)).sum(), weights)
    assert_allclose(gradient * g.position_count, expected, atol=1e-5)
