import gzip
from pathlib import Path

import numpy as np
import pytest
from helpers import encode_idx
from PIL import Image

from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers import image_files
from dbnrun.data.readers.dispatch import read_dataset
from dbnrun.data.schema import Schema
from dbnrun.errors import DataError

PICTURE = np.repeat(np.array([[0, 255, 255], [0, 0, 255]], np.uint8), 4, axis=0).repeat(4, axis=1)


def load(path, **options):
    return read_dataset(Path(path), ReadOptions(**options))


def test_one_picture_saved_many_ways_reads_the_same(tmp_path):
    directory = tmp_path / "set/cat"
    directory.mkdir(parents=True)
    grey, exif = Image.fromarray(PICTURE), Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    grey.save(directory / "grey.png")
    for mode, name in [("RGB", "rgb.BMP"), ("1", "bits.png"), ("P", "p.gif"), ("CMYK", "c.tif")]:
        grey.convert(mode).save(directory / name)
    Image.fromarray(PICTURE.astype(np.uint16) * 257).save(directory / "deep.png")
    for name in ("turned.png", "turned.tif"):
        grey.rotate(90, expand=True).save(directory / name, exif=exif)
    for name, ink, alpha in [("dark.png", 0, 255 - PICTURE), ("light.png", 255, PICTURE)]:
        Image.fromarray(np.dstack([np.full_like(PICTURE, ink), alpha])).save(directory / name)
    data = load("set")
    assert (len(data), data.schema.shape) == (10, (8, 12))
    for name, row in zip(data.files, data.x, strict=True):
        assert (row == PICTURE.ravel()).all(), name


def test_a_directory_gives_labels_and_lists_what_it_skipped(tmp_path):
    for name in ["007/a.png", "007/more/b.png", "NA/c.png", "loose.png", ".hidden/d.png"]:
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PICTURE).save(tmp_path / "set" / name)
    Image.new("L", (50, 50), 9).save("set/NA/large.png")
    for name in [".DS_Store", "NA/._c.png", "NA/notes.txt", "NA/empty.png"]:
        Path("set", name).touch()
    Path("set/NA/cut.png").write_bytes(Path("set/NA/c.png").read_bytes()[:50])
    Path("set/NA/loop").symlink_to(tmp_path / "set")
    data = load("set")
    assert data.labels.tolist() == ["007", "007", "NA", "NA", ""]
    assert (data.x[3] == 9).all()
    assert [item.split(":")[0] for item in data.skipped] == ["set/NA/cut.png", "set/NA/empty.png"]
    with pytest.raises(DataError, match=r"empty\.png: empty, truncated"):
        load("set/NA/empty.png")


def test_images_follow_the_training_datas_size_and_range():
    Image.new("L", (400, 100), 255).save("white.png")
    assert load("white.png").schema.shape == (32, 128)
    assert load("white.png", reference_schema=Schema((3, 5), white_level=1.0)).x.tolist() == [
        [1.0] * 15
    ]


@pytest.mark.parametrize(("trained", "actual_maximum"), [(1, 255), (255, 1)])
def test_pixels_on_another_scale_are_refused(trained, actual_maximum):
    for name, top in [("train.npy", trained), ("new.npy", actual_maximum)]:
        np.save(name, top * np.eye(8)[None])
    with pytest.raises(
        DataError, match=f"up to {actual_maximum}, but the training .* up to {trained}"
    ):
        load("new.npy", reference_schema=load("train.npy").schema)


def test_an_oversized_image_is_refused(monkeypatch):
    monkeypatch.setattr(image_files, "MAX_PIXELS", 99)
    Image.new("L", (10, 10)).save("big.png")
    with pytest.raises(DataError, match=r"big\.png: has more pixels than the limit of 99"):
        load("big.png")


def test_idx_finds_its_labels_and_notices_truncation():
    content = encode_idx(np.stack([PICTURE] * 2))
    Path("my-images-idx3-ubyte").write_bytes(content)
    Path("my-labels-idx1-ubyte.gz").write_bytes(gzip.compress(encode_idx(np.uint8([7, 3]))))
    data = load("my-images-idx3-ubyte")
    assert (data.x == PICTURE.ravel()).all() and data.labels.tolist() == ["7", "3"]
    for corrupt, message in [
        (content[:-1], "truncated"),
        (content[:6], "truncated"),
        (content[:4] + b"\xff" * 12, "over the limit"),
    ]:
        Path("my-images-idx3-ubyte").write_bytes(corrupt)
        with pytest.raises(DataError, match=message):
            load("my-images-idx3-ubyte")


def test_npy_is_memory_mapped_and_npz_labels_become_text():
    np.save("x.npy", np.ones((4, 3, 2), np.float32))
    assert not load("x.npy").x.flags.writeable and load("x.npy").schema.shape == (3, 2)
    np.savez("set.npz", X=np.arange(3), y=[1.0, np.nan, 2.5])
    assert load("set.npz").labels.tolist() == ["1", "", "2.5"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": [[1]]}, "no array named x"),
        ({"x": [[1, 2], [3, np.inf]]}, "row 2, feature 2: inf"),
        ({"x": [[[1, 2], [3, np.nan]]]}, "row 1, feature 4: nan"),
        ({"x": [[1], [2]], "y": [[1, 0], [1, 1]]}, "row 2: one-hot labels need a single 1"),
        ({"x": [[1], [2]], "y": [1]}, "one label for each of the 2"),
        ({"x": np.array([{}], object)}, "not a valid NPZ"),
        ({"x": [["a"]]}, "real numbers"),
        ({"x": np.zeros((0, 3))}, "contains no data"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    np.savez("set.npz", **arrays)
    with pytest.raises(DataError, match=rf"set\.npz.*{message}"):
        load("set.npz")


@pytest.mark.parametrize("name", ["cut.npy", "cut.npz"])
@pytest.mark.parametrize("length", [0, 20, 200])
def test_truncated_arrays_are_named(name, length):
    np.save("cut.npy", np.ones((9, 9)))
    np.savez("cut.npz", x=np.ones((9, 9)))
    Path(name).write_bytes(Path(name).read_bytes()[:length])
    with pytest.raises(DataError, match=name):
        load(name)
