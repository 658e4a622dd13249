"""MNIST (LeCun, Cortes and Burges), from `MNIST_DIR` or a verified download."""

import gzip
import hashlib
import os
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from dbnrun.backend.random import make_rng
from dbnrun.config.data import MnistSettings
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.array_files import read_idx
from dbnrun.errors import DataError
from dbnrun.io import files

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"
CHECKSUMS = {  # MD5 after gunzip
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
_MAX_DOWNLOAD = 2**26


def fetch_files(cache: Path) -> dict[str, Path]:
    """Return the four verified files, downloading them to `cache` unless `MNIST_DIR` is set."""
    user_directory = os.environ.get("MNIST_DIR")
    directory, paths = Path(user_directory or cache), {}
    for name in CHECKSUMS:
        path = directory / name if (directory / name).is_file() else directory / f"{name}.gz"
        if path.is_file():
            _verify_checksum(path.read_bytes(), name, str(path))
        elif user_directory:
            raise DataError(f"{path}: no such file, though MNIST_DIR names its directory")
        else:
            files.write_bytes(path, _download_file(name))
        paths[name] = path
    return paths


def _download_file(name: str) -> bytes:
    url = f"{os.environ.get('MNIST_URL', MIRROR).rstrip('/')}/{name}.gz"
    try:
        with urlopen(url, timeout=60) as response:
            content: bytes = response.read(_MAX_DOWNLOAD)
    except (OSError, HTTPException, ValueError) as error:
        raise DataError(
            f"{url}: download failed ({error}); set MNIST_DIR to a directory with the four files"
        ) from error
    _verify_checksum(content, name, url)
    return content


def _verify_checksum(content: bytes, name: str, source: str) -> None:
    try:
        decompressed = gzip.decompress(content) if source.endswith(".gz") else content
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{source}: truncated or corrupt ({error})") from error
    if hashlib.md5(decompressed, usedforsecurity=False).hexdigest() != CHECKSUMS[name]:
        raise DataError(f"{source}: its checksum is not that of MNIST's {name}")


def write_mnist(settings: MnistSettings, cache: Path, directory: Path) -> dict[str, int]:
    """Write the splits as NPZ files to `directory`, and return each one's number of images."""
    paths, splits = fetch_files(cache), {}
    for name, prefix in (("train", "train"), ("test", "t10k")):
        data = read_idx(paths[f"{prefix}-images-idx3-ubyte"], ReadOptions())
        assert data.labels is not None
        x, white = data.x, 255 if settings.pixels == "grey" else 1
        if settings.pixels == "threshold":
            x = (x > 127).astype(np.uint8)
        elif settings.pixels == "stochastic":  # one fixed draw, so that all runs share their data
            draws = make_rng(0, "mnist", name).integers(255, size=x.shape, dtype=np.uint8)
            x = (draws < x).astype(np.uint8)
        if settings.polarity == "inverted":
            x = white - x
        splits[name] = x.reshape(-1, *data.schema.shape), data.labels
    if validation_count := settings.validation:
        x, y = splits["train"]
        splits |= {
            "train": (x[:-validation_count], y[:-validation_count]),
            "validation": (x[-validation_count:], y[-validation_count:]),
        }
    for name, (x, y) in splits.items():
        files.write_arrays(directory / f"{name}.npz", {"x": x, "y": y})
    return {name: len(x) for name, (x, _) in splits.items()}
