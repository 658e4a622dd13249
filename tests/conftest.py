import os

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings

from dbnrun.cli import main

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Cli:
    def invoke(self, *arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def __call__(self, *arguments):
        result = self.invoke(*arguments)
        assert result.exit_code == 0, result.stderr
        return result

    def fails(self, *arguments):
        """The one line of a failure."""
        result = self.invoke(*arguments)
        assert result.exit_code != 0, result.output
        last = result.stderr.splitlines()[-1]
        assert last.startswith("Error: ")
        return last


@pytest.fixture
def cli():
    return Cli()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def tiny(tmp_path, rng):
    """A config that learns three noisy 8×8 binary patterns in a moment."""
    patterns, y = rng.random((3, 8, 8)) < 0.4, np.arange(120) % 3
    x = (patterns[y] ^ (rng.random((120, 8, 8)) < 0.1)).astype(np.uint8)
    np.savez("tiny.npz", x=x, y=np.array(["a", "b", "c"])[y])
    (tmp_path / "tiny.yaml").write_text(
        "layers: [12, 8]\n"
        "figures: false\n"
        "data: {train: tiny.npz, test_share: 0.2}\n"
        "pretrain: {optimiser: adam, max_epochs: 6, centred: true, persistent: true}\n"
        "finetune: {optimiser: adam, learning_rate: 0.05, max_epochs: 10, dropout: 0.1}\n"
    )
    return "tiny.yaml"


@pytest.fixture
def device():
    """The device on which the PyTorch back end is tested."""
    return os.environ.get("DBNRUN_TEST_DEVICE", "cpu")
