"""Fitting an encoder to the training rows."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array, RowView
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.feature_encoders import (
    CyclicalEncoder,
    FeatureEncoder,
    MissingIndicator,
    OneHotEncoder,
    PiecewiseLinearEncoder,
)
from dbnrun.data.preprocessing.scaling import FeatureStatistics
from dbnrun.data.schema import CATEGORICAL, DATE, NUMBER, TIME, VERBATIM, Schema
from dbnrun.io import text

MAX_CATEGORIES = 4000  # in all the columns together; the most frequent are kept
_MAX_CATEGORIES_WITH_SINGLETONS = 100  # in a column with more, singletons are dropped
_MIN_BINS, _MAX_TOTAL_BINS = 3, 600  # for one feature, and for all together
_DAY = text.DAY_SECONDS
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)


class EncoderOptions(NamedTuple):
    scaling: str | None = None  # None to select it from the data
    max_bins: int = 0  # for each numeric feature
    values_per_bin: int = 1  # the minimum number of distinct values


def fit_encoder(
    schema: Schema,
    rows: RowView,
    categories: Mapping[int, Mapping[float, str]],
    options: EncoderOptions,
) -> tuple[Encoder, FeatureStatistics]:
    """Return the encoder of the training `rows`, and their statistics.

    `categories` holds the text of each category, by feature and hash.
    """
    (scaling, bin_count, values_per_bin), numeric_features = (
        options,
        schema.find_features(NUMBER, DATE, TIME),
    )
    statistics = FeatureStatistics(
        rows.select_columns(numeric_features) if schema.kinds else rows, schema.is_image
    )
    encoders: list[FeatureEncoder] = [
        *(
            _fit_sites(schema, rows)
            if schema.alphabet
            else _fit_one_hot_encoders(schema, rows, categories)
        )
    ]
    for feature in schema.find_features(DATE, TIME):
        encoders += [
            CyclicalEncoder(feature, period) for period in _find_periods(rows.get_column(feature))
        ]
    if rows.dtype.kind == "f" and not (schema.is_image or schema.alphabet):
        has_missing = np.any([np.isnan(chunk).any(axis=0) for chunk in rows.iter_chunks()], axis=0)
        encoders += (
            [MissingIndicator(np.flatnonzero(has_missing).tolist())] if has_missing.any() else []
        )
    bin_count = min(bin_count, _MAX_TOTAL_BINS // max(1, len(numeric_features)))
    if schema.is_image:
        return Encoder(
            schema, statistics.fit(scaling), pixel_levels=statistics.find_pixel_levels()
        ), statistics
    levels = {numeric_features[index]: values for index, values in statistics.find_levels().items()}
    scaler = statistics.fit("robust" if scaling is None and encoders else scaling)
    are_binary = bool(numeric_features) and all(
        len(levels.get(feature, ())) in (1, 2) for feature in numeric_features
    )
    would_be_gaussian = bin_count < _MIN_BINS and scaler.kind in ("standard", "robust")
    if scaling is None and are_binary and would_be_gaussian:
        scaler = statistics.fit_binary()
    if bin_count >= _MIN_BINS and scaler.kind in ("standard", "robust"):
        encoders[:0] = filter(
            None, (_fit_bins(rows, f, bin_count, values_per_bin) for f in numeric_features)
        )
    timestamp_features = [
        f for f in schema.find_features(DATE) if (rows.get_column(f) % _DAY > 0).any()
    ]
    return Encoder(schema, scaler, encoders, timestamp_features, levels), statistics


def _fit_bins(
    rows: RowView, feature: int, max_count: int, values_per_bin: int
) -> PiecewiseLinearEncoder | None:
    """The knots are quantiles of an equal mixture of all values and of the distinct ones."""
    values = rows.get_column(feature).astype(float)
    values = values[~np.isnan(values)]
    if len(knots := np.unique(values)) < 2:
        return None
    max_count = min(max_count, max(_MIN_BINS, len(knots) // values_per_bin))
    if len(knots) > max_count + 1:
        quantiles = np.concatenate(
            [np.quantile(v, np.linspace(0, 1, 1000), method="nearest") for v in (values, knots)]
        )
        knots = np.unique(
            np.quantile(quantiles, np.linspace(0, 1, max_count + 1), method="nearest")
        )
    means = [((values - a) / (b - a)).clip(0, 1).mean() for a, b in pairwise(knots)]
    frequencies = -np.diff(means, prepend=1, append=0)  # of the levels
    tie_fractions = np.minimum(1, [(values == knot).mean() for knot in knots] / frequencies)
    return PiecewiseLinearEncoder(
        feature, knots.tolist(), np.array(means).tolist(), tie_fractions.tolist()
    )


def _fit_sites(schema: Schema, rows: RowView) -> list[OneHotEncoder]:
    """Every site has the whole alphabet, so that a residue that training lacks can be scored."""
    hashes = np.array([text.hash_category(letter, True) for letter in schema.alphabet])
    counts = 1 + sum((chunk[:, :, None] == hashes).sum(axis=0) for chunk in rows.iter_chunks())
    return [
        OneHotEncoder(site, list(schema.alphabet), (row / row.sum()).tolist(), True)
        for site, row in enumerate(np.asarray(counts))
    ]


def _fit_one_hot_encoders(
    schema: Schema, rows: RowView, categories: Mapping[int, Mapping[float, str]]
) -> list[OneHotEncoder]:
    frequent = {}
    for feature in schema.find_features(*CATEGORICAL):
        values = rows.get_column(feature)
        hashes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        order = np.argsort(-counts, kind="stable")
        kept = order[counts[order] > 1] if len(order) > _MAX_CATEGORIES_WITH_SINGLETONS else order
        frequent[feature] = hashes[kept], counts[kept]
    max_count = MAX_CATEGORIES
    while (
        max_count > 2
        and sum(min(max_count, len(keys)) for keys, _ in frequent.values()) > MAX_CATEGORIES
    ):
        max_count = max_count * 9 // 10
    return [
        OneHotEncoder(
            feature,
            [categories[feature][key] for key in hashes[:max_count].tolist()],
            (counts[:max_count] / counts[:max_count].sum()).tolist(),
            schema.get_kind(feature) == VERBATIM,
        )
        for feature, (hashes, counts) in frequent.items()
        if len(hashes)
    ]


def _find_periods(seconds: Array) -> list[float]:
    """Return the periods of which `seconds` span at least half, at more than one phase."""
    seconds = seconds[~np.isnan(seconds)]
    span = np.ptp(seconds) if len(seconds) else 0
    return [period for period in _PERIODS if span > period / 2 and np.ptp(seconds % period) > 0]
