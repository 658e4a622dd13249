"""Means over seeds, with 95% Student-t intervals."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class MeanEstimate(NamedTuple):
    value: float
    margin: float | None  # half the interval's width; one value has none

    @classmethod
    def from_values(cls, values: Sequence[float]) -> "MeanEstimate":
        from scipy.special import stdtrit  # slow to import

        if len(values) == 1:
            return cls(values[0], None)
        standard_error = statistics.stdev(values) / math.sqrt(len(values))
        return cls(
            statistics.fmean(values), float(stdtrit(len(values) - 1, 0.975)) * standard_error
        )

    def __format__(self, spec: str) -> str:
        margin = "" if self.margin is None else f" ± {self.margin:{spec.lstrip('+')}}"
        return f"{self.value:{spec}}{margin}"
