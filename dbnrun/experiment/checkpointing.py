"""Training stages in a run directory, so that each is trained only once."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from dbnrun.backend import get_backend
from dbnrun.config.schema import Config
from dbnrun.errors import DivergedError
from dbnrun.experiment.pipeline import Artifact, StageRunner
from dbnrun.experiment.resolve import get_explicit
from dbnrun.runs import serialization
from dbnrun.runs.checkpoints import CheckpointCallback
from dbnrun.runs.directory import RunDirectory
from dbnrun.runs.manifest import StageRecord
from dbnrun.runs.matching import Plan
from dbnrun.training.callbacks import Callback
from dbnrun.training.stages.base import Result, Stage
from dbnrun.training.trainer import Trainer


class CheckpointingStageRunner(StageRunner):
    """`sources` names, by stage, other run directories that hold RBMs of the `plan`."""

    def __init__(
        self,
        config: Config,
        callbacks: Sequence[Callback],
        run: RunDirectory,
        plan: Plan,
        sources: Mapping[str, Path],
    ) -> None:
        super().__init__(config.seed, callbacks)
        self._run, self._plan, self._sources, self._notes = run, plan, sources, list[str]()
        self._interval = get_explicit(config.checkpoint_seconds)

    def notify(self, message: str) -> None:
        super().notify(message)
        self._notes.append(message)

    def run_stage(
        self,
        name: str,
        build_stage: Callable[[], Stage[Any, Result]],
        finalize: Callable[[Result], Artifact],
    ) -> Artifact:
        run, source = self._run, self._sources.get(name, self._run.path)
        if not run.is_done(name) and source != run.path:
            run.copy_stage(name, source)
            super().notify(f"{name}: reused from {source}")
        elif not run.is_done(name):
            trainer = Trainer(name, self.seed, build_stage())
            checkpoints = CheckpointCallback(run, trainer, self._interval)
            run.start_stage(
                trainer,
                StageRecord(
                    self._plan[name], get_backend().choose_thread_count(*trainer.product_size)
                ),
            )
            try:
                result = trainer.fit([checkpoints, *self.callbacks])
            except DivergedError:
                run.manifest.stages[name].diverged = True
                run.save_manifest("diverged")
                raise
            serialization.save_stage_result(run.path, name, finalize(result))
            run.finish_stage(trainer, checkpoints.get_elapsed_seconds(), self._notes)
            checkpoints.delete_if_final()
        return cast(Artifact, serialization.load_stage_result(run.path, name))
