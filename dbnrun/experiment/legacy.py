"""Resuming a run of an older format with the columns, split and settings that it began with."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbnrun.config.identity import Settings, hash_config
from dbnrun.config.schema import Config, flatten_tree
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.errors import DbnrunError
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.plan import hash_splits
from dbnrun.runs import migrations, serialization
from dbnrun.runs.manifest import INPUTS, MODEL, load_manifest
from dbnrun.runs.matching import load_stored_config

ExperimentBuilder = Callable[[Config, Encoder | None, Mapping[str, Settings]], Experiment]


def restore_legacy_experiment(
    config: Config, directories: Sequence[Path], build: ExperimentBuilder
) -> tuple[Config, Experiment, dict[str, Any]] | None:
    """Find an older run of `config` among `directories`, whose data can be reproduced.

    Returns the migrated config, its experiment, and the overrides that were applied.
    """
    for directory in directories:
        with suppress(DbnrunError, OSError):
            manifest = load_manifest(directory)
            if not (
                manifest.is_legacy
                and _have_equal_settings(stored := load_stored_config(directory), config)
            ):
                continue
            encoder = None
            if (directory / INPUTS).exists():
                encoder = serialization.load_encoder(directory)
            elif (directory / MODEL).exists():
                encoder = serialization.load_model(directory).encoder
            schema = encoder.schema if encoder and not config.pretrained else None
            recorded = {name: stage.settings for name, stage in manifest.stages.items()}
            for overrides in migrations.list_legacy_overrides(manifest, stored, schema):
                with suppress(DbnrunError):
                    experiment = build(
                        migrated := _apply_overrides(config, overrides), encoder, recorded
                    )
                    hashes = hash_splits(experiment)
                    if all(
                        hashes.get(name, value) == value
                        for name, value in manifest.data.hashes.items()
                    ):
                        return migrated, experiment, overrides
    return None


def _have_equal_settings(stored: Config, config: Config) -> bool:
    """Epoch limits are ignored, since a run can be extended."""
    keys = flatten_tree(stored.model_dump()) | flatten_tree(config.model_dump())
    ignored = [
        *migrations.KEYS_SINCE_FORMAT_3,
        *(key for key in keys if key.endswith("max_epochs")),
    ]
    return hash_config(stored, ignored) == hash_config(config, ignored)


def _apply_overrides(config: Config, overrides: dict[str, Any]) -> Config:
    data = dict(overrides["data"])
    if "column_kinds" in data:
        data |= {"columns": dict(data.pop("column_kinds")), "ignore_columns": []}
    sections = {"data": config.data.model_copy(update=data)}
    for name in ("pretrain", "finetune"):
        sections[name] = (section := getattr(config, name)) and section.model_copy(
            update=overrides[name]
        )
    return config.model_copy(update=overrides | sections)
