"""A config resolved against its data, and validated before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from dbnrun.arrays import Array
from dbnrun.backend.geometry import Geometry
from dbnrun.config.identity import Settings
from dbnrun.config.layers import check_network_size, count_convolutions, describe_shape
from dbnrun.config.schema import Config, ResolvedConfig
from dbnrun.data.dataset import merge_categories
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.fitting import fit_encoder
from dbnrun.data.splits import Split, Splits
from dbnrun.errors import ConfigError, DataError
from dbnrun.experiment import resolve
from dbnrun.models.composite_units import CompositeUnits
from dbnrun.models.rbm import RBM
from dbnrun.models.units import BERNOULLI, GAUSSIAN, UNITS, Units
from dbnrun.tasks import TASKS, NetworkTask, Reconstruction
from dbnrun.tasks.selection import fit_task, infer_task


@dataclass(frozen=True)
class Experiment:
    config: ResolvedConfig
    splits: Splits
    encoder: Encoder
    visible: Units  # of the first RBM
    task: NetworkTask | None  # None if the command does not fine-tune
    is_pretraining_only: bool  # no later command can fine-tune either
    labelled: dict[str, tuple[Split, Array]]  # each split's labelled rows, with their targets
    class_weights: Array | None


def build_experiment(
    config: Config,
    splits: Splits,
    finetunes: bool = True,
    pretrained: tuple[Encoder, Sequence[RBM]] | None = None,
    encoder: Encoder | None = None,
    recorded: Mapping[str, Settings] = {},
) -> Experiment:
    """Fit the encoder and the task to `splits`, and resolve `config`.

    Parameters
    ----------
    finetunes : False for a command that only pre-trains.
    pretrained : another run's encoder and RBMs, which are used unchanged.
    encoder, recorded : those with which an older version began this run.
    """
    if pretrained:
        encoder, visible = replace(pretrained[0], schema=splits.schema), pretrained[1][0].visible
    else:
        encoder, visible = _fit_encoder_and_units(config, splits, encoder, bool(recorded))
    is_pretraining_only, task = resolve.is_pretraining_only(config, splits), None
    if finetunes and not is_pretraining_only:
        task = _fit_task(config, splits, encoder, visible)
    layers = [describe_shape(rbm.hidden_shape) for rbm in pretrained[1]] if pretrained else []
    resolved = resolve.resolve_config(config, splits, encoder, task, finetunes, layers, recorded)
    check_network_size(
        encoder.input_count, [*resolved.shapes, *([task.output_count] if task else [])]
    )
    if task and task.has_frames:
        if count_convolutions(layers) < len(layers):
            raise ConfigError(f"{config.pretrained}: task={task.name} cannot use its dense RBMs")
        task = task.with_frame_count(cast(Geometry, resolved.shapes[-1]).output_shape[1])
    _validate_settings(config, splits, visible)
    labelled, class_weights = {}, None
    if task and (supervised := task.supervised):
        for name, split in {"train": splits.train, **splits.held_out}.items():
            if not (split := split.select_labelled()):
                raise DataError(f"{split.data.source}: has no labels, which data.{name} needs")
            labelled[name] = split, supervised.get_targets(split.data, split.indices)
        if config.finetune and (setting := config.finetune.class_weights) is not None:
            class_weights = supervised.compute_class_weights(setting, labelled["train"][1])
    return Experiment(
        resolved, splits, encoder, visible, task, is_pretraining_only, labelled, class_weights
    )


def _fit_task(config: Config, splits: Splits, encoder: Encoder, visible: Units) -> NetworkTask:
    if not resolve.uses_labels(config):
        return Reconstruction(
            encoder.input_count, visible is BERNOULLI and not encoder.feature_encoders
        )
    data, exact_labels = splits.train.data, config.data.exact_labels
    task_type = infer_task(TASKS.get(config.task), data, exact_labels)
    return fit_task(task_type, data, splits.train.indices, exact_labels)


def _fit_encoder_and_units(
    config: Config, splits: Splits, encoder: Encoder | None, is_legacy: bool
) -> tuple[Encoder, Units]:
    categories, options = (
        merge_categories(splits.sources),
        resolve.resolve_encoder_options(config, splits, is_legacy),
    )
    fitted, statistics = fit_encoder(splits.schema, splits.pretraining_rows, categories, options)
    encoder, requested = encoder or fitted, UNITS.get(config.visible_units)
    if encoder.feature_encoders and not requested:
        return encoder, CompositeUnits(encoder.unit_layout)
    kind = encoder.scaler.kind
    is_bounded = kind == "range" or (kind == "none" and statistics.is_within_unit_range)
    if requested is BERNOULLI and not is_bounded and resolve.has_pretraining(config):
        raise DataError(
            f"{splits.train.data.source}: binary visible units need inputs from 0 to 1, but the "
            f"values range from {statistics.low:g} to {statistics.high:g} with scaling '{kind}'; "
            "set data.scaling=auto and visible_units=auto"
        )
    return encoder, requested or (BERNOULLI if is_bounded else GAUSSIAN)


def _validate_settings(config: Config, splits: Splits, visible: Units) -> None:
    pretrain = None if config.pretrained else config.pretrain
    layer_settings = map(pretrain.get_layer_settings, {1, *pretrain.per_layer}) if pretrain else ()
    for settings in filter(None, [*layer_settings, config.finetune]):
        if resolve.get_explicit(settings.patience) and not splits.validation:
            raise ConfigError("patience: needs validation data; raise data.validation_share")
        augment = resolve.get_explicit(settings.augment)
        if augment and splits.schema.encoder_name:
            raise ConfigError("augment: cannot work through data.encoder, whose features are fixed")
        if (
            augment
            and (augment.get_warp_arguments() or augment.cutout)
            and not splits.schema.is_image
        ):
            raise ConfigError("augment: transforms images; for flat rows set data.image_shape")
        if augment and augment.noise and visible is not BERNOULLI:
            raise ConfigError("augment.noise: flips pixels, so it needs binary visible units")
