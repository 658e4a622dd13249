import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import read_json

import dbnrun
from dbnrun.backend.numpy import threads
from dbnrun.runs.history import read_history


class Blas:
    """Its count belongs to the process, as OpenBLAS's does, or to each thread, as MKL's does."""

    def __init__(self, count, per_thread):
        self._first, self._held = count, threading.local() if per_thread else SimpleNamespace()
        self.threading_layer = "intel" if per_thread else "pthreads"

    @property
    def num_threads(self):
        return getattr(self._held, "count", self._first)

    def set_num_threads(self, count):
        self._held.count = count


@pytest.fixture
def machine(monkeypatch):
    def build(cores, *libraries):
        monkeypatch.setattr(threads, "count_cores", lambda: cores)
        monkeypatch.setattr(
            threads, "get_blas_controller", lambda: SimpleNamespace(lib_controllers=libraries)
        )
        return libraries

    return build


@pytest.mark.parametrize("per_thread", [False, True])
def test_overlapping_limits_all_hold_and_leave_every_thread_as_it_was(machine, per_thread):
    (blas,) = machine(8, Blas(8, per_thread))
    entered, left, counts = threading.Event(), threading.Event(), []

    def run_second_thread():
        with threads.limit_blas_threads(2):
            counts.append((blas.num_threads, threads.get_available_threads()))
            entered.set()
            left.wait()
            counts.append(blas.num_threads)
        counts.append(blas.num_threads)

    with threads.limit_blas_threads(1):
        (other := threading.Thread(target=run_second_thread)).start()
        entered.wait()
        counts.append(blas.num_threads)
    left.set()
    other.join()
    assert counts == [(2 if per_thread else 1, 8), 1, 2, 8] and blas.num_threads == 8


@pytest.mark.skipif(
    not threads.get_blas_controller().lib_controllers, reason="this BLAS has no thread control"
)
def test_any_python_thread_can_limit_the_real_blas():
    def get_limited_counts():
        with threads.limit_blas_threads(1):
            return {
                library.num_threads for library in threads.get_blas_controller().lib_controllers
            }

    with ThreadPoolExecutor(1) as pool:
        assert get_limited_counts() == pool.submit(get_limited_counts).result() == {1}


@pytest.mark.parametrize(
    ("cores", "claimed", "rows", "expected"),
    [(2, [16], 512, 2), (64, [64], 8, 1), (64, [4], 512, 4), (64, [64], 128, 16), (6, [], 512, 6)],
)
def test_threads_follow_the_cores_the_users_limit_and_the_work(
    machine, cores, claimed, rows, expected
):
    machine(cores, *(Blas(count, False) for count in claimed))
    assert threads.choose_thread_count(rows, 784 * 800) == expected


def test_one_thread_and_two_differ_by_rounding_alone(tiny, monkeypatch):
    big = ["layers=[700,500]", "pretrain.sample_visible=true", "finetune.learning_rate=1e-3"]
    for stage in ("pretrain", "finetune"):
        big += [f"{stage}.batch_size=full", f"{stage}.max_epochs=3", f"{stage}.optimiser=momentum"]
    for name, count in (("one", 1), ("all", 2)):
        monkeypatch.setattr(threads, "get_available_threads", lambda count=count: count)
        dbnrun.run(tiny, *big, out=name)
    counts = [
        [s["threads"] for s in read_json(f"{n}/run.json")["stages"].values()]
        for n in ("one", "all")
    ]
    assert counts == [[1, 1, 1], [1, 2, 2]]
    for one, two in zip(*(read_history(Path(n)).values() for n in ("one", "all")), strict=True):
        assert np.allclose([e.train_loss for e in one], [e.train_loss for e in two], rtol=1e-3)


def test_parallel_map_keeps_the_order_and_the_thread_count(monkeypatch):
    monkeypatch.setattr(threads, "get_available_threads", lambda: 3)
    before, consumed = (
        [library.num_threads for library in threads.get_blas_controller().lib_controllers],
        [],
    )
    results = threads.parallel_map(lambda n: n * n, (consumed.append(n) or n for n in range(100)))
    assert next(results) == 0 and len(consumed) == 12
    assert list(results) == [n * n for n in range(1, 100)]
    assert [
        library.num_threads for library in threads.get_blas_controller().lib_controllers
    ] == before


@pytest.mark.parametrize(("is_fast", "expected"), [(True, (2, {1})), (False, (0, {2}))])
def test_either_the_parallel_region_or_blas_has_the_threads(monkeypatch, is_fast, expected):
    monkeypatch.setattr(threads, "has_fast_thread_pool", lambda: is_fast)
    with threads.parallel_region(2):
        counts = {library.num_threads for library in threads.get_blas_controller().lib_controllers}
        assert (threads.count_product_threads(10, 1), counts) == expected
    assert threads.count_product_threads(10, 1) == 0
