"""Reading a zip archive as the directory that it holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from dbnrun.data.dataset import Dataset, Reader, ReadOptions, RowLocations, check_size
from dbnrun.errors import DataError

MAX_MEMBERS = 2_000_000
_UTF_8_FLAG = 0x800


@contextmanager
def open_zip_readers(
    path: Path, create_readers: Callable[[Path], dict[str, Reader]]
) -> Iterator[dict[str, Reader]]:
    """Extract `path`, and yield a reader for each split that names files as members of the zip."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as temporary_directory:

        def rewrite_path(name: str) -> str:
            return name.replace(temporary_directory, str(path))

        def read_member(reader: Reader, options: ReadOptions) -> Dataset:
            data = reader(options)
            sources = [(rewrite_path(name), count) for name, count in data.locations.sources]
            return replace(
                data,
                # Windows cannot delete the directory while an NPY file in it is memory-mapped.
                x=data.x if data.x.flags.writeable else data.x.copy(),
                source=rewrite_path(data.source),
                locations=RowLocations(sources, data.locations.lines),
                files=list(map(rewrite_path, data.files)),
                image_directories=list(map(rewrite_path, data.image_directories)),
                skipped=list(map(rewrite_path, data.skipped)),
                notes=list(map(rewrite_path, data.notes)),
            )

        _extract_archive(path, temporary_directory)
        try:
            readers = create_readers(Path(temporary_directory))
            yield {split: partial(read_member, reader) for split, reader in readers.items()}
        except DataError as error:
            raise DataError(rewrite_path(str(error))) from error


def _extract_archive(path: Path, directory: str) -> None:
    with ZipFile(path) as archive:
        members = archive.infolist()
        check_size(str(path), sum(member.file_size for member in members))
        if len(members) > MAX_MEMBERS:
            raise DataError(f"{path}: has {len(members):,} files; the limit is {MAX_MEMBERS:,}")
        for member in members:
            member.filename = _decode_member_name(member)
        try:
            archive.extractall(directory, (m for m in members if not m.filename.endswith(".zip")))
        except (RuntimeError, NotImplementedError) as error:  # a password, or a rare compression
            raise DataError(f"{path}: cannot be extracted ({error}); extract it first") from error


def _decode_member_name(member: ZipInfo) -> str:
    """Info-ZIP and macOS write UTF-8 without its flag, and PowerShell 5.1 writes backslashes."""
    name = member.filename
    if not member.flag_bits & _UTF_8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")
