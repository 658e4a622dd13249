"""The validation and calibration that all stages which produce a network share."""

from abc import abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import get_backend, ops
from dbnrun.config.stages import ResolvedNetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.nn.network import Network
from dbnrun.nn.parameter import ArrayDict
from dbnrun.tasks import NetworkTask
from dbnrun.training.early_stopping import EpochRecord
from dbnrun.training.stages.base import Batch, Stage


class LabelledBatch(NamedTuple):
    inputs: Array
    targets: Array
    sample_weights: Array | None = None


class LabelledDataset(NamedTuple):
    loader: DataLoader
    targets: Array
    sample_weights: Array | None = None  # with a mean of 1

    def select(self, indices: Array) -> "LabelledDataset":
        weights = None if self.sample_weights is None else self.sample_weights[indices]
        return LabelledDataset(self.loader.select(indices), self.targets[indices], weights)

    def iter_batches(self, batch_size: int, rng: Generator) -> "map[LabelledBatch]":
        get_weights = None if self.sample_weights is None else self.sample_weights.take
        return map(
            LabelledBatch._make,
            self.loader.iter_batches(
                batch_size, rng, partial(self.targets.take, axis=0), get_weights
            ),
        )


def predict_outputs(network: Network, loader: DataLoader) -> Array:
    """Return the outputs for all rows of `loader`, as a NumPy array (n_samples, n_outputs)."""
    network = network.map_arrays(get_backend().to_device)
    return np.concatenate([ops.to_numpy(network.compute_outputs(x)) for x in loader.iter_chunks()])


class NetworkStage(Stage[Batch, Network]):
    settings: ResolvedNetworkSettings

    def __init__(
        self,
        settings: ResolvedNetworkSettings,
        task: NetworkTask,
        train: LabelledDataset,
        validation: LabelledDataset | None,
    ) -> None:
        self.settings, self.row_count = settings, len(train.loader)
        self._task, self._train, self._validation = task, train, validation

    @abstractmethod
    def build_network(self, parameters: ArrayDict, state: ArrayDict) -> Network:
        """Return the uncalibrated network."""

    def evaluate_epoch(
        self, epoch: int, parameters: ArrayDict, state: ArrayDict, mean_loss: float, rng: Generator
    ) -> EpochRecord:
        """The training loss is the mean over the epoch's batches, each before its update."""
        if self._validation is None:
            return EpochRecord(epoch, mean_loss, mean_loss)
        loader, targets, weights = self._validation
        outputs = predict_outputs(self.build_network(parameters, state), loader)
        score = self._task.compute_validation_metric(outputs, targets)
        if self.settings.calibrate:
            outputs = outputs * self._task.fit_inverse_temperature(outputs, targets, weights)
        loss = self._task.compute_mean_loss(outputs, targets, weights)
        return EpochRecord(epoch, mean_loss, mean_loss, loss, score)

    def build_model(self, parameters: ArrayDict, state: ArrayDict) -> Network:
        network = self.build_network(parameters, state)
        if not (self.settings.calibrate and self._validation):
            return network
        loader, targets, weights = self._validation
        outputs = predict_outputs(network, loader)
        return network.scale_logits(self._task.fit_inverse_temperature(outputs, targets, weights))
