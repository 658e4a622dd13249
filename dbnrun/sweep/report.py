"""`dbnrun report SWEEP`: one page that compares the runs below a directory."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from dbnrun.config import commands
from dbnrun.errors import DbnrunError
from dbnrun.experiment.stored_runs import load_experiment
from dbnrun.experiment.summary import format_data_summary
from dbnrun.io.tables import Table
from dbnrun.reporting.html import Picture, Section, write_page
from dbnrun.runs import manifest
from dbnrun.runs.matching import load_stored_config
from dbnrun.sweep.compare import Comparison, Run, find_runs
from dbnrun.sweep.curves import plot_curves
from dbnrun.sweep.directories import load_sweep_command

_MAX_NOTES = 20


def write_sweep_report(directory: Path) -> Path:
    """Write `report.html` in `directory`, whose runs may still be training, and return it."""
    runs = find_runs([directory])
    finished, command = [run for run in runs if run.metrics], load_sweep_command(directory)
    notes = [
        f"{r.directory.name}: {r.manifest.status}, so not scored" for r in runs if not r.metrics
    ]
    sections = [
        *(_describe_results(Comparison(finished)) if finished else []),
        *([Section("Unfinished runs", notes[:_MAX_NOTES])] if notes else []),
        _describe_curves(runs),
        *_describe_setup((finished or runs)[0], runs),
        *([Section("To repeat this sweep", command=command)] if command else []),
    ]
    write_page(page := directory / manifest.REPORT, f"Sweep {directory.resolve().name}", sections)
    return page


def _describe_results(comparison: Comparison) -> list[Section]:
    groups, table = comparison.groups, comparison.build_table(split_margins=False)
    rows = [
        [*row, f"{fmean(run.seconds for run in group.runs.values()):.1f}"]
        for row, group in zip(table.rows, groups, strict=False)
    ]
    header = [name if "." in name else name.replace("_", " ") for name in table.header]
    notes = ["Means over the seeds, ± the 95% interval. Ranks follow the validation scores."]
    notes += comparison.list_caveats()
    example, extra_columns = next(iter(groups[0].runs.values())), ["training seconds"]
    if baseline := example.metrics.get("validation", {}).get("independent_log_likelihood"):
        notes.append(
            f"Independent features have a validation log-likelihood of {baseline:.2f}. Where log Z "
            "is estimated by annealing, the reverse estimate is a check on it."
        )
    if "samples" in example.metrics:
        extra_columns.append("failed sample checks")
        for row, group in zip(rows, groups, strict=True):
            row.append(sum(run.has_failed_check for run in group.runs.values()))
    results = Section("Results", notes, Table([*header, *extra_columns], rows))
    if len(groups) < 2 or comparison.incomparable_splits:
        return [results]
    differences = []
    for group in groups[1:]:
        counts, means = zip(
            *(
                comparison.compute_paired_difference(*m, group, groups[0])
                for m in comparison.columns
            ),
            strict=True,
        )
        differences.append(
            [group.name, max(counts), *(format(m, "+.4f") if m else "" for m in means)]
        )
    note = (
        f"Each group minus the best ({groups[0].name}), paired by seed. An interval that includes "
        "0 is no evidence of a difference."
    )
    columns = ["group", "pairs", *header[-len(comparison.columns) :]]
    return [results, Section("Paired differences", [note], Table(columns, differences))]


def _describe_curves(runs: Sequence[Run]) -> Section:
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            plot_curves(path := Path(temporary_directory, "curves.png"), runs)
        except DbnrunError as error:
            return Section("Learning curves", [str(error)])
        caption = "One line for each run, and one colour for each of up to ten groups."
        return Section("Learning curves", figures=[Picture(path.read_bytes(), caption)])


def _describe_setup(example: Run, runs: Sequence[Run]) -> list[Section]:
    """Describe the data of the `example` run, and the settings that all `runs` share."""
    try:
        lines = format_data_summary(load_experiment(example.directory))
    except (DbnrunError, OSError) as error:
        lines = [f"The data could not be read again: {error}"]
    name, changes = commands.find_closest_config(load_stored_config(example.directory))
    varied = {key for run in runs for key in commands.find_changes(run.config, example.config)}
    rows = [[key, commands.format_value(key, x)] for key, x in changes.items() if key not in varied]
    note = f"The bundled config '{name}'" + (", with these changes in all runs:" if rows else ".")
    return [
        Section("Data", [f"As {example.directory.name} read it:", *lines]),
        Section("Shared settings", [note], Table(["setting", "value"], rows) if rows else None),
    ]
