import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbnrun.config import yaml_io
from dbnrun.config.bundled import list_bundled_configs
from dbnrun.config.loading import load_config
from dbnrun.config.schema import Config
from dbnrun.errors import ConfigError


def load(text, *overrides):
    Path("my.yaml").write_text(text)
    return load_config("my.yaml", overrides)


@pytest.mark.parametrize("name", list_bundled_configs())
def test_bundled_configs_survive_printing_and_resolving(cli, name):
    config = load_config(name)
    assert load(cli("configs", name).stdout) == config
    assert load(yaml_io.dump_yaml(config.model_dump())) == config
    assert name in cli("configs").stdout


def test_the_paper_config_has_the_articles_settings():
    config = load_config("paper/dbn")
    layers = [config.pretrain.get_layer_settings(n) for n in (1, 2, 3)]
    assert [layer.cv_stop_factor for layer in layers] == [0.5, 0.1, 0.1]
    assert [layer.min_error_change for layer in layers] == [1e-7, None, None]
    assert {(s.gibbs_steps, s.batch_size, s.learning_rate) for s in layers} == {(35, 10, 0.001)}
    assert tuple(dict(config.finetune.gains).values()) == (0.01, 100, 0.005, 0.995)


def test_an_override_for_all_rbms_beats_a_files_exception():
    pretrain = load_config("paper/dbn", ["pretrain.cv_stop_factor=null"]).pretrain
    assert pretrain.get_layer_settings(1).cv_stop_factor is None
    assert pretrain.get_layer_settings(1).min_error_change == 1e-7
    pretrain = load_config("paper/dbn", ["pretrain.per_layer.2.gains.bonus=0.1"]).pretrain
    assert (
        pretrain.get_layer_settings(2).gains.bonus,
        pretrain.get_layer_settings(2).gains.high,
    ) == (0.1, 1000)


def test_numbers_and_paths_mean_what_they_say():
    config = load("layers: [010]\nfinetune: {l2: 1e-3}", "finetune.momentum=5E-1", "data.train=007")
    assert (config.layers, config.finetune.l2, config.finetune.momentum) == ([10], 0.001, 0.5)
    assert Path(config.data.train).name == "007"


@given(st.text(st.characters(categories=["L", "N", "P", "S"])) | st.floats(-1e30, 1e30))
def test_written_values_read_back_the_same(value):
    for item in (value, "1e3", "007", "null"):
        assert yaml_io.parse_yaml(yaml_io.dump_yaml({"key": item}), "text")[0] == {"key": item}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("finetune:\n  lerning_rate: 1", "line 3: finetune.lerning_rate: .*'learning_rate'"),
        ("seed: 1\nseed: 2", "line 3: seed: duplicate key, also on line 2"),
        ("seed: one", "line 2: seed: must be an integer, not 'one'"),
        ("seed: true", "seed: must be an integer"),
        ("finetune: {momentum: 1.5}", "finetune.momentum: must be less than 1"),
        ("finetune: {batch_size: all}", "finetune.batch_size: must be an integer or 'full'"),
        ("finetune: {gains: {low: 2, high: 1}}", "finetune.gains: low .* must not exceed high"),
        ("pretrain: {per_layer: {1: {momentun: 0}}}", "per_layer.1.momentun: .*'momentum'"),
        ("pretrain: {per_layer: {2: {momentum: 0}}}", "only 1 RBM"),
        ("extends: my.yaml", "circular"),
        ("seed: !!python/object/apply:os.getpid []", "line 2: could not determine a constructor"),
        ("seed: " + "[" * 5000, "deeper than the limit"),
        ("a: &a [*a]", "expands past the limit"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "limit",
        ),
        ("#" * 300_000, "larger than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_gets_one_line_with_file_and_key(text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(f"layers: [5]\n{text}")
    assert "my.yaml" in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["paper/dbm"], "did you mean 'paper/dbn'"),
        (["paper/dbn", "seed"], "expected KEY=VALUE"),
        (["paper/dbn", __file__], "such as data.train="),
        ([__file__], "write data.train="),
        (["."], "is a directory; if it is data"),
        (["paper/dbn", "data.train=caf\udce9.csv"], "must be text in UTF-8"),
        (["paper/dbn", "train=x.csv"], "did you mean 'data.train'"),
        (["paper/dbn", "data.dropout=0.1"], "'finetune.dropout'"),
        (["paper/dbn", "layers=[100000,100000]"], "the limit is 200,000,000"),
        (["paper/shallow", "pretrain.momentum=0"], "pretrain is null"),
        (["default"], "data.train: not set"),
    ],
)
def test_config_errors_exit_2_before_anything_is_written(cli, tmp_path, arguments, message):
    result = cli.invoke("run", *arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_reference_lists_every_key():
    schema = Config.model_json_schema()
    keys = {k for part in [schema, *schema["$defs"].values()] for k in part["properties"]}
    page = (Path(__file__).parents[2] / "docs/config.md").read_text()
    assert keys <= set(re.findall(r"[`.](\w+)(?=`)", page))


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("label_column=12e456", "12e456"),
        ("label_column=price: [usd]", "price: [usd]"),
        ("label_column=-1", -1),
        ("label_column='2020'", "2020"),
        ("ignore_columns=[No, 007, 3, 1.5]", ["No", "007", 3, "1.5"]),
        ("missing=[?, #N/A, -999, -]", ["?", "#N/A", -999, "-"]),
        ("columns.petal.width=category", {"petal.width": "category"}),
        ("columns={No: ignore, -1: number}", {"No": "ignore", -1: "number"}),
    ],
)
def test_names_of_columns_are_taken_as_typed(override, value):
    config = load("layers: [5]", f"data.{override}")
    assert getattr(config.data, re.match(r"\w+", override)[0]) == value
    assert load(yaml_io.dump_yaml(config.model_dump())) == config
