"""The encoder, from raw examples to model inputs. It is fitted on the training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, pairwise, starmap

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import get_backend
from dbnrun.data.preprocessing.feature_encoders import (
    FeatureEncoder,
    MissingIndicator,
    OneHotEncoder,
    PiecewiseLinearEncoder,
)
from dbnrun.data.preprocessing.scaling import Scaler
from dbnrun.data.schema import DATE, NUMBER, TIME, Schema
from dbnrun.io import text
from dbnrun.models.units import Units

_OUT_OF_RANGE_STDS = 10


@dataclass(frozen=True)
class Encoder:
    """The inputs are the scaled numeric features, followed by those of `feature_encoders`."""

    schema: Schema
    scaler: Scaler
    feature_encoders: Sequence[FeatureEncoder] = ()
    timestamp_features: Sequence[int] = ()  # the dates that have a time of day
    levels: Mapping[int, Sequence[float]] = field(default_factory=dict)  # of numbers that have few
    pixel_levels: Sequence[float] = ()  # of images that have only two

    @cached_property
    def numeric_features(self) -> list[int]:
        return self.schema.find_features(NUMBER, DATE, TIME)

    @property
    def input_count(self) -> int:
        return len(self.scaler.offset) + sum(
            encoder.output_count for encoder in self.feature_encoders
        )

    def transform(self, raw: Array) -> Array:
        """Return float32 inputs, shape (n_samples, input_count), for the `raw` rows."""
        x = self.scaler.transform(raw[:, self.numeric_features] if self.schema.kinds else raw)
        if not self.feature_encoders:
            return x
        return np.hstack(
            [x, *(encoder.transform(raw) for encoder in self.feature_encoders)], dtype=np.float32
        )

    def transform_on_device(self, raw: Array) -> Array:
        """As `transform`, on the active back end. Images are transferred first, as bytes."""
        to_device = get_backend().to_device
        return (
            self.transform(to_device(raw))
            if self.schema.is_image
            else to_device(self.transform(raw))
        )

    @property
    def unit_layout(self) -> list[tuple[str, list[int]]]:
        """An RBM's units for the inputs. It models a number's bins, or else its scaled value."""
        bin_counts, category_counts = (
            [p.output_count for p in self.feature_encoders if type(p) is k]
            for k in (PiecewiseLinearEncoder, OneHotEncoder)
        )
        unused_count = (
            self.input_count - len(self.numeric_features) - sum(bin_counts) - sum(category_counts)
        )
        are_binary = self.scaler.kind == "range" and all(
            len(self.levels.get(feature, ())) in (1, 2) for feature in self.numeric_features
        )
        numbers = (
            "unused" if bin_counts else "binary" if are_binary else "gaussian",
            [len(self.numeric_features)],
        )
        return [
            numbers,
            ("ordinal", bin_counts),
            ("softmax", category_counts),
            ("unused", [unused_count]),
        ]

    @cached_property
    def encoder_slices(self) -> list[tuple[FeatureEncoder, slice]]:
        """Each of `feature_encoders`, with the slice of its inputs."""
        edges = accumulate(
            (encoder.output_count for encoder in self.feature_encoders),
            initial=len(self.numeric_features),
        )
        return list(zip(self.feature_encoders, starmap(slice, pairwise(edges)), strict=True))

    @property
    def input_features(self) -> Array:
        """The feature of each input, shape (input_count,)."""
        by_encoder = [
            e.features if isinstance(e, MissingIndicator) else [e.feature] * e.output_count
            for e in self.feature_encoders
        ]
        return np.array([*self.numeric_features, *chain(*by_encoder)], int)

    def transform_with_nan(self, raw: Array) -> Array:
        """As `transform`, with NaN for missing values and unseen categories."""
        x = self.transform(raw)
        if raw.dtype.kind == "f" and not self.schema.is_image:
            x[:, : len(self.numeric_features)][np.isnan(raw[:, self.numeric_features])] = np.nan
            for encoder, columns in self.encoder_slices:
                if isinstance(encoder, PiecewiseLinearEncoder | OneHotEncoder):
                    x[encoder.is_missing(raw), columns] = np.nan
        return x

    def transform_for_rbm(self, raw: Array, units: Units) -> Array:
        """As `transform_with_nan`, with 0 for the inputs that `units` do not model."""
        return units.mask_unused(self.transform_with_nan(raw))

    def collect_input_warnings(
        self, source: str, raw: Array, include_missing: bool = True
    ) -> list[str]:
        """Return warnings on unseen categories, and on missing or out-of-range values."""
        if raw.dtype.kind != "f" or self.schema.is_image or self.schema.alphabet:
            return self._check_range(source, raw)
        missing, unseen = np.isnan(raw).sum(axis=0), {}
        for encoder in self.feature_encoders:
            if isinstance(encoder, OneHotEncoder):
                unseen[encoder.feature] = encoder.is_missing(raw).sum() - missing[encoder.feature]
            elif isinstance(encoder, MissingIndicator):  # the last encoder
                missing[encoder.features] = 0
        notes = [
            f"{source}: {problem}: {text.format_list(counts, 20)}"
            for problem, by_feature in (
                ("categories unseen in training", unseen),
                (
                    "missing cells, where training had none",
                    dict(enumerate(missing * include_missing)),
                ),
            )
            if (
                counts := [
                    f"{n:,} in {self.schema.get_feature_name(f)}"
                    for f, n in by_feature.items()
                    if n
                ]
            )
        ]
        return notes + self._check_range(source, raw)

    def _check_range(self, source: str, raw: Array) -> list[str]:
        if self.schema.is_image or self.scaler.kind not in ("standard", "robust"):
            return []
        sample = raw[:: -(-len(raw) // 200)][:, self.numeric_features]
        is_far = (np.abs(self.scaler.transform(sample)) > _OUT_OF_RANGE_STDS).mean(axis=0) > 0.5
        names = text.format_list(
            self.schema.get_feature_name(self.numeric_features[index])
            for index in np.flatnonzero(is_far).tolist()
        )
        return [
            f"{source}: far outside the training range, possibly in other units: {names}"
        ] * bool(names)
