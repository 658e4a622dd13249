"""Assigning a table's columns to features and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dbnrun.data.dataset import Column, ReadOptions
from dbnrun.data.readers import column_kinds as kinds
from dbnrun.data.readers.raw_table import RawTable
from dbnrun.data.readers.table_header import LABEL_NAMES, LIKELY_LABEL_NAMES, get_name_key
from dbnrun.data.schema import BLANK, CATEGORY, FEATURE, IGNORED, LABEL, NUMBER, ROW_NUMBER
from dbnrun.errors import DataError, format_suggestion
from dbnrun.io import text

MIN_EVIDENCE_ROWS = 20  # rows
_TARGET_WORDS = {"price", "cost", "sales", "revenue", "profit", "salary", "wage", "rent", "demand"}
_TARGET_WORDS |= {"yield", "output", "result", "response", "score", "value", "charges"}


@dataclass(frozen=True)
class TableLayout:
    features: dict[int, str]  # each one's kind, by column
    labels: list[int]  # one column, several one-hot ones, or none
    ignored: dict[int, str]  # the reason for each
    question: str | None = None  # about the labels, if the choice was ambiguous
    index_like: tuple[int, ...] = ()  # features that may yet prove to be row numbers

    def ignore_column(self, column: int, reason: str) -> "TableLayout":
        features = {c: kind for c, kind in self.features.items() if c != column}
        return replace(self, features=features, ignored=self.ignored | {column: reason})


def _get_setting_name(kind: str) -> str:
    return "one of data.ignore_columns" if kind == kinds.IGNORE else "one of data.columns"


class ColumnResolver:
    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self.table, self._options = table, options
        stored = enumerate(table.columns)
        self._used = [
            c for c, raw_column in stored if not (raw_column.is_blank or c in table.index_columns)
        ]
        self._named: dict[str, list[int]] = {}
        for column, name in enumerate(table.names or ()):
            self._named.setdefault(get_name_key(name), []).append(column)
        self.missing_markers = (
            options.reference_schema.missing_markers
            if options.reference_schema
            else options.missing_markers
        )

    @cached_property
    def configured_kinds(self) -> dict[int, str]:
        """The kinds that `data.columns` and `data.ignore_columns` give, by column."""
        return {
            self.find_column(c, _get_setting_name(kind)): kind
            for c, kind in self._options.column_kinds.items()
        }

    def get_header(self, column: int) -> str | None:
        return self.table.names[column] if self.table.names else None

    def get_setting_key(self, column: int) -> str:
        """Return the name or position by which a setting refers to `column`."""
        return self.get_header(column) or str(self._used.index(column))

    def list_unassigned(self, layout: TableLayout) -> list[int]:
        """Return the columns that hold values, but to which `layout` gives no role."""
        assigned = {*layout.features, *layout.labels, *layout.ignored}
        return [c for c in (*self._used, *self.table.index_columns) if c not in assigned]

    def find_training_column(self, name: str) -> int | None:
        """Return the column that had this `name` in training, if the table has it."""
        reference = self._options.reference_schema
        if not (name and reference):
            return None
        if self.table.names:
            return self.table.find_columns([name])[0]
        has_same_columns = len(reference.roles) == len(self.table.columns)
        return next((c for c in self._used if has_same_columns and self.get_name(c) == name), None)

    def find_split_column(self, labels: Sequence[int]) -> int | None:
        setting = self._options.key_columns.split if self._options.key_columns else False
        if setting is not None:
            return None if setting is False else self.find_column(setting, "data.split_column")
        excluded = {*labels, *(c for c, k in self.configured_kinds.items() if k != kinds.IGNORE)}
        candidates = (column for column in self._used if column not in excluded)
        return next(
            (c for c in candidates if kinds.marks_split(self.table.columns[c], self.get_header(c))),
            None,
        )

    def get_name(self, column: int) -> str:
        """Return the header of `column`, or else its position as settings count it."""
        named = self.table.names[column] if self.table.names else ""
        return named or f"column {self._used.index(column) if column in self._used else column}"

    def get_roles(self, layout: TableLayout) -> str:
        role = dict.fromkeys(self._used, IGNORED)
        role |= dict.fromkeys(layout.features, FEATURE) | dict.fromkeys(layout.labels, LABEL)
        role |= {
            c: ROW_NUMBER for c, reason in layout.ignored.items() if reason == kinds.ROW_NUMBERS
        }
        return "".join(role.get(column, BLANK) for column in range(len(self.table.columns)))

    def _find_configured_labels(self) -> list[int] | None:
        requested = self._options.label_columns
        return (
            None
            if requested is None
            else [self.find_column(c, "data.label_column") for c in requested]
        )

    def find_column(self, requested: Column, key: str) -> int:
        matches = self._named.get(get_name_key(str(requested)), [])
        if isinstance(requested, int) and -len(self._used) <= requested < len(self._used):
            if matches in ([], [self._used[requested]]):
                return self._used[requested]
            problem = f"both a position and another column's name; for the name write '{requested}'"
        elif len(matches) == 1:
            return matches[0]
        elif isinstance(requested, int):
            problem = f"but the columns are numbered 0 to {len(self._used) - 1}"
        elif self.table.names:
            subject = f"{len(matches)} columns have" if matches else "no column has"
            problem = f"but {subject} that name{format_suggestion(requested, self.table.names)}"
        else:
            problem = "but the table has no header; use a position, from 0"
        raise DataError(f"{self.table.source}: {key} is {requested!r}, {problem}")

    def get_kind(self, column: int, setting: str | None = None) -> str:
        raw_column = self.table.columns[column]
        kind = setting or self.table.declared.get(column)
        if kind == CATEGORY:
            return kinds.get_category_kind(raw_column, self.missing_markers)
        if setting:
            return setting
        inferred = kinds.infer_kind(raw_column, self.get_header(column), self.missing_markers)
        overrides_declaration = inferred in (kinds.ROW_NUMBERS, kinds.INDEX_LIKE, kinds.EMPTY)
        return inferred if kind is None or (kind == NUMBER and overrides_declaration) else kind

    def infer_layout(self) -> TableLayout:
        """Return the layout of a training file."""
        column_kinds = {c: self.get_kind(c, self.configured_kinds.get(c)) for c in self._used}
        column_kinds |= {
            c: k for c, k in self.configured_kinds.items() if c in self.table.index_columns
        }
        labels, question = self._choose_labels(column_kinds)
        if len(labels) == 1 and not self._options.exact_labels:
            question = self._check_one_hot_label(labels[0], column_kinds)
        column_kinds = {
            column: kind for column, kind in column_kinds.items() if column not in labels
        }
        if list(column_kinds.values()) == [
            kinds.ROW_NUMBERS
        ]:  # a single feature, such as x = 0, 1, 2...
            column_kinds = dict.fromkeys(column_kinds, NUMBER)
        ignored = {c: kind for c, kind in column_kinds.items() if kind in kinds.IGNORED_KINDS}
        index_like = tuple(c for c, kind in column_kinds.items() if kind == kinds.INDEX_LIKE)
        features = {c: kind for c, kind in column_kinds.items() if c not in ignored}
        return TableLayout(
            features | dict.fromkeys(index_like, NUMBER), labels, ignored, question, index_like
        )

    def _choose_labels(
        self, column_kinds: dict[int, str], allow_single_column: bool = False
    ) -> tuple[list[int], str | None]:
        """Return the label columns and any question. Marks a split column in `column_kinds`."""
        labels = self._find_configured_labels()
        if (split_column := self.find_split_column(labels or ())) is not None:
            column_kinds[split_column] = kinds.SPLIT
        return (
            self._infer_label(column_kinds, allow_single_column)
            if labels is None
            else (labels, None)
        )

    def infer_image_list_layout(self, images: int) -> TableLayout:
        """Return the label columns of a table whose column `images` lists image files."""
        column_kinds = {column: self.get_kind(column) for column in self._used if column != images}
        labels, question = self._choose_labels(column_kinds, allow_single_column=True)
        return TableLayout(
            {}, labels, {c: k for c, k in column_kinds.items() if c not in labels}, question
        )

    def _infer_label(
        self, column_kinds: dict[int, str], allow_single_column: bool = False
    ) -> tuple[list[int], str | None]:
        """Return the label column if it is unambiguous, and otherwise the question to ask."""
        available = [c for c, kind in column_kinds.items() if kind not in kinds.IGNORED_KINDS]
        available = [
            c for c in available if column_kinds[c] != kinds.INDEX_LIKE or len(available) <= 2
        ]

        def find_named(names: set[str]) -> list[int]:
            columns = (c for name in sorted(names) for c in self._named.get(name, []))
            return [c for c in columns if column_kinds.get(c, kinds.IGNORE) != kinds.IGNORE]

        if (
            len(
                conventional := find_named(LABEL_NAMES) or available[-1:] * self.table.label_is_last
            )
            == 1
        ):
            return conventional, None
        discrete = [
            c for c in available if kinds.could_be_classes(self.table.columns[c], column_kinds[c])
        ]
        categorical, outer = (
            [c for c in discrete if column_kinds[c] != NUMBER],
            {*available[:1], *available[-1:]},
        )
        coordinates = {"y"} if find_named({"x"}) else set()
        likely = [c for c in find_named(LIKELY_LABEL_NAMES - coordinates) if c in discrete]
        likely = likely or find_named({"y"} - coordinates)
        # Integer columns compete with a categorical one only if not all columns are discrete.
        counts = [
            c
            for c in discrete
            if c in outer and c not in categorical and len(discrete) < len(available)
        ]
        plausible = categorical + counts if categorical else discrete
        if (
            not conventional
            and len(likely) == 1
            and (likely[0] in categorical or likely[0] in outer)
        ):
            return likely, None
        plausible = plausible if self._options.infer_labels else []
        alternative_columns = (
            self._find_competing_labels(plausible[0], available, column_kinds)
            if len(plausible) == 1
            else []
        )
        is_unique = len(plausible) == 1 and plausible[0] in outer and not alternative_columns
        if not conventional and is_unique and (len(available) > 1 or allow_single_column):
            return plausible, None
        ranked = [*alternative_columns, *sorted(discrete, key=lambda c: c not in outer)]
        candidates = text.format_list(map(self.get_name, conventional or dict.fromkeys(ranked)))
        return [], (
            "cannot infer the label column"
            + (f" (candidates: {candidates})" if candidates else "")
            + "; name it, as in data.label_column=-1 for the last"
        )

    def _find_competing_labels(
        self, candidate: int, available: list[int], column_kinds: dict[int, str]
    ) -> list[int]:
        """Return the measurements that are as likely a label as `candidate`, which holds classes.

        These are columns named like a target, and the last column of a narrow table with a header.
        """
        if not self.get_header(candidate):
            return []
        measurements = [c for c in available if c != candidate and column_kinds[c] == NUMBER]
        named = [
            c
            for c in measurements
            if _TARGET_WORDS.intersection(text.split_words(self.get_name(c))[-1:])
        ]
        if candidate == available[-1]:
            is_count = (
                column_kinds[candidate] == NUMBER
                and len(self.table.columns[candidate].unique_values) > 2
            )
            return named if is_count else []
        is_named_last = (
            bool(text.split_words(self.get_name(available[-1]))) and len(available) <= 10
        )
        return named or [c for c in measurements if c == available[-1] and is_named_last]

    def _check_one_hot_label(self, label: int, column_kinds: dict[int, str]) -> str | None:
        """Return a question if `label` is one of several one-hot columns, which would leak it."""

        def get_flags(column: int) -> np.ndarray | None:
            values = (
                self.table.columns[column].numeric_values
                if column_kinds.get(column) == NUMBER
                else None
            )
            are_flags = values is not None and values.min() >= 0 and values.max() == 1
            return values if are_flags else None

        if get_flags(label) is None or len(self.table) < MIN_EVIDENCE_ROWS:
            return None
        start = label
        while start >= 0 and get_flags(start) is not None:
            total, end = np.zeros(len(self.table)), start
            while (
                (next_flags := get_flags(end)) is not None and total.max() <= 1 and total.min() < 1
            ):
                total, end = total + next_flags, end + 1
            if (total == 1).all() and end > max(label, start + 1):
                positions = ",".join(str(self._used.index(c)) for c in range(start, end))
                return (
                    f"{self.get_name(label)} is one of {end - start} one-hot columns, and the "
                    f"others leak it; set 'data.label_column=[{positions}]', or ignore the others"
                )
            start -= 1
        return None
