"""`dbnrun run --dry-run`: what a run would do."""

import tempfile
from pathlib import Path

from dbnrun.backend.geometry import Geometry
from dbnrun.config import yaml_io
from dbnrun.config.layers import get_output_count
from dbnrun.config.schema import Config
from dbnrun.config.stage_names import FINETUNE, get_rbm_stage_name
from dbnrun.data.builtin.generated import DATASETS, is_generated
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.runner import create_experiment_builder
from dbnrun.experiment.summary import format_data_summary


def describe_run(config: Config) -> str:
    """Return how the data is understood, the resolved settings, and the model's size."""
    data, source = config.data, Path(config.pretrained) if config.pretrained else None
    is_built_in = not data.train and (data.generate or data.mnist)
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = (
            Path(temporary_directory)
            if is_built_in and not is_generated(data, config.seed)
            else DATASETS
        )
        experiment = create_experiment_builder(config, source, True, root)(config, None, {})
    resolved = experiment.config
    stages = {get_rbm_stage_name(n): s.model_dump() for n, s in enumerate(resolved.pretrain, 1)}
    if settings := resolved.self_training or resolved.finetune:
        stages[FINETUNE] = settings.model_dump()
    count = count_weights(experiment)
    size = f"model: {count:,} weights, {4 * count / 1e6:.2g} MB"
    return "\n".join(
        [*format_data_summary(experiment), size, "", yaml_io.dump_yaml(stages).rstrip()]
    )


def count_weights(experiment: Experiment) -> int:
    """Return the number of weights in the layers and any output layer, without the biases."""
    total, input_count, task = 0, experiment.encoder.input_count, experiment.task
    for shape in experiment.config.shapes:
        rows, columns = shape.weight_shape if isinstance(shape, Geometry) else (input_count, shape)
        total, input_count = total + rows * columns, get_output_count(shape)
    if not task:
        return total
    if not task.supervised:  # the decoder mirrors the encoder
        return 2 * total
    return total + (columns if task.has_frames else input_count) * task.output_count
