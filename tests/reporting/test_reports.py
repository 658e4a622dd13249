import html
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete
from helpers import read_run_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dbnrun
from dbnrun.cli import main
from dbnrun.experiment import monitoring

MARKUP = "<img src=http://127.0.0.1:9/x onerror=alert(1)>", "</td><script>document.title=1</script>"


class Interrupt(dbnrun.Callback):
    def on_epoch_end(self, trainer, record):
        if (trainer.name, record.epoch) == ("finetune", 4):
            raise KeyboardInterrupt


@pytest.fixture
def browser():
    from selenium import webdriver

    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_a_browser_shows_markup_as_text_and_requests_nothing(cli, tiny, rng, browser):
    rows = "".join(f"{rng.normal():.3f},{rng.normal():.3f},{MARKUP[n % 2]}\n" for n in range(80))
    Path("x.csv").write_text(f"width,<b>height</b>,<i>kind</i>\n{rows}")
    cli("run", tiny, "data.train=x.csv", "data.label_column=<i>kind</i>", "--out", "run")
    cli("report", "run")
    browser.get(page := Path("run/report.html").absolute().as_uri())
    text = browser.execute_script("return document.body.innerText")
    assert all(name in text for name in (*MARKUP, "<i>kind</i>")) and browser.title == "Run run"
    assert not browser.execute_script("return document.querySelectorAll('script, b, i').length")
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 5 and min(widths) > 0
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
    urls = {r["request"]["url"] for r in requests if r["documentURL"] == page}
    assert {url for url in urls if not url.startswith("data:")} == {page}


def test_the_reported_command_repeats_the_run_and_a_users_page_is_kept(cli, tiny):
    cli("run", tiny, "seed=3", "--out", "run")
    page = Path(cli("report", "run").stdout.strip()).read_text()
    assert {"gibbs-chain", "units"} <= {path.stem for path in Path("run/figures").iterdir()}
    cli(*shlex.split(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))[1:], "--out", "again")
    assert read_run_results("again") == read_run_results("run")
    Path("tiny.npz").unlink()
    assert "could not be read again" in Path(cli("report", "run").stdout.strip()).read_text()
    Path("run/report.html").write_text("mine")
    assert "was not written by dbnrun" in cli.fails("report", "run")


def test_an_unfinished_run_can_be_watched_listed_and_resumed(cli, tiny, monkeypatch):
    arguments = tiny, "tensorboard=true", "checkpoint_seconds=1000"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(monitoring, "_INITIAL_COST", 0)
        dbnrun.run(*arguments, "figures=true", out="runs/a", callbacks=[Interrupt()])
    assert {p.stem for p in Path("runs/a/figures").iterdir()} == {"learning-curves", "filters"}
    assert cli("list").stdout.splitlines()[1].split()[:3] == ["runs/a", "interrupted", "tiny.npz"]
    cli("compare", "runs/a", "--plot", "curves.png", "--stage", "rbm-2")
    assert "did not record" in cli.fails(
        "compare", "runs/a", "--plot", "c.png", "--metric", "log_likelihood"
    )
    assert "not finished" in Path(cli("report", "runs/a").stdout.strip()).read_text()

    dbnrun.run(*arguments, out="runs/a")
    events = EventAccumulator("runs/a/tensorboard", purge_orphaned_data=False).Reload()
    assert [event.step for event in events.Scalars("finetune/train_loss")] == list(range(1, 11))
    assert len(events.Scalars("rbm-1/train_loss")) == 6 and events.Images("finetune/filters")
    assert "test accuracy 100.00%" in cli("list").stdout


def test_a_sweep_report_pairs_each_group_with_the_best(cli, tiny):
    axes = "seed=0,1", "finetune.max_epochs=1,2,3"
    cli("sweep", tiny, *axes, "--out", "sweep")
    page = Path(cli("report", "sweep").stdout.strip()).read_text()
    assert len(re.findall(r"<tr><td>finetune.max_epochs=\d</td><td>2</td>", page)) == 2
    assert "<th>training seconds</th>" in page and " ".join(axes) in page


def test_a_dry_run_counts_the_weights_and_writes_nothing(cli, tiny):
    before = sorted(Path().rglob("*"))
    output = cli("run", tiny, "--dry-run").stdout
    assert f"{64 * 12 + 12 * 8 + 8 * 3} weights" in output and "auto" not in output
    assert "841" in cli("run", "paper/dbn", "--dry-run").stdout.replace("29×29", "841")
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("words", "expected"),
    [("run paper/sh", "paper/shallow"), ("sweep default finetune.unl", "finetune.unlabelled.hint")],
)
def test_the_shell_completes_configs_and_keys(words, expected):
    *arguments, prefix = words.split()
    completion = ShellComplete(main, {}, "dbnrun", "_DBNRUN_COMPLETE")
    assert expected in [item.value for item in completion.get_completions(arguments, prefix)]
