"""`history.csv`: one row for each stage and epoch, appended during training."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dbnrun.io import files
from dbnrun.runs.manifest import HISTORY, report_corruption
from dbnrun.training.early_stopping import EpochRecord

FORMAT_1_HEADER = (
    "stage,epoch,train_error,expected_error,validation_error,validation_accuracy,weight_change"
)
_HEADER = f"{FORMAT_1_HEADER},log_likelihood"

Histories = dict[str, list[EpochRecord]]


def _format_line(stage: str, record: EpochRecord) -> str:
    """Floats keep all their digits, so that early stopping sees the same values after a resume."""
    values = (
        record.train_loss,
        record.expected_loss,
        record.validation_loss,
        record.validation_score,
    )
    *metrics, likelihood = ("" if x is None else repr(x) for x in (*values, record.log_likelihood))
    changes = " ".join(map(repr, record.weight_change))
    return ",".join([stage, str(record.epoch), *metrics, changes, likelihood]) + "\n"


def write_history(directory: Path, histories: Mapping[str, Sequence[EpochRecord]]) -> None:
    lines = (
        _format_line(stage, record) for stage, records in histories.items() for record in records
    )
    files.write_text(directory / HISTORY, _HEADER + "\n" + "".join(lines))


def append_epoch(directory: Path, stage: str, record: EpochRecord) -> None:
    try:
        with (directory / HISTORY).open("a", newline="") as file:
            file.write(_format_line(stage, record))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(directory / HISTORY)) from error


def read_history(directory: Path) -> Histories:
    """Return the records of each stage. A last line that a crash truncated is ignored."""
    histories: Histories = {}
    with report_corruption(directory / HISTORY):
        header, *lines, _ = (directory / HISTORY).read_text().split("\n")
        if header not in (_HEADER, FORMAT_1_HEADER):
            raise ValueError(f"unknown header {header}")
        for line in lines:
            stage, epoch, train, expected, *optional, changes, last = (
                line + "," * (header == FORMAT_1_HEADER)
            ).split(",")
            loss, score, likelihood = (float(cell) if cell else None for cell in (*optional, last))
            records = histories.setdefault(stage, [])
            if int(epoch) != len(records) + 1:
                raise ValueError(f"epoch {len(records) + 1} of {stage} is missing")
            change = tuple(map(float, changes.split()))
            records.append(
                EpochRecord(
                    int(epoch), float(train), float(expected), loss, score, change, likelihood
                )
            )
    return histories
