"""Rows of features, reconstructions or samples as a file, written a chunk at a time."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from dbnrun.arrays import Array, iter_chunks
from dbnrun.data.dataset import Dataset
from dbnrun.data.preprocessing.decoding import to_user_array
from dbnrun.data.readers.alignments import FASTA_SUFFIXES
from dbnrun.errors import DataError
from dbnrun.inference.model import Model
from dbnrun.io import files
from dbnrun.io.image_grid import save_rows_as_images
from dbnrun.io.tables import write_csv
from dbnrun.io.text import format_cell

MAX_IMAGES = 10_000


@dataclass(frozen=True)
class RowFile:
    chunks: Iterable[Array]
    count: int
    header: Sequence[str]
    texts: Mapping[str, Array] = field(default_factory=dict)  # the rows' `input` and `y`

    def write(self, path: Path) -> None:
        writers = {".npy": self._write_npy, ".npz": self._write_npz, ".csv": self._write_csv}
        with files.open_atomic(path) as file:
            writers[path.suffix.lower()](file)

    def _write_npy(self, file: IO[bytes]) -> None:
        for number, chunk in enumerate(self.chunks):
            if not number:
                shape = (self.count, *chunk.shape[1:])
                header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(chunk.tobytes())

    def _write_npz(self, file: IO[bytes]) -> None:
        """With the arrays `input` and `y`, the file is itself a data set."""
        with ZipFile(file, "w") as archive:
            with archive.open("x.npy", "w", force_zip64=True) as member:
                self._write_npy(member)
            for name, array in self.texts.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)

    def _write_csv(self, file: IO[bytes]) -> None:
        names = iter(self.texts["input"].tolist()) if "input" in self.texts else None
        header = [["input"] * bool(names) + list(self.header)]
        for rows in chain([header], map(_format_cells, self.chunks)):
            text = io.StringIO()
            write_csv(
                text, ([next(names), *r] for r in rows) if names and rows is not header else rows
            )
            file.write(text.getvalue().encode(errors="backslashreplace"))


def _format_cells(chunk: Array) -> list[list[Any]]:
    """Format numbers with the precision of their dtype, and integers without a point."""
    rows = chunk.reshape(len(chunk), -1).tolist()
    if chunk.dtype == np.float32:
        return [[f"{cell:.9g}" for cell in row] for row in rows]
    return [list(map(format_cell, row)) for row in rows]


def write_features(
    path: Path, model: Model, datasets: Sequence[Dataset], layer: int | None
) -> None:
    features = model.iter_features((raw for data in datasets for raw in iter_chunks(data.x)), layer)
    texts = {"input": np.array([name for data in datasets for name in data.get_names()])}
    labels = [data.labels for data in datasets if data.labels is not None]
    if len(labels) == len(datasets):
        texts["y"] = np.concatenate(labels)
    unit_count = model.count_features(layer)
    header = [f"feature_{number}" for number in range(1, unit_count + 1)]
    RowFile(features, len(texts["input"]), header, texts).write(path)


def _write_fasta(path: Path, model: Model, raw: Iterable[Array], names: Iterable[str]) -> None:
    if not model.encoder.schema.alphabet:
        raise DataError(f"{path}: only a model of aligned sequences can write FASTA")
    rows = (row for chunk in raw for row in to_user_array(model.encoder, chunk).tolist())
    with files.open_atomic(path) as file:
        for name, row in zip(names, rows, strict=True):
            file.write(f">{name}\n{''.join(row)}\n".encode())


def write_examples(
    path: Path, model: Model, raw: Iterable[Array], count: int, names: Sequence[str] = ()
) -> None:
    """Write `count` raw rows to `path` as an image grid, an array, a table or FASTA, by suffix."""
    encoder, schema, suffix = model.encoder, model.encoder.schema, path.suffix.lower()
    if suffix in FASTA_SUFFIXES:
        _write_fasta(path, model, raw, names or (f"sample_{n}" for n in range(1, count + 1)))
        return
    if suffix == ".png" and schema.alphabet:
        raise DataError(f"{path}: sequences are not images; write a .fasta")
    if suffix == ".npy" and schema.kinds:
        raise DataError(f"{path}: cannot store this table's categories or dates; write a .csv")
    if suffix != ".png":
        RowFile((to_user_array(encoder, chunk) for chunk in raw), count, model.columns).write(path)
    elif count > MAX_IMAGES:
        raise DataError(
            f"{path}: an image grid is limited to {MAX_IMAGES:,} examples; write a .npy"
        )
    else:
        rows = np.concatenate(
            [chunk if schema.is_image else encoder.transform(chunk) for chunk in raw]
        )
        save_rows_as_images(path, rows, schema.display_shape, round(count**0.5))
