"""`make bench-commands`: the time and memory of everything else that users wait for."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import format_timings, load_generated, write_report
from libraries import make_mixed_table
from PIL import Image

import dbnrun
from dbnrun.data.preprocessing import augmentation
from dbnrun.estimator import DBNClassifier, DBNRegressor
from dbnrun.runs.manifest import load_manifest

BRIEF = "pretrain.max_epochs=1 finetune.max_epochs=1 figures=false"
ONE_EPOCH = {"pretrain.max_epochs": 1, "finetune.max_epochs": 1}
# A child's peak memory counts its parent's at the fork, so a small process launches each command.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**10
peak /= 2**10 if sys.platform == "darwin" else 1
print(done.returncode, time.perf_counter() - started, peak)
"""


def time_command(title, arguments, repeats=1, status=0, program="dbnrun", **environment):
    """`{}` in the arguments stands for the number of the repeat."""
    seconds = []
    for number in range(repeats):
        words = [Path(sys.executable).with_name(program), *shlex.split(arguments.format(number))]
        launch = [sys.executable, "-c", LAUNCHER, *words]
        code, elapsed, peak = subprocess.check_output(launch, env=os.environ | environment).split()
        assert int(code) == status, arguments
        seconds.append(float(elapsed))
    print(title, seconds, file=sys.stderr)
    return [title, format_timings(seconds), round(float(peak))]


def call(title, function, repeats=3):
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return [title, format_timings(seconds), ""]


def time_reading(title, path):
    code = "import sys, pathlib; from dbnrun.data import dataset; "
    code += "from dbnrun.data.read import readers; "
    code += "readers.read(pathlib.Path(sys.argv[1]), dataset.Request())"
    return time_command(title, f"-c '{code}' {path}", program="python")


def write_pictures(x, y):
    for number, (pixels, label) in enumerate(zip(x, y, strict=True)):
        for directory in ["all", f"labelled/{label}"][: 1 + (number < 10_000)]:
            os.makedirs(directory, exist_ok=True)
            Image.fromarray(255 * pixels).save(f"{directory}/{number}.png", compress_level=1)


def time_self_training(x, y):
    """Whether self-training's time and memory follow the size of the pool."""
    np.save("one.npy", x[:1])
    np.savez("few.npz", x=x[:260], y=y[:260])
    for count in (10_000, 100_000):
        np.save(f"{count}.npy", x[-count:])
        data = f"data.train=few.npz data.unlabelled={count}.npy finetune.unlabelled.check=false"
        yield time_command(
            f"self-train, one epoch a stage, {count:,} images",
            f"run default {data} {BRIEF} --out pool-{count}",
        )
        yield time_command(
            f"suggest 100 of {count:,}", f"suggest pool-{count} {count}.npy --count 100"
        )
    for name, extra in {"score": "", "reconstruct": "--out {}.npy"}.items():
        for count, path in {"one image": "one.npy", "100,000 images": "100000.npy"}.items():
            yield time_command(f"{name}, {count}", f"{name} pool-10000 {path} {extra.format(name)}")
    yield time_command("sample 100 images", "sample pool-10000 --out samples.png")


def time_tables():
    rng = np.random.default_rng(0)
    for count in (300, 100_000):
        frame = make_mixed_table(rng, count)
        frame.loc[rng.random(count) < 0.1, ["size 1", "kind 0"]] = None
        frame.to_csv(path := f"{count}.csv", index=False)
        size = f"a table of {count:,} rows"
        yield time_command(
            f"run default, one epoch a stage, {size}",
            f"run data.train={path} {BRIEF} --out t{count}",
        )
        for name, extra in {"predict": "", "score": "", "impute": f"--out f{path}"}.items():
            yield time_command(f"{name}, {size}", f"{name} t{count} {path} {extra}")
        model, x = dbnrun.load(f"t{count}"), frame.drop(columns="label")
        for name in ("predict", "score", "impute"):
            yield call(f"Model.{name}, {size}", partial(getattr(model, name), frame))
        regressor = DBNRegressor(overrides=ONE_EPOCH)
        yield call(
            f"DBNRegressor.fit, {size}",
            partial(regressor.fit, x, frame["size 0"] + frame["size 2"]),
            1,
        )
        yield call(f"DBNRegressor.predict, {size}", partial(regressor.predict, x))


def iter_results(digits, labels):
    yield time_command("--help", "--help", 9)
    yield time_command("a config error", "run paper/dbn finetune.momentun=1", 5, status=2)
    yield time_command(
        "generate-data, the article's 1,482 images", "generate-data --out small-{}", 3
    )
    yield time_command(
        "generate-data, 100,000 distorted images", "generate-data letters/captcha-pool --out big"
    )
    with np.load("big/train.npz") as arrays:
        x, y = arrays["x"], arrays["y"]
    yield from time_self_training(x, y)
    yield from time_tables()
    write_pictures(x, y)
    yield time_reading("read 100,000 PNGs", "all")
    header = ",".join(["label", *(f"p{n}" for n in range(784))])
    table = np.c_[labels.astype(np.uint8), digits.reshape(-1, 784)].tolist()
    Path("digits.csv").write_text("\n".join([header, *(",".join(map(str, r)) for r in table)]))
    yield time_reading("read a 60,000 × 785 CSV", "digits.csv")

    data = "data.train=labelled data.unlabelled=all"
    yield time_command(
        "run default, one epoch a stage, on 100,000 PNGs with 10,000 labelled",
        f"run default {data} {BRIEF} figures=true --out model",
    )
    for count in (10_000, 100_000):
        brief = f"{BRIEF} pretrain.batch_size=128"
        time_command("", f"pretrain default data.train={count}.npy {brief} --out stack-{count}")
        stages = load_manifest(Path(f"stack-{count}")).stages
        yield [f"an epoch of the upper RBM on {count:,} rows", stages["rbm-2"].seconds, ""]
    yield time_command("predict, one image", "predict model all/0.png", 9)
    np.savez("all.npz", x=255 * x)
    yield time_command("predict, 100,000 rows of an NPZ", "predict model all.npz", 3)
    yield time_command("predict, 100,000 PNGs", "predict model all")

    yield time_command("run paper/shallow", "run paper/shallow --out drawn-{}", 3)
    yield time_command(
        "the same without figures", "run paper/shallow figures=false --out bare-{}", 3
    )
    tiny = "paper/shallow data.generate.seed=0 finetune.max_epochs=1 figures=false"
    yield time_command("sweep, 1 one-epoch run", f"sweep {tiny} --out one-{{}}", 3)
    yield time_command("sweep, 41 one-epoch runs", f"sweep {tiny} seed=0..40 --out many-{{}}", 3)
    equal = "sweep paper/deep seed=0..7 finetune.max_epochs=800 finetune.cv_stop_factor=null"
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    yield time_command(
        "sweep, 8 equal runs, --jobs 1, one thread", f"{equal} --out s1", **one_thread
    )
    yield time_command("sweep, 8 equal runs, --jobs 2", f"{equal} --jobs 2 --out s2")

    rng, flat = np.random.default_rng(0), digits.reshape(-1, 784)
    limits = {"shift": 2, "rotation": 10, "scale": 0.1, "elastic": 1}
    yield call(
        "distort 60,000 digits",
        lambda: [
            augmentation.warp_images(c, (28, 28), rng, **limits).size for c in np.split(flat, 60)
        ],
    )
    classifier = DBNClassifier(overrides=ONE_EPOCH)
    for count in (100, 10_000):
        yield call(
            f"DBNClassifier.fit, one epoch a stage, {count:,} digits",
            lambda n=count: classifier.fit(flat[:n], labels[:n]),
        )
    for count in (1, 60_000):
        yield call(
            f"DBNClassifier.predict, {count:,} digits", lambda n=count: classifier.predict(flat[:n])
        )


if __name__ == "__main__":
    mnist = load_generated("mnist/best", "train")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        table = ["what", "seconds: median (range)", "peak MB"], list(iter_results(*mnist))
    write_report("commands", {"Commands and calls": table})
