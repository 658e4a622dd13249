"""The deep autoencoder (Hinton and Salakhutdinov, 2006).

The RBMs are unrolled into an encoder and a symmetric decoder, with a linear latent code between
them. Backpropagation then minimises the reconstruction loss.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from dbnrun.backend import get_backend, ops
from dbnrun.config.stages import ResolvedNetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.composite_units import CompositeUnits
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import clamp
from dbnrun.nn.activations import IDENTITY
from dbnrun.nn.layers import Dense, Layer
from dbnrun.tasks import NetworkTask
from dbnrun.training.stages.finetuning import Finetuning
from dbnrun.training.stages.network_stage import LabelledBatch, LabelledDataset

_MONITORED_ROWS = 2000


class AutoencoderTraining(Finetuning):
    """A missing value (NaN) is no target, and as an input it is replaced by the mean."""

    def __init__(
        self,
        settings: ResolvedNetworkSettings,
        encoder_sizes: Sequence[int],
        task: NetworkTask,
        rbms: Sequence[RBM],
        train: DataLoader,
        validation: DataLoader | None = None,
    ) -> None:
        self.code_depth, self._has_missing = len(encoder_sizes), train.has_missing_values()
        self._mean_input, held_out = get_backend().to_device(train.estimate_mean()), None
        if validation:
            x = validation.subsample_evenly(_MONITORED_ROWS)
            held_out = LabelledDataset(
                DataLoader.from_array(clamp(self._mean_input, x)), ops.to_numpy(x)
            )
        hidden_sizes = [*encoder_sizes, *reversed(encoder_sizes[:-1])]
        super().__init__(
            settings, hidden_sizes, task, rbms, LabelledDataset(train, np.zeros(0)), held_out
        )

    def _build_pretrained_layers(self) -> dict[int, Layer]:
        """Each RBM initialises an encoder layer and, with W transposed, a decoder layer."""
        layers = super()._build_pretrained_layers()
        for index, rbm in enumerate(self._rbms):
            activation = self._activation if index else IDENTITY
            if not isinstance(rbm.visible, CompositeUnits):  # their pre-activations are not means
                weights, bias = (
                    activation.rbm_scale * x for x in (rbm.weights.T, rbm.visible_bias)
                )
                layers[2 * self.code_depth - 1 - index] = Dense(weights, bias, activation)
        return layers

    def _is_pretrained(self, layer_index: int) -> bool:
        return super()._is_pretrained(min(layer_index, 2 * self.code_depth - 1 - layer_index))

    def iter_batches(self, epoch: int, rng: np.random.Generator) -> Iterator[LabelledBatch]:
        for (x,) in self._train.loader.iter_batches(
            self.settings.get_batch_size(self.row_count), rng
        ):
            yield LabelledBatch(clamp(self._mean_input, x) if self._has_missing else x, targets=x)
