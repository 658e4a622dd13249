"""Commands that help with labelling: what to label next, and which labels to check."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dbnrun.cli.common import (
    PATH,
    check_output_file,
    data_argument,
    inputs_argument,
    print_input_notes,
    print_note,
    read_inputs,
    run_argument,
    seed_option,
)
from dbnrun.errors import RunError

if TYPE_CHECKING:
    from dbnrun.data.schema import Schema

_MAX_PLOTTED = 200
_plot_option = click.option(
    "--plot", type=PATH, metavar="FILE", help=f"A PNG contact sheet of up to {_MAX_PLOTTED} images."
)


def _check_plot(plot: Path | None, schema: "Schema", run: Path, *inputs: Path) -> None:
    if plot:
        check_output_file(plot, [".png"], run, *inputs)
        if not schema.display_shape:
            raise RunError(f"{run}: is not a model of pixels, so there are no images for --plot")


@click.command()
@run_argument
@inputs_argument
@click.option(
    "--count", type=click.IntRange(1, 10_000), required=True, help="The number of examples."
)
@click.option("--out", type=PATH, metavar="FILE", help="A new CSV file with labels to fill in.")
@_plot_option
@seed_option
def suggest(
    run: Path, inputs: Sequence[Path], count: int, out: Path | None, plot: Path | None, seed: int
) -> None:
    """Print the examples to label next (active learning), as CSV.

    The table of --out has an empty label column. Once that is filled in, it is training data.
    """
    from dbnrun.data.dataset import concatenate_datasets
    from dbnrun.io.tables import write_csv
    from dbnrun.runs.serialization import load_model

    model = load_model(run)
    _check_plot(plot, model.encoder.schema, run, *inputs)
    if out:
        check_output_file(out, [".csv"], run, *inputs)
        if out.exists():
            raise RunError(f"{out}: exists, and may hold labels; choose another file")
    datasets = read_inputs(inputs, model.encoder)
    names = [name for dataset in datasets for name in dataset.get_names()]
    indices = model.select_queries(datasets, count, seed)
    if out:
        from dbnrun.data.writers.labelling import write_labelling_table

        write_labelling_table(out, datasets, indices, model.encoder.schema)
    if plot:
        from dbnrun.reporting.images import plot_contact_sheet

        raw = concatenate_datasets("", datasets).x[shown := indices[:_MAX_PLOTTED]]
        captions = [[f"#{n}", _shorten_name(names[index])] for n, index in enumerate(shown, 1)]
        plot_contact_sheet(plot, raw, model.encoder.schema, captions)
    write_csv(sys.stdout, [["input"], *([names[index]] for index in indices.tolist())])


def _shorten_name(name: str) -> str:
    """Return a file's stem, or the number of a row."""
    _, colon, row = name.rpartition(":")
    return f"row {row}" if colon and row.isdecimal() else Path(name).stem


@click.command()
@run_argument
@data_argument
@_plot_option
def audit(run: Path, data: Path, plot: Path | None) -> None:
    """Rank DATA's examples by how likely their labels are wrong.

    Prints CSV with the columns input, label, predicted and score, the highest loss first. Each
    example is scored by a network, with the run's settings, that was trained without it.
    """
    from dbnrun.data.dataset import ReadOptions
    from dbnrun.data.readers.dispatch import read_dataset
    from dbnrun.experiment.audit import FOLD_COUNT, audit_labels, check_label_count
    from dbnrun.io.tables import write_csv
    from dbnrun.runs.serialization import load_model_with_rbms

    model = load_model_with_rbms(run)
    model.require_supervised_task()
    _check_plot(plot, schema := model.encoder.schema, run, data)
    dataset = read_dataset(data, ReadOptions(schema, needs_labels=True))
    check_label_count(dataset)
    print_input_notes([dataset], model.encoder)
    print_note(f"training {FOLD_COUNT} networks, each without a part of the labels")
    ranked, names = audit_labels(run, model, dataset), dataset.get_names()
    columns = (
        ranked.labels.tolist(),
        ranked.predictions.tolist(),
        [f"{x:.4g}" for x in ranked.losses],
    )
    rows = list(zip((names[index] for index in ranked.indices), *columns, strict=True))
    if plot:
        from dbnrun.reporting.images import plot_contact_sheet

        shown = ranked.indices[: min(_MAX_PLOTTED, max(1, ranked.is_wrong.sum()))]
        captions = [
            [_shorten_name(name), f"label {label}", f"model {predicted}"]
            for name, label, predicted, _ in rows[: len(shown)]
        ]
        plot_contact_sheet(plot, dataset.x[shown], schema, captions)
    write_csv(sys.stdout, [["input", "label", "predicted", "score"], *rows])


COMMANDS = [suggest, audit]
