import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from dbnrun.estimator import RBMTransformer

FAST = ["data.label_column=false", "layers=[8]", "pretrain.max_epochs=3", "figures=false"]


@pytest.mark.parametrize("index_position", [0, 1, 3])
def test_a_stored_pandas_index_does_not_shift_the_imputed_column(cli, rng, index_position):
    frame = pd.DataFrame(rng.normal([0, 50, 5], size=(80, 3)).round(2), columns=list("abc"))
    frame.loc[::7, "b"] = np.nan
    index = pa.array(1000 + rng.permutation(80))
    table = pa.table(frame).add_column(index_position, "__index_level_0__", index)
    parquet.write_table(table, "t.parquet")
    cli("run", "data.train=t.parquet", *FAST, "--out", "run")
    cli("impute", "run", "t.parquet", "--out", "imputed.parquet")
    imputed = parquet.read_table("imputed.parquet")
    assert imputed.drop_columns("b").equals(table.drop_columns("b"))
    values = imputed["b"].to_numpy()
    assert (values == frame.b)[frame.b.notna()].all() and (np.abs(values - 50) < 5).all()


def test_a_period_column_keeps_its_type(rng):
    months = pd.period_range("2020-01", periods=12, freq="M")
    frame = pd.DataFrame({"month": months[rng.integers(12, size=60)], "a": rng.random(60)})
    frame.loc[3, "month"] = pd.NaT
    imputed = (
        RBMTransformer([4], overrides={"pretrain.max_epochs": 1}).fit(frame).model_.impute(frame)
    )
    assert imputed.month.dtype == months.dtype and imputed.month[3] in months
