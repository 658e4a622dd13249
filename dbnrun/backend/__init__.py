"""Back ends: arrays, fused ops, random numbers, threads and devices.

Code above this package uses the Array API (`get_namespace`) and the functions of `ops`. Both
dispatch on the type of their arguments.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dbnrun.backend.base import Backend
from dbnrun.errors import require_extra

_NUMPY = Backend()
_active_backend = ContextVar("backend", default=_NUMPY)


def create_backend(name: str = "numpy", device: str = "cpu", precision: str = "float32") -> Backend:
    """Return the back end for these settings. Another device or precision implies PyTorch.

    Raises `DbnrunError` if PyTorch is not installed or `device` cannot be used.
    """
    if (name, device, precision) == ("numpy", "cpu", "float32"):
        return _NUMPY
    with require_extra("torch"):
        from dbnrun.backend.torch.device import TorchBackend
    return TorchBackend(device, precision)


def get_backend() -> Backend:
    """Return the back end that `use_backend` has activated, or else NumPy's."""
    return _active_backend.get()


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Make `backend` the one on which this thread allocates and computes."""
    token = _active_backend.set(backend)
    try:
        with backend.activate():
            yield
    finally:
        _active_backend.reset(token)
