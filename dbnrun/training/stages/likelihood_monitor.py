"""A cheap estimate of an RBM's log-likelihood, for monitoring pre-training."""

from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.config.stages import ResolvedRBMSettings
from dbnrun.models import partition_function
from dbnrun.models.annealing import MixturePath
from dbnrun.models.modes import find_modes
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import sample_missing

_UPDATE_INTERVAL = 1000
_AIS_STEPS, _AIS_CHAINS = 100, 128
_MAX_ENUMERATED_UNITS = 12


def is_due(settings: ResolvedRBMSettings, row_count: int, epoch: int) -> bool:
    """Return True after epochs 1, 2, 4, 8…, then at a fixed interval, and where a schedule ends."""
    interval = -(-_UPDATE_INTERVAL * settings.get_batch_size(row_count) // row_count)
    is_early = epoch < interval and epoch.bit_count() == 1
    is_last = epoch == settings.max_epochs and settings.schedule != "constant"
    return settings.monitor == "likelihood" and (is_early or is_last or epoch % interval == 0)


def estimate_log_likelihood(rbm: RBM, v: Array, rng: Generator) -> float:
    """Return the mean log p of the states `v`: exact, or by AIS from their modes or the RBM's."""
    if partition_function.count_enumerated_units(rbm) <= _MAX_ENUMERATED_UNITS:
        log_z = partition_function.compute_exact_log_z(rbm)
    else:
        modes = rbm.modes
        if modes is None:
            modes = find_modes(rbm, sample_missing(rbm, v, rng), _AIS_CHAINS)
        chains = MixturePath(rbm, modes).anneal_forward(_AIS_CHAINS, _AIS_STEPS, rng)
        log_z = chains.compute_log_mean_weight()
    return float(partition_function.compute_unnormalized_log_prob(rbm, v).mean()) - log_z
