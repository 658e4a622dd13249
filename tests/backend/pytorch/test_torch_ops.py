"""Every PyTorch op against its NumPy reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dbnrun.backend import create_backend, ops, use_backend
from dbnrun.backend.geometry import Geometry
from dbnrun.backend.groups import Groups

GROUPS = Groups([2, 1, 4])
_rng = np.random.default_rng(0)
X, Y, W, BIAS = (_rng.standard_normal(s, np.float32) for s in [(9, 7), (9, 5), (7, 5), 5])
OUTPUTS = (_rng.random((9, 7), np.float32) / 0.8) * (X > 0)
IMAGES = _rng.integers(256, size=(2, 4 * 6 * 3), dtype=np.uint8)

DETERMINISTIC = {
    "to_numpy": (X,),
    "linear": (X, W, BIAS),
    "matmul_transposed": (Y, W, None),
    "sum_outer_products": ([(X, Y), (X[:3], Y[3:6])],),
    "matvec": (W, BIAS),
    "invert_matrix": (X.T @ X + np.eye(7, dtype=np.float32),),
    "prepare_for_transposes": (W, 100, 100),
    "combine_linearly": ([(X, W[:, 0]), (OUTPUTS, W[:, 1])], W[:, 2]),
    "sum_rows": (X,),
    "mean_rows": (X,),
    "sum_precisely": (X,),
    "sigmoid": (30 * X,),
    "relu": (X,),
    "softplus": (30 * X,),
    "log_softmax": (30 * X,),
    "sigmoid_backward": (X, OUTPUTS, 0.8),
    "relu_backward": (X, OUTPUTS, 0.8),
    "max_groups": (X, GROUPS),
    "sum_groups": (X, GROUPS),
    "repeat_groups": (X[:, :3], GROUPS),
    "replace_rows": (X, X[:, 0] > 0, lambda rows: 2 * rows),
    "interpolate_bilinear": (IMAGES, _rng.uniform(-1, 7, (2, 2, 24)).astype(np.float32), (4, 6, 3)),
}
IN_PLACE = {
    "update_sgd": (X, OUTPUTS, X[::-1], 1 + OUTPUTS, 0.1, 0.01, 0.9, (0.95, 2.0, 0.05, 0.9)),
    "update_adam": (X, X[::-1], OUTPUTS, 1 + OUTPUTS, np.array([3]), 0.1, 0.01, 0.9),
    "update_average": (X, OUTPUTS, 0.3),
}
RANDOM = {  # the arguments between the first and the generator, and those after it
    "sample_uniform": ((), ()),
    "sample_bernoulli": ((), ()),
    "sample_gaussian": ((), ()),
    "sample_categorical": ((GROUPS,), ()),
    "sample_ordinal": ((GROUPS,), ()),
    "flip_pixels": ((0.2,), ()),
    "dropout": ((0.3,), (OUTPUTS[1],)),
}


def map_arrays(function, value):
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(function, item) for item in value)
    return function(value) if isinstance(value, np.ndarray) else value


@pytest.fixture
def backend(device):
    with use_backend(backend := create_backend("torch", device)):
        yield backend


def test_every_op_is_covered():
    declared = {name for name, value in vars(ops).items() if hasattr(value, "__wrapped__")}
    covered = {*DETERMINISTIC, *IN_PLACE, *RANDOM, "find_smallest", "to_device_of"}
    covered |= {"convolve", "convolve_transposed", "correlate", "sum_row_products"}
    covered |= {"run_binary_chains"}  # only NumPy fuses it
    assert {name for name in declared if name.islower() and name[0] != "_"} == covered


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_result_matches_numpy(backend, name):
    op, arguments = getattr(ops, name), DETERMINISTIC[name]
    actual = ops.to_numpy(op(*map_arrays(backend.to_device, arguments)))
    assert_allclose(actual, op(*arguments), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", IN_PLACE)
def test_update_matches_numpy(backend, name):
    expected, actual = (
        map_arrays(copy, IN_PLACE[name])
        for copy in (np.ndarray.copy, lambda x: backend.copy(x.copy()))
    )
    for arguments in (expected, actual) * 2:
        getattr(ops, name)(*arguments)
    assert not np.allclose(expected[0], X)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        if isinstance(expected_array, np.ndarray):
            assert_allclose(ops.to_numpy(actual_array), expected_array, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", RANDOM)
def test_draws_have_the_moments_of_numpy(backend, rng, name):
    op, (before, after), x = (
        getattr(ops, name),
        RANDOM[name],
        np.tile(ops.sigmoid(2 * X[0]), (40_000, 1)),
    )
    expected = op(x, *before, rng, *after)
    actual = ops.to_numpy(
        op(backend.to_device(x), *before, rng, *map_arrays(backend.to_device, after))
    )
    assert actual.dtype == np.float32
    assert_allclose(actual.mean(axis=0, dtype=float), expected.mean(axis=0, dtype=float), atol=0.03)
    assert_allclose(np.cov(actual.T), np.cov(expected.T), atol=0.04)


@pytest.mark.parametrize("pool", [(1, 1), (2, 2), (3, 1)])
@pytest.mark.parametrize("channels", [1, 3])
def test_convolution_matches_numpy(backend, rng, pool, channels):
    g = Geometry(5, 7, channels, 4, 3, 5, 0, 2, *pool)
    shapes = (2, g.input_count), g.weight_shape, np.prod(g.map_shape), (2, g.output_count)
    operands = [rng.standard_normal(shape, np.float32) for shape in shapes]

    def compute_results(x, weights, bias, delta):
        z, switches = ops.convolve(x, weights, bias, g)
        gradient = ops.convolve_transposed(delta, switches, weights, g)
        return z, gradient, ops.correlate(x, delta, switches, g), *ops.sum_row_products(z, delta)

    results = compute_results(*map(backend.to_device, operands)), compute_results(*operands)
    for actual, expected in zip(*results, strict=True):
        assert_allclose(ops.to_numpy(actual), expected, rtol=1e-4, atol=1e-4)


def test_find_smallest_matches_numpy(backend):
    x = backend.to_device(X)
    for actual, expected in zip(ops.find_smallest(x, 3), ops.find_smallest(X, 3), strict=True):
        assert_allclose(np.sort(ops.to_numpy(actual)), np.sort(expected))
    assert ops.to_device_of(x, BIAS).device == x.device


def test_bfloat16_rounds_products_but_returns_float32(device):
    with use_backend(backend := create_backend("torch", device, "bfloat16")):
        actual = ops.to_numpy(ops.linear(*map(backend.to_device, (X, W, BIAS))))
    assert actual.dtype == np.float32 and 1e-4 < np.abs(actual - (X @ W + BIAS)).max() < 0.1
