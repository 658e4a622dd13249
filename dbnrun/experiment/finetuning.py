"""Building an experiment's fine-tuning stage, and cross-validating it where labels are few."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from dbnrun.arrays import Array, RowView
from dbnrun.config.layers import count_convolutions
from dbnrun.config.presets import BASE, count_epochs
from dbnrun.config.stages import ResolvedNetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.data.sample_weights import compute_sample_weights
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.loaders import build_loader, build_loader_with_nan
from dbnrun.models.rbm import RBM
from dbnrun.tasks import Scores, Transcription
from dbnrun.training.cross_validation import Fold, predict_out_of_fold
from dbnrun.training.semi_supervised import selection
from dbnrun.training.semi_supervised.label_propagation import NeighbourGraph, build_neighbour_graph
from dbnrun.training.semi_supervised.pseudo_transcripts import TranscriptionSelfTraining
from dbnrun.training.semi_supervised.self_training import SelfTraining, SemiSupervisedDataset
from dbnrun.training.stages.autoencoder import AutoencoderTraining
from dbnrun.training.stages.finetuning import Finetuning
from dbnrun.training.stages.network_stage import LabelledDataset, NetworkStage
from dbnrun.training.stages.up_down import UpDown

_MIN_VALIDATION_ROWS = 50  # at which the interval of an accuracy is still up to ±14 points
_MAX_FOLD_UPDATES = 600
_MIN_TRIAL_UPDATES, _MIN_TRIAL_EPOCHS = 200, 10


class CrossValidationResult(NamedTuple):
    logit_scale: float
    scores: Scores


class FinetuningBuilder:
    """Builds the stages that start from `rbms`. `notify` receives a line on each decision."""

    def __init__(
        self, experiment: Experiment, rbms: Sequence[RBM], notify: Callable[[str], None]
    ) -> None:
        assert experiment.task and experiment.config.finetune
        self._experiment, self._rbms, self._notify = experiment, rbms, notify
        self._task, self._settings = experiment.task, experiment.config.finetune
        self._config, self._splits = experiment.config, experiment.splits
        self._is_convolutional = count_convolutions(self._config.layers) > 0

    def build_stage(self) -> NetworkStage[Any]:
        """Return the stage that trains on all training rows."""
        validation = self._splits.validation
        if self._task.supervised:
            held_out = self._build_dataset("validation") if validation else None
            return self._build_supervised_stage(np.arange(len(self._splits.train)), held_out)
        loaders = self._pool_loader, self._build_loader(validation.rows) if validation else None
        return AutoencoderTraining(
            self._settings, cast(list[int], self._config.shapes), self._task, self._rbms, *loaders
        )

    def _build_supervised_stage(
        self, indices: Array, validation: LabelledDataset | None = None, is_fold: bool = False
    ) -> NetworkStage[Any]:
        """Return the stage that learns the labels at `indices` of the training split."""
        train, shapes = self._train.select(indices), self._config.shapes
        if self._task.has_frames and (self_training := self._config.self_training):
            self._notify_of_self_training()
            return TranscriptionSelfTraining(
                self_training,
                shapes,
                cast(Transcription, self._task),
                self._rbms,
                train,
                validation,
                self._pool_loader,
            )
        rbms, graph = self._initialization
        settings = (graph and self._config.self_training) or self._settings
        if self._folds:
            settings = settings.model_copy(update={"calibrate": False})
        if is_fold and self._task.supports_cross_validation:
            row_count = len(self._pool_loader if graph else indices)
            settings = _set_update_count(
                settings,
                _MAX_FOLD_UPDATES,
                row_count,
                1 if graph else min(3, settings.max_epochs),
                settings.max_epochs,
            )
        arguments = self._task, rbms, train, validation
        if self._task.training_method == "up_down":
            return UpDown(settings, cast(list[int], shapes), *arguments, self._experiment.visible)
        if not (graph and settings.unlabelled):
            return Finetuning(settings, shapes, *arguments)
        positions, balance = self._splits.train_positions[indices], settings.unlabelled.balance
        labels = graph.propagate_labels(positions, train.targets, self._task.output_count, balance)
        labels[positions] = train.targets
        pool = SemiSupervisedDataset(self._pool_loader, labels, graph.median_distance)
        return SelfTraining(settings, shapes, *arguments, pool)

    @cached_property
    def _initialization(self) -> tuple[Sequence[RBM], NeighbourGraph | None]:
        """The RBMs to start from and, if unlabelled rows are to be used, their graph."""
        settings, seed, rbms = self._config.self_training, self._config.seed, self._rbms
        if not (settings and settings.unlabelled):
            return rbms, None
        graph, positions = (
            build_neighbour_graph(self._pool_loader, seed),
            self._splits.train_positions,
        )
        folds = selection.limit_folds(
            self._splits.make_folds(self._train.targets, selection.FOLD_COUNT, seed)
        )
        if settings.unlabelled.check and not folds:
            self._notify(
                "one label for each class is too few to check whether unlabelled rows help"
            )
        elif settings.unlabelled.check:
            comparison = selection.compare_methods(
                self._build_trial,
                () if self._is_convolutional else rbms,
                self._train,
                graph,
                positions,
                folds,
                seed,
            )
            self._notify(comparison.describe())
            if not comparison.is_propagation_best():
                is_harmful = comparison.is_pretraining_harmful()
                self._notify(
                    f"the {self._describe_pool()} do not clearly help, so fine-tuning uses the "
                    f"labels alone{', and starts from random weights' * int(is_harmful)}; "
                    "finetune.unlabelled.check=false uses them anyway"
                )
                return () if is_harmful else rbms, None
        self._notify_of_self_training()
        return rbms, graph

    def _describe_pool(self) -> str:
        return f"{len(self._pool_loader) - len(self._splits.train):,} unlabelled rows"

    def _notify_of_self_training(self) -> None:
        self._notify(
            f"fine-tuning learns from the {self._describe_pool()} too; "
            "finetune.unlabelled=null disables that"
        )

    def _build_trial(self, rbms: Sequence[RBM], indices: Array) -> Finetuning:
        """Like label propagation, a trial has no convolution and no augmentation."""
        settings = _set_update_count(
            self._settings, _MIN_TRIAL_UPDATES, len(indices), _MIN_TRIAL_EPOCHS, _MIN_TRIAL_UPDATES
        )
        train, shapes = self._train.select(indices), self._config.shapes
        if self._is_convolutional:
            loader = build_loader(train.loader.rows, self._experiment.encoder)
            train, shapes = train._replace(loader=loader), list(BASE["layers"])
        return Finetuning(settings, shapes, self._task, rbms, train)

    @cached_property
    def _folds(self) -> list[Fold]:
        """The cross-validation folds, if they replace a validation split that is too small."""
        if not self._task.supports_cross_validation:
            return []
        splits, task, fold_count = self._splits, self._task.supervised, self._settings.folds
        if not (
            fold_count
            and task
            and 0 < len(splits.validation or ()) < min(_MIN_VALIDATION_ROWS, len(splits.train))
        ):
            return []
        return self.make_folds(fold_count)

    def make_folds(self, fold_count: int) -> list[Fold]:
        assert self._task.supervised
        strata = self._task.supervised.get_strata(self._splits.train.get_labels())
        return list(self._splits.make_folds(strata, fold_count, self._config.seed))

    def predict_out_of_fold(self, folds: Sequence[Fold]) -> tuple[Array, Array]:
        """Return the indices of the rows that `folds` hold out, and their outputs."""
        build_stage = partial(self._build_supervised_stage, is_fold=True)
        return predict_out_of_fold(build_stage, self._train, folds, self._config.seed)

    @cached_property
    def cross_validation(self) -> CrossValidationResult | None:
        """The out-of-fold calibration and scores, if there are folds."""
        if not (self._folds and (task := self._task.supervised)):
            return None
        (indices, outputs), scale = self.predict_out_of_fold(self._folds), 1.0
        targets, weights = (x if x is None else x[indices] for x in self._train[1:])
        assert targets is not None
        if self._settings.calibrate:
            scale = task.fit_inverse_temperature(outputs, targets, weights)
            if not task.outperforms_baseline(task.compute_scores([scale * outputs], targets)):
                scale = task.fit_inverse_temperature(outputs, targets, weights, prior_weight=0)
        groups = self._splits.train.select(indices).get_groups()
        scores = task.compute_scores([scale * outputs], targets, groups=groups)
        return CrossValidationResult(scale, scores | {"folds": len(self._folds)})

    @cached_property
    def _pool_loader(self) -> DataLoader:
        return self._build_loader(self._splits.pretraining_rows)

    @cached_property
    def _train(self) -> LabelledDataset:
        return self._build_dataset("train")

    def _build_loader(self, rows: RowView, keeps_missing: bool = True) -> DataLoader:
        encoder = self._experiment.encoder
        if keeps_missing and self._task.models_inputs and encoder.feature_encoders:
            return build_loader_with_nan(
                rows, encoder, self._experiment.visible if self._task.supervised else None
            )
        return build_loader(rows, encoder, self._settings.augment)

    def _build_dataset(self, split_name: str) -> LabelledDataset:
        assert self._task.supervised
        split, targets = self._experiment.labelled[split_name]
        mask = self._task.supervised.is_learnable(targets)
        split, targets = split.select(mask), targets[mask]
        weights = compute_sample_weights(split, targets, self._experiment.class_weights)
        return LabelledDataset(
            self._build_loader(split.rows, split_name == "train"), targets, weights
        )


def _set_update_count(
    settings: ResolvedNetworkSettings, update_count: int, row_count: int, low: int, high: int
) -> ResolvedNetworkSettings:
    """Return `settings` for about `update_count` updates in `low` to `high` epochs."""
    max_epochs = count_epochs(
        update_count, settings.get_batch_size(row_count), row_count, low, high
    )
    return settings.model_copy(update={"max_epochs": max_epochs, "keep": "last", "patience": None})
