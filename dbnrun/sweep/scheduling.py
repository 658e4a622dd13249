"""Run a sweep's points, pre-training once for all that can share it."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dbnrun.config.identity import hash_pretraining_config
from dbnrun.data.builtin.generated import DATASETS
from dbnrun.errors import RunError, format_error
from dbnrun.experiment.runner import run_experiment
from dbnrun.sweep.directories import Point
from dbnrun.sweep.workers import create_executor

_process_lock = threading.Lock()  # BLAS and matplotlib settings belong to the whole process


class PointResult(NamedTuple):
    point: Point
    status: str  # finished, skipped or failed
    message: str | None = None  # the failure, or a finished run's warning


@dataclass(frozen=True)
class _Job:
    point: Point
    reuse: Sequence[Path]  # runs that may hold its RBMs
    datasets: Path
    force: bool
    dependents: Sequence[Point] = ()  # the points that wait for this job's pre-training


def _run_job(job: _Job) -> tuple[str, str | None]:
    """Run `job`. It is idempotent: a concurrent attempt waits, and then finds the work done."""
    point = job.point
    try:
        with _process_lock:
            result = run_experiment(
                point.config,
                point.directory,
                finetune=point.finetune,
                force=job.force,
                wait=True,
                reuse=job.reuse,
                datasets_root=job.datasets,
            )
    except Exception as error:  # one point's failure must not end the sweep
        return "failed", format_error(error)
    return "skipped" if result.was_complete else "finished", result.manifest.warning


def _create_initial_jobs(points: Sequence[Point], datasets: Path, force: bool) -> Iterator[_Job]:
    groups: dict[object, list[Point]] = {}
    for point in points:
        can_share = point.config.pretrain and not point.config.pretrained
        key = hash_pretraining_config(point.config) if can_share else point.directory
        groups.setdefault(key, []).append(point)
    for first, *others in groups.values():
        if not others:
            yield _Job(first, (), datasets, force)
            continue
        pretraining_point = Point(
            first.directory, first.config.model_copy(update={"figures": False}), False
        )
        yield _Job(
            pretraining_point, [p.directory for p in others], datasets, force, [first, *others]
        )


def run_points(
    points: Sequence[Point],
    jobs: int = 1,
    scheduler: str | None = None,
    force: bool = False,
) -> Iterator[PointResult]:
    """Yield each point's result as it ends."""
    points = [replace(point, directory=point.directory.absolute()) for point in points]
    ready = deque(_create_initial_jobs(points, DATASETS.absolute(), force))
    running: dict[Future[tuple[str, str | None]], _Job] = {}
    with create_executor(jobs, scheduler) as pool:
        while ready or running:
            while ready and (scheduler or len(running) < jobs):
                job = ready.popleft()
                running[pool.submit(_run_job, job)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                try:
                    status, message = future.result()
                except CancelledError as error:
                    raise RunError(
                        f"{scheduler}: lost the connection to the scheduler; run the same command "
                        "to resume"
                    ) from error
                except Exception as error:  # the worker itself was lost
                    status, message = "failed", format_error(error)
                if not job.dependents:
                    yield PointResult(job.point, status, message)
                ready += (
                    _Job(p, [job.point.directory], job.datasets, force) for p in job.dependents
                )
