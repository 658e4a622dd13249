"""Infer what a column holds from its cells and its name."""

from collections.abc import Iterable

import numpy as np

from dbnrun.data import structure
from dbnrun.data.readers import dates
from dbnrun.data.readers.directories import get_split_name
from dbnrun.data.readers.raw_column import RawColumn
from dbnrun.data.schema import CATEGORICAL, CATEGORY, CODE, DATE, NUMBER, TIME
from dbnrun.data.structure import are_integers
from dbnrun.io import text

# Kinds that are not features. The summary prints each as the reason.
ROW_NUMBERS, EMPTY, IGNORE = "row numbers", "empty", "ignore"
FREE_TEXT, GROUP, SPLIT = "names or free text", "groups", "the split"
IGNORED_KINDS = (ROW_NUMBERS, FREE_TEXT, EMPTY, IGNORE, SPLIT)
INDEX_LIKE = "index-like"  # a number or a row number; the labels decide which

_MAX_CLASS_COUNT = 10  # distinct values
_SAMPLE_SIZE = 2000  # distinct values
_REGION_CODES = {"EMEA", "APAC", "LATAM", "APJ", "MEA", "MENA", "EU", "ASIA", "EUROPE", "ROW"}


def infer_kind(raw_column: RawColumn, name: str | None, missing: tuple[str, ...] | None) -> str:
    if raw_column.is_blank:
        return EMPTY
    if raw_column.numeric_values is not None and not are_integers(raw_column.numeric_values):
        return NUMBER
    if raw_column.numeric_values is not None and not _could_be_codes_or_dates(raw_column):
        return _infer_integer_kind(raw_column, name)
    markers = text.get_marker_keys(missing, text.MISSING_NUMBER)
    counts = {w: n for w, n in raw_column.counts.items() if text.get_category_key(w) not in markers}
    if not counts:
        return EMPTY
    strings = list(counts)[:_SAMPLE_SIZE]
    distinct_count, cell_count = len(set(map(text.get_category_key, counts))), sum(counts.values())
    are_distinct = (
        distinct_count > max(_MAX_CLASS_COUNT, cell_count / 2) or distinct_count == cell_count > 4
    )
    if all(map(str.isdecimal, strings)):
        if all(value[:2] in ("18", "19", "20") and _is_date(value) for value in strings):
            return ROW_NUMBERS if structure.is_identifier_name(name) else DATE
        if raw_column.has_leading_zeros() and not are_distinct:
            return CATEGORY
        return (
            NUMBER if raw_column.numeric_values is None else _infer_integer_kind(raw_column, name)
        )
    for kind, is_valid in ((NUMBER, text.is_number), (TIME, _is_time), (DATE, _is_date)):
        invalid = [value for value in strings if not is_valid(value)]
        if _are_typos(invalid, strings, counts):
            return kind
    if find_unit(counts) and not structure.is_identifier_name(name):
        return NUMBER
    return FREE_TEXT if are_distinct else get_category_kind(raw_column, missing)


def _could_be_codes_or_dates(raw_column: RawColumn) -> bool:
    """Return True if whole numbers have leading zeros, or lie in the range of YYYYMMDD dates."""
    assert raw_column.numeric_values is not None
    values = raw_column.numeric_values
    are_dates = values.dtype.kind == "f" and not ((values < 18e6) | (values > 21e6)).any()
    return are_dates or raw_column.has_leading_zeros()


def _infer_integer_kind(raw_column: RawColumn, name: str | None) -> str:
    assert raw_column.numeric_values is not None
    if structure.is_identifier(raw_column.numeric_values, name):
        return ROW_NUMBERS
    return INDEX_LIKE if structure.is_index_like(raw_column.numeric_values, name) else NUMBER


def find_unit(strings: Iterable[str]) -> str:
    """Return the one unit that follows the numbers among `strings`, as in `74 bhp`, or ""."""
    unit, other_values, count = "", set(), 0
    for value in strings:
        if value_unit := text.split_unit(value)[1]:
            if unit and _to_singular(unit) != _to_singular(value_unit):
                return ""
            unit, count = unit or value_unit, count + 1
        elif not text.is_number(value) and value.lower() not in text.MISSING_NUMBER:
            other_values.add(value)
            if len(other_values) > 2:
                return ""
    unparsed = {strip_unit(value, unit).lower() for value in other_values}  # as in `null bhp`
    return unit if count > 1 and unparsed <= text.MISSING_NUMBER else ""


def _to_singular(unit: str) -> str:
    return unit.lower().removesuffix("s") if len(unit) > 3 else unit.lower()


def strip_unit(value: str, unit: str) -> str:
    """Remove `unit` from the end of `value`, in any letter case, and in singular or plural."""
    forms = (unit.lower(), _to_singular(unit), unit.lower() + "s" * (len(unit) > 2)) if unit else ()
    return next((value[: -len(f)].strip() for f in forms if value.lower().endswith(f)), value)


def get_category_kind(raw_column: RawColumn, missing: tuple[str, ...] | None) -> str:
    """Return CODE if `NA` would be a value among these categories, and otherwise CATEGORY."""
    others = [value for value in raw_column.unique_values if value.lower() not in text.MISSING]
    are_short = any(len(w) == 2 for w in others) and all(len(w) < 3 and w.isalpha() for w in others)
    are_codes = are_short and set(others) - {"no", "No", "NO"}
    are_regions = not _REGION_CODES.isdisjoint(others)
    # A program that writes missing values as empty cells does not also write them as NA.
    has_other_marker = {"", "NA"} <= raw_column.counts.keys() and all(map(str.isupper, others))
    is_value = are_codes or are_regions or has_other_marker
    return CODE if is_value and missing is None else CATEGORY


def list_split_names(raw_column: RawColumn, name: str | None) -> list[str | None]:
    """Return the split that each distinct value marks. Flags need a `name` such as `is_train`."""
    values, words = raw_column.unique_values, text.split_words(name or "")
    split = get_split_name(name) if name and len(words) == 2 and words[0] == "is" else None
    if split in ("train", "test") and text.are_booleans(values):
        is_set = (text.get_category_key(value)[0] in "1ty" for value in values)
        return ["train" if flag == (split == "train") else "test" for flag in is_set]
    return [get_split_name(value) if value else "train" for value in values]


def marks_split(raw_column: RawColumn, name: str | None) -> bool:
    """Return True if every cell is empty or marks a split, and train is one of several."""
    if raw_column.numeric_values is not None and not get_split_name(name or ""):
        return False
    values = raw_column.unique_values
    if len(values) > _MAX_CLASS_COUNT or any(len(text.split_words(value)) > 2 for value in values):
        return False
    splits = {
        s for s, value in zip(list_split_names(raw_column, name), values, strict=True) if value
    }
    return None not in splits and {"train"} < splits


def _is_time(value: str) -> bool:
    return dates.parse_time(value) is not None


def _is_date(value: str) -> bool:
    return dates.parse_date(value, True) is not None or dates.parse_date(value, False) is not None


def _are_typos(invalid: list[str], strings: list[str], counts: dict[str, int]) -> bool:
    """Return True if the `invalid` strings are typos to report, and not signs of a category.

    `2, 3, 4, 5more` is a category, and so are ticket codes of which some are numbers.
    """
    cell_count, invalid_count = (
        sum(counts[value] for value in subset) for subset in (strings, invalid)
    )
    valid_count = len(strings) - len(invalid)
    if 2 * invalid_count > cell_count:
        return False
    is_rare = invalid_count <= max(1, 0.02 * cell_count)
    return is_rare or (valid_count > _MAX_CLASS_COUNT and len(invalid) <= max(3, valid_count / 10))


def could_be_classes(raw_column: RawColumn, kind: str) -> bool:
    """Return True if the column holds categories, or a few integers that repeat."""
    if kind != NUMBER:
        return kind in CATEGORICAL
    values = (
        raw_column.parse_numbers()
        if raw_column.numeric_values is None
        else raw_column.numeric_values
    )
    return are_integers(values) and len(np.unique(values)) <= max(
        2 * _MAX_CLASS_COUNT, len(values) / 6
    )
