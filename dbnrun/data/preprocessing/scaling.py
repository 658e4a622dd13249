"""Feature scaling, and the selection of its kind."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dbnrun.arrays import Array, RowView
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace

_SAMPLE_ELEMENTS = 2_000_000
_MAX_LEVELS = 16
MAX_SCALED_VALUE = (
    1e4  # standard deviations; a larger value in a new row could overflow the network
)
_HEAVY_TAIL_RATIO = 4  # of the standard deviation to its robust estimate


@dataclass(frozen=True)
class Scaler:
    """input = (value − offset) · scale, with one offset and scale for each feature.

    The value is the raw number x or, for `asinh_features`, asinh((x − centre) / asinh_scale), which
    is linear near the centre and logarithmic in the tails. A missing value becomes 0.
    """

    kind: str  # none, range, standard, or robust: standard after asinh on some features
    offset: Array
    scale: Array
    asinh_features: Array = field(default_factory=lambda: np.arange(0))
    asinh_centre: Array = field(default_factory=lambda: np.zeros(0))  # of each of asinh_features
    asinh_scale: Array = field(default_factory=lambda: np.zeros(0))

    @cached_property
    def _float32_parameters(self) -> tuple[Array, Array]:
        return self.offset.astype(np.float32), self.scale.astype(np.float32)

    def transform(self, raw: Array) -> Array:
        """Return float32 inputs for `raw`, shape (n_samples, n_features), on its device.

        Wide dtypes are shifted in float64, so that a large offset loses no precision.
        """
        xp = get_namespace(raw)
        if self.kind == "none":
            x = xp.astype(raw, xp.float32)
        else:
            is_narrow = raw.dtype.itemsize == 1 or (self.kind == "range" and not self.offset.any())
            parameters = self._float32_parameters if is_narrow else (self.offset, self.scale)
            offset, scale = (ops.to_device_of(raw, values) for values in parameters)
            x = self._apply_asinh(xp.astype(raw, offset.dtype))
            if self.offset.any():
                x -= offset
            x *= scale
        if raw.dtype.itemsize > 1 and not xp.all(abs(x) < MAX_SCALED_VALUE):
            x = xp.where(
                xp.isnan(x),
                0,
                x if self.kind == "none" else x.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE),
            )
        return xp.astype(x, xp.float32, copy=False)

    def _apply_asinh(self, x: Array) -> Array:
        """Apply the asinh transform to `x` in place, and return it."""
        if len(self.asinh_features):
            xp, arrays = get_namespace(x), (self.asinh_centre, self.asinh_scale)
            centre, scale = (ops.to_device_of(x, values) for values in arrays)
            x[:, self.asinh_features] = xp.astype(
                xp.asinh((x[:, self.asinh_features] - centre) / scale), x.dtype
            )
        return x

    def inverse_transform(self, x: Array) -> Array:
        raw = np.asarray(x / np.where(self.scale, self.scale, np.inf) + self.offset)
        raw[..., self.asinh_features] = (
            np.sinh(raw[..., self.asinh_features]) * self.asinh_scale + self.asinh_centre
        )
        return raw


class FeatureStatistics:
    """The range and moments of each feature over the training `rows`, ignoring missing values."""

    def __init__(self, rows: RowView, is_image: bool) -> None:
        self._rows, self._is_image = rows, is_image
        self._lows, self._highs = (
            np.full(rows.feature_count, np.inf),
            np.full(rows.feature_count, -np.inf),
        )
        for chunk in rows.iter_chunks():
            np.fmin(self._lows, np.fmin.reduce(chunk), out=self._lows)
            np.fmax(self._highs, np.fmax.reduce(chunk), out=self._highs)
        is_empty = self._lows > self._highs
        self._lows[is_empty] = self._highs[is_empty] = 0
        self.low = float(self._lows.min()) if rows.feature_count else 0.0
        self.high = float(self._highs.max()) if rows.feature_count else 0.0

    @cached_property
    def _sample(self) -> Array:
        return self._rows.subsample_evenly(
            max(1, _SAMPLE_ELEMENTS // max(1, self._rows.feature_count))
        )

    @property
    def is_within_unit_range(self) -> bool:
        return self.low >= 0 and self.high <= 1

    def is_bimodal(self) -> bool:
        """Return True if the features share one range and mostly lie at its ends, like ink on
        paper.
        """
        span, spans = self.high - self.low, self._highs - self._lows
        if span == 0 or not spans.any():
            return False
        sample = self._sample[:, spans > 0]
        margin = 0.1 * span if self._is_image else 0.0
        is_extreme = (sample <= self.low + margin) | (sample >= self.high - margin)
        if np.quantile(spans[spans > 0], 0.25) < span / 4 or is_extreme.mean() < 0.45:
            return False
        if self._is_image:
            return True
        # A measurement among flags may be too small to show on their range.
        continuous = np.sort(sample[:, is_extreme.mean(axis=0) < 0.9].astype(float), axis=0)
        trim_count = len(continuous) // 50
        return bool((continuous[-1 - trim_count] - continuous[trim_count] >= span / 4).all())

    def find_levels(self) -> dict[int, list[float]]:
        """Return the distinct values of each feature that has only a few, which recur."""
        sample = np.sort(self._sample.astype(float), axis=0)
        is_new = np.diff(sample, axis=0, prepend=-np.inf) > 0
        levels = {}
        for feature in np.flatnonzero(
            is_new.sum(axis=0) <= min(_MAX_LEVELS, max(2, len(sample) // 5))
        ):
            if len(values := sample[is_new[:, feature], feature]):
                extremes = self._lows[feature], self._highs[feature]
                levels[int(feature)] = np.union1d(values, extremes).tolist()
        return levels

    def find_pixel_levels(self) -> list[float]:
        """Return the lowest and highest value if there are no others, and otherwise nothing."""
        is_two_valued = ((self._sample == self.low) | (self._sample == self.high)).all()
        return [self.low, self.high] if is_two_valued else []

    def fit_binary(self) -> Scaler:
        """Return the scaling that maps each two-valued feature to 0 and 1, and a constant to 0."""
        spans = self._highs - self._lows
        return Scaler("range", self._lows, (spans > 0) / np.where(spans, spans, 1))

    def fit(self, kind: str | None) -> Scaler:
        """Return a scaler of `kind` or, if that is None, of the kind that suits the features."""
        feature_count = self._rows.feature_count
        if kind is None:
            is_bimodal = self.is_bimodal()
            kind = "robust" if not is_bimodal else "none" if self.is_within_unit_range else "range"
        if kind == "none":
            return Scaler(kind, np.zeros(feature_count), np.ones(feature_count))
        if kind == "range":
            scale = 1 / (self.high - self.low or 1.0)
            return Scaler(kind, np.full(feature_count, self.low), np.full(feature_count, scale))
        transforms = self._fit_asinh_transforms() if kind == "robust" else {}
        centre, asinh_scale = np.array(list(transforms.values())).reshape(-1, 2).T
        features = np.array(list(transforms), np.intp)
        mean, variance = self._compute_moments(
            Scaler(kind, np.zeros(0), np.zeros(0), features, centre, asinh_scale)
        )
        if self._is_image:  # pixels share a unit, so one of low variance must not be amplified
            variance[:] = variance.mean()
        varies = (self._highs > self._lows) & (variance > 0)
        # A feature that is constant in training is ignored everywhere.
        scales = varies / np.sqrt(np.where(varies, variance, 1))
        return Scaler(
            "robust" if transforms else "standard", mean, scales, features, centre, asinh_scale
        )

    def _compute_moments(self, scaler: Scaler) -> tuple[Array, Array]:
        total, squares, count = np.zeros((3, self._rows.feature_count))
        for chunk in self._rows.iter_chunks():
            values = scaler._apply_asinh(chunk.astype(float))
            total += np.nansum(values, axis=0)
            count += len(values) - np.isnan(values).sum(axis=0)
        mean = total / count.clip(1)
        for chunk in self._rows.iter_chunks():
            squares += np.nansum(np.square(scaler._apply_asinh(chunk.astype(float)) - mean), axis=0)
        return mean, squares / count.clip(1)

    def _fit_asinh_transforms(self) -> dict[int, tuple[float, float]]:
        """Return the asinh centre and scale of each feature that has a heavy tail."""
        row_count = len(self._rows)
        if not self._is_image:
            columns = zip(self._sample.T, self._lows, self._highs, strict=True)
            transforms = (
                _fit_asinh(values, (low, high), row_count) for values, low, high in columns
            )
            return {feature: transform for feature, transform in enumerate(transforms) if transform}
        pixels = self._sample.ravel()[::7]  # only 16-bit images can have a tail, as of hot pixels
        transform = self.high > 255 and _fit_asinh(pixels, (self.low, self.high), len(pixels))
        return dict.fromkeys(range(self._rows.feature_count), transform) if transform else {}


def _fit_asinh(
    sample: Array, limits: tuple[float, float], row_count: int
) -> tuple[float, float] | None:
    values = np.sort(sample[~np.isnan(sample)].astype(float))
    if len(values) < 8:
        return None
    centre = values[len(values) // 2]
    deviations = np.abs(values[values != centre] - centre)
    if not len(deviations):
        return None
    robust_std = float(np.median(deviations)) / 0.6745  # the MAD estimate of the standard deviation
    outlier_std = (
        max(centre - limits[0], limits[1] - centre) / row_count**0.5
    )  # the sample may miss an outlier
    if max(values.std(), outlier_std) <= _HEAVY_TAIL_RATIO * robust_std:
        return None
    # Values that span orders of magnitude become logarithms. Otherwise only tails are compressed.
    positive = values[values > 0]
    if limits[0] >= 0 and len(positive) > 1:
        lower, median, upper = np.quantile(positive, [0.1, 0.5, 0.9])
        if upper - median > 3 * (median - lower) and median > 3 * lower:
            return 0.0, float(lower)
    return float(centre), robust_std
