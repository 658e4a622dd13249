"""A grid of settings, expanded into validated configs."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from pathlib import Path
from typing import Any

from dbnrun.config import yaml_io
from dbnrun.config.loading import TEXT_KEYS, load_config, parse_overrides, split_override
from dbnrun.config.schema import Config, flatten_tree
from dbnrun.data.builtin.glyphs import find_font
from dbnrun.errors import ConfigError, DataError

MAX_POINTS = 10_000
_RANGE = re.compile(r"(\d{1,18})\.\.(\d{1,18})")

Grid = Mapping[str, Sequence[Any]]


def parse_grid(texts: Iterable[str]) -> dict[str, Sequence[Any]]:
    """Parse `KEY=A,B,...` or `KEY=FIRST..LAST`. Commas inside brackets belong to the value."""
    grid: dict[str, Sequence[Any]] = {}
    for key, text in map(split_override, texts):
        if key in grid:
            raise ConfigError(f"{key}: is given twice; write its values as {key}=A,B")
        if key in TEXT_KEYS:
            parts = [text] if os.path.exists(text) else re.findall(r"\[.*?\]|[^,]+", text)
            grid[key] = [value for _, value in parse_overrides(f"{key}={p}" for p in parts)]
        elif _RANGE.fullmatch(text):
            grid[key] = _to_values(text)
        else:
            grid[key] = yaml_io.parse_yaml(f"[{text}]", f"{key}={text[:60]}", key)[0]
    return grid


def read_grid(path: Path) -> dict[str, Sequence[Any]]:
    """Read a YAML file that maps keys, dotted or nested, to lists of values."""
    tree, _ = yaml_io.read_mapping(path, str(path))
    return {key: _to_values(value) for key, value in flatten_tree(tree).items()}


def _to_values(value: Any) -> Sequence[Any]:
    if isinstance(value, str) and (bounds := _RANGE.fullmatch(value)):
        return range(int(bounds[1]), int(bounds[2]) + 1)
    return value if isinstance(value, list) else [value]


def expand_grid(name: str, grid: Grid) -> Iterator[tuple[Config, dict[str, Any]]]:
    """Yield the config of every combination, with its values of the keys that vary."""
    for key, values in grid.items():
        if not values:
            raise ConfigError(f"{key}: has no values")
    if (size := math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise ConfigError(f"the grid has {size:,} points; the limit is {MAX_POINTS:,}")
    for combination in product(*grid.values()):
        overrides = dict(zip(grid, combination, strict=True))
        config = load_config(name, _drop_disabled_settings(overrides))
        _check_files(config)
        yield config, {key: value for key, value in overrides.items() if len(grid[key]) > 1}


def _drop_disabled_settings(overrides: dict[str, Any]) -> dict[str, Any]:
    """Drop the `overrides` inside a section that another of them sets to null."""
    disabled = tuple(f"{key}." for key, value in overrides.items() if value is None)
    return {key: value for key, value in overrides.items() if not key.startswith(disabled)}


def _check_files(config: Config) -> None:
    data = config.data
    data.require_source()
    for path in [*chain(*data.get_paths().values()), config.pretrained]:
        if path and not Path(path).exists():
            raise DataError(f"{path}: no such file or directory")
    for split in data.generate.get_splits().values() if data.generate and not data.train else ():
        for font in split.fonts:
            find_font(font)
