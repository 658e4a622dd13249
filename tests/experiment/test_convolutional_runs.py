"""Convolutional runs and transcription, through each interface."""

import csv
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import read_json, read_run_results
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import dbnrun
from dbnrun.estimator import DBNClassifier, RBMTransformer
from dbnrun.training.trainer import Trainer

SHORT = ["figures=false", "finetune.folds=null", "pretrain.max_epochs=2", "finetune.max_epochs=12"]
SHAPES = ["default", "data.train=shapes.npz", "data.test_share=0.2", *SHORT]
TEXT = ["default", "task=transcribe", *SHORT, "finetune.max_epochs=25", "finetune.average=null"]
TEXT += ["layers=[{conv: 8}, 32]", "finetune.augment=null", "finetune.learning_rate=0.02"]
GLYPHS = {"0": np.pad(np.zeros((3, 3)), 1, constant_values=1), "b": np.eye(5), "B": np.tri(5)}


@pytest.fixture
def shapes(rng):
    """Images of one glyph anywhere, which a dense network cannot learn from so few."""
    x, y = np.zeros((200, 16, 17), np.uint8), rng.choice(list(GLYPHS), 200)
    for image, label, (top, left) in zip(x, y, rng.integers(2, 10, (200, 2)), strict=True):
        image[top : top + 5, left : left + 5] = 255 * GLYPHS[label]
    np.savez("shapes.npz", x=x, y=y)
    return x, y


def write_strings(directory, count, rng, name="{label}.png"):
    """Write images of one to five glyphs, and return the label of each path."""
    labels = {}
    for number in range(count):
        label = "".join(rng.choice(list(GLYPHS), rng.integers(1, 6)))
        image, left = rng.uniform(0, 30, (8, 44)), rng.integers(45 - 8 * len(label))
        for index, character in enumerate(label):
            image[1:6, left + 8 * index + 1 :][:, :5] = 255 * GLYPHS[character]
        path = Path(directory, str(number), name.format(label=label, number=number))
        path.parent.mkdir(parents=True)  # names may differ only by case
        Image.fromarray(image.astype(np.uint8)).save(path)
        labels[str(path)] = label
    return labels


def run_onnx(cli, run, x):
    cli("export", run, "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    return session.run(["probabilities", "label"], {"input": x.astype(np.float32)})


def test_default_is_convolutional_and_every_command_works_on_it(cli, shapes):
    assert "filters of 5×5" in cli("run", *SHAPES, "figures=true", "--out", "run").stderr
    assert read_json("run/metrics.json")["test"]["accuracy"] > 0.9
    model, x = dbnrun.load("run"), shapes[0][:9]
    probabilities, labels = run_onnx(cli, "run", x.reshape(9, -1))
    assert_allclose(probabilities, model.predict_proba(x), atol=1e-4)
    assert_array_equal(labels, model.predict(x))
    assert_allclose(model.predict_proba(x[:1]), probabilities[:1], atol=1e-4)
    assert [model.transform(x, layer=n).shape[1] for n in (1, 3)] == [8 * 9 * 16, 128]
    assert model.reconstruct(x).shape == model.sample(9, steps=4).shape == x.shape
    noise = np.random.default_rng(0).integers(256, size=x.shape)
    assert model.score(noise).min() > model.score(x).max()
    assert "reverse AIS" in cli("likelihood", "run", "shapes.npz", "--steps=5").stdout


def test_explicit_dense_layers_and_runs_without_fine_tuning_stay_dense(shapes):
    dbnrun.run(*SHAPES, "layers=[9]", out="dense")
    assert read_json("dense/run.json")["stages"]["finetune"]["settings"]["finetune.augment"] is None
    features = RBMTransformer(overrides={"data.image_shape": [16, 17], "pretrain.max_epochs": 1})
    assert features.fit_transform(shapes[0].reshape(200, -1)).shape == (200, 500)


def test_pretraining_alone_leads_to_the_same_network(cli, shapes):
    cli("pretrain", "default", "data.unlabelled=shapes.npz", *SHORT, "--out", "stack")
    assert len(cli("suggest", "stack", "shapes.npz", "--count=5").stdout.splitlines()) == 6
    summary = cli("finetune", *SHAPES, "--from", "stack", "--out", "run").stderr
    assert "layers: 16 filters of 5×5, 32 filters of 3×3, 128" in summary
    assert read_json("run/metrics.json")["test"]["accuracy"] > 0.9


def test_a_stack_of_convolutional_rbms_resumes_exactly(cli, monkeypatch, shapes):
    arguments = [*SHAPES, "layers=[{conv: 4}, {conv: 5, pool: [1, 3]}, 6]", "data.labels=60"]
    arguments += ["pretrain.max_layers=3", "finetune.unlabelled.check=false"]
    run_epoch = Trainer.run_epoch

    def interrupt(trainer):
        if len(trainer.history.records) == 3:
            raise KeyboardInterrupt
        return run_epoch(trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_epoch", interrupt)
        dbnrun.run(*arguments, "checkpoint_seconds=0", out="resumed")
    assert "resumed after epoch 3" in cli("run", *arguments, "--out", "resumed").stderr
    assert read_run_results("resumed") == read_run_results(dbnrun.run(*arguments, out="whole"))


def test_the_estimator_takes_convolutions_and_survives_pickling(shapes):
    x, y = shapes[0].reshape(200, -1), shapes[1]
    overrides = {"data.image_shape": [16, 17], "finetune.max_epochs": 20, "finetune.folds": None}
    fitted = DBNClassifier([{"conv": 8, "kernel": 5, "pool": 8}], overrides=overrides).fit(x, y)
    assert fitted.score(x, y) > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(x), fitted.predict_proba(x))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["layers=[{conv: 4, kernel: 2}]"], "layers: kernel: must be odd"),
        (["layers=[{conv: 4, stride: 2}]"], "layers: stride"),
        (["layers=[8, {conv: 4}]"], "must come before the dense layers"),
        (["layers=[{conv: 4}, 8]", "task=autoencode"], "task=autoencode needs dense layers"),
        (["layers=[{conv: 4}]", "task=transcribe"], "needs a number of units"),
        (["data.label_pattern=cat"], "needs a group"),
        (["data.label_pattern=(cat"], "not a regular expression"),
    ],
)
def test_unusable_settings_are_refused(cli, shapes, overrides, message):
    assert message in cli.fails("run", *SHAPES, *overrides)


def test_classes_come_from_file_names(cli, shapes):
    Path("all").mkdir()
    for number, (image, label) in enumerate(zip(*shapes, strict=True)):
        Image.fromarray(image).save(f"all/{'cat' if label == '0' else 'dog'}.{number}.png")
    Path("all/cat.0.png" if shapes[1][0] == "0" else "all/dog.0.png").rename("all/7.png")
    arguments = ["default", "data.train=all", *SHORT]
    assert "no file name matches" in cli.fails("run", *arguments, "data.label_pattern=(x)")
    summary = cli("run", *arguments, r"data.label_pattern=^([a-z]+)\.", "--out", "run").stderr
    assert "2 classes: cat, dog" in summary and "1 file name(s) do not match" in summary
    assert dbnrun.load("run").evaluate("all")["total"] == 199


def test_strings_of_mixed_length_are_read_through_every_interface(cli, rng):
    write_strings("train", 200, rng)
    labels = write_strings("new", 30, rng)
    cli("run", *TEXT, "data.train=train", "figures=true", "--out", "run")
    rows = list(csv.DictReader(cli("predict", "run", "new").stdout.splitlines()))
    assert list(rows[0]) == ["input", "label", "probability"]
    correct = sum(labels[row["input"]] == row["label"] for row in rows)
    model = dbnrun.load("run")
    assert correct >= 28 and model.evaluate("new")["correct"] == correct
    assert_array_equal(run_onnx(cli, "run", model.read_data("new").x)[1], model.predict("new"))
    assert len(set(model.suggest("new", 4))) == 4
    write_strings("pool", 30, rng, "{number}.png")  # names that are not labels
    suggested = cli("suggest", "run", "train", "pool", "--count", "20").stdout.split()[1:]
    assert len(suggested) == 20 and all(name.startswith("pool") for name in suggested)

    Path("train/0").joinpath("00" * 6 + ".png").write_bytes(Path(rows[0]["input"]).read_bytes())
    message = cli.fails("run", *TEXT, "data.train=train")
    assert "000000000000.png: the label" in message and "needs 23 frames" in message


def test_transcription_takes_a_table_and_learns_from_unlabelled_images(cli, rng):
    labels = write_strings("images", 60, rng, "{number}.png")
    Path("labels.csv").write_text("file,text\n" + "".join(f"{p},{x}\n" for p, x in labels.items()))
    write_strings("pool", 200, rng, "{number}.png")
    write_strings("test", 30, rng)
    assert "task=transcribe" in cli.fails("run", "default", "data.train=labels.csv")
    summary = cli("run", *TEXT, "data.train=labels.csv", "data.unlabelled=pool", "--out", "run")
    assert "learns from the 200 unlabelled rows" in summary.stderr
    assert dbnrun.load("run").evaluate("labels.csv")["accuracy"] > 0.9


def test_numbered_file_names_need_a_label_pattern(cli, rng):
    write_strings("train", 30, rng, "{label}_{number}.png")
    assert "data.label_pattern=^([^_.]+)" in cli.fails("run", *TEXT, "data.train=train")
    summary = cli("run", *TEXT, "data.train=train", "data.label_pattern=^([^_.]+)", "--dry-run")
    assert "3 different characters" in summary.stdout + summary.stderr


def test_generated_captchas_have_the_requested_lengths(cli):
    counts = [f"data.generate.{split}.count=40" for split in ("train", "validation")]
    cli(
        "generate-data",
        "letters/whole-captcha",
        *counts,
        "data.generate.test.count=9",
        "--out",
        "d",
    )
    with np.load("d/train.npz") as arrays:
        assert set(map(len, arrays["y"])) == {4, 5} and arrays["x"].shape == (40, 29, 85)
