"""Formats, and the ways in which people lay data out in files and directories."""

import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import encode_idx
from PIL import Image

from dbnrun.config.loading import load_config
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_dataset, read_in_memory, read_subsets
from dbnrun.errors import DataError
from dbnrun.experiment.data_loading import load_splits
from dbnrun.tasks import Regression
from dbnrun.tasks.selection import infer_task


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def save_image(*paths):
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), sum(path.encode()) % 256).save(path)


def read_labels_by_split(path):
    return {
        name: data.labels.tolist()
        for name, data in read_subsets([Path(path)], ReadOptions()).items()
    }


def test_arff_declares_its_kinds_and_ends_in_its_label():
    write(
        "t.arff",
        "% note\n@RELATION r\n@attribute 'a b' REAL\n@attribute code {1, 2}\n"
        "@attribute kind {'x, y', z}\n@data\n% more\n1.5, 1, 'x, y'\n?,2,z\n",
    )
    data = read_dataset(Path("t.arff"), ReadOptions())
    assert (data.schema.columns, data.schema.kinds) == (("a b", "code"), ("number", "category"))
    assert data.labels.tolist() == ["x, y", "z"] and np.isnan(data.x[1, 0])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.libsvm", b"1 1:2.5 2:1\n0 1:1 3:2\n", "load_svmlight_file"),
        ("t.mat", b"MATLAB", "loadmat"),
        ("t.bin", bytes(range(256)), "unknown file format"),
        ("t.xlsx", b"PK", "not a readable workbook"),
        ("t.parquet", b"PAR1", "not a readable Parquet"),
        ("t.zip", b"PK", "truncated or corrupt"),
    ],
)
def test_what_cannot_be_read_says_what_to_do(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name}: .*{message}"):
        read_dataset(Path(name), ReadOptions())


def test_a_directory_or_a_list_of_tables_is_one_table():
    write("parts/1.csv", "a,b,label\n1,2,k\n")
    write("parts/2.tsv", "label\tB\tA\nj\t4\t3\n")
    write("parts/README.txt", "Read me")
    data = read_dataset(Path("parts"), ReadOptions())
    assert data.x.tolist() == [[1, 2], [3, 4]] and data.get_location(1) == "parts/2.tsv, line 2"
    config = load_config("default", ["data.train=[parts/1.csv, parts/2.tsv]"])
    assert load_splits(config, Path()).train.data.x.tolist() == [[1, 2], [3, 4]]
    write("parts/3.csv", "a,c,label\n1,2,k\n")
    with pytest.raises(DataError, match=r"3\.csv: has different columns"):
        read_dataset(Path("parts"), ReadOptions())


def test_a_tree_of_splits_or_zipped():
    save_image(
        "set/d/training_set/cat/1.png", "set/d/training_set/dog/2.png", "set/d/Val/dog/3.png"
    )
    save_image(
        "set/d/seg_test/seg_test/cat/4.png", "set/d/seg_test/seg_test/dog/5.png", "set/d/pred/6.png"
    )
    shutil.make_archive("set", "zip", "set")
    expected = {"train": ["cat", "dog"], "test": ["cat", "dog"], "validation": ["dog"]}
    assert read_labels_by_split("set") == read_labels_by_split("set.zip") == expected
    assert read_dataset(Path("set.zip"), ReadOptions(), "validation").files == [
        "set.zip/d/Val/dog/3.png"
    ]


def test_classes_may_be_called_train_and_test_tube():
    save_image("set/car/1.png", "set/test_tube/2.png", "set/train/3.png")
    assert read_labels_by_split("set") == {"train": ["car", "test_tube", "train"]}


def test_keras_names_its_parts():
    np.savez("k.npz", x_train=np.eye(3), y_train=np.eye(3), x_test=np.eye(3)[:1], y_test=[2])
    assert read_labels_by_split("k.npz") == {"train": ["0", "1", "2"], "test": ["2"]}


@pytest.mark.parametrize("directory", ["", "images/"])
def test_a_table_that_lists_images(directory):
    save_image("set/images/1.png", "set/images/2.png")
    write("set/t.csv", f"file,breed\n{directory}2.png,pug\n{directory}1.png,chow\n")
    data = read_dataset(Path("set/t.csv"), ReadOptions())
    assert (data.labels.tolist(), data.schema.shape) == (["pug", "chow"], (4, 4))
    assert data.x[:, 0].tolist() == [sum(f"set/images/{n}.png".encode()) % 256 for n in (2, 1)]
    os.remove("set/images/1.png")
    with pytest.raises(DataError, match=r"t\.csv, line 3: there is no image"):
        read_dataset(Path("set/t.csv"), ReadOptions())


def test_qmnists_labels():
    Path("q-train-images-idx3-ubyte").write_bytes(encode_idx(np.zeros((2, 3, 3), np.uint8)))
    metadata = bytes([0, 0, 0x0C, 2]) + np.array([2, 2, 7, 300, 3, 301], ">i4").tobytes()
    Path("q-train-labels-idx2-int.gz").write_bytes(gzip.compress(metadata))
    assert read_labels_by_split("q-train-images-idx3-ubyte") == {"train": ["7", "3"]}


def test_a_pipe_is_never_opened():
    save_image("set/a/1.png")
    os.mkfifo("set/a/p.png")
    assert read_dataset(Path("set"), ReadOptions()).skipped == [
        "set/a/p.png: is not a regular file"
    ]
    with pytest.raises(DataError, match="neither a regular file"):
        read_dataset(Path("set/a/p.png"), ReadOptions())


def test_a_table_may_list_images_without_their_suffix():
    save_image("set/train/1.png", "set/train/2.png")
    write("set/labels.csv", "id,label\n1,pug\n2,chow\n")
    assert read_dataset(Path("set/labels.csv"), ReadOptions()).files == [
        "set/train/1.png",
        "set/train/2.png",
    ]


def test_parts_inside_classes_are_never_pooled():
    save_image(*(f"set/{name}/{split}/1.png" for name in "ab" for split in ("train", "test")))
    with pytest.raises(DataError, match="train/CLASS/"):
        read_labels_by_split("set")


def test_merged_cells_and_columns_of_lists_or_intervals():
    frame = pd.DataFrame({"label": ["a"] * 3 + ["b"] * 3, "city": list("xyzxyz"), "size": 0.5})
    frame.set_index(["label", "city"]).to_excel("t.xlsx")
    assert read_labels_by_split("t.xlsx") == {"train": frame.label.tolist()}
    frame = frame.assign(band=pd.cut([1, 2, 3] * 2, 2), tags=[[n] * (n + 1) for n in range(6)])
    assert read_in_memory("frame", frame, ReadOptions()).schema.columns[-2:] == ("size", "band")


def test_an_arrays_test_part_is_never_joined_to_its_training_part():
    Path("set").mkdir()
    x = np.arange(60.0).reshape(20, 3)
    np.savez("set/keras.npz", x_train=x, y_train=np.arange(20) % 2, x_test=-x, y_test=x[:, 0] > 9)
    for paths in ([Path("set")], [Path("set/keras.npz")] * 2):
        with pytest.raises(DataError, match=r"keras.npz: has its own splits \(train, test\)"):
            read_subsets(paths, ReadOptions())


def test_an_array_with_a_longer_name_does_not_replace_the_labels():
    x = np.eye(2)
    np.savez("a.npz", x_train=x, y_train=[0, 1], y_train_pred=[1, 1], x_train_scaled=2 * x)
    data = read_dataset(Path("a.npz"), ReadOptions())
    assert data.labels.tolist() == ["0", "1"] and data.x.max() == 1
    np.savez("b.npz", x_train=x, train_x=x)
    with pytest.raises(DataError, match="whether to read x_train or train_x"):
        read_dataset(Path("b.npz"), ReadOptions())


def test_a_zipped_table_of_images_keeps_its_numbers_as_numbers():
    save_image(*(f"set/{n}.png" for n in range(30)))
    write("set/ages.csv", "image,target\n" + "".join(f"{n}.png,{n}.5\n" for n in range(30)))
    for path in ("set", shutil.make_archive("set", "zip", "set")):
        assert (
            infer_task(None, read_dataset(Path(path), ReadOptions(needs_labels=True)), False)
            is Regression
        )


def test_many_files_with_long_names_can_be_listed(cli):
    names = [f"measurements_of_2024_{n:02}.csv" for n in range(12)]
    for n, name in enumerate(names):
        write(name, "a,b,label\n" + "".join(f"{n}.{k},{k}.5,{'xy'[k % 2]}\n" for k in range(9)))
    brief = ["pretrain=null", "finetune.max_epochs=1", "figures=false", "--out", "run"]
    cli("run", f"data.train=[{','.join(names)}]", *brief)
    cli("transform", "run", names[0], "--out", "features.npy")
    assert "comes before the data" in cli.fails("predict", *names[:2])
