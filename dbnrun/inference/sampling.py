"""Sampling new examples: Markov chains in the top RBM, and ancestral sampling below it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array, iter_chunks
from dbnrun.backend import get_backend, ops
from dbnrun.backend.random import make_rng
from dbnrun.data.preprocessing.decoding import (
    decode_inputs,
    decode_states,
    round_values,
    snap_to_levels,
)
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.errors import ConfigError, RunError
from dbnrun.models.annealing import MixturePath
from dbnrun.models.composite_units import CompositeUnits
from dbnrun.models.dbn import propagate_down
from dbnrun.models.modes import search_modes
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import GibbsSampler, clamp, run_mean_field, start_conditional_chains
from dbnrun.models.tempering import sample_by_annealing

_MAX_CHAINS = 1000  # at once
_MAX_TEMPERATURES, _TEMPERING_BUDGET = 10, 10**10  # weights × chains × steps
_MAX_CHAINS_PER_SAMPLE, _MIN_EFFECTIVE_SIZE = 9, 128


class SamplingOptions(NamedTuple):
    sample_count: int
    step_count: int
    temperature_count: int | None  # for parallel tempering; None to select the method
    seed: int
    as_means: bool = False  # return pixel means even for binary images

    def validate(self) -> None:
        for name, value in zip(("count", "steps", "temperatures"), self, strict=False):
            if value is not None and value < 1:
                raise ConfigError(f"{name} must be at least 1, got {value}")


def iter_samples(
    encoder: Encoder, stack: Sequence[RBM], options: SamplingOptions, label: Array | None = None
) -> Iterator[Array]:
    """Yield chunks of raw rows. A one-hot `label`, shape (n_classes,), clamps the label units."""
    options.validate()
    require_complete_rows(stack[0], "sample without --given")
    top, rng = stack[-1].map_arrays(get_backend().to_device), make_rng(options.seed, "sample")
    # RBMs that were stacked for their features have modes far from the data, which hold the mass.
    is_density_model = top.modes is not None or (len(stack) == 1 and not top.connection.geometry)
    if is_density_model and label is None and not options.temperature_count:
        chunks = _iter_weighted_draws(top, options, rng)
    else:
        chunks = _iter_tempered_draws(top, options, label, rng)
    for z in chunks:
        h = ops.to_numpy(top.hidden.sample(z, rng))
        yield _sample_downward(encoder, stack, h, rng, options.as_means)


def require_complete_rows(rbm: RBM, command: str) -> None:
    if rbm.fill_values is not None:
        raise RunError(
            f"{command} needs a model of complete rows, but this RBM omits the missing cells of "
            "each row (pretrain.missing); use impute, or sample --given"
        )


def _iter_weighted_draws(
    rbm: RBM, options: SamplingOptions, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the hidden pre-activations of draws whose modes have their true shares.

    Chains anneal until their effective size is the number of draws, and are resampled by weight.
    Gibbs steps then separate the copies. A draw costs at most `step_count` steps in total.
    """
    step_count, modes = max(1, options.step_count // (_MAX_CHAINS_PER_SAMPLE + 1)), rbm.modes
    for start in range(0, options.sample_count, _MAX_CHAINS):
        size = min(_MAX_CHAINS, options.sample_count - start)
        chain_count = max(_MIN_EFFECTIVE_SIZE, size)
        with get_backend().optimize_for_steps(chain_count, rbm.weight_count):
            modes = search_modes(rbm, 2 * step_count, rng) if modes is None else modes
            chains = MixturePath(rbm, modes).anneal_to_effective_size(
                chain_count, _MAX_CHAINS_PER_SAMPLE * chain_count, step_count, rng
            )
            z = rbm.compute_hidden_preactivation(chains.resample(size, rng))
            z = GibbsSampler(step_count).run_chains(rbm, z, rng)[1]
        yield z[ops.to_device_of(z, rng.permutation(size))]


def _iter_tempered_draws(
    rbm: RBM, options: SamplingOptions, label: Array | None, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the hidden pre-activations of draws by parallel tempering."""
    (count, step_count, temperature_count, *_), backend, observed = options, get_backend(), None
    if label is not None:  # it selects the mode, so tempering is not needed
        free = np.full(len(rbm.visible_bias) - len(label), np.nan)
        observed = backend.to_device(np.r_[free, label].astype(np.float32))
    limit = min(_MAX_TEMPERATURES, _TEMPERING_BUDGET // (rbm.weight_count * count * step_count))
    temperature_count = temperature_count or (limit if limit > 2 and label is None else 1)
    chunk_size = max(1, _MAX_CHAINS // temperature_count)
    for start in range(0, count, chunk_size):
        size = min(chunk_size, count - start)
        with backend.optimize_for_steps(size, rbm.weight_count):
            z = sample_by_annealing(rbm, size, step_count, temperature_count, rng, observed)
        yield z


def iter_conditional_samples(
    encoder: Encoder, rbm: RBM, raw: Array, options: SamplingOptions
) -> Iterator[Array]:
    """Yield each row of `raw` `sample_count` times, with its missing cells drawn given the rest."""
    options.validate()
    backend, rng = get_backend(), make_rng(options.seed, "sample")
    on_device, sampler = rbm.map_arrays(backend.to_device), GibbsSampler(options.step_count)
    for indices in iter_chunks(np.arange(len(raw)).repeat(options.sample_count)[:, None]):
        rows = raw[indices[:, 0]].astype(float)
        observed = backend.to_device(encoder.transform_for_rbm(rows, rbm.visible))
        with backend.optimize_for_steps(len(rows), rbm.weight_count):
            if rbm.fill_values is None:
                initial = start_conditional_chains(on_device, observed, rng)
                v = sampler.sample_missing(on_device, observed, initial, rng)
            else:
                v = rbm.visible.sample(run_mean_field(on_device, observed), rng)
        yield clamp(_decode_states(encoder, rbm, ops.to_numpy(v), rng), rows)


def _sample_downward(
    encoder: Encoder, stack: Sequence[RBM], h: Array, rng: np.random.Generator, as_means: bool
) -> Array:
    if encoder.schema.is_image and (as_means or not encoder.pixel_levels):
        return decode_inputs(encoder, propagate_down(stack, h)[:, : encoder.input_count])
    for rbm in reversed(stack):
        h = rbm.sample_visible(h[:, : len(rbm.hidden_bias)], rng)
    return _decode_states(encoder, stack[0], h, rng)


def _decode_states(encoder: Encoder, rbm: RBM, v: Array, rng: np.random.Generator) -> Array:
    if isinstance(rbm.visible, CompositeUnits):
        return round_values(encoder, decode_states(encoder, v, rng))
    return snap_to_levels(encoder, decode_inputs(encoder, v[:, : encoder.input_count]))
