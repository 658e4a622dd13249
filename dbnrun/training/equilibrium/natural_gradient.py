"""An RBM's natural gradient, in a Kronecker-factored form (Martens and Grosse, 2015).

Along the directions that separate the modes, a small change of the parameters moves much of the
probability. Dividing the centred gradient by both layers' covariances evens that out.
"""

from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array, compute_nanmean
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.backend.random import make_rng
from dbnrun.models.neighbours import compute_principal_components

_COMPONENT_COUNT = 12
_VISIBLE_DAMPING, _HIDDEN_DAMPING = 0.02, 0.05  # added to the variances
_MAX_LOG_PROB_STD = 0.3  # of the change that one gradient makes to log p(v)


class Whitening(NamedTuple):
    """A linear map A, for which AAᵀ approximates the inverse covariance of the visible units.

    A standardises each unit, and shrinks the first principal components to a variance of 1.
    """

    mean: Array  # shape (n_visible,)
    scale: Array  # shape (n_visible, 1)
    components: Array  # shape (n_visible, n_components)
    shrinkage: Array  # shape (n_components, 1)

    @classmethod
    def fit(cls, sample: Array) -> "Whitening":
        """`sample` is a NumPy array of shape (n_samples, n_visible), and may contain NaN."""
        centred = np.nan_to_num(sample - (mean := compute_nanmean(sample)))
        centred *= (scale := 1 / np.sqrt(np.square(centred).mean(axis=0) + _VISIBLE_DAMPING))
        components = compute_principal_components(centred, _COMPONENT_COUNT, make_rng(0))
        stds = (centred @ components).std(axis=0)
        return cls(mean, scale[:, None], components, 1 - 1 / stds.clip(1)[:, None])

    def apply(self, x: Array) -> Array:
        """Return Ax, for `x` of shape (n_visible, n_columns)."""
        return get_namespace(x).multiply(self.scale, self._shrink(x))

    def apply_transposed(self, x: Array) -> Array:
        return self._shrink(self.scale * x)

    def _shrink(self, x: Array) -> Array:
        excess = self.components @ (self.shrinkage * (self.components.T @ x))
        return get_namespace(x).subtract(x, excess)


def compute_natural_gradient(
    v0: Array,
    h0: Array,
    vk: Array,
    hk: Array,
    chain_weights: Array,
    penalty: Array,
    weight_mask: Array,
    whitening: Whitening,
    learning_rate: float,
) -> dict[str, Array]:
    """Return the natural gradient of −log p for each parameter.

    Parameters
    ----------
    v0, h0 : a batch of data, and its hidden means.
    vk, hk : the chains, and their hidden means.
    chain_weights : shape (n_chains,), with sum 1.
    penalty : the gradient of the weights' regulariser.
    weight_mask : 1 for each weight that is trained, and otherwise 0.
    """
    xp, hidden_mean = get_namespace(v0), ops.mean_rows(h0)
    h0, hk = h0 - hidden_mean, hk - hidden_mean

    # The centred gradients: ⟨(v − μ)(h − λ)ᵀ⟩, ⟨v⟩ and ⟨h⟩, of the model minus the data.
    db, dc = chain_weights @ vk - ops.mean_rows(v0), chain_weights @ hk
    dw = ops.sum_outer_products([(vk, hk * chain_weights[:, None]), (v0, h0 / -len(h0))])
    dw += penalty - whitening.mean[:, None] * dc

    # Divide by the covariances.
    covariance = ops.sum_outer_products([(h0, h0), (hk, hk)]) / (len(h0) + len(hk))
    covariance += _HIDDEN_DAMPING * xp.eye(len(dc), dtype=dc.dtype, device=dc.device)
    precision = ops.invert_matrix(covariance)
    dw = whitening.apply(whitening.apply_transposed(weight_mask * dw))
    dw = weight_mask * ops.linear(dw, precision, 0 * dc)
    db, dc = whitening.apply(whitening.apply_transposed(db[:, None]))[:, 0], dc @ precision

    # Undo the centring, and shorten a step that would change log p too much.
    dc = dc - whitening.mean @ dw
    changes = learning_rate * (vk @ db + xp.vecdot(ops.linear(vk, dw, dc), hk))
    factor = 1 / xp.clip(xp.std(changes) / _MAX_LOG_PROB_STD, 1.0, None)
    return {
        "weights": factor * dw,
        "visible_bias": factor * (db - dw @ hidden_mean),
        "hidden_bias": factor * dc,
    }
