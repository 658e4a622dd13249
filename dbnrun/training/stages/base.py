"""The interface between a training algorithm and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.config.stages import ResolvedStageSettings
from dbnrun.nn.parameter import ArrayDict, Parameter
from dbnrun.training.early_stopping import EpochRecord


class HasArrays(Protocol):
    def map_arrays(self, function: Callable[[Array], Array]) -> Self: ...


Batch = TypeVar("Batch")
"""A stage's own named tuple, with a field `inputs` of shape (batch_size, n_inputs)."""
Result = TypeVar("Result", bound=HasArrays)


class StepResult(NamedTuple):
    gradients: ArrayDict  # a parameter without one is frozen
    state: ArrayDict = {}  # the entries that change
    loss: Array | None = None  # summed over the batch


class Stage(ABC, Generic[Batch, Result]):
    """The trainer moves the parameters against the gradients, and carries the state forward."""

    settings: ResolvedStageSettings
    row_count: int  # in one epoch
    applies_weight_decay = False  # True if `step` includes it in its gradients

    @abstractmethod
    def init_parameters(self, seed: int, name: str) -> tuple[dict[str, Parameter], ArrayDict]:
        """Return the parameters and the initial state, as NumPy arrays."""

    @abstractmethod
    def iter_batches(self, epoch: int, rng: Generator) -> Iterator[Batch]:
        """Yield the mini-batches of `epoch`, counted from 1."""

    @abstractmethod
    def step(
        self, parameters: ArrayDict, state: ArrayDict, batch: Batch, rng: Generator
    ) -> StepResult:
        """Compute the gradients for one batch. This must be pure, and must not branch on values."""

    def refresh_state(self, parameters: ArrayDict, state: ArrayDict, rng: Generator) -> ArrayDict:
        """Return the entries of the state that change once per epoch, after its last step."""
        return {}

    @abstractmethod
    def evaluate_epoch(
        self, epoch: int, parameters: ArrayDict, state: ArrayDict, mean_loss: float, rng: Generator
    ) -> EpochRecord:
        """Return the metrics of `epoch`, in whose steps the loss per row was `mean_loss`."""

    @abstractmethod
    def build_model(self, parameters: ArrayDict, state: ArrayDict) -> Result: ...

    def finish_model(self, model: Result, rng: Generator) -> Result:
        """Return the stage's result, from the `model` of the kept epoch."""
        return model
