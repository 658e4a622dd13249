"""The mean log-likelihood of data under a run's first RBM, in nats."""

from typing import Any

import numpy as np

from dbnrun.arrays import Array, RowView, compute_nanmean, iter_chunks
from dbnrun.backend import get_backend, ops
from dbnrun.backend.random import make_rng
from dbnrun.data.dataset import Dataset
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.errors import DataError, RunError
from dbnrun.inference.sampling import require_complete_rows
from dbnrun.models import partition_function
from dbnrun.models.partition_function import MAX_ENUMERATED_UNITS, LogZEstimate, compute_exact_log_z
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import sample_missing
from dbnrun.models.units import BERNOULLI
from dbnrun.tasks.density import is_likelihood_measured

_DEFAULT_MAX_ENUMERATED_UNITS = 20
_SAMPLE_SIZE, _STARTING_ROWS = 10_000, 500


class LikelihoodEstimator:
    """Computes log Z once, for any number of data sets.

    Parameters
    ----------
    reference_rows : raw rows, from which the search for modes starts and the baseline is fitted.
    method : `exact` or `ais`. The default is `exact` for a small RBM.
    step_count, chain_count : of AIS.
    """

    def __init__(
        self,
        encoder: Encoder,
        rbm: RBM,
        reference_rows: RowView,
        method: str | None = None,
        step_count: int = 10_000,
        chain_count: int | None = None,
        seed: int = 0,
    ) -> None:
        backend, unit_count, rng = (
            get_backend(),
            partition_function.count_enumerated_units(rbm),
            make_rng(seed, "ais"),
        )
        require_complete_rows(rbm, "likelihood")
        method = method or ("exact" if unit_count <= _DEFAULT_MAX_ENUMERATED_UNITS else "ais")
        if method == "exact" and unit_count > MAX_ENUMERATED_UNITS:
            raise RunError(
                f"the exact method enumerates up to {MAX_ENUMERATED_UNITS} binary units, and this "
                f"RBM would need {unit_count}; use --method ais"
            )
        self._encoder, self._rbm, self._seed = (
            encoder,
            (rbm := rbm.map_arrays(backend.to_device)),
            seed,
        )
        v = self._encode(reference_rows.subsample_evenly(_SAMPLE_SIZE), rng)
        base_bias = backend.to_device(
            rbm.visible.compute_bias_from_mean(compute_nanmean(ops.to_numpy(v)))
        )
        no_weights = base_bias[:, None][:, :0]
        self._baseline = RBM(no_weights, base_bias, rbm.hidden_bias[:0], rbm.visible)
        self._metadata: dict[str, Any] = {"method": method}
        if method == "exact":
            self._estimates = {"": LogZEstimate(*[compute_exact_log_z(rbm)] * 3)}
            return
        chain_count = chain_count or partition_function.get_default_chain_count(rbm)
        self._metadata |= {"steps": step_count, "chains": chain_count}
        with backend.optimize_for_steps(chain_count, rbm.weight_count):
            rows = sample_missing(rbm, v[:: -(-len(v) // _STARTING_ROWS)], rng)
            forward, reverse = partition_function.run_ais(rbm, step_count, chain_count, rng, rows)
        self._estimates = {"": forward, "reverse_": reverse}

    @property
    def disagreement(self) -> float:
        """The distance between the estimates of log Z, which is 0 if that is exact."""
        return float(np.ptp([estimate.log_z for estimate in self._estimates.values()]))

    def _encode(self, raw: Array, rng: np.random.Generator) -> Array:
        x = get_backend().to_device(self._encoder.transform_for_rbm(raw, self._rbm.visible))
        return self._rbm.visible.binarize_stochastically(x, rng)

    def compute_scores(self, rows: RowView) -> dict[str, Any]:
        """Return the scores of `metrics.json` for the raw `rows`."""
        sums, rng, scores = np.zeros(2), make_rng(self._seed, "states"), dict[str, Any]()
        for raw in rows.iter_chunks():
            v = self._encode(raw, rng)
            log_probabilities = (
                partition_function.compute_unnormalized_log_prob(rbm, v)
                for rbm in (self._rbm, self._baseline)
            )
            sums += [float(ops.sum_precisely(log_p)) for log_p in log_probabilities]
        mean, baseline_mean = (sums / len(rows)).tolist()
        for prefix, (log_z, low, high) in self._estimates.items():
            scores |= {f"{prefix}log_likelihood": mean - log_z, f"{prefix}log_z": log_z}
            if "steps" in self._metadata:
                scores[f"{prefix}log_likelihood_interval"] = [mean - high, mean - low]
                scores[f"{prefix}log_z_interval"] = [low, high]
        if not is_likelihood_measured(scores):
            scores |= {key: None for key in scores if "log_likelihood" in key}
        scores["independent_log_likelihood"] = baseline_mean - compute_exact_log_z(self._baseline)
        return scores | {"total": len(rows)} | self._metadata


def needs_binarization(encoder: Encoder, rbm: RBM, data: Dataset) -> bool:
    """Return True if binary units get values between 0 and 1. Raises `DataError` far outside."""
    has_fractions, start = False, 0
    for raw in iter_chunks(data.x) if rbm.visible is BERNOULLI else ():
        distances = np.abs((v := encoder.transform(raw)) - 0.5)
        if distances.max() > 1:
            row, column = np.argwhere(distances > 1)[0]
            raise DataError(
                f"{data.get_location(start + row)}, feature {column + 1}: {v[row, column]:g}, "
                "once scaled, is far from the 0 to 1 of binary units"
            )
        has_fractions, start = has_fractions or bool(distances.min() < 0.4999), start + len(v)
    return has_fractions
