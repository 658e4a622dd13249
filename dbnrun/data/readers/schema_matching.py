"""Matching a later table's columns to those of the training data."""

from collections.abc import Sequence

from dbnrun.data import structure
from dbnrun.data.readers import column_kinds as kinds
from dbnrun.data.readers.table_columns import MIN_EVIDENCE_ROWS, ColumnResolver, TableLayout
from dbnrun.data.readers.table_header import LABEL_NAMES, get_name_key
from dbnrun.data.schema import BLANK, CATEGORY, FEATURE, IGNORED, LABEL, NUMBER, ROW_NUMBER, Schema
from dbnrun.errors import DataError
from dbnrun.io import text

_Assignment = tuple[
    tuple[int, ...], tuple[int, ...]
]  # the columns of the features, and of the labels


class SchemaMatcher(ColumnResolver):
    def infer_layout(self) -> TableLayout:
        """Match the features by name if both tables have names, and otherwise by position."""
        reference, labels = self._options.reference_schema, self._find_configured_labels()
        assert reference
        if reference.columns and self.table.names:
            features = self._match_by_name(reference.columns)
            known = self.table.find_columns(reference.label_names)
            conventional = [c for name in LABEL_NAMES for c in self._named.get(name, [])]
            matches = [c for c in known if c is not None] if None not in known else []
            matches = matches or [
                c for c in conventional if c not in features and len(conventional) == 1
            ]
        else:
            features, matches = self._match_by_position(reference, labels or [])
        if labels and not set(labels).isdisjoint(features):
            raise DataError(
                f"{self.table.source}: {self.get_name(labels[0])} was a feature in training, so it "
                "cannot be the label column; train again with data.label_column"
            )
        for column, kind in self._options.column_kinds.items():
            if kind == kinds.IGNORE and self.find_column(column, "data.ignore_columns") in features:
                raise DataError(
                    f"{self.table.source}: {column} was a feature in pre-training, so it cannot be "
                    "ignored now; pre-train again without it"
                )
        remaining = [column for column in self._used if column not in features]
        question = None
        if (
            labels is None
            and not matches
            and not reference.label_names
            and LABEL not in reference.roles
        ):
            matches, question = self._choose_labels({c: self.get_kind(c) for c in remaining}, True)
        feature_kinds = dict(
            zip(features, reference.kinds or (NUMBER,) * len(features), strict=True)
        )
        labels = matches if labels is None else labels
        return TableLayout(feature_kinds, labels, {}, None if labels else question)

    def _match_by_name(self, requested: Sequence[str]) -> list[int]:
        columns = self.table.find_columns(requested)
        if absent := [name for name, c in zip(requested, columns, strict=True) if c is None]:
            raise DataError(
                f"{self.table.source}: the header lacks {len(absent)} of the training data's "
                f"{len(requested)} features: {text.format_list(absent)}"
            )
        return [column for column in columns if column is not None]

    def _match_by_position(
        self, reference: Schema, labels: list[int]
    ) -> tuple[list[int], list[int]]:
        """Return the feature and label columns, if exactly one assignment of roles fits."""
        all_roles = reference.roles or FEATURE * reference.feature_count
        roles = all_roles.replace(BLANK, "")
        patterns = {roles, roles.replace(IGNORED, "").replace(ROW_NUMBER, "")}
        patterns |= {pattern.replace(LABEL, "") for pattern in patterns}
        if LABEL not in roles and BLANK not in all_roles:
            patterns |= {LABEL + roles, roles + LABEL} if self.table.names is None else set()
        with_blanks = {all_roles, all_roles.replace(LABEL, "")} if BLANK in all_roles else set()
        all_columns = range(len(self.table.columns))
        unnamed = [c for c in self._used if get_name_key(self.get_name(c)) not in LABEL_NAMES]
        named = [c for c in self._used if c not in unnamed]

        def find_assignments(
            patterns: set[str], *column_subsets: Sequence[int]
        ) -> set[_Assignment]:
            kept = ([c for c in columns if c not in labels] for columns in column_subsets)
            return {
                assignment
                for subset in kept
                for pattern in patterns
                if (assignment := self._try_roles(pattern, subset, reference))
            }

        exact_matches = find_assignments(with_blanks, all_columns)
        is_still_blank = set(self._used).isdisjoint(
            c for c, r in enumerate(all_roles) if r == BLANK
        )
        matches = (
            (exact_matches if is_still_blank else set())
            or exact_matches
            | find_assignments(
                patterns, self._used, all_columns
            )  # a blank may be a margin, or missing
            or find_assignments(patterns, unnamed)
            or find_assignments(patterns, [c for c in self._used if not self._is_row_index(c, 2)])
        )
        if len({features for features, _ in matches}) == 1:
            features, label_columns = max(matches)
            return list(features), list(label_columns) or [c for c in named if c not in features]
        blank = len(all_columns) - len(self._used)
        raise DataError(
            f"{self.table.source}: cannot infer which of its {len(all_columns)} columns"
            + f" ({blank} of them blank)" * bool(blank)
            + f" are the training data's {reference.feature_count} features; "
            + ("add the header" if reference.columns else "use the training file's columns")
        )

    def _try_roles(
        self, pattern: str, columns: Sequence[int], reference: Schema
    ) -> _Assignment | None:
        """Return the features and labels under the roles `pattern`, if the cells allow them."""
        if len(pattern) != len(columns):
            return None
        features, labels, index_columns = (
            tuple(c for c, column_role in zip(columns, pattern, strict=True) if column_role == role)
            for role in (FEATURE, LABEL, ROW_NUMBER)
        )
        for column in index_columns:
            values = self.table.columns[column].numeric_values
            if values is None or not structure.are_integers(values):
                return None
        for feature in reference.find_features(NUMBER):
            raw_column = self.table.columns[features[feature]]
            if raw_column.numeric_values is None and self.get_kind(features[feature]) in (
                CATEGORY,
                kinds.FREE_TEXT,
            ):
                return None
        if labels and (
            LABEL not in reference.roles
            or (self._is_row_index(columns[0], MIN_EVIDENCE_ROWS) and not index_columns)
        ):
            raw_column = self.table.columns[labels[0]]
            return (
                (features, labels)
                if kinds.could_be_classes(raw_column, self.get_kind(labels[0]))
                else None
            )
        return features, labels

    def _is_row_index(self, column: int, min_rows: int) -> bool:
        values = self.table.columns[column].numeric_values
        if values is None or len(values) < min_rows or not structure.are_integers(values):
            return False
        name = self.get_header(column)
        return structure.is_identifier(values, name) or structure.is_index_like(values, name)
