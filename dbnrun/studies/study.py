"""Training the runs of a study, and writing its tables."""

import ast
import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import dbnrun
from dbnrun.config.identity import hash_config
from dbnrun.config.loading import load_config
from dbnrun.data.builtin.generated import ensure_generated
from dbnrun.errors import RunError
from dbnrun.io import files
from dbnrun.io.tables import Table
from dbnrun.sweep.compare import Run
from dbnrun.sweep.directories import Point
from dbnrun.sweep.intervals import MeanEstimate
from dbnrun.sweep.scheduling import PointResult, run_points

Key = TypeVar("Key", bound=Hashable)
Overrides = Mapping[str, Any]
ResultCollector = Callable[[Iterator[PointResult], int], list[PointResult]]

_NON_TRAINING_PATHS = (
    *("cli/", "studies/", "sweep/", "__", "errors", "estimator", "version", "config/messages"),
    *("io/image_grid", "io/tables", "data/writers/", "reporting/", "runs/outputs"),
    *(
        "inference/export/",
        "inference/row_files",
        "inference/imputed_files",
        "inference/importance",
    ),
    "experiment/figures",
)


class StudySize(NamedTuple):
    """The number of repetitions in the studies."""

    seed_count: int = 10
    reduced_seed_count: int = 3
    label_draw_count: int = 5  # of the labels
    chain_steps: int = 10_000  # of annealing or sampling


SIZE = StudySize()


def _hash_code(root: Path = Path(dbnrun.__file__).parent) -> str:
    """Return a hash of the code that can change a run, ignoring comments and formatting."""
    hasher = hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).as_posix().startswith(_NON_TRAINING_PATHS):
            continue
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [line for line in body if not _is_docstring(line)]
        hasher.update(ast.dump(tree).encode())
    return hasher.hexdigest()[:12]


def _is_docstring(line: ast.AST) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)


class Study:
    """Runs are stored in `<results>/runs/code-<hash of the code>/<config>-<hash of its settings>`.

    So one is trained again only when the code that trains it or its config has changed, and
    reports share the runs that they have in common. Those of other code stay until `make clean`.
    """

    def __init__(self, results: Path, name: str, jobs: int, collect: ResultCollector) -> None:
        self.directory, self.size = results / name, SIZE
        self._runs = results / "runs" / f"code-{_hash_code()}"
        self._jobs, self._collect = jobs, collect

    def train_directories(
        self, requested: Mapping[Key, tuple[str, Overrides]], finetune: bool = True
    ) -> dict[Key, Path]:
        """Return the run directory of each `requested` (config, overrides), after training."""
        directories, points = {}, {}
        for key, (name, overrides) in requested.items():
            config = load_config(name, {"figures": False, **overrides})
            directory = self._runs / f"{name.replace('/', '-')}-{hash_config(config)[:8]}"
            directories[key], points[directory] = directory, Point(directory, config, finetune)
        jobs = min(self._jobs, len(points))
        results = run_points(list(points.values()), jobs)
        for result in self._collect(results, len(points)):
            if result.status == "failed":
                raise RunError(f"{result.point.directory}: {result.message}")
        return directories

    def train_runs(self, requested: Mapping[Key, tuple[str, Overrides]]) -> dict[Key, Run]:
        return {
            key: Run.load(directory) for key, directory in self.train_directories(requested).items()
        }

    def get_test_file(self, name: str, overrides: Overrides) -> Path:
        config = load_config(name, overrides)
        return ensure_generated(config.data, config.seed) / "test.npz"

    def write_table(
        self, name: str, header: Sequence[str], rows: Sequence[Sequence[object]]
    ) -> str:
        """Write a table as CSV, and return it as Markdown."""
        table = Table(header, rows)
        files.write_text(self.directory / f"{name}.csv", table.to_csv())
        return table.to_markdown()


def get_accuracy(run: Run) -> float:
    """Return the test accuracy of `run`, in per cent."""
    return float(100 * run.metrics["test"]["accuracy"])


def compute_mean_accuracy(runs: Sequence[Run]) -> MeanEstimate:
    return MeanEstimate.from_values([get_accuracy(run) for run in runs])


def compute_paired_difference(
    first: Sequence[Run], second: Sequence[Run], get_metric: Callable[[Run], float]
) -> MeanEstimate:
    return MeanEstimate.from_values(
        [get_metric(a) - get_metric(b) for a, b in zip(first, second, strict=True)]
    )
