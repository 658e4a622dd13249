import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read_json

from dbnrun.data.builtin.glyphs import find_font


def generate(cli, *overrides):
    directory = Path(cli("generate-data", *overrides).stdout.strip())
    splits = {}
    for name in ("train", "validation", "test"):
        with np.load(directory / f"{name}.npz") as arrays:
            splits[name] = dict(arrays)
    return directory, splits


def test_the_articles_sets(cli):
    directory, splits = generate(cli)
    assert read_json(directory / "manifest.json")["images"] == {
        "train": 858,
        "validation": 312,
        "test": 312,
    }
    assert (directory / "preview.png").exists()
    x = splits["train"]["x"]
    assert (x.shape, x.dtype, set(np.unique(x))) == ((858, 29, 29), np.uint8, {0, 1})
    assert set(splits["test"]["font"]) - set(splits["train"]["font"]) == {"DejaVuSansCondensed"}
    assert (splits["test"]["x"] != splits["validation"]["x"]).any()

    clean, *noisy = x.reshape(11, 78, 29, 29)
    rates = [(copy != clean).mean() for copy in noisy]
    assert rates == pytest.approx([0.05] * 5 + [0.1] * 5, abs=4 * 0.3 / np.sqrt(clean.size))
    for glyph in clean:
        ink = np.argwhere(glyph)
        assert np.abs(ink.min(axis=0) - (28 - ink.max(axis=0))).max() <= 1


def test_the_directory_follows_the_settings_and_the_seed(cli):
    directory, splits = generate(cli)
    assert generate(cli, "paper/shallow")[0] == directory
    assert generate(cli, "seed=1", "data.generate.seed=0")[0] == directory
    assert generate(cli, "seed=1")[0] != directory
    _, inverted = generate(cli, "data.generate.polarity=inverted")
    assert (inverted["train"]["x"] == 1 - splits["train"]["x"]).all()
    centred, corner = (p["train"]["x"][:78] for p in (splits, generate(cli, TOP_LEFT)[1]))
    assert (corner.sum(axis=(1, 2)) == centred.sum(axis=(1, 2))).all()
    assert np.argwhere(corner)[:, 2].mean() < np.argwhere(centred)[:, 2].mean() - 2


TOP_LEFT = "data.generate.placement=top-left"


def test_a_font_file_is_known_by_its_content(cli):
    item = "data.generate.train.fonts=[own.ttf]"
    shutil.copy(find_font("LiberationSans-Regular"), "own.ttf")
    first, _ = generate(cli, item)
    shutil.copy(find_font("LiberationSerif-Regular"), "own.ttf")
    assert generate(cli, item)[0] != first


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.fonts=[arial.ttf]", "arial.ttf: no such font"),
        ("train.fonts=[broken.ttf]", "broken.ttf: not a readable"),
        ("alphabet=A中", "no glyph for '中'"),
        ("alphabet=A B", "' ' renders no pixels"),
        ("size=12", "does not fit in 12×12"),
        ("train.count=1000000000", "the limit is"),
    ],
)
def test_what_cannot_be_drawn_is_an_error(cli, override, message):
    Path("broken.ttf").write_text("not a font")
    assert message in cli.fails("generate-data", f"data.generate.{override}")
    assert not list(Path().glob("datasets/*"))


def test_other_files_are_never_replaced(cli):
    Path("mine").mkdir()
    Path("mine/train.npz").write_text("precious")
    assert "contains other files" in cli.fails("generate-data", "--out", "mine")
    assert Path("mine/train.npz").read_text() == "precious"
