"""Arguments and output that several commands share."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dbnrun.cli.completion import complete_config

if TYPE_CHECKING:
    from dbnrun.data.dataset import Dataset
    from dbnrun.data.preprocessing.encoder import Encoder

PATH = click.Path(path_type=Path)

config_argument = click.argument("config", shell_complete=complete_config)
run_argument = click.argument("run", type=PATH)
data_argument = click.argument("data", type=PATH)
inputs_argument = click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
seed_option = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
force_option = click.option(
    "--force", is_flag=True, help="Replace the stages that differ or are corrupt."
)


def print_note(text: str) -> None:
    click.echo(text, err=True)


def print_columns(names: Sequence[str], chunks: Iterable[Mapping[str, Any]], as_json: bool) -> None:
    """Print a row for each of `names` as CSV or JSON, from `chunks` of columns."""
    from dbnrun.io.tables import write_csv

    header: list[str] = []
    rows: list[tuple[Any, ...]] = []
    for chunk in chunks:
        header, columns = ["input", *chunk], [column.tolist() for column in chunk.values()]
        rows += zip(names[len(rows) : len(rows) + len(columns[0])], *columns, strict=True)
    if as_json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    else:
        write_csv(sys.stdout, [header, *rows])


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def read_inputs(paths: Sequence[Path], encoder: "Encoder") -> list["Dataset"]:
    from dbnrun.data.dataset import ReadOptions
    from dbnrun.data.readers.dispatch import iter_datasets

    datasets = list(iter_datasets(paths, ReadOptions(encoder.schema)))
    print_input_notes(datasets, encoder)
    return datasets


def print_input_notes(datasets: Sequence["Dataset"], encoder: "Encoder") -> None:
    """Print the readers' notes and the encoder's warnings. One that files share is printed once."""
    lines_by_text: dict[str, list[str]] = {}
    for data in datasets:
        skipped = [f"Skipped {line}" for line in data.skipped[1:]]
        for line in [*data.notes, *skipped, *encoder.collect_input_warnings(data.source, data.x)]:
            lines_by_text.setdefault(line.replace(data.source, ""), []).append(line)
    for first, *others in lines_by_text.values():
        print_note(f"{first} (and so in {len(others):,} more)" if others else first)


def check_output_file(out: Path, suffixes: Sequence[str], run: Path, *inputs: Path) -> None:
    from dbnrun.runs.outputs import check_output

    if out.suffix.lower() not in suffixes:
        raise click.BadParameter(f"{out} must end in {' or '.join(suffixes)}", param_hint="--out")
    check_output(out, [run], inputs)
