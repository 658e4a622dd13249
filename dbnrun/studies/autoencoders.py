"""Deep autoencoders on MNIST, beside principal components."""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.reporting import images
from dbnrun.reporting.embedding import plot_embedding
from dbnrun.runs.serialization import load_model
from dbnrun.studies.study import Overrides, Study

_PAPER_CONFIG, _EMBEDDING_MODEL = "mnist/autoencoder", "autoencoder, 10 epochs"
_MNIST: Overrides = {"data.mnist": {}}
MODELS: dict[str, tuple[str, Overrides]] = {
    "pre-trained": (_PAPER_CONFIG, {}),
    "control": (_PAPER_CONFIG, {"pretrain": None}),
    "autoencoder, untouched": ("autoencoder", _MNIST),
    _EMBEDDING_MODEL: (
        "autoencoder",
        {**_MNIST, "layers": [500, 250, 2], "finetune.max_epochs": 10},
    ),
}


def _compute_pca_errors(train: Array, test: Array) -> Array:
    """Return the squared error of the `test` rows with 0, 1, 2… principal components."""
    components = np.linalg.eigh(np.cov(train.T))[1]
    variances = np.square((test - train.mean(axis=0)) @ components).mean(axis=0)
    return np.asarray(variances.cumsum()[::-1])


def report_autoencoders(study: Study) -> str:
    runs = study.train_runs(MODELS)
    models = {name: load_model(run.directory) for name, run in runs.items()}
    first, file = models["pre-trained"], study.get_test_file(_PAPER_CONFIG, {})
    train, test = first.read_data(file.with_name("train.npz")), first.read_data(file)
    principal = _compute_pca_errors(*(first.encoder.transform(data.x) for data in (train, test)))
    rows = []
    for name, run in runs.items():
        error, layers = run.metrics["test"]["squared_error"], run.config["layers"]
        figures = (error, principal[layers[-1]], error / principal[layers[-1]])
        sizes = "-".join(map(str, layers))
        rows.append([name, sizes, *(f"{value:.2f}" for value in figures), f"{run.seconds:.0f}"])
    images.plot_reconstructions(
        study.directory / "rebuilt.png", test.x[:20], models, first.encoder.schema
    )
    assert test.labels is not None
    plot_embedding(
        study.directory / "map.png", models[_EMBEDDING_MODEL].transform(test), test.labels, False
    )
    header = ["model", "layers", "squared error", "PCA's", "ratio", "seconds"]
    return (
        "# MNIST autoencoders\n\nTest squared error, summed over pixels from 0 to 1.\n\n"
        f"{study.write_table('autoencoder', header, rows)}\n"
        "![Test images, and their reconstructions by each model](rebuilt.png)\n\n"
        "![The test images by their two-unit codes](map.png)\n"
    )
