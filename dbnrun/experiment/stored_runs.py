"""Reading the data of a stored run again, for commands that examine the run."""

from pathlib import Path

from dbnrun.data.builtin.generated import DATASETS
from dbnrun.errors import RunError
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.legacy import restore_legacy_experiment
from dbnrun.experiment.plan import find_pretrained_directory, hash_splits
from dbnrun.experiment.runner import create_experiment_builder
from dbnrun.runs.manifest import load_manifest
from dbnrun.runs.matching import load_stored_config


def load_experiment(directory: Path) -> Experiment:
    """Return the experiment of the run in `directory`. Its data must be unchanged."""
    manifest, config = load_manifest(directory), load_stored_config(directory)
    finetunes = "labelled_train" in manifest.data.hashes or manifest.status != "pretrained"
    source = find_pretrained_directory(config, directory)
    build = create_experiment_builder(config, source, finetunes, DATASETS)
    legacy = restore_legacy_experiment(config, [directory], build)
    experiment = legacy[1] if legacy else build(config, None, {})
    hashes = hash_splits(experiment)
    if any(hashes.get(name, value) != value for name, value in manifest.data.hashes.items()):
        raise RunError(f"{directory}: its data has changed since it was trained")
    return experiment
