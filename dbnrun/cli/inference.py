"""Commands that apply a trained network."""

from collections.abc import Sequence
from pathlib import Path

import click

from dbnrun.cli.common import (
    PATH,
    check_output_file,
    data_argument,
    inputs_argument,
    json_option,
    print_columns,
    print_input_notes,
    print_json,
    read_inputs,
    run_argument,
)


@click.command()
@run_argument
@data_argument
@click.option(
    "--label-column", metavar="NAME|N", help="The label column, if it cannot be inferred."
)
@json_option
def evaluate(run: Path, data: Path, label_column: str | None, as_json: bool) -> None:
    """Score a run's network on DATA, which needs labels unless that is an autoencoder."""
    from dbnrun.data.dataset import ReadOptions
    from dbnrun.data.readers.dispatch import read_dataset
    from dbnrun.runs.serialization import load_model

    model = load_model(run)
    task = model.task or model.require_supervised_task()
    is_position = (label_column or "").removeprefix("-").isdecimal()
    columns = [int(label_column) if is_position else label_column] if label_column else None
    options = ReadOptions(model.encoder.schema, columns, needs_labels=task.uses_labels)
    dataset = read_dataset(data, options, "test")
    print_input_notes([dataset], model.encoder)
    scores = model.evaluate(dataset)
    if as_json:
        print_json(scores)
    else:
        click.echo(task.format_scores(scores))


@click.command()
@run_argument
@inputs_argument
@click.option(
    "--top-k", type=click.IntRange(1), default=1, metavar="N", help="Print the N likeliest classes."
)
@json_option
def predict(run: Path, inputs: Sequence[Path], top_k: int, as_json: bool) -> None:
    """Label images, directories or data files.

    Prints CSV with the columns input, label and probability.
    """
    from dbnrun.runs.serialization import load_model

    model = load_model(run)
    model.require_supervised_task()
    datasets = read_inputs(inputs, model.encoder)
    names = [name for dataset in datasets for name in dataset.get_names()]
    print_columns(
        names,
        (columns for dataset in datasets for columns in model.iter_predictions(dataset, top_k)),
        as_json,
    )


@click.command()
@run_argument
@inputs_argument
@click.option("--out", type=PATH, required=True, metavar="FILE", help="An NPY, NPZ or CSV file.")
@click.option(
    "--layer",
    type=click.IntRange(1),
    help="The layer number, from 1 at the input.  [default: the top]",
)
def transform(run: Path, inputs: Sequence[Path], out: Path, layer: int | None) -> None:
    """Write each input's hidden-layer activations, or its latent code."""
    from dbnrun.inference.row_files import write_features
    from dbnrun.runs.serialization import load_model

    check_output_file(out, [".npy", ".npz", ".csv"], run, *inputs)
    model = load_model(run)
    write_features(out, model, read_inputs(inputs, model.encoder), layer)
    click.echo(out)


@click.command()
@run_argument
@click.option("--out", type=PATH, required=True, metavar="FILE", help="An ONNX file.")
def export(run: Path, out: Path) -> None:
    """Write the network as ONNX, with scaling and class names."""
    from dbnrun.errors import require_extra
    from dbnrun.io.files import write_bytes
    from dbnrun.runs.serialization import load_model

    check_output_file(out, [".onnx"], run)
    with require_extra("onnx"):
        from dbnrun.inference.export.model import export_onnx
    write_bytes(out, export_onnx(load_model(run)).SerializeToString())
    click.echo(out)


COMMANDS = [evaluate, predict, transform, export]
