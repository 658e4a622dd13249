"""Runs, grouped by their settings and averaged over their seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

from dbnrun.config import yaml_io
from dbnrun.config.identity import get_legacy_defaults
from dbnrun.config.schema import RUNTIME_KEYS
from dbnrun.config.stage_names import FINETUNE, get_rbm_stage_name
from dbnrun.errors import RunError
from dbnrun.io.tables import Table
from dbnrun.runs import manifest
from dbnrun.runs.listing import iter_run_directories
from dbnrun.runs.matching import load_stored_config
from dbnrun.sweep.intervals import MeanEstimate
from dbnrun.tasks import TASKS, DensityEstimation, Task

_IGNORED_KEYS = ("seed", *RUNTIME_KEYS)
_DATA_KEYS = ("train", "validation", "test", "generate", "mnist", "label_column", "test_share")
_HELD_OUT_SPLITS = ("validation", "test")


@dataclass(frozen=True)
class Run:
    directory: Path
    config: dict[str, Any]
    manifest: manifest.RunManifest
    metrics: dict[str, Any]

    @classmethod
    def load(cls, directory: Path) -> "Run":
        """A run that has not finished has no metrics."""
        record = manifest.load_manifest(directory)
        metrics = manifest.load_metrics(directory) if record.status == "finished" else {}
        return cls(directory, load_stored_config(directory).model_dump(), record, metrics)

    def has_same_examples(self, other: "Run", split: str) -> bool:
        """Return True if this run and `other` were scored on the same examples of `split`."""
        data, other_data = self.manifest.data, other.manifest.data
        if not self.task.uses_labels and data.inputs != other_data.inputs:
            return False  # these scores are of the encoded inputs
        key, identity = (
            f"labelled_{split}" if self.task.uses_labels else split,
            data.examples.get(split),
        )
        has_same_rows = identity is not None and identity == other_data.examples.get(split)
        return has_same_rows or data.hashes.get(key) == other_data.hashes.get(key)

    @property
    def stage(self) -> str:
        """The stage whose result was scored."""
        return FINETUNE if FINETUNE in self.manifest.stages else get_rbm_stage_name(1)

    @property
    def task(self) -> type[Task]:
        settings = get_legacy_defaults() | self.manifest.stages[self.stage].settings
        return TASKS[settings["task"]] if self.stage == FINETUNE else DensityEstimation

    @property
    def has_failed_check(self) -> bool:
        return not self.metrics.get("samples", {}).get("passed", True)

    @property
    def seconds(self) -> float:
        """The training time of all stages, reused ones included."""
        return float(sum(stage.seconds for stage in self.manifest.stages.values()))


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """Return the runs at or below `paths`, finished or not."""
    directories: dict[Path, Path] = {}
    for path in paths:
        if not (found := sorted(iter_run_directories(path))):
            raise RunError(f"{path}: is not a run directory or a sweep")
        directories |= {directory.resolve(): directory for directory in found}
    return [
        Run.load(directory)
        for directory in directories.values()
        if (directory / manifest.CONFIG).exists() or manifest.load_manifest(directory).stages
    ]


@dataclass(frozen=True)
class Group:
    settings: dict[str, str]  # those in which the groups differ
    runs: dict[int, Run]  # by seed

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items()) or "all runs"

    def get_scores(self, split: str, metric: str) -> dict[int, float]:
        by_seed = {
            seed: DensityEstimation.select_valid_scores(run.metrics.get(split, {}))
            for seed, run in self.runs.items()
        }
        is_complete = all(metric in scores for scores in by_seed.values())
        return {seed: scores[metric] for seed, scores in by_seed.items()} if is_complete else {}

    def compute_mean(self, split: str, metric: str) -> MeanEstimate | None:
        scores = list(self.get_scores(split, metric).values())
        return MeanEstimate.from_values(scores) if scores else None

    def get_sort_key(self, task: type[Task]) -> tuple[bool, tuple[float, ...], str]:
        estimates = {name: self.compute_mean("validation", name) for name in task.compared_metrics}
        # Equal means may differ in their last digits, which must not break a tie.
        means = {name: float(f"{mean.value:.12g}") for name, mean in estimates.items() if mean}
        return not means, task.get_sort_key(means) if means else (), self.name


def _find_differences(configs: Sequence[dict[str, Any]]) -> list[dict[str, str]]:
    """Return each config's values of the settings that differ among `configs`."""
    compared = [{k: v for k, v in config.items() if k not in _IGNORED_KEYS} for config in configs]
    table: list[dict[str, str]] = [{} for _ in configs]

    def visit(key: str, values: dict[int, Any]) -> None:
        """Compare a section as one value, and its keys among the configs that enable it."""
        sections = {row: value for row, value in values.items() if isinstance(value, dict)}
        cells = {
            row: "on" if row in sections else yaml_io.dump_inline(v) for row, v in values.items()
        }
        if len(set(cells.values())) > 1:
            for row, settings in enumerate(table):
                settings[key] = cells.get(row, "")
        for name in dict.fromkeys(name for section in sections.values() for name in section):
            inner = {row: section.get(name) for row, section in sections.items()}
            visit(f"{key}.{name}".lstrip("."), inner)

    visit("", dict(enumerate(compared)))
    return table


def _have_different_data(groups: Sequence[Group], split: str) -> bool:
    """Return True if `groups` were scored on different examples. Seeds may draw their own."""
    scored = [{s: r for s, r in group.runs.items() if split in r.metrics} for group in groups]
    first, *others = [runs for runs in scored if runs] or [{}]
    for runs in others:
        pairs = [(first[seed], runs[seed]) for seed in first.keys() & runs.keys()]
        if not all(a.has_same_examples(b, split) for a, b in pairs):
            return True
        a, b = (next(iter(by_seed.values())).config["data"] for by_seed in (first, runs))
        if not pairs and any(a[key] != b[key] for key in _DATA_KEYS):
            return True
    return False


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Return one group for each set of `runs` that differ only in their seeds."""
    groups: dict[tuple[str, ...], Group] = {}
    for run, settings in zip(runs, _find_differences([run.config for run in runs]), strict=True):
        group = groups.setdefault(tuple(settings.values()), Group(settings, {}))
        group.runs.setdefault(run.config["seed"], run)
        first_run = next(iter(group.runs.values()))
        if first_run.manifest.data.files != run.manifest.data.files:
            raise RunError(
                f"{run.directory}: has the settings of {first_run.directory}, but the data files "
                "changed between them, so they cannot be averaged"
            )
    return list(groups.values())


class Comparison:
    """Groups are ranked by their validation scores, never by a test score."""

    def __init__(self, runs: Sequence[Run]) -> None:
        if len({run.task.compared_metrics for run in runs}) > 1:
            tasks = ", ".join(sorted({run.task.name for run in runs}))
            raise RunError(f"runs of different tasks ({tasks}) cannot be compared")
        self._task = task = runs[0].task
        groups = group_runs(runs)
        self.incomparable_splits = [
            split for split in _HELD_OUT_SPLITS if _have_different_data(groups, split)
        ]
        self.groups = sorted(
            groups,
            key=attrgetter("name")
            if self.incomparable_splits
            else methodcaller("get_sort_key", task),
        )
        self.columns = [
            m
            for m in product(_HELD_OUT_SPLITS, task.compared_metrics)
            if any(group.compute_mean(*m) for group in self.groups)
        ]

    def compute_paired_difference(
        self, split: str, metric: str, *groups: Group
    ) -> tuple[int, MeanEstimate | None]:
        """Return the number of shared seeds, and the mean of the first of two `groups` minus the
        second's.
        """
        first, second = (group.get_scores(split, metric) for group in groups)
        differences = [first[seed] - second[seed] for seed in sorted(first.keys() & second.keys())]
        differences = [] if split in self.incomparable_splits else differences
        return len(differences), MeanEstimate.from_values(differences) if differences else None

    def build_table(self, split_margins: bool) -> Table:
        """Return one row per group and, for two groups, their paired difference."""

        def format_cells(mean: MeanEstimate | None, sign: str = "") -> list[object]:
            spec = sign + (".3g" if mean and 0 < abs(mean.value) < 1e-3 else ".4f")
            if not split_margins:
                return [format(mean, spec) if mean else ""]
            return [
                "" if value is None else float(f"{value:.6g}") for value in mean or (None, None)
            ]

        keys = list(self.groups[0].settings)
        header = ["rank", *keys, "seeds"]
        for name in map("_".join, self.columns):
            header += [name, f"{name}_ci95"] if split_margins else [name]
        rows: list[list[object]] = []
        for rank, group in enumerate(self.groups, 1):
            ranked = (
                rank
                if not group.get_sort_key(self._task)[0] and not self.incomparable_splits
                else ""
            )
            rows.append([ranked, *group.settings.values(), len(group.runs)])
            rows[-1] += [
                cell for m in self.columns for cell in format_cells(group.compute_mean(*m))
            ]
        differences = [
            self.compute_paired_difference(*m, *self.groups)
            for m in self.columns
            if len(self.groups) == 2
        ]
        if pairs := max((count for count, _ in differences), default=0):
            rows.append(["paired difference, 1 − 2", *[""] * len(keys), pairs])
            rows[-1] += [
                cell for _, difference in differences for cell in format_cells(difference, "+")
            ]
        return Table(header, rows)

    def format_table(self, output_format: str) -> str:
        if output_format == "csv":
            return self.build_table(True).to_csv()
        footnotes = (f"\n{note}\n" for note in self.list_caveats())
        return self.build_table(False).to_markdown() + "".join(footnotes)

    def list_caveats(self) -> list[str]:
        """Return the reasons not to trust the ranking."""
        runs, caveats = [run for group in self.groups for run in group.runs.values()], []
        if splits := " and ".join(self.incomparable_splits):
            suffix = "" if self._task.uses_labels else ", or encode it differently"
            caveats.append(f"Not ranked: the groups have different {splits} data{suffix}.")
        elif len({frozenset(group.runs) for group in self.groups}) > 1:
            caveats.append("The groups have different seeds, so only paired differences are fair.")
        if count := sum(run.has_failed_check for run in runs):
            caveats.append(
                f"In {count:,} of {len(runs):,} runs, the samples do not match the data."
            )
        return caveats
