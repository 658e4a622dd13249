"""`dbnrun report RUN`: one page on a run's data, settings, scores, figures and errors."""

import shlex
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from dbnrun.config import commands
from dbnrun.config.stage_names import FINETUNE
from dbnrun.errors import DbnrunError
from dbnrun.experiment import figures
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.pipeline import PipelineResult
from dbnrun.experiment.results import diagnose_splits
from dbnrun.experiment.stored_runs import load_experiment
from dbnrun.experiment.summary import format_data_summary
from dbnrun.inference.diagnostics import format_diagnosis
from dbnrun.inference.label_errors import rank_by_loss
from dbnrun.inference.model import Model
from dbnrun.io.tables import Table
from dbnrun.reporting.html import Picture, Section, write_page
from dbnrun.runs import manifest, serialization
from dbnrun.runs.directory import RunDirectory
from dbnrun.runs.history import read_history
from dbnrun.runs.matching import load_stored_config
from dbnrun.tasks import TASKS, Classification, DensityEstimation, Task

_MAX_ERRORS, _MAX_TEXT_LENGTH = 24, 80
CAPTIONS = {
    "learning-curves": "Each stage's loss and validation score, by epoch.",
    "confusion": "How often each true class (row) was predicted as each class (column).",
    "calibration": "How often predictions of each stated probability were right.",
    "predicted": "Predicted against true values; perfect predictions lie on the diagonal.",
    "importance": "How much the loss rises when a column's values are shuffled.",
    "samples": "The model's samples over the data, on the data's principal components.",
    "covariances": "Each pair of columns' covariance in the samples against that in the data.",
    "map": "Each example at its two-unit latent code.",
    "filters": "The weights into first-layer units, from black (negative) to white (positive).",
    "units": "For some units of each layer, the mean of the images that activate them most.",
    "reconstructions": "Examples, and their reconstructions from each depth.",
    "gibbs-chain": "The first RBM's Gibbs chains from four examples; CD-k learns from step k.",
    "weight-change": "How far each layer's weights moved in each epoch.",
}


def write_run_report(directory: Path) -> Path:
    """Write `report.html` in the run `directory`, which may still be training, and return it."""
    run = RunDirectory(directory, manifest.load_manifest(directory))
    run.history, status = read_history(directory), run.manifest.status
    experiment, model = None, None
    try:
        experiment = load_experiment(directory)
        data_lines = format_data_summary(experiment)
    except (DbnrunError, OSError) as error:
        counts = ", ".join(f"{count:,} {name}" for name, count in run.manifest.data.rows.items())
        data_lines = [f"rows: {counts}", f"The data could not be read again: {error}"]
    if status in ("finished", "pretrained"):
        model = serialization.load_model_with_rbms(directory)
    sections = [
        _describe_scores(run, model),
        Section(
            "Data", [f"files: {', '.join(run.manifest.data.files) or 'built in'}", *data_lines]
        ),
        _describe_stages(run),
        Section("Figures", figures=_collect_figures(run, experiment, model)),
        *(
            [_describe_errors(experiment, model)]
            if experiment and model and model.task and experiment.labelled
            else []
        ),
        *_describe_settings(directory),
    ]
    write_page(page := directory / manifest.REPORT, f"Run {directory.resolve().name}", sections)
    return page


def _format_score(name: str, value: float | None) -> str:
    return (
        ""
        if value is None
        else format(value, ".2%" if name.endswith(("accuracy", "rate")) else ".5g")
    )


def _describe_scores(run: RunDirectory, model: Model | None) -> Section:
    if run.manifest.status != "finished" or not model:
        return Section("Scores", [f"None yet: the run's status is '{run.manifest.status}'."])
    task: Task = model.task or DensityEstimation()
    metrics, rows = manifest.load_metrics(run.path), list[list[Any]]()
    notes = [f"Samples {format_diagnosis(metrics.pop('samples'))}."] if "samples" in metrics else []
    if "log_z_interval" in metrics["train"]:
        notes.append("The intervals cover the estimate of log Z, not the choice of examples.")
    if "folds" in metrics.get("validation", {}):
        notes.append(
            "The validation split is small, so its scores here come from cross-validation on the "
            "training examples. The figures and the errors below use the split itself."
        )
    for split, scores in reversed(metrics.items()):
        baseline, valid = task.compute_baseline_scores(scores), task.select_valid_scores(scores)
        name = f"{split} ({scores['folds']}-fold)" if "folds" in scores else split
        for metric in filter(scores.__contains__, task.compared_metrics):
            bounds = (_format_score(metric, x) for x in valid.get(f"{metric}_interval") or ())
            value = _format_score(metric, valid.get(metric)) or "not measured"
            cells = [value, " to ".join(bounds), _format_score(metric, baseline.get(metric))]
            rows.append([name, metric.replace("_", " "), *cells, f"{scores['total']:,}"])
    header = [
        "split",
        "metric",
        "score",
        "95% interval",
        f"baseline: {task.baseline_name}",
        "examples",
    ]
    warnings = [f"Warning: {run.manifest.warning}"] if run.manifest.warning else []
    return Section("Scores", [*warnings, *notes], Table(header, rows))


def _describe_stages(run: RunDirectory) -> Section:
    stages = run.manifest.stages
    rows = [
        [name, s.epochs, s.kept_epoch, s.stopped_by, f"{s.seconds:.1f}"]
        if s.done
        else [name, len(run.history.get(name, ())), "", "not finished", ""]
        for name, s in stages.items()
    ]
    notes = list(dict.fromkeys(note for stage in stages.values() for note in stage.notes))
    return Section(
        "Training", notes, Table(["stage", "epochs", "kept epoch", "stopped by", "seconds"], rows)
    )


def _collect_figures(
    run: RunDirectory, experiment: Experiment | None, model: Model | None
) -> list[Picture]:
    """Return the run's figures, after drawing those that it lacks."""
    stage = run.manifest.stages.get(FINETUNE)
    metric_name = (
        TASKS[stage.settings.get("task", Classification.name)].metric_name if stage else ""
    )
    plots, paths = (
        figures.list_history_plots(run, metric_name),
        {n: run.get_figure_path(n) for n in CAPTIONS},
    )
    if experiment and model:
        result = PipelineResult(list(model.rbms), model if model.task else None)
        plots = figures.list_plots(run, experiment, result)
        is_checked = run.manifest.status == "finished" and "samples" in manifest.load_metrics(
            run.path
        )
        if is_checked and not paths["samples"].exists():
            diagnosis = diagnose_splits(model, experiment.splits, experiment.config.seed)
            plots |= figures.list_diagnosis_plots(diagnosis)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, plot in plots.items():
            if not model:  # the training process owns figures/
                paths[name] = Path(temporary_directory, name)
            if not paths[name].exists():
                plot(paths[name])
        return [Picture(p.read_bytes(), CAPTIONS[name]) for name, p in paths.items() if p.exists()]


def _describe_errors(experiment: Experiment, model: Model) -> Section:
    split_name, (split, targets) = list(experiment.labelled.items())[-1]
    task, schema, title = (
        model.require_supervised_task(),
        experiment.splits.schema,
        "The worst errors",
    )
    errors = rank_by_loss(
        task, model.iter_outputs(split.rows.iter_chunks()), targets, split.get_labels()
    )
    kept = np.flatnonzero(errors.is_wrong)[:_MAX_ERRORS]
    if not len(kept):
        return Section(title, [f"None of the {len(split):,} {split_name} examples is wrong."])
    indices, names = split.indices[errors.indices[kept]], split.data.get_names()
    columns = [Path(names[i]).name for i in indices], errors.labels[kept], errors.predictions[kept]
    rows = [[str(cell)[:_MAX_TEXT_LENGTH] for cell in row] for row in zip(*columns, strict=True)]
    note = (
        f"The {len(kept)} highest losses among the errors on {len(split):,} {split_name} examples."
    )
    if not schema.display_shape:
        return Section(title, [note], Table(["input", "label", "predicted"], rows))
    raw = split.data.x[indices].astype(float)
    pixels = ((raw - raw.min()) * 255 / (np.ptp(raw) or 1)).astype(np.uint8)
    shape = schema.shape if schema.channel_count > 1 else schema.shape[:2]
    pictures = [
        Picture.from_pixels(image.reshape(shape), f"{label}, read as {predicted}\n{name}")
        for image, (name, label, predicted) in zip(pixels, rows, strict=True)
    ]
    return Section(title, [note], thumbnails=pictures)


def _describe_settings(directory: Path) -> list[Section]:
    config = load_stored_config(directory)
    name, changes = commands.find_closest_config(config)
    arguments = commands.format_arguments(config, name, changes)
    rows = [[key, commands.format_value(key, value)] for key, value in changes.items()]
    note = f"The bundled config '{name}'" + (", with these changes:" if rows else ", unchanged.")
    command = ["dbnrun", "run", *(arguments or [str(directory / manifest.CONFIG)])]
    return [
        Section("Settings", [note], Table(["setting", "value"], rows) if rows else None),
        Section("To repeat this run", command=shlex.join(command)),
    ]
