"""Tasks. Each owns its targets, loss, metrics, predictions, figures and ONNX outputs."""

from dbnrun.tasks.base import NetworkTask, Scores, SupervisedTask, Task
from dbnrun.tasks.classification import Classification, GenerativeClassification
from dbnrun.tasks.density import DensityEstimation
from dbnrun.tasks.reconstruction import Reconstruction
from dbnrun.tasks.regression import Regression
from dbnrun.tasks.transcription import Transcription

__all__ = [
    "TASKS",
    "Classification",
    "DensityEstimation",
    "NetworkTask",
    "Reconstruction",
    "Regression",
    "Scores",
    "SupervisedTask",
    "Task",
    "Transcription",
]

TASKS: dict[str, type[NetworkTask]] = {
    task.name: task
    for task in (
        Classification,
        GenerativeClassification,
        Regression,
        Transcription,
        Reconstruction,
    )
}
"""By the value of the setting `task`."""
