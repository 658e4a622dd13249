"""Check a table's layout against its data, and find the columns that determine its split."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data import structure
from dbnrun.data.dataset import Column, Dataset, ReadOptions
from dbnrun.data.readers import column_kinds as kinds
from dbnrun.data.readers.column_values import CellError, ValueParser
from dbnrun.data.readers.raw_column import DictionaryColumn, RawColumn
from dbnrun.data.readers.table_columns import ColumnResolver, TableLayout
from dbnrun.data.schema import CATEGORICAL, DATE, NUMBER, TIME
from dbnrun.errors import DataError
from dbnrun.io import text
from dbnrun.io.text import DAY_SECONDS

_COMPOSITE_ID = re.compile(r"(.+)[_-][A-Za-z]{0,5}\d{1,3}")
_MAX_COMPARED_FEATURES = 16
_MAX_SEARCHED_COLUMNS = 100  # in a wider table, only named and outer columns may be keys


class TableReview:
    """Revises `layout`, and holds the key columns and any questions for the user."""

    def __init__(
        self,
        columns: ColumnResolver,
        layout: TableLayout,
        features: Mapping[int, Array | DictionaryColumn],
        labels: Array | None,
        options: ReadOptions,
    ) -> None:
        self._columns, self._table, self._options = columns, columns.table, options
        self._features, self.layout = features, layout
        self.questions: list[str] = []  # which must be answered before fine-tuning
        self.warnings: list[str] = []
        self._values: dict[int, Array] = {}
        self._group: int | None = None
        self._time: int | None = None
        self._split: int | None = None
        reference = options.reference_schema
        needs_evidence = options.key_columns or layout.index_like
        self._targets = structure.Targets.from_labels(labels) if needs_evidence else None
        self._review_index_columns()
        if options.key_columns:
            self._find_key_columns()
            if self._targets and not reference:
                self._review_label_copies(self._targets)
        elif reference:
            names = reference.group_column, reference.time_column, reference.split_column
            self._group, self._time, self._split = map(columns.find_training_column, names)

    def attach_keys(self, data: Dataset, rows: Array | slice = slice(None)) -> Dataset:
        """Return `data`, which holds `rows` of the table, with its groups, times and splits."""
        group, time, split = self._group, self._time, self._split
        names = [self._columns.get_name(c) if c is not None else "" for c in (group, time, split)]
        return replace(
            data,
            schema=replace(
                data.schema, group_column=names[0], time_column=names[1], split_column=names[2]
            ),
            groups=None if group is None else self._read_group_keys(group)[rows],
            times=None if time is None else self._read_times(time)[rows],
            split_names=None if split is None else self._read_split_names(split)[rows],
            weights=None if self._table.weights is None else self._table.weights[rows],
        )

    def _review_index_columns(self) -> None:
        for column in self.layout.index_like:
            index_kind = structure.classify_index(self._features[column][:], self._targets)
            if len(self.layout.features) == 1 or index_kind == "feature":
                continue
            if index_kind == "ambiguous":
                self.questions.append(
                    f"{self._columns.get_name(column)} follows the order of the labels, so it is "
                    "an identifier that leaks them, or a measurement; "
                    f"{self._format_advice([column])}"
                )
            self.layout = self.layout.ignore_column(column, kinds.ROW_NUMBERS)

    def _review_label_copies(self, targets: structure.Targets) -> None:
        candidates = {
            c: self._features[c][:]
            for c in self.layout.features
            if c not in self._columns.configured_kinds
        }
        copies = structure.find_label_copies(candidates, targets)
        other_count = len(self.layout.features) - len(copies)
        for column, values in candidates.items() if not copies and other_count > 2 else ():
            if self.layout.features[column] in CATEGORICAL and structure.determines_label(
                values, targets
            ):
                self.warnings.append(
                    f"each value of {self._columns.get_name(column)} has one label only. If it is "
                    f"not known at prediction time, {self._format_advice([column])}"
                )
        if not copies or not other_count:
            return
        # In a two-column example, a category that determines the class may be intended.
        is_recoding = len(copies) > 1 or self._is_recoding(copies[0])
        names = text.format_list(map(self._columns.get_name, copies))
        (self.questions if is_recoding or other_count > 1 else self.warnings).append(
            f"the label is duplicated by {names}, so any score would be perfect. Is that known at "
            f"prediction time? If not, {self._format_advice(copies)}"
        )

    def _is_recoding(self, column: int) -> bool:
        """Return True if the column and the label share a name or values, or are both codes."""
        if not self.layout.labels or self.layout.features[column] == NUMBER:
            return True
        label = self.layout.labels[0]
        raw_column, label_column = self._table.columns[column], self._table.columns[label]
        words, label_words = (
            {
                word
                for t in [self._columns.get_name(c), *self._table.columns[c].unique_values]
                for word in text.split_words(t)
            }
            for c in (column, label)
        )
        are_booleans = text.are_booleans(raw_column.unique_values) and text.are_booleans(
            label_column.unique_values
        )
        return (
            label_column.numeric_values is not None
            or are_booleans
            or not words.isdisjoint(label_words)
        )

    def _format_advice(self, columns: list[int]) -> str:
        keys = [self._columns.get_setting_key(column) for column in columns]
        kind = NUMBER if self.layout.features[columns[0]] == NUMBER else "category"
        keep = " ".join(f"'data.columns.{key}={kind}'" for key in keys)
        return f"set 'data.ignore_columns=[{','.join(keys)}]' to ignore it, or {keep} to keep it"

    def _find_key_columns(self) -> None:
        settings = self._options.key_columns
        assert settings
        self._split = self._columns.find_split_column(self.layout.labels)
        self._group = self._find_configured(settings.group, "group")
        self._time = self._find_configured(settings.time, "time")
        if self._time is None and self._group is None:
            entity = self._infer_group_column() if settings.group is None else None
            # Where stores or sensors each have a series, the task is to forecast those series.
            if settings.time is None and not (entity and entity[0].name_rank == 0):
                self._time = self._infer_time_column()
            self._group = entity[1] if entity and self._time is None else None
        is_fixed = self._options.reference_schema or self._group in self._columns.configured_kinds
        if self._group is not None and not is_fixed and set(self.layout.features) != {self._group}:
            self.layout = self.layout.ignore_column(self._group, kinds.GROUP)

    def _find_configured(self, setting: Column | Literal[False] | None, role: str) -> int | None:
        if setting is False or setting is None:
            return None
        column = self._columns.find_column(setting, f"data.{role}_column")
        if column in self.layout.labels:
            raise DataError(
                f"{self._table.source}: data.{role}_column={setting} is the label column"
            )
        return column

    def _list_candidates(self) -> dict[int, str]:
        """Return the kind of each column that could be a key."""
        candidates = self.layout.features | self.layout.ignored
        candidates |= {
            c: self._columns.get_kind(c) for c in self._columns.list_unassigned(self.layout)
        }
        outer = {*sorted(candidates)[:3], *sorted(candidates)[-3:]}
        return {
            column: self._columns.get_kind(column) if kind == kinds.IGNORE else kind
            for column, kind in sorted(candidates.items())
            if len(candidates) <= _MAX_SEARCHED_COLUMNS
            or kind != NUMBER
            or column in outer
            or structure.is_identifier_name(self._columns.get_header(column))
        }

    def _get_other_features(self, column: int) -> list[Array]:
        others = [c for c in self.layout.features if c != column]
        return [self._get_values(c) for c in others[:: 1 + len(others) // _MAX_COMPARED_FEATURES]]

    def _get_values(self, column: int) -> Array:
        if column not in self._values:
            self._values[column] = self._features[column][:]
        return self._values[column]

    def _infer_group_column(self) -> tuple[structure.EntityEvidence, int] | None:
        matches = []
        for column, kind in self._list_candidates().items():
            raw_column, name = self._table.columns[column], self._columns.get_header(column)
            if raw_column.numeric_values is None:
                is_discrete = kind in CATEGORICAL or (
                    kind != kinds.SPLIT and structure.is_identifier_name(name)
                )
            else:
                is_discrete = not kind.startswith(DATE) and structure.are_integers(
                    raw_column.numeric_values
                )
            is_kept = self._columns.configured_kinds.get(column, kinds.IGNORE) != kinds.IGNORE
            if is_discrete and (not is_kept or structure.is_identifier_name(name)):
                keys, features = self._read_group_keys(column), self._get_other_features(column)
                name = None if _find_prefixes(raw_column) else name  # it names the whole ID
                if evidence := structure.find_entity_evidence(keys, name, features, self._targets):
                    matches.append((evidence, column))
        return min(matches, default=None)

    def _infer_time_column(self) -> int | None:
        for column, kind in self._list_candidates().items():
            name, is_date = self._columns.get_header(column), kind.startswith(DATE)
            if is_date or (kind in (NUMBER, kinds.ROW_NUMBERS) and structure.is_time_name(name)):
                with suppress(DataError):
                    times, features = self._read_times(column), self._get_other_features(column)
                    is_date = is_date or bool(self._find_finer_time_columns(column))
                    if structure.is_time_series(times, name, is_date, features, self._targets):
                        return column
        return None

    def _read_group_keys(self, column: int) -> Array:
        """Return numbers that are equal for one entity in any file, however its ID is typed."""
        raw_column = self._table.columns[column]
        if (
            raw_column.numeric_values is not None
            and not (np.abs(raw_column.numeric_values) >= np.float64(2**53)).any()
        ):
            return raw_column.numeric_values.astype(float)

        def to_key(word: str) -> float | None:
            if word.isdecimal() and len(word) < 16:
                return float(word)
            return None if word.lower() in text.MISSING_CODE else text.hash_category(word)

        prefixes = _find_prefixes(raw_column)
        return raw_column.map_values(lambda value: to_key(prefixes.get(value, value)))

    def _find_finer_time_columns(self, column: int) -> dict[int, int]:
        """Return the columns that refine a date or a year, each with its unit in seconds."""
        get_header, kinds_by_column = self._columns.get_header, self._list_candidates()
        is_date = self._columns.get_kind(column).startswith(DATE)
        if not is_date and structure.get_calendar_unit(get_header(column)) < 365 * DAY_SECONDS:
            return {}
        if is_date and np.nanmax(self._read_time_values(column) % DAY_SECONDS, initial=0):
            return {}
        units = {
            c: 1 if kind == TIME else structure.get_calendar_unit(get_header(c))
            for c, kind in kinds_by_column.items()
            if kind in (TIME, NUMBER) and c != column
        }
        limit = DAY_SECONDS if is_date else 365 * DAY_SECONDS
        finer = {c: unit for c, unit in units.items() if 0 < unit < limit}
        has_month = any(unit > 7 * DAY_SECONDS for unit in finer.values())
        return finer if is_date or has_month else {}

    def _read_times(self, column: int) -> Array:
        times, finer = self._read_time_values(column), self._find_finer_time_columns(column)
        unit = structure.get_calendar_unit(self._columns.get_header(column))
        times = times.astype(float) * (unit if finer and unit > DAY_SECONDS else 1)
        return sum((self._read_time_values(c) * float(u) for c, u in finer.items()), times)

    def _read_time_values(self, column: int) -> Array:
        if column in self._features and self.layout.features.get(column) not in CATEGORICAL:
            return self._get_values(column)
        kind = self._columns.get_kind(column).partition("-")[0]
        values = ValueParser([], self._columns.missing_markers, self._table.uses_semicolons)
        try:
            return values.parse_column(
                self._table.columns[column], kind if kind in (DATE, TIME) else NUMBER
            )[0][:]
        except CellError as error:
            raise DataError(
                f"{self._table.locations.get_location(error.row)}, data.time_column: {error}"
            ) from error

    def _read_split_names(self, column: int) -> Array:
        raw_column = self._table.columns[column]
        split_names = kinds.list_split_names(raw_column, self._columns.get_header(column))
        if None in split_names:
            word = raw_column.unique_values[split_names.index(None)]
            if not self._options.key_columns:
                return np.full(len(raw_column), "train")
            raise DataError(
                f"{self._table.locations.get_location(raw_column.find_first_row(word))}, "
                f"data.split_column: '{word[:40]}' is not train, validation or test"
            )
        return raw_column.expand_values(split_names)


def _find_prefixes(raw_column: RawColumn) -> dict[str, str]:
    """Return the entity of each value, if the values are distinct IDs such as `309_1`, `309_2`."""
    values = raw_column.unique_values if raw_column.numeric_values is None else []
    if len(values) < len(raw_column) or not _COMPOSITE_ID.fullmatch(values[0]):
        return {}
    prefixes = {value: match[1] for value in values if (match := _COMPOSITE_ID.fullmatch(value))}
    return prefixes if structure.MIN_ROWS <= len(set(prefixes.values())) <= len(values) / 2 else {}
