"""The settings and random generators of the PyTorch back end, for each Python thread."""

import threading
from typing import Any

import numpy as np
import torch

Tensor = Any


class _State(threading.local):
    def __init__(self) -> None:
        self.uses_bfloat16 = False
        self.generators: dict[Any, Any] = {}
        self.seed_sources: dict[Any, np.random.Generator] = {}


state = _State()


def get_generator(device: Any, rng: np.random.Generator) -> Any:
    """Return the generator of `device`, which is reseeded from `rng` whenever that changes.

    So its stream depends only on the NumPy generators, as an exact resume requires.
    """
    if device.type == "meta":
        return None
    if state.seed_sources.get(device) is not rng:
        if device not in state.generators:
            state.generators[device] = torch.Generator(device)
        state.generators[device].manual_seed(int(rng.integers(2**63)))
        state.seed_sources[device] = rng
    return state.generators[device]


def to_tensor(x: Any, device: Any) -> Tensor:
    """Return the NumPy array or tensor `x` on `device`, without waiting for the transfer."""
    if isinstance(x, np.ndarray):
        is_unsupported = x.dtype.kind == "u" and x.itemsize > 1
        if is_unsupported or (x.dtype == np.float64 and device.type == "mps"):
            x = x.astype(np.float32)
        x = torch.from_numpy(x if x.flags.writeable and x.flags.forc else x.copy())
    return x.to(device, non_blocking=device.type == "cuda")
