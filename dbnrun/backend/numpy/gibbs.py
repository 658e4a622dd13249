"""A whole Gibbs chain of a dense, binary RBM as one kernel.

Chains are independent, so each thread runs its own for all steps without waiting. Few hidden units
change in a step, so the downward product adds only their weights to the previous result. The
random numbers are those that `sample_bernoulli` would draw in each step.
"""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy import threads
from dbnrun.backend.numpy.fork_join import parallel_kernel, prange
from dbnrun.backend.numpy.jit import jit_subroutine
from dbnrun.backend.numpy.memory import allocate_aligned
from dbnrun.backend.numpy.random import generate_uint16, get_quantiles
from dbnrun.backend.numpy.simd import LINE_WIDTH, VECTOR_WIDTH, load_line, load_vector, store_vector

_MIN_STEPS = 5  # fewer do not amortise the two copies of the weights
_BLOCK_ROWS = 5  # chains whose sums stay in registers together
_MIN_THREAD_WORK = 10**6  # multiply-adds
_ONE = np.float32(1)


def run_binary_chains(
    z: Array,
    weights: Array,
    visible_bias: Array,
    hidden_bias: Array,
    step_count: int,
    sample_visible: bool,
    rng: np.random.Generator,
) -> tuple[Array, Array] | None:
    work = step_count * len(z) * weights.size
    thread_count = threads.count_product_threads(work, _MIN_THREAD_WORK)
    if step_count < _MIN_STEPS or not thread_count or not z.dtype == weights.dtype == np.float32:
        return None
    seeds = rng.bit_generator.random_raw((step_count, 1 + sample_visible))
    v, z = np.empty((len(z), len(weights)), np.float32), np.array(z, order="C")
    w, b, c = map(np.ascontiguousarray, (weights, visible_bias, hidden_bias))
    _run_chains(thread_count, w, b, c, seeds, get_quantiles("logistic"), v, z)
    return v, z


@parallel_kernel
def _run_chains(
    thread_count: int,
    w: Array,
    b: Array,
    c: Array,
    seeds: Array,
    quantiles: Array,
    v: Array,
    z: Array,
) -> None:
    block_count = -(-len(z) // _BLOCK_ROWS)
    for thread in prange(thread_count):
        upward, downward = _pack_weights(w)
        for block in range(
            block_count * thread // thread_count, block_count * (thread + 1) // thread_count
        ):
            _run_block(upward, downward, b, c, seeds, quantiles, block * _BLOCK_ROWS, v, z)


@jit_subroutine
def _round_up(count: int, width: int) -> int:
    return -(-count // width) * width


@jit_subroutine
def _pack_weights(w: Array) -> tuple[Array, Array]:
    """Return W in panels of one line's columns, and Wᵀ in panels of one vector's, zero-padded."""
    visible_count, hidden_count = w.shape
    upward = allocate_aligned(visible_count * _round_up(hidden_count, LINE_WIDTH), np.float32)
    downward = allocate_aligned(hidden_count * _round_up(visible_count, VECTOR_WIDTH), np.float32)
    upward[-visible_count * LINE_WIDTH :] = 0
    downward[-hidden_count * VECTOR_WIDTH :] = 0
    for i in range(visible_count):
        row, column = w[i], downward[(i - i % VECTOR_WIDTH) * hidden_count + i % VECTOR_WIDTH :]
        for j in range(hidden_count):
            column[np.uint64(j * VECTOR_WIDTH)] = row[np.uint64(j)]
        for first in range(0, hidden_count, LINE_WIDTH):
            offset = np.uint64(first * visible_count + i * LINE_WIDTH)
            for j in range(min(LINE_WIDTH, hidden_count - first)):
                upward[offset + np.uint64(j)] = row[np.uint64(first + j)]
    return upward, downward


@jit_subroutine
def _run_block(
    upward: Array,
    downward: Array,
    b: Array,
    c: Array,
    seeds: Array,
    quantiles: Array,
    first_row: int,
    v: Array,
    z: Array,
) -> None:
    """Advance the chains from row `first_row`. `seeds` has a second column if v is sampled."""
    row_count, visible_count, hidden_count = min(_BLOCK_ROWS, len(z) - first_row), len(b), len(c)
    h, flipped = (
        np.zeros((_BLOCK_ROWS, hidden_count), np.bool_),
        np.empty(hidden_count + 1, np.int64),
    )
    z_visible = np.zeros((_BLOCK_ROWS, _round_up(visible_count, VECTOR_WIDTH)), np.float32)
    z_hidden = np.zeros((_BLOCK_ROWS, _round_up(hidden_count, LINE_WIDTH)), np.float32)
    states, bias = np.zeros((_BLOCK_ROWS, visible_count), np.float32), np.zeros_like(z_hidden[0])
    _copy(c, bias)
    for row in range(row_count):
        _copy(b, z_visible[row])
        _copy(z[first_row + row], z_hidden[row])
    for step in range(len(seeds)):
        for row in range(row_count):
            bits, count = _get_row_bits(seeds[step, 0], first_row + row, hidden_count), 0
            for j in range(hidden_count):
                is_on = z_hidden[row, j] > quantiles[bits[j]]
                flipped[count] = j
                count += is_on != h[row, j]
                h[row, j] = is_on
            _add_flips(downward, h[row], flipped[:count], z_visible[row])
            if seeds.shape[1] == 1:
                _write_sigmoid(z_visible[row], states[row])
                continue
            bits = _get_row_bits(seeds[step, 1], first_row + row, visible_count)
            for i in range(visible_count):
                states[row, i] = z_visible[row, i] > quantiles[bits[i]]
        _propagate_up(upward, bias, states, z_hidden)
    for row in range(row_count):
        _copy(states[row], v[first_row + row])
        _copy(z_hidden[row, :hidden_count], z[first_row + row])


@jit_subroutine
def _copy(source: Array, target: Array) -> None:
    """This compiles many times faster than an assignment to a slice."""
    for i in range(len(source)):
        target[i] = source[i]


@jit_subroutine
def _get_row_bits(seed: np.uint64, row: int, width: int) -> Array:
    start = row * width
    return generate_uint16(seed, start - start % 4, start + width)[start % 4 :]


@jit_subroutine
def _add_flips(downward: Array, h: Array, flipped: Array, z: Array) -> None:
    """Add the weights of the `flipped` units that are now on to `z`, and subtract the others'."""
    for first in range(0, len(z), VECTOR_WIDTH):
        total = load_vector(z, first)
        for j in flipped:
            sign = np.float32(2 * np.int32(h[np.uint64(j)]) - 1)
            total = total + sign * load_vector(downward, first * len(h) + j * VECTOR_WIDTH)
        store_vector(z, first, total)


@jit_subroutine
def _write_sigmoid(z: Array, out: Array) -> None:
    """exp(x) is the 32nd power of a series for exp(x/32). Unlike libm's exp, that vectorises."""
    for i in range(len(out)):
        x = min(max(z[i], np.float32(-20)), np.float32(20)) * np.float32(-1 / 32)
        y = _ONE
        for order in range(8, 0, -1):
            y = _ONE + y * x * np.float32(1 / order)
        for _ in range(5):
            y *= y
        out[i] = _ONE / (_ONE + y)


@jit_subroutine
def _propagate_up(upward: Array, bias: Array, v: Array, z: Array) -> None:
    """z ← vW + c, for the five rows of a block."""
    for first in range(0, len(bias), LINE_WIDTH):
        z0 = z1 = z2 = z3 = z4 = load_line(bias, first)
        for i in range(v.shape[1]):
            w = load_line(upward, first * v.shape[1] + i * LINE_WIDTH)
            z0, z1, z2 = z0 + v[0, i] * w, z1 + v[1, i] * w, z2 + v[2, i] * w
            z3, z4 = z3 + v[3, i] * w, z4 + v[4, i] * w
        store_vector(z[0], first, z0)
        store_vector(z[1], first, z1)
        store_vector(z[2], first, z2)
        store_vector(z[3], first, z3)
        store_vector(z[4], first, z4)
