"""The callback that records each epoch, and writes checkpoints."""

import os
import time
from typing import Any

from dbnrun.backend import ops
from dbnrun.runs import migrations, serialization
from dbnrun.runs.directory import RunDirectory
from dbnrun.runs.history import append_epoch
from dbnrun.runs.manifest import HISTORY
from dbnrun.training.callbacks import Callback, TrainerView
from dbnrun.training.early_stopping import EpochRecord
from dbnrun.training.trainer import Trainer

_MIN_INTERVAL_SECONDS = 2.0
_MAX_TIME_FRACTION = 0.02  # the default interval grows if checkpoints would take more than this


class CheckpointCallback(Callback):
    """Restores `trainer` from any checkpoint in `run`, and saves one every `interval` seconds."""

    def __init__(self, run: RunDirectory, trainer: Trainer[Any], interval: float | None) -> None:
        self._run, self._path, self._fixed_interval = (
            run,
            run.get_checkpoint_path(trainer.name),
            interval,
        )
        self._interval = _MIN_INTERVAL_SECONDS if interval is None else interval
        self._is_extendable = trainer.settings.schedule == "constant"  # by a higher max_epochs
        self._start_time = self._save_time = time.perf_counter()
        if trainer.name in run.manifest.stages and self._path.exists():
            with serialization.open_arrays(self._path) as arrays:
                records = run.history[trainer.name][: int(arrays["epoch"])]
                trainer.load_checkpoint(
                    migrations.migrate_checkpoint(arrays, trainer.parameters), records
                )
                self._start_time -= float(arrays["seconds"])

    def get_elapsed_seconds(self) -> float:
        """Return the stage's training time, including that before any interruption."""
        return time.perf_counter() - self._start_time

    def on_epoch_end(self, trainer: TrainerView, record: EpochRecord) -> None:
        append_epoch(self._run.path, trainer.name, record)
        now = time.perf_counter()
        if (
            self._is_extendable
            if trainer.history.get_stop_reason()
            else now - self._save_time >= self._interval
        ):
            with (self._run.path / HISTORY).open("ab") as history:
                os.fsync(history.fileno())
            arrays = {name: ops.to_numpy(array) for name, array in trainer.get_checkpoint().items()}
            serialization.save_arrays(
                self._path, arrays | {"epoch": record.epoch, "seconds": now - self._start_time}
            )
            self._save_time = time.perf_counter()
            if self._fixed_interval is None:
                self._interval = max(
                    _MIN_INTERVAL_SECONDS, (self._save_time - now) / _MAX_TIME_FRACTION
                )

    def delete_if_final(self) -> None:
        """Delete the checkpoint of a finished stage, unless the stage can be extended."""
        if not self._is_extendable:
            self._path.unlink(missing_ok=True)
