"""An experiment's plan: for each stage, everything that determines its result."""

from pathlib import Path

from dbnrun.config.identity import Settings
from dbnrun.config.layers import dump_layers
from dbnrun.config.schema import Config, flatten_tree
from dbnrun.config.stage_names import FINETUNE, get_rbm_stage_name
from dbnrun.data.preprocessing.feature_encoders import PiecewiseLinearEncoder
from dbnrun.data.splits import compute_digest
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.resolve import describe_finetuning
from dbnrun.runs.manifest import HASH_PREFIX, MANIFEST, load_manifest


def find_pretrained_directory(config: Config, output_directory: Path) -> Path | None:
    """Return the run that `--from` names or, if that is deleted, the run that copied its RBMs."""
    if not config.pretrained:
        return None
    if not Path(config.pretrained).exists() and (output_directory / MANIFEST).exists():
        first = load_manifest(output_directory).stages.get(get_rbm_stage_name(1))
        if first and first.copied_from == config.pretrained:
            return output_directory
    return Path(config.pretrained)


def hash_splits(experiment: Experiment) -> dict[str, str]:
    """Return a hash of each set of rows that the run trains or scores on."""
    splits = experiment.splits
    hashes = {"pretraining": compute_digest(splits.pretraining_rows, splits.schema.columns or ())}
    if splits.test and not experiment.labelled:
        hashes["test"] = compute_digest(splits.test.rows)
    if splits.validation:
        hashes["validation"] = compute_digest(splits.validation.rows)
    return hashes | {
        f"labelled_{name}": split.compute_digest()
        for name, (split, _) in experiment.labelled.items()
    }


def build_plan(
    config: Config,
    experiment: Experiment,
    hashes: dict[str, str],
    pretrained_directory: Path | None,
) -> dict[str, Settings]:
    """Return each stage's settings and data `hashes`, as `run.json` records them."""
    resolved, splits, encoder = experiment.config, experiment.splits, experiment.encoder
    row_count, plan = len(splits.pretraining_rows), {}
    common: Settings = {
        "seed": resolved.seed,
        "data.scaling": encoder.scaler.kind,
        "data.image_shape": list(splits.schema.shape),
    }
    bin_counts = (
        e.output_count for e in encoder.feature_encoders if isinstance(e, PiecewiseLinearEncoder)
    )
    if bin_count := sum(bin_counts):
        common["data.ramps"] = bin_count
    common |= {
        HASH_PREFIX + name: hashes[name] for name in ("pretraining", "validation") if name in hashes
    }
    if pretrained_directory:
        stages = list(load_manifest(pretrained_directory).stages.items())
        plan = {name: stage.settings for name, stage in stages[: resolved.rbm_count]}
    for number, settings in enumerate(resolved.pretrain, 1):
        tree = settings.model_dump() | {"batch_size": settings.get_batch_size(row_count)}
        model = {
            "layers": dump_layers(resolved.layers[:number]),
            "visible_units": experiment.visible.name,
        }
        plan[get_rbm_stage_name(number)] = model | flatten_tree(tree, "pretrain.") | common
    if task := experiment.task:
        finetuning = describe_finetuning(
            config, resolved, len(splits.train) if task.supervised else row_count
        )
        all_hashes = {HASH_PREFIX + name: value for name, value in hashes.items()}
        plan[FINETUNE] = (
            {"layers": dump_layers(resolved.layers), "task": task.name}
            | finetuning
            | common
            | all_hashes
        )
    return plan
