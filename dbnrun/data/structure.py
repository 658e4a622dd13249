"""Statistical evidence on a table's columns: entities, time order, row numbers and label leaks.

Columns are float arrays, with NaN for missing values and a hash for each category.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dbnrun.arrays import Array
from dbnrun.io import text

MIN_ROWS = 20  # fewer rows are no evidence of anything
_MANY_LEVELS = 20  # distinct values, beyond those of a typical category
_SAMPLE_ROWS = 5000
_PROBES = (slice(64), slice(None))  # most columns fail a test within the first rows
_Z_THRESHOLD = 3.5  # about one false positive in 4,000 tests

_ENTITY = (
    "patient|subject|subj|participant|person|individual|respondent|volunteer|user|customer|client"
    "|student|employee|player|member|donor|speaker|writer|author|driver|animal|household|family"
    "|account|device|sensor|machine|session|specimen|recording"
)
_ID_SUFFIX = "id|no|nr|nbr|num|number|#|key|uuid"
_ENTITY_ID_NAME = re.compile(
    rf"id|[psu]id|usubjid|(.* )?({_ENTITY}|group) ?({_ID_SUFFIX}|name|code)|id ({_ENTITY})"
)
_ID_NAME = re.compile(rf"|#|index|idx|row|unnamed|serial|{_ENTITY}|(.* )?({_ID_SUFFIX})|id .*")
_CATEGORY_NAME = re.compile(
    r"\b(town|city|village|county|district|borough|neighbou?rhood|state|province|region|country"
    r"|suburb|locality|municipality|ward|zone|location|area|zip|zipcode|postcode|postal"
    r"|category|type|class|kind|species|breed|brand"
    r"|make|model|genre|department|occupation|job|status|level|grade)\b"
)
_TIME_WORD = "time|timestamp|date|datetime|year|yr|quarter|month|week|day|hour|period"
_TIME_NAME = re.compile(rf"t|ts|epoch|unix|(.* )?({_TIME_WORD})( .*)?")
_TIME_QUALIFIER = "step|stamp|index|unix|epoch|utc|s|ms|sec|seconds|of|fiscal|calendar|id|no|number"
# Any other word makes a duration or an attribute, as in `cooking_time` and `year_built`.
_TIME_AXIS_NAME = re.compile(rf"(\b(t|ts|{_TIME_WORD}|{_TIME_QUALIFIER})\b ?)+")
_UNIT_MINUTES = {"minute": 1, "hour": 60, "hr": 60, "day": 1440, "week": 7 * 1440}
_UNIT_MINUTES |= {"month": 31 * 1440, "quarter": 93 * 1440, "year": 372 * 1440, "yr": 372 * 1440}
_BIRTH_NAME = re.compile(r"birth|born|\bdob\b")


class Targets(NamedTuple):
    """A table's labels, in the forms that the tests below need."""

    rows: Array  # the indices of the labelled rows
    ranks: Array  # for each of them, the index of its label among the sorted distinct labels
    are_classes: bool

    @classmethod
    def from_labels(cls, labels: Array | None) -> "Targets | None":
        """Return None if there are too few labels, or only one distinct label."""
        if labels is None or len(rows := np.flatnonzero(labels != "")) < MIN_ROWS:
            return None
        names, ranks = np.unique(labels[rows], return_inverse=True)
        values = np.array([text.parse_number(name, ".") for name in names.tolist()], float)
        are_classes = len(names) <= _MANY_LEVELS or bool(np.isnan(values).any())
        ranks = ranks if are_classes else np.argsort(np.argsort(values))[ranks]
        return cls(rows, ranks, are_classes) if len(names) > 1 else None

    def to_matrix(self) -> Array:
        """Return ranks, or indicators of the eight most frequent classes, shape (n_labelled, k)."""
        if not self.are_classes:
            return self.ranks[:, None].astype(float)
        most_frequent = np.argsort(-np.bincount(self.ranks), kind="stable")[:8]
        return np.asarray(self.ranks[:, None] == most_frequent, float)


def _normalize_name(name: str | None) -> str:
    """A column without a name gets one that matches no pattern."""
    return (
        "?"
        if name is None or (name and not text.split_words(name))
        else " ".join(text.split_words(name))
    )


def are_integers(values: Array) -> bool:
    """Return True if every value is an integer or NaN."""
    blocks = () if values.dtype.kind == "u" else (values[:10], values)
    return all((np.isnan(block) | (block == block.round())).all() for block in blocks)


def is_identifier_name(name: str | None) -> bool:
    name = _normalize_name(name)
    return bool(_ID_NAME.fullmatch(name) or _ENTITY_ID_NAME.fullmatch(name))


def is_time_name(name: str | None) -> bool:
    return bool(_TIME_NAME.fullmatch(_normalize_name(name)))


def get_calendar_unit(name: str | None) -> int:
    """Return the seconds in the unit that a `name` such as `month` denotes, or else 0."""
    return 60 * _UNIT_MINUTES.get(_normalize_name(name), 0)


def is_identifier(values: Array, name: str | None) -> bool:
    """Return True if integers named like an ID are all distinct, or many and sorted."""
    if len(values) < 2 or not is_identifier_name(name):
        return False
    values = values[~np.isnan(values)].astype(float)
    level_count = len(np.unique(values))
    is_sorted = level_count > _MANY_LEVELS and np.mean(np.diff(values) >= 0) > 0.95
    return bool(level_count == len(values) or is_sorted)


def is_index_like(values: Array, name: str | None = None) -> bool:
    """Return True if integers could be row numbers.

    They then restate the order of the rows, perhaps restarting where a few files were joined, or
    they are all distinct although chance would have repeated some.
    """
    task = values[:1000]
    if len(values) < 10 or 4 * len(np.unique(task)) < len(task) or np.isnan(values).any():
        return False
    if is_time_name(name):
        return False
    values = values.astype(float)
    steps = np.diff(values)
    run_lengths = np.diff(np.flatnonzero(np.r_[True, steps != 1, True]))
    is_cycle = len(set(run_lengths)) == 1  # as the days of a repeated experiment are
    is_joined_counter = len(run_lengths) <= 4 and run_lengths.max() >= MIN_ROWS and not is_cycle
    if (steps > 0).all() or (steps < 0).all() or is_joined_counter:
        return True
    expected_repeats = len(values) ** 2 / 2 / (np.ptp(values) + 1)
    return bool(expected_repeats > 9 and len(np.unique(values)) == len(values))


def classify_index(
    values: Array, targets: Targets | None
) -> Literal["index", "feature", "ambiguous"]:
    """Decide whether a column for which `is_index_like` holds is a row number.

    A row number leaks the labels of a file that is sorted by label. A measurement in regular steps
    has the same shape, but the labels vary with it and are not sorted by it.
    """
    values = values.astype(float)
    steps = np.diff(values)
    is_regular = np.mean(steps == np.median(steps)) >= 0.7
    is_counter = is_regular and abs(np.median(steps)) == 1
    is_enumeration = values.min() in (0, 1) and np.ptp(values) < 2 * len(values)
    if targets is None:
        has_random_gaps = not is_regular and abs(np.sign(steps).sum()) == len(steps)
        return "feature" if has_random_gaps else "index"
    keys = values[targets.rows]
    label_steps = np.diff(targets.ranks[np.argsort(keys, kind="stable")])
    if (
        targets.are_classes
        and np.count_nonzero(label_steps) <= 2 * targets.ranks.max() + 1 < len(keys) / 4
    ):
        return "index" if is_counter or is_enumeration else "ambiguous"
    if not targets.are_classes and min(np.mean(label_steps > 0), np.mean(label_steps < 0)) < 0.02:
        return "ambiguous"
    if not _varies_with(keys, targets.to_matrix()):
        return "index" if is_regular or is_enumeration else "feature"
    return "ambiguous" if is_counter and is_enumeration else "feature"


def _summarize_levels(keys: Array, matrix: Array) -> tuple[Array, Array, Array]:
    """Return each distinct key's row count, and its mean and variance of each column."""
    _, levels, counts = np.unique(keys, return_inverse=True, return_counts=True)
    means, squares = (
        np.column_stack([np.bincount(levels, column) / counts for column in values.T])
        for values in (matrix, np.square(matrix))
    )
    return counts, means, (squares - np.square(means)).clip(0)


def _compute_autocorrelation(keys: Array, matrix: Array) -> tuple[float, float]:
    """Return the correlation of the means of `matrix` at consecutive keys, and its z-score."""
    _, means, _ = _summarize_levels(keys, matrix)
    means -= means.mean(axis=0)
    correlation = float((means[1:] * means[:-1]).sum() / (np.square(means).sum() + 1e-12))
    return correlation, correlation * len(means) ** 0.5


def _varies_with(keys: Array, matrix: Array) -> bool:
    """Return True if `matrix` has a significant trend or autocorrelation along `keys`."""
    ranks, centred = _to_ranks(keys), matrix - matrix.mean(axis=0)
    trend = np.abs((ranks - ranks.mean()) @ centred) / (ranks.std() * centred.std(axis=0) + 1e-12)
    z_score = max(trend.max() / len(keys) ** 0.5, _compute_autocorrelation(keys, matrix)[1])
    return bool(z_score > _Z_THRESHOLD)


def _to_ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1].astype(float)


def _compute_within_level_ratio(keys: Array, matrix: Array) -> float:
    """Return how far apart rows of one key are, relative to rows of adjacent keys.

    It is the median over the columns of a ratio of mean squared differences. That is near 0 where
    the key identifies an entity. It is near 1 for an unrelated key, and also for a measurement,
    however correlated, since adjacent measurements have similar rows.
    """
    counts, means, variances = _summarize_levels(keys, matrix)
    within = 2 * (counts @ variances) / max(1, (counts - 1).sum())
    between = (np.square(np.diff(means, axis=0)) + variances[1:] + variances[:-1]).mean(axis=0)
    ratios = within[between > 0] / between[between > 0]
    return float(np.quantile(ratios, 0.5, method="higher")) if len(ratios) else 1.0


def _sample_rows(keys: Array) -> Array:
    """Return evenly spaced rows with a key or, if few repeat there, those of the lowest keys."""
    rows = np.flatnonzero(~np.isnan(keys))
    sample = rows[:: max(1, len(rows) // _SAMPLE_ROWS)]
    if len(sample) == len(rows) or 2 * len(np.unique(keys[sample])) <= len(sample):
        return sample
    return np.flatnonzero(keys <= np.partition(keys[rows], _SAMPLE_ROWS)[_SAMPLE_ROWS])


class EntityEvidence(NamedTuple):
    """Sorts best first: by the strength of the name, and then the coarsest grouping."""

    name_rank: int  # 0 for a name such as patient_id, 1 for patient or store_id, 2 for any other
    level_count: int


def find_entity_evidence(
    keys: Array, name: str | None, features: Sequence[Array], targets: Targets | None
) -> EntityEvidence | None:
    """Return the evidence that `keys` identify entities with several rows each, or None.

    Parameters
    ----------
    keys : integers or category hashes, shape (n_rows,).
    name : the column's name. One such as `town` marks an ordinary category.
    features : some of the table's other columns, each of shape (n_rows,).
    targets : the labels, if any.
    """
    name = _normalize_name(name)
    name_rank = (
        0 if _ENTITY_ID_NAME.fullmatch(name) else 1 if name and _ID_NAME.fullmatch(name) else 2
    )
    if name_rank and (_CATEGORY_NAME.search(name) or _TIME_NAME.fullmatch(name)):
        return None
    if name_rank == 1 and re.search(r"\b(no|nr|nbr|num|number)$", name):  # often a count
        name_rank = 2
    rows = _sample_rows(keys) if name_rank == 2 else np.flatnonzero(~np.isnan(keys))
    evidence = EntityEvidence(name_rank, len(np.unique(keys[rows])))
    min_levels = (3, 5, _MANY_LEVELS)[name_rank]
    max_levels = len(rows) / 2 if name_rank == 2 else len(rows) - 1
    if np.isnan(keys).mean() > 0.5 or not min_levels <= evidence.level_count <= max_levels:
        return None
    if name_rank == 0 or (re.fullmatch(_ENTITY, name) and evidence.level_count >= _MANY_LEVELS):
        return evidence
    if len(features) < name_rank:
        return None
    rows = _sample_rows(keys)
    matrix = np.column_stack([_to_ranks(feature[rows]) for feature in features])
    ratio = _compute_within_level_ratio(keys[rows], matrix)
    if ratio < 0.8 and name_rank == 2 and targets:  # a constant label makes weaker likeness enough
        rows = _sample_rows(labelled_keys := keys[targets.rows])
        if _compute_within_level_ratio(labelled_keys[rows], targets.to_matrix()[rows]) < 0.1:
            return evidence
    return evidence if ratio < (0.8 if name_rank == 1 else 0.35) else None


def is_time_series(
    times: Array,
    name: str | None,
    is_date: bool,
    features: Sequence[Array],
    targets: Targets | None,
) -> bool:
    """Return True if rows that are close in `times` have similar labels or, without any, features.

    A column of numbers must also have a time name and be sorted. Dates that are not sorted, even
    within blocks, must show a strong dependence.
    """
    name = _normalize_name(name)
    if _BIRTH_NAME.search(name) or not (is_date or _TIME_AXIS_NAME.fullmatch(name)):
        return False
    rows = np.flatnonzero(~np.isnan(times))
    if len(np.unique(times[rows])) < MIN_ROWS or not (targets or features):
        return False
    steps = np.diff(times[rows].astype(float))
    inversion_fraction = min(np.mean(steps < 0), np.mean(steps > 0))
    if inversion_fraction and not is_date:
        return False
    if targets:
        is_dated = ~np.isnan(keys := times[targets.rows])
        keys, matrix = keys[is_dated], targets.to_matrix()[is_dated]
    else:
        keys, matrix = times[rows], np.column_stack([_to_ranks(f[rows]) for f in features])
        matrix /= matrix.std(axis=0) + 1e-12
    if len(keys) < MIN_ROWS:
        return False
    correlation, z_score = _compute_autocorrelation(keys, matrix)
    return z_score > _Z_THRESHOLD and correlation > (0.1 if inversion_fraction < 0.1 else 0.3)


def find_label_copies(columns: Mapping[int, Array], targets: Targets) -> list[int]:
    """Return the columns that restate the label: a recoding of it, or its one-hot indicators.

    A measurement that separates the classes is not among them, nor is a finer category.
    """
    counts = np.bincount(targets.ranks)
    label_bits = -counts @ np.log2(counts / counts.sum())
    if label_bits < 15 + np.log2(1 + len(columns)):  # some column could match by chance
        return []
    if targets.are_classes and 2 * len(counts) > len(targets.rows):
        return []
    indicators = {}
    for column, values in columns.items():
        values, ranks = values[targets.rows].astype(float), targets.ranks
        if np.isnan(values).mean() < 0.2:  # more missing values may themselves be the code
            values, ranks = values[~np.isnan(values)], ranks[~np.isnan(values)]
        if not targets.are_classes:
            is_monotonic = all(_is_monotonic(ranks[rows], values[rows]) for rows in _PROBES)
            if is_monotonic and len(np.unique(values)) > min(_MANY_LEVELS, len(counts) / 2):
                return [column]
        elif all(_is_function(ranks[rows], values[rows]) for rows in _PROBES):
            classes, first_rows = np.unique(ranks, return_index=True)
            _, levels, sizes = np.unique(
                values[first_rows], return_inverse=True, return_counts=True
            )
            if len(sizes) == len(counts):
                return [column]
            if len(sizes) == 2 and sizes.min() == 1:
                indicators[int(classes[np.argmax(levels == sizes.argmin())])] = column
    return sorted(indicators.values()) if len(indicators) >= len(counts) - 1 else []


def determines_label(keys: Array, targets: Targets) -> bool:
    """Return True if the categories `keys` are subclasses: all rows of one have the same class."""
    keys = keys[targets.rows]
    repeated_count = len(keys) - len(np.unique(keys))
    minority_fraction = 1 - np.bincount(targets.ranks).max() / len(keys)
    is_significant = targets.are_classes and repeated_count * minority_fraction > MIN_ROWS
    return bool(is_significant) and _is_function(_to_ranks(keys), targets.ranks)


def _is_function(x: Array, y: Array) -> bool:
    """Return True if rows with equal `x` have equal `y`."""
    _, first_rows, inverse = np.unique(x, return_index=True, return_inverse=True)
    return np.array_equal(y, y[first_rows][inverse], equal_nan=True)


def _is_monotonic(x: Array, y: Array) -> bool:
    """Return True if no two rows contradict one order of `x` and `y`. Rounding only makes ties."""
    return any((np.diff(z[np.lexsort([z, x])]) >= 0).all() for z in (y, -y))
