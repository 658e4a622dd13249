"""`dbnrun diagnose`: checking the samples of any stored run."""

from pathlib import Path
from typing import Any

from dbnrun.arrays import RowView
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.alignments import weight_sequences
from dbnrun.data.readers.dispatch import read_dataset
from dbnrun.errors import DataError
from dbnrun.experiment.figures import list_diagnosis_plots, write_figures
from dbnrun.experiment.results import diagnose_splits
from dbnrun.experiment.stored_runs import load_experiment
from dbnrun.inference.diagnostics import MIN_ROWS, diagnose_model
from dbnrun.runs.directory import RunDirectory
from dbnrun.runs.serialization import load_model_with_rbms


def diagnose_run(directory: Path, data_path: Path | None, seed: int) -> dict[str, Any]:
    """Return the check against `data_path`, or else against the run's data, with its figures."""
    model = load_model_with_rbms(directory)
    model.require_rbms()
    if data_path:
        data = read_dataset(data_path, ReadOptions(model.encoder.schema))
        _check_row_count(data_path, len(data))
        weights = weight_sequences(data).weights if data.schema.alphabet else None
        return diagnose_model(model, RowView.from_array(data.x), None, seed, weights).scores
    splits = load_experiment(directory).splits
    _check_row_count(directory, len(splits.pretraining_rows))
    diagnosis = diagnose_splits(model, splits, seed)
    write_figures(RunDirectory(directory), list_diagnosis_plots(diagnosis))
    return diagnosis.scores


def _check_row_count(source: Path, row_count: int) -> None:
    if row_count < MIN_ROWS:
        raise DataError(f"{source}: has {row_count} rows, and diagnose needs {MIN_ROWS}")
