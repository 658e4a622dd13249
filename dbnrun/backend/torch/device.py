"""The PyTorch back end on one device."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from dbnrun.arrays import Array
from dbnrun.backend.base import Backend, Item, Result
from dbnrun.backend.numpy import threads
from dbnrun.backend.torch.state import Tensor, state, to_tensor
from dbnrun.errors import DbnrunError

_MAX_CACHED_FRACTION = 0.25  # of the free device memory, for one data set
_PREFETCHED_ELEMENTS = 2**24


class TorchBackend(Backend):
    """`device` is cpu, cuda or mps. With `precision` bfloat16, only matrix products use it."""

    def __init__(self, device: str, precision: str) -> None:
        self._uses_bfloat16, self.is_host = precision == "bfloat16", device == "cpu"
        try:
            probe = torch.ones((2, 2), dtype=getattr(torch, precision), device=device)
            self._device = (probe @ probe).device
        except (AssertionError, RuntimeError, TypeError) as error:
            cause = str(error).strip().partition("\n")[0].partition(". ")[0]
            raise DbnrunError(
                f"device={device}: cannot be used ({cause}); set device=cpu"
            ) from error

    @contextmanager
    def activate(self) -> Iterator[None]:
        previous, state.uses_bfloat16 = state.uses_bfloat16, self._uses_bfloat16
        convolutions = torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False)
        try:
            # The idle threads of NumPy's BLAS would compete with PyTorch's for the cores.
            with torch.inference_mode(), threads.limit_blas_threads(1), convolutions:
                yield
        except torch.OutOfMemoryError as error:
            raise MemoryError from error
        finally:
            state.uses_bfloat16 = previous

    def to_device(self, x: Array) -> Tensor:
        return to_tensor(x, self._device)

    def copy(self, x: Array) -> Tensor:
        return self.to_device(x).clone(memory_format=torch.contiguous_format)

    def can_cache(self, byte_count: int) -> bool:
        if self._device.type != "cuda":
            return super().can_cache(byte_count)
        return bool(byte_count <= _MAX_CACHED_FRACTION * torch.cuda.mem_get_info()[0])

    def get_prefetch_row_count(self, feature_count: int) -> int:
        if self.is_host:
            return super().get_prefetch_row_count(feature_count)
        return _PREFETCHED_ELEMENTS // feature_count

    def choose_thread_count(self, row_count: int, weight_count: int) -> int:
        return min(torch.get_num_threads(), super().choose_thread_count(row_count, weight_count))

    @contextmanager
    def optimize_for_steps(self, row_count: int, weight_count: int) -> Iterator[None]:
        previous = torch.get_num_threads()
        torch.set_num_threads(self.choose_thread_count(row_count, weight_count))
        try:
            yield
        finally:
            torch.set_num_threads(previous)

    def optimize_for_chunk(self, row_count: int, weight_count: int) -> AbstractContextManager[None]:
        return nullcontext()

    def map_chunks(
        self, function: Callable[[Item], Result], chunks: Iterable[Item]
    ) -> Iterator[Result]:
        return map(function, chunks)
