"""Comparing the stages and the config of a run directory with those requested."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dbnrun.config import yaml_io
from dbnrun.config.identity import Settings, get_legacy_defaults, hash_config
from dbnrun.config.schema import Config
from dbnrun.config.stage_names import FINETUNE
from dbnrun.errors import DbnrunError
from dbnrun.runs.manifest import (
    CONFIG,
    HASH_PREFIX,
    MANIFEST,
    RunManifest,
    load_manifest,
    report_corruption,
)
from dbnrun.runs.migrations import KEYS_SINCE_FORMAT_3
from dbnrun.tasks import TASKS

Plan = Mapping[str, Settings]
"""Each stage in order, with all that determines its result given the stages before it."""


class PlanMatch(NamedTuple):
    equal_stages: list[str]  # the leading stages whose settings are equal
    extended_stage: str | None = None  # the next stage, if only its max_epochs has risen
    conflict: str | None = None  # otherwise, how the next stage differs


def load_stored_config(directory: Path) -> Config:
    tree, _ = yaml_io.read_mapping(directory / CONFIG, str(directory / CONFIG))
    with report_corruption(directory / CONFIG):
        return Config.model_validate(tree).with_absolute_paths()


def list_config_hashes(config: Config) -> tuple[str, str]:
    """Return the `hash_stored_config` of a run of `config`, in the current and in older formats."""
    return hash_config(config), "legacy-" + hash_config(config, KEYS_SINCE_FORMAT_3)


def hash_stored_config(directory: Path) -> str | None:
    """Return a hash of the config in `directory`, or None if that cannot be read."""
    try:
        is_legacy = (directory / MANIFEST).exists() and load_manifest(directory).is_legacy
        return list_config_hashes(load_stored_config(directory))[is_legacy]
    except DbnrunError:
        return None


def match_plan(manifest: RunManifest, plan: Plan, includes_finetuning: bool = False) -> PlanMatch:
    """Compare the stages that `manifest` has started with `plan`, in order.

    Unless `includes_finetuning`, any fine-tuning may follow the planned stages.
    """
    started = {  # a setting that a stage lacks was added later, and has its legacy default
        name: {k: v for k, v in get_legacy_defaults().items() if k in plan.get(name, ())}
        | stage.settings
        for name, stage in manifest.stages.items()
        if not stage.diverged
    }
    equal: list[str] = []
    for name, old in started.items():
        if name == FINETUNE and len(equal) != len(plan.keys() - {FINETUNE}):
            return PlanMatch(equal, conflict=f"it was fine-tuned from {len(equal)} RBM(s)")
        if (new := plan.get(name)) is None:
            conflict = f"it has {name}, which this config does not"
            return PlanMatch(
                equal, conflict=conflict if includes_finetuning or name != FINETUNE else None
            )
        if not (keys := _find_differences(old, new)):
            equal.append(name)
            continue
        conflict = f"{name} differs in " + ", ".join(
            _describe_change(key, old, new) for key in keys[:5]
        )
        if _is_extension(old, new):
            later = {stage: started[stage] for stage in list(started)[len(equal) + 1 :]}
            if not (reason := _find_extension_conflict(keys[0], new, later, plan)):
                return PlanMatch(equal, extended_stage=name)
            conflict += f", {reason}"
        return PlanMatch(equal, conflict=conflict)
    return PlanMatch(equal)


def _find_extension_conflict(
    key: str, settings: Settings, later_stages: Plan, plan: Plan
) -> str | None:
    """Return why a stage cannot continue under a higher `key`, which discards `later_stages`."""
    if settings[key.replace("max_epochs", "schedule")] != "constant":
        return "on which its learning-rate schedule depends"
    if settings.get("finetune.unlabelled.spread") or settings.get("finetune.unlabelled.hint"):
        return "on which the schedule of the propagated labels depends"
    if "task" in settings and TASKS[settings["task"]].training_method == "up_down":
        return "on which the start of up-down depends"
    if FINETUNE in later_stages:
        return "and fine-tuning has begun from the shorter pre-training"
    for name, old in later_stages.items():
        if _find_differences(old, new := plan.get(name, {})) and not _is_extension(old, new):
            return f"and its {name} is not this config's"
    return None


def _find_differences(old: Settings, new: Settings) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]


def _is_extension(old: Settings, new: Settings) -> bool:
    """Return True if only max_epochs differs, and has risen."""
    key, *others = _find_differences(old, new)
    are_numbers = isinstance(old.get(key), int) and isinstance(new.get(key), int)
    return not others and key.endswith(".max_epochs") and are_numbers and new[key] > old[key]


def _describe_change(key: str, old: Settings, new: Settings) -> str:
    if key.startswith(HASH_PREFIX):
        return f"the {key.removeprefix(HASH_PREFIX).replace('_', ' ')} data"
    return (
        f"{key} (was {yaml_io.dump_inline(old.get(key))}, now {yaml_io.dump_inline(new.get(key))})"
    )
