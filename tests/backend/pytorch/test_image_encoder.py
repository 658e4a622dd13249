"""`data.encoder`, on a tiny vision transformer with random weights."""

import json
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import torch
import transformers
from helpers import read_json
from numpy.testing import assert_allclose
from PIL import Image

import dbnrun
from dbnrun.data.readers import image_encoder

RUN = ["run", "default", "data.train=photos", "data.encoder=vit", "finetune.folds=null"]
RUN += ["figures=false", "finetune.max_epochs=20", "--out", "run"]


@pytest.fixture(autouse=True)
def write_model_and_photographs(in_empty_directory, tmp_path, monkeypatch, rng):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HOME", tmp_path / "cache")
    image_encoder._load_encoder.cache_clear()
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    transformers.ViTModel(config).save_pretrained("vit")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("vit")
    for number in range(40):
        pixels = rng.integers(100, size=(20 + number, 30, 3)) + 150 * np.eye(3)[number % 2]
        (directory := Path("photos", ["red", "green"][number % 2])).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{number}.png")


def test_features_are_computed_once_for_files_and_arrays(cli, monkeypatch):
    assert "16 features from" in cli(*RUN).stderr
    assert read_json("run/metrics.json")["train"]["accuracy"] == 1
    monkeypatch.setattr(image_encoder.ImageEncoder, "_run_model", None)
    model, pixels = dbnrun.load("run"), np.asarray(Image.open("photos/red/0.png"))[None]
    assert model.evaluate("photos")["accuracy"] == 1
    assert_allclose(model.predict_proba(pixels), model.predict_proba("photos/red/0.png"))
    for command in (
        "sample run --out x.npy",
        "reconstruct run photos --out x.npy",
        "export run --out x.onnx",
    ):
        assert "cannot work through" in cli.fails(*command.split())


def test_a_changed_encoder_is_refused(cli):
    cli(*RUN)
    Path("vit/config.json").write_text(Path("vit/config.json").read_text() + " ")
    image_encoder._load_encoder.cache_clear()
    assert "has changed" in cli.fails("predict", "run", "photos")


def test_an_encoders_code_is_never_run(cli):
    Path("vit/custom.py").write_text("open('executed', 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    Path("vit/config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    assert "is not a usable image model" in cli.fails(*RUN)
    assert not Path("executed").exists()
