"""CTC against the enumeration of all paths, and against finite differences."""

from collections import defaultdict
from functools import cache
from itertools import groupby, product

import numpy as np
import pytest
from helpers import compute_finite_differences
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dbnrun.tasks import Transcription, ctc

TASK = Transcription("ab", frame_count=5)
STRINGS = st.text("ab", min_size=1, max_size=3)


def spell(path):
    return "".join("-ab"[token] for token, _ in groupby(path) if token)


def enumerate_strings(outputs):
    p, totals = np.exp(TASK.compute_log_probabilities(outputs[None])[0]), defaultdict(float)
    for path in product(range(3), repeat=5):
        totals[spell(path)] += p[range(5), path].prod()
    return totals


@given(st.lists(STRINGS, min_size=1, max_size=4), st.integers(0, 100))
def test_the_loss_sums_all_paths_and_its_gradient_matches_finite_differences(labels, seed):
    outputs = 2 * np.random.default_rng(seed).normal(size=(len(labels), 15))
    targets = TASK.encode_labels(np.array(labels))
    losses, delta = TASK.compute_loss_and_gradient(outputs, targets)
    expected = [enumerate_strings(row)[label] for row, label in zip(outputs, labels, strict=True)]
    assert_allclose(np.exp(-losses), expected)
    gradient = compute_finite_differences(
        lambda: TASK.compute_loss_and_gradient(outputs, targets)[0].sum(), outputs
    )
    assert_allclose(delta, gradient, atol=1e-6)


def test_a_prediction_is_the_best_path_with_the_probability_of_its_whole_string(rng):
    outputs = 2 * rng.normal(size=(40, 15))
    outputs[0] = [9, 0, 0] * 5  # the empty string
    labels, probabilities = TASK.format_predictions(outputs).values()
    for row, label, probability in zip(outputs, labels, probabilities, strict=True):
        assert label == spell(row.reshape(5, 3).argmax(axis=1))
        assert probability == pytest.approx(enumerate_strings(row)[label], abs=1e-7)


def test_repeats_need_a_frame_between_them():
    targets = TASK.encode_labels(np.array(["a", "ab", "aab", "bbb"]))
    assert ctc.count_required_frames(targets).tolist() == [1, 2, 4, 5]


@given(st.lists(st.integers(0, 2), min_size=5, max_size=5), st.text("abc", min_size=1, max_size=6))
def test_the_character_error_rate_is_the_edit_distance(path, label):
    @cache
    def compute_distance(a, b):
        if not a or not b:
            return len(a + b)
        substitution = compute_distance(a[1:], b[1:]) + (a[0] != b[0])
        return min(substitution, 1 + compute_distance(a[1:], b), 1 + compute_distance(a, b[1:]))

    targets = TASK.encode_labels(np.array([label, "a" * 7]))[:1]
    scores = TASK.compute_scores([np.eye(3)[path].reshape(1, -1)], targets)
    assert scores["character_error_rate"] == compute_distance(spell(path), label) / len(label)
    assert scores["correct"] == (spell(path) == label)


def test_the_initial_bias_gives_the_blank_its_share_of_the_frames():
    task = Transcription("abc", frame_count=20)
    p = np.exp(task.compute_initial_bias(task.encode_labels(np.array(["abc", "cabba"]))))
    assert_allclose(p / p.sum(), [16 / 20, *[4 / 20 / 3] * 3], rtol=1e-5)
