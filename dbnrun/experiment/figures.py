"""The figures that suit a run's data and task."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from dbnrun.backend.random import make_rng
from dbnrun.config.stage_names import FINETUNE
from dbnrun.data.splits import Split
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.pipeline import PipelineResult
from dbnrun.inference.diagnostics import Diagnosis
from dbnrun.inference.importance import compute_permutation_importance
from dbnrun.inference.model import Model
from dbnrun.models.dbn import get_invertible_rbms
from dbnrun.nn.convolution import Convolution
from dbnrun.nn.layers import Dense
from dbnrun.reporting import curves, images, predictions, samples
from dbnrun.reporting.embedding import plot_embedding
from dbnrun.runs.directory import RunDirectory
from dbnrun.tasks.selection import infer_task

_RECONSTRUCTED_ROWS, _GIBBS_CHAINS, _MAX_EMBEDDED_ROWS = 20, 4, 10_000
_MAX_RESPONSE_ROWS, _MAX_RESPONSE_ELEMENTS = 1000, 10**7
_MAX_OUTPUT_ELEMENTS = 5_000_000
_MAX_PERMUTED_ROWS, _MAX_PERMUTED_FEATURES = 30_000, 1000  # the rows are a total over all features

Plots = dict[str, Callable[[Path], None]]
"""For each figure's name, the function that draws it to a path."""


def write_figures(run: RunDirectory, plots: Plots) -> None:
    for name, plot in plots.items():
        plot(run.get_figure_path(name))


def list_history_plots(run: RunDirectory, metric_name: str) -> Plots:
    """Return the plots that need only the history so far."""
    if not (histories := {name: records for name, records in run.history.items() if records}):
        return {}
    kept_epochs = {name: s.kept_epoch for name, s in run.manifest.stages.items() if s.done}
    changes = {FINETUNE: histories[FINETUNE]} if FINETUNE in histories else histories
    return {
        "learning-curves": partial(
            curves.plot_learning_curves,
            stages=histories,
            kept_epochs=kept_epochs,
            metric_name=metric_name,
        ),
        "weight-change": partial(curves.plot_weight_change, stages=changes),
    }


def list_diagnosis_plots(diagnosis: Diagnosis) -> Plots:
    return {
        "samples": partial(samples.plot_projections, diagnosis=diagnosis),
        "covariances": partial(samples.plot_covariances, diagnosis=diagnosis),
    }


def list_plots(run: RunDirectory, experiment: Experiment, result: PipelineResult) -> Plots:
    """Return the plots of a trained run, other than those of its samples."""
    model, task = result.model, experiment.task
    plots = list_history_plots(run, task.metric_name if task else "")
    if model and experiment.labelled:
        plots |= _list_prediction_plots(experiment, model)
    if model and model.network.code_depth and model.count_features() == 2:
        plots["map"] = partial(_plot_codes, experiment, model)
    if experiment.splits.schema.display_shape:
        plots |= _list_image_plots(experiment, result)
    return plots


def _list_image_plots(experiment: Experiment, result: PipelineResult) -> Plots:
    (rbms, model, _), splits, schema = result, experiment.splits, experiment.splits.schema
    stacks = {
        f"from layer {depth}": Model.from_rbms(experiment.encoder, rbms[:depth])
        for depth in range(1, len(get_invertible_rbms(rbms)) + 1)
    }
    is_stack_whole = len(rbms) == len(experiment.config.layers)
    deepest = model if model and not is_stack_whole else Model.from_rbms(experiment.encoder, rbms)
    first_layer = next(iter(stacks.values()), deepest).network.layers[0]
    assert isinstance(first_layer, Dense | Convolution)
    rows = splits.validation.rows if splits.validation else splits.pretraining_rows
    row_count = min(_MAX_RESPONSE_ROWS, 1 + _MAX_RESPONSE_ELEMENTS // first_layer.output_count)
    plots: Plots = {
        "filters": partial(images.plot_filters, weights=first_layer.weights, schema=schema),
        "units": partial(
            images.plot_unit_responses,
            raw=splits.pretraining_rows.subsample_evenly(row_count),
            model=deepest,
        ),
    }
    if rbms:
        raw = rows.subsample_evenly(_GIBBS_CHAINS)
        plots["gibbs-chain"] = partial(
            images.plot_gibbs_chains, raw=raw, model=stacks["from layer 1"]
        )
    if models := {"from the code": model} if model and model.network.code_depth else stacks:
        raw = rows.subsample_evenly(_RECONSTRUCTED_ROWS)
        plots["reconstructions"] = partial(
            images.plot_reconstructions, raw=raw, models=models, schema=schema
        )
    return plots


def _plot_codes(experiment: Experiment, model: Model, path: Path) -> None:
    """Plot the latent codes of the test rows if there are any, or else of the training file."""
    split = experiment.splits.test or Split.from_dataset(experiment.splits.train.data)
    rng = make_rng(experiment.config.seed, "figures")
    split = split.select(rng.permutation(len(split))[:_MAX_EMBEDDED_ROWS])
    codes = np.concatenate(list(model.iter_features(split.rows.iter_chunks())))
    label_task = infer_task(None, experiment.splits.train.data, exact_labels=False)
    are_numbers = bool(label_task and label_task.has_ordered_labels)
    plot_embedding(path, codes, split.get_labels(), are_numbers)


def _list_prediction_plots(experiment: Experiment, model: Model) -> Plots:
    """Return the task's plots for the test split, or else for validation or train."""
    split_name, (split, targets) = list(experiment.labelled.items())[-1]
    rng, schema = make_rng(experiment.config.seed, "figures"), experiment.splits.schema
    task = model.require_supervised_task()
    shuffled = rng.permutation(np.flatnonzero(task.is_learnable(targets)))
    indices = np.sort(shuffled[: _MAX_OUTPUT_ELEMENTS // model.network.layers[-1].output_count])
    outputs = np.concatenate(list(model.iter_outputs(split.select(indices).rows.iter_chunks())))
    figures = task.get_figures(outputs, targets[indices])

    def plot_figure(name: str, path: Path) -> None:
        predictions.PLOTS[name](path, split_name, *figures[name])

    def plot_importances(path: Path) -> None:
        rows = shuffled[: max(200, _MAX_PERMUTED_ROWS // schema.feature_count)]
        importances = compute_permutation_importance(model, split.rows[rows], targets[rows], rng)
        predictions.plot_importances(path, split_name, model.columns, importances)

    plots: Plots = {name: partial(plot_figure, name) for name in figures}
    is_table = not (schema.is_image or schema.encoder_name)
    if is_table and schema.feature_count <= _MAX_PERMUTED_FEATURES:
        plots["importance"] = plot_importances
    return plots
