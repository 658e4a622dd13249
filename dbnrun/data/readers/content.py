"""The bytes of a text table. An uncompressed file is not loaded into memory."""

import gzip
import os
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from dbnrun.backend.numpy import threads
from dbnrun.data.dataset import MAX_BYTES, check_size

_BLOCK_SIZE, _EDGE_SIZE = 2**20, 4096  # bytes


class FileContent:
    """The bytes of `source`, with the properties that one scan of them finds."""

    def __init__(self, source: Path | pa.Buffer) -> None:
        self._source = source
        with self.open() as file:
            size = file.size()
            self.head, self.tail = (
                file.read_at(_EDGE_SIZE, offset) for offset in (0, max(0, size - _EDGE_SIZE))
            )
            scans = list(
                threads.parallel_map(
                    partial(_scan_block, file), range(0, max(size, 1), _BLOCK_SIZE)
                )
            )
        newline_count, *flags = np.sum(scans, axis=0).tolist()
        self._has_non_ascii, self.has_quotes, self.has_spaced_quotes, self._has_nul = map(
            bool, flags
        )
        blank_end = self.tail[len(self.tail.rstrip()) :]
        self.line_count: int = newline_count + 1 - blank_end.count(b"\n")

    def open(self) -> pa.NativeFile:
        source = self._source
        return open_arrow_file(source) if isinstance(source, Path) else pa.BufferReader(source)

    def read_encoding_sample(self) -> bytes:
        """Return enough bytes to detect the encoding."""
        with self.open() as file:
            return bytes(file.read() if self._has_non_ascii or self._has_nul else self.head)


def _scan_block(file: pa.NativeFile, start: int) -> tuple[int, bool, bool, bool, bool]:
    """Return a block's newline count, and whether it has non-ASCII, quotes, spaced quotes, NULs."""
    block = file.read_at(_BLOCK_SIZE + 1, start)
    newline_count = np.count_nonzero(np.frombuffer(block, np.uint8)[:_BLOCK_SIZE] == ord("\n"))
    has_quotes = b'"' in block
    is_spaced = has_quotes and (b' "' in block or b'" ' in block)
    return int(newline_count), not block.isascii(), has_quotes, is_spaced, b"\0" in block


def open_content(path: Path) -> FileContent:
    check_size(str(path), path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return FileContent(path)
    with gzip.open(path) as file:
        decompressed = b"".join(islice(iter(lambda: file.read(2**28), b""), MAX_BYTES // 2**28 + 1))
    check_size(str(path), len(decompressed))
    return FileContent(pa.py_buffer(decompressed))


def open_arrow_file(path: Path) -> pa.NativeFile:
    """Given the path itself, PyArrow would fail on a name that is not UTF-8."""
    return pa.OSFile(os.fsencode(path))
