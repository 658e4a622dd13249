"""The learning curves of several runs, finished or not, in one figure."""

from collections.abc import Sequence
from pathlib import Path

from dbnrun.config.stage_names import FINETUNE
from dbnrun.errors import RunError, format_suggestion
from dbnrun.io.text import get_natural_sort_key
from dbnrun.reporting import curves
from dbnrun.runs.history import read_history
from dbnrun.sweep.compare import Comparison, Group, Run, group_runs
from dbnrun.tasks import TASKS, Classification

_MAX_GROUPS, _MAX_SEEDS = 10, 20
METRICS = {
    "train_error": "train_loss",
    "validation_error": "validation_loss",
    "validation_accuracy": "validation_score",
    "log_likelihood": "log_likelihood",
}
"""The field of `EpochRecord` for each column of `history.csv`."""


def _select_groups(runs: Sequence[Run]) -> list[Group]:
    """Return the best groups by name, so that their colours do not change with their ranks."""
    groups = group_runs(runs)
    if len(groups) > _MAX_GROUPS and (finished := [run for run in runs if run.metrics]):
        best = Comparison(finished).groups[:_MAX_GROUPS]
        directories = {run.directory for group in best for run in group.runs.values()}
        groups = [g for g in groups if any(run.directory in directories for run in g.runs.values())]
    groups.sort(key=lambda group: get_natural_sort_key(group.name))
    return groups[:_MAX_GROUPS]


def plot_curves(
    path: Path, runs: Sequence[Run], stage: str | None = None, metric: str | None = None
) -> None:
    """Plot a `metric` of `history.csv` in `stage`.

    The defaults are the stage that is scored, and its training loss beside the ranked quantity.
    """
    groups = _select_groups(runs)
    histories = {
        group.name: [read_history(run.directory) for run in list(group.runs.values())[:_MAX_SEEDS]]
        for group in groups
    }
    stages = list(
        dict.fromkeys(name for group in histories.values() for run in group for name in run)
    )
    if not stages:
        raise RunError("no run has finished an epoch, so there is nothing to plot")
    if (stage := stage or (FINETUNE if FINETUNE in stages else stages[0])) not in stages:
        raise RunError(f"--stage: no run has begun '{stage}'{format_suggestion(stage, stages)}")
    records = {name: [run.get(stage, []) for run in group] for name, group in histories.items()}
    firsts = [epochs[0] for group in records.values() for epochs in group if epochs]
    available = [f for f in METRICS.values() if any(getattr(r, f) is not None for r in firsts)]
    if metric and METRICS[metric] not in available:
        raise RunError(f"--metric: the runs did not record {metric} in {stage}")
    task_names = (run.task.name for run in runs if run.stage == FINETUNE)
    loss = "loss" if stage == FINETUNE else "reconstruction error"
    score = TASKS[next(task_names, Classification.name)].metric_name
    split = "validation" if "validation_loss" in available else "training"
    labels = {
        "train_loss": f"{stage}: training {loss}",
        "validation_loss": f"{stage}: validation {loss}",
        "validation_score": f"{stage}: validation {score}",
        "log_likelihood": f"{stage}: {split} log-likelihood",
    }
    fields = [METRICS[metric]] if metric else ["train_loss", available[-1]]
    scores = {g.name: list(g.get_scores("validation", "log_likelihood").values()) for g in groups}
    lacks_curve = not metric and "log_likelihood" not in available and any(scores.values())
    final_scores = ("final validation log-likelihood", scores) if lacks_curve else None
    curves.plot_overlaid_curves(path, records, {f: labels[f] for f in fields}, final_scores)
