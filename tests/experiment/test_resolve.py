"""The presets, and the resolver."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from dbnrun.config import convolutional_presets, presets
from dbnrun.config.loading import load_config
from dbnrun.config.schema import flatten_tree
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_in_memory
from dbnrun.experiment import resolve
from dbnrun.experiment.data_loading import split_for_task
from dbnrun.experiment.experiment import build_experiment

PRESETS = vars(presets) | vars(convolutional_presets)
# For each preset: the shape of the data, and the settings that select it.
CASES = {
    "BASE": ((600, 700), {"data.labels": 200, "finetune.unlabelled": None}),
    "IMAGE": ((600, 4, 4), {}),
    "TABLE": ((600, 5), {"task": "regress"}),
    "LABELLED_TABLE": ((3000, 5), {}),
    "LARGE_BINARY_TABLE": ((30_000, 2), {}),
    "FULLY_LABELLED": ((6000, 4, 4), {}),
    "MANY_LABELS": ((40_000, 4, 4), {}),
    "FEW_LABELS": ((3000, 4, 4), {"data.labels": 100}),
    "DENSITY": ((600, 4, 4), {"finetune": None}),
    "TABLE_DENSITY": ((600, 5), {"finetune": None}),
    "AUTOENCODER": ((600, 4, 4), {"task": "autoencode"}),
    "CONVOLUTIONAL": ((300, 16, 16), {}),
    "CONVOLUTIONAL_FEW_LABELS": ((600, 16, 16), {"data.labels": 100}),
    "COLOUR": ((300, 16, 16, 3), {}),
    "TRANSCRIPTION": ((300, 16, 40), {"task": "transcribe"}),
    "ENCODED": ((300, 60), {}),
    "GENERATIVE": ((600, 4, 4), {"task": "generate"}),
}
COMMON_OVERRIDES = {
    "learning_rate": 0.123,
    "batch_size": 7,
    "max_epochs": 777,
    "l2": 0.123,
    "patience": 77,
    "schedule": "constant",
    "optimiser": "momentum",
    "average": 7.0,
    "momentum": 0.123,
}
OVERRIDES = {
    "pretrain": COMMON_OVERRIDES
    | {
        "gibbs_steps": 7,
        "persistent": True,
        "sample_visible": True,
        "temperatures": 7,
        "l1": 0.123,
        "monitor": "likelihood",
        "centred": False,
    },
    "finetune": COMMON_OVERRIDES
    | {
        "dropout": 0.123,
        "input_dropout": 0.123,
        "group_lasso": 0.123,
        "drop_to": "usual",
        "label_smoothing": 0.123,
        "keep": "last",
        "calibrate": False,
        "activation": "logistic",
        "folds": 7,
    },
}


def create_resolver(shape, settings):
    rng, config = np.random.default_rng(0), load_config("default", settings)
    x, y = (
        rng.integers(0, 256, shape, np.uint8),
        np.arange(shape[0]) % (2 if shape == CASES["LARGE_BINARY_TABLE"][0] else 5),
    )
    data = read_in_memory("x", x, ReadOptions(), y)
    if shape == CASES["ENCODED"][0]:
        data = replace(data, schema=replace(data.schema, encoder_name="any"))
    splits = split_for_task(config, data)
    experiment = build_experiment(config, splits)
    return lambda overrides: resolve.resolve_config(
        load_config("default", settings | overrides), splits, experiment.encoder, experiment.task
    )


def flatten_stages(resolved):
    stages = {f"pretrain-{n}": settings for n, settings in enumerate(resolved.pretrain)}
    stages |= {"finetune-supervised": resolved.finetune, "finetune-semi": resolved.self_training}
    return flatten_tree(
        asdict(resolved)
        | {"pretrain": None, "finetune": None, "self_training": None}
        | {name: s and s.model_dump() for name, s in stages.items()}
    )


def test_every_preset_has_a_case():
    assert {
        name for name, value in PRESETS.items() if name.isupper() and isinstance(value, dict)
    } == set(CASES)


@pytest.mark.parametrize("preset", CASES)
def test_overriding_one_setting_changes_only_that_setting(monkeypatch, preset):
    applied = []
    monkeypatch.setattr(
        resolve, "PresetValues", lambda p, data: applied.extend(p) or presets.PresetValues(p, data)
    )
    # Without labels, a setting of CD also selects CD in place of equilibrium training.
    shape, fixed = CASES[preset][:2]
    fixed = fixed | ({"pretrain.equilibrium": False} if "DENSITY" in preset else {})
    resolve_with = create_resolver(shape, fixed, *CASES[preset][2:])
    before = flatten_stages(resolve_with({}))
    assert any(selected is PRESETS[preset] for selected in applied)
    assert "auto" not in before.values()
    for section in OVERRIDES.keys() - CASES[preset][1].keys():
        for name, value in OVERRIDES[section].items():
            keys = [k for k in before if k.startswith(section) and k.partition(".")[2] == name]
            assert keys
            assert flatten_stages(
                resolve_with({f"{section}.{name}": value})
            ) == before | dict.fromkeys(keys, value)


@pytest.mark.parametrize("preset", ["LABELLED_TABLE", "TABLE_DENSITY"])
def test_overriding_layers_changes_no_training_setting(preset):
    resolve_with = create_resolver(*CASES[preset])
    before = resolve_with({})
    after = resolve_with({"layers": (layers := [9] * len(before.layers))})
    assert flatten_stages(after) == flatten_stages(before) | {"layers": layers, "shapes": layers}


@pytest.mark.parametrize(
    ("row_count", "expected"), [(40_000, (256, 26, 2e-3, 0.1)), (20_000, (128, 64, 3e-3, 0.2))]
)
def test_many_labels_shorten_training(row_count, expected):
    settings = create_resolver((row_count, 4, 4), {})({}).finetune
    assert (
        settings.batch_size,
        settings.max_epochs,
        settings.learning_rate,
        settings.dropout,
    ) == expected


@pytest.mark.parametrize(("recorded", "expected"), [({}, 10), ({"finetune": {}}, 6)])
def test_an_older_run_without_rbms_keeps_its_number_of_ramps(rng, recorded, expected):
    config = load_config("default", {"pretrain": None, "data.validation_share": 0})
    data = read_in_memory("x", rng.normal(size=(2600, 2)), ReadOptions(), np.arange(2600) % 2)
    experiment = build_experiment(config, split_for_task(config, data), recorded=recorded)
    assert experiment.encoder.feature_encoders[0].output_count == expected
