"""The train/test split and the validation split, which determine what each stage may see."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array, RowView
from dbnrun.backend.random import make_rng
from dbnrun.data.dataset import Dataset
from dbnrun.data.duplicates import MAX_COPY_RATIO, assign_duplicate_ids
from dbnrun.data.sampling import Stratify, draw_stratified, make_folds, rank_by_time
from dbnrun.data.schema import Schema
from dbnrun.errors import DataError


@dataclass(frozen=True)
class Split:
    """The examples of `data` at `indices`."""

    data: Dataset
    indices: Array

    def __len__(self) -> int:
        return len(self.indices)

    @classmethod
    def from_dataset(cls, data: Dataset) -> "Split":
        return cls(data, np.arange(len(data)))

    @property
    def rows(self) -> RowView:
        return RowView([(self.data.x, self.indices)])

    def select(self, selection: Array) -> "Split":
        return Split(self.data, self.indices[selection])

    def select_labelled(self) -> "Split":
        return Split(self.data, np.intersect1d(self.indices, self.data.get_labelled_indices()))

    def compute_digest(self) -> str:
        return compute_digest(self.rows, self.get_labels().tolist())

    def compute_identity(self) -> str:
        """Return a hash that is equal for the same rows of a file, however they are encoded."""
        path = Path(self.data.source)
        modified_time = path.stat().st_mtime_ns if os.path.isfile(path) else 0
        return compute_digest(
            RowView.from_array(self.indices[:, None]),
            [f"{path.absolute()} {modified_time}", *self.get_labels().tolist()],
        )

    def get_labels(self) -> Array:
        return np.array([], str) if self.data.labels is None else self.data.labels[self.indices]

    def get_groups(self) -> Array | None:
        return None if self.data.groups is None else self.data.groups[self.indices]

    def get_weights(self) -> Array:
        return np.ones(len(self)) if self.data.weights is None else self.data.weights[self.indices]

    def get_times(self) -> Array | None:
        return None if self.data.times is None else self.data.times[self.indices]


@dataclass(frozen=True)
class Splits:
    schema: Schema
    pretraining_rows: RowView  # everything that pre-training and the scaling may see
    pretraining_weights: Array | None  # of those rows, if they are sequences
    train: Split  # the labelled rows for fine-tuning
    train_positions: Array  # their positions in pretraining_rows
    train_group_ids: Array  # for each of them, an ID shared by the rows that no split may separate
    validation: Split | None
    test: Split | None

    dropped_row_count: int
    repeats_by_chance: bool  # equal rows are different examples
    sources: list[Dataset]
    notes: list[str]

    @property
    def held_out(self) -> dict[str, Split]:
        splits = {"validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split}

    def make_folds(
        self, strata: Array, fold_count: int, seed: int
    ) -> Iterator[tuple[Array, Array]]:
        """Yield cross-validation folds of `train` that follow the same structure as the split."""
        times, rng = self.train.get_times(), make_rng(seed, "folds")
        return make_folds(self.train_group_ids, strata, times, fold_count, rng)


def compute_digest(rows: RowView, labels: Iterable[str] = ()) -> str:
    """A short hash of the values, and of any labels."""
    hasher = hashlib.sha256(f"{len(rows)} {rows.feature_count} {list(labels)}".encode())
    for chunk in rows.iter_chunks():
        hasher.update(np.ascontiguousarray(chunk).data)
    return hasher.hexdigest()[:16]


class SplitOptions(NamedTuple):
    seed: int
    validation_fraction: float
    test_fraction: float
    label_count: int | None = None  # the other labels are removed
    repeats: str | None = None  # whether equal rows are `copies` or `chance`; None to infer it
    get_strata: Stratify = np.asarray


def split_dataset(
    options: SplitOptions,
    train: Dataset,
    validation: Dataset | None = None,
    test: Dataset | None = None,
    unlabelled: Dataset | None = None,
) -> Splits:
    """Split `train` into training, validation and test rows, unless those are given.

    Duplicates and rows of one entity stay together, and a time series holds out its latest rows.
    `unlabelled` rows join pre-training, except those that match held-out rows.
    """
    sources = [data for data in (train, validation, test, unlabelled) if data is not None]
    has_labels = len(train.get_labelled_indices()) > 0
    group_ids = _GroupIds(sources, options.repeats, has_labels)
    seed, stratify = options.seed, options.get_strata
    notes = [note for data in sources for note in data.notes]
    held_out = {
        "test": Split.from_dataset(test) if test else None,
        "validation": Split.from_dataset(validation) if validation else None,
    }
    is_available = np.ones(len(train), bool)  # neither held out nor reserved by a split column
    for name in held_out if train.split_names is not None else ():
        marked = Split.from_dataset(train).select(np.asarray(train.split_names == name))
        if marked and held_out[name]:
            notes.append(f"the rows marked {name} are not used, since data.{name} is set")
        elif marked and has_labels and not marked.select_labelled():
            notes.append(f"the rows marked {name} are not used, as they have no labels to score")
        is_available[marked.indices] = False
        held_out[name] = held_out[name] or (marked.select_labelled() if has_labels else marked)
    if held_out["test"] and options.test_fraction:
        test_source = test.source if test else f"the column {train.schema.split_column}"
        notes.append(f"data.test_share is not used, since {test_source} provides the test examples")
    remaining = Split.from_dataset(train).select(is_available)
    remaining = remaining.select_labelled() if has_labels else remaining

    def hold_out(name: str, fraction: float) -> Split:
        if held_out[name] or not fraction:
            return remaining
        rng = make_rng(seed, "split", name)
        is_held_out = _draw_groups(
            remaining, group_ids.get_ids(remaining), fraction, rng, stratify, options.repeats
        )
        held_out[name] = remaining.select(is_held_out)
        is_available[remaining.indices[is_held_out]] = False
        return remaining.select(~is_held_out)

    remaining = hold_out("test", options.test_fraction)
    if options.label_count and has_labels:
        if options.label_count > len(remaining):
            raise DataError(
                f"{train.source}: has {len(remaining):,} labels, fewer than data.labels "
                f"({options.label_count:,})"
            )
        rng = make_rng(seed, "split", "labels")
        remaining = remaining.select(
            draw_stratified(remaining.get_labels(), options.label_count, rng, stratify)
        )
    remaining = hold_out("validation", options.validation_fraction)

    held_splits = [split for split in held_out.values() if split]
    extra = [Split(train, np.setdiff1d(np.flatnonzero(is_available), remaining.indices))]
    extra += [Split.from_dataset(unlabelled)] if unlabelled else []
    kept = [split.select(~group_ids.find_overlap(split, held_splits)) for split in extra]
    if train.split_names is None:
        kept = [
            _drop_later_rows(split, [s for s in held_splits if s.data is train]) for split in kept
        ]
    dropped = sum(map(len, extra)) - sum(map(len, kept))
    kept[0] = Split(train, np.union1d(kept[0].indices, remaining.indices))

    notes += _describe_split(train, any(split.data is train for split in held_splits), has_labels)
    if group_ids.by_chance and options.repeats is None:
        notes.append(
            "identical rows are treated as independent samples, not duplicates (data.repeats)"
        )
    if train.groups is None and (
        duplicate_count := len(remaining) - len(np.unique(group_ids.get_ids(remaining)))
    ):
        notes.append(f"{duplicate_count:,} training rows are duplicates; no split separates them")
    if dropped:
        relation = "copies of" if train.groups is None else "rows of the same entities as"
        relation = relation if train.times is None else "rows that are no earlier than"
        notes.append(f"dropped {dropped:,} unlabelled {relation} validation or test examples")
    for split in held_splits:
        if count := group_ids.find_overlap(split, [remaining]).sum():
            relation = "are also" if split.data.groups is None else "have their entity also"
            notes.append(
                f"{split.data.source}: {count:,} of its {len(split):,} examples {relation} "
                "in training"
            )
    return Splits(
        schema=train.schema,
        pretraining_rows=RowView([(split.data.x, split.indices) for split in kept]),
        pretraining_weights=np.concatenate(list(map(Split.get_weights, kept)))
        if train.schema.alphabet
        else None,
        train=remaining.select_labelled(),
        train_positions=np.searchsorted(kept[0].indices, remaining.select_labelled().indices),
        train_group_ids=group_ids.get_ids(remaining.select_labelled()),
        validation=held_out["validation"] or None,
        test=held_out["test"] or None,
        dropped_row_count=dropped,
        repeats_by_chance=group_ids.by_chance,
        sources=sources,
        notes=notes,
    )


class _GroupIds:
    """An ID for each row of several data sets, shared by duplicates and by rows of one entity."""

    def __init__(self, sources: list[Dataset], repeats: str | None, has_labels: bool) -> None:
        ids, self.by_chance = assign_duplicate_ids(
            [data.x for data in sources], repeats, has_labels
        )
        if sources[0].groups is not None:
            groups = [np.full(len(d), np.nan) if d.groups is None else d.groups for d in sources]
            ids = _merge_groups(ids, np.concatenate(groups))
        by_source = np.split(ids, np.cumsum([len(data) for data in sources[:-1]]))
        self._ids = dict(zip(map(id, sources), by_source, strict=True))

    def get_ids(self, split: Split) -> Array:
        return np.asarray(self._ids[id(split.data)][split.indices])

    def find_overlap(self, split: Split, others: list[Split]) -> Array:
        """Return a mask of the rows of `split` whose group also occurs in `others`."""
        return np.isin(self.get_ids(split), np.concatenate([[], *map(self.get_ids, others)]))


def _merge_groups(duplicate_ids: Array, groups: Array) -> Array:
    """Join rows that are duplicates or share a group, unless that chains most groups together."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    _, first_rows, inverse = np.unique(groups, True, True, equal_nan=False)
    rows, entity_ids = np.arange(len(groups)), first_rows[inverse]
    edges = np.r_[rows, rows], np.r_[duplicate_ids, entity_ids]
    graph = coo_array((np.ones(2 * len(rows)), edges), (len(rows), len(rows)))
    _, components = csgraph.connected_components(graph, directed=False)
    is_chained = np.bincount(components).max() > max(len(rows) / 2, np.bincount(entity_ids).max())
    return np.asarray(entity_ids if is_chained else components)


def _draw_groups(
    split: Split,
    group_ids: Array,
    fraction: float,
    rng: np.random.Generator,
    stratify: Stratify,
    repeats: str | None,
) -> Array:
    """Return a mask of the rows to hold out: the latest of a time series, or else random groups."""
    if (times := split.get_times()) is not None:
        ranks = rank_by_time(group_ids, times)
        return np.asarray((ranks > 1 - fraction + 1e-9) & (ranks > ranks.min()))
    _, first_rows, sizes = np.unique(group_ids, return_index=True, return_counts=True)
    order = np.argsort(first_rows)
    first_rows, sizes = first_rows[order], sizes[order]
    # A row with very many copies would dominate the held-out rows, and be missed in training.
    is_dominant = (sizes > MAX_COPY_RATIO * sizes.mean()) & (repeats is None)
    labels = (
        split.get_labels()[first_rows] if len(split.get_labels()) else np.zeros(len(first_rows))
    )
    count = max(1, round(fraction * len(first_rows)))
    selected = draw_stratified(labels, count, rng, stratify, keep_one=True, is_deferred=is_dominant)
    return np.isin(group_ids, group_ids[first_rows[selected]])


def _drop_later_rows(split: Split, held_out: list[Split]) -> Split:
    """Drop the rows of a time series that are not earlier than all of `held_out`."""
    starts = [np.nanmin(times) for other in held_out if (times := other.get_times()) is not None]
    times = split.get_times()
    return split.select(~(times >= min(starts))) if starts and times is not None else split


def _describe_split(train: Dataset, is_divided: bool, has_labels: bool) -> list[str]:
    """Return a line that says which split method was used, and why."""
    schema, reasons = train.schema, []
    if train.split_names is not None:
        reasons.append(f"as the column {schema.split_column} marks it (data.split_column)")
    if schema.alphabet:
        reasons.append("near-identical sequences are in one split only")
    elif train.groups is not None:
        entity_count = len(np.unique(train.groups, equal_nan=False))
        by_column = f"by {schema.group_column}" if schema.group_column else "by group"
        reasons.append(
            f"{by_column}, so that each of {entity_count:,} entities is in one split only "
            "(data.group_column)"
        )
    if train.times is not None:
        reasons.append(
            f"the latest rows by {schema.time_column} are held out, as this is a time series "
            "(data.time_column)"
        )
    if not reasons and is_divided:
        method = "random and stratified" if has_labels else "random"
        reasons.append(
            method + ", as no column marks entities, time or a split" * bool(schema.roles)
        )
    return [f"split: {'; '.join(reasons)}"] if reasons else []
