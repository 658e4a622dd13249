"""Hooks into training, for progress output, checkpoints and users' loggers."""

from typing import Protocol

from dbnrun.arrays import Array
from dbnrun.config.stages import ResolvedStageSettings
from dbnrun.training.early_stopping import EpochRecord, History


class TrainerView(Protocol):
    """The part of `Trainer` that callbacks use."""

    name: str  # of the stage
    settings: ResolvedStageSettings
    batch_size: int
    history: History

    def get_checkpoint(self) -> dict[str, Array]: ...

    def get_first_weights(self) -> Array: ...


class Callback:
    """Every hook does nothing by default."""

    def on_message(self, message: str) -> None:
        """Receive a line on something that was inferred or selected."""

    def on_stage_start(self, trainer: TrainerView) -> None:
        """Called before the first epoch, and after any checkpoint has been loaded."""

    def on_epoch_end(self, trainer: TrainerView, record: EpochRecord) -> None:
        """Called once `record` is in `trainer.history`."""

    def on_stage_end(self, trainer: TrainerView) -> None:
        """Called when training stops, even by an exception."""
