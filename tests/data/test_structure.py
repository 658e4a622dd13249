"""Splits follow entities, time and split columns, and guesses about columns follow the evidence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dbnrun.config.loading import load_config
from dbnrun.errors import DataError
from dbnrun.estimator import DBNClassifier
from dbnrun.experiment.data_loading import load_splits, split_for_task
from dbnrun.tasks import Classification
from dbnrun.tasks.selection import infer_task

FAST = {"pretrain.max_epochs": 1, "finetune.max_epochs": 2, "finetune.folds": None}


def split_table(frame, *overrides):
    pd.DataFrame(frame).to_csv("t.csv", index=False)
    config = load_config("default", ["data.train=t.csv", "data.test_share=0.2", *overrides])
    return load_splits(config, Path())


def list_parts(splits):
    return [split.indices for split in (splits.train, splits.validation, splits.test)]


def assert_disjoint(values, row_sets):
    sets = [set(np.asarray(values)[rows]) for rows in row_sets]
    assert all(sets) and sum(map(len, sets)) == len(set.union(*sets))


def make_visits(rng, name, entity_count=60, noise=0.1):
    entities = rng.permutation(np.arange(6 * entity_count) % entity_count)
    x = rng.normal(size=(entity_count, 4))[entities] + noise * rng.normal(size=(len(entities), 4))
    frame = pd.DataFrame(x.round(3), columns=list("abcd"))
    return frame.assign(
        **{name: entities}, label=rng.choice(["ill", "well"], entity_count)[entities]
    )


@pytest.mark.parametrize(
    ("name", "as_text", "entity_count", "noise"),
    [
        ("patient_id", False, 8, 9),
        ("subject#", False, 60, 9),
        ("device", True, 60, 9),
        ("k", False, 60, 0.1),
        ("k", True, 60, 0.1),
    ],
)
def test_an_entity_stays_on_one_side_of_every_split_and_fold(
    rng, name, as_text, entity_count, noise
):
    frame = make_visits(rng, name, entity_count, noise)
    frame[name] = "E-" + frame[name].astype(str) if as_text else frame[name]
    splits = split_table(frame)
    assert splits.schema.group_column == name and splits.schema.columns == tuple("abcd")
    assert_disjoint(frame[name], list_parts(splits))
    for fold in splits.make_folds(splits.train.get_labels(), 3, seed=0):
        assert_disjoint(frame[name].to_numpy()[splits.train.indices], fold)
    assert not split_table(frame, "data.group_column=false").schema.group_column


def test_unlabelled_rows_of_a_held_out_entity_are_dropped(rng):
    frame = make_visits(rng, "patient_id")
    frame.drop(columns="label").assign(a=frame.a + 1).to_csv("more.csv", index=False)
    splits = split_table(frame, "data.unlabelled=more.csv")
    assert len(splits.pretraining_rows) == 2 * len(splits.train) < 2 * len(frame)


def test_a_category_or_a_correlated_measurement_is_no_entity(rng):
    towns = make_visits(rng, "town")
    assert not split_table(towns).schema.group_column
    assert split_table(towns, "data.group_column=town").schema.group_column == "town"
    age = rng.integers(40, size=400)
    growth = {name: age + rng.normal(size=400) for name in "abc"}
    splits = split_table({"n": age, **growth, "label": rng.choice(["p", "q"], 400)})
    assert not splits.schema.group_column and "split: random and stratified" in splits.notes[-1]


@pytest.mark.parametrize("order", [np.arange(300), np.arange(300)[::-1], np.arange(300) * 7 % 300])
def test_a_time_series_is_tested_on_its_latest_rows(rng, order):
    dates = pd.date_range("2020-01-01", periods=300)
    frame = pd.DataFrame(
        {"when": dates, "a": rng.random(300), "target": rng.normal(size=300).cumsum()}
    )
    splits = split_table(frame.iloc[order])
    days = [sorted(order[rows]) for rows in list_parts(splits)]
    assert days == [list(range(216)), list(range(216, 240)), list(range(240, 300))]
    for earlier, later in splits.make_folds(splits.train.get_labels(), 3, seed=0):
        assert order[splits.train.indices[earlier]].max() < order[splits.train.indices[later]].min()
    independent = frame.assign(target=rng.normal(size=300))
    assert not split_table(independent).schema.time_column
    assert split_table(independent, "data.time_column=when").test.indices.min() == 240


def test_a_split_column_is_obeyed_and_is_no_feature(cli, rng):
    usage = rng.choice(["Training", "valid", "PublicTest"], 90)
    splits = split_table(
        {"a": rng.random(90), "bought": rng.choice(["y", "n"], 90), "usage": usage}
    )
    assert [set(usage[rows]) for rows in list_parts(splits)] == [
        {"Training"},
        {"valid"},
        {"PublicTest"},
    ]
    assert (splits.schema.columns, splits.schema.label_names) == (("a",), ("bought",))
    cli(
        "run",
        "data.train=t.csv",
        "layers=[4]",
        "finetune.max_epochs=1",
        "figures=false",
        "--out",
        "r",
    )
    assert f"/{(usage == 'PublicTest').sum()})" in cli("evaluate", "r", "t.csv").stdout
    with pytest.raises(DataError, match=r"line 2, data.split_column: '0.* is not train"):
        split_table(pd.read_csv("t.csv"), "data.split_column=a", "data.label_column=bought")


def test_an_estimator_keeps_groups_together(rng, monkeypatch):
    frame, results = make_visits(rng, "k"), []
    monkeypatch.setattr(
        "dbnrun.estimator.split_for_task",
        lambda *a, **k: results.append(split_for_task(*a, **k)) or results[0],
    )
    DBNClassifier([4], overrides=FAST).fit(
        frame[list("abcd")].to_numpy(), frame.label, groups=frame.k
    )
    entity_by_value = dict(zip(map(tuple, frame[list("abcd")].to_numpy()), frame.k, strict=True))
    entities = [entity_by_value[tuple(row)] for row in results[0].train.data.x]
    assert_disjoint(entities, [results[0].train.indices, results[0].validation.indices])


def test_more_repeats_than_chance_explains_are_duplicates(rng):
    rows = rng.integers([70, 2, 8, 6, 4], size=(250, 5))[np.r_[np.arange(250), np.arange(160) % 40]]
    splits = split_table(
        pd.DataFrame(rows, columns=list("abcde")).assign(label=rows.sum(axis=1) % 2)
    )
    assert_disjoint(rows @ 100 ** np.arange(5), list_parts(splits))


@pytest.mark.parametrize("has_labels", [False, True])
def test_a_frequent_state_is_always_trained_on(rng, has_labels):
    x = rng.choice([-1, 1], (2000, 64))
    x[:40], x[40:80] = 1, -1
    np.savez("spins.npz", x=x, **({"y": np.arange(2000) // 40 % 2} if has_labels else {}))
    for seed in range(12):
        config = load_config(
            "default", ["data.train=spins.npz", "data.test_share=0.3", f"seed={seed}"]
        )
        totals = np.concatenate(
            list(load_splits(config, Path()).pretraining_rows.iter_chunks())
        ).sum(axis=1)
        assert {-64, 64} <= set(totals)


def test_the_split_seed_alone_determines_the_split(rng):
    frame = {"a": rng.random(99), "label": np.arange(99) % 3}
    first, same, other = (
        split_table(frame, f"seed={seed}", f"data.split_seed={split_seed}").test.indices.tolist()
        for seed, split_seed in [(0, 5), (1, 5), (0, 6)]
    )
    assert first == same != other


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", 1990 + np.arange(120) % 30),
        ("year", 1900 + np.arange(120)),
        ("k", 1 + np.arange(120) % 30),
        ("heat", 20 + 10 * np.arange(120)),
        ("heat", 200 + np.arange(120) * 7 % 120),
    ],
)
def test_a_regular_measurement_is_kept(rng, name, values):
    target = values + 0.2 * values.std() * rng.normal(size=120)
    assert split_table({name: values, "a": rng.random(120), "target": target}).schema.columns == (
        name,
        "a",
    )


def test_an_identifier_of_a_sorted_file_is_left_out_or_rejected_with_advice(rng):
    numbers, rest = (
        np.sort(rng.choice(10**6, 90, replace=False)),
        {"a": rng.random(90), "label": np.arange(90) // 45},
    )
    assert split_table({"CustomerNo": numbers, **rest}).schema.columns == ("a",)
    assert split_table({"k": np.arange(90), **rest}).schema.columns == ("a",)
    with pytest.raises(DataError, match=r"k follows the order of the labels.*ignore_columns=\[k\]"):
        split_table({"k": numbers, **rest})
    assert split_table({"k": numbers, **rest}, "data.columns.k=number").schema.columns == ("k", "a")


def test_a_restated_label_is_rejected_with_advice_but_a_separating_measurement_is_not(rng):
    y, a = np.arange(120) % 3, rng.random(120)
    copies = [
        {"alive": np.where(y == 0, "yes", "no"), "label": (y == 0) * 1},
        {"code": 7 - y, "label": y},
    ]
    copies += [
        {"p": (y == 0) * 1, "q": (y == 1) * 1, "label": y},
        {"euros": 0.9 * a, "b": y, "target": a},
    ]
    for columns in copies:
        with pytest.raises(DataError, match=f"label is duplicated by {next(iter(columns))}"):
            split_table({"noise": rng.random(120), **columns})
    assert len(split_table({"a": a, "size": y + a / 2, "label": y}).schema.columns) == 2


def test_the_label_and_the_task_are_inferred_only_where_unambiguous(rng):
    houses = {"rooms": rng.integers(1, 6, 60), "area": rng.random(60), "price": rng.random(60)}
    for order in (["rooms", "area", "price"], ["area", "price", "rooms"]):
        with pytest.raises(DataError, match="candidates: price, rooms"):
            split_table(pd.DataFrame(houses)[order])
    codes = rng.choice(900, 40)[rng.geometric(0.1, 200) % 40]
    data = split_table({"a": rng.random(200), "class": codes}).train.data
    assert infer_task(None, data, False) is Classification


@pytest.mark.parametrize("labels", [[-1, 1, 2], [-1, 0, 1], [-1, 1, 2, 3]])
def test_an_ambiguous_minus_one_is_rejected_with_advice(rng, labels):
    with pytest.raises(DataError, match="-1 may be a class"):
        DBNClassifier().fit(rng.random((12, 2)), np.resize(labels, 12))


def make_random_walk(rng, row_count=400):
    level = rng.normal(size=row_count).cumsum().round(2)
    return pd.DataFrame({"a": rng.normal(size=row_count).round(2), "target": level})


@pytest.mark.parametrize("layout", ["calendar", "date and time", "unix"])
def test_a_time_axis_may_span_several_columns(rng, layout):
    times = pd.date_range("2021-03-01", periods=400, freq="D" if layout == "calendar" else "15min")
    columns = {
        "calendar": {"year": times.year, "month": times.month, "day": times.day},
        "date and time": {"Date": times.date, "Time": times.time},
        "unix": {"ts": 1_600_000_000 + 900 * np.arange(400)},
    }
    splits = split_table(make_random_walk(rng).assign(**columns[layout]))
    assert splits.test.indices.tolist() == list(range(320, 400))


@pytest.mark.parametrize("name", ["cooking_time", "year_built"])
def test_a_sorted_duration_is_no_time_axis(rng, name):
    frame = make_random_walk(rng).assign(**{name: np.sort(rng.normal(50, 9, 400)).round(1)})
    assert split_table(frame).train.data.times is None


def test_an_entity_is_found_inside_a_composite_id(rng):
    frame = make_visits(rng, "k")
    ids = frame.k.astype(str) + "_" + frame.groupby("k").cumcount().astype(str)
    assert_disjoint(frame.k, list_parts(split_table(frame.drop(columns="k").assign(id=ids))))


@pytest.mark.parametrize("name", ["is_train", "IsTest"])
@pytest.mark.parametrize("dtype", [bool, int])
def test_a_flag_marks_the_split(rng, name, dtype):
    is_test = np.arange(400) % 4 == 0
    flags = (is_test == (name == "IsTest")).astype(dtype)
    splits = split_table(make_random_walk(rng).assign(**{name: flags}))
    assert splits.test.indices.tolist() == np.flatnonzero(is_test).tolist()
    assert splits.schema.columns == ("a",)


@pytest.mark.parametrize("are_classes", [True, False])
def test_a_label_copy_is_found_despite_rounding_or_a_missing_value(rng, are_classes):
    y = rng.integers(3, size=400) if are_classes else rng.lognormal(5, 1, 400).round(2)
    copy = np.r_[np.nan, np.log1p(y[1:]).round(1)]
    with pytest.raises(DataError, match="duplicated by copy"):
        split_table(make_random_walk(rng).assign(target=y, copy=copy))


def test_a_subclass_column_is_named(rng):
    subclasses = rng.integers(6, size=400)
    frame = make_random_walk(rng).assign(
        b=rng.random(400), attack=np.array(list("uvwxyz"))[subclasses]
    )
    notes = split_table(frame.assign(target=np.where(subclasses > 1, "bad", "ok"))).notes
    assert any("each value of attack has one label only" in note for note in notes)


def test_units_are_removed_from_labels_and_in_the_plural(rng):
    ages, weights = rng.integers(1, 9, 400), rng.integers(40, 99, 400)
    frame = {
        "age": [f"{n} year{'s' * int(n > 1)}" for n in ages],
        "target": [f"{n} kg" for n in weights],
    }
    data = split_table(frame).train.data
    assert (
        data.x[:, 0].tolist() == ages.tolist()
        and data.labels.astype(int).tolist() == weights.tolist()
    )
