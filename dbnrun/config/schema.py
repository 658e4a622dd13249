"""The config of one experiment, as loaded and as resolved against the data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dbnrun.config.data import DataSettings, Seed, Text
from dbnrun.config.layers import LayerSettings, LayerShape, check_network_size, count_convolutions
from dbnrun.config.stages import (
    Count,
    NetworkSettings,
    NonNegative,
    RBMSettings,
    ResolvedNetworkSettings,
    ResolvedRBMSettings,
    Section,
)
from dbnrun.errors import ConfigError

MAX_LAYERS = 64
RUNTIME_KEYS = ("backend", "device", "precision", "figures", "tensorboard", "checkpoint_seconds")
"""The settings that may change when a run is resumed."""


class PretrainSettings(RBMSettings):
    """The settings that all RBMs share, and the overrides for single layers."""

    max_layers: Count | Literal["auto"] | None = None
    per_layer: dict[Count, dict[str, Any]] = {}

    def get_layer_settings(self, number: int) -> RBMSettings:
        """Return the settings of RBM `number`, counted from 1 at the input."""
        shared = self.model_dump(include=set(RBMSettings.model_fields))
        return RBMSettings.model_validate(merge_trees(shared, self.per_layer.get(number, {})))


class Config(Section):
    seed: Seed = 0
    task: Literal["auto", "classify", "regress", "transcribe", "autoencode", "generate"] = "auto"
    layers: (
        Annotated[list[LayerSettings], Field(min_length=1, max_length=MAX_LAYERS)] | Literal["auto"]
    )
    visible_units: Literal["auto", "binary", "gaussian"] = "auto"
    data: DataSettings = Field(default_factory=DataSettings)
    pretrain: PretrainSettings | None = None
    pretrained: Text | None = None
    finetune: NetworkSettings | None = Field(default_factory=lambda: NetworkSettings())
    backend: Literal["numpy", "torch"] = "numpy"
    device: Literal["cpu", "cuda", "mps"] = "cpu"
    precision: Literal["float32", "bfloat16"] = "float32"
    figures: bool = True
    tensorboard: bool = False
    checkpoint_seconds: NonNegative | Literal["auto"] = "auto"

    @model_validator(mode="after")
    def _validate_layers(self) -> Self:
        layers = self.layers if isinstance(self.layers, list) else []
        if count_convolutions(layers[count_convolutions(layers) :]):
            raise ConfigError("layers: every convolution must come before the dense layers")
        check_network_size(1, [layer for layer in layers if isinstance(layer, int)])
        return self

    def with_absolute_paths(self) -> "Config":
        """Return a copy that is valid in any working directory, and on any worker."""

        def to_absolute(path: str | None) -> str | None:
            return path and os.path.abspath(os.path.expanduser(path))

        tree = self.model_dump()
        tree["pretrained"] = to_absolute(self.pretrained)
        for key, paths in self.data.get_paths().items():
            tree["data"][key] = (
                list(map(to_absolute, paths)) if paths[1:] else to_absolute(paths[0])
            )
        if self.data.encoder and os.path.isdir(os.path.expanduser(self.data.encoder)):
            tree["data"]["encoder"] = to_absolute(self.data.encoder)
        for split in (tree["data"]["generate"] or {}).values():
            if isinstance(split, dict) and "fonts" in split:
                split["fonts"] = [to_absolute(f) if Path(f).suffix else f for f in split["fonts"]]
        return Config.model_validate(tree)


@dataclass(frozen=True)
class ResolvedConfig:
    """The model and training settings, with a concrete value for each."""

    seed: int
    layers: list[LayerSettings]
    shapes: list[LayerShape]  # of `layers`
    rbm_count: int  # including RBMs from another run
    pretrain: list[ResolvedRBMSettings]  # of each RBM that this run trains
    finetune: ResolvedNetworkSettings | None  # for training on the labels alone
    self_training: ResolvedNetworkSettings | None  # replaces `finetune` if unlabelled rows help


def merge_trees(base: Mapping[Any, Any], overrides: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `base` with `overrides` applied. Mappings merge by key, and other values replace."""
    merged = dict(base)
    for key, value in overrides.items():
        are_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_trees(merged[key], value) if are_mappings else value
    return merged


def flatten_tree(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested mappings in `tree`, under dotted keys."""
    leaves: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            leaves |= flatten_tree(value, f"{prefix}{key}.")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves
