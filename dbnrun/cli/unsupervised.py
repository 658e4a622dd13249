"""Commands that use a run as a model of the data, and need no labels."""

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
    print_json,
    print_note,
    read_inputs,
    run_argument,
    seed_option,
)

_EXAMPLE_SUFFIXES = (".png", ".npy", ".csv", ".fasta", ".fa", ".afa")
_device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "cuda", "mps"]),
    default="cpu",
    show_default=True,
    help="Where the Markov chains run. A GPU needs PyTorch.",
)
_examples_option = click.option(
    "--out", type=PATH, required=True, metavar="FILE", help="A PNG, NPY, CSV or FASTA file."
)


@click.command()
@run_argument
@inputs_argument
@json_option
def score(run: Path, inputs: Sequence[Path], as_json: bool) -> None:
    """Print the anomaly score of each input.

    Prints CSV with the columns input and score. Higher is more unusual.
    """
    from dbnrun.runs.serialization import load_model_with_rbms

    model = load_model_with_rbms(run)
    datasets = read_inputs(inputs, model.encoder)
    names = [name for dataset in datasets for name in dataset.get_names()]
    print_columns(
        names, ({"score": model.score(dataset).round(6)} for dataset in datasets), as_json
    )


@click.command()
@run_argument
@click.argument("table", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FILE", help="Of TABLE's kind, or a CSV.")
@seed_option
def impute(run: Path, table: Path, out: Path, seed: int) -> None:
    """Copy a table, and fill its missing cells from the model."""
    from dbnrun.inference.imputed_files import write_imputed
    from dbnrun.runs.outputs import check_output
    from dbnrun.runs.serialization import load_model_with_rbms

    check_output(out, [run], [table])
    print_note(write_imputed(load_model_with_rbms(run), table, out, seed, print_note))
    click.echo(out)


@click.command()
@run_argument
@inputs_argument
@_examples_option
def reconstruct(run: Path, inputs: Sequence[Path], out: Path) -> None:
    """Write each input's reconstruction, in the data's units."""
    from dbnrun.arrays import iter_chunks
    from dbnrun.inference.row_files import write_examples
    from dbnrun.runs.serialization import load_model_with_rbms

    check_output_file(out, _EXAMPLE_SUFFIXES, run, *inputs)
    model = load_model_with_rbms(run)
    datasets = read_inputs(inputs, model.encoder)
    reconstructions = (
        model.reconstruct_rows(raw) for data in datasets for raw in iter_chunks(data.x)
    )
    write_examples(out, model, reconstructions, sum(map(len, datasets)))
    click.echo(out)


@click.command()
@run_argument
@_examples_option
@click.option(
    "--count", type=click.IntRange(1, 100_000), help="[default: 100, or 1 for each given row]"
)
@click.option("--given", type=PATH, metavar="FILE", help="Draw only the missing cells of its rows.")
@click.option("--label", help="Sample this class only. Requires task=generate.")
@click.option(
    "--steps", type=click.IntRange(1), default=1000, show_default=True, help="Gibbs steps."
)
@click.option(
    "--temperatures",
    type=click.IntRange(1, 1000),
    help="Use parallel tempering, at this many temperatures.",
)
@seed_option
@_device_option
def sample(
    run: Path,
    out: Path,
    count: int | None,
    given: Path | None,
    label: str | None,
    steps: int,
    temperatures: int | None,
    seed: int,
    device: str,
) -> None:
    """Sample new examples from the model."""
    from dbnrun.backend import create_backend, use_backend
    from dbnrun.inference.row_files import write_examples
    from dbnrun.inference.sampling import SamplingOptions
    from dbnrun.runs.serialization import load_model_with_rbms

    check_output_file(out, _EXAMPLE_SUFFIXES, run, *filter(None, [given]))
    model, count = load_model_with_rbms(run), count or (1 if given else 100)
    data = model.read_data(given) if given else None
    suffixes = [f"_{number}" for number in range(1, count + 1)] if count > 1 else [""]
    names = [name + suffix for name in data.get_names() for suffix in suffixes] if data else []
    options = SamplingOptions(count, steps, temperatures, seed, out.suffix.lower() == ".png")
    with use_backend(create_backend(device=device)):
        write_examples(
            out, model, model.iter_samples(options, label, data), len(names) or count, names
        )
    click.echo(out)


@click.command()
@run_argument
@data_argument
@click.option(
    "--method", type=click.Choice(["exact", "ais"]), help="[default: exact up to 20 units]"
)
@click.option(
    "--steps", type=click.IntRange(1), default=10_000, show_default=True, help="AIS temperatures."
)
@click.option(
    "--chains", type=click.IntRange(2, 100_000), help="[default: 100, or 400 up to 32 units]"
)
@seed_option
@_device_option
@json_option
def likelihood(
    run: Path,
    data: Path,
    method: str | None,
    steps: int,
    chains: int | None,
    seed: int,
    device: str,
    as_json: bool,
) -> None:
    """Score DATA by its log-likelihood under the first RBM."""
    from dbnrun.arrays import RowView
    from dbnrun.backend import create_backend, use_backend
    from dbnrun.inference.likelihood import LikelihoodEstimator, needs_binarization
    from dbnrun.runs.serialization import load_stack
    from dbnrun.tasks.density import describe_disagreement, is_likelihood_measured

    encoder, (rbm, *_) = load_stack(run)
    (dataset,) = read_inputs([data], encoder)
    if needs_binarization(encoder, rbm, dataset):
        print_note(f"{data}: the units are binary, so grey values were binarised stochastically")
    rows = RowView.from_array(dataset.x)
    with use_backend(create_backend(device=device)):
        result = LikelihoodEstimator(
            encoder, rbm, rows, method, steps, chains, seed
        ).compute_scores(rows)
    if as_json:
        print_json(result)
        return
    if not is_likelihood_measured(result):
        click.echo(f"log_likelihood  {describe_disagreement(result)}")
        return
    for prefix, name in (("", "AIS"), ("reverse_", "reverse AIS")):
        for key in filter(result.__contains__, (f"{prefix}log_likelihood", f"{prefix}log_z")):
            interval = result.get(f"{key}_interval")
            description = (
                "{}, 95% interval {:.3f} to {:.3f}".format(name, *interval) if interval else "exact"
            )
            click.echo(f"{key:<15} {result[key]:.3f} ({description})")


@click.command()
@run_argument
@click.argument("data", type=PATH, required=False)
@seed_option
@json_option
def diagnose(run: Path, data: Path | None, seed: int, as_json: bool) -> None:
    """Check whether the model's samples match the data.

    Without DATA it takes the run's own rows, and draws samples.png and covariances.png in the
    run's figures.
    """
    from dbnrun.experiment.diagnosis import diagnose_run
    from dbnrun.inference.diagnostics import format_diagnosis

    scores = diagnose_run(run, data, seed)
    if as_json:
        print_json(scores)
    else:
        click.echo(format_diagnosis(scores))


@click.command()
@run_argument
@click.option("--out", type=PATH, required=True, metavar="FILE", help="A CSV file or a PNG map.")
def couplings(run: Path, out: Path) -> None:
    """Write the effective coupling of each pair of columns, such as a protein's contacts.

    The CSV has the columns i, j and score, with positions from 1 and the strongest pair first.
    """
    from dbnrun.inference.couplings import write_couplings
    from dbnrun.runs.serialization import load_model_with_rbms

    check_output_file(out, [".csv", ".png"], run)
    model = load_model_with_rbms(run)
    if out.suffix.lower() == ".csv":
        write_couplings(out, model.couplings(), model.encoder.schema)
    else:
        from dbnrun.reporting.samples import plot_couplings

        plot_couplings(out, model.couplings(), bool(model.encoder.schema.alphabet))
    click.echo(out)


COMMANDS = [score, impute, reconstruct, sample, likelihood, diagnose, couplings]
