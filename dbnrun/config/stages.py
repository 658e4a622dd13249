"""The settings of a training stage, as they appear under `pretrain` and `finetune`.

Each class is generic in `Auto`. As loaded, that is the value `auto`. In the resolved types it is
`Never`, so the type checker proves that training code cannot meet an unresolved setting.
"""

import math
from typing import TYPE_CHECKING, Annotated, Generic, Literal, Never, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypeVar

Auto = TypeVar("Auto", default=Literal["auto"])
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=10**9)]
GibbsSteps = Annotated[int, Field(ge=1, le=100_000)]
Temperatures = Annotated[int, Field(ge=1, le=1000)]


class Section(BaseModel):
    """A strict mapping: no unknown key, and no value converted from another type."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )


class GainSettings(Section):
    low: Positive = 0.01
    high: Positive = 100.0
    bonus: NonNegative = 0.05
    penalty: Annotated[float, Field(gt=0, le=1)] = 0.95

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) must not exceed high ({self.high:g})")
        return self


class WarpSettings(Section):
    """The arguments of `warp_images`."""

    shift: Annotated[float, Field(ge=0, le=1000)] = 0.0
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    scale: Fraction = 0.0
    shear: Fraction = 0.0
    elastic: Annotated[float, Field(ge=0, le=1000)] = 0.0

    def get_warp_arguments(self) -> dict[str, float]:
        """Return the settings that are not 0."""
        return {name: value for name in WarpSettings.model_fields if (value := getattr(self, name))}


class AugmentSettings(WarpSettings):
    noise: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    flip: bool = False
    cutout: Fraction = 0.0

    def get_warp_arguments(self) -> dict[str, float]:
        return super().get_warp_arguments() | ({"flip": 0.5} if self.flip else {})


class StageSettings(Section, Generic[Auto]):
    """The settings that pre-training and fine-tuning have in common."""

    optimiser: Literal["momentum", "adam"] | Auto = "momentum"
    learning_rate: Positive | Auto = 0.01
    schedule: Literal["constant", "cosine"] = "constant"
    momentum: Fraction = 0.9
    gains: GainSettings | None = None
    l2: NonNegative | Auto = 0.0
    batch_size: Count | Literal["full"] | Auto = "auto"  # type: ignore[assignment]
    augment: AugmentSettings | Auto | None = None
    max_epochs: Count | Auto = "auto"  # type: ignore[assignment]
    cv_stop_factor: NonNegative | None = None
    min_error: NonNegative | None = None
    min_error_change: NonNegative | None = None
    patience: Count | Auto | None = None
    average: Positive | None = None
    monitor: str | Auto = ""

    @model_validator(mode="after")
    def _validate_gains(self) -> Self:
        if self.gains and self.optimiser != "momentum":
            raise ValueError("gains require optimiser=momentum; set gains=null to use adam")
        return self

    def get_batch_size(self, row_count: int) -> int:
        """Return the largest batch size for `row_count` training rows."""
        return min(row_count, self.batch_size) if isinstance(self.batch_size, int) else row_count

    def get_tolerance(self, loss: float) -> float:
        """Return by how much a later epoch's `loss` may exceed the best, and still be kept."""
        return -math.inf

    @property
    def sums_gradients(self) -> bool:
        """Whether a batch's gradient is a sum over its rows, and not a mean."""
        return False

    @property
    def keeps_best_epoch(self) -> bool:
        return False


class RBMSettings(StageSettings[Auto], Generic[Auto]):
    equilibrium: bool | Auto = False
    missing: Literal["sample", "omit"] | Auto = "sample"
    gibbs_steps: GibbsSteps | Auto = 1
    persistent: bool | Auto = False
    temperatures: Temperatures = 1
    sample_visible: bool | Auto = False
    centred: bool = False
    biases: bool = True
    visible_bias: Literal["zero", "data"] = "zero"
    init: Positive | Auto = 0.01
    l1: NonNegative | Auto = 0.0
    sparsity_target: Fraction | None = None
    sparsity_cost: Positive = 0.1
    inputs: Literal["probabilities", "samples"] = "probabilities"
    monitor: Literal["reconstruction", "likelihood"] | Auto = "reconstruction"

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.equilibrium is True and (conflict := self.find_equilibrium_conflict()):
            raise ValueError(f"equilibrium=true cannot be combined with this value of {conflict}")
        if self.missing == "omit" and (self.persistent is True or not self.centred):
            raise ValueError("missing=omit requires centred=true and persistent=false")
        if not self.biases and (self.centred or self.visible_bias == "data"):
            raise ValueError("biases=false requires centred=false and visible_bias=zero")
        if self.temperatures > 1 and not (self.persistent and self.sample_visible):
            raise ValueError(
                f"temperatures={self.temperatures} requires persistent=true and sample_visible=true"
            )
        if isinstance(self.augment, AugmentSettings) and self.inputs == "samples":
            raise ValueError("augment requires inputs=probabilities, since samples are drawn once")
        return self

    def get_tolerance(self, loss: float) -> float:
        """In equilibrium, later epochs have less noise, and the estimates err by about this."""
        return min(1.0, 0.015 * abs(loss)) if self.equilibrium else -math.inf

    def find_equilibrium_conflict(self) -> str | None:
        """Return the name of a setting whose value only contrastive divergence supports."""
        conflicts = {
            "optimiser": self.optimiser == "adam",
            "missing": self.missing == "omit",
            "temperatures": self.temperatures > 1,
            "biases": not self.biases,
            **{n: getattr(self, n) for n in ("gains", "average", "sparsity_target", "augment")},
        }
        return next((name for name, conflict in conflicts.items() if conflict), None)

    @property
    def keeps_best_epoch(self) -> bool:
        return self.monitor == "likelihood" or self.missing == "omit"


class UnlabelledSettings(Section, Generic[Auto]):
    """The settings of semi-supervised fine-tuning."""

    check: bool = True
    spread: Fraction = 0.1  # the fraction of training whose targets are the propagated labels
    hint: NonNegative = 0.0  # the logit bias toward the propagated label
    balance: bool = False
    adversarial: NonNegative | Auto = 0.45  # in median nearest-neighbour distances


class UpDownSettings(Section, Generic[Auto]):
    """The settings of the up-down (wake-sleep) algorithm."""

    gibbs_steps: GibbsSteps = 1
    temperatures: Temperatures | Auto = "auto"  # type: ignore[assignment]
    discriminative: NonNegative = 100.0  # the weight of −log p(label | features) in the loss
    top_alone: Fraction = 0.7  # the fraction of training in which the lower layers are frozen
    rate_factor: NonNegative = 0.05  # of the learning rate, for pre-trained lower layers


class NetworkSettings(StageSettings[Auto], Generic[Auto]):
    activation: Literal["logistic", "rectified"] = "logistic"
    reduction: Literal["mean", "sum"] = "mean"
    init: Positive | Literal["glorot"] = "glorot"
    pretrained_rate_factor: NonNegative = 1.0
    dropout: Fraction | Auto = 0.0
    input_dropout: Fraction | Auto = 0.0
    drop_to: Literal["zero", "usual"] | Auto = "zero"  # input dropout's fill value: 0 or the mode
    group_lasso: NonNegative | Auto = 0.0
    label_smoothing: Fraction | Auto = 0.0
    adversarial: Positive | None = None
    virtual_adversarial: Positive | None = None
    unlabelled: UnlabelledSettings[Auto] | None = None
    up_down: UpDownSettings[Auto] = Field(default_factory=UpDownSettings)
    class_weights: Literal["balanced"] | dict[str | int, NonNegative] | None = None
    calibrate: bool = False
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    centre_inputs: bool = False
    keep: Literal["best", "last"] | Auto = "best"
    monitor: Literal["error", "steady", "accuracy"] = "error"

    @property
    def sums_gradients(self) -> bool:
        return self.reduction == "sum"

    @property
    def keeps_best_epoch(self) -> bool:
        return self.keep == "best"

    @property
    def init_std(self) -> float | None:
        """The standard deviation of random weights, or None for Glorot initialisation."""
        return None if self.init == "glorot" else self.init


if TYPE_CHECKING:
    ResolvedStageSettings = StageSettings[Never]
    ResolvedRBMSettings = RBMSettings[Never]
    ResolvedNetworkSettings = NetworkSettings[Never]
else:  # pydantic would build a subclass for each parametrisation
    ResolvedStageSettings = StageSettings
    ResolvedRBMSettings, ResolvedNetworkSettings = RBMSettings, NetworkSettings
