"""The identity of a config. Run directories, sweeps and studies compare configs by it."""

import hashlib
import json
from collections.abc import Collection
from functools import cache
from typing import Any

from dbnrun.config.schema import RUNTIME_KEYS, Config, PretrainSettings, flatten_tree

Settings = dict[str, Any]
"""Values by dotted key."""


@cache
def get_legacy_defaults() -> Settings:
    """Return, for each setting, the value that reproduces the versions that lacked it.

    That is its default, except for `task`: a new setting is off by default, and bundled configs
    turn it on.
    """
    return flatten_tree(
        Config(task="classify", layers=[1], pretrain=PretrainSettings()).model_dump()
    )


def hash_config(config: Config, ignored_keys: Collection[str] = ()) -> str:
    """Return a hash of the settings that determine a run's result, other than `ignored_keys`."""
    settings, defaults = (
        flatten_tree(config.model_dump(exclude=set(RUNTIME_KEYS))),
        get_legacy_defaults(),
    )
    changed = {  # so that adding a setting changes no hash
        key: value
        for key, value in settings.items()
        if key not in ignored_keys and value != defaults.get(key)
    }
    stages = [config.pretrain is None, config.finetune is None]
    return hashlib.sha256(json.dumps([changed, stages], sort_keys=True).encode()).hexdigest()


def hash_pretraining_config(config: Config) -> str:
    """Return a hash that is equal for configs that can share their RBMs."""
    ignored_keys = [key for key in flatten_tree(config.model_dump()) if key.startswith("finetune.")]
    if not config.data.validation_share and not config.data.test_share:
        ignored_keys += ["data.labels", "data.split_seed"]  # pre-training sees every row anyway
    return hash_config(config, ignored_keys)
