"""`make races`: whole processes, from an NPZ file to a result. Arguments pick races or contenders.

With `--tuning`, held-out training images stand in for the test set. With `--cuda`, the dense races
are run on a GPU. CIFAR is as for `make pool`.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import format_timings, load_generated, write_report
from racer import IMAGE_RACES, OURS

from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_subsets
from dbnrun.models.partition_function import compute_unnormalized_log_prob, run_ais
from dbnrun.models.rbm import RBM

GOALS = {
    "labels": "MNIST to 98.7%",
    "few": "100 labels to 95%",
    "autoencoder": "autoencoder to 3.5",
    "rbm": "500-unit RBM to −95 nats",
}
CONTENDERS = ["dbnrun", "jax", "torch bfloat16", "torch"]
GPU_GOALS = GOALS | {"wide": "3 × 4,096 units, 10 epochs"}
GPU_CONTENDERS = ["dbnrun cuda", "torch cuda", "torch cuda graphs", "jax"]
IMAGE_GOALS = {"captcha": "whole captchas to 85%", "cifar": "CIFAR-10 sample to 65%"}
FINALIST_RATIO = 1.25  # times the fastest peer's first run


def write_data(directory, tuning):
    (x, y), test = (load_generated("mnist/best", split) for split in ("train", "test"))
    if tuning:
        (x, y), test = (x[:50_000], y[:50_000]), (x[50_000:], y[50_000:])
    rng = np.random.default_rng(0)
    known = [rng.choice(np.flatnonzero(y[:50_000] == value), 10, False) for value in np.unique(y)]
    subsets = {"labels": (x, y), "autoencoder": (x, y), "wide": (x, y), "test": test}
    subsets["few"] = x, np.where(np.isin(np.arange(len(y)), known), y, "")
    for name, (images, labels) in {"rbm": (x, y), "binary": test}.items():
        subsets[name] = (
            (images > 255 * rng.random(images.shape, np.float32)).astype(np.uint8),
            labels,
        )
    for name, (images, labels) in subsets.items():
        np.savez(directory / f"{name}.npz", x=images, y=labels)


def write_image_data(race, directory, tuning):
    rng = np.random.default_rng(0)
    if race == "captcha":
        from captcha.image import ImageCaptcha  # its noise cannot be seeded

        alphabet, generator = list("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"), ImageCaptcha(160, 60)
        y = np.array(["".join(row) for row in rng.choice(alphabet, (12_000, 5))])
        x = np.array([generator.generate_image(text).convert("L").resize((96, 32)) for text in y])
        train, test = (x[:10_000], y[:10_000]), (x[10_000:], y[10_000:])
    else:
        subsets = read_subsets([Path(os.environ["CIFAR"])], ReadOptions())
        train, test = (
            (d.x.reshape(-1, 32, 32, 3), d.labels) for d in (subsets["train"], subsets["test"])
        )
        if tuning:
            parts = np.split(rng.permutation(len(train[0])), [-500])
            train, test = [(train[0][rows], train[1][rows]) for rows in parts]
    for suffix, (x, y) in {"": train, "-test": test}.items():
        np.savez(directory / f"{race}{suffix}.npz", x=x, y=y)


def build_image_command(race, directory, epochs):
    recipe, is_text = OURS[race], race == "captcha"
    *filter_counts, width = recipe.layers
    blocks = [
        {"conv": n, "pool": [2, 1] if is_text and i > 1 else 2} for i, n in enumerate(filter_counts)
    ]
    settings = {"max_epochs": epochs or recipe.epochs, "batch_size": recipe.batch, "l2": recipe.l2}
    settings |= {"learning_rate": recipe.rate, "label_smoothing": recipe.smoothing, "dropout": 0}
    settings |= {
        "average": None,
        "augment": None if is_text else {"shift": recipe.shift, "flip": True},
    }
    words = [f"layers={json.dumps([*blocks, width])}", "pretrain=null", "figures=false"]
    words += [f"data.train={directory / race}.npz", f"data.test={directory / race}-test.npz"]
    words += ["data.validation_share=0", *["task=transcribe"] * is_text]
    words += [f"finetune.{key}={json.dumps(value)}" for key, value in settings.items()]
    return ["-m", "dbnrun", "run", "default", *words, "--out", directory / "run"]


def build_command(name, race, directory, epochs=None):
    if race in IMAGE_RACES:
        return build_image_command(race, directory, epochs)
    recipe, stage = OURS[race], "pretrain" if race == "rbm" else "finetune"
    settings = {"max_epochs": epochs or recipe.epochs, "batch_size": recipe.batch, "l2": recipe.l2}
    settings["learning_rate"] = recipe.rate
    words = [f"layers={list(recipe.layers)}", f"data.train={directory / race}.npz", "figures=false"]
    if race == "rbm":
        command = ["pretrain", "mnist/likelihood-16"]
        settings["gibbs_steps"] = recipe.steps
    else:
        command = ["run", "mnist/dropout", "pretrain=null", f"data.test={directory}/test.npz"]
        settings |= dict(zip(["input_dropout", "dropout"], recipe.dropouts, strict=True))
        settings |= {"label_smoothing": recipe.smoothing, "drop_to": "usual"}
    words += ["device=cuda"] * ("cuda" in name) + ["precision=bfloat16"] * ("bfloat16" in name)
    words += ["task=autoencode"] * (race == "autoencoder")
    propagation = "finetune.unlabelled={check: false, spread: 0.999, balance: true, adversarial: 0}"
    words += [propagation] * (race == "few")
    words += [f"{stage}.{key}={value}" for key, value in settings.items()]
    return ["-m", "dbnrun", *command, *words, "--out", directory / "run"]


def evaluate_result(race, directory, data):
    """One estimator judges every RBM, after the clock has stopped."""
    if race != "rbm":
        scores = json.loads((directory / "metrics.json").read_text())["test"]
        return (
            f"{scores['squared_error']:.2f}"
            if race == "autoencoder"
            else f"{scores['accuracy']:.2%}"
        )
    with np.load(directory / "rbm-1.npz") as arrays, np.load(data / "binary.npz") as test:
        rbm = RBM(arrays["weights"], arrays["visible_bias"], arrays["hidden_bias"])
        v = test["x"].reshape(-1, 784).astype(np.float32)
    rng = np.random.default_rng(0)
    log_z = run_ais(rbm, 3000, 64, rng, v)[0].log_z
    return f"{compute_unnormalized_log_prob(rbm, v).mean() - log_z:.1f}"


def run(name, race, directory):
    """The seconds that one contender takes, and its result."""
    peer = [Path(__file__).with_name("racer.py"), name, race, directory]
    is_dbnrun = name.startswith("dbnrun")
    command = [sys.executable, *(build_command(name, race, directory) if is_dbnrun else peer)]
    shutil.rmtree(directory / "run", ignore_errors=True)
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - started
    return seconds, evaluate_result(race, directory / "run" if is_dbnrun else directory, directory)


def run_benchmark(race, contenders, directory):
    """After the first round, dbnrun and the peers that could be the fastest take more turns."""
    shutil.rmtree(directory / "run", ignore_errors=True)
    # Numba and JAX compile once for each installation, so that is left out.
    warm_up = build_command(contenders[0], race, directory, 2)
    subprocess.run([sys.executable, *warm_up], check=True, stdout=sys.stderr)
    if "jax" in contenders:
        run("jax", race, directory)
    first = {name: run(name, race, directory) for name in contenders}
    seconds = {name: [value] for name, (value, _) in first.items()}
    peers = [name for name in contenders if not name.startswith("dbnrun")]
    cutoff = FINALIST_RATIO * min((first[name][0] for name in peers), default=0)
    finalists = [name for name in contenders if name not in peers or first[name][0] < cutoff]
    for name in (1 if "cuda" in contenders[0] else 2) * [*reversed(finalists), *finalists]:
        seconds[name].append(run(name, race, directory)[0])
    cells = [f"{first[name][1]} in {format_timings(seconds[name])}" for name in contenders]
    value, *others = map(statistics.median, seconds.values())
    return [(GPU_GOALS | IMAGE_GOALS)[race], *cells, f"{min(others, default=value) / value:.2f}"]


def main(words):
    goals, available = (
        (GPU_GOALS, GPU_CONTENDERS) if "--cuda" in words else (GOALS | IMAGE_GOALS, CONTENDERS)
    )
    races = [race for race in GPU_GOALS | IMAGE_GOALS if race in words] or goals
    contenders = [name for name in available if name in words] or available
    rows, image_rows = [], []
    image_contenders = [name for name in contenders if name != "jax"]  # its convolutions are slow
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch}/jax"
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        write_data(directory := Path(scratch), "--tuning" in words)
        for race in races:
            if race in IMAGE_RACES:
                write_image_data(race, directory, "--tuning" in words)
                image_rows.append(row := run_benchmark(race, image_contenders, directory))
            else:
                rows.append(row := run_benchmark(race, contenders, directory))
            print(row, file=sys.stderr)
    tables = {
        "Dense models": (contenders, rows),
        "Convolutional networks": (image_contenders, image_rows),
    }
    write_report(
        "races",
        {
            title: (["race", *names, "fastest peer ÷ ours"], body)
            for title, (names, body) in tables.items()
            if body
        },
    )


if __name__ == "__main__":
    main(sys.argv[1:])
