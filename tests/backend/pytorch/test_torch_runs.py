"""Every kind of run on the PyTorch back end."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import read_json, read_run_results

import dbnrun
from dbnrun.backend import use_backend
from dbnrun.backend.torch.device import TorchBackend
from dbnrun.estimator import DBNClassifier
from dbnrun.training.trainer import Trainer

SHORT = ["layers=[24,12]", "figures=false", "data.test_share=0.2", "finetune.folds=null"]
SHORT += [f"{stage}.max_epochs=8" for stage in ("pretrain", "finetune")]
IMAGES, TABLE = ["default", "data.train=images.npz"], ["default", "data.train=table.csv"]
SELF_TRAINING = ["data.labels=30", "finetune.unlabelled.check=false", "finetune.learning_rate=0.01"]
CONVOLUTIONAL = ["pretrain.max_layers=null", "finetune.augment={shift: 0.3}"]
RUNS = {
    "images": [*IMAGES, "finetune.learning_rate=0.02", "finetune.class_weights=balanced"],
    "bfloat16": [*IMAGES, "finetune.learning_rate=0.02", "precision=bfloat16"],
    "augmented": [
        *IMAGES,
        "finetune.learning_rate=0.02",
        "pretrain.augment.shift=0.3",
        "finetune.augment={elastic: 0.2, noise: 0.02}",
    ],
    "adversarial": [
        *IMAGES,
        "finetune.learning_rate=0.02",
        "finetune.adversarial=0.1",
        "finetune.virtual_adversarial=0.1",
    ],
    "gains": [
        *IMAGES,
        "finetune={optimiser: momentum, gains: {}, learning_rate: 0.1}",
        "pretrain.inputs=samples",
    ],
    "self-training": [*IMAGES, *SELF_TRAINING],
    "augmented self-training": [*IMAGES, *SELF_TRAINING, "finetune.augment.shift=0.3"],
    "convolution": [*IMAGES, "layers=[{conv: 6}, {conv: 8, pool: [1, 2]}, 12]", *CONVOLUTIONAL],
    "transcription": [
        *IMAGES,
        "task=transcribe",
        "layers=[{conv: 8}, 12]",
        *CONVOLUTIONAL,
        *SELF_TRAINING,
    ],
    "table": [*TABLE, "finetune.learning_rate=0.02"],
    "regression": [*TABLE, "data.label_column=size", "finetune.learning_rate=0.02"],
    "autoencoder": [*TABLE, "task=autoencode", "finetune.learning_rate=0.02"],
    "belief net": [*IMAGES, "task=generate", "finetune.learning_rate=0.02"],
    "table density": [*TABLE, "finetune=null", "layers=[22]"],
    "tempered density": [
        *IMAGES,
        "finetune=null",
        "layers=[10]",
        "pretrain={temperatures: 3, learning_rate: 0.03}",
    ],
}


@pytest.fixture(autouse=True)
def write_data(in_empty_directory, rng):
    patterns, y = rng.random((3, 8, 8)) < 0.4, np.arange(400) % 3
    np.savez("images.npz", x=255 * np.uint8(patterns[y] ^ (rng.random((400, 8, 8)) < 0.1)), y=y)
    size, colour = (
        y + 0.3 * rng.normal(size=400),
        np.array(["red", "green", "blue"])[(y + (rng.random(400) < 0.1)) % 3],
    )
    weight = np.where(rng.random(400) < 0.1, np.nan, np.exp(size) + rng.random(400))
    pd.DataFrame(
        {"size": size, "colour": colour, "weight": weight, "label": np.array(list("abc"))[y]}
    ).to_csv("table.csv", index=False)


def get_arguments(name):
    config, *overrides = RUNS[name]
    return [config, *SHORT, *overrides]


def run_interrupted(monkeypatch, arguments, directory):
    """Stop in the last stage, after a checkpoint."""
    run_epoch = Trainer.run_epoch

    def interrupt(trainer):
        is_last_stage = trainer.name == "finetune" or "finetune=null" in arguments
        if is_last_stage and len(trainer.history.records) == 3:
            raise KeyboardInterrupt
        return run_epoch(trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_epoch", interrupt)
        dbnrun.run(*arguments, "checkpoint_seconds=0", out=directory)


@pytest.mark.parametrize("name", RUNS)
def test_run_scores_like_numpy_and_resumes_exactly(cli, monkeypatch, device, name):
    on_torch = [*get_arguments(name), "backend=torch", f"device={device}"]
    dbnrun.run(*get_arguments(name), "precision=float32", out="numpy")
    dbnrun.run(*on_torch, out="torch")
    expected, actual = (read_json(f"{run}/metrics.json")["test"] for run in ("numpy", "torch"))
    metric = next(key for key in ("accuracy", "r2", "log_likelihood") if key in expected)
    assert actual[metric] == pytest.approx(expected[metric], abs=0.08, rel=0.05)
    assert read_json("torch/run.json")["warning"] is None

    run_interrupted(monkeypatch, on_torch, "resumed")
    assert "resumed after epoch 3" in cli("run", *on_torch, "--out", "resumed").stderr
    assert read_run_results("resumed") == read_run_results("torch")


@pytest.mark.parametrize("order", [1, -1])
def test_each_back_end_resumes_the_other(cli, monkeypatch, device, order):
    first, second = [[], ["backend=torch", f"device={device}"]][::order]
    run_interrupted(monkeypatch, [*get_arguments("images"), *first], "run")
    assert (
        "resumed after epoch 3"
        in cli("run", *get_arguments("images"), *second, "--out", "run").stderr
    )
    assert read_json("run/metrics.json")["test"]["accuracy"] > 0.95


@pytest.mark.parametrize("name", RUNS)
def test_step_runs_on_the_meta_device(monkeypatch, name):
    """A meta tensor has no values, so any copy to the host or value-dependent shape raises."""
    run_step, signatures = Trainer._run_step, set()

    def to_meta(value):
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(to_meta, value))
        if isinstance(value, dict):
            return {key: to_meta(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(to_meta, value))
        if torch.is_tensor(value):
            return value.to("meta")
        if type(value).__module__.startswith(("dbnrun.training", "dbnrun.models.tempering")):
            clone = object.__new__(type(value))
            vars(clone).update(to_meta(vars(value)))
            return clone
        return value

    def run_checked_step(trainer, rng, batch, *rates):
        signature = trainer.name, *(field for field in batch if isinstance(field, bool))
        if signature not in signatures:
            signatures.add(signature)
            with monkeypatch.context() as patch:
                patch.setattr(torch, "_fused_adam_", lambda *_, **__: None)
                run_step(to_meta(trainer), np.random.default_rng(0), to_meta(batch), *rates)
        run_step(trainer, rng, batch, *rates)

    monkeypatch.setattr(Trainer, "_run_step", run_checked_step)
    dbnrun.run(*get_arguments(name), "backend=torch", out="run")
    assert {signature[0] for signature in signatures} == set(read_json("run/run.json")["stages"])


def test_data_that_does_not_fit_is_streamed(monkeypatch, device):
    arguments = [*get_arguments("augmented"), "backend=torch", f"device={device}"]
    monkeypatch.setattr(TorchBackend, "can_cache", lambda *_: False)
    assert read_json(dbnrun.run(*arguments, out="run") / "metrics.json")["test"]["accuracy"] > 0.95


def test_sampling_and_ais_agree_with_numpy(cli, device):
    model = dbnrun.load(dbnrun.run(*get_arguments("tempered density"), out="run"))
    arguments = ["likelihood", "run", "images.npz", "--json"]
    expected_means, exact = (
        model.sample(1000, steps=50).mean(axis=0),
        json.loads(cli(*arguments).stdout),
    )
    with use_backend(TorchBackend(device, "float32")):
        assert np.abs(model.sample(1000, steps=50).mean(axis=0) - expected_means).max() < 25
    annealed = json.loads(
        cli(*arguments, "--method=ais", "--steps=300", f"--device={device}").stdout
    )
    assert annealed["log_z"] == pytest.approx(exact["log_z"], abs=0.2)


def test_estimator_trains_on_torch_and_prediction_does_not_import_it(device):
    with np.load("images.npz") as arrays:
        x, y = arrays["x"].reshape(400, -1), arrays["y"]
    assert (
        DBNClassifier(
            [16], overrides={"backend": "torch", "device": device, "finetune.max_epochs": 20}
        )
        .fit(x, y)
        .score(x, y)
        > 0.95
    )
    dbnrun.run(*get_arguments("images"), "backend=torch", f"device={device}", out="run")
    script = (
        "import dbnrun, sys; dbnrun.load('run').predict('images.npz'); "
        f"dbnrun.run(*{get_arguments('images')}); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_unusable_device_gives_one_line_and_no_directory(cli):
    device = "cuda" if torch.backends.mps.is_available() else "mps"
    assert f"device={device}: cannot be used" in cli.fails(
        "run", *IMAGES, f"device={device}", "--out", "run"
    )
    assert not Path("run").exists()
