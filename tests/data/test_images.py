"""Colour, depth and polarity, from the files through training to prediction."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import read_json
from numpy.testing import assert_allclose
from PIL import Image, PngImagePlugin

import dbnrun
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.preprocessing.augmentation import warp_images
from dbnrun.data.readers.dispatch import read_dataset

RUN = ["run", "default", "data.train=set", "layers=[20]", "data.test_share=0.3", "--out"]


def save_set(make, suffix="png", directory="set"):
    for number in range(60):
        Path(directory, "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(make(number % 2)).save(f"{directory}/{'ab'[number % 2]}/{number}.{suffix}")


def draw_bar(rng, upright):
    """A bright bar on a faintly noisy ground, from 0 to 1."""
    x = rng.random((10, 10)) * 0.05
    x[rng.integers(4, 6), 2:8] = 1
    return x.T if upright else x


def is_coloured(path):
    with Image.open(path) as image:
        return np.ptp(np.asarray(image.convert("RGB")), axis=2).max() > 30


def test_colour_is_kept_through_training_figures_samples_and_onnx(cli, rng):
    inks = np.array([[200, 0, 0], [0, 102, 0]])  # of one brightness
    save_set(lambda y: (draw_bar(rng, 0)[..., None] * inks[y]).astype(np.uint8))
    assert "colour images" in cli(*RUN, "run", "finetune.augment.shift=1").stderr
    cli(*RUN, "grey", "data.grey=true", "figures=false")
    scores = [read_json(f"{run}/metrics.json")["test"]["accuracy"] for run in ("run", "grey")]
    assert scores[0] == 1 and scores[1] < 0.8
    cli("sample", "run", "--out", "samples.png", "--steps", 20)
    assert all(map(is_coloured, ["samples.png", *Path("run/figures").glob("[fr]*.png")]))
    cli("export", "run", "--out", "m.onnx")
    with Image.open("set/b/1.png") as image:
        pixels = np.asarray(image, np.float32)
    p, _ = onnxruntime.InferenceSession("m.onnx").run(None, {"input": pixels.reshape(1, -1)})
    assert_allclose(p, dbnrun.load("run").predict_proba("set/b/1.png"), atol=1e-5)


def test_a_warp_moves_every_channel_alike(rng):
    x = rng.random((3, 6, 5, 3))
    colour = warp_images(x.reshape(3, -1), (6, 5, 3), np.random.default_rng(1), rotation=30)
    for channel in range(3):
        single = warp_images(
            x[..., channel].reshape(3, -1), (6, 5), np.random.default_rng(1), rotation=30
        )
        assert_allclose(colour[:, channel::3], single)


@pytest.mark.parametrize(("dtype", "top"), [(np.uint16, 120), (np.int32, 10**7), (np.float32, 4e3)])
def test_deep_images_keep_their_levels(cli, rng, dtype, top):
    save_set(lambda y: ((1 + draw_bar(rng, y)) * top).astype(dtype), "tif")
    cli(*RUN, "run", "figures=false")
    assert read_json("run/metrics.json")["test"]["accuracy"] == 1
    with Image.open("set/b/1.tif") as image:
        assert_allclose(
            dbnrun.load("run").read_data("set/b/1.tif").x[0], np.ravel(image), rtol=1e-6
        )


def test_a_negative_file_is_inverted_and_an_array_is_not(cli, rng):
    save_set(lambda y: (255 * draw_bar(rng, y)).astype(np.uint8))
    save_set(lambda y: (235 - 200 * draw_bar(rng, y)).astype(np.uint8), directory="scans")
    cli(*RUN, "run", "figures=false")
    result = cli("evaluate", "run", "scans", "--json")
    assert json.loads(result.stdout)["accuracy"] == 1 and "inverted 60 negative" in result.stderr
    assert "negative" not in cli("predict", "run", "set").stderr
    assert dbnrun.load("run").read_data(np.full((1, 10, 10), 255)).x.min() == 255


def test_the_number_of_features_never_makes_an_image(cli, rng):
    Image.new("L", (32, 32)).save("p.png")
    for shape in ((64,), (16, 16, 4)):
        np.savez("set.npz", x=rng.random((30, *shape)), y=np.arange(30) % 2)
        directory = dbnrun.run("default", "data.train=set.npz", "layers=[4]", "figures=false")
        assert "contains images, but the training data has rows" in cli.fails(
            "predict", directory, "p.png"
        )
        assert (
            len(dbnrun.load(directory).predict(np.full((1, *shape), 150 if len(shape) == 1 else 1)))
            == 1
        )


def test_white_is_zero_and_orientation_in_a_raw_profile():
    values = np.arange(6, dtype=np.uint16).reshape(2, 3) * 1000
    Image.fromarray(values).save("plain.tif")
    content = Path("plain.tif").read_bytes()
    tag = bytes([6, 1, 3, 0, 1, 0, 0, 0])  # PhotometricInterpretation, one short
    Path("w.tif").write_bytes(content.replace(tag + b"\1", tag + b"\0"))
    assert read_dataset(Path("w.tif"), ReadOptions()).x.tolist() == [
        (65535 - values).ravel().tolist()
    ]

    exif, info = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 3  # upside down
    info.add_text(
        "Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n"
    )
    Image.fromarray(np.uint8([[1, 2], [3, 4]])).save("turned.png", pnginfo=info)
    assert read_dataset(Path("turned.png"), ReadOptions()).x.tolist() == [[4, 3, 2, 1]]
