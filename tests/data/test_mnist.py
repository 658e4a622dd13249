import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from helpers import encode_idx

from dbnrun.config.data import MnistSettings
from dbnrun.data.builtin import mnist
from dbnrun.errors import DataError


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server with four small files in MNIST's form, and their checksums."""
    directory = tmp_path / "mirror"
    directory.mkdir()
    images = np.tile(np.array([0, 51, 128, 255], np.uint8), (1000, 2, 1))
    for name in mnist.CHECKSUMS:
        content = encode_idx(images if "images" in name else np.arange(1000).astype(np.uint8) % 10)
        (directory / f"{name}.gz").write_bytes(gzip.compress(content))
        monkeypatch.setitem(mnist.CHECKSUMS, name, hashlib.md5(content).hexdigest())
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("MNIST_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("MNIST_DIR", raising=False)
        yield directory
        server.shutdown()


def test_a_download_is_verified_and_then_cached(mirror):
    actual = mnist.fetch_files(Path("cache"))
    for path in actual.values():
        assert path.read_bytes() == (mirror / path.name).read_bytes()
        (mirror / path.name).unlink()
    assert mnist.fetch_files(Path("cache")) == actual


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"other", mtime=0), "checksum"),
        (b"<html>", "corrupt"),
        (None, "set MNIST_DIR"),
    ],
)
def test_a_bad_download_is_not_kept(mirror, content, message):
    path = mirror / "train-images-idx3-ubyte.gz"
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(DataError, match=message):
        mnist.fetch_files(Path("cache"))
    assert not list(Path().glob("cache/*"))


@pytest.mark.parametrize(
    ("settings", "means"),
    [
        ({}, [0, 51, 128, 255]),
        ({"pixels": "threshold", "polarity": "inverted"}, [1, 1, 0, 0]),
        ({"pixels": "stochastic"}, [0, 0.2, 0.5, 1]),
    ],
)
def test_mnist_dir_replaces_the_download(mirror, monkeypatch, settings, means):
    monkeypatch.setenv("MNIST_DIR", str(mirror))
    counts = mnist.write_mnist(
        MnistSettings(validation=200, **settings), Path("cache"), Path("set")
    )
    assert counts == {"train": 800, "validation": 200, "test": 1000}
    assert not Path("cache").exists()
    with np.load("set/train.npz") as arrays:
        assert arrays["x"].mean(axis=(0, 1)) == pytest.approx(means, abs=4 * 0.5 / 40)
