"""The two parameterisations in which an RBM can be trained."""

from dataclasses import dataclass

import numpy as np

from dbnrun.arrays import Array
from dbnrun.models.connections import Connection
from dbnrun.models.rbm import RBM
from dbnrun.models.units import Units
from dbnrun.nn.parameter import ArrayDict

_OFFSET_EMA_RATE = 0.01


@dataclass(frozen=True)
class StandardParameterization:
    """The parameters are the RBM's W, b and c."""

    visible: Units
    connection: Connection

    def init_state(self, visible_count: int, hidden_count: int) -> dict[str, Array]:
        return {}

    def build_rbm(self, parameters: ArrayDict, state: ArrayDict) -> RBM:
        w, b = parameters["weights"], parameters["visible_bias"]
        c = self.connection.repeat_bias(parameters["hidden_bias"])
        return RBM(w, b, c, self.visible, connection=self.connection)

    def subtract_offsets(self, v: Array, h: Array, state: ArrayDict) -> tuple[Array, Array]:
        return v, h

    def update_offsets(
        self, parameters: ArrayDict, state: ArrayDict, hidden_mean: Array
    ) -> dict[str, Array]:
        return {}


@dataclass(frozen=True)
class CentredParameterization(StandardParameterization):
    """The centring trick, which learns from v − μ and h − λ (Melchior et al., 2016).

    μ is `visible_offset`, the mean input, and λ is a moving average of the hidden states. The
    parameters are W, b̃ and c̃, and the RBM's biases are b = b̃ + drift − Wλ and c = c̃ − Wᵀμ.
    """

    visible_offset: Array

    def init_state(self, visible_count: int, hidden_count: int) -> dict[str, Array]:
        return {
            "hidden_offset": np.full(hidden_count, 0.5, np.float32),
            "drift": np.zeros(visible_count, np.float32),
        }

    def build_rbm(self, parameters: ArrayDict, state: ArrayDict) -> RBM:
        rbm, connection = super().build_rbm(parameters, state), self.connection
        w, hidden_offset = rbm.weights, state["hidden_offset"]
        return rbm._replace(
            visible_bias=rbm.visible_bias + state["drift"] - connection.map_down(hidden_offset, w),
            hidden_bias=rbm.hidden_bias - connection.map_up(self.visible_offset, w),
        )

    def subtract_offsets(self, v: Array, h: Array, state: ArrayDict) -> tuple[Array, Array]:
        return v - self.visible_offset, h - state["hidden_offset"]

    def update_offsets(
        self, parameters: ArrayDict, state: ArrayDict, hidden_mean: Array
    ) -> dict[str, Array]:
        """Return the state with λ moved toward `hidden_mean`, and a drift that preserves b."""
        change = _OFFSET_EMA_RATE * (hidden_mean - state["hidden_offset"])
        drift = state["drift"] + self.connection.map_down(change, parameters["weights"])
        return {"hidden_offset": state["hidden_offset"] + change, "drift": drift}
