"""Sampling ops. NumPy's own generators would cost as much as the matrix products.

Each draw uses 16 random bits, which changes no probability by more than 2⁻¹⁷. Noise is looked up
in a table of its distribution's 65,536 quantiles, which is several times faster than computing it.
"""

from functools import cache

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.groups import Groups
from dbnrun.backend.numpy.fork_join import get_partition_bounds, parallel_kernel, prange
from dbnrun.backend.numpy.jit import jit_kernel, jit_subroutine
from dbnrun.backend.numpy.threads import count_elementwise_threads

TABLE_SIZE = 2**16
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@jit_subroutine
def generate_uint16(seed: np.uint64, start: int, end: int) -> Array:
    """Return elements `start` (a multiple of 4) to `end` of a stream of uniform 16-bit integers.

    The stream is SplitMix64 (Steele, Lea and Flood, 2014), which vectorises and has random access.
    """
    bits = np.empty((end - start + 3) // 4, np.uint64)
    state = seed + np.uint64(start // 4) * _INCREMENT
    for i in range(bits.size):
        state += _INCREMENT
        z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits[i] = z ^ (z >> np.uint64(31))
    return bits.view(np.uint16)[: end - start]


def _draw_seed(rng: np.random.Generator) -> np.uint64:
    return np.uint64(rng.bit_generator.random_raw())


@cache
def get_quantiles(distribution: str) -> Array:
    p = (np.arange(TABLE_SIZE) + 0.5) / TABLE_SIZE
    if distribution == "normal":
        from statistics import NormalDist  # slow to import, and prediction never needs it

        return np.array(list(map(NormalDist().inv_cdf, p.tolist())), np.float32)
    quantiles = np.log(p / (1 - p)) if distribution == "logistic" else -np.log(-np.log(p))
    return np.asarray(quantiles, np.float32)


def sample_uniform(x: Array, rng: np.random.Generator) -> Array:
    return rng.random(x.shape, np.float32)


def sample_bernoulli(logits: Array, rng: np.random.Generator) -> Array:
    """A logit z exceeds logistic noise with probability σ(z)."""
    out, quantiles = np.empty(logits.shape, logits.dtype), get_quantiles("logistic")
    thread_count = count_elementwise_threads(logits)
    _compare_with_noise(thread_count, logits.ravel(), quantiles, _draw_seed(rng), out.ravel())
    return out


@parallel_kernel
def _compare_with_noise(
    thread_count: int, z: Array, quantiles: Array, seed: np.uint64, out: Array
) -> None:
    for thread in prange(thread_count):
        start, end = get_partition_bounds(thread, thread_count, z.size)
        bits, values, result = generate_uint16(seed, start, end), z[start:end], out[start:end]
        for i in range(values.size):
            result[i] = values[i] > quantiles[bits[i]]


def sample_gaussian(mean: Array, rng: np.random.Generator) -> Array:
    out = mean.copy()
    _add_noise(out.ravel(), get_quantiles("normal"), _draw_seed(rng))
    return out


@jit_kernel
def _add_noise(z: Array, quantiles: Array, seed: np.uint64) -> None:
    bits = generate_uint16(seed, 0, z.size)
    for i in range(z.size):
        z[i] += quantiles[bits[i]]


def sample_categorical(
    z: Array, groups: Groups, rng: np.random.Generator, is_ordinal: bool = False
) -> Array:
    out, quantiles = np.zeros(z.shape, z.dtype), get_quantiles("gumbel")
    _gumbel_max(np.ascontiguousarray(z), groups.ends, is_ordinal, quantiles, _draw_seed(rng), out)
    return out


def sample_ordinal(z: Array, groups: Groups, rng: np.random.Generator) -> Array:
    return sample_categorical(z, groups, rng, is_ordinal=True)


@jit_kernel
def _gumbel_max(
    z: Array, ends: Array, is_ordinal: bool, quantiles: Array, seed: np.uint64, out: Array
) -> None:
    """The Gumbel-max trick. If `is_ordinal`, the logits are each group's cumulative sums."""
    bits, offset = generate_uint16(seed, 0, z.size + len(z) * len(ends)), 0
    for row in range(len(z)):
        start = 0
        for end in ends:
            logit, argmax = np.float32(0), start - 1
            maximum = quantiles[bits[offset]] if is_ordinal else np.float32(-np.inf)
            for unit in range(start, end):
                logit = np.float32(z[row, unit]) + (logit if is_ordinal else np.float32(0))
                perturbed = logit + quantiles[bits[offset + 1 + unit - start]]
                maximum, argmax = (perturbed, unit) if perturbed > maximum else (maximum, argmax)
            out[row, start if is_ordinal else argmax : argmax + 1] = 1
            start, offset = end, offset + 1 + end - start


def flip_pixels(x: Array, probability: float | Array, rng: np.random.Generator) -> Array:
    """Generated data sets depend on these exact bits, so they come directly from `rng`."""
    bits = rng.bit_generator.random_raw((x.size + 3) // 4).view(np.uint16)
    scaled = probability * TABLE_SIZE
    threshold = np.rint(scaled) if isinstance(scaled, np.ndarray) else round(scaled)
    return np.asarray(np.abs(x - (bits[: x.size].reshape(x.shape) < threshold)))


def dropout(x: Array, rate: float, rng: np.random.Generator, fill_values: Array | None) -> Array:
    if not rate:
        return x
    fill_values = np.zeros(x.shape[1], x.dtype) if fill_values is None else fill_values
    out, thread_count = np.empty(x.shape, x.dtype), count_elementwise_threads(x)
    _dropout(thread_count, np.ascontiguousarray(x), fill_values, 1.0 - rate, _draw_seed(rng), out)
    return out


@parallel_kernel
def _dropout(
    thread_count: int, x: Array, fill: Array, keep_probability: float, seed: np.uint64, out: Array
) -> None:
    threshold, column_count = np.int32(round(keep_probability * TABLE_SIZE)), x.shape[1]
    scale = np.float32(1 / keep_probability)
    for thread in prange(thread_count):
        start, end = get_partition_bounds(thread, thread_count, len(x))
        stream = generate_uint16(seed, start * column_count, end * column_count)
        for row in range(start, end):
            bits, values, result = stream[(row - start) * column_count :], x[row], out[row]
            for k in range(column_count):
                factor = scale * np.float32(np.int32(bits[k]) < threshold)
                result[k] = fill[k] + (values[k] - fill[k]) * factor
