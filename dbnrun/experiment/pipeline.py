"""The method: greedy layer-wise pre-training of the RBMs, and then fine-tuning."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dbnrun.config.stage_names import FINETUNE, get_rbm_stage_name
from dbnrun.experiment.experiment import Experiment
from dbnrun.experiment.finetuning import FinetuningBuilder
from dbnrun.experiment.loaders import build_rbm_loader
from dbnrun.inference.autoencoder import create_model
from dbnrun.inference.model import Model
from dbnrun.models.rbm import RBM
from dbnrun.nn.network import Network
from dbnrun.tasks import Scores
from dbnrun.training.callbacks import Callback
from dbnrun.training.equilibrium.stage import EquilibriumTraining
from dbnrun.training.stages.base import Result, Stage
from dbnrun.training.stages.contrastive_divergence import ContrastiveDivergence, UnlabelledBatch
from dbnrun.training.trainer import Trainer

Artifact = TypeVar("Artifact", RBM, Model)


class PipelineResult(NamedTuple):
    rbms: list[RBM]  # from the input up
    model: Model | None = None
    cross_validation_scores: Scores | None = None


class StageRunner:
    """Trains every stage in memory. `CheckpointingStageRunner` does so in a run directory."""

    def __init__(self, seed: int, callbacks: Sequence[Callback] = ()) -> None:
        self.seed, self.callbacks = seed, callbacks

    def notify(self, message: str) -> None:
        for callback in self.callbacks:
            callback.on_message(message)

    def run_stage(
        self,
        name: str,
        build_stage: Callable[[], Stage[Any, Result]],
        finalize: Callable[[Result], Artifact],
    ) -> Artifact:
        """Train `build_stage()`, and return `finalize` of its model."""
        return finalize(Trainer(name, self.seed, build_stage()).fit(self.callbacks))


def run_pipeline(experiment: Experiment, runner: StageRunner) -> PipelineResult:
    """Train all stages of `experiment` on the active back end."""
    rbms: list[RBM] = []
    for number in range(1, experiment.config.rbm_count + 1):
        build_stage = partial(build_pretraining_stage, experiment, tuple(rbms))
        rbms.append(runner.run_stage(get_rbm_stage_name(number), build_stage, lambda rbm: rbm))
    if not experiment.task:
        return PipelineResult(rbms)
    builder = FinetuningBuilder(experiment, rbms, runner.notify)

    def finalize(network: Network) -> Model:
        if builder.cross_validation:
            network = network.scale_logits(builder.cross_validation.logit_scale)
        return create_model(experiment.encoder, network, experiment.task)

    model = runner.run_stage(FINETUNE, builder.build_stage, finalize)
    return PipelineResult(rbms, model, builder.cross_validation and builder.cross_validation.scores)


def build_pretraining_stage(
    experiment: Experiment, lower_rbms: Sequence[RBM]
) -> Stage[UnlabelledBatch, RBM]:
    """Return the stage that trains the next RBM above `lower_rbms`."""
    index, splits = len(lower_rbms), experiment.splits
    settings, shape = experiment.config.pretrain[index], experiment.config.shapes[index]
    visible = lower_rbms[-1].hidden if lower_rbms else experiment.visible
    train = build_rbm_loader(experiment, splits.pretraining_rows, lower_rbms, "train")
    validation = None
    if splits.validation:
        validation = build_rbm_loader(experiment, splits.validation.rows, lower_rbms, "validation")
    data = train, validation, splits.pretraining_weights
    if not settings.equilibrium:
        return ContrastiveDivergence(settings, visible, shape, *data)
    assert isinstance(shape, int)
    return EquilibriumTraining(settings, visible, shape, *data)
