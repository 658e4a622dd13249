"""Real processes, killed at seeded moments. `make bench-resume` raises the count to 50."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import read_run_results, start_process, wait_until

from dbnrun.io import files

KILLS = int(os.environ.get("KILLS", "2"))
SIGNALS = [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM]
EPOCHS = 120  # in each of the three stages
FOR_TWO_THREADS = ["layers=[400,300]", "pretrain.batch_size=full", "finetune.batch_size=full"]


@pytest.mark.parametrize("kill", range(KILLS))
def test_a_killed_run_resumes_to_the_same_weights_and_history(cli, tiny, kill):
    limits = [f"{stage}.max_epochs={EPOCHS}" for stage in ("pretrain", "finetune")]
    run = ["run", tiny, *limits, "finetune.schedule=cosine", "finetune.augment.shift=1"]
    run += [*(FOR_TWO_THREADS if kill % 3 == 2 else []), "--out"]
    cli(*run, "unbroken")

    rng = np.random.default_rng(kill)
    rows = (kill + rng.random()) / KILLS * (3 * EPOCHS - 60)  # spread over every stage
    history = Path("killed/history.csv")
    with start_process(*run, "killed", "checkpoint_seconds=0") as process:
        wait_until(lambda: history.exists() and history.read_bytes().count(b"\n") > rows)
        time.sleep(rng.uniform(0, 0.003))
        process.send_signal(SIGNALS[kill % 4])
        _, errors = process.communicate(timeout=60)
    assert process.returncode != 0 and "Traceback" not in errors

    assert "nothing was trained" not in cli(*run, "killed").stdout
    assert read_run_results("killed") == read_run_results("unbroken")
    assert not list(Path("killed").rglob("*partial"))


def test_an_interrupt_waits_until_an_archive_is_closed():
    converted = []

    class InterruptingArray:
        def __array__(self, dtype=None, copy=None):
            signal.raise_signal(signal.SIGINT)
            converted.append(self)
            return np.zeros(1)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            files.write_arrays(Path("a.npz"), {"x": InterruptingArray()})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert converted and not list(Path().iterdir())
