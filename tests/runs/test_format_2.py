"""Runs and pickled estimators that version 0.3.0 stored."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read_json

import dbnrun
from dbnrun.runs.manifest import load_manifest

STORED = Path(__file__).parents[1] / "stored/format-2"
COMMANDS = read_json(STORED / "commands.json")


@pytest.fixture(autouse=True)
def copy_stored_files(in_empty_directory):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def assert_same_outputs(directory, task, tolerance):
    model, data = dbnrun.load(directory), COMMANDS[task][1].partition("=")[2]
    method = (
        model.predict_proba
        if model.classes
        else model.predict
        if task == "regress"
        else model.score
    )
    assert method(data) == pytest.approx(np.load("outputs.npz")[task], rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("task", COMMANDS)
def test_a_finished_run_predicts_the_same_and_is_not_repeated(cli, task):
    assert_same_outputs(f"finished/{task}", task, 1e-5)
    assert "nothing was trained" in cli("run", *COMMANDS[task], "--out", f"finished/{task}").stdout


@pytest.mark.parametrize("task", COMMANDS)
def test_an_interrupted_run_resumes_with_its_original_split(cli, task):
    directory = f"interrupted/{task}"
    assert "resumed after epoch 2" in cli("run", *COMMANDS[task], "--out", directory).stderr
    expected_hashes = load_manifest(Path(f"finished/{task}")).data.hashes
    assert load_manifest(Path(directory)).data.hashes == expected_hashes
    assert_same_outputs(directory, task, 2e-2)  # calibration has a wider prior now
    for arguments in (COMMANDS[task], [f"{directory}/config.yaml"]):
        assert "nothing was trained" in cli("run", *arguments, "--out", directory).stdout


def test_a_numbered_directory_resumes_and_force_applies_the_current_rules(cli):
    shutil.copytree("interrupted/classify", "runs/default-2")
    assert "resumed after epoch 2" in cli("run", *COMMANDS["classify"]).stderr
    result = cli("run", *COMMANDS["classify"], "--out", "runs/default-2", "--force")
    assert "split: as the column split marks it" in result.stderr


@pytest.mark.parametrize(
    ("name", "method"),
    [("classifier", "predict_proba"), ("regressor", "predict"), ("transformer", "transform")],
)
def test_a_pickled_estimator_predicts_the_same(name, method):
    estimator = pickle.loads(Path(f"{name}.pickle").read_bytes())
    frame = pd.read_csv("visits.csv", dtype={"zip": str})
    assert getattr(estimator, method)(frame) == pytest.approx(
        np.load("outputs.npz")[name], abs=1e-5
    )
