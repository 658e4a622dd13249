"""The last step of equilibrium training: giving each mode the share that it has in the data.

The noise of the last updates leaves those shares some points off. A small shift of the visible bias
along the data's principal components corrects them, and barely changes any mode's shape.
"""

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.models.annealing import MixturePath, WeightedChains
from dbnrun.models.modes import UNIFORM_FRACTION, find_modes
from dbnrun.models.neighbours import compute_principal_components
from dbnrun.models.rbm import RBM

_COMPONENT_COUNT = 16
_STEP_SIZES = (1, 1, 1 / 2, 1 / 3)  # after the first round, this averages the estimates
_EFFECTIVE_SIZE, _ANNEALING_STEPS = 512, 60  # of each round
_NEWTON_STEPS, _RIDGE = 20, 0.02


def calibrate_modes(rbm: RBM, v: Array, max_chains: int, rng: Generator) -> RBM:
    """Return `rbm` with the mean of the rows `v` in their first principal components.

    Its `modes` are then draws from it, at about their true shares.
    """
    states, v = v, ops.to_numpy(v)
    centred = v - (mean := v.mean(axis=0))
    components = compute_principal_components(centred, _COMPONENT_COUNT, rng)
    components /= (centred @ components).std(axis=0).clip(0.1)
    for step_size in _STEP_SIZES:
        path = MixturePath(rbm, find_modes(rbm, states))
        samples, log_weights = path.anneal_to_effective_size(
            _EFFECTIVE_SIZE, max_chains, _ANNEALING_STEPS, rng
        )
        features = (ops.to_numpy(samples) - mean) @ components
        tilt = step_size * fit_tilt(features, log_weights)
        shift = ops.to_device_of(samples, components @ tilt.astype(v.dtype))
        rbm = rbm._replace(visible_bias=rbm.visible_bias + shift)
        chains = WeightedChains(samples, log_weights + features @ tilt)
        states = chains.resample(_EFFECTIVE_SIZE, rng, UNIFORM_FRACTION)
    return rbm._replace(modes=find_modes(rbm, states))


def fit_tilt(features: Array, log_weights: Array) -> Array:
    """Return the θ for which the weights exp(log_weights + features·θ) give `features` mean 0.

    That is maximum likelihood in an exponential family, by damped Newton steps with a ridge.
    """
    tilt, identity = np.zeros(features.shape[1]), np.eye(features.shape[1])
    for _ in range(_NEWTON_STEPS):
        weights = np.exp(ops.log_softmax((log_weights + features @ tilt)[None])[0])
        mean = weights @ features
        covariance = (features - mean).T * weights @ (features - mean)
        step = np.linalg.solve(covariance + _RIDGE * identity, mean + _RIDGE * tilt)
        tilt -= step / max(1, 2 * np.linalg.norm(step))
    return tilt
