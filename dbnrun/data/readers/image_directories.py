"""A directory of images, labelled by its subdirectories or by its file names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dbnrun.data.dataset import Dataset, ReadOptions
from dbnrun.data.labels import normalize_labels
from dbnrun.data.readers.directories import is_unlabelled_name, iter_images
from dbnrun.data.readers.image_files import FORMATS
from dbnrun.data.readers.images import read_files
from dbnrun.data.schema import FILE_STEM
from dbnrun.errors import DataError
from dbnrun.io import text


def read_directory(directory: Path, options: ReadOptions) -> Dataset:
    """Read the images below `directory`, labelled by their subdirectory or their file name."""
    label_by_file = dict(iter_images(directory))
    if not label_by_file:
        raise DataError(f"{directory}: contains no tables or images ({', '.join(FORMATS)})")
    data = read_files(str(directory), list(label_by_file), options, skip=True)
    unlabelled = sorted(filter(is_unlabelled_name, set(label_by_file.values())))
    data = data.with_notes(*(f"{directory}: the images in {n}/ are unlabelled" for n in unlabelled))
    is_labelled = [label_by_file[file] not in unlabelled for file in data.files]
    if pattern := options.label_pattern or data.schema.label_pattern:
        return _label_by_name(data, is_labelled, pattern, options)
    labels = [
        label_by_file[file] * flag for file, flag in zip(data.files, is_labelled, strict=True)
    ]
    notes = []
    if options.needs_labels and not any(label_by_file.values()):
        notes.append(
            f"{directory}: has no class subdirectories; if the file names hold the labels, set "
            "task=transcribe for the text in each image, or data.label_pattern for classes"
        )
    parents = {
        os.path.dirname(file): label
        for file, label in zip(data.files, labels, strict=True)
        if label
    }
    nested = [
        os.path.relpath(p, directory) for p, label in parents.items() if p != str(directory / label)
    ]
    if len(nested) > len(set(parents.values())) and not options.reference_schema:
        notes.append(
            f"{directory}: the classes are the first level of directories "
            f"({text.format_list(dict.fromkeys(parents.values()))}), not "
            f"{text.format_list(nested, 4)}; to make those the classes, move them up a level"
        )
    return replace(data, labels=normalize_labels(labels, str(directory))).with_notes(*notes)


def _label_by_name(
    data: Dataset, is_labelled: Sequence[bool], pattern: str, options: ReadOptions
) -> Dataset:
    """Take each label from the first group of `pattern`. Other files are unlabelled."""
    matches = [re.search(pattern, os.path.basename(file)) for file in data.files]
    labels = [(match and match[1]) or "" for match in matches]
    unmatched = [
        f for f, x, flag in zip(data.files, labels, is_labelled, strict=True) if flag and not x
    ]
    if unmatched and options.needs_labels:
        if len(unmatched) == sum(is_labelled):
            raise DataError(
                f"{data.source}: no file name matches data.label_pattern, starting with "
                f"{os.path.basename(unmatched[0])}"
            )
        data = data.with_notes(
            f"{data.source}: {len(unmatched):,} file name(s) do not match data.label_pattern and "
            f"are unlabelled, first {unmatched[0]}"
        )
    labels = [label * flag for label, flag in zip(labels, is_labelled, strict=True)]
    numbered = [label for label in labels if re.fullmatch(r".+_\d+", label)]
    if pattern == FILE_STEM and options.needs_labels and len(numbered) > sum(is_labelled) / 2:
        raise DataError(
            f"{data.source}: most file names end in a number, as {numbered[0]} does; set "
            "'data.label_pattern=^([^_.]+)' to drop it from the labels, or "
            r"'data.label_pattern=^(.+)\.' to keep it"
        )
    schema = replace(data.schema, label_pattern=pattern)
    return replace(data, labels=normalize_labels(labels, data.source), schema=schema)
