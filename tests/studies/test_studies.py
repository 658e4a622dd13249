import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import dbnrun
from dbnrun.config.loading import load_config
from dbnrun.config.schema import Config
from dbnrun.data.builtin import mnist
from dbnrun.reporting import curves
from dbnrun.studies import evidence, study, suggestions
from dbnrun.studies.catalogue import REPORTS
from dbnrun.studies.study import Study
from dbnrun.training.early_stopping import EpochRecord


def test_a_report_retrains_when_code_or_config_changes_and_only_then(tiny, monkeypatch):
    def train():
        results = []
        Study(
            Path("results"), "demo", 1, lambda ends, _: results.extend(ends) or results
        ).train_directories({"only": (tiny, {})})
        return results[0].status

    Path("results/runs/mine").mkdir(parents=True)
    assert [train(), train()] == ["finished", "skipped"]
    Path(tiny).write_text(Path(tiny).read_text() + "# a comment\n")
    assert train() == "skipped"
    Path(tiny).write_text(Path(tiny).read_text() + "seed: 5\n")
    assert train() == "finished"
    monkeypatch.setattr(study, "_hash_code", lambda: "0" * 12)
    assert train() == "finished"
    assert len(list(Path("results/runs").iterdir())) == 3  # nothing is deleted


def test_a_part_of_the_paper_is_written_as_markdown_and_csv(cli):
    assert "0.576159944190332" in cli("report", "paper-example").stdout
    assert len(Path("results/paper/example.csv").read_text().splitlines()) == 6
    assert "did you mean 'paper-seeds'" in cli.fails("report", "paper-seed")


def test_only_code_that_can_change_a_run_changes_its_hash():
    shutil.copytree(
        Path(dbnrun.__file__).parent, "copy", ignore=shutil.ignore_patterns("__pycache__")
    )

    def hash_after_edit(name, old, new):
        path = Path("copy", name)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))
        return study._hash_code(Path("copy"))

    first = study._hash_code(Path("copy"))
    assert hash_after_edit("cli/unsupervised.py", "default=100", "default=99") == first
    assert hash_after_edit("models/rbm.py", "Rows are samples", "Each row is a sample") == first
    assert hash_after_edit("models/rbm.py", "# b\n", "# the b\n") == first
    assert hash_after_edit("training/stages/parameterization.py", "0.01", "0.02") != first


@pytest.fixture
def tiny_configs(monkeypatch, rng):
    """Every bundled config at a tiny size, on a stand-in for MNIST."""

    def load(name, overrides=()):
        config = load_config(name, overrides)
        tree = config.model_dump()
        tree["layers"] = [4] * (2 if config.layers == "auto" else len(config.layers))
        tree["layers"][-1] = 2 if config.layers[-1] == 2 else 4
        if config.task == "transcribe":
            tree["layers"][0] = {"conv": 2, "pool": [8, 4]}
        for stage in filter(None, (tree["pretrain"], tree["finetune"])):
            stage |= {"max_epochs": 2, "batch_size": "full"}
        if config.pretrain:
            tree["pretrain"]["gibbs_steps"] = 1
        if config.data.labels:
            tree["data"]["labels"] = 52
        for split in (tree["data"]["generate"] or {}).values():
            if isinstance(split, dict) and "fonts" in split:
                split["count"] = 26 * len(split["fonts"])
        return Config.model_validate(tree)

    def write_mnist(settings, cache, directory):
        for split in ("train", "test"):
            np.savez(
                directory / f"{split}.npz", x=rng.random((80, 6, 6)) < 0.3, y=np.arange(80) % 10
            )
        return {"train": 80, "test": 80}

    monkeypatch.setattr(study, "load_config", load)
    monkeypatch.setattr(mnist, "write_mnist", write_mnist)
    monkeypatch.setattr(
        study,
        "SIZE",
        study.StudySize(seed_count=2, reduced_seed_count=1, label_draw_count=1, chain_steps=20),
    )
    monkeypatch.setattr(suggestions, "CASES", {"MNIST": ("mnist/pool", {}, 20)})
    monkeypatch.setattr(evidence, "VARIANTS", dict(list(evidence.VARIANTS.items())[-2:]))


@pytest.mark.parametrize("name", ["paper", *REPORTS])
def test_each_report_is_written_at_a_tiny_size(cli, tiny_configs, name):
    page = cli("report", name, "--jobs", 1).stdout
    rows = [line for line in page.splitlines() if re.match(r"\|.*\d", line)]
    assert rows and "nan" not in page.split()
    for image in re.findall(r"\((\S+\.png)\)", page):
        assert Path("results", name, image).stat().st_size


def test_compared_curves_share_their_y_axis(monkeypatch):
    limits = []
    monkeypatch.setattr(
        Figure, "savefig", lambda f, *_, **__: limits.extend(a.get_ylim() for a in f.axes)
    )
    flat, falling = ([EpochRecord(n, 3 - n * slope, 0) for n in (1, 2)] for slope in (1e-4, 1))
    curves.plot_compared_curves(Path("c.png"), {"deep": flat, "shallow": falling})
    assert limits[0] == limits[1] and limits[0][0] < 1
