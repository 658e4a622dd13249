"""Running the stages that a config still needs, in a directory that survives any interruption."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from dbnrun.backend import create_backend, use_backend
from dbnrun.config import yaml_io
from dbnrun.config.identity import Settings
from dbnrun.config.schema import Config
from dbnrun.config.stage_names import FINETUNE
from dbnrun.data.builtin.generated import DATASETS
from dbnrun.data.duplicates import compute_fingerprints
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.errors import ConfigError, RunError
from dbnrun.experiment import resolve, summary
from dbnrun.experiment.checkpointing import CheckpointingStageRunner
from dbnrun.experiment.data_loading import load_splits
from dbnrun.experiment.experiment import Experiment, build_experiment
from dbnrun.experiment.legacy import ExperimentBuilder, restore_legacy_experiment
from dbnrun.experiment.monitoring import FigureCallback, TensorBoardCallback, import_summary_writer
from dbnrun.experiment.pipeline import StageRunner, run_pipeline
from dbnrun.experiment.plan import build_plan, find_pretrained_directory, hash_splits
from dbnrun.experiment.results import write_metrics
from dbnrun.io import files
from dbnrun.runs import locking, serialization
from dbnrun.runs.directory import RunDirectory
from dbnrun.runs.manifest import CONFIG, MANIFEST, METRICS, RunManifest, load_manifest
from dbnrun.tasks.selection import create_missing_labels_error
from dbnrun.training.callbacks import Callback


class RunResult(NamedTuple):
    directory: Path
    manifest: RunManifest
    was_complete: bool  # the directory already held everything that was requested


def create_experiment_builder(
    config: Config, source: Path | None, finetunes: bool, datasets_root: Path
) -> ExperimentBuilder:
    """Return a function that reads the data, and builds on the RBMs of any run `source`."""
    pretrained = None
    if source:
        encoder, rbms = serialization.load_stack(source)
        pretrained = encoder, resolve.select_pretrained_rbms(config, rbms)

    def build(
        config: Config, encoder: Encoder | None, recorded: Mapping[str, Settings]
    ) -> Experiment:
        schema = pretrained[0].schema if pretrained else None
        splits = load_splits(
            config, datasets_root, schema, finetunes and resolve.uses_labels(config)
        )
        is_final = finetunes or not config.finetune
        return build_experiment(config, splits, is_final, pretrained, encoder, recorded)

    return build


def run_experiment(
    config: Config,
    output_directory: Path,
    *,
    pretrain: bool = True,
    finetune: bool = True,
    numbered: bool = False,
    force: bool = False,
    wait: bool = False,
    reuse: Sequence[Path] = (),
    datasets_root: Path = DATASETS,
    callbacks: Sequence[Callback] = (),
) -> RunResult:
    """Train, score and plot the stages of `config` that `output_directory` lacks.

    Parameters
    ----------
    pretrain, finetune : the phases to run. Without `pretrain`, the RBMs must exist already.
    numbered : use whichever of `output_directory`, `…-2`, `…-3` matches or is free.
    force : replace stages that differ or are corrupt.
    wait : wait for a locked directory, instead of raising `RunError`.
    reuse : further run directories from which matching RBMs may be copied.
    """
    if not (finetune and config.finetune) and not resolve.has_pretraining(config):
        raise ConfigError("pretrain: this config has no RBMs, so there is nothing to pre-train")
    if not pretrain and not config.finetune:
        raise ConfigError("finetune: is null in this config, so there is nothing to fine-tune")

    # Everything is read and validated before any directory is modified.
    backend = create_backend(config.backend, config.device, config.precision)
    if config.tensorboard:
        import_summary_writer()
    source = find_pretrained_directory(config, output_directory)
    build = create_experiment_builder(config, source, finetune, datasets_root)
    siblings = (
        locking.list_numbered_directories(output_directory) if numbered else [output_directory]
    )
    legacy = restore_legacy_experiment(config, [] if force else siblings, build)
    effective_config, experiment, legacy_overrides = legacy or (config, build(config, None, {}), {})
    if not pretrain and experiment.is_pretraining_only:
        raise create_missing_labels_error(experiment.splits.train.data)
    is_resumable = not (numbered or force) and (output_directory / MANIFEST).exists()
    hashes = hash_splits(experiment)
    plan = build_plan(effective_config, experiment, hashes, source)
    if experiment.is_pretraining_only and is_resumable and not (legacy or source):
        # `dbnrun pretrain` trains for features. If it filled this directory, score those RBMs.
        for_features = build_experiment(config, experiment.splits, not config.finetune)
        feature_plan = build_plan(config, for_features, hashes, None)
        if locking.find_pretrained_stages([output_directory], feature_plan):
            experiment, plan = for_features, feature_plan
    rbm_sources = locking.find_pretrained_stages([source] if source else [*siblings, *reuse], plan)
    if not pretrain and len(rbm_sources) < experiment.config.rbm_count:
        raise RunError(
            f"{output_directory}: contains no finished pre-training with this config's settings "
            "and data; run `dbnrun pretrain` with them first, or use `dbnrun run`, --from RUN or "
            "pretrain=null"
        )

    request = locking.RunRequest(config, plan, finetune, numbered, force, wait)
    with locking.acquire_run_directory(output_directory, request) as (run, match):
        is_trained = match.equal_stages == list(plan) and all(map(run.is_done, plan))
        if is_trained and not match.conflict and _has_results(run, finetune, hashes):
            return RunResult(run.path, run.manifest, was_complete=True)
        for line in [
            *summary.format_data_summary(experiment, bool(legacy)),
            f"run directory: {run.path}",
        ]:
            StageRunner(config.seed, callbacks).notify(line)
        run.manifest.data = summary.build_data_record(config, experiment, hashes)
        run.manifest.data.legacy_overrides, run.manifest.warning = legacy_overrides, None
        run.restart(match, plan)
        try:
            files.write_text(run.path / CONFIG, yaml_io.dump_yaml(config.model_dump()))
            if experiment.config.rbm_count:
                rows = experiment.splits.pretraining_rows
                seen = (
                    serialization.load_fingerprints(source)
                    if source
                    else compute_fingerprints(rows)
                )
                serialization.save_inputs(run.path, experiment.encoder, seen)
            with use_backend(backend), _open_monitors(config, run, experiment) as monitors:
                runner = CheckpointingStageRunner(
                    config, [*monitors, *callbacks], run, plan, rbm_sources
                )
                result = run_pipeline(experiment, runner)
                if finetune and not result.model:
                    StageRunner(config.seed, callbacks).notify("scoring the RBM")
                diagnosis = (
                    write_metrics(run, experiment, result, bool(source)) if finetune else None
                )
            if config.figures:
                from dbnrun.experiment import figures  # Matplotlib is slow to import

                figures.write_figures(run, figures.list_plots(run, experiment, result))
                if diagnosis:
                    figures.write_figures(run, figures.list_diagnosis_plots(diagnosis))
            run.save_manifest("finished" if finetune else "pretrained")
        except (KeyboardInterrupt, OSError):
            with suppress(OSError):  # the disk may be full
                run.manifest = load_manifest(run.path)
                run.save_manifest("interrupted")
            raise
        return RunResult(run.path, run.manifest, was_complete=False)


@contextmanager
def _open_monitors(
    config: Config, run: RunDirectory, experiment: Experiment
) -> Iterator[list[Callback]]:
    schema, metric_name = (
        experiment.splits.schema,
        experiment.task.metric_name if experiment.task else "",
    )
    monitors: list[Callback] = [FigureCallback(run, schema, metric_name)] if config.figures else []
    with (
        closing(TensorBoardCallback(run, schema)) if config.tensorboard else nullcontext() as writer
    ):
        yield [*monitors, writer] if writer else monitors


def _has_results(run: RunDirectory, needs_metrics: bool, hashes: dict[str, str]) -> bool:
    manifest = run.manifest
    if not needs_metrics:
        return manifest.status in ("pretrained", "finished") or FINETUNE in manifest.stages
    is_scored = manifest.data.hashes == hashes and (run.path / METRICS).exists()
    return manifest.status == "finished" and (FINETUNE in manifest.stages or is_scored)
