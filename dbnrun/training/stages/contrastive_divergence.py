"""Pre-training one RBM by contrastive divergence, CD-k (Hinton, 2002), or by persistent CD."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array, compute_nanmean
from dbnrun.backend import get_backend, ops
from dbnrun.backend.ops import get_namespace
from dbnrun.backend.random import make_rng
from dbnrun.config.layers import LayerShape
from dbnrun.config.stages import ResolvedRBMSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.annealing import draw_systematically
from dbnrun.models.connections import DENSE, Connection, ConvolutionalConnection
from dbnrun.models.omitted_cells import compute_cell_errors, compute_error_ratio
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import GibbsSampler, clamp, sample_missing
from dbnrun.models.tempering import ParallelTempering
from dbnrun.models.units import Units
from dbnrun.nn.parameter import ArrayDict, Parameter
from dbnrun.training.early_stopping import EpochRecord
from dbnrun.training.stages import likelihood_monitor
from dbnrun.training.stages.base import Stage, StepResult
from dbnrun.training.stages.parameterization import (
    CentredParameterization,
    StandardParameterization,
)

_MONITORED_ROWS = 1000  # the sample size for the reconstruction error and the mean input


_SPARSE_MEAN_ROWS = 10_000  # where most cells are missing
# In a convolutional RBM every position is a sample, so it needs fewer rows.
_MONITORED_IMAGES, _IMAGES_PER_EPOCH = 200, 5000


class UnlabelledBatch(NamedTuple):
    inputs: Array


class ContrastiveDivergence(Stage[UnlabelledBatch, RBM]):
    """Trains an RBM with these `visible` units and binary hidden units of `hidden_shape`."""

    settings: ResolvedRBMSettings

    def __init__(
        self,
        settings: ResolvedRBMSettings,
        visible: Units,
        hidden_shape: LayerShape,
        train: DataLoader,
        validation: DataLoader | None = None,
        row_weights: Array | None = None,
    ) -> None:
        self._row_weights, self._omits_missing = row_weights, settings.missing == "omit"
        self.settings, self.row_count = settings, len(train)
        self._visible, self._train = visible, train
        if isinstance(hidden_shape, int):
            self._connection: Connection = DENSE
            self._weight_shape = train.input_count, hidden_shape
        else:
            self._connection = ConvolutionalConnection(hidden_shape)
            self._weight_shape = hidden_shape.weight_shape
            self.row_count = min(len(train), _IMAGES_PER_EPOCH)
        self._hidden_count = self._weight_shape[1] * self._connection.position_count
        sample_size = _MONITORED_ROWS if self._connection is DENSE else _MONITORED_IMAGES
        self._monitored_samples = [
            x.subsample_evenly(sample_size) for x in (train, validation) if x
        ]
        sample = train.subsample_evenly(_SPARSE_MEAN_ROWS) if self._omits_missing else None
        mean = compute_nanmean(
            ops.to_numpy(self._monitored_samples[0] if sample is None else sample)
        )
        self._data_bias = visible.compute_bias_from_mean(mean)
        self._mean, self._base_bias = map(get_backend().to_device, (mean, self._data_bias))
        self._has_missing = train.has_missing_values()
        self.parameterization = (
            CentredParameterization(visible, self._connection, self._mean)
            if settings.centred
            else StandardParameterization(visible, self._connection)
        )
        self._is_persistent = settings.persistent or settings.temperatures > 1
        self._sampler = (
            ParallelTempering(settings.gibbs_steps, settings.temperatures, self._base_bias)
            if settings.temperatures > 1
            else GibbsSampler(settings.gibbs_steps, settings.sample_visible)
        )

    def step(
        self, parameters: ArrayDict, state: ArrayDict, batch: UnlabelledBatch, rng: Generator
    ) -> StepResult:
        """CD-k, where k is `gibbs_steps`. The gradient of −log p(v) is a mean under the model
        minus a mean under the data:

        dW = ⟨vᵏ hᵏᵀ⟩ − ⟨v⁰ h⁰ᵀ⟩      db = ⟨vᵏ⟩ − ⟨v⁰⟩      dc = ⟨hᵏ⟩ − ⟨h⁰⟩
        """
        settings, rbm = self.settings, self.build_model(parameters, state)

        # Positive phase: the data, and the hidden means that it gives.
        v0, clamped = self._resolve_missing(rbm, batch.inputs, rng)
        z0 = rbm.compute_hidden_preactivation(v0)
        h0 = rbm.hidden.compute_mean(z0)

        # Negative phase: k Gibbs steps, from the data or from the persistent chains.
        z = state["chains"] if self._is_persistent else z0
        vk, zk = self._sampler.run_chains(rbm, z, rng, clamped)
        chain_count = len(zk) // settings.temperatures  # the chains at β = 1
        vk, hk = vk[:chain_count], rbm.hidden.compute_mean(zk[:chain_count])

        # The difference. A centred RBM first subtracts each layer's offset.
        hidden_mean = ops.mean_rows(h0)
        v0, h0 = self.parameterization.subtract_offsets(v0, h0, state)
        vk, hk = self.parameterization.subtract_offsets(vk, hk, state)
        gradients = {
            "weights": rbm.connection.compute_weight_gradient(
                [(vk, hk / chain_count), (v0, h0 / -len(h0))]
            )
        }
        if settings.l1:
            gradients["weights"] += settings.l1 * get_namespace(v0).sign(rbm.weights)
        if settings.biases:
            gradients["visible_bias"] = ops.mean_rows(vk) - ops.mean_rows(v0)
            bias_gradient = ops.mean_rows(hk) - ops.mean_rows(h0)
            if settings.sparsity_target is not None:
                bias_gradient += settings.sparsity_cost * (hidden_mean - settings.sparsity_target)
            gradients["hidden_bias"] = rbm.connection.average_positions(bias_gradient)

        offsets = self.parameterization.update_offsets(parameters, state, hidden_mean)
        return StepResult(gradients, offsets | ({"chains": zk} if self._is_persistent else {}))

    def _resolve_missing(self, rbm: RBM, x: Array, rng: Generator) -> tuple[Array, Array | None]:
        """Return `x` without NaN, and any values at which the chains' units are clamped.

        A missing unit is drawn from the model, or omitted from its row's RBM (Salakhutdinov et
        al., 2007). In a centred RBM, a unit that stays at its mean is omitted.
        """
        if self._omits_missing:
            xp = get_namespace(x)
            return clamp(self._mean, x), xp.where(xp.isnan(x), self._mean, np.nan)
        return (sample_missing(rbm, x, rng, self._mean) if self._has_missing else x), None

    def init_parameters(self, seed: int, name: str) -> tuple[dict[str, Parameter], ArrayDict]:
        settings, shape = self.settings, self._weight_shape
        use_count = self._connection.position_count * settings.gibbs_steps
        weights = settings.init * make_rng(seed, name, "init").standard_normal(shape, np.float32)
        bias = (
            self._data_bias
            if settings.visible_bias == "data"
            else np.zeros(len(self._mean), np.float32)
        )
        parameters = {
            "weights": Parameter(self._visible.mask_unused(weights.T).T, True, use_count=use_count),
            "visible_bias": Parameter(bias),
            "hidden_bias": Parameter(np.zeros(shape[1], np.float32)),
        }
        state = self.parameterization.init_state(len(bias), self._hidden_count)
        if self._is_persistent:  # each chain is stored as its hidden pre-activations
            chain_count = settings.get_batch_size(self.row_count) * settings.temperatures
            state["chains"] = np.zeros((chain_count, self._hidden_count), np.float32)
        return parameters, state

    def iter_batches(self, epoch: int, rng: Generator) -> Iterator[UnlabelledBatch]:
        loader, batch_size = self._train, self.settings.get_batch_size(self.row_count)
        if (weights := self._row_weights) is not None:
            loader = loader.select(draw_systematically(weights, self.row_count, rng))
        elif self.row_count < len(loader):
            loader = loader.select(np.sort(rng.choice(len(loader), self.row_count, replace=False)))
        return map(UnlabelledBatch._make, loader.iter_batches(batch_size, rng))

    def evaluate_epoch(
        self, epoch: int, parameters: ArrayDict, state: ArrayDict, mean_loss: float, rng: Generator
    ) -> EpochRecord:
        rbm, samples = self.build_model(parameters, state), self._monitored_samples
        if self._omits_missing:
            ratios = [compute_error_ratio(compute_cell_errors(rbm, v)) for v in samples]
            return EpochRecord(epoch, ratios[0], ratios[0], ratios[1] if ratios[1:] else None)
        if self._train.may_be_missing:
            samples = [sample_missing(rbm, v, rng, self._mean) for v in samples]
        train, *validation = (rbm.compute_reconstruction_error(v, rng) for v in samples)
        record = EpochRecord(epoch, *train, validation[0][0] if validation else None)
        if not likelihood_monitor.is_due(self.settings, self.row_count, epoch):
            return record
        v = rbm.visible.binarize_stochastically(self._monitored_samples[-1], rng)
        estimate = likelihood_monitor.estimate_log_likelihood(rbm, v, rng)
        return record._replace(log_likelihood=estimate)

    def build_model(self, parameters: ArrayDict, state: ArrayDict) -> RBM:
        rbm = self.parameterization.build_rbm(parameters, state)
        return rbm._replace(fill_values=self._mean) if self._omits_missing else rbm
