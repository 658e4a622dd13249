"""Commands that run and compare many experiments."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from dbnrun.cli.common import PATH, config_argument, force_option, print_note
from dbnrun.cli.completion import complete_keys
from dbnrun.errors import ConfigError, RunError


@click.command()
@config_argument
@click.argument("axes", nargs=-1, metavar="[KEY=A,B,...]...", shell_complete=complete_keys)
@click.option("--grid", "grid_file", type=PATH, metavar="FILE", help="YAML of KEY: [A, B, ...].")
@click.option("--out", type=PATH, metavar="DIR", help="[default: runs/<config name>-sweep]")
@click.option("--jobs", type=click.IntRange(1, 1024), default=1, help="Local processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@force_option
def sweep(
    config: str,
    axes: Sequence[str],
    grid_file: Path | None,
    out: Path | None,
    jobs: int,
    scheduler: str | None,
    force: bool,
) -> None:
    """Run and compare every combination of the given values.

    \b
    dbnrun sweep paper/shallow seed=0..9 'layers=[100],[200,100]' --jobs 2
    """
    from dbnrun.cli.progress import collect_results
    from dbnrun.config.loading import get_default_directory
    from dbnrun.io.files import write_text
    from dbnrun.sweep import directories, grid
    from dbnrun.sweep.compare import Comparison, Run
    from dbnrun.sweep.curves import plot_curves
    from dbnrun.sweep.scheduling import run_points

    if scheduler and jobs > 1:
        raise ConfigError(
            "--jobs: does not apply with --scheduler, whose workers set the concurrency"
        )
    numbered, out = out is None, out or Path(f"{get_default_directory(config)}-sweep")
    values = (grid.read_grid(grid_file) if grid_file else {}) | grid.parse_grid(axes)
    points = directories.assign_directories(grid.expand_grid(config, values), out, numbered)
    options = ["--grid", str(grid_file)] if grid_file else []
    directories.mark_sweep_directory(out, shlex.join(["dbnrun", "sweep", config, *axes, *options]))
    results = collect_results(run_points(points, jobs, scheduler, force), len(points))

    failed = sorted(
        f"{r.point.directory.name}: {r.message}" for r in results if r.status == "failed"
    )
    summary = "".join(f"\nFailed: {failure}\n" for failure in failed)
    markdown, csv, curves = directories.get_summary_paths(out)
    write_text(markdown, summary)
    if runs := sorted(r.point.directory for r in results if r.status != "failed"):
        comparison = Comparison(finished := list(map(Run.load, runs)))
        summary = comparison.format_table("md") + summary
        write_text(csv, comparison.format_table("csv"))
        write_text(markdown, summary)
        plot_curves(curves, finished)
    click.echo(f"{summary}\ndirectory: {out}")
    print_note(f"Next: dbnrun report {shlex.quote(str(out))}")
    if failed:
        raise RunError(f"{len(failed)} of {len(points)} points failed")


@click.command()
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="RUN_OR_SWEEP...")
@click.option(
    "--format", "output_format", type=click.Choice(["md", "csv"]), default="md", show_default=True
)
@click.option("--plot", type=PATH, metavar="FILE", help="Plot the learning curves to this PNG.")
@click.option(
    "--stage", metavar="NAME", help="The plot's stage, such as rbm-2.  [default: the scored one]"
)
@click.option(
    "--metric",
    type=click.Choice(["train_error", "validation_error", "validation_accuracy", "log_likelihood"]),
    help="The plot's column of history.csv.  [default: the ranked one]",
)
def compare(
    paths: Sequence[Path],
    output_format: str,
    plot: Path | None,
    stage: str | None,
    metric: str | None,
) -> None:
    """Tabulate runs, with 95% intervals over their seeds. The plot includes unfinished runs."""
    from dbnrun.runs.outputs import check_output
    from dbnrun.sweep.compare import Comparison, find_runs

    if plot and plot.suffix.lower() != ".png":
        raise click.BadParameter(f"{plot} must end in .png", param_hint="--plot")
    if (stage or metric) and not plot:
        raise ConfigError("--stage and --metric apply only with --plot")
    runs = find_runs(paths)
    if plot:
        check_output(plot, [run.directory for run in runs])
    for run in runs:
        if not run.metrics:
            print_note(
                f"{run.directory}: skipped in the table, as its status is '{run.manifest.status}'"
            )
    if finished := [run for run in runs if run.metrics]:
        click.echo(Comparison(finished).format_table(output_format), nl=False)
    elif not plot:
        raise RunError("there is no finished run to compare")
    if plot:
        from dbnrun.sweep.curves import plot_curves

        plot_curves(plot, runs, stage, metric)


@click.command()
@click.argument("name", metavar="RUN_OR_SWEEP", type=click.Path())
@click.option("--out", type=PATH, metavar="DIR", help="For a published report.  [default: results]")
@click.option(
    "--jobs",
    type=click.IntRange(1, 1024),
    default=2,
    show_default=True,
    help="For a published report.",
)
def report(name: str, out: Path | None, jobs: int) -> None:
    """Write report.html for a run or a sweep, finished or not.

    Given the name of a published report, such as paper, train and write that, as make does.
    """
    from dbnrun.runs.listing import iter_run_directories
    from dbnrun.runs.manifest import MANIFEST

    if not any(iter_run_directories(directory := Path(name))):
        if len(directory.parts) > 1:
            raise RunError(f"{name}: is not a run directory or a sweep")
        from dbnrun.cli.progress import collect_results
        from dbnrun.studies.catalogue import write_report

        page = write_report(name, out or Path("results"), jobs, collect_results)
        click.echo(f"{page.read_text(encoding='utf-8')}\nwritten to {page}")
        return
    if out:
        raise ConfigError(f"--out: does not apply to a run or a sweep, whose page is in {name}")
    from dbnrun.experiment.report import write_run_report
    from dbnrun.sweep.report import write_sweep_report

    click.echo(
        (write_run_report if (directory / MANIFEST).exists() else write_sweep_report)(directory)
    )


@click.command("list")
@click.argument("directory", type=PATH, default="runs")
def list_command(directory: Path) -> None:
    """List the runs below DIRECTORY, which is runs/ by default, newest first."""
    from dbnrun.runs.listing import list_runs

    if (table := list_runs(directory)).rows:
        click.echo(table.to_text(), nl=False)
    else:
        print_note(f"{directory}: contains no runs")


COMMANDS = [sweep, compare, report, list_command]
