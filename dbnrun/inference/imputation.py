"""Imputing missing values from an RBM's conditional distribution."""

import numpy as np

from dbnrun.arrays import Array, iter_chunks
from dbnrun.backend import get_backend, ops
from dbnrun.backend.random import make_rng
from dbnrun.data.preprocessing.decoding import decode_inputs, round_ratings, round_values
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import GibbsSampler, clamp, run_mean_field, start_conditional_chains

_SAMPLER = GibbsSampler(40)
_MAX_CHAINS_PER_ROW, _MAX_CHAINS_PER_CHUNK, _MAX_TOTAL_CHAINS = 20, 2500, 25_000


def encode_with_mean_field(encoder: Encoder, rbm: RBM, raw: Array) -> Array:
    """Return the visible states for `raw`, with missing values at their mean-field estimate."""
    v = encoder.transform_for_rbm(raw, rbm.visible).astype(rbm.weights.dtype, copy=False)
    if rbm.fill_values is not None:
        return clamp(rbm.fill_values, v)
    return ops.replace_rows(
        v,
        np.isnan(v).any(axis=1),
        lambda x: clamp(rbm.visible.compute_mean(run_mean_field(rbm, x)), x),
    )


def impute_rows(encoder: Encoder, rbm: RBM, raw: Array, seed: int) -> Array:
    """Return `raw` with the conditional mean of each missing number, and mode of each category."""
    incomplete_count, backend = int(np.isnan(raw).any(axis=1).sum()), get_backend()
    max_chains = max(2, min(_MAX_CHAINS_PER_ROW, _MAX_TOTAL_CHAINS // max(1, incomplete_count)))

    def estimate_rows(rows: Array, rng: np.random.Generator) -> Array:
        chain_count = max(1, min(max_chains, _MAX_CHAINS_PER_CHUNK // len(rows)))
        v = encoder.transform_for_rbm(rows, rbm.visible)
        if rbm.fill_values is not None:
            return decode_inputs(encoder, rbm.visible.compute_mean(run_mean_field(rbm, v)))
        with backend.optimize_for_chunk(chain_count * len(v), rbm.weight_count):
            observed = np.tile(v, (chain_count, 1))
            if rbm.modes is None:  # mean field is deterministic, so once per row suffices
                initial = np.tile(start_conditional_chains(rbm, v, rng), (chain_count, 1))
            else:
                initial = start_conditional_chains(rbm, observed, rng)
            means = _SAMPLER.estimate_missing(rbm, observed, initial, rng)
        return decode_inputs(encoder, means.reshape(chain_count, *v.shape).mean(axis=0))

    def impute_chunk(item: tuple[int, Array]) -> Array:
        chunk, rng = item[1].astype(float), make_rng(seed, "impute", item[0])
        return ops.replace_rows(
            chunk, np.isnan(chunk).any(axis=1), lambda x: clamp(estimate_rows(x, rng), x)
        )

    imputed = np.concatenate(list(backend.map_chunks(impute_chunk, enumerate(iter_chunks(raw)))))
    if rbm.fill_values is not None:
        return clamp(round_ratings(encoder, imputed, raw), raw)
    return clamp(round_values(encoder, imputed, raw), raw)
