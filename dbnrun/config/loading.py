"""From a config's name and overrides to a validated `Config`."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dbnrun.config import yaml_io
from dbnrun.config.bundled import find_config, list_bundled_configs
from dbnrun.config.data import FILE_KEYS
from dbnrun.config.messages import convert_validation_error
from dbnrun.config.schema import Config, flatten_tree, merge_trees
from dbnrun.config.stages import RBMSettings
from dbnrun.errors import ConfigError

_MAX_EXTENDS = 10
_YAML_LABEL = r"-?\d+|null|[Ff]alse|'.*'|\".*\"|"
_FILE_KEYS = {f"data.{key}" for key in FILE_KEYS}
TEXT_KEYS = {*_FILE_KEYS, "pretrained", "data.generate.alphabet", "data.label_pattern"}

Tree = dict[Any, Any]
KeyLocations = dict[str, str]


def load_config(name: str, overrides: Iterable[str] | Mapping[str, Any] = ()) -> Config:
    """Read a config, and apply `KEY=VALUE` texts or a mapping of dotted keys to it."""
    tree, locations = _read_tree(find_config(name), name, _MAX_EXTENDS)
    pairs = overrides.items() if isinstance(overrides, Mapping) else parse_overrides(overrides)
    for key, value in pairs:
        tree = _apply_override(tree, key, value := _to_yaml_types(value))
        changed = flatten_tree({key: value})
        locations = {k: v for k, v in locations.items() if not k.startswith(f"{key}.")}
        locations |= dict.fromkeys([key, *changed], f"{name} (override)")
    return _validate_config(tree, locations, name)


def _to_yaml_types(value: Any) -> Any:
    """Convert paths, tuples and NumPy numbers to the types that YAML would give."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _to_yaml_types(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return [_to_yaml_types(item) for item in value] if isinstance(value, tuple | list) else value


def get_default_directory(name: str) -> Path:
    """Return `runs/<config name>`."""
    bundled = name.removesuffix(".yaml") in list_bundled_configs() and not Path(name).is_file()
    return Path("runs", name.removesuffix(".yaml") if bundled else Path(name).stem)


def split_override(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not all(key.strip().split(".")):
        example = f"data.train={text}" if os.path.exists(text) else "finetune.learning_rate=0.01"
        raise ConfigError(f"{text}: expected KEY=VALUE, such as {example}")
    return key.strip(), value


def parse_overrides(texts: Iterable[str]) -> list[tuple[str, Any]]:
    return [(key, _parse_value(key, text)) for key, text in map(split_override, texts)]


def _parse_value(key: str, text: str) -> Any:
    """Parse `text` as YAML, unless `key` is a path or a name: a column may be called `a: b`."""
    is_list = text.startswith("[") and text.endswith("]") and not os.path.exists(text)
    if key in TEXT_KEYS and text not in ("null", "") and not (is_list and key in _FILE_KEYS):
        return text
    if key in yaml_io.NAME_KEYS and not is_list and not re.fullmatch(_YAML_LABEL, text):
        return text
    if key in ("data.missing", "data.ignore_columns") and is_list:
        text = re.sub(r"(?<=[\[,]) *([?#%@*&!|>-][^,\]'\"]*)(?=[,\]])", _quote_marker, text)
    return yaml_io.parse_yaml(text, f"{key}={text[:60]}", key)[0]


def _quote_marker(item: re.Match[str]) -> str:
    """Quote markers such as ? and #N/A, which are YAML syntax."""
    return item[0] if re.fullmatch(r"-\d+", item[1]) else f"'{item[1].strip()}'"


def _read_tree(path: Path, source: str, remaining_depth: int) -> tuple[Tree, KeyLocations]:
    """Return a file's settings, merged over those of the config that it extends."""
    tree, locations = yaml_io.read_mapping(path, source)
    parent = tree.pop("extends", None)
    if parent is None:
        return tree, locations
    if not isinstance(parent, str) or not remaining_depth:
        problem = "must name one config" if remaining_depth else "is circular, or nested too deeply"
        raise ConfigError(f"{locations['extends']}: extends: {problem}")
    try:
        parent_path = find_config(parent, path.parent)
    except ConfigError as error:
        raise ConfigError(f"{locations['extends']}: extends: {error}") from error
    base, base_locations = _read_tree(parent_path, parent, remaining_depth - 1)
    return _merge_configs(base, tree), base_locations | locations


def _apply_override(tree: Tree, key: str, value: Any) -> Tree:
    parts = key.split(".", 2 if key.startswith("data.columns.") else -1)  # names may hold dots
    if len(parts) > yaml_io.MAX_DEPTH:
        raise ConfigError(f"{key[:60]}: nested deeper than the limit of {yaml_io.MAX_DEPTH}")
    stages = {"pretrain": tree.get("pretrain"), "finetune": tree.get("finetune", {})}
    if parts[1:] and stages.get(stage := parts[0], {}) is None:
        raise ConfigError(f"{key}: {stage} is null in this config; put '{stage}={{}}' first")
    for part in reversed(parts):
        value = {int(part) if part.removeprefix("-").isdecimal() else part: value}
    return _merge_configs(tree, value)


def _merge_configs(base: Tree, overrides: Tree) -> Tree:
    """Merge the trees. A setting for all RBMs removes the base's per-layer overrides of it."""
    old, new = base.get("pretrain"), overrides.get("pretrain")
    if isinstance(old, dict) and isinstance(new, dict) and isinstance(old.get("per_layer"), dict):
        per_layer = {
            number: {k: v for k, v in settings.items() if k not in new}
            if isinstance(settings, dict)
            else settings
            for number, settings in old["per_layer"].items()
        }
        base = base | {"pretrain": old | {"per_layer": {n: e for n, e in per_layer.items() if e}}}
    return merge_trees(base, overrides)


def _validate_config(tree: Tree, locations: KeyLocations, source: str) -> Config:
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        raise convert_validation_error(error, Config, [], locations, source) from error
    for number in config.pretrain.per_layer if config.pretrain else ():
        assert config.pretrain
        path = ["pretrain", "per_layer", str(number)]
        if isinstance(config.layers, list) and number > len(config.layers):
            key = ".".join(path)
            problem = f"this config has only {len(config.layers)} RBM(s)"
            raise ConfigError(f"{locations.get(key, source)}: {key}: {problem}")
        try:
            config.pretrain.get_layer_settings(number)
        except ValidationError as error:
            raise convert_validation_error(error, RBMSettings, path, locations, source) from error
    return config.with_absolute_paths()
