"""Training one RBM in equilibrium, for runs in which the RBM is the result.

Contrastive divergence learns the shape of each mode but not its mass, since its chains never leave
their modes. Here each epoch anneals new chains from the data's modes, and their importance weights
follow the updates (Carbone et al., 2023). The updates follow the natural gradient, so that each
changes the distribution little.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import get_backend, ops
from dbnrun.backend.ops import get_namespace
from dbnrun.backend.random import make_rng
from dbnrun.config.density_presets import UPDATES_PER_EPOCH
from dbnrun.config.stages import ResolvedRBMSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models import modes
from dbnrun.models.annealing import MixturePath, WeightedChains, draw_systematically
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import GibbsSampler, clamp, sample_missing
from dbnrun.models.units import Units
from dbnrun.nn.parameter import ArrayDict, Parameter
from dbnrun.training.early_stopping import EpochRecord
from dbnrun.training.equilibrium import exact_start
from dbnrun.training.equilibrium.mode_calibration import calibrate_modes
from dbnrun.training.equilibrium.natural_gradient import Whitening, compute_natural_gradient
from dbnrun.training.stages.base import Stage, StepResult
from dbnrun.training.stages.contrastive_divergence import UnlabelledBatch
from dbnrun.training.stages.likelihood_monitor import estimate_log_likelihood

_SAMPLE_SIZE, _MONITORED_ROWS = 4000, 500
_MIN_CHAINS, _ANNEALING_STEPS = 128, 20
_MAX_LOG_WEIGHT = 2.5  # above the median, so that no single chain dominates the gradient
_DISTANT_STD = 7.0  # along the first principal component of the standardised inputs
_WEIGHT_PRIOR_STD = 1 / 6  # of the units beside a frozen start
_LIKELIHOOD_INTERVAL = 5  # epochs


class EquilibriumTraining(Stage[UnlabelledBatch, RBM]):
    """Maximises the likelihood of `train`, whose rows count in proportion to `row_weights`."""

    settings: ResolvedRBMSettings
    applies_weight_decay = True

    def __init__(
        self,
        settings: ResolvedRBMSettings,
        visible: Units,
        hidden_count: int,
        train: DataLoader,
        validation: DataLoader | None = None,
        row_weights: Array | None = None,
    ) -> None:
        self.settings, self._visible, self._hidden_count = settings, visible, hidden_count
        self._train, self._has_missing = train, train.has_missing_values()
        self._row_weights = np.ones(len(train)) if row_weights is None else row_weights
        self._batch_size = settings.get_batch_size(len(train))
        self._chain_count = max(_MIN_CHAINS, self._batch_size)
        self.row_count = self._batch_size * UPDATES_PER_EPOCH
        sample = self._draw_inputs(min(_SAMPLE_SIZE, len(train)), make_rng(0))
        self._samples = [
            sample,
            *([validation.subsample_evenly(_SAMPLE_SIZE)] if validation else []),
        ]
        # An input that is never observed still needs a valid mean, or the exact start diverges.
        rows = ops.to_numpy(sample)
        rows = np.where(
            np.isnan(rows).all(axis=0), visible.compute_mean(np.zeros_like(rows[:1])), rows
        )
        self._whitening = Whitening(*map(get_backend().to_device, Whitening.fit(rows)))

        # Where modes are very distant, sampling noise would only degrade the exact start.
        largest_std = 1 / (1 - float(self._whitening.shrinkage.max()))
        self._freezes_start = (
            largest_std > _DISTANT_STD and hidden_count >= 2 * exact_start.MAX_UNITS
        )
        # Large weights would split those modes into many more, whose masses annealing cannot weigh.
        effective_count = max(float(self._row_weights.sum()), len(sample) / 4)  # mutants sum to 1
        prior_decay = 1 / (_WEIGHT_PRIOR_STD**2 * effective_count)
        self._weight_decay = settings.l2 + prior_decay * self._freezes_start
        mask = np.ones((hidden_count, train.input_count), np.float32)
        mask[: exact_start.MAX_UNITS] = not self._freezes_start
        self._weight_mask = get_backend().to_device(visible.mask_unused(mask).T.copy())

    def step(
        self, parameters: ArrayDict, state: ArrayDict, batch: UnlabelledBatch, rng: Generator
    ) -> StepResult:
        """The gradient of −log p(v) is a weighted mean over chains minus a mean over the data."""
        settings, rbm = self.settings, self.build_model(parameters, state)
        xp = get_namespace(batch.inputs)

        # Positive phase: the data, and the hidden means that it gives.
        v0 = self._complete_rows(rbm, batch.inputs, rng)
        h0 = rbm.compute_hidden_mean(v0)

        # The last update multiplied each chain's probability by exp(F_before − F_after).
        z = rbm.compute_hidden_preactivation(state["chains"])
        log_weights = state["log_weights"] + state["free_energies"]
        log_weights = log_weights - rbm.compute_free_energy(state["chains"], z)
        limit = xp.sort(log_weights)[len(log_weights) // 2] + _MAX_LOG_WEIGHT
        weights = xp.astype(xp.exp(xp.minimum(log_weights, limit) - limit), z.dtype)

        # Negative phase: k Gibbs steps, which leave the weights valid.
        vk, zk = GibbsSampler(settings.gibbs_steps).run_chains(rbm, z, rng)
        hk = rbm.hidden.compute_mean(zk)

        # An input's gradient has noise in proportion to its standard deviation, and so has its L1.
        penalty = settings.l1 / self._whitening.scale * xp.sign(rbm.weights)
        penalty += self._weight_decay * rbm.weights
        gradients = compute_natural_gradient(
            v0,
            h0,
            vk,
            hk,
            weights / xp.sum(weights),
            penalty,
            self._weight_mask,
            self._whitening,
            settings.learning_rate,
        )
        energies = rbm.compute_free_energy(vk, zk)
        return StepResult(
            gradients, {"chains": vk, "log_weights": log_weights, "free_energies": energies}
        )

    def refresh_state(self, parameters: ArrayDict, state: ArrayDict, rng: Generator) -> ArrayDict:
        """Anneal new chains from the modes of some data, of the chains, and of random starts."""
        rbm, count = self.build_model(parameters, state), self._chain_count
        old_chains = WeightedChains(state["chains"], ops.to_numpy(state["log_weights"]))
        starts = [
            self._complete_rows(rbm, self._draw_inputs(count, rng), rng),
            old_chains.resample(count // 8, rng, uniform_fraction=0.5),
            modes.sample_from_random_starts(rbm, count // 16, rng),
        ]
        new_modes = modes.find_modes(
            rbm, get_namespace(rbm.weights).concat(starts), len(state["modes"])
        )
        v, log_weights = MixturePath(rbm, new_modes).anneal_forward(count, _ANNEALING_STEPS, rng)
        return {
            "chains": v,
            "log_weights": ops.to_device_of(v, log_weights - log_weights.mean()),
            "free_energies": rbm.compute_free_energy(v),
            "modes": new_modes,
        }

    def _complete_rows(self, rbm: RBM, x: Array, rng: Generator) -> Array:
        """Return valid states: grey values are binarised, and missing values drawn from `rbm`."""
        v = self._visible.binarize_stochastically(x, rng)
        return sample_missing(rbm, v, rng) if self._has_missing else v

    def _draw_inputs(self, count: int, rng: Generator) -> Array:
        order = rng.permutation(len(self._train))
        return self._train.get_inputs(
            order[draw_systematically(self._row_weights[order], count, rng)]
        )

    def init_parameters(self, seed: int, name: str) -> tuple[dict[str, Parameter], ArrayDict]:
        """The first hidden units are fitted exactly. The others join with small weights."""
        rng, visible = make_rng(seed, name, "init"), self._visible
        whitening = Whitening(*map(ops.to_numpy, self._whitening))
        train, validation = (
            clamp(whitening.mean, visible.binarize_stochastically(ops.to_numpy(x), rng))
            for x in (self._samples[0], self._samples[-1])
        )
        unit_count = min(self._hidden_count, exact_start.MAX_UNITS)
        iteration_count = self.settings.max_epochs * (4 if self._freezes_start else 2)
        rbm = exact_start.fit_exact_rbm(
            visible, unit_count, whitening, train, validation, iteration_count, rng
        )
        _, z, probabilities, _ = exact_start.compute_hidden_distribution(rbm)
        v = visible.sample(z[draw_systematically(probabilities, self._chain_count, rng)], rng)
        shape = train.shape[1], self._hidden_count - unit_count
        added = whitening.apply(self.settings.init * rng.standard_normal(shape, np.float32))
        added = visible.mask_unused(added.T).T
        rbm = RBM(
            np.hstack([rbm.weights, added]),
            rbm.visible_bias - added.sum(axis=1) / 2,
            np.concatenate([rbm.hidden_bias, -whitening.mean @ added]),
            visible,
        )
        parameters = {
            "weights": Parameter(rbm.weights, True),
            "visible_bias": Parameter(rbm.visible_bias),
            "hidden_bias": Parameter(rbm.hidden_bias),
        }
        return parameters, {
            "chains": v,
            "log_weights": np.zeros(len(v)),
            "free_energies": rbm.compute_free_energy(v),
            "modes": modes.find_modes(rbm, v, min(len(v), modes.get_mode_count(v.shape[1]))),
        }

    def iter_batches(self, epoch: int, rng: Generator) -> Iterator[UnlabelledBatch]:
        indices = rng.choice(
            len(self._train), self.row_count, p=self._row_weights / self._row_weights.sum()
        )
        batches = self._train.select(np.sort(indices)).iter_batches(self._batch_size, rng)
        return map(UnlabelledBatch._make, batches)

    def evaluate_epoch(
        self, epoch: int, parameters: ArrayDict, state: ArrayDict, mean_loss: float, rng: Generator
    ) -> EpochRecord:
        rbm = self.build_model(parameters, state)
        train, *validation = (
            rbm.compute_reconstruction_error(
                self._complete_rows(rbm, x[:_MONITORED_ROWS], rng), rng
            )
            for x in self._samples
        )
        record = EpochRecord(epoch, *train, validation[0][0] if validation else None)
        is_due = epoch == 1 or (self.settings.max_epochs - epoch) % _LIKELIHOOD_INTERVAL == 0
        if not (is_due and self.settings.monitor == "likelihood"):
            return record
        v = self._visible.binarize_stochastically(self._samples[-1], make_rng(0))  # always the same
        return record._replace(log_likelihood=estimate_log_likelihood(rbm, v, rng))

    def build_model(self, parameters: ArrayDict, state: ArrayDict) -> RBM:
        w, b, c = (parameters[name] for name in ("weights", "visible_bias", "hidden_bias"))
        return RBM(w, b, c, self._visible, modes=state["modes"])

    def finish_model(self, model: RBM, rng: Generator) -> RBM:
        """The calibration may take about as many Gibbs steps as the training had."""
        rows = self._complete_rows(model, self._samples[0], rng)
        return calibrate_modes(
            model, rows, max(256, self._chain_count * self.settings.max_epochs // 6), rng
        )
