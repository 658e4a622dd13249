"""Elementwise ops, in the forms that take the fewest passes over memory."""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy.fork_join import get_partition_range, parallel_kernel, prange
from dbnrun.backend.numpy.threads import count_elementwise_threads

# NumPy dispatches on these faster than on Python floats, which matters on small arrays.
_ZERO, _HALF, _INFINITY = (np.array(value, np.float32) for value in (0, 0.5, np.inf))
_ONE = np.float32(1)


def sigmoid(z: Array) -> Array:
    """σ(z) = 1 / (1 + e⁻ᶻ), as ½·tanh(z/2) + ½, which cannot overflow."""
    y: Array = z * _HALF
    np.tanh(y, y)
    y *= _HALF
    y += _HALF
    return y


def relu(z: Array) -> Array:
    """max(0, z)"""
    return z.clip(_ZERO, _INFINITY)  # three times as fast as np.maximum


def softplus(z: Array) -> Array:
    """log(1 + eᶻ)"""
    y: Array = np.log(1 + np.exp(-np.abs(z)))  # log1p is several times slower
    y += relu(z)
    return y


def sigmoid_backward(gradient: Array, output: Array, keep_probability: float) -> Array:
    return _multiply_by_derivative(
        count_elementwise_threads(gradient), gradient, output, keep_probability, False
    )


def relu_backward(gradient: Array, output: Array, keep_probability: float) -> Array:
    return _multiply_by_derivative(
        count_elementwise_threads(gradient), gradient, output, keep_probability, True
    )


@parallel_kernel
def _multiply_by_derivative(
    thread_count: int, gradient: Array, output: Array, keep_probability: float, is_relu: bool
) -> Array:
    result, keep, scale = (
        np.empty_like(gradient),
        np.float32(keep_probability),
        np.float32(1 / keep_probability),
    )
    for thread in prange(thread_count):
        for row in range(len(gradient)):
            for unit in get_partition_range(thread, thread_count, gradient.shape[1]):
                y = output[row, unit]
                derivative = scale * np.float32(y > 0) if is_relu else y * (_ONE - keep * y)
                result[row, unit] = gradient[row, unit] * derivative
    return result


def sum_row_products(a: Array, b: Array) -> tuple[Array, Array]:
    sums = np.zeros((2, count_elementwise_threads(a), a.shape[1]), a.dtype)
    _sum_row_products(sums.shape[1], a, b, sums)
    return sums[0].sum(axis=0), sums[1].sum(axis=0)


@parallel_kernel
def _sum_row_products(thread_count: int, a: Array, b: Array, sums: Array) -> None:
    for thread in prange(thread_count):
        for row in range(len(a) * thread // thread_count, len(a) * (thread + 1) // thread_count):
            for j in range(a.shape[1]):
                sums[0, thread, j] += a[row, j]
                sums[1, thread, j] += a[row, j] * b[row, j]


def combine_linearly(terms: list[tuple[Array, Array]], offset: Array) -> Array:
    result = np.empty(terms[0][0].shape, np.result_type(terms[0][0], offset))
    for index, (x, factors) in enumerate(terms):
        _add_term(count_elementwise_threads(x), x, factors, offset, index > 0, result)
    return result


@parallel_kernel
def _add_term(
    thread_count: int, x: Array, factors: Array, offset: Array, accumulates: bool, out: Array
) -> None:
    for thread in prange(thread_count):
        for row in range(len(x) * thread // thread_count, len(x) * (thread + 1) // thread_count):
            for j in range(x.shape[1]):
                out[row, j] = x[row, j] * factors[j] + (out[row, j] if accumulates else offset[j])
