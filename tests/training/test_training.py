import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbnrun.arrays import RowView
from dbnrun.config.stages import NetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.optim.schedules import compute_cosine_factor
from dbnrun.training.early_stopping import EpochRecord, History


def find_first_stop(train, validation, **rules):
    history = History(NetworkSettings(max_epochs=5, **rules))
    for number, (train_loss, validation_loss) in enumerate(zip(train, validation, strict=True), 1):
        history.append(EpochRecord(number, train_loss, train_loss, validation_loss))
        if reason := history.get_stop_reason():
            return number, reason
    return None


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, (5, "max_epochs")),
        ({"cv_stop_factor": 0.2}, (3, "cv_stop_factor")),  # a rise of 0.25 > 0.2 × 1
        ({"cv_stop_factor": 0.25}, (4, "cv_stop_factor")),  # 0.25 is not more than 0.25 × 1
        ({"cv_stop_factor": 0.45}, (4, "cv_stop_factor")),  # 0.5 > 0.45 × 1, though < 0.45 × 1.25
        ({"cv_stop_factor": 0.6}, (5, "max_epochs")),  # the rise is from the last, not the lowest
        ({"min_error": 2.0}, (2, "min_error")),
        ({"min_error_change": 0.25}, (4, "min_error_change")),
        ({"patience": 2}, (4, "patience")),
    ],
)
def test_stop_rules_worked_by_hand(rules, expected):
    assert find_first_stop([3, 2, 1, 1.25, 1], [2, 1, 1.25, 1.75, 1.5], **rules) == expected


def test_rules_on_validation_are_idle_without_it():
    assert find_first_stop([5, 4, 3, 2, 1], [None] * 5, patience=1, cv_stop_factor=0.0)[0] == 5


def test_a_chance_tie_in_the_sampled_error_does_not_stop_an_rbm():
    history = [EpochRecord(1, 40.0, 40.3), EpochRecord(2, 40.0, 39.9)]
    assert (
        History(NetworkSettings(min_error_change=1e-7, max_epochs=9), history).get_stop_reason()
        is None
    )


def test_the_best_epoch_by_accuracy_breaks_ties_by_error():
    scores = [(0.1, 0.8), (0.5, 0.9), (0.4, 0.9), (0.6, 0.9)]
    history = [EpochRecord(n, 1, 1, *pair) for n, pair in enumerate(scores, 1)]
    assert History(NetworkSettings(monitor="accuracy"), history).best_epoch == 3
    assert History(NetworkSettings(monitor="error"), history).best_epoch == 1


def test_a_steady_measure_ignores_one_outlier_epoch():
    errors = [1.0] * 12 + [0.4, 1.0, 0.5, 0.5]
    epochs = [EpochRecord(n, 1, 1, error) for n, error in enumerate(errors, 1)]
    assert History(NetworkSettings(monitor="steady"), epochs).best_epoch == 16
    assert History(NetworkSettings(monitor="error"), epochs).best_epoch == 13


def test_the_cosine_schedule_warms_up_and_falls_to_zero():
    assert [2 * compute_cosine_factor(p) for p in (0, 0.01, 0.5, 1)] == pytest.approx(
        [0, 1, 1, 0], abs=1e-3
    )


@given(st.integers(1, 3000), st.integers(1, 1500))
def test_batches_are_even_and_cover_every_row_once(rows, size):
    loader = DataLoader(RowView.from_array(np.arange(rows)[:, None]), lambda raw, _: raw)
    batches = list(loader.iter_batches(size, np.random.default_rng(0), lambda indices: indices))
    sizes = [len(x) for x, _ in batches]
    assert max(sizes) <= size and max(sizes) - min(sizes) <= 1
    assert all((index == x[:, 0]).all() for x, index in batches)
    assert sorted(np.concatenate([index for _, index in batches])) == list(range(rows))


def test_rows_of_several_arrays_read_as_one():
    first, second = np.arange(8, dtype=np.uint8).reshape(4, 2), np.array([[0.5, 1.5]])
    rows = RowView([(first, np.array([3, 1])), (second, np.array([0]))])
    assert rows[np.array([2, 0, 1])].tolist() == [[0.5, 1.5], [6, 7], [2, 3]]
