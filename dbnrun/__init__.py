"""Pre-train a stack of RBMs, fine-tune it by backpropagation, and keep the evidence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dbnrun.errors import DbnrunError
from dbnrun.version import __version__

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from os import PathLike
    from pathlib import Path

    from dbnrun.inference.model import Model
    from dbnrun.training.callbacks import Callback

__all__ = ["Callback", "DbnrunError", "__version__", "load", "run"]

# Imports sit inside the functions so that `dbnrun --help` does not pay for NumPy.


def __getattr__(name: str) -> Any:
    if name != "Callback":
        raise AttributeError(f"module 'dbnrun' has no attribute '{name}'")
    from dbnrun.training.callbacks import Callback

    return Callback


def load(folder: str | PathLike[str]) -> Model:
    """Load the model of a run.

    Parameters
    ----------
    folder : a run directory, or a `model.npz` file.
    """
    from pathlib import Path

    from dbnrun.runs.manifest import CorruptRunError
    from dbnrun.runs.serialization import load_model, load_model_with_rbms

    try:
        return load_model_with_rbms(Path(folder))
    except CorruptRunError:  # prediction does not need the RBM files
        return load_model(Path(folder))


def run(
    config: str | PathLike[str],
    *overrides: str | Mapping[str, Any],
    out: str | PathLike[str] | None = None,
    callbacks: Sequence[Callback] = (),
) -> Path:
    """Do what `dbnrun run CONFIG KEY=VALUE... --out RUN` does, and return the run directory.

    Parameters
    ----------
    config : a YAML file, or the name of a bundled config.
    overrides : `KEY=VALUE` strings, or mappings of dotted keys to values.
    out : the run directory. The default is under `runs/`.
    callbacks : instances of `dbnrun.Callback`, which receive each stage and epoch.
    """
    from pathlib import Path

    from dbnrun.config.loading import get_default_directory, load_config, parse_overrides
    from dbnrun.experiment.runner import run_experiment

    settings: dict[str, Any] = {}
    for override in overrides:
        settings |= parse_overrides([override]) if isinstance(override, str) else override
    directory = get_default_directory(str(config)) if out is None else Path(out)
    return run_experiment(
        load_config(str(config), settings), directory, numbered=out is None, callbacks=callbacks
    ).directory
