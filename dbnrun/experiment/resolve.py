"""The resolver: the only code that interprets `auto`.

Settings for reading and splitting become None, which means "infer from the data". Settings for the
model and for training take their values from the presets that suit the data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, TypeVar, cast

import numpy as np

from dbnrun.config import convolutional_presets, density_presets, presets
from dbnrun.config.identity import Settings
from dbnrun.config.layers import (
    LayerSettings,
    compute_shapes,
    count_convolutions,
    describe_shape,
    dump_layers,
    extend_layers,
    get_output_count,
)
from dbnrun.config.presets import DataProfile, Preset, PresetValues
from dbnrun.config.schema import Config, ResolvedConfig, flatten_tree
from dbnrun.config.stage_names import FINETUNE, get_rbm_stage_name
from dbnrun.config.stages import ResolvedNetworkSettings, ResolvedRBMSettings, Section
from dbnrun.data.dataset import KeyColumns, ReadOptions
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.fitting import EncoderOptions
from dbnrun.data.schema import FILE_STEM, LABEL, Schema
from dbnrun.data.splits import SplitOptions, Splits
from dbnrun.errors import ConfigError, RunError
from dbnrun.models.rbm import RBM
from dbnrun.tasks import TASKS, NetworkTask

AUTO: Final = "auto"
_MIN_UNLABELLED_FRACTION = 0.1  # unlabelled rows per labelled row, for self-training
_MIN_WIDE_INPUTS = 50  # from this many numeric features, they are treated like pixels
_MIN_MANY_LABELS, _MIN_LARGE_TABLE_ROWS, _MIN_LARGE_DENSITY_ROWS = 30_000, 20_000, 5000
_UP_DOWN_TEMPERATURES, _MAX_TEMPERED_WEIGHTS = 8, 50_000
_MIN_MOSTLY_MISSING, _PROFILED_ROWS = 0.7, 1000
_MIN_EFFECTIVE_ROWS = 100  # a library of mutants has a total weight of 1
_MIN_CONVOLVED_SIDE = 16  # pixels
_STOPPING_KEYS = ("batch_size", "max_epochs", "keep", "patience")

SectionType = TypeVar("SectionType", bound=Section)


def get_explicit(value: Any) -> Any:
    """Return the setting `value`, or None if it is left to be inferred."""
    return None if value == AUTO else value


def uses_labels(config: Config) -> bool:
    """Return True if `config` fine-tunes on labels, provided that the data has any."""
    return config.finetune is not None and (config.task == AUTO or TASKS[config.task].uses_labels)


def _has_frames(config: Config) -> bool:
    return config.task != AUTO and TASKS[config.task].has_frames


def _count_pretrainable_layers(
    config: Config, layers: Sequence[LayerSettings] | None = None
) -> int:
    has_task, layers = (
        config.finetune and config.task != AUTO,
        layers or get_explicit(config.layers),
    )
    if layers and _has_frames(config):
        return count_convolutions(layers)
    layer_count = len(layers or presets.BASE["layers"])
    return layer_count - (TASKS[config.task].reserved_layer_count if has_task else 0)


def has_pretraining(config: Config) -> bool:
    return config.pretrain is not None and _count_pretrainable_layers(config) > 0


def is_pretraining_only(config: Config, splits: Splits) -> bool:
    """Return True if the RBMs are the result: there is no fine-tuning, or no label column."""
    train = splits.train
    has_no_labels = train.data.labels is None or not (train or LABEL in splits.schema.roles)
    return not config.finetune or (
        has_no_labels and config.task == AUTO and has_pretraining(config)
    )


def resolve_read_options(
    config: Config, reference_schema: Schema | None, needs_labels: bool
) -> ReadOptions:
    """Return the options for reading the training data."""
    data, contains_text = config.data, _has_frames(config)
    return ReadOptions(
        reference_schema,
        data.get_label_columns(),
        needs_labels=needs_labels,
        exact_labels=data.exact_labels or contains_text,
        label_pattern=data.label_pattern or FILE_STEM * contains_text,
        contains_text=contains_text,
        column_kinds={**data.columns, **dict.fromkeys(data.ignore_columns, "ignore")},
        missing_markers=None if data.missing is None else tuple(map(str, data.missing)),
        image_shape=(data.image_shape[0], data.image_shape[1]) if data.image_shape else None,
        encoder_name=data.encoder or "",
        grey=data.grey,
        eight_bit=data.eight_bit,
        text_encoding=data.encoding or "",
        sheet=data.sheet,
        key_columns=KeyColumns(
            *map(get_explicit, (data.group_column, data.time_column, data.split_column))
        ),
    )


def resolve_split_options(config: Config) -> SplitOptions:
    data = config.data
    seed = config.seed if data.split_seed is None else data.split_seed
    return SplitOptions(
        seed, data.validation_share, data.test_share, data.labels, get_explicit(data.repeats)
    )


def resolve_encoder_options(config: Config, splits: Splits, is_legacy: bool) -> EncoderOptions:
    """For a network, one bin per value would hide their order. A density model needs the detail."""
    row_count = len(splits.pretraining_rows)
    if is_pretraining_only(config, splits):
        bin_count, values_per_bin = max(8, min(16, row_count // 200)), 1
    else:
        rows_per_bin = 400 if is_legacy else 250  # an older run without RBMs stored no encoder
        bin_count = max(3, min(24, (len(splits.train) or row_count) // rows_per_bin))
        values_per_bin = 5
    bin_count = 0 if splits.schema.encoder_name else bin_count
    bin_count = bin_count if config.data.ramps == AUTO else config.data.ramps
    return EncoderOptions(get_explicit(config.data.scaling), bin_count, values_per_bin)


def select_pretrained_rbms(config: Config, rbms: list[RBM]) -> list[RBM]:
    """Return those of another run's `rbms` that initialise the layers of `config`."""
    limit, available = _count_pretrainable_layers(config), len(rbms)
    max_layers = config.pretrain.max_layers if config.pretrain else AUTO
    if config.layers == AUTO:
        has_reserved_layer = limit < len(presets.BASE["layers"])
        return rbms[: limit if has_reserved_layer else get_explicit(max_layers)]
    if not (count := min(limit, available if max_layers == AUTO else max_layers or limit)):
        raise RunError(f"{config.pretrained}: task={config.task} with one layer cannot use RBMs")
    actual = [describe_shape(rbm.hidden_shape) for rbm in rbms]
    if actual[:count] != config.layers[:count]:
        raise RunError(
            f"{config.pretrained}: its RBMs have the layers {dump_layers(actual)}, which do not "
            f"fit the {dump_layers(config.layers[:count])} that this config pre-trains; set "
            "layers or pretrain.max_layers to match"
        )
    return rbms[:count]


def _has_unlabelled_rows(splits: Splits) -> bool:
    return len(splits.pretraining_rows) >= (1 + _MIN_UNLABELLED_FRACTION) * len(splits.train)


def _is_convolutional(
    config: Config, splits: Splits, known_layers: Sequence[LayerSettings], finetunes: bool
) -> bool:
    """Return True if the network is convolutional. `known_layers` are its lowest, if any are set.

    RBMs that are the result stay dense, since those model whole images better.
    """
    if known_layers:
        return count_convolutions(known_layers) > 0
    is_large = splits.schema.is_image and min(splits.schema.shape[:2]) >= _MIN_CONVOLVED_SIDE
    is_result = finetunes and is_pretraining_only(config, splits)
    models_inputs = config.task != AUTO and TASKS[config.task].models_inputs
    is_suitable = is_large and uses_labels(config) and not is_result and not models_inputs
    return is_suitable or (_has_frames(config) and splits.schema.is_image)


def select_presets(
    config: Config, splits: Splits, encoder: Encoder, data: DataProfile, is_convolutional: bool
) -> list[Preset]:
    """Return the presets that suit the data and the task, in increasing order of precedence."""
    is_image, task_preset = (
        splits.schema.is_image,
        TASKS[config.task].preset if config.task != AUTO else {},
    )
    is_table = not is_image and (
        data.input_count < _MIN_WIDE_INPUTS or bool(encoder.feature_encoders)
    )
    if is_convolutional:
        options = [
            (convolutional_presets.CONVOLUTIONAL, True),
            (convolutional_presets.COLOUR, splits.schema.channel_count > 1),
            (convolutional_presets.TRANSCRIPTION, _has_frames(config)),
            (presets.DENSITY, not config.finetune),
        ]
        return [presets.BASE, *(preset for preset, applies in options if applies)]
    if is_pretraining_only(config, splits):
        is_small = not is_image and data.pretraining_row_count < _MIN_LARGE_DENSITY_ROWS
        return [presets.BASE, presets.TABLE_DENSITY if is_table or is_small else presets.DENSITY]
    is_fully_labelled = uses_labels(config) and not is_table and not _has_unlabelled_rows(splits)
    has_many_labels = data.class_sizes and data.finetuning_row_count >= _MIN_MANY_LABELS
    is_large_and_binary = (
        len(data.class_sizes) == 2 and data.finetuning_row_count >= _MIN_LARGE_TABLE_ROWS
    )
    conditions = [
        (presets.IMAGE, is_image),
        (presets.TABLE, is_table),
        (presets.LABELLED_TABLE, is_table and uses_labels(config)),
        (presets.LARGE_BINARY_TABLE, is_table and is_large_and_binary and not task_preset),
        (presets.FULLY_LABELLED, is_fully_labelled),
        (presets.MANY_LABELS, is_fully_labelled and has_many_labels and not task_preset),
        (presets.ENCODED, bool(splits.schema.encoder_name) and uses_labels(config)),
    ]
    return [presets.BASE, *(preset for preset, applies in conditions if applies), task_preset]


def _select_density_presets(
    config: Config, data: DataProfile, is_result: bool, is_convolutional: bool
) -> list[Preset]:
    """Return the further presets of a run without fine-tuning.

    If the RBM `is_result`, it trains in equilibrium unless a setting asks for CD-k or PCD.
    """
    if not (pretrain := config.pretrain):
        return []
    selected = [density_presets.SINGLE_RBM] if is_result and not is_convolutional else []
    if pretrain.equilibrium is True:
        return [*selected, density_presets.EQUILIBRIUM]
    is_mostly_missing = data.missing_fraction >= _MIN_MOSTLY_MISSING and pretrain.centred
    if pretrain.missing == "omit" or (
        pretrain.missing == AUTO and is_mostly_missing and pretrain.persistent is not True
    ):
        return [density_presets.MOSTLY_MISSING]
    requires_cd = any(
        {settings.gibbs_steps, settings.persistent, settings.sample_visible} != {AUTO}
        or not settings.centred
        or settings.find_equilibrium_conflict()
        for settings in map(pretrain.get_layer_settings, {1, *pretrain.per_layer})
    )
    is_suitable = selected and pretrain.equilibrium == AUTO and not requires_cd
    return [*selected, density_presets.EQUILIBRIUM] if is_suitable else selected


def _fill_auto_fields(
    settings: SectionType, section: str, values: PresetValues, recorded: Settings
) -> SectionType:
    """Return `settings` with each `auto` replaced by its `recorded` value, or else the preset's."""
    keys = {name: f"{section}.{name}" for name, value in settings if value == AUTO}
    return settings.model_copy(
        update={
            name: values[key] if recorded.get(key, AUTO) == AUTO else recorded[key]
            for name, key in keys.items()
        }
    )


def resolve_config(
    config: Config,
    splits: Splits,
    encoder: Encoder,
    task: NetworkTask | None,
    finetunes: bool = True,
    pretrained_layers: Sequence[LayerSettings] = (),
    recorded: Mapping[str, Settings] = {},
) -> ResolvedConfig:
    """Return `config` with a concrete value for every model and training setting.

    Parameters
    ----------
    task : None if this command does not fine-tune.
    finetunes : False for a command that only pre-trains.
    pretrained_layers : those of any RBMs from another run.
    recorded : by stage, the values with which an older version began this run.
    """
    row_count, schema = len(splits.pretraining_rows), splits.schema
    class_sizes = np.unique(splits.train.get_labels(), return_counts=True)[1].tolist()
    data = DataProfile(
        row_count,
        (uses_labels(config) and len(splits.train)) or row_count,
        len(splits.validation or ()),
        encoder.input_count,
        class_sizes if task and task.class_names else (),
        (*schema.shape[:2], schema.channel_count) if schema.is_image else (),
        int(np.char.str_len(splits.train.get_labels()).max(initial=0)),
        float(np.isnan(splits.pretraining_rows.subsample_evenly(_PROFILED_ROWS)).mean()),
        encoder.input_count if schema.alphabet else schema.feature_count,
        row_count
        if splits.pretraining_weights is None
        else max(splits.pretraining_weights.sum(), min(row_count, _MIN_EFFECTIVE_ROWS)),
    )
    known_layers = get_explicit(config.layers) or pretrained_layers
    is_convolutional = not recorded and _is_convolutional(config, splits, known_layers, finetunes)
    selected = select_presets(config, splits, encoder, data, is_convolutional)
    if is_pretraining_only(config, splits) and not recorded:
        selected += _select_density_presets(config, data, finetunes, is_convolutional)
    values = PresetValues(selected, data)
    layers = get_explicit(config.layers) or extend_layers(pretrained_layers, values["layers"])
    _validate_layers(config, layers, schema)
    pretrain = [] if pretrained_layers else _resolve_pretraining(config, layers, values, recorded)
    if any(settings.equilibrium for settings in pretrain):
        if not is_pretraining_only(config, splits):
            raise ConfigError("pretrain.equilibrium: is for runs without labels, or finetune=null")
        if count_convolutions(layers):
            raise ConfigError("pretrain.equilibrium: needs dense layers, and no convolution")
    shapes = compute_shapes(layers, data.image_shape or (0, 0, 0), _has_frames(config))
    finetune = self_training = None
    if task and (requested := config.finetune):
        if requested.up_down.temperatures == AUTO:  # tempering a large RBM takes too long
            sizes = [data.input_count, *map(get_output_count, shapes)]
            is_small = sizes[-2] * sizes[-1] <= _MAX_TEMPERED_WEIGHTS
            count = _UP_DOWN_TEMPERATURES if is_small and task.models_inputs else 1
            up_down = requested.up_down.model_copy(update={"temperatures": count})
            requested = requested.model_copy(update={"up_down": up_down})
        supervised = requested.model_copy(update={"unlabelled": None})
        finetune = _fill_auto_fields(supervised, "finetune", values, recorded.get(FINETUNE, {}))
        if requested.unlabelled and task.supports_self_training and _has_unlabelled_rows(splits):
            preset = (
                convolutional_presets.CONVOLUTIONAL_FEW_LABELS
                if is_convolutional
                else presets.FEW_LABELS
            )
            values = PresetValues(
                [*selected, preset], replace(data, finetuning_row_count=row_count)
            )
            stopping = _fill_auto_fields(requested, "finetune", values, {})
            unlabelled = _fill_auto_fields(requested.unlabelled, "finetune.unlabelled", values, {})
            changes = {key: getattr(stopping, key) for key in _STOPPING_KEYS}
            self_training = finetune.model_copy(update=changes | {"unlabelled": unlabelled})
    networks = cast(list[ResolvedNetworkSettings | None], [finetune, self_training])
    rbm_count = len(pretrained_layers or pretrain)
    return ResolvedConfig(config.seed, layers, shapes, rbm_count, pretrain, *networks)


def _validate_layers(config: Config, layers: Sequence[LayerSettings], schema: Schema) -> None:
    has_convolutions = count_convolutions(layers) > 0
    if has_convolutions and schema.encoder_name:
        raise ConfigError("layers: convolutions cannot work through data.encoder")
    if (has_convolutions or _has_frames(config)) and not schema.is_image:
        raise ConfigError("layers: convolutions need images; for flat rows set data.image_shape")
    task = TASKS.get(config.task) if config.finetune else None
    if has_convolutions and task and task.models_inputs:
        raise ConfigError(f"layers: task={config.task} needs dense layers, and no convolution")
    if _has_frames(config) and not isinstance(layers[-1], int):
        raise ConfigError(f"layers: task={config.task} needs a number of units as the last layer")


def _resolve_pretraining(
    config: Config,
    layers: Sequence[LayerSettings],
    values: PresetValues,
    recorded: Mapping[str, Settings],
) -> list[ResolvedRBMSettings]:
    if not (pretrain := config.pretrain):
        return []
    if (max_layers := pretrain.max_layers) == AUTO:
        max_layers = values["pretrain.max_layers"] and max(
            [values["pretrain.max_layers"], *pretrain.per_layer]
        )
    count = min(_count_pretrainable_layers(config, layers), max_layers or len(layers))
    if (number := max(pretrain.per_layer, default=0)) > count:
        raise ConfigError(f"pretrain.per_layer.{number}: this config has only {count} RBM(s)")
    first = recorded.get(get_rbm_stage_name(1), {})
    return cast(
        list[ResolvedRBMSettings],
        [
            _fill_auto_fields(
                pretrain.get_layer_settings(n),
                "pretrain",
                values,
                recorded.get(get_rbm_stage_name(n), first),
            )
            for n in range(1, count + 1)
        ],
    )


def describe_finetuning(config: Config, resolved: ResolvedConfig, row_count: int) -> Settings:
    """Return the fine-tuning settings as `run.json` records them.

    Under self-training, those that depend on the outcome of its check are recorded as requested.
    """
    settings = resolved.self_training or resolved.finetune
    assert config.finetune and settings
    tree = settings.model_dump() | {"batch_size": settings.get_batch_size(row_count)}
    keys = {"up_down", *(_STOPPING_KEYS if resolved.self_training else ())}
    return flatten_tree(tree | config.finetune.model_dump(include=keys), "finetune.")
