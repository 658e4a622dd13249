import shutil
from pathlib import Path

import numpy as np
from PIL import Image


def test_out_never_replaces_runs_data_inputs_or_protected_files(cli, tiny):
    cli("run", tiny, "--out", "run")
    cli("run", tiny, "seed=1", "--out", "other")
    for name in ("new.npz", "locked.npz", "plain.npz"):
        shutil.copy("tiny.npz", name)
    shutil.copy("other/model.npz", "copied.npz")
    Path("locked.npz").chmod(0o444)
    Path("link.npz").symlink_to("tiny.npz")
    for run in ("run", "run/model.npz"):
        for out, reason in [
            ("tiny.npz", "the run's data"),
            ("link.npz", "the run's data"),
            ("new.npz", "an input"),
            ("run/rbm-1.npz", "part of a run"),
            ("other/model.npz", "part of a run"),
            ("copied.npz", "part of a run"),
            ("locked.npz", "write-protected"),
        ]:
            before = Path(out).read_bytes()
            assert reason in cli.fails("transform", run, "new.npz", "--out", out)
            assert Path(out).read_bytes() == before
    for out in ("plain.npz", "run/features.npz", "run/features.npz"):
        cli("transform", "run", "new.npz", "--out", out)
        with np.load(out) as arrays:
            assert arrays["x"].shape == (120, 8)


def test_a_picture_never_replaces_a_training_image(cli, tiny, rng):
    for number in range(20):
        Path(f"set/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8)).save(
            f"set/{number % 2}/{number}.png"
        )
    cli("run", tiny, "data.train=set", "--out", "run")
    assert "the run's data" in cli.fails("sample", "run", "--out", "set/0/0.png")
    assert "the run's data" in cli.fails("compare", "run", "--plot", "set/1/1.png")
    assert "part of a run" in cli.fails("compare", "run", "--plot", "run/figures/filters.png")
