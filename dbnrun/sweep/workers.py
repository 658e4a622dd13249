"""Where a sweep's tasks run: in this process, in local processes, or on Dask."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import loky
import psutil

from dbnrun.backend.numpy import threads
from dbnrun.errors import RunError, require_extra

_MAX_ATTEMPTS = 3


class _InlineExecutor(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


class _ProcessExecutor(ThreadPoolExecutor):
    """A crash breaks a whole pool, so each job has a pool of one, and a thread that replaces it."""

    def __init__(self, jobs: int) -> None:
        super().__init__(jobs)
        self._environment = dict.fromkeys(
            threads.THREAD_VARIABLES, str(max(1, threads.get_available_threads() // jobs))
        )
        self._pools: dict[int, loky.ProcessPoolExecutor] = {}
        self._lock, self._closed = threading.Lock(), False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._run_in_process, function, *args, **kwargs)

    def _run_in_process(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        thread_id = threading.get_ident()
        for _ in range(_MAX_ATTEMPTS):
            try:
                with self._lock:
                    if self._closed:
                        break
                    if thread_id not in self._pools:
                        self._pools[thread_id] = loky.ProcessPoolExecutor(
                            1,
                            initializer=_initialize_worker,
                            initargs=(os.getpid(),),
                            env=self._environment,
                        )
                    future = self._pools[thread_id].submit(function, *args, **kwargs)
                return future.result()
            except loky.BrokenProcessPool:
                with self._lock:
                    self._pools.pop(thread_id).shutdown()
        raise RunError(f"its worker process died {_MAX_ATTEMPTS} times; it may need more memory")

    def close(self) -> None:
        """Terminate the workers. Runs are safe to kill at any moment."""
        with self._lock:
            self._closed = True
            for pool in self._pools.values():
                pool.shutdown(kill_workers=True)
        self.shutdown(cancel_futures=True)


def _initialize_worker(parent_pid: int) -> None:
    """Ignore Ctrl-C, which the parent handles, and exit when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent_pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    os._exit(1)


@contextmanager
def create_executor(jobs: int, scheduler: str | None) -> Iterator[Executor]:
    if scheduler:
        with require_extra("dask"):
            from distributed import Client
        try:
            client = Client(scheduler, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise RunError(
                f"{scheduler}: cannot connect to the Dask scheduler ({error})"
            ) from error
        with client:
            yield client.get_executor(pure=False)
    elif jobs == 1:
        yield _InlineExecutor()
    else:
        processes = _ProcessExecutor(jobs)
        try:
            yield processes
        finally:
            processes.close()
