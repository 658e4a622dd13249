"""`make tables`: the untouched `default` config beside boosted trees and a linear model.

TABLES names the directory of the tables, and UCI_LETTERS the letters' file. Each table is
divided into
five folds. Folds 0 to 2 are the three test sets, and recipes are chosen on folds 3 and 4, as in
`tables.py --folds 3,4 --only titanic,housing KEY=VALUE...`. Adult has its own test file.
"""

import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import click
import numpy as np
import pandas as pd
from common import write_report
from sklearn import ensemble, linear_model, metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dbnrun
from dbnrun.backend.numpy import threads
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_dataset
from dbnrun.tasks.metrics import compute_calibration_curve

TABLES = {  # the file, its label column, and whether that is a number
    "adult": ("adult-train.csv", -1, False),
    "credit-g": ("credit.g.arff", -1, False),
    "letters": (None, 0, False),
    "mammography": ("mammography.csv", -1, False),
    "penguins": ("penguins.csv", "species", False),
    "phoneme": ("phoneme.csv", -1, False),
    "spambase": ("spambase.arff", -1, False),
    "titanic": ("titanic.csv", "Survived", False),
    "diamonds": ("diamonds.csv", "price", True),
    "housing": ("housing.csv", "median_house_value", True),
    "taxis": ("taxis.csv", "tip", True),
    "wine": ("winequality-white.csv", -1, True),
    "simulated rules": (None, -1, False),
    "simulated steps": (None, -1, True),
}
NEVER_TUNED = ("penguins",)
LOSS_OFFSET = 0.05  # added to both log-losses of a ratio


def get_path(name):
    file = TABLES[name][0]
    return Path(os.environ["TABLES"], file) if file else Path(os.environ["UCI_LETTERS"])


def read_frame(path, label, is_number):
    """The table as every contender gets it: without row numbers and names, and with its types."""
    data = read_dataset(path, ReadOptions(label_columns=[label]))
    columns = {}
    for feature, values in enumerate(data.x.T.astype(float)):
        if feature in data.categories:
            values = pd.Series(values).map(data.categories[feature])
        elif feature in data.schema.find_features("date"):
            values = pd.to_datetime(values, unit="s")
        columns[data.schema.get_feature_name(feature)] = values
    labels = data.labels.astype(float) if is_number else np.char.rstrip(data.labels, ".")
    return pd.DataFrame(columns | {"target": labels})


def simulate_frame(is_number):
    """The target is a sum of eight rules, each with two thresholds. Most columns are irrelevant."""
    rng = np.random.default_rng(int(is_number))
    x = np.hstack([rng.normal(size=(6000, 15)), rng.lognormal(size=(6000, 15))])[
        :, rng.permutation(30)
    ]
    columns = rng.integers(0, 8, (8, 2))
    thresholds = np.sort(x, axis=0)[rng.integers(1200, 4800, (8, 2)), columns]
    total = (x[:, columns] > thresholds).all(axis=2) @ np.tile([1.0, -1.0], 4)
    target = total + rng.normal(0, 0.5, len(x))
    frame = pd.DataFrame(x.round(4)).add_prefix("x")
    return frame.assign(target=target if is_number else np.where(target > 0.25, "yes", "no"))


def split(name, fold):
    _, label, is_number = TABLES[name]
    is_simulated = name.startswith("simulated")
    frame = (
        simulate_frame(is_number) if is_simulated else read_frame(get_path(name), label, is_number)
    )
    if name == "adult" and fold < 3:
        return frame, read_frame(get_path(name).with_name("adult-test.csv"), label, is_number)
    folds = (KFold if is_number else StratifiedKFold)(5, shuffle=True, random_state=0)
    return [frame.iloc[rows] for rows in list(folds.split(frame, frame.target))[fold]]


def predict_with_dbnrun(name, train, test, seed, overrides):
    """From the file to the saved model, figures aside, and then the answers for the test file."""
    with tempfile.TemporaryDirectory() as directory:
        for subset, frame in (("train", train), ("test", test)):
            frame.to_csv(f"{directory}/{subset}.csv", index=False)
        task = ["task=regress"] * (name == "wine")
        settings = [f"data.train={directory}/train.csv", f"seed={seed}", "figures=false", *task]
        started = time.perf_counter()
        model = dbnrun.load(dbnrun.run("default", *settings, *overrides, out=f"{directory}/run"))
        predict = model.predict_proba if model.classes else model.predict
        return (
            predict(f"{directory}/test.csv"),
            np.array(model.classes),
            time.perf_counter() - started,
        )


def predict_with_baseline(peer, is_number, train, test, seed):
    started = time.perf_counter()
    x = pd.concat([train, test]).drop(columns="target")
    for column in x.select_dtypes("datetime"):
        x[f"{column} hour"], x[f"{column} weekday"] = x[column].dt.hour, x[column].dt.weekday
        x[column] = x[column].astype("int64")
    words = list(x.select_dtypes(exclude="number"))
    x[words] = x[words].fillna("missing").astype("category")
    kind = "Regressor" if is_number else "Classifier"
    if peer == "HistGradientBoosting":
        model = getattr(ensemble, peer + kind)(random_state=seed)
    elif peer == "CatBoost":
        import catboost

        quiet = {
            "verbose": False,
            "allow_writing_files": False,
            "thread_count": threads.get_available_threads(),
        }
        model = getattr(catboost, peer + kind)(cat_features=words, random_seed=seed, **quiet)
    else:
        model = make_pipeline(
            make_column_transformer(
                (OneHotEncoder(handle_unknown="ignore"), words),
                remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
            ),
            linear_model.Ridge() if is_number else linear_model.LogisticRegression(max_iter=1000),
        )
    model.fit(x[: len(train)], train.target)
    answers = (model.predict if is_number else model.predict_proba)(x[len(train) :])
    return answers, None if is_number else model.classes_, time.perf_counter() - started


def compute_scores(answers, classes, seconds, true):
    """The RMSE or log-loss, the seconds and, for classes, the accuracy and calibration error."""
    if answers.ndim == 1:
        return metrics.root_mean_squared_error(true, answers), seconds, np.nan, np.nan
    p = answers[:, np.argsort(classes)].astype(float)
    is_correct = np.sort(classes)[p.argmax(axis=1)] == true
    stated, actual, counts = compute_calibration_curve(p.max(axis=1), is_correct)
    loss = metrics.log_loss(true, p / p.sum(axis=1, keepdims=True))
    return loss, seconds, is_correct.mean(), np.average(np.abs(stated - actual), weights=counts)


@click.command()
@click.option("--folds", default="0,1,2")
@click.option("--only", default=",".join(TABLES))
@click.option("--peers", default="no pre-training,HistGradientBoosting,CatBoost,linear")
@click.argument("overrides", nargs=-1)
def main(folds, only, peers, overrides):
    contenders, rows, ratios = ["dbnrun", *filter(None, peers.split(","))], [], []
    variants = {"dbnrun": overrides, "no pre-training": [*overrides, "pretrain=null"]}
    for name in only.split(","):
        is_number, actual = TABLES[name][2], {contender: [] for contender in contenders}
        for fold in map(int, folds.split(",")):
            train, test = split(name, fold)
            for contender, results in actual.items():
                if contender in variants:
                    result = predict_with_dbnrun(name, train, test, fold, variants[contender])
                else:
                    result = predict_with_baseline(contender, is_number, train, test, fold)
                results.append(compute_scores(*result, test.target.to_numpy()))
        means = {contender: np.mean(results, axis=0) for contender, results in actual.items()}
        offset_losses = [results[0] + LOSS_OFFSET * (not is_number) for results in means.values()]
        base = offset_losses[contenders.index("HistGradientBoosting") if "Hist" in peers else 0]
        ratios.append([results / base for results in offset_losses])
        raw_column = [
            f"{loss:.{0 if loss > 100 else 3}f} in {s:.1f} s" for loss, s, *_ in means.values()
        ]
        accuracy, difference = means["dbnrun"][2:]
        extra = ["", ""] if is_number else [f"{100 * accuracy:.1f}", f"{difference:.3f}"]
        rows.append(
            [name + "*" * (name in NEVER_TUNED), *raw_column, f"{ratios[-1][0]:.3f}", *extra]
        )
        click.echo(rows[-1], err=True)
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        raw_column = [f"{summary(results):.3f}" for results in zip(*ratios, strict=True)]
        rows.append([f"ratio, {title}", *raw_column, "", "", ""])
    header = ["table", *contenders, "ratio", "accuracy %", "calibration error"]
    write_report("tables", {"Log-loss or RMSE, and seconds": (header, rows)})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
