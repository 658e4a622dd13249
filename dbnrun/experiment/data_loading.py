"""From the settings under `data` to the splits of a run."""

from dataclasses import replace
from pathlib import Path

from dbnrun.config.data import FILE_KEYS
from dbnrun.config.schema import Config
from dbnrun.data.builtin.generated import ensure_generated
from dbnrun.data.dataset import Dataset, ReadOptions
from dbnrun.data.readers.dispatch import read_dataset, read_subsets
from dbnrun.data.schema import Schema
from dbnrun.data.splits import Splits, split_dataset
from dbnrun.errors import ConfigError
from dbnrun.experiment.resolve import resolve_read_options, resolve_split_options
from dbnrun.io import text
from dbnrun.tasks import TASKS
from dbnrun.tasks.selection import infer_task


def load_splits(
    config: Config,
    datasets_root: Path,
    reference_schema: Schema | None = None,
    needs_labels: bool = True,
) -> Splits:
    """Read the files that `config.data` names, or generate its data set, and split them.

    `reference_schema` is that of pre-trained RBMs, whose features the data must have.
    """
    data = config.data
    data.require_source()
    paths = {key: list(map(Path, names)) for key, names in data.get_paths().items()}
    if not data.train and (data.generate or data.mnist):
        directory = ensure_generated(data, config.seed, datasets_root)
        generated = {key: directory / f"{key}.npz" for key in FILE_KEYS}
        paths = {key: [path] for key, path in generated.items() if path.exists()} | paths
    if reference_schema and data.encoder and not reference_schema.encoder_name:
        raise ConfigError(f"data.encoder: the RBMs of {config.pretrained} were trained without it")
    options = resolve_read_options(config, reference_schema, needs_labels)
    if "train" in paths:
        subsets = read_subsets(paths.pop("train"), options)
    else:
        options = replace(options, needs_labels=False, infer_labels=False)
        subsets = {"train": replace(read_dataset(paths.pop("unlabelled"), options), labels=None)}
    train = subsets.pop("train")
    if reference_schema:  # the features are those of the RBMs, and the other columns this file's
        names, keys = train.schema.label_names, train.schema.get_key_columns()
        keys["label_pattern"] = train.schema.label_pattern
        train = replace(
            train,
            schema=replace(reference_schema, label_names=names, roles=train.schema.roles, **keys),
        )
        if names:
            train = train.with_notes(f"{train.source}: labels from {text.format_list(names)}")
    for name in list(subsets) if len(train.get_labelled_indices()) else ():
        if not len(subsets[name].get_labelled_indices()):
            train = train.with_notes(
                f"{subsets.pop(name).source}: ignored, as it has no labels to score"
            )
    for name, subset_paths in paths.items():
        subset = None if name == "unlabelled" else name
        subsets[name] = read_dataset(subset_paths, ReadOptions(train.schema), subset)
    return split_for_task(config, train, **subsets)


def split_for_task(config: Config, train: Dataset, **others: Dataset | None) -> Splits:
    """Split `train` and `others`, stratified in the way that suits the task."""
    options, task = (
        resolve_split_options(config),
        infer_task(TASKS.get(config.task), train, config.data.exact_labels),
    )
    has_strata = task and len(train.get_labelled_indices())
    return split_dataset(
        options._replace(get_strata=task.get_strata) if task and has_strata else options,
        train,
        **others,
    )
