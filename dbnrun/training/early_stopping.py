"""The training history, with best-epoch selection and early stopping."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from dbnrun.config.stages import ResolvedStageSettings


class EpochRecord(NamedTuple):
    """One row of `history.csv`."""

    epoch: int  # from 1
    train_loss: float  # for an RBM, the reconstruction error
    expected_loss: float  # train_loss without the sampling noise of an RBM's visible units
    validation_loss: float | None = None
    validation_score: float | None = None
    weight_change: tuple[float, ...] = ()  # mean absolute change of each layer, from the input up
    log_likelihood: float | None = None  # of an RBM that monitors it, in some epochs


class History:
    """The `records` of a stage's completed epochs."""

    def __init__(
        self, settings: ResolvedStageSettings, records: Sequence[EpochRecord] = ()
    ) -> None:
        self._settings = settings
        self._validation_losses: list[float] = []
        self._min_loss, self._best_key = float("inf"), (float("inf"), float("inf"))
        self._last_ranked_epoch = self.best_epoch = 0
        self.records: list[EpochRecord] = []
        for record in records:
            self.append(record)

    def append(self, record: EpochRecord) -> None:
        self.records.append(record)
        if record.validation_loss is None:
            self.best_epoch = record.epoch
            return
        self._min_loss = min(self._min_loss, record.validation_loss)
        self._validation_losses.append(record.validation_loss)
        if key := self._get_sort_key(record):
            self._last_ranked_epoch = record.epoch
            if key < self._best_key:
                self._best_key, self.best_epoch = key, record.epoch
            elif key[1] - self._best_key[1] < self._settings.get_tolerance(key[1]):
                self.best_epoch = record.epoch

    def _get_sort_key(self, record: EpochRecord) -> tuple[float, float] | None:
        """Return a key that is lowest for the best epoch, or None if `record` cannot be ranked."""
        monitor, losses = self._settings.monitor, self._validation_losses
        if monitor == "likelihood":
            return None if record.log_likelihood is None else (0.0, -record.log_likelihood)
        if monitor == "steady":  # a moving mean, so that noise does not select the epoch
            return 0.0, fmean(losses[-max(1, len(losses) // 6) :])
        return -(record.validation_score or 0.0) if monitor == "accuracy" else 0.0, losses[-1]

    def get_stop_reason(self) -> str | None:
        """Return the name of the setting that ends the stage after the latest epoch, if any."""
        if not self.records:
            return None
        settings, latest, losses = self._settings, self.records[-1], self._validation_losses
        if settings.min_error is not None and latest.train_loss <= settings.min_error:
            return "min_error"
        factor, min_change = settings.cv_stop_factor, settings.min_error_change
        if factor is not None and losses[1:] and losses[-1] - losses[-2] > factor * self._min_loss:
            return "cv_stop_factor"
        if (
            min_change is not None
            and latest.epoch > 1
            and abs(latest.expected_loss - self.records[-2].expected_loss) <= min_change
        ):
            return "min_error_change"
        if settings.patience and self._last_ranked_epoch - self.best_epoch >= settings.patience:
            return "patience"
        return "max_epochs" if latest.epoch >= settings.max_epochs else None
