"""Commands that make data and train."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from dbnrun.cli.common import PATH, force_option, print_note
from dbnrun.cli.completion import complete_arguments, complete_config

_ARTICLE_CONFIG = "paper/dbn"
_DATA_OVERRIDES = ("data.train=", "data.unlabelled=", "data=")

_arguments = click.argument(
    "arguments", nargs=-1, metavar="[CONFIG] [KEY=VALUE]...", shell_complete=complete_arguments
)
_out_option = click.option(
    "--out", type=PATH, metavar="RUN", help="The run directory.  [default: runs/<config name>]"
)


def _split_arguments(arguments: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Return CONFIG and the overrides. The default is the article's, or `default` with data."""
    if arguments and ("=" not in arguments[0] or os.path.isfile(arguments[0])):
        return arguments[0], arguments[1:]
    return "default" if any(
        a.startswith(_DATA_OVERRIDES) for a in arguments
    ) else _ARTICLE_CONFIG, arguments


def _print_next_command(*words: object) -> None:
    print_note(f"Next: dbnrun {shlex.join(map(str, words))}")


def _run_stages(
    arguments: Sequence[str],
    out: Path | None,
    force: bool,
    pretrain: bool = True,
    finetune: bool = True,
) -> None:
    from dbnrun.config.loading import get_default_directory, load_config

    name, overrides = _split_arguments(arguments)
    config = load_config(name, overrides)

    from dbnrun.cli.progress import ProgressCallback, print_summary
    from dbnrun.experiment.resolve import uses_labels
    from dbnrun.experiment.runner import run_experiment

    result = run_experiment(
        config,
        out or get_default_directory(name),
        numbered=out is None,
        callbacks=[ProgressCallback()],
        force=force,
        pretrain=pretrain,
        finetune=finetune,
    )
    print_summary(result)
    if result.manifest.status == "finished":
        example = Path((result.manifest.data.paths or [""])[-1]).parent / "preview.png"
        test = os.path.relpath(example.parent / "test.npz") if example.exists() else "INPUT"
        is_labelled = "labelled_train" in result.manifest.data.hashes
        _print_next_command("predict" if is_labelled else "score", result.directory, test)
    elif not config.finetune:
        _print_next_command("score", result.directory, "INPUT")
    elif result.manifest.data.rows.get("labelled") or not uses_labels(config):
        _print_next_command("finetune", *arguments, *(["--out", out] if out else []))
    else:
        _print_next_command("finetune", name, "data.train=LABELLED", "--from", result.directory)


@click.command()
@_arguments
@_out_option
@force_option
@click.option("--dry-run", is_flag=True, help="Print the data and the settings, and write nothing.")
def run(arguments: Sequence[str], out: Path | None, force: bool, dry_run: bool) -> None:
    """Run every stage that is still to do, data included.

    CONFIG is a YAML file or the name of a bundled config. If omitted, it is the article's, or
    `default` if data.train is given. Each KEY=VALUE changes one setting, as in
    finetune.learning_rate=1e-3. An interrupted run resumes where it stopped.
    """
    if not dry_run:
        _run_stages(arguments, out, force)
        return
    from dbnrun.config.loading import load_config
    from dbnrun.experiment.dry_run import describe_run

    click.echo(describe_run(load_config(*_split_arguments(arguments))))


@click.command()
@_arguments
@_out_option
@force_option
def pretrain(arguments: Sequence[str], out: Path | None, force: bool) -> None:
    """Train the RBMs, one layer after another. No labels are needed."""
    _run_stages(arguments, out, force, finetune=False)


@click.command()
@_arguments
@_out_option
@click.option("--from", "source", metavar="RUN", help="Start from this run's RBMs.")
@force_option
def finetune(arguments: Sequence[str], out: Path | None, source: str | None, force: bool) -> None:
    """Train the network by backpropagation.

    It starts from the run's RBMs, from another run's with --from, or from random weights with
    pretrain=null.
    """
    _run_stages(
        [*arguments, *([f"pretrained={source}"] if source else [])], out, force, pretrain=False
    )


@click.command("generate-data")
@_arguments
@click.option("--out", type=PATH, metavar="DIR", help="The directory.  [default: under datasets/]")
def generate_data(arguments: Sequence[str], out: Path | None) -> None:
    """Render noisy letters.

    CONFIG describes them. It defaults to the article's.
    """
    from dbnrun.config.loading import load_config

    config = load_config(*_split_arguments(arguments))

    from dbnrun.data.builtin.generated import ensure_generated

    click.echo(ensure_generated(config.data, config.seed, out=out))
    name, overrides = _split_arguments(arguments)
    with_directory = [name, *overrides, f"data.train={out}"]
    _print_next_command(
        "pretrain" if config.pretrain else "finetune", *(with_directory if out else arguments)
    )


@click.command()
@click.argument("name", required=False, shell_complete=complete_config)
def configs(name: str | None) -> None:
    """List the bundled configs, or print one to edit."""
    from dbnrun.config.bundled import find_config, list_bundled_configs

    if name:
        click.echo(find_config(name).read_text(encoding="utf-8"), nl=False)
        return
    width = max(map(len, bundled := list_bundled_configs())) + 2
    for config_name, path in bundled.items():
        summary = path.read_text(encoding="utf-8").splitlines()[0].lstrip("# ")
        click.echo(f"{config_name:<{width}}{summary}")


COMMANDS = [run, generate_data, pretrain, finetune, configs]
