from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dbnrun.arrays import RowView
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.preprocessing.scaling import FeatureStatistics
from dbnrun.data.readers.array_files import create_dataset
from dbnrun.data.sample_weights import apply_sample_weights
from dbnrun.data.splits import SplitOptions, split_dataset
from dbnrun.errors import DataError
from dbnrun.tasks import Classification
from dbnrun.tasks.selection import fit_task


def split_with(
    seed, train, validation_share=0.1, test_share=0.0, labels=None, repeats=None, **others
):
    return split_dataset(
        SplitOptions(seed, validation_share, test_share, labels, repeats), train, **others
    )


def make_numbered_dataset(labels):
    return create_dataset(
        "set", ReadOptions(), np.arange(len(labels)).repeat(4).reshape(-1, 4), np.array(labels)
    )


def find_classes(train, exact=False):
    return tuple(fit_task(Classification, train.data, train.indices, exact).names)


def values(rows):
    return [int(value) for chunk in rows.iter_chunks() for value in chunk[:, 0]]


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5), st.integers(0, 99))
def test_held_out_sets_are_disjoint_stratified_and_spare_each_class(sizes, seed):
    data = make_numbered_dataset(np.repeat(np.arange(len(sizes)), sizes))  # sorted by label
    splits = split_with(seed, data, test_share=0.25)
    subsets = [subset for subset in (splits.train, splits.validation, splits.test) if subset]
    assert sorted(v for subset in subsets for v in values(subset.rows)) == list(range(len(data)))
    assert values(splits.pretraining_rows) == values(splits.train.rows)
    assert len(find_classes(splits.train)) == len(sizes)
    selected = Counter(splits.test.get_labels() if splits.test else [])
    assert all(abs(selected[str(c)] - size / 4) <= 2 for c, size in enumerate(sizes))


def test_unlabelled_rows_join_pretraining_less_copies_of_held_out_ones():
    data = make_numbered_dataset(["a", "b"] * 10 + [""] * 3)
    everything = create_dataset("all", ReadOptions(), np.arange(30.0).repeat(4).reshape(-1, 4))
    splits = split_with(0, data, unlabelled=everything, test_share=0.2)
    held = values(splits.validation.rows) + values(splits.test.rows)
    assert (len(splits.train), len(held), splits.dropped_row_count) == (14, 6, 6)
    assert set(values(splits.pretraining_rows)) == set(range(30)) - set(held)


def test_a_label_count_includes_validation_and_keeps_the_other_rows():
    splits = split_with(0, make_numbered_dataset(["a", "b"] * 50), labels=20)
    assert (len(splits.train), len(splits.validation), len(splits.pretraining_rows)) == (18, 2, 98)
    assert Counter(splits.train.get_labels()) == {"a": 9, "b": 9}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "A", "cat", "Cat"], "row 4: the label 'Cat' is also spelled 'cat'"),
        (["0", "1", "1.0"], "row 2: the label '1' is also spelled '1.0'"),
        (np.arange(60) / 7, "60 different labels in 60 rows"),
    ],
)
def test_likely_typos_in_the_labels_are_rejected_with_advice(labels, message):
    splits = split_with(0, make_numbered_dataset(labels), validation_share=0.0)
    with pytest.raises(DataError, match=message):
        find_classes(splits.train)
    assert len(find_classes(splits.train, exact=True)) == len(labels)


def test_test_examples_that_are_also_in_training_are_counted():
    splits = split_with(
        0,
        make_numbered_dataset([0, 1]),
        test=make_numbered_dataset([0] * 5),
        validation_share=0.0,
        repeats="copies",
    )
    assert splits.notes == ["set: 2 of its 5 examples are also in training"]


def test_classes_are_in_natural_order():
    splits = split_with(0, make_numbered_dataset([10, 9, 100]), validation_share=0.0)
    assert find_classes(splits.train) == ("9", "10", "100")


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda u: u < 0.3, "none"),
        (lambda u: 255 * (u < 0.9), "range"),
        (lambda u: np.where(u < 0.5, -1, 1), "range"),
        (lambda u: 6 * u - 3, "standard"),
        (lambda u: u * 0.001, "standard"),
        (lambda u: np.where(u < 0.2, u, 0) * 10.0 ** np.arange(8), "standard"),
        (lambda u: np.c_[u[:, 1:] < 0.5, u[:, 0] / 200], "standard"),
    ],
)
def test_scaling_is_chosen_from_the_values(rng, make, kind):
    x = make(rng.random((500, 8))).astype(float)
    scaler = FeatureStatistics(RowView.from_array(x), is_image=False).fit(None)
    scaled = scaler.transform(x)
    assert scaler.kind == kind
    if kind == "standard":
        assert_allclose([scaled.mean(axis=0), scaled.std(axis=0) - 1], 0, atol=1e-4)
    else:
        assert set(np.unique(scaled).round(6)) == {0, 1}


def test_large_offsets_lose_nothing_and_constant_features_are_ignored():
    x = np.array([[1.7e9, 5], [1.7e9 + 2, 5]])
    scaler = FeatureStatistics(RowView.from_array(x), is_image=False).fit("standard")
    assert scaler.transform(x + np.array([0, 1000])).tolist() == [[-1, 0], [1, 0]]


@given(st.integers(0, 99))
def test_copies_of_a_row_stay_on_one_side_of_every_split(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(60, size=180)
    data = create_dataset(
        "set", ReadOptions(), np.c_[rows, rng.normal(size=(60, 3))[rows]], rows % 2
    )
    splits = split_with(seed, data, test_share=0.2)
    subsets = [
        set(values(r)) for r in (splits.pretraining_rows, splits.validation.rows, splits.test.rows)
    ]
    assert sum(map(len, subsets)) == len(set(rows)) == len(set.union(*subsets))
    assert len(splits.pretraining_rows) + len(splits.validation) + len(splits.test) == 180


def test_rows_that_repeat_by_chance_are_neither_dropped_nor_grouped(rng):
    answers = rng.random((6000, 16)) < rng.beta(0.5, 1, (6000, 1))
    train, pool = (create_dataset("set", ReadOptions(), x) for x in np.split(answers, [1000]))
    splits = split_with(0, train, unlabelled=pool)
    assert (len(splits.validation), len(splits.pretraining_rows), splits.dropped_row_count) == (
        100,
        5900,
        0,
    )


def test_one_very_common_row_is_split_like_any_value(rng):
    x = rng.normal(size=(1000, 5)) * (np.arange(1000) < 700)[:, None]
    splits = split_with(0, create_dataset("set", ReadOptions(), x))
    assert len(splits.validation) == 100 and 15 < (splits.validation.indices >= 700).sum() < 45


@pytest.mark.parametrize(
    "make", [lambda z: np.r_[1e9, z[1:]], lambda z: np.exp(5 * z), lambda z: -np.exp(2 * z)]
)
def test_an_outlier_or_a_long_tail_does_not_flatten_the_other_values(rng, make):
    x = make(rng.normal(size=500))[:, None]
    scaler = FeatureStatistics(RowView.from_array(x), is_image=False).fit(None)
    lower, upper = np.quantile(scaler.transform(x), [0.25, 0.75])
    assert scaler.kind == "robust" and upper - lower > 0.7
    assert_allclose(scaler.inverse_transform(scaler.transform(x)), x, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("weight", [2, 20, 21, 100])
def test_a_heavy_row_is_on_one_side_of_a_split(weight):
    data = apply_sample_weights(make_numbered_dataset(["a", "b"] * 50), [weight] + [1] * 99)
    splits = split_with(0, data, validation_share=0.5)
    assert set(values(splits.train.rows)).isdisjoint(values(splits.validation.rows))


def test_a_test_share_beside_a_test_part_is_not_passed_over_in_silence():
    train, test = make_numbered_dataset(["a", "b"] * 10), make_numbered_dataset(["a", "b"])
    notes = split_with(0, train, test=test, test_share=0.2).notes
    assert any("test_share is not used" in note for note in notes)
