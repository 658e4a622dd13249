"""A run directory during training.

The manifest is authoritative. Files are written before it lists them, and deleted after it drops
them, so a crash at any moment leaves a directory that can be resumed.
"""

import platform
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dbnrun.backend.numpy.threads import get_available_threads
from dbnrun.config.stage_names import FINETUNE
from dbnrun.io import files
from dbnrun.runs import manifest as names
from dbnrun.runs import serialization
from dbnrun.runs.history import Histories, read_history, write_history
from dbnrun.runs.manifest import (
    CorruptRunError,
    DataRecord,
    RunManifest,
    StageRecord,
    load_manifest,
)
from dbnrun.runs.matching import Plan, PlanMatch
from dbnrun.training.trainer import Trainer
from dbnrun.version import __version__


class RunDirectory:
    """Use it only while the directory's lock is held."""

    def __init__(self, path: Path, manifest: RunManifest | None = None) -> None:
        self.path, self.history = path, Histories()
        self.manifest = manifest or RunManifest(
            names.FORMAT_VERSION, "running", {}, DataRecord({}, {})
        )

    def is_done(self, stage: str) -> bool:
        return stage in self.manifest.stages and self.manifest.stages[stage].done

    def get_figure_path(self, name: str) -> Path:
        assert name in names.FIGURES
        return self.path / "figures" / f"{name}.png"

    def get_checkpoint_path(self, stage: str) -> Path:
        return self.path / "checkpoints" / f"{stage}.npz"

    def save_manifest(self, status: str = "running") -> None:
        self.manifest.status = status
        files.write_json(self.path / names.MANIFEST, asdict(self.manifest))

    def load_stage(self, stage: str) -> None:
        """Load the history of a started `stage`. Raises `CorruptRunError` for any invalid file."""
        records, epoch_count = read_history(self.path).get(stage, []), 0
        if self.is_done(stage):
            epoch_count = self.manifest.stages[stage].epochs
            serialization.load_stage_result(self.path, stage)
            if stage != FINETUNE:
                serialization.load_encoder(self.path)
            elif self.manifest.status == "finished":
                names.load_metrics(self.path)
        elif self.get_checkpoint_path(stage).exists():
            with serialization.open_arrays(self.get_checkpoint_path(stage)) as arrays:
                epoch_count = int(arrays["epoch"])
        if len(records) < epoch_count:
            raise CorruptRunError(
                f"{self.path / names.HISTORY}: lacks epochs of {stage}; restore it, or train "
                "again with --force"
            )
        self.history[stage] = records[:epoch_count]

    def restart(self, match: PlanMatch, plan: Plan) -> None:
        """Keep the stages that `match` the `plan`, reopen an extended one, and delete others."""
        manifest = self.manifest
        stages = {name: manifest.stages[name] for name in match.equal_stages}
        if name := match.extended_stage:
            stages[name] = replace(manifest.stages[name], settings=plan[name], done=False)
        packages = {name: version(name) for name in ("numpy", "numba", "pillow")}
        manifest.versions = {"dbnrun": __version__, **packages, "python": platform.python_version()}
        manifest.format_version, manifest.stages, manifest.threads = (
            names.FORMAT_VERSION,
            stages,
            get_available_threads(),
        )
        self.save_manifest()
        self.history = {name: self.history[name] for name in stages}
        write_history(self.path, self.history)
        kept = {names.MANIFEST, names.HISTORY, names.CONFIG, *(f"{name}.npz" for name in stages)}
        kept |= {names.INPUTS} if stages else set()
        kept |= {names.MODEL} if self.is_done(FINETUNE) else set()
        temporary = filter(
            Path.is_file, names.glob_run_directory(self.path, f".*{files.TEMPORARY_SUFFIX}")
        )
        outdated = [  # these show the run as it was
            *filter(names.is_generated_page, [self.path / names.REPORT]),
            *self.path.glob("tensorboard/events.out.tfevents.*"),
        ]
        for path in [*names.list_run_files(self.path), *temporary, *outdated]:
            if path.name not in kept:
                path.unlink()

    def copy_stage(self, stage: str, source: Path) -> None:
        """Copy a finished RBM from the run directory `source`."""
        serialization.save_stage_result(self.path, stage, serialization.load_rbm(source, stage))
        self.history[stage] = read_history(source).get(stage, [])
        write_history(self.path, self.history)
        self.manifest.stages[stage] = replace(
            load_manifest(source).stages[stage], copied_from=str(source)
        )
        self.save_manifest()

    def start_stage(self, trainer: Trainer[Any], record: StageRecord) -> None:
        self.history[trainer.name], self.manifest.stages[trainer.name] = (
            trainer.history.records,
            record,
        )
        write_history(self.path, self.history)
        self.save_manifest()

    def finish_stage(self, trainer: Trainer[Any], seconds: float, notes: list[str]) -> None:
        """Record the stage as done. Its result must have been saved."""
        record = self.manifest.stages[trainer.name]
        record.done, record.epochs, record.kept_epoch = (
            True,
            len(trainer.history.records),
            trainer.kept_epoch,
        )
        record.stopped_by, record.seconds, record.notes = (
            trainer.history.get_stop_reason(),
            round(seconds, 3),
            list(notes),
        )
        self.save_manifest()
