"""The NPZ files of a run: its encoder, its RBMs and its model. Loading them never runs code.

Every serialised name is a literal here, or in a layer or task, so renaming code changes no file.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.geometry import Geometry
from dbnrun.config.stage_names import FINETUNE
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.feature_encoders import (
    CyclicalEncoder,
    MissingIndicator,
    OneHotEncoder,
    PiecewiseLinearEncoder,
)
from dbnrun.data.preprocessing.scaling import Scaler
from dbnrun.data.schema import Schema
from dbnrun.errors import RunError
from dbnrun.inference.autoencoder import create_model
from dbnrun.inference.model import Model
from dbnrun.io import files
from dbnrun.models.composite_units import CompositeUnits
from dbnrun.models.connections import ConvolutionalConnection
from dbnrun.models.dbn import DeepBeliefNet
from dbnrun.models.rbm import RBM
from dbnrun.models.units import UNITS
from dbnrun.nn.activations import ACTIVATIONS, IDENTITY
from dbnrun.nn.convolution import Convolution, TimeDistributed
from dbnrun.nn.layers import Dense
from dbnrun.nn.network import Network
from dbnrun.nn.normalization import BatchNorm
from dbnrun.runs import migrations
from dbnrun.runs.manifest import (
    FORMAT_VERSION,
    INPUTS,
    MANIFEST,
    MODEL,
    check_format_version,
    load_manifest,
    report_corruption,
)
from dbnrun.tasks import TASKS

Arrays = Mapping[str, Any]


def _map_keys(unchanged: str, **renamed: str) -> dict[str, str]:
    """Return the attribute name for each serialised key."""
    return {key: key for key in unchanged.split()} | renamed


_RBM_KEYS = _map_keys("weights visible_bias hidden_bias")
_OPTIONAL_RBM_KEYS = _map_keys("modes fill_values")
_SCALER_KEYS = _map_keys(
    "",
    input_offset="offset",
    input_scale="scale",
    input_bent="asinh_features",
    input_middle="asinh_centre",
    input_knee="asinh_scale",
)
_SCHEMA_KEYS = _map_keys(
    "shape columns kinds label_names roles decimal_mark units text_encoding sheet group_column "
    "time_column split_column background label_pattern encoder_name encoder_revision alphabet",
    missing="missing_markers",
    white="white_level",
    deep="is_high_bit_depth",
)
_FEATURE_ENCODERS: dict[str, tuple[Any, dict[str, str]]] = {
    "Ramps": (PiecewiseLinearEncoder, _map_keys("feature knots means", ties="tie_fractions")),
    "OneHot": (OneHotEncoder, _map_keys("feature names is_verbatim", shares="frequencies")),
    "Cycle": (CyclicalEncoder, _map_keys("feature period")),
    "Gaps": (MissingIndicator, _map_keys("features")),
}


_LAYER_TYPES: dict[str, Any] = {
    "dense": Dense,
    "convolution": Convolution,
    "batch_norm": BatchNorm,
    "time_distributed": TimeDistributed,
}


def _get_fields(instance: object, keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(instance, attribute) for key, attribute in keys.items()}


def _get_arguments(values: Arrays, keys: Mapping[str, str]) -> dict[str, Any]:
    return {attribute: values[key] for key, attribute in keys.items() if key in values}


def save_arrays(path: Path, arrays: Arrays) -> None:
    files.write_arrays(path, {"format_version": FORMAT_VERSION, **arrays})


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Array]]:
    """Yield the arrays at `path` in the current format. Errors become `CorruptRunError`."""
    with report_corruption(path), path.open("rb") as file:
        yield validate_and_migrate(str(path), dict(np.load(file)))


def validate_and_migrate(source: str, arrays: dict[str, Array]) -> dict[str, Array]:
    check_format_version(source, int(arrays["format_version"]))
    if not all(np.isfinite(a).all() for a in arrays.values() if a.dtype.kind == "f"):
        raise ValueError(f"{source}: contains NaN or infinity")
    return migrations.migrate_arrays(arrays)


def _serialize_encoder(encoder: Encoder) -> dict[str, Any]:
    types = {kind: (name, keys) for name, (kind, keys) in _FEATURE_ENCODERS.items()}
    entries = [
        {"part": types[type(e)][0], **_get_fields(e, types[type(e)][1])}
        for e in encoder.feature_encoders
    ]
    return _get_fields(encoder.scaler, _SCALER_KEYS) | {
        "input_shape": encoder.schema.shape,
        "input_schema": json.dumps(_get_fields(encoder.schema, _SCHEMA_KEYS)),
        "input_parts": json.dumps(entries),
        "input_timed": np.array(encoder.timestamp_features, int),
        "input_levels": json.dumps(encoder.levels),
        "input_pixel_levels": np.array(encoder.pixel_levels, float),
        "input_scaling": encoder.scaler.kind,
    }


def _deserialize_encoder(arrays: Arrays) -> Encoder:
    schema, entries, levels = (
        json.loads(str(arrays[f"input_{key}"])) for key in ("schema", "parts", "levels")
    )
    schema |= {key: tuple(value) for key, value in schema.items() if isinstance(value, list)}
    types = [_FEATURE_ENCODERS[entry["part"]] for entry in entries]
    return Encoder(
        Schema(**_get_arguments(schema, _SCHEMA_KEYS)),
        Scaler(str(arrays["input_scaling"]), **_get_arguments(arrays, _SCALER_KEYS)),
        [
            kind(**_get_arguments(entry, keys))
            for entry, (kind, keys) in zip(entries, types, strict=True)
        ],
        arrays["input_timed"].tolist(),
        {int(feature): values for feature, values in levels.items()},
        arrays["input_pixel_levels"].tolist(),
    )


def save_inputs(directory: Path, encoder: Encoder, fingerprints: Array | None) -> None:
    """Save `encoder`, and the `fingerprints` of the pre-training rows if they are known."""
    seen = {} if fingerprints is None else {"seen": fingerprints}
    save_arrays(directory / INPUTS, _serialize_encoder(encoder) | seen)


def load_encoder(directory: Path) -> Encoder:
    with open_arrays(directory / INPUTS) as arrays:
        return _deserialize_encoder(arrays)


def load_fingerprints(directory: Path) -> Array | None:
    with open_arrays(directory / INPUTS) as arrays:
        return arrays.get("seen")


def _serialize_rbm(rbm: RBM, prefix: str = "") -> dict[str, Any]:
    arrays = _get_fields(rbm, _RBM_KEYS) | {"visible_units": rbm.visible.name}
    if isinstance(rbm.visible, CompositeUnits):
        arrays["visible_layout"] = json.dumps(rbm.visible.layout)
    arrays |= {k: a for k, a in _get_fields(rbm, _OPTIONAL_RBM_KEYS).items() if a is not None}
    if rbm.connection.geometry:
        arrays["geometry"] = rbm.connection.geometry
    return {prefix + name: value for name, value in arrays.items()}


def _deserialize_rbm(arrays: Arrays, prefix: str = "") -> RBM:
    w, b, c = (arrays[prefix + key] for key in _RBM_KEYS)
    if f"{prefix}geometry" in arrays:
        connection = ConvolutionalConnection(Geometry(*map(int, arrays[f"{prefix}geometry"])))
        rbm = RBM(w, b, c, UNITS[str(arrays[f"{prefix}visible_units"])], connection=connection)
        rbm.compute_hidden_preactivation(b[None])  # raises ValueError if the shapes disagree
        return rbm
    if w.shape != (*b.shape, *c.shape):
        raise ValueError(f"{prefix}weights has shape {w.shape}; expected {(*b.shape, *c.shape)}")
    modes, fill_values = (arrays.get(prefix + key) for key in _OPTIONAL_RBM_KEYS)
    if (modes is not None and modes.shape[1:] != c.shape) or (
        fill_values is not None and fill_values.shape != b.shape
    ):
        raise ValueError(f"{prefix}modes or {prefix}fill_values does not fit the weights")
    visible = (
        CompositeUnits(json.loads(str(arrays[f"{prefix}visible_layout"])))
        if f"{prefix}visible_layout" in arrays
        else UNITS[str(arrays[f"{prefix}visible_units"])]
    )
    return RBM(w, b, c, visible, modes=modes, fill_values=fill_values)


def _serialize_stack(rbms: Sequence[RBM], name: str) -> dict[str, Any]:
    by_rbm = (_serialize_rbm(rbm, f"{name}_{number}_") for number, rbm in enumerate(rbms, 1))
    return {key: value for arrays in by_rbm for key, value in arrays.items()}


def _deserialize_stack(arrays: Arrays, name: str) -> list[RBM]:
    prefixes = takewhile(
        lambda prefix: f"{prefix}weights" in arrays, (f"{name}_{n}_" for n in count(1))
    )
    return [_deserialize_rbm(arrays, prefix) for prefix in prefixes]


def load_rbm(directory: Path, stage: str) -> RBM:
    with open_arrays(directory / f"{stage}.npz") as arrays:
        return _deserialize_rbm(arrays)


def load_stack(directory: Path) -> tuple[Encoder, list[RBM]]:
    """Return the encoder of the run in `directory`, and its RBMs from the input up."""
    manifest = load_manifest(directory)
    if manifest.status not in ("pretrained", "finished") and FINETUNE not in manifest.stages:
        raise RunError(f"{directory}: pre-training has not finished (status: {manifest.status})")
    if not (stages := manifest.list_finished_rbms()):
        raise RunError(f"{directory}: was trained without RBMs, which this command needs")
    encoder, rbms = load_encoder(directory), [load_rbm(directory, stage) for stage in stages]
    visible_count = encoder.input_count
    for stage, rbm in zip(stages, rbms, strict=True):
        with report_corruption(directory / f"{stage}.npz"):
            layer = manifest.stages[stage].settings["layers"][-1]
            expected = visible_count, layer if isinstance(layer, int) else layer["conv"]
            if (shape := (len(rbm.visible_bias), rbm.weights.shape[1])) != expected:
                raise ValueError(f"the RBM has shape {shape}; expected {expected}")
        visible_count = rbm.output_count
    return encoder, rbms


def serialize_model(model: Model) -> dict[str, Any]:
    """Return the contents of `model.npz`, without its format version."""
    network, task, arrays = model.network, model.task, _serialize_encoder(model.encoder)
    arrays["head"] = json.dumps(
        task and {"task": task.name, **_get_fields(task, task.serialized_fields)}
    )
    names = (layer.activation.name for layer in network.layers if layer.activation is not IDENTITY)
    arrays |= {
        "classes": model.classes,
        "activation": next(names, "logistic"),
        "code": network.code_depth,
    }
    if isinstance(network, DeepBeliefNet):
        arrays |= {"sharpness": network.logit_scale} | _serialize_stack(network.stack, "down")
    for number, layer in enumerate(network.layers, 1):
        arrays |= layer.serialize(number)
    return arrays | _serialize_stack(model.rbms, "rbm")


def deserialize_model(arrays: Arrays) -> Model:
    """Return the model that `arrays`, in the current format, describe."""
    task, fields = None, json.loads(str(arrays["head"]))
    if fields:
        task_type = TASKS[fields["task"]]
        task = task_type(**_get_arguments(fields, task_type.serialized_fields))
    stack, code_depth = _deserialize_stack(arrays, "down"), int(arrays["code"])
    depth = next(n for n in count() if not {f"weights_{n + 1}", f"layer_{n + 1}"} & arrays.keys())
    activation = ACTIVATIONS[str(arrays["activation"])]
    linear_layers = (code_depth, depth) if task and not stack else ()
    layers = [
        _LAYER_TYPES[str(arrays.get(f"layer_{n}", "dense"))].deserialize(
            n, arrays, IDENTITY if n in linear_layers else activation
        )
        for n in range(1, depth + 1)
    ]
    network = (
        DeepBeliefNet(layers, stack=stack, logit_scale=float(arrays["sharpness"]))
        if stack
        else Network(layers, code_depth)
    )
    model = replace(
        create_model(_deserialize_encoder(arrays), network, task),
        rbms=_deserialize_stack(arrays, "rbm"),
    )
    (outputs,) = model.iter_outputs([np.zeros((1, model.encoder.schema.feature_count))])
    frame_count = layers[-1].frame_count if task and task.has_frames else 1
    if task and outputs.shape[1] != frame_count * task.output_count:
        raise ValueError(
            f"the network has {outputs.shape[1]} outputs; expected {task.output_count}"
        )
    return model


def load_model(run: Path) -> Model:
    """Return the model of a run directory or `model.npz`. A pre-trained run gives its stack."""
    path = run if run.is_file() else run / MODEL
    if path.suffix.lower() != ".npz" and not is_zipfile(path):
        raise RunError(
            f"{run}: RUN must be a run directory or a model.npz file, and comes before the data"
        )
    if (run / MANIFEST).exists() or not path.exists():
        manifest = load_manifest(run)
        if FINETUNE not in manifest.stages:
            return Model.from_rbms(*load_stack(run))
        if manifest.status == "diverged":
            raise RunError(f"{run}: has no model, as training diverged; lower the learning rate")
        if not manifest.stages[FINETUNE].done:
            raise RunError(f"{run}: fine-tuning has not finished; run its command again")
    with open_arrays(path) as arrays:
        return deserialize_model(arrays)


def load_model_with_rbms(run: Path) -> Model:
    """As `load_model`, with any RBMs of the run directory, which prediction does not need."""
    model = load_model(run)
    has_rbms = (run / MANIFEST).exists() and load_manifest(run).list_finished_rbms()
    return replace(model, rbms=load_stack(run)[1]) if has_rbms and not model.rbms else model


def save_stage_result(directory: Path, stage: str, result: RBM | Model) -> None:
    if isinstance(result, RBM):
        save_arrays(directory / f"{stage}.npz", _serialize_rbm(result))
    else:
        save_arrays(directory / MODEL, serialize_model(result))


def load_stage_result(directory: Path, stage: str) -> RBM | Model:
    return load_model(directory) if stage == FINETUNE else load_rbm(directory, stage)
