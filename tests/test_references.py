"""The CLI and Python API references match the code."""

import inspect
import re
from pathlib import Path

import click
import pytest

import dbnrun
from dbnrun import estimator
from dbnrun.cli import main
from dbnrun.inference.model import Model

DOCS = Path(__file__).parents[1] / "docs"


def read_table_rows(text):
    return [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| `")]


def test_cli_reference_lists_every_command_argument_and_option():
    rows = read_table_rows((DOCS / "cli.md").read_text(encoding="utf-8"))
    documented = {usage.strip(" `"): re.findall(r"--[\w-]+", options) for usage, options, _ in rows}
    expected = {}
    for name, command in main.commands.items():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        expected[usage] = [p.opts[0] for p in command.params if isinstance(p, click.Option)]
    assert documented == expected


def format_signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return name + str(inspect.Signature(bare)).replace("<class 'numpy.float32'>", "np.float32")


@pytest.mark.parametrize(
    "owner",
    [dbnrun, Model, estimator.DBNClassifier, estimator.DBNRegressor, estimator.RBMTransformer],
)
def test_api_reference_has_the_real_signatures(owner):
    section = re.search(
        rf"#+ `{owner.__name__}`\n(.*?)(?=\n#|\Z)",
        (DOCS / "api.md").read_text(encoding="utf-8"),
        re.S,
    )[1]
    entries = [entry for row in read_table_rows(section) for entry in re.findall("`(.*?)`", row[0])]
    assert entries
    for entry in entries:
        name = entry.partition("(")[0]
        member = owner if name == owner.__name__ else getattr(owner, name)
        assert entry == (name if isinstance(member, property) else format_signature(name, member))
