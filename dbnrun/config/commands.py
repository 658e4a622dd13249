"""Expressing a config as a bundled one with overrides, as on the command line."""

from contextlib import suppress
from typing import Any

from dbnrun.config import yaml_io
from dbnrun.config.bundled import list_bundled_configs
from dbnrun.config.identity import Settings, hash_config
from dbnrun.config.loading import TEXT_KEYS, load_config
from dbnrun.config.schema import Config, flatten_tree
from dbnrun.errors import ConfigError


def find_changes(tree: dict[Any, Any], base: dict[Any, Any], prefix: str = "") -> Settings:
    """Return the values of `tree` that differ from `base`, by dotted key."""
    changes: Settings = {}
    for key, value in tree.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            changes |= find_changes(value, base[key], f"{prefix}{key}.")
        elif value != base.get(key):
            changes[f"{prefix}{key}"] = value
    return changes


def find_closest_config(config: Config) -> tuple[str, Settings]:
    """Return the bundled config that needs the fewest changes to become `config`, and those."""
    tree, names = config.model_dump(), sorted(list_bundled_configs(), key="default".__ne__)
    changes = {name: find_changes(tree, load_config(name).model_dump()) for name in names}
    return min(changes.items(), key=lambda item: len(flatten_tree(item[1])))


def format_value(key: str, value: Any) -> str:
    return value if key in TEXT_KEYS and isinstance(value, str) else yaml_io.dump_inline(value)


def format_arguments(config: Config, name: str, changes: Settings) -> list[str] | None:
    """Return `name` and its `changes` as arguments, if they really give `config`."""
    overrides = [f"{key}={format_value(key, value)}" for key, value in changes.items()]
    with suppress(ConfigError):
        if hash_config(load_config(name, overrides)) == hash_config(config):
            return [name, *overrides]
    return None
