"""What dbnrun writes agrees with what it read, over seeded random tables of every column type."""

import os
import unicodedata
from decimal import Decimal
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import dbnrun
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_dataset
from dbnrun.inference.export.model import export_onnx
from dbnrun.inference.sampling import SamplingOptions

ROW_COUNT = 80
FAST = ["layers=[8]", "pretrain.max_epochs=3", "finetune.max_epochs=8", "figures=false"]
UNLABELLED = [*FAST, "data.label_column=false"]
WORDS = [
    "İzmir",
    unicodedata.normalize("NFD", "Zürich"),
    "-",
    "+/-",
    "=SUM(A1)",
    'a, "b"',
    "ΟΔΟΣ",
    "x.y",
]
COLUMN_FACTORIES = {
    "real": lambda rng: rng.normal(size=ROW_COUNT).round(2),
    "code": lambda rng: pd.array(rng.choice([10, 20, 50], ROW_COUNT), "Int64"),
    "large": lambda rng: pd.array(1_700_000_000 + rng.integers(60, size=ROW_COUNT), "Int64"),
    "word": lambda rng: rng.choice(WORDS, ROW_COUNT),
    "category": lambda rng: pd.Categorical(rng.choice(list("pqr"), ROW_COUNT), list("rqp")),
    "flag": lambda rng: pd.array(rng.random(ROW_COUNT) < 0.5, "boolean"),
    "zip": lambda rng: rng.choice(["00501", "09754", "90210"], ROW_COUNT),
    "money": lambda rng: [
        f"{'-' * int(n < 0)}${abs(n):,.2f}" for n in rng.normal(0, 3000, ROW_COUNT)
    ],
    "weight": lambda rng: [f"{n:.1f} kg" for n in rng.normal(70, 9, ROW_COUNT)],
    "decimal": lambda rng: [Decimal(int(n)) / 100 for n in rng.integers(999, size=ROW_COUNT)],
    "moment": lambda rng: pd.to_datetime(rng.integers(1.5e9, 1.6e9, ROW_COUNT), unit="s"),
    "compact": lambda rng: pd.array(20230101 + rng.integers(28, size=ROW_COUNT), "Int64"),
    "wait": lambda rng: pd.to_timedelta(rng.integers(200_000, size=ROW_COUNT), unit="s"),
}
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.replace("=SUM(A1)", "@x").to_excel(path, index=False),
}


def make_table(seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(list(COLUMN_FACTORIES))[:9]
    frame = pd.DataFrame({name: COLUMN_FACTORIES[name](rng) for name in names})
    return frame.mask(rng.random(frame.shape) < 0.08).set_index(rng.permutation(ROW_COUNT) * 3)


def assert_only_missing_cells_changed(before, after):
    assert after.dtypes.equals(before.dtypes) and after.index.equals(before.index)
    assert not after.isna().any(axis=None)
    for name in before:
        is_known = before[name].notna()
        assert after[name][is_known].tolist() == before[name][is_known].tolist()


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("seed", range(3))
def test_imputed_and_sampled_files_read_back_the_same(cli, seed, suffix):
    frame, path = make_table(10 * seed + len(suffix) + ord(suffix[0])), Path(f"t.{suffix}")
    WRITERS[suffix](frame, path)
    cli("run", f"data.train={path}", *UNLABELLED, "--out", "run")
    model = dbnrun.load("run")
    options = ReadOptions(model.encoder.schema)
    original = read_dataset(path, options)
    assert original.x.shape == frame.shape
    expected = model.impute_dataset(original, seed=0)
    for output in {"out.csv", "out.csv" if suffix == "xlsx" else f"out.{suffix}"}:
        cli("impute", "run", path, "--out", output)
        x, is_known = read_dataset(Path(output), options).x, ~np.isnan(original.x)
        assert (x[is_known] == original.x[is_known]).all()
        assert x == pytest.approx(expected, rel=1e-4, abs=0.5)
    if suffix == "parquet":
        assert_only_missing_cells_changed(pd.read_parquet(path), pd.read_parquet("out.parquet"))
        assert_only_missing_cells_changed(frame, model.impute(frame))
    if "code" in frame:
        assert set(expected[:, model.columns.index("code")]) == {10, 20, 50}

    cli("sample", "run", "--count", 30, "--steps", 5, "--out", "samples.csv")
    samples = read_dataset(Path("samples.csv"), options)
    assert samples.x == pytest.approx(
        next(model.iter_samples(SamplingOptions(30, 5, None, 0))), rel=1e-4, abs=0.5
    )
    assert not model.encoder.collect_input_warnings("samples", samples.x)


@pytest.mark.parametrize("seed", range(6))
def test_onnx_answers_as_predict_does(cli, seed):
    frame, rng = make_table(seed), np.random.default_rng(seed)
    frame.assign(target=rng.random(ROW_COUNT) ** 9).to_parquet("t.parquet")
    cli("run", "data.train=t.parquet", *FAST, "finetune.folds=null", "--out", "run")
    model = dbnrun.load("run")
    session = onnxruntime.InferenceSession(export_onnx(model).SerializeToString())
    x, inputs = model.read_data("t.parquet").x, {}
    for feature, node in enumerate(session.get_inputs()):
        if node.type == "tensor(string)":
            inputs[node.name] = frame[node.name].astype(object).fillna("").map(str).to_numpy(object)
        else:
            inputs[node.name] = x[:, feature].astype({"tensor(float)": "f4"}.get(node.type, "f8"))
            assert node.name not in ("real", "code") or node.type == "tensor(float)"
    assert session.run(None, inputs)[0] == pytest.approx(
        model.predict("t.parquet"), rel=1e-3, abs=1e-5
    )


def test_arff_is_imputed_in_its_own_syntax(cli):
    header = '@relation r\n@attribute c {"it\'s",b}\n@attribute d date dd/MM/yyyy\n'
    header += "@attribute class {x}\n@data\n"
    Path("t.arff").write_text(header + '"it\'s",01/02/2020,x % note\n' * 30 + "?, ?,x, {2}\n")
    cli("run", "data.train=t.arff", *UNLABELLED, "--out", "run")
    cli("impute", "run", "t.arff", "--out", "out.arff")
    assert Path("out.arff").read_text().endswith("x % note\n'it\\'s', 01/02/2020,x, {2}\n")


def test_other_spellings_match_and_predictions_stay_non_negative(cli, rng):
    is_open, zips = rng.random(200) < 0.5, rng.choice(["00501", "90210"], 200)
    frame = pd.DataFrame({"open": is_open, "zip": zips, "target": is_open * rng.random(200)})
    frame.to_csv("t.csv", index=False)
    cli("run", "data.train=t.csv", "figures=false", "finetune.folds=null", "--out", "run")
    model = dbnrun.load("run")
    assert model.predict(frame.astype(int)).tolist() == model.predict("t.csv").tolist()
    assert model.task.predict_values(np.array([[-99.0]])) == 0


def test_two_valued_data_gives_draws_of_those_values(cli, rng):
    np.save("spins.npy", rng.choice([-1, 1], (60, 4, 4)))
    pd.DataFrame(rng.integers(2, size=(60, 210))).add_prefix("s").assign(kind="Real", k=5).to_csv(
        "t.csv", index=False
    )
    for name, expected in (("spins.npy", {-1, 1}), ("t.csv", {0, 1, 5, "Real"})):
        cli("run", f"data.train={name}", *UNLABELLED, "--out", name + ".run")
        model = dbnrun.load(name + ".run")
        assert set(model.sample(20, steps=5).flat) == expected
        assert "gaussian" not in model.rbms[0].visible.name


def test_a_new_value_in_a_constant_column_is_an_anomaly(cli, rng):
    pd.DataFrame({"a": rng.normal(size=80), "errors": 0}).to_csv("t.csv", index=False)
    cli("run", "data.train=t.csv", *UNLABELLED, "--out", "run")
    scores = dbnrun.load("run").score(np.array([[0, 0], [2, 0], [0, 1], [0, 9999.0]]))
    assert scores[:2].max() < scores[2] < scores[3]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_an_output_file_keeps_its_permissions(cli, tiny):
    cli("pretrain", tiny, "--out", "run")
    Path("out.npy").touch(0o600)
    cli("transform", "run", "tiny.npz", "--out", "out.npy")
    assert Path("out.npy").stat().st_mode & 0o777 == 0o600
