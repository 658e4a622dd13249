"""Scoring a finished run, and diagnosing one that does not outperform its baseline."""

import numpy as np

from dbnrun.arrays import RowView
from dbnrun.config.layers import count_convolutions
from dbnrun.data.duplicates import compute_fingerprints
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.splits import Splits
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.pipeline import PipelineResult
from dbnrun.inference.autoencoder import Autoencoder
from dbnrun.inference.diagnostics import MIN_ROWS, Diagnosis, diagnose_model
from dbnrun.inference.likelihood import LikelihoodEstimator
from dbnrun.inference.model import Model
from dbnrun.io import files
from dbnrun.models.omitted_cells import compute_cell_errors, compute_error_ratio
from dbnrun.models.rbm import RBM
from dbnrun.runs.directory import RunDirectory
from dbnrun.runs.manifest import METRICS
from dbnrun.runs.serialization import load_fingerprints
from dbnrun.tasks import DensityEstimation, Scores

_MAX_RECONSTRUCTED_ROWS = 2000  # of an autoencoder's training rows
_MIN_RELIABLE_ROWS = 20  # with fewer held-out rows, a good model can score like the baseline
_AIS_STEPS, _AIS_BUDGET = (300, 1500, 5000), 4 * 10**8  # weights × steps
_CLOSE_AGREEMENT = 0.25  # nats


_POOR_ACCURACY = 0.85
_ENCODER_ADVICE = (
    "Photographs usually score far higher on a pre-trained model's features: set "
    "data.encoder=facebook/dinov2-small, which downloads 88 MB."
)


def write_metrics(
    run: RunDirectory, experiment: Experiment, result: PipelineResult, is_pretrained_elsewhere: bool
) -> Diagnosis | None:
    """Write `metrics.json`, and put any warning in the manifest. Returns any check of samples."""
    metrics = score_splits(experiment, result)
    if is_pretrained_elsewhere:  # those RBMs may have seen the rows that this run holds out
        seen = load_fingerprints(run.path)
        for name, split in experiment.splits.held_out.items():
            rows = (split.select_labelled() if experiment.labelled else split).rows
            count = None if seen is None else int(np.isin(compute_fingerprints(rows), seen).sum())
            if count != 0:  # None means unknown, as it is where rows are equal by chance
                metrics[name]["seen_in_pretraining"] = (
                    None if experiment.splits.repeats_by_chance else count
                )
    run.manifest.warning, diagnosis = diagnose_failed_fit(experiment, metrics), None
    if not result.model and _can_diagnose(experiment, result.rbms[0]):
        model = Model.from_rbms(experiment.encoder, result.rbms)
        diagnosis = diagnose_splits(model, experiment.splits, experiment.config.seed)
        metrics["samples"] = diagnosis.scores
    files.write_json(run.path / METRICS, metrics)
    return diagnosis


def _can_diagnose(experiment: Experiment, rbm: RBM) -> bool:
    splits = experiment.splits
    can_sample = rbm.fill_values is None and not splits.schema.encoder_name
    return can_sample and len(splits.pretraining_rows) >= MIN_ROWS


def diagnose_splits(model: Model, splits: Splits, seed: int) -> Diagnosis:
    """Check the samples of `model` against its training rows. Validation rows are the baseline."""
    held_out = splits.validation or splits.test
    rows, weights = splits.pretraining_rows, splits.pretraining_weights
    if not held_out:
        return diagnose_model(model, rows, None, seed, weights)
    held_out_weights = None if weights is None else held_out.get_weights()
    return diagnose_model(model, rows, held_out.rows, seed, weights, held_out_weights)


def _create_estimator(experiment: Experiment, rbm: RBM) -> LikelihoodEstimator:
    """Anneal with more steps until the two estimates of log Z are close, or the budget is spent."""
    rows, seed = experiment.splits.pretraining_rows, experiment.config.seed
    affordable = [count for count in _AIS_STEPS if count * rbm.weight_count <= _AIS_BUDGET]
    for step_count in affordable or _AIS_STEPS[:1]:
        estimator = LikelihoodEstimator(
            experiment.encoder, rbm, rows, step_count=step_count, seed=seed
        )
        if estimator.disagreement <= _CLOSE_AGREEMENT:
            break
    return estimator


def _score_withheld_cells(encoder: Encoder, rbm: RBM, rows: RowView) -> Scores:
    chunks = (encoder.transform_for_rbm(raw, rbm.visible) for raw in rows.iter_chunks())
    errors = np.sum([compute_cell_errors(rbm, v) for v in chunks], axis=0)
    return {"cell_error_ratio": compute_error_ratio(errors), "total": len(rows)}


def score_splits(experiment: Experiment, result: PipelineResult) -> dict[str, Scores]:
    """Return the scores of train, validation and test. Cross-validation may replace validation."""
    (rbms, model, cross_validation), train = result, experiment.splits.pretraining_rows
    rows = {"train": train} | {
        name: split.rows for name, split in experiment.splits.held_out.items()
    }
    if not model and rbms[0].fill_values is not None:
        return {n: _score_withheld_cells(experiment.encoder, rbms[0], v) for n, v in rows.items()}
    if not model:
        estimator = _create_estimator(experiment, rbms[0])
        return {name: estimator.compute_scores(view) for name, view in rows.items()}
    if isinstance(model, Autoencoder):
        rows["train"] = RowView.from_array(train.subsample_evenly(_MAX_RECONSTRUCTED_ROWS))
        return {name: model.compute_scores(view.iter_chunks()) for name, view in rows.items()}
    metrics = {}
    for name, (split, targets) in experiment.labelled.items():
        fonts = None if split.data.fonts is None else split.data.fonts[split.indices]
        outputs = model.iter_outputs(split.rows.iter_chunks())
        metrics[name] = model.require_supervised_task().compute_scores(
            outputs, targets, fonts, split.get_groups()
        )
    return metrics | ({"validation": cross_validation} if cross_validation else {})


def _suggest_encoder(experiment: Experiment, scores: Scores) -> str | None:
    """Return advice if photographs, which have no uniform background, are classified poorly."""
    schema, task = experiment.splits.schema, experiment.task
    are_photographs = schema.is_image and schema.channel_count == 3 and not schema.background
    if not (are_photographs and task and task.class_names):
        return None
    return _ENCODER_ADVICE if scores["accuracy"] < _POOR_ACCURACY else None


def diagnose_failed_fit(experiment: Experiment, metrics: dict[str, Scores]) -> str | None:
    """Return a warning with the likely cause, if the model does not outperform its baseline."""
    reliable = (
        n
        for n in ("test", "validation")
        if metrics.get(n, {}).get("total", 0) >= _MIN_RELIABLE_ROWS
    )
    task, config, splits = (
        experiment.task or DensityEstimation(),
        experiment.config,
        experiment.splits,
    )
    if task.outperforms_baseline(scores := metrics[next(reliable, "train")]):
        return _suggest_encoder(experiment, scores)
    fits_training_rows = task.outperforms_baseline(metrics["train"])
    is_uncentred = any(not settings.centred for settings in config.pretrain[:1])
    if not experiment.task and not all(s.sample_visible or s.equilibrium for s in config.pretrain):
        cause = "mean-field chains learn a poor likelihood; set pretrain.sample_visible=true"
    elif not experiment.labelled:
        cause = "too few rows" if fits_training_rows else "too few epochs, or independent features"
    elif fits_training_rows and splits.train.data.times is not None:
        cause = "the earlier rows do not predict the later ones; try differences or lagged features"
    elif fits_training_rows:
        cause = (
            "it fits only the training rows, so the labels may be too few, mismatched, or "
            "unrelated to the features"
        )
    elif (
        is_uncentred
        and experiment.encoder.transform(splits.pretraining_rows.subsample_evenly(500)).mean() > 0.5
    ):
        cause = "uncentred RBMs fail on inputs that are mostly ones; set pretrain.centred=true"
    elif len(config.layers) - config.rbm_count > 2 and not count_convolutions(config.layers):
        cause = "the gradient vanishes in so many random layers; pre-train them"
    else:
        cause = (
            "too few epochs, an unsuitable finetune.learning_rate, or features that are "
            "unrelated to the labels"
        )
    advice = _suggest_encoder(experiment, scores)
    warning = (
        f"the model is no better than its baseline, {task.baseline_name}. Likely cause: {cause}."
    )
    return f"{warning} {advice}" if advice else warning
