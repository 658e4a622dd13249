"""The optimisers' updates, each as one compiled pass over contiguous arrays."""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy.fork_join import get_partition_range, parallel_kernel, prange
from dbnrun.backend.numpy.threads import count_elementwise_threads

# A moving average of zero gradients would decay into denormal numbers, which many processors
# handle a hundred times more slowly. It is flushed to zero below this magnitude.
_FLUSH_THRESHOLD = np.float32(1e-30)
_ZERO, _ONE = np.float32(0), np.float32(1)
ADAM_BETA2, ADAM_EPSILON = np.float32(0.999), np.float32(1e-8)


def update_sgd(
    w: Array,
    gradient: Array,
    velocity: Array | None,
    gain: Array | None,
    learning_rate: float,
    weight_decay: float,
    momentum: float,
    gain_rule: tuple[float, float, float, float],
) -> None:
    velocity = None if velocity is None else velocity.ravel()
    arrays = w.ravel(), gradient.ravel(), velocity, None if gain is None else gain.ravel()
    _run_sgd_kernel(
        count_elementwise_threads(w), *arrays, (learning_rate, weight_decay, momentum, *gain_rule)
    )


@parallel_kernel
def _run_sgd_kernel(
    thread_count: int,
    w: Array,
    gradient: Array,
    velocity: Array | None,
    gain: Array | None,
    scalars: tuple[float, ...],
) -> None:
    step, decay, mu, low, high, bonus, penalty = np.array(scalars, np.float32)
    for thread in prange(thread_count):
        for i in get_partition_range(thread, thread_count, w.size):
            g, factor = gradient[i] + decay * w[i], _ONE
            v = _ZERO if velocity is None else velocity[i]
            if gain is not None:
                has_same_sign = ((g > _ZERO) & (v > _ZERO)) | ((g < _ZERO) & (v < _ZERO))
                factor = gain[i] + bonus if has_same_sign else gain[i] * penalty
                gain[i] = factor = min(max(factor, low), high)
            v = mu * v + g
            if velocity is not None:
                velocity[i] = _ZERO if abs(v) < _FLUSH_THRESHOLD else v
            w[i] -= step * factor * v


def update_adam(
    w: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    step_count: Array,
    learning_rate: float,
    weight_decay: float,
    beta1: float,
) -> None:
    arrays = w.ravel(), gradient.ravel(), mean.ravel(), square.ravel(), step_count
    _run_adam_kernel(count_elementwise_threads(w), *arrays, (learning_rate, weight_decay, beta1))


@parallel_kernel
def _run_adam_kernel(
    thread_count: int,
    w: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    step_count: Array,
    scalars: tuple[float, ...],
) -> None:
    step_count[0] += 1
    t, decay, beta1 = np.float64(step_count[0]), np.float32(scalars[1]), np.float32(scalars[2])
    step = np.float32(scalars[0] * np.sqrt(1 - ADAM_BETA2**t) / (1 - beta1**t))
    for thread in prange(thread_count):
        for i in get_partition_range(thread, thread_count, w.size):
            g = gradient[i] + decay * w[i]
            m = beta1 * mean[i] + (_ONE - beta1) * g
            s = ADAM_BETA2 * square[i] + (_ONE - ADAM_BETA2) * g * g + _FLUSH_THRESHOLD
            mean[i] = _ZERO if abs(m) < _FLUSH_THRESHOLD else m
            square[i] = s
            w[i] -= step * m / (np.sqrt(s) + ADAM_EPSILON)


def update_average(average: Array, w: Array, rate: float) -> None:
    _run_average_kernel(count_elementwise_threads(w), average.ravel(), w.ravel(), np.float32(rate))


@parallel_kernel
def _run_average_kernel(thread_count: int, average: Array, w: Array, rate: np.float32) -> None:
    for thread in prange(thread_count):
        for i in get_partition_range(thread, thread_count, w.size):
            average[i] += rate * (w[i] - average[i])
