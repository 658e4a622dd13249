"""The top RBM of a deep belief net, whose visible layer ends in a softmax group for the label."""

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import get_backend, ops
from dbnrun.backend.groups import Groups
from dbnrun.backend.ops import get_namespace
from dbnrun.config.stages import ResolvedRBMSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.composite_units import append_label_units
from dbnrun.models.dbn import compute_class_logits
from dbnrun.models.units import Units
from dbnrun.nn.parameter import ArrayDict
from dbnrun.training.stages.base import StepResult
from dbnrun.training.stages.contrastive_divergence import ContrastiveDivergence, UnlabelledBatch


class LabelledRBM:
    """Minimises −log p(features, label) − α·log p(label | features) (Larochelle and Bengio, 2008).

    The second term is needed because the label has little weight among hundreds of features.
    `features` and `targets` are a sample, from which the offsets and biases are initialised.
    """

    def __init__(
        self,
        settings: ResolvedRBMSettings,
        units: Units,
        hidden_count: int,
        class_count: int,
        features: Array,
        targets: Array,
        alpha: float,
    ) -> None:
        self._alpha, self._label_group = alpha, Groups([class_count])
        self._one_hot = get_backend().to_device(identity := np.eye(class_count, dtype=np.float32))
        visible = append_label_units(units, features.shape[1], class_count)
        sample = DataLoader.from_array(np.hstack([features, identity[targets]]))
        self.generative = ContrastiveDivergence(settings, visible, hidden_count, sample)

    def step(
        self,
        parameters: ArrayDict,
        state: ArrayDict,
        features: Array,
        feature_means: Array,
        targets: Array,
        rng: Generator,
    ) -> StepResult:
        """Return the gradients. The second term uses `feature_means`, as classification does."""
        labels = self._one_hot[targets]
        batch = UnlabelledBatch(get_namespace(labels).concat([features, labels], axis=1))
        gradients, next_state, _ = self.generative.step(parameters, state, batch, rng)
        if self._alpha:
            conditional = self.compute_conditional_gradients(
                parameters, state, feature_means, labels, rng
            )
            gradients = {name: gradients[name] + conditional[name] for name in gradients}
        return StepResult(gradients, next_state)

    def compute_conditional_gradients(
        self,
        parameters: ArrayDict,
        state: ArrayDict,
        features: Array,
        labels: Array,
        rng: Generator,
    ) -> ArrayDict:
        """Return the second term's gradients, for one-hot `labels` (n_samples, n_classes).

        Its negative phase keeps the features and samples a wrong label, weighted by the probability
        that the model gives to all wrong labels.
        """
        xp, rbm, count = (
            get_namespace(features),
            self.generative.build_model(parameters, state),
            features.shape[1],
        )
        z, u = ops.linear(features, rbm.weights[:count], rbm.hidden_bias), rbm.weights[count:]
        logits = compute_class_logits(z, u, rbm.visible_bias[count:])
        p_wrong = 1 - xp.vecdot(xp.exp(ops.log_softmax(logits)), labels)
        wrong_labels = ops.sample_categorical(
            xp.where(labels > 0, -np.inf, logits), self._label_group, rng
        )
        (v0, h0), (v1, h1) = (
            self.generative.parameterization.subtract_offsets(
                xp.concat([features, y], axis=1), ops.sigmoid(z + y @ u), state
            )
            for y in (labels, wrong_labels)
        )
        weight = self._alpha * p_wrong[:, None] / len(features)
        return {
            "weights": rbm.connection.compute_weight_gradient(
                [(weight * v1, h1), (-weight * v0, h0)]
            ),
            "visible_bias": ops.sum_rows(weight * (v1 - v0)),
            "hidden_bias": ops.sum_rows(weight * (h1 - h0)),
        }
