"""Callbacks that show a run while it trains: its figures, and TensorBoard."""

import time
from typing import Any

from dbnrun.arrays import Array
from dbnrun.config.stage_names import FINETUNE
from dbnrun.data.schema import Schema
from dbnrun.errors import require_extra
from dbnrun.io.image_grid import tile_images
from dbnrun.runs.directory import RunDirectory
from dbnrun.training.callbacks import Callback, TrainerView
from dbnrun.training.early_stopping import EpochRecord

_MAX_TIME_FRACTION = 0.015  # of the training time, for drawing
_INITIAL_COST = 0.2  # seconds, until a drawing has been timed
_FILTER_IMAGES_PER_STAGE = 10
_SCALARS = ("train_loss", "validation_loss", "validation_score", "log_likelihood")


def _get_input_weights(run: RunDirectory, trainer: TrainerView, schema: Schema) -> Array | None:
    """Return the first layer's weights, if they apply to images and this stage trains them."""
    is_on_pixels = trainer.name in (next(iter(run.history)), FINETUNE)
    return trainer.get_first_weights() if schema.display_shape and is_on_pixels else None


class FigureCallback(Callback):
    """Redraws the learning curves and the filters, as often as a small time budget allows."""

    def __init__(self, run: RunDirectory, schema: Schema, metric_name: str) -> None:
        self._run, self._schema, self._metric_name = run, schema, metric_name
        self._due_time = time.perf_counter() + _INITIAL_COST / _MAX_TIME_FRACTION

    def on_epoch_end(self, trainer: TrainerView, record: EpochRecord) -> None:
        if time.perf_counter() < self._due_time:
            return
        from dbnrun.experiment.figures import list_history_plots  # Matplotlib is slow to import
        from dbnrun.reporting.images import plot_filters

        start, get_path = time.perf_counter(), self._run.get_figure_path
        list_history_plots(self._run, self._metric_name)["learning-curves"](
            get_path("learning-curves")
        )
        if (weights := _get_input_weights(self._run, trainer, self._schema)) is not None:
            plot_filters(get_path("filters"), weights, self._schema)
        self._due_time = start + (time.perf_counter() - start) / _MAX_TIME_FRACTION


def import_summary_writer() -> Any:
    with require_extra("tensorboard"):
        from tensorboardX import SummaryWriter
    return SummaryWriter


class TensorBoardCallback(Callback):
    """Writes the history to `tensorboard/` in the run directory, with epochs as steps.

    `RunDirectory.restart` deletes any earlier events, so a resumed run has each step once.
    """

    def __init__(self, run: RunDirectory, schema: Schema) -> None:
        self._run, self._schema, self._written_counts = run, schema, dict[str, int]()
        self._writer = import_summary_writer()(str(run.path / "tensorboard"), flush_secs=2)

    def on_epoch_end(self, trainer: TrainerView, record: EpochRecord) -> None:
        self._write_new_records()
        interval = -(-trainer.settings.max_epochs // _FILTER_IMAGES_PER_STAGE)
        if record.epoch % interval and not trainer.history.get_stop_reason():
            return
        if (weights := _get_input_weights(self._run, trainer, self._schema)) is not None:
            from dbnrun.reporting.images import get_filters

            grid = tile_images(get_filters(weights, self._schema), 10, (-1, 1))
            layout = "HWC" if grid.ndim == 3 else "HW"
            self._writer.add_image(
                f"{trainer.name}/filters", grid, record.epoch, dataformats=layout
            )

    def _write_new_records(self) -> None:
        for stage, records in self._run.history.items():
            for record in records[self._written_counts.get(stage, 0) :]:
                for name in _SCALARS:
                    if (value := getattr(record, name)) is not None:
                        self._writer.add_scalar(f"{stage}/{name}", value, record.epoch)
            self._written_counts[stage] = len(records)

    def close(self) -> None:
        self._write_new_records()
        self._writer.close()
