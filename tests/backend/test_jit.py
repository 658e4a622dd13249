import ctypes.util
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import pytest
from helpers import start_process

from dbnrun.backend.numpy import matmul, threads
from dbnrun.backend.numpy.jit import jit_kernel
from dbnrun.backend.ops import dropout


def test_a_function_compiles_where_there_is_nowhere_to_cache_it():
    assert jit_kernel(eval("lambda x: x + 1"))(1) == 2  # it has no file for a cache to go beside


def test_training_works_with_numba_turned_off_or_its_cache_emptied(tiny, tmp_path):
    def train(**variables):
        run = [
            "run",
            tiny,
            "pretrain=null",
            "finetune.max_epochs=1",
            "--out",
            len(list(tmp_path.iterdir())),
        ]
        with start_process(*run, env=os.environ | variables) as process:
            assert process.wait() == 0, process.stderr.read()

    train(NUMBA_DISABLE_JIT="1")
    train(NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    for path in (tmp_path / "cache").rglob("*.nb?"):
        path.write_bytes(b"")
    train(NUMBA_CACHE_DIR=str(tmp_path / "cache"))


def compute_noisy_product(_=None):
    rng = np.random.default_rng(0)
    x, w = rng.random((100, 400), np.float32), rng.random((400, 300), np.float32)
    with threads.parallel_region(2):
        return [
            matmul.linear(dropout(x, fraction, rng, None), w, w[0]) for fraction in (0.1, 0.9) * 5
        ]


def test_python_threads_can_train_at_once():
    with ThreadPoolExecutor(3) as pool:
        assert all(
            np.array_equal(result, compute_noisy_product())
            for result in pool.map(compute_noisy_product, range(6))
        )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only Unix forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_train_after_its_parent_has():
    expected = compute_noisy_product()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert np.array_equal(pool.submit(compute_noisy_product).result(60), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="GNU OpenMP")
def test_a_child_forked_after_another_library_used_openmp_does_not_hang():
    script = """
import ctypes, os, signal
task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL("libgomp.so.1").GOMP_parallel(task, None, 2, 0)
if pid := os.fork():
    raise SystemExit(os.waitpid(pid, 0)[1] != 0)
signal.alarm(60)
from test_jit import compute_noisy_product
compute_noisy_product()
os._exit(0)
"""
    search_path = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": search_path}, check=True
    )


def add_one(x):
    return x + 1


def test_the_cache_is_written_under_its_lock_and_a_failed_write_is_ignored(monkeypatch):
    is_locked = []

    def fail_to_save(cache, *_):
        with pytest.raises(filelock.Timeout):
            cache._create_lock().acquire(timeout=0)
        is_locked.append(True)
        raise OSError("No space left on device")

    monkeypatch.setattr("numba.core.caching.Cache._save_overload", fail_to_save)
    assert jit_kernel(add_one)(1) == 2 and is_locked
