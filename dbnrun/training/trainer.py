"""The training loop, which is the same for every stage."""

import math
from collections.abc import Sequence
from typing import Any, Generic

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import get_backend, ops
from dbnrun.backend.random import make_rng
from dbnrun.config.stages import ResolvedStageSettings
from dbnrun.errors import DivergedError
from dbnrun.nn.parameter import ArrayDict
from dbnrun.optim.optimizers import SGD, Adam, Optimizer
from dbnrun.optim.schedules import SCHEDULES, compute_ema_rate
from dbnrun.training.callbacks import Callback
from dbnrun.training.early_stopping import EpochRecord, History
from dbnrun.training.stages.base import Result, Stage

DIVERGENCE_THRESHOLD = 1e3  # on the mean absolute weight change in one epoch


def create_optimizer(settings: ResolvedStageSettings) -> Optimizer:
    if settings.optimiser == "adam":
        return Adam(float(settings.momentum))
    gains = settings.gains
    rule = (gains.low, gains.high, gains.bonus, gains.penalty) if gains else None
    return SGD(float(settings.momentum), rule)


class Trainer(Generic[Result]):
    """Trains `stage` on the active back end. All random numbers derive from `name` and `seed`."""

    def __init__(self, name: str, seed: int, stage: Stage[Any, Result]) -> None:
        self.name, self._seed, self.stage, self.settings = name, seed, stage, stage.settings
        self.batch_size = self.settings.get_batch_size(stage.row_count)
        self.history, self._backend = History(self.settings), get_backend()
        self.parameters, state = stage.init_parameters(seed, name)
        initial = {name: parameter.value for name, parameter in self.parameters.items()}
        self.values, self.state = self._copy(initial), self._copy(state)
        self._average = self._copy(initial) if self.settings.average else {}
        self._best = self._copy({**initial, **state}) if self.settings.keeps_best_epoch else {}
        self._optimizer = create_optimizer(self.settings)
        self._optimizer_state = {
            n: self._copy(self._optimizer.init_state(w)) for n, w in initial.items()
        }
        self._weights = {n: self.values[n] for n, p in self.parameters.items() if p.is_weight}
        sizes = (p.value.size * p.use_count for p in self.parameters.values())
        self.product_size = self.batch_size, max(sizes)
        self._loss_sum = self._backend.copy(np.zeros(1))

    def fit(self, callbacks: Sequence[Callback] = ()) -> Result:
        """Train until a stopping rule applies, and return the model of the kept epoch."""
        try:
            for callback in callbacks:
                callback.on_stage_start(self)
            while not self.history.get_stop_reason():
                record = self.run_epoch()
                for callback in callbacks:
                    callback.on_epoch_end(self, record)
        finally:
            for callback in callbacks:
                callback.on_stage_end(self)
        return self.build_model()

    def run_epoch(self) -> EpochRecord:
        """Train for one epoch, and add its record to the history."""
        epoch, previous = len(self.history.records) + 1, self._copy(self._weights)
        values = self._average or self.values
        with self._backend.optimize_for_steps(*self.product_size), np.errstate(all="ignore"):
            mean_loss = self._run_batches(epoch)
            rng = make_rng(self._seed, self.name, epoch, "refresh")
            self._update_state(self.stage.refresh_state(values, self.state, rng))
            rng = make_rng(self._seed, self.name, epoch, "errors")
            record = self.stage.evaluate_epoch(epoch, values, self.state, mean_loss, rng)
            change = tuple(float(abs(self._weights[n] - old).mean()) for n, old in previous.items())
        if not (
            math.isfinite(record.train_loss + (record.validation_loss or 0))
            and sum(change) < DIVERGENCE_THRESHOLD
        ):
            raise DivergedError(
                f"{self.name} diverged in epoch {epoch}; lower its learning_rate "
                f"(now {self.settings.learning_rate:g}), or set data.scaling=auto"
            )
        self.history.append(record := record._replace(weight_change=change))
        if self._best and self.history.best_epoch == epoch:
            self._best = self._copy({**values, **self.state})
        return record

    def _run_batches(self, epoch: int) -> float:
        """Take one step for each mini-batch, and return the mean loss per row."""
        settings, schedule, completed = (
            self.settings,
            SCHEDULES[self.settings.schedule],
            epoch - 1.0,
        )
        order_rng, rng = (make_rng(self._seed, self.name, epoch, use) for use in ("order", "noise"))
        self._loss_sum[...] = 0
        for batch in self.stage.iter_batches(epoch, order_rng):
            completed += (fraction := len(batch.inputs) / self.stage.row_count)
            factor = schedule((completed - fraction / 2) / settings.max_epochs)
            ema_rate = (
                compute_ema_rate(settings.average, completed, fraction)
                if settings.average
                else None
            )
            self._run_step(rng, batch, settings.learning_rate * factor, ema_rate)
        return float(self._loss_sum[0]) / self.stage.row_count

    def _run_step(
        self, rng: np.random.Generator, batch: Any, learning_rate: float, ema_rate: float | None
    ) -> None:
        """Update the parameters, the state and the running sums in place."""
        gradients, state, loss = self.stage.step(self.values, self.state, batch, rng)
        weight_decay = 0.0 if self.stage.applies_weight_decay else float(self.settings.l2)
        if self.settings.sums_gradients:  # the batches of an epoch then add up to one λw
            weight_decay *= len(batch.inputs) / self.stage.row_count
        for name, gradient in gradients.items():
            _, is_weight, factor, _ = self.parameters[name]
            rate = learning_rate if factor == 1 else learning_rate * factor
            self._optimizer.update(
                self.values[name],
                gradient,
                self._optimizer_state[name],
                rate,
                weight_decay * is_weight,
            )
        self._update_state(state)
        for name, average in self._average.items():
            assert ema_rate is not None
            ops.update_average(average, self.values[name], ema_rate)
        if loss is not None:
            self._loss_sum += loss

    def _update_state(self, changes: ArrayDict) -> None:
        for name, value in changes.items():
            self.state[name][...] = value

    @property
    def kept_epoch(self) -> int:
        return self.history.best_epoch if self._best else len(self.history.records)

    def build_model(self) -> Result:
        """Return the model of the kept epoch, with NumPy arrays."""
        kept = self._best or {**(self._average or self.values), **self.state}
        values, state = (
            {name: kept[name] for name in names} for names in (self.values, self.state)
        )
        with self._backend.optimize_for_steps(*self.product_size):
            model = self.stage.build_model(values, state)
            model = self.stage.finish_model(model, make_rng(self._seed, self.name, "finish"))
        return model.map_arrays(ops.to_numpy)

    def get_first_weights(self) -> Array:
        """Return a NumPy copy of the stage's lowest weights, with one column for each unit."""
        return ops.to_numpy(next(iter(self._weights.values()))).copy()

    def get_checkpoint(self) -> dict[str, Array]:
        """Return the arrays that, with the history, determine the rest of training."""
        groups = {
            "parameter": self.values,
            "state": self.state,
            "best": self._best,
            "average": self._average,
        }
        arrays = {f"{kind}.{n}": a for kind, group in groups.items() for n, a in group.items()}
        for name, state in self._optimizer_state.items():
            arrays |= {f"{kind}.{name}": array for kind, array in state.items()}
        return arrays

    def load_checkpoint(self, checkpoint: ArrayDict, records: Sequence[EpochRecord]) -> None:
        for name, array in self.get_checkpoint().items():
            array[...] = self._backend.to_device(checkpoint[name])
        self.history = History(self.settings, records)

    def _copy(self, arrays: ArrayDict) -> dict[str, Array]:
        return {name: self._backend.copy(array) for name, array in arrays.items()}
