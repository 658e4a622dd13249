from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dbnrun.backend.numpy import dense, matmul, sparse, threads


def make_batch(rng, row_count, column_count, fraction, background):
    """Return integers, for which float32 is exact. All but `fraction` equal their column's mode."""
    fill_values = rng.integers(-2, 3, column_count) * background
    return np.where(
        rng.random((row_count, column_count)) < fraction,
        rng.integers(-3, 4, (row_count, column_count)),
        fill_values,
    )


@given(
    shape=st.tuples(st.integers(1, 250), st.integers(0, 900), st.integers(0, 900)),
    fractions=st.tuples(*[st.sampled_from([0, 0.1, 1])] * 2),
    background=st.booleans(),
    thread_count=st.integers(0, 3),
    use_tiles=st.booleans(),
)
@example((10, 784, 256), (1, 1), False, 1, True)
@example((130, 899, 333), (0.1, 1), True, 3, True)  # a sparse and a dense pair in one sum
@example((1, 40, 30_000), (1, 1), False, 16, True)  # some threads get nothing
@example((60, 40, 2000), (0.1, 0.1), True, 16, True)
@example((130, 899, 333), (0.1, 0.1), False, 2, False)
def test_every_form_of_a_product_is_exact_on_integers(
    shape, fractions, background, thread_count, use_tiles
):
    (row_count, inputs, outputs), rng = shape, np.random.default_rng(0)
    x, other = (make_batch(rng, row_count, inputs, fraction, background) for fraction in fractions)
    w, delta, b = (
        rng.integers(-3, 4, s) for s in [(inputs, outputs), (row_count, outputs), outputs]
    )
    f = np.float32
    with (
        threads.parallel_region(thread_count) if thread_count else nullcontext(),
        patch.object(dense, "supports_small_kernels") as tiles,
    ):
        tiles.return_value = use_tiles
        up, transposed = (
            matmul.linear(f(x), operand, f(b)) for operand in (f(w), np.asfortranarray(f(w)))
        )
        down, masked = (
            matmul.matmul_transposed(f(delta), f(w), operand) for operand in (None, f(x))
        )
        vectors = matmul.matvec(f(x[0]), f(w)), matmul.matvec(f(w), f(b))
        outer = matmul.sum_outer_products([(f(x), f(delta)), (f(other), f(-2 * delta))])
    x, w, delta = (operand.astype(float) for operand in (x, w, delta))
    for actual in (up, transposed):
        assert_array_equal(actual, x @ w + b)
    assert_array_equal(down, delta @ w.T)
    assert_array_equal(masked * (x != 0), down * (x != 0))
    assert_array_equal(outer, (x - 2 * other).T @ delta)
    assert_array_equal(np.concatenate(vectors), np.r_[x[0] @ w, w @ b])
    assert up.flags.c_contiguous and down.flags.c_contiguous


def test_a_background_is_found_however_it_was_centred(rng):
    x = np.float32(rng.random((200, 600)) < 0.05)
    mean, fill_values = x.mean(axis=0), np.empty(600, np.float32)
    assert sparse.estimate_fill_values(x - mean, fill_values) == pytest.approx(0.05, abs=0.01)
    assert_array_equal(fill_values, -mean)
    assert sparse.estimate_fill_values(rng.random((200, 600), np.float32), fill_values) == 1
    assert not fill_values.any()


def test_a_nan_in_a_sparse_batch_is_not_skipped():
    x, w = np.zeros((64, 300), np.float32), np.ones((300, 200), np.float32)
    x[5, 7] = np.nan
    with threads.parallel_region(1):
        z = matmul.linear(x, w, w[0])
    assert np.isnan(z).all(axis=1).nonzero()[0].tolist() == [5]
