"""`make unlabelled`: likelihoods, outliers and missing cells, beside scikit-learn's tools.

DENSITY and OUTLIERS name the directories of those sets, and TABLES and UCI_LETTERS are as for
`make tables`. Recipes are chosen with `--tuning`, which takes validation rows for the likelihood,
and other data for the outliers and the missing cells.
"""

import os
import tempfile
import time
import warnings
from pathlib import Path

import click
import numpy as np
import pandas as pd
from common import write_report
from sklearn import datasets, ensemble, neighbors
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale
from tables import TABLES, get_path, read_frame

import dbnrun
from dbnrun.arrays import RowView
from dbnrun.inference.likelihood import LikelihoodEstimator

DENSITY = ("dna", "mushrooms", "nltcs")
BLANKED = 0.2
MOST_ROWS = 6000  # of a table, since the neighbours' and the forests' time grows fast


def train_model(*settings):
    """The model, and the seconds that it took."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        model = dbnrun.load(dbnrun.run("default", "figures=false", *settings, out=directory))
    return model, time.perf_counter() - started


def compare_likelihoods(tuning, only, overrides):
    for name in only or DENSITY:
        stem = Path(os.environ["DENSITY"], name)
        files = [f"data.train={stem}.train.data", f"data.validation={stem}.valid.data"]
        model, seconds = train_model(*files, "data.label_column=false", *overrides)
        data = model.read_data(f"{stem}.{'valid' if tuning else 'test'}.data")
        rows = RowView.from_array(data.x)
        estimator = LikelihoodEstimator(model.encoder, model.rbms[0], rows, step_count=5000)
        scores = estimator.compute_scores(rows)
        keys = (f"{prefix}log_likelihood" for prefix in ("", "reverse_", "independent_"))
        cells = ["" if scores.get(key) is None else f"{scores[key]:.2f}" for key in keys]
        yield [name, *cells, f"{seconds:.0f}"]


def load_complete_table(name):
    _, label, is_number = TABLES[name]
    frame = read_frame(get_path(name), label, is_number)
    frame = frame.drop(columns=frame.select_dtypes("datetime").columns)
    return frame.sample(min(MOST_ROWS, len(frame)), random_state=0).reset_index(drop=True)


def load_outlier_sets(tuning):
    """For tuning, some classes of a table are cut down to a twelfth of the others."""
    if not tuning:
        for path in sorted(Path(os.environ["OUTLIERS"]).glob("*.npz")):
            with np.load(path) as arrays:
                yield path.stem, arrays["X"], arrays["y"]
        return
    sets = {
        name: getattr(datasets, f"load_{name}")() for name in ("breast_cancer", "digits", "wine")
    }
    sets = {name: (item.data, item.target == 0) for name, item in sets.items()}
    for name, fill_values, rare in [
        ("mammography", ["-1"], ["1"]),
        ("phoneme", ["0"], ["1"]),
        ("letters", "ABC", "DEFGHIJKLM"),  # scattered outliers
        ("letters", "BDRPF", "W"),  # and clustered ones
        ("letters", "CGOQ", "L"),
        ("penguins", ["Adelie", "Chinstrap"], ["Gentoo"]),
    ]:
        frame = load_complete_table(name).dropna()
        frame = frame[frame.target.isin([*fill_values, *rare])]
        x = frame.drop(columns="target").select_dtypes("number").to_numpy()
        sets[f"{name} {rare[0]}"] = x, frame.target.isin(list(rare)).to_numpy()
    for name, (x, y) in sets.items():
        kept = ~y | (y.cumsum() <= (~y).sum() // 12)
        yield name, x[kept], y[kept]


def compare_anomaly_scores(tuning, only, overrides):
    actual = []
    for name, x, y in load_outlier_sets(tuning):
        with tempfile.TemporaryDirectory() as directory:
            np.save(f"{directory}/x.npy", x)
            model, seconds = train_model(f"data.train={directory}/x.npy", *overrides)
        forest = -ensemble.IsolationForest(random_state=0).fit(x).score_samples(x)
        distance = neighbors.NearestNeighbors().fit(scale(x)).kneighbors()[0][:, -1]
        actual.append([roc_auc_score(y, item) for item in (model.score(x), forest, distance)])
        yield [name, *(f"{auc:.3f}" for auc in actual[-1]), f"{seconds:.0f}"]
    yield ["mean", *(f"{auc:.3f}" for auc in np.mean(actual, axis=0)), ""]


def impute_with_scikit_learn(imputer, incomplete):
    """On standardised numbers and one-hot categories."""
    numbers, words = incomplete.select_dtypes("number"), incomplete.select_dtypes(exclude="number")
    splits = [(numbers - numbers.mean()) / numbers.std()]
    splits += [pd.get_dummies(item, dtype=float).mask(item.isna()) for _, item in words.items()]
    edges = np.cumsum([split.shape[1] for split in splits])[:-1]
    imputed = np.split(imputer.fit_transform(np.hstack(splits)), edges, axis=1)
    result = pd.DataFrame(imputed[0], columns=numbers.columns) * numbers.std() + numbers.mean()
    for name, split, item in zip(words, splits[1:], imputed[1:], strict=True):
        result[name] = split.columns[item.argmax(axis=1)]
    return result


def impute_with_forests(incomplete):
    """missForest (Stekhoven and Bühlmann, 2012): each column in turn from the others."""
    imputed = incomplete.fillna(impute_with_scikit_learn(SimpleImputer(), incomplete))
    for name in [*incomplete] * 3:
        x, missing_mask = pd.get_dummies(imputed.drop(columns=name)), incomplete[name].isna()
        kind = "Regressor" if incomplete[name].dtype.kind == "f" else "Classifier"
        forest = getattr(ensemble, f"RandomForest{kind}")(30, max_features="sqrt", random_state=0)
        imputed.loc[missing_mask, name] = forest.fit(
            x[~missing_mask], imputed[name][~missing_mask]
        ).predict(x[missing_mask])
    return imputed


def errors(imputed, true, blanked):
    """The mean over the columns of the RMSE in deviations, or of the share of wrong categories."""
    each = []
    for name, column in true.items():
        actual, requested = imputed[name][blanked[name]], column[blanked[name]]
        is_number = column.dtype.kind == "f"
        missing_mask = (actual - requested) / column.std() if is_number else actual != requested
        each.append(np.sqrt(np.square(missing_mask).mean()) if is_number else missing_mask.mean())
    return np.mean(each)


def compare_imputation(tuning, only, overrides):
    names = (
        ["wine", "credit-g", "diamonds"] if tuning else ["letters", "housing", "adult", "penguins"]
    )
    actual = []
    for name in only or names:
        true = load_complete_table(name).drop(columns="target")
        blanked = (np.random.default_rng(0).random(true.shape) < BLANKED) & true.notna()
        incomplete = true.mask(blanked)
        with tempfile.TemporaryDirectory() as directory:
            incomplete.to_csv(f"{directory}/x.csv", index=False)
            settings = f"data.train={directory}/x.csv", "data.label_column=false"
            model, seconds = train_model(*settings, *overrides)
        peers = SimpleImputer(), IterativeImputer(max_iter=5), KNNImputer()
        imputed = [
            model.impute(incomplete),
            *(impute_with_scikit_learn(peer, incomplete) for peer in peers),
        ]
        actual.append(
            [errors(item, true, blanked) for item in [*imputed, impute_with_forests(incomplete)]]
        )
        yield [name, *(f"{error:.3f}" for error in actual[-1]), f"{seconds:.0f}"]
    yield ["mean", *(f"{error:.3f}" for error in np.mean(actual, axis=0)), ""]


PARTS = {
    "Log-likelihood": (compare_likelihoods, ["AIS", "reverse AIS", "independent", "seconds"]),
    "Outliers: AUC": (
        compare_anomaly_scores,
        ["dbnrun", "Isolation Forest", "5th neighbour", "seconds"],
    ),
    "Missing cells: error": (
        compare_imputation,
        ["dbnrun", "mean or mode", "IterativeImputer", "KNNImputer", "forests", "seconds"],
    ),
}


@click.command()
@click.option("--tuning", is_flag=True)
@click.option("--part", default="", help="A word of one table's title.")
@click.option("--only", multiple=True)
@click.argument("overrides", nargs=-1)
def main(tuning, part, only, overrides):
    tables = {
        title: (["data", *header], list(rows(tuning, only, overrides)))
        for title, (rows, header) in PARTS.items()
        if part in title
    }
    write_report("unlabelled", tables)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
