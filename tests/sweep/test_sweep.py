import csv
import io
import multiprocessing
import os
import signal
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import read_json, start_process, wait_until

from dbnrun.io import files
from dbnrun.sweep.compare import Group, Run
from dbnrun.sweep.intervals import MeanEstimate
from dbnrun.sweep.workers import create_executor
from dbnrun.tasks import Classification

SLOW = ["seed=0..3", "finetune.max_epochs=80", "checkpoint_seconds=0"]


def table(cli, *paths):
    return list(csv.DictReader(io.StringIO(cli("compare", *paths, "--format", "csv").stdout)))


def read_statuses(directory):
    return [read_json(path)["status"] for path in Path(directory).glob("*/run.json")]


def test_an_interval_worked_by_hand():
    assert f"{MeanEstimate.from_values([1, 2, 3]):.3f}" == "2.000 ± 2.484"  # 4.303 × 1/√3
    assert f"{MeanEstimate.from_values([1]):.1f}" == "1.0"


def test_four_rates_pretrain_once_and_a_rerun_skips(cli, tiny):
    sweep = ["sweep", tiny, "finetune.learning_rate=1e-3,0.01,0.02,0.05", "--out", "s"]
    first = cli(*sweep)
    stages = [read_json(path)["stages"]["rbm-1"] for path in Path("s").glob("*/run.json")]
    assert sorted(bool(stage["copied_from"]) for stage in stages) == [False, True, True, True]
    again = cli(*sweep)
    assert again.stderr.count("skipped") == 4 and again.stdout == first.stdout
    assert cli(*sweep, "seed=0,1").stderr.count("skipped") == 4
    assert Path("s/curves.png").exists()


def test_points_never_share_a_directory(cli, tiny):
    sweep = ["sweep", tiny, "seed=0,1", "--out", "s"]
    cli(*sweep, "finetune.momentum=0.5")
    assert "2 of 2 points failed" in cli.fails(*sweep, "finetune.momentum=0.6")
    assert cli(*sweep, "finetune.momentum=0.5,0.6", "--force").stderr.count("skipped") == 2
    assert read_statuses("s") == ["finished"] * 4
    for momentum in (0.5, 0.6):
        cli(*sweep[:3], f"finetune.momentum={momentum}")
    assert read_statuses("runs/tiny-sweep") == ["finished"] * 4


def test_runs_on_a_changed_file_are_not_averaged(cli, tiny):
    cli("run", tiny)
    with np.load("tiny.npz") as arrays:
        x, y = arrays["x"], arrays["y"]
    np.savez("tiny.npz", x=1 - x, y=y)
    cli("run", tiny, "seed=1")
    assert "data files changed" in cli.fails("compare", "runs")


def test_lists_sweep_from_the_command_line_or_a_file(cli, tiny):
    cli("sweep", tiny, "layers=[6],[6,4]", "seed=0,1", "--out", "typed")
    Path("grid.yaml").write_text("layers: [[6], [6, 4]]\nseed: 0..1\n")
    cli("sweep", tiny, "--grid", "grid.yaml", "--out", "filed")
    assert table(cli, "typed") == table(cli, "filed")
    assert {row["layers"] for row in table(cli, "typed")[:2]} == {"[6]", "[6, 4]"}


def test_every_point_is_validated_first(cli, tiny):
    assert "finetune.momentum" in cli.fails("sweep", tiny, "finetune.momentum=0.5,2")
    assert "absent.npz" in cli.fails("sweep", tiny, "data.train=tiny.npz,absent.npz")
    assert "the limit is" in cli.fails("sweep", tiny, "seed=0..99999999")
    assert not Path("runs").exists()


def test_a_failed_point_shows_but_does_not_stop_the_rest(cli, tiny):
    result = cli.invoke("sweep", tiny, "finetune.learning_rate=1e30,0.05", "--out", "s")
    assert result.exit_code == 1 and "diverged" in result.stdout
    assert sorted(read_statuses("s")) == ["diverged", "finished"]


def test_compare_ranks_by_validation_and_pairs_by_seed(cli, tiny):
    cli("sweep", tiny, "pretrain=null,{}", "seed=0..2", "--out", "s")
    tests = {True: [0.1, 0.2, 0.6], False: [0.7, 0.9, 0.8]}
    for path in Path("s").glob("*/metrics.json"):
        pretrained, metrics = (path.parent / "rbm-1.npz").exists(), read_json(path)
        seed = read_json(path.parent / "run.json")["stages"]["finetune"]["settings"]["seed"]
        metrics["validation"]["accuracy"] = 0.9 if pretrained else 0.8
        metrics["test"]["accuracy"] = tests[pretrained][seed]
        files.write_json(path, metrics)
    first, second, paired = table(cli, "s")
    assert list(first)[:3] == ["rank", "pretrain", "seeds"]
    assert (first["pretrain"], second["pretrain"], first["seeds"]) == ("on", "null", "3")
    assert float(paired["test_accuracy"]) == pytest.approx(-0.5)
    margin = 4.3027 * statistics.stdev([0.6, 0.7, 0.2]) / 3**0.5
    assert float(paired["test_accuracy_ci95"]) == pytest.approx(margin, rel=1e-4)


def test_rounding_does_not_break_a_tie_in_accuracy():
    def rank(accuracies, error):
        scores = ({"validation": {"accuracy": item, "cross_entropy": error}} for item in accuracies)
        runs = {seed: Run(Path(), {}, {}, metrics) for seed, metrics in enumerate(scores)}
        return Group({}, runs).get_sort_key(Classification)

    assert rank([0.7, 0.85], 0.97) < rank([0.65, 0.9], 0.99)


def list_workers(sweep):
    children = psutil.Process(sweep.pid).children()
    return [child for child in children if "popen_loky" in " ".join(child.cmdline())]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("victim", ["worker", "sweep", "ctrl-c"])
def test_a_local_kill_loses_nothing(cli, tiny, victim):
    cli("sweep", tiny, *SLOW, "--out", "calm")
    with start_process("sweep", tiny, *SLOW, "--jobs", 2, "--out", "s") as sweep:
        wait_until(lambda: read_statuses("s").count("running") == 2)
        workers = list_workers(sweep)
        if victim == "worker":
            workers[0].kill()
        else:
            sweep.send_signal(signal.SIGKILL if victim == "sweep" else signal.SIGINT)
        _, errors = sweep.communicate(timeout=90)
    assert (sweep.returncode == 0) == (victim == "worker") and "Traceback" not in errors
    wait_until(lambda: all(map(is_gone, workers)))
    if victim != "worker":
        cli("sweep", tiny, *SLOW, "--out", "s")
    assert table(cli, "s") == table(cli, "calm")


def test_a_dask_sweep_survives_losing_a_worker(cli, tiny, tmp_path):
    cli("sweep", tiny, *SLOW, "--out", "calm")
    (tmp_path / "elsewhere").mkdir()
    with ExitStack() as stack:

        def dask(*arguments):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = start_process(*arguments, *local, module="dask", cwd="elsewhere", **quiet)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        contact = tmp_path / "scheduler.json"
        dask("scheduler", "--port", 0, "--scheduler-file", contact)
        wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = read_json(contact)["address"]
        first = dask("worker", address, "--nthreads", 1, "--no-nanny")
        sweep = stack.enter_context(
            start_process("sweep", tiny, *SLOW, "--scheduler", address, "--out", "s")
        )
        stack.callback(sweep.kill)
        wait_until(lambda: "running" in read_statuses("s"))
        dask("worker", address, "--nthreads", 1, "--no-nanny")
        first.kill()  # in the middle of a run
        _, errors = sweep.communicate(timeout=120)
        assert sweep.returncode == 0, errors
    assert table(cli, "s") == table(cli, "calm")


def test_runs_on_different_test_data_are_neither_ranked_nor_paired(cli, tiny):
    cli("sweep", tiny, "data.test_share=0.2,0.3", "--out", "other")
    assert [row["rank"] for row in table(cli, "other")] == ["", ""]
    assert "different validation and test data" in cli("compare", "other").stdout
    cli("sweep", tiny, "data.scaling=none,standard", "--out", "same")
    assert [row["rank"][0] for row in table(cli, "same")] == ["1", "2", "p"]


def test_local_workers_leave_the_hosts_other_children_alone():
    child = multiprocessing.get_context("spawn").Process(target=time.sleep, args=[60])
    child.start()
    with create_executor(2, None) as pool:
        assert pool.submit(os.getenv, "VECLIB_MAXIMUM_THREADS").result().isdecimal()
    assert child.is_alive()
    child.kill()


def test_other_test_data_is_seen_without_a_common_seed(cli, tiny):
    cli("run", tiny)
    cli("run", tiny, "seed=1", "data.test_share=0.3")
    assert "Not ranked" in cli("compare", "runs").stdout
