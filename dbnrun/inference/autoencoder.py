"""Inference with an autoencoder."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

from dbnrun.arrays import Array, iter_chunks
from dbnrun.backend import get_backend
from dbnrun.data.preprocessing.decoding import decode_inputs
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.inference.anomaly import compute_novelty_penalties
from dbnrun.inference.model import Data, Model
from dbnrun.nn.network import Network
from dbnrun.tasks import NetworkTask, Reconstruction, Scores


@dataclass(frozen=True, repr=False)
class Autoencoder(Model):
    """A model whose network reconstructs its input."""

    task: Reconstruction = field(kw_only=True)

    def evaluate(self, data: Data) -> Scores:
        return self.compute_scores(iter_chunks(self.read_data(data, "test").x))

    def compute_scores(self, raw_chunks: Iterable[Array]) -> Scores:
        return self.task.compute_scores(
            get_backend().map_chunks(self._compute_outputs_and_targets, raw_chunks)
        )

    def compute_anomaly_scores(self, raw: Array) -> Array:
        """Return the squared reconstruction error, plus penalties for unseen values."""
        errors, _ = self.task.compute_loss_and_gradient(*self._compute_outputs_and_targets(raw))
        return errors + compute_novelty_penalties(self.encoder, raw)

    def reconstruct_rows(self, raw: Array) -> Array:
        self.require_raw_inputs("reconstruct")
        return decode_inputs(self.encoder, self.task.predict_values(next(self.iter_outputs([raw]))))

    def decode_features(self, h: Array) -> Array:
        return decode_inputs(
            self.encoder, self.task.predict_values(self.network.get_decoder().compute_outputs(h))
        )

    def _compute_outputs_and_targets(self, raw: Array) -> tuple[Array, Array]:
        return next(self.iter_outputs([raw])), self.encoder.transform_with_nan(raw)


def create_model(encoder: Encoder, network: Network, task: NetworkTask | None) -> Model:
    """Return an `Autoencoder` if `network` has a latent code, and otherwise a `Model`."""
    if network.code_depth:
        return Autoencoder(encoder, network, task=cast(Reconstruction, task))
    return Model(encoder, network, task)
