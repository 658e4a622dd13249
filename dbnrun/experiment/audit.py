"""`dbnrun audit`: finding likely wrong labels by out-of-fold predictions."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from dbnrun.backend import create_backend, use_backend
from dbnrun.config.schema import Config
from dbnrun.config.stage_names import FINETUNE
from dbnrun.data.dataset import Dataset
from dbnrun.errors import DataError
from dbnrun.experiment.data_loading import split_for_task
from dbnrun.experiment.experiment import build_experiment
from dbnrun.experiment.finetuning import FinetuningBuilder
from dbnrun.inference.label_errors import RankedExamples, rank_by_loss
from dbnrun.inference.model import Model
from dbnrun.runs.manifest import load_manifest
from dbnrun.runs.matching import load_stored_config
from dbnrun.tasks import SupervisedTask

FOLD_COUNT = 5


def check_label_count(data: Dataset) -> None:
    if len(data.get_labelled_indices()) < 2 * FOLD_COUNT:
        raise DataError(f"{data.source}: audit needs at least {2 * FOLD_COUNT} labelled examples")


def audit_labels(directory: Path, model: Model, data: Dataset) -> RankedExamples:
    """Rank the labelled examples of `data` by their loss under networks that never saw them.

    Those networks have the settings of the run in `directory`, and start from the RBMs of its
    `model`. An example that is alone in its class is never held out, so it is not ranked.
    """
    stored, task = load_stored_config(directory), model.require_supervised_task()
    assert stored.finetune
    data_overrides = {
        "validation_share": 0.0,
        "test_share": 0.0,
        "labels": None,
        "exact_labels": True,
    }
    finetune_overrides = {"unlabelled": None, "patience": None, "keep": "last"}
    config = stored.model_copy(
        update={
            "task": task.name,
            "layers": load_manifest(directory).stages[FINETUNE].settings["layers"],
            "pretrain": None,
            "data": stored.data.model_copy(update=data_overrides),
            "finetune": stored.finetune.model_copy(update=finetune_overrides),
        }
    )
    config = Config.model_validate(config.model_dump(warnings=False))
    data = replace(data, schema=model.encoder.schema, split_names=None, times=None)
    splits, pretrained = split_for_task(config, data), (model.encoder, model.rbms)
    with use_backend(create_backend(config.backend, config.device, config.precision)):
        experiment = build_experiment(
            config, splits, True, pretrained if model.rbms else None, model.encoder
        )

        builder = FinetuningBuilder(experiment, model.rbms, lambda _: None)
        if not (folds := builder.make_folds(FOLD_COUNT)):
            raise DataError(f"{data.source}: no label occurs twice, so none can be checked")
        rows, outputs = builder.predict_out_of_fold(folds)
    refitted = cast(SupervisedTask, experiment.task)
    split, targets = experiment.labelled["train"]
    ranked = rank_by_loss(refitted, [outputs], targets[rows], split.get_labels()[rows])
    return ranked._replace(indices=np.asarray(split.indices[rows][ranked.indices]))
