"""`make equilibrium`: whether the untouched default models clustered data, beside `rbms`.

SEQUENCES names the directory of snp-train.npz, snp-test.npz, kunitz.fasta and kunitz-contacts.csv.
The other data is simulated. The measures here use scikit-learn, and none of dbnrun's own checks.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from common import write_report
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import dbnrun
from dbnrun.arrays import RowView
from dbnrun.config.loading import load_config
from dbnrun.data.readers.alignments import PROTEIN, read_alignments
from dbnrun.experiment.runner import run_experiment
from dbnrun.inference.likelihood import LikelihoodEstimator

SAMPLE_COUNT = 1000


def get_path(name):
    return Path(os.environ["SEQUENCES"], name)


def train_model(data, seed, *settings):
    """Return the model, its metrics and the seconds, for a file or an array."""
    with tempfile.TemporaryDirectory() as directory:
        if isinstance(data, np.ndarray):
            np.save(path := f"{directory}/x.npy", data)
            data = path
        start = time.perf_counter()
        arguments = f"data.train={data}", f"seed={seed}", *settings
        run = dbnrun.run("default", *arguments, out=f"{directory}/run")
        metrics = json.loads((run / "metrics.json").read_text())
        return dbnrun.load(run), metrics, time.perf_counter() - start


def measure_samples(samples, data, group_size=1):
    """Return the covariances' r, and the clusters' total variation."""
    columns = np.arange(data.shape[1]) // group_size
    covariances = (np.cov(x.T)[columns[:, None] < columns] for x in (samples, data))
    pca = PCA(4, random_state=0).fit(data)
    kmeans = KMeans(8, n_init=5, random_state=0).fit(pca.transform(data))
    a, b = (
        np.bincount(kmeans.predict(pca.transform(x.astype(data.dtype))), minlength=8) / len(x)
        for x in (samples, data)
    )
    return np.corrcoef(*covariances)[0, 1], np.abs(a - b).sum() / 2


def sample_from_rbms(x, seconds, seed, state_count=None):
    """Train `rbms` by centred PCD-10 for `seconds`, and sample it for 1,000 Gibbs steps."""
    import torch
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.potts_bernoulli.classes import PBRBM
    from rbms.sampling.gibbs import sample_state
    from rbms.training.pcd import fit_batch_pcd

    torch.manual_seed(seed)
    data, weights = torch.from_numpy(x.astype(np.float32)), torch.ones(256)
    dataset = type("Dataset", (), {"data": data})
    with torch.no_grad():
        rbm = (PBRBM if state_count else BBRBM).init_parameters(128, dataset, "cpu", torch.float32)
        for parameter in rbm.parameters():
            parameter.grad = torch.zeros_like(parameter)
        optimizer = torch.optim.SGD(rbm.parameters(), 0.01, maximize=True)
        chains, deadline = rbm.init_chains(256), time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            batch = data[torch.randint(len(data), (256,))], weights
            chains, _ = fit_batch_pcd(batch, chains, rbm, 10, 1.0)
            optimizer.step()
        return sample_state(1000, rbm.init_chains(SAMPLE_COUNT), rbm)["visible"].numpy()


def measure_snps(seed, with_peer):
    test = get_path("snp-test.npz")
    model, metrics, seconds = train_model(get_path("snp-train.npz"), seed, f"data.test={test}")
    data = np.load(get_path("snp-train.npz"))["x"].astype(np.float32)
    r, tv = measure_samples(model.sample(SAMPLE_COUNT, seed=seed), data)
    yield {"log-likelihood": metrics["test"]["log_likelihood"], "r": r, "TV": tv, "s": seconds}
    if with_peer:
        r, tv = measure_samples(sample_from_rbms(data, seconds, seed), data)
        yield {"r": r, "TV": tv, "s": seconds}


def measure_kunitz(seed, with_peer):
    """The data is drawn by the sequences' weights, and so are the rows of the yardstick."""
    model, _, seconds = train_model(get_path("kunitz.fasta"), seed)
    alignment, rng = read_alignments([get_path("kunitz.fasta")], None), np.random.default_rng(seed)
    states = model.encoder.transform(alignment.x)
    is_held_out, shares = rng.random(len(states)) < 0.25, alignment.weights
    data, held_out = (
        rng.choice(states[mask], count, p=shares[mask] / shares[mask].sum())
        for mask, count in ((~is_held_out, 20_000), (is_held_out, SAMPLE_COUNT))
    )
    size, yardstick = len(PROTEIN), measure_samples(held_out, data, len(PROTEIN))[0]
    letters = model.sample(SAMPLE_COUNT, seed=seed)[:, :, None] == np.array(list(PROTEIN))
    r, tv = measure_samples(letters.reshape(SAMPLE_COUNT, -1), data, size)
    contacts = np.loadtxt(get_path("kunitz-contacts.csv"), int, delimiter=",", skiprows=1) - 1
    is_contact = np.zeros((53, 53), bool)
    is_contact[tuple(contacts.T)] = True
    pairs = np.triu_indices(53, 5)
    precision = is_contact[pairs][np.argsort(-model.couplings()[pairs])[:53]].mean()
    yield {"r ÷ held-out": r / yardstick, "TV": tv, "precision": precision, "s": seconds}
    if with_peer:
        samples = sample_from_rbms(data.reshape(-1, 53, size).argmax(2), seconds, seed, size)
        r, tv = measure_samples(
            np.eye(size)[samples.astype(int)].reshape(len(samples), -1), data, size
        )
        yield {"r ÷ held-out": r / yardstick, "TV": tv, "s": seconds}


def simulate_clusters(rng):
    frequencies = (rng.beta(2, 2, 300) + rng.normal(0, 0.22, (3, 300))).clip(0.03, 0.97)
    x = rng.random((1500, 300)) < frequencies[rng.choice(3, 1500, p=[0.5, 0.3, 0.2])]
    logits, offsets = np.log(frequencies / (1 - frequencies)), np.log(1 - frequencies).sum(1)
    return x.astype(np.uint8), lambda rows: (rows @ logits.T + offsets).argmax(axis=1)


def simulate_ising(rng):
    """8×8 spins at the critical temperature, by checkerboard Gibbs sampling."""
    spins, parity = rng.choice([-1, 1], (6000, 8, 8)), np.indices((8, 8)).sum(axis=0) % 2
    for step in range(600):
        field = sum(np.roll(spins, shift, axis) for shift in (-1, 1) for axis in (1, 2))
        drawn = np.where(rng.logistic(size=spins.shape) < 2 * 0.4407 * field, 1, -1)
        spins = np.where(parity == step % 2, drawn, spins)
    return (spins > 0).reshape(6000, 64).astype(np.uint8), lambda rows: 1 * (rows.sum(1) > 32)


def measure_shares(simulate, seed, with_peer):
    x, assign_modes = simulate(np.random.default_rng(0))
    model, _, seconds = train_model(x, seed)
    draws = [model.sample(2 * SAMPLE_COUNT, seed=seed)]
    for samples in draws + ([sample_from_rbms(x, seconds, seed)] if with_peer else []):
        a, b = (np.bincount(assign_modes(rows), minlength=3) / len(rows) for rows in (samples, x))
        yield {"share error, points": 100 * np.abs(a - b).max(), "s": seconds}


def measure_ratings(seed, with_peer):
    """Ratings from 1 to 5 of rank 5 with biases, 94% missing, beside alternating least squares."""
    rng, (user_count, item_count) = np.random.default_rng(0), (2000, 500)
    latent = rng.normal(0, 0.3, (user_count, 5)) @ rng.normal(size=(5, item_count))
    latent += rng.normal(0, 0.35, (user_count, 1)) + rng.normal(3.3, 0.4, item_count)
    ratings = (latent + rng.normal(0, 0.6, latent.shape)).round().clip(1, 5)
    is_known = rng.random(ratings.shape) < 0.06
    x = np.where(is_known, ratings, np.nan)
    model, _, seconds = train_model(x, seed)
    means = np.nanmean(x, axis=0)
    predictions = [model.impute(x)]
    if with_peer:
        residuals, items = np.nan_to_num(x - means), rng.normal(size=(item_count, 6))
        for _ in range(20):
            users = solve_ridge(residuals, is_known, items)
            items = solve_ridge(residuals.T, is_known.T, users)
        predictions.append(means + users @ items.T)
    for predicted in predictions:
        errors = (
            np.square(prediction - ratings)[~is_known].mean() for prediction in (predicted, means)
        )
        yield {"RMSE ÷ column means'": np.sqrt(np.divide(*errors)), "s": seconds}


def solve_ridge(targets, mask, factors, penalty=5.0):
    grams = np.einsum("nm,mi,mj->nij", mask, factors, factors) + penalty * np.eye(factors.shape[1])
    return np.linalg.solve(grams, (targets @ factors)[:, :, None])[:, :, 0]


def measure_ais(seed, with_peer):
    """Twenty RBMs of 12 to 20 units by CD and PCD, whose modes the estimator must find itself."""
    rng, errors = np.random.default_rng(0), []
    snps = np.load(get_path("snp-train.npz"))["x"]
    digits = (load_digits().images > 7).astype(np.uint8).repeat(2, axis=1).repeat(2, axis=2)
    sets = [snps, simulate_clusters(rng)[0], simulate_ising(rng)[0], digits]
    for index in range(20):
        x, unit_count = sets[index % 4], (12, 14, 16, 18, 20)[index // 4]
        x = x[:, :300] if x.ndim == 2 and unit_count > 16 else x  # or enumeration takes minutes
        with tempfile.TemporaryDirectory() as directory:
            np.save(f"{directory}/x.npy", x)
            config = Path(directory, "cd.yaml")
            pretrain = {"optimiser": "adam", "sample_visible": True, "persistent": index % 3 == 0}
            pretrain |= {"centred": True, "max_epochs": 40, "batch_size": 64}
            config.write_text(json.dumps({"layers": [unit_count], "pretrain": pretrain}))
            settings = {"data.train": f"{directory}/x.npy", "seed": seed, "figures": False}
            run = run_experiment(
                load_config(str(config), settings), Path(directory, "run"), finetune=False
            )
            model = dbnrun.load(run.directory)
        rows = RowView.from_array(x.reshape(len(x), -1))
        exact, annealed = (
            LikelihoodEstimator(model.encoder, model.rbms[0], rows, method, 1000).compute_scores(
                rows
            )
            for method in ("exact", "ais")
        )
        errors.append(abs(annealed["log_z"] - exact["log_z"]))
    yield {"worst error, nats": max(errors), "median": np.median(errors)}


ROWS = {
    "snps": measure_snps,
    "clusters": lambda *arguments: measure_shares(simulate_clusters, *arguments),
    "ising": lambda *arguments: measure_shares(simulate_ising, *arguments),
    "kunitz": measure_kunitz,
    "ratings": measure_ratings,
    "ais": measure_ais,
}


@click.command()
@click.option("--only", multiple=True, type=click.Choice(list(ROWS)))
@click.option("--seed", "seeds", multiple=True, type=int, default=[0, 1, 2])
@click.option("--peer/--no-peer", default=True, help="Run the peer with the first seed.")
def main(only, seeds, peer):
    rows = []
    for name in only or ROWS:
        for seed in seeds[: 1 if name == "ais" else None]:
            results = ROWS[name](seed, peer and seed == seeds[0])
            for tool, result in zip(("dbnrun", "peer"), results, strict=False):
                cells = (
                    f"{k} {'not measured' if x is None else round(x, 3)}" for k, x in result.items()
                )
                rows.append([name, tool, seed, "; ".join(cells)])
                click.echo(" ".join(map(str, rows[-1])), err=True)
    write_report("equilibrium", {"Models of the data": (["data", "tool", "seed", "result"], rows)})


if __name__ == "__main__":
    main()
