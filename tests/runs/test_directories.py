import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import read_json, read_run_results

import dbnrun
from dbnrun.io import files
from dbnrun.runs import checkpoints, manifest
from dbnrun.runs.history import read_history

FASTER = "finetune.learning_rate=0.1"


def test_a_run_directory_holds_everything(cli, tiny):
    result = cli("run", tiny, "figures=true")
    assert "runs/tiny" in result.stdout and "\r" not in result.stderr
    record, metrics = read_json("runs/tiny/run.json"), read_json("runs/tiny/metrics.json")
    assert record["status"] == "finished" and record["versions"]["dbnrun"] == dbnrun.__version__
    assert [(s["epochs"], s["stopped_by"]) for s in record["stages"].values()] == [
        (epochs, "max_epochs") for epochs in (6, 6, 10)
    ]
    assert [metrics[part]["total"] for part in metrics] == [86, 10, 24]
    assert metrics["test"]["accuracy"] > 0.9
    assert len(Path("runs/tiny/history.csv").read_text().splitlines()) == 1 + 22
    assert {path.stem for path in Path("runs/tiny/figures").iterdir()} == set(manifest.FIGURES) - {
        "samples",
        "covariances",
        "predicted",
        "map",
        "importance",
    }


def test_the_same_seed_gives_the_same_run_by_any_route(cli, tiny):
    cli("run", tiny, "--out", "whole")
    cli("pretrain", tiny, "--out", "staged")
    cli("finetune", tiny, "--out", "staged")
    cli("finetune", tiny, "--from", "whole", "--out", "borrowed")
    dbnrun.run("whole/config.yaml", out="again")
    cli("run", "borrowed/config.yaml", "--out", "borrowed-again")
    cli("run", tiny, "seed=1", "--out", "other")
    for run in ("staged", "borrowed", "again", "borrowed-again"):
        assert read_run_results(run) == read_run_results("whole")
    assert (
        read_run_results("other")["model.npz", "weights_1"]
        != read_run_results("whole")["model.npz", "weights_1"]
    )


def test_new_settings_take_the_next_number_and_reuse_pretraining(cli, tiny):
    cli("run", tiny)
    first = read_run_results("runs/tiny")
    second = cli("finetune", tiny, FASTER)
    assert "runs/tiny-2" in second.stdout and "rbm-2: reused from runs/tiny" in second.stderr
    for command in ("run", "pretrain"):
        assert "nothing was trained" in cli(command, tiny, FASTER).stdout
    assert read_run_results("runs/tiny") == first and not Path("runs/tiny-3").exists()


def test_finetune_never_falls_back_on_random_weights(cli, tiny):
    assert "no finished pre-training" in cli.fails("finetune", tiny)
    assert not Path("runs").exists()
    cli("pretrain", tiny)
    assert "no finished pre-training" in cli.fails("finetune", tiny, "pretrain.momentum=0.5")
    assert "do not fit" in cli.fails("finetune", tiny, "layers=[9, 8]", "--from", "runs/tiny")
    cli("finetune", tiny, "pretrain=null")
    assert list(read_json("runs/tiny-2/run.json")["stages"]) == ["finetune"]


def test_a_named_directory_refuses_changes_and_force_spares_other_files(cli, tiny):
    cli("run", tiny, "--out", "run")
    Path("run/notes.txt").write_text("mine")
    before = read_run_results("run")
    message = cli.fails("run", tiny, FASTER, "--out", "run")
    assert "finetune.learning_rate (was 0.05, now 0.1)" in message and "--force" in message
    assert "rbm-1" in cli.fails("run", tiny, "pretrain=null", "--out", "run")
    with np.load("tiny.npz") as arrays:
        np.savez("changed.npz", x=1 - arrays["x"], y=arrays["y"])
    assert "pretraining data" in cli.fails("run", tiny, "data.train=changed.npz", "--out", "run")
    assert read_run_results("run") == before

    cli("run", tiny, "layers=[5]", "--out", "run", "--force")
    cli("run", tiny, "layers=[5]", "--out", "fresh")
    assert (
        read_run_results("run") == read_run_results("fresh")
        and Path("run/notes.txt").read_text() == "mine"
    )


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "model.npz"])
def test_a_unrelated_file_is_never_replaced(cli, tiny, name):
    files.write_text(Path("mine", name), "{}")
    assert "not written by" in cli.fails("run", tiny, "--out", "mine", "--force")
    assert Path("mine", name).read_text() == "{}"


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
def test_a_raised_epoch_limit_continues(cli, tiny, stage):
    longer = f"{stage}.max_epochs=15"
    cli("pretrain" if stage == "pretrain" else "run", tiny, "--out", "run")
    assert "resumed after epoch" in cli("run", tiny, longer, "--out", "run").stderr
    cli("run", tiny, longer, "--out", "unbroken")
    assert read_run_results("run") == read_run_results("unbroken")


@pytest.mark.parametrize("layers", ["layers=[12]", "layers=[12,30]"])
def test_a_raised_limit_never_discards_another_configs_rbms(cli, tiny, layers):
    cli("pretrain", tiny)
    upper, longer = Path("runs/tiny/rbm-2.npz").read_bytes(), "pretrain.max_epochs=7"
    assert "its rbm-2 is not" in cli.fails("pretrain", tiny, layers, longer, "--out", "runs/tiny")
    assert "runs/tiny-2" in cli("pretrain", tiny, layers, longer).stdout
    assert Path("runs/tiny/rbm-2.npz").read_bytes() == upper


def test_a_raised_limit_is_refused_where_the_past_depends_on_it(cli, tiny):
    run = ["run", tiny, "finetune.schedule=cosine", "--out", "run"]
    cli(*run)
    assert "schedule depends" in cli.fails(*run, "finetune.max_epochs=15")
    assert "fine-tuning has begun" in cli.fails(*run, "pretrain.max_epochs=15")


@pytest.mark.parametrize("settings", ["pretrain.inputs=samples", "pretrain.augment.shift=1"])
def test_a_disk_that_fills_at_any_write_loses_nothing(cli, tiny, monkeypatch, settings):
    run = ["run", tiny, settings, "checkpoint_seconds=0", "pretrain.max_epochs=2"]
    run += ["finetune.max_epochs=3", "finetune.augment.noise=0.1", "--out"]
    cli(*run, "unbroken")
    real = {files: files.open_atomic, checkpoints: checkpoints.append_epoch}
    for allowed in range(1000):
        budget = iter(range(allowed))

        def limit_writes(function, budget=budget):
            def write(*arguments):
                if next(budget, None) is None:
                    raise OSError(errno.ENOSPC, "No space left on device", str(arguments[0]))
                return function(*arguments)

            return write

        with monkeypatch.context() as patch:
            patch.setattr(files, "open_atomic", limit_writes(real[files]))
            patch.setattr(checkpoints, "append_epoch", limit_writes(real[checkpoints]))
            result = cli.invoke(*run, f"run-{allowed}")
        if result.exit_code == 0:
            break
        assert result.stderr.endswith("No space left on device\n")
        cli(*run, f"run-{allowed}")
        assert read_run_results(f"run-{allowed}") == read_run_results("unbroken")
    assert allowed > 25


def test_a_busy_directory_is_refused_unless_another_run_can_take_the_next_number(cli, tiny):
    cli("pretrain", tiny)
    with FileLock("runs/tiny/.dbnrun.lock"):
        assert "another dbnrun process" in cli.fails("run", tiny, "checkpoint_seconds=5")
        assert "another dbnrun process" in cli.fails("run", tiny, FASTER, "--out", "runs/tiny")
        beside = cli("run", tiny, FASTER)
    assert "runs/tiny-2" in beside.stdout and "rbm-2: reused from runs/tiny" in beside.stderr


@pytest.mark.parametrize(
    "name", ["run.json", "history.csv", "metrics.json", "rbm-2.npz", "inputs.npz", "model.npz"]
)
def test_corruption_is_named_and_force_repairs_it(cli, tiny, name):
    cli("run", tiny, "--out", "run")
    complete, path = read_run_results("run"), Path("run", name)
    path.write_bytes(path.read_bytes()[:150])
    assert str(path) in cli.fails("run", tiny, "--out", "run")
    cli("run", tiny, "--out", "run", "--force")
    assert read_run_results("run") == complete


def test_a_corrupt_neighbour_is_neither_replaced_nor_in_the_way(cli, tiny):
    cli("run", tiny)
    cli("run", tiny, "seed=1")
    Path("runs/tiny/run.json").write_text("{")
    assert "nothing was trained" in cli("run", tiny, "seed=1").stdout
    assert "runs/tiny/run.json: is corrupt" in cli.fails("run", tiny, "seed=2", "--force")


def test_a_run_outlives_the_one_it_pretrained_from(cli, tiny):
    cli("pretrain", tiny, "--out", "donor")
    cli("finetune", tiny, "--from", "donor", "--out", "run")
    Path("donor").rename("moved")
    cli("run", "run/config.yaml", "finetune.max_epochs=12", "--out", "run")
    assert read_json("run/run.json")["stages"]["finetune"]["epochs"] == 12


def test_half_a_stack_is_never_used_as_a_whole_one(cli, tiny):
    cli.fails("pretrain", tiny, "pretrain.per_layer.2.learning_rate=1e30", "--out", "run")
    assert Path("run/rbm-1.npz").exists()
    assert "has not finished" in cli.fails("transform", "run", "tiny.npz", "--out", "f.npy")


def test_a_run_stored_in_format_1_still_opens(cli):
    kept = Path(__file__).parents[1] / "stored/format-1"
    scores = dbnrun.load(kept).evaluate(kept / "test.npz")
    recorded = read_json(kept / "metrics.json")["test"]
    assert scores["by_font"] == recorded["by_font"]
    assert scores["cross_entropy"] == pytest.approx(recorded["cross_entropy"], rel=1e-4)
    cli("compare", kept, "--plot", "curves.png")
    cli("likelihood", kept, kept / "test.npz")


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
def test_checkpoints_stored_in_format_1_still_resume(cli, stage):
    shutil.copytree(
        Path(__file__).parents[1] / "stored/format-1-checkpoints", ".", dirs_exist_ok=True
    )
    (before,) = read_history(Path(stage)).values()
    result = cli(stage, f"{stage}/config.yaml", f"{stage}.max_epochs=21", "--out", stage)
    assert "resumed after epoch 20" in result.stderr
    (after,) = read_history(Path(stage)).values()
    assert after[:-1] == before
    first, *_, last, added = (epoch.expected_loss for epoch in after)
    assert abs(added - last) < (first - last) / 4  # it goes on from the trained weights


def test_a_newer_format_is_refused(cli, tiny):
    cli("run", tiny, "--out", "run")
    files.write_json(Path("run/run.json"), read_json("run/run.json") | {"format_version": 99})
    assert "upgrade dbnrun" in cli.fails("predict", "run", "tiny.npz")
    assert "upgrade dbnrun" in cli.fails("run", tiny, "--out", "run", "--force")


def test_divergence_leaves_no_model_and_a_lower_rate_just_works(cli, tiny):
    assert "finetune diverged" in cli.fails(
        "run", tiny, "finetune.learning_rate=1e30", "--out", "r"
    )
    assert read_json("r/run.json")["status"] == "diverged" and not Path("r/model.npz").exists()
    assert "diverged" in cli.fails("predict", "r", "tiny.npz")
    cli("run", tiny, "--out", "r")


def test_the_paper_configs_train_and_the_stalled_net_says_so(cli):
    cli("run", "paper/shallow", "figures=false")
    assert read_json("runs/paper/shallow/metrics.json")["test"]["accuracy"] > 0.7403
    result = cli("run", "paper/deep", "finetune.max_epochs=30", "figures=false")
    assert "no better than its baseline, the most frequent class" in result.stderr
    test = read_json("runs/paper/deep/metrics.json")["test"]
    assert test["cross_entropy"] == pytest.approx(np.log(26), abs=1e-3)
    assert [font["total"] for font in test["by_font"].values()] == [78] * 4


def test_a_setting_that_the_record_lacks_has_the_value_of_the_version_before_it(cli, tiny):
    cli("run", tiny, "--out", "run")
    record = read_json("run/run.json")
    del record["stages"]["finetune"]["settings"]["finetune.label_smoothing"]
    del record["stages"]["rbm-1"]["settings"]["pretrain.sparsity_cost"]
    files.write_json(Path("run/run.json"), record)
    assert "nothing was trained" in cli("run", tiny, "--out", "run").stdout
    message = cli.fails("run", tiny, "finetune.label_smoothing=0.1", "--out", "run")
    assert "finetune.label_smoothing (was 0.0, now 0.1)" in message


def test_the_three_commands_work_as_typed_and_name_the_next_step(cli):
    short = ["pretrain.max_epochs=1", "finetune.max_epochs=1", "figures=false"]
    assert cli("generate-data").stderr == "Next: dbnrun pretrain\n"
    step = cli("pretrain", *short).stderr.splitlines()[-1]
    assert step == f"Next: dbnrun finetune {' '.join(short)}"
    step = cli(*step.split()[2:]).stderr.splitlines()[-1]
    assert step.startswith("Next: dbnrun predict runs/paper/dbn datasets/letters-")
    assert len(cli(*step.split()[2:]).stdout.splitlines()) == 1 + 312


def test_a_data_file_without_a_config_takes_the_default_one(cli, tiny):
    assert "runs/default" in cli("run", "data.train=tiny.npz", "layers=[4]", "figures=false").stdout
    directory = dbnrun.run(
        "default", {"data.train": Path("tiny.npz"), "layers": (4,)}, "figures=false"
    )
    assert directory == Path("runs/default")


def test_a_score_says_how_many_of_its_examples_pretrained_rbms_saw(cli, tiny):
    cli("pretrain", tiny, "data.test_share=0", "data.validation_share=0", "--out", "stack")
    result = cli("finetune", tiny, "--from", "stack", "--out", "run")
    assert "pre-training saw 24 of these examples" in result.stdout
    assert read_json("run/metrics.json")["test"]["seen_in_pretraining"] == 24


@pytest.mark.parametrize("key", ["epochs", "seconds", "data"])
def test_a_record_that_lacks_a_key_is_corrupt(cli, tiny, key):
    cli("run", tiny, "--out", "run")
    record = read_json("run/run.json")
    del (record if key == "data" else record["stages"]["rbm-1"])[key]
    files.write_json(Path("run/run.json"), record)
    assert "run.json: is corrupt" in cli.fails("compare", "run")


def test_swapped_rbms_and_weights_that_are_not_numbers_are_corruption(cli, tiny):
    cli("run", tiny, "--out", "run")
    shutil.copy("run/rbm-2.npz", "run/rbm-1.npz")
    assert "rbm-1.npz: is corrupt" in cli.fails("sample", "run", "--out", "s.png")
    with np.load("run/model.npz") as file:
        arrays = dict(file)
    arrays["weights_2"][0, 0] = np.nan
    np.savez("run/model.npz", **arrays)
    assert "model.npz: is corrupt" in cli.fails("predict", "run", "tiny.npz")


def test_the_baseline_is_judged_on_the_test_set(cli, tiny):
    with np.load("tiny.npz") as arrays:
        np.savez("wrong.npz", x=arrays["x"], y=np.roll(arrays["y"], 1))
    run = ["run", tiny, "data.test_share=0", "finetune.keep=last"]
    assert (
        "than its baseline" in cli(*run, "data.validation=tiny.npz", "data.test=wrong.npz").stderr
    )
    assert (
        "than its baseline"
        not in cli(*run, "data.validation=wrong.npz", "data.test=tiny.npz").stderr
    )


def test_a_tables_run_in_format_1_predicts_and_resumes_as_it_was_read(cli):
    """Today its first column would be left out, and its second bent."""
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1-table", ".", dirs_exist_ok=True)
    expected = np.loadtxt("probabilities.csv", delimiter=",")
    assert dbnrun.load("run").predict_proba("set.csv") == pytest.approx(expected, abs=1e-6)
    assert "nothing was trained" in cli("run", "run/config.yaml", "--out", "run").stdout
    result = cli("run", "run/config.yaml", "finetune.max_epochs=6", "--out", "run")
    assert "resumed after epoch 5" in result.stderr
    assert dbnrun.load("run").encoder.schema.columns == ("specimen", "size", "depth")
