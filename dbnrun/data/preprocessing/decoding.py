"""From a model's inputs back to the data's own units, categories and dates."""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.feature_encoders import OneHotEncoder, PiecewiseLinearEncoder
from dbnrun.data.schema import DATE, NUMBER, TIME
from dbnrun.io import text

_MAX_DECIMALS = 6
_SIGNIFICANT_DIGITS = 9  # of the largest value, in a column with more decimals


def decode_inputs(encoder: Encoder, x: Array) -> Array:
    """Return raw rows for the inputs `x`, with the most probable category of each column."""
    numbers = encoder.scaler.inverse_transform(x[:, : len(encoder.numeric_features)])
    if not encoder.feature_encoders and not encoder.schema.kinds:
        return numbers
    raw = np.full((len(x), encoder.schema.feature_count), np.nan)
    raw[:, encoder.numeric_features] = numbers
    for feature_encoder, columns in encoder.encoder_slices:
        if isinstance(feature_encoder, PiecewiseLinearEncoder | OneHotEncoder):
            raw[:, feature_encoder.feature] = feature_encoder.inverse_transform(x[:, columns])
    return raw


def decode_states(encoder: Encoder, v: Array, rng: np.random.Generator) -> Array:
    """As `decode_inputs`, for an RBM's states `v`. Each number is sampled from its bin."""
    raw = decode_inputs(encoder, v)
    for feature_encoder, columns in encoder.encoder_slices:
        if isinstance(feature_encoder, PiecewiseLinearEncoder):
            raw[:, feature_encoder.feature] = feature_encoder.sample_values(v[:, columns], rng)
    return raw


def snap_to_levels(encoder: Encoder, raw: Array) -> Array:
    """Return a copy in which each feature that has only a few values takes the nearest of them."""

    def snap_values(values: Array, levels: Array) -> Array:
        nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
        return np.where(np.isnan(values), values, nearest)

    if encoder.pixel_levels:
        return snap_values(raw, np.array(encoder.pixel_levels))
    raw = raw.copy()
    for feature, levels in encoder.levels.items():
        raw[:, feature] = snap_values(raw[:, feature], np.array(levels))
    return raw


def round_values(encoder: Encoder, raw: Array, reference: Array | None = None) -> Array:
    """Round numbers to their column's levels, or to its decimals in training or in `reference`."""
    knots = {
        feature_encoder.feature: feature_encoder.knots
        for feature_encoder in encoder.feature_encoders
        if isinstance(feature_encoder, PiecewiseLinearEncoder)
    }
    raw = snap_to_levels(encoder, raw)
    for feature in sorted(set(encoder.schema.find_features(NUMBER)) - encoder.levels.keys()):
        known = np.append(
            knots.get(feature, ()), () if reference is None else reference[:, feature]
        )
        known = known[~np.isnan(known)]
        for decimals in range(_MAX_DECIMALS + 1 if len(known) else 0):
            if np.allclose(known.round(decimals), known, 1e-13, 0):
                raw[:, feature] = raw[:, feature].round(decimals) + 0.0  # and never −0
                break
        else:
            magnitude = np.nanmax(np.abs(raw[:, feature]), initial=1e-300)
            raw[:, feature] = raw[:, feature].round(
                min(300, _SIGNIFICANT_DIGITS - int(np.log10(magnitude)))
            )
    return raw


def round_ratings(encoder: Encoder, raw: Array, reference: Array) -> Array:
    """As `round_values`, but a predicted rating may lie between its column's levels."""
    rounded = round_values(encoder, raw, reference)
    all_levels = set[float]().union(*encoder.levels.values())
    for feature in encoder.levels if len(all_levels) > 2 else ():
        rounded[:, feature] = raw[:, feature].clip(min(all_levels), max(all_levels)).round(2)
    return rounded


def format_column(encoder: Encoder, feature: int, values: Array) -> Array:
    """Return the raw `values` of `feature` as numbers, or as text for other kinds."""
    kind = encoder.schema.get_kind(feature).partition("-")[0]
    if kind == NUMBER:
        return values
    if kind == TIME:
        return np.array([_format_time(round(seconds)) for seconds in values.tolist()], object)
    if kind == DATE:
        step, unit = (1, "s") if feature in encoder.timestamp_features else (text.DAY_SECONDS, "D")
        timestamps = (values / step).round().astype(f"datetime64[{unit}]")
        return np.array(
            [t.replace("T", " ") for t in np.datetime_as_string(timestamps).tolist()], object
        )
    names: dict[float, str] = {}
    for feature_encoder in encoder.feature_encoders:
        if isinstance(feature_encoder, OneHotEncoder) and feature_encoder.feature == feature:
            names = dict(zip(feature_encoder.hashes.tolist(), feature_encoder.names, strict=True))
    return np.array([names.get(value, "") for value in values.tolist()], object)


def _format_time(seconds: int) -> str:
    days, seconds = divmod(seconds, text.DAY_SECONDS)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{days} days {clock}" if days else clock


def to_user_array(encoder: Encoder, raw: Array) -> Array:
    """Return `raw` rows with images in their shape, and with dtype object if there is text."""
    if not encoder.schema.kinds:
        return raw.reshape(len(raw), *encoder.schema.shape)
    columns = [format_column(encoder, feature, values) for feature, values in enumerate(raw.T)]
    return np.column_stack([values.astype(object) for values in columns])
