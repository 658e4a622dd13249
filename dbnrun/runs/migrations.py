"""Converting the contents of older formats to the current one. Loading rewrites no file."""

import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.schema import FEATURE, IGNORED, LABEL, ROW_NUMBER, Schema
from dbnrun.nn.parameter import Parameter
from dbnrun.runs.manifest import RunManifest

if TYPE_CHECKING:  # pydantic is slow to import, and prediction never needs it
    from dbnrun.config.schema import Config

KEYS_SINCE_FORMAT_3 = (
    "finetune.augment",
    "finetune.folds",
    "finetune.group_lasso",
    "finetune.unlabelled.adversarial",
    "pretrain.equilibrium",
    "pretrain.init",
    "pretrain.max_layers",
    "pretrain.missing",
    "pretrain.optimiser",
    "pretrain.patience",
)
"""The settings that bundled configs now have, and the stored configs of older runs lack."""


def migrate_arrays(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the `arrays` of an NPZ file of any format in the current format."""
    if "input_schema" not in arrays:
        return arrays
    arrays = _migrate_format_1(arrays) if arrays["format_version"] < 2 else arrays
    return _migrate_format_2(arrays) if arrays["format_version"] < 3 else arrays


def _migrate_format_2(arrays: dict[str, Array]) -> dict[str, Array]:
    """Recover the levels of each numeric feature whose knots were all of its values."""
    entries = json.loads(str(arrays["input_parts"]))
    levels = {
        e["feature"]: e["knots"] for e in entries if e["part"] == "Ramps" and min(e["ties"]) > 0.999
    }
    return arrays | {
        "input_levels": np.array(json.dumps(levels)),
        "input_pixel_levels": np.zeros(0),
    }


def _migrate_format_1(arrays: dict[str, Array]) -> dict[str, Array]:
    schema = json.loads(str(arrays["input_schema"]))
    label, shape = schema.pop("label_name"), schema["shape"]
    schema["label_names"] = [] if label is None else [label]
    side = math.isqrt(shape[0])
    # Format 1 read image files for any square number of features, and had no colour white level.
    if len(shape) == 1 and side >= 8 and side**2 == shape[0] and schema["white"]:
        schema["shape"] = [side, side]
    if len(shape) > 2:
        schema["white"] = 0
    added = {"input_bent": np.arange(0), "input_middle": np.zeros(0), "input_knee": np.zeros(0)}
    added |= {"input_schema": np.array(json.dumps(schema)), "input_parts": np.array("[]")}
    if "classes" in arrays:
        task = {"task": "classify", "names": arrays["classes"].tolist()}
        added |= {"head": np.array(json.dumps(task)), "code": np.array(0)}
    return arrays | added | {"input_timed": np.arange(0)}


def migrate_checkpoint(
    arrays: dict[str, Array], parameters: Mapping[str, Parameter]
) -> dict[str, Array]:
    """Format 1 numbered the weights and then the biases, and counted Adam's steps for each row."""
    if arrays["format_version"] > 1:
        return arrays
    names, migrated = sorted(parameters, key=lambda name: not parameters[name].is_weight), {}
    for key, array in arrays.items():
        kind, _, index = key.rpartition("_")
        if index.isdecimal():
            migrated[f"{kind}.{names[int(index)]}"] = array[:1] if kind == "steps" else array
    legacy_state_keys = {"state.chains": "chain", "state.hidden_offset": "hidden_offset"}
    migrated |= {new: arrays[old] for new, old in legacy_state_keys.items() if old in arrays}
    return migrated | {"state.drift": np.zeros(1)}


def list_legacy_overrides(
    manifest: RunManifest, config: "Config", schema: Schema | None
) -> list[dict[str, Any]]:
    """Return the overrides that may read and split the data as an older run of `config` did.

    Format 2 did not record how it treated duplicate rows, so there is a candidate for each way.
    """
    if manifest.data.legacy_overrides:
        return [manifest.data.legacy_overrides]
    if not (stages := [stage.settings for stage in manifest.stages.values()]):
        return []
    data: dict[str, Any] = dict.fromkeys(["group_column", "time_column", "split_column"], False)
    data |= _get_column_settings(schema) if schema and schema.roles else {}
    max_layers = config.pretrain and config.pretrain.max_layers
    if not isinstance(config.layers, list):  # the number of RBMs then followed the data too
        max_layers = max_layers or config.layers
    overrides: dict[str, Any] = {
        "finetune": {"folds": None, "group_lasso": 0.0},
        "pretrain": {"max_layers": max_layers},
    }
    if manifest.format_version == 2:
        overrides |= {"task": stages[-1]["task"]} if "task" in stages[-1] else {}
        candidates = [{}, {"repeats": "copies"}, {"repeats": "chance"}]
        return [overrides | {"data": data | candidate} for candidate in candidates]
    if not manifest.data.rows.get("labelled"):
        data["test_share"] = 0.0  # format 1 held no test rows out of unlabelled data
    data |= {
        "eight_bit": True,
        "scaling": stages[0]["data.scaling"],
        "grey": len(stages[0]["data.image_shape"]) == 2,
        "repeats": "copies" if manifest.data.dropped_copies else "chance",
    }
    return [overrides | {"task": "classify", "data": data}]


def _get_column_settings(schema: Schema) -> dict[str, Any]:
    """Return settings that give each column of a table the role and the kind that it had."""
    kinds = zip(
        schema.find_positions(FEATURE),
        map(schema.get_kind, range(schema.feature_count)),
        strict=True,
    )
    ignored = schema.find_positions(IGNORED) + schema.find_positions(ROW_NUMBER)
    labels = list(schema.label_names) if all(schema.label_names) else []
    return {
        "column_kinds": [*kinds, *((column, "ignore") for column in ignored)],
        "label_column": labels or schema.find_positions(LABEL) or False,
    }
