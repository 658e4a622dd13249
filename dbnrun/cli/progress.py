"""Progress bars, and the summary of a finished run."""

import shutil
import sys
from collections.abc import Iterator
from typing import Any

import click
from tqdm import tqdm

from dbnrun.cli.common import print_note
from dbnrun.experiment.runner import RunResult
from dbnrun.inference.diagnostics import format_diagnosis
from dbnrun.runs.manifest import load_metrics
from dbnrun.runs.serialization import load_model
from dbnrun.sweep.scheduling import PointResult
from dbnrun.tasks import DensityEstimation, Scores
from dbnrun.training.callbacks import Callback, TrainerView
from dbnrun.training.early_stopping import EpochRecord


def _create_bar(**options: Any) -> "tqdm[Any]":
    """Return a bar that is shown only on a terminal, even one that reports no size."""
    columns, lines = shutil.get_terminal_size()
    bar_format = "{desc} {n_fmt}/{total_fmt} |{bar}| {elapsed}{postfix}"
    return tqdm(**options, bar_format=bar_format, ncols=columns, nrows=lines, disable=None)


class ProgressCallback(Callback):
    _bar: "tqdm[Any] | None" = None

    def on_message(self, message: str) -> None:
        print_note(message)

    def on_stage_start(self, trainer: TrainerView) -> None:
        completed, max_epochs = len(trainer.history.records), trainer.settings.max_epochs
        resumed = f", resumed after epoch {completed}" if completed else ""
        print_note(
            f"{trainer.name}: batches of {trainer.batch_size:,}, up to {max_epochs:,} "
            f"epochs{resumed}"
        )
        self._bar = _create_bar(desc=trainer.name, initial=completed, total=max_epochs)

    def on_epoch_end(self, trainer: TrainerView, record: EpochRecord) -> None:
        assert self._bar is not None
        values = {
            "train": record.train_loss,
            "validation": record.validation_loss,
            "score": record.validation_score,
            "log-likelihood": record.log_likelihood,
        }
        self._bar.set_postfix_str(
            ", ".join(f"{n} {x:.4g}" for n, x in values.items() if x is not None), refresh=False
        )
        self._bar.update()

    def on_stage_end(self, trainer: TrainerView) -> None:
        if self._bar is not None:
            self._bar.close()


def collect_results(results: Iterator[PointResult], total: int) -> list[PointResult]:
    """Return the `total` results of a sweep, printing a line as each arrives."""
    collected = []
    for result in _create_bar(iterable=results, total=total, desc="runs"):
        collected.append(result)
        line = f"[{len(collected)}/{total}] {result.point.directory.name}: {result.status}"
        with tqdm.external_write_mode(sys.stderr):
            print_note(f"{line}: {result.message}" if result.message else line)
    return collected


def _format_caveats(scores: Scores) -> str:
    text = f"; by {scores['folds']}-fold cross-validation" if "folds" in scores else ""
    if (count := scores.get("seen_in_pretraining", 0)) != 0:
        seen = "may have seen some" if count is None else f"saw {count:,}"
        text += f"; pre-training {seen} of these examples"
    return text


def print_summary(result: RunResult) -> None:
    directory, manifest, was_complete = result
    if was_complete:
        click.echo("Already finished; nothing was trained.")
    for name, stage in manifest.stages.items():
        if stage.done:
            kept = f", kept epoch {stage.kept_epoch}" * (stage.kept_epoch != stage.epochs)
            click.echo(
                f"{name:<11}{stage.epochs} epochs in {stage.seconds:.1f} s, stopped by "
                f"{stage.stopped_by}{kept}"
            )
    if manifest.status == "finished":
        task = load_model(directory).task or DensityEstimation()
        for name, scores in load_metrics(directory).items():
            format_scores = format_diagnosis if name == "samples" else task.format_scores
            click.echo(f"{name:<11}{format_scores(scores)}{_format_caveats(scores)}")
    click.echo(f"{'directory':<11}{directory}")
    if manifest.warning:
        print_note(f"Warning: {manifest.warning}")
