import numpy as np
import pytest
from helpers import compute_finite_differences, make_random_rbm, sigmoid
from numpy.testing import assert_allclose

from dbnrun.config.stages import NetworkSettings, RBMSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.dbn import DeepBeliefNet
from dbnrun.models.units import BERNOULLI
from dbnrun.tasks import Classification, Reconstruction
from dbnrun.training.early_stopping import EpochRecord, History
from dbnrun.training.stages.autoencoder import AutoencoderTraining
from dbnrun.training.stages.labelled_rbm import LabelledRBM
from dbnrun.training.stages.network_stage import LabelledBatch, LabelledDataset
from dbnrun.training.stages.up_down import UpDown, UpDownBatch


@pytest.mark.parametrize("bounded", [True, False])
@pytest.mark.parametrize("activation", ["logistic", "rectified"])
def test_an_autoencoders_gradient_matches_finite_differences(rng, bounded, activation):
    x, rbm = rng.random((6, 4)), make_random_rbm(rng, 4, 3)
    targets = np.where(rng.random(x.shape) < 0.2, np.nan, x)
    settings = NetworkSettings(activation=activation)
    stage = AutoencoderTraining(
        settings, [3, 2], Reconstruction(4, bounded), [rbm], DataLoader.from_array(x)
    )
    start = stage.init_parameters(0, "")[0]
    scale = 0.25 if activation == "rectified" else 1
    assert_allclose(start["weights_1"].value, scale * rbm.weights)
    assert_allclose(start["weights_4"].value, rbm.weights.T)
    p = {name: rng.normal(size=value.value.shape) for name, value in start.items()}
    f = sigmoid if activation == "logistic" else lambda z: z.clip(0)

    def compute_loss():
        code = f(x @ p["weights_1"] + p["bias_1"]) @ p["weights_2"] + p["bias_2"]
        z = f(code @ p["weights_3"] + p["bias_3"]) @ p["weights_4"] + p["bias_4"]
        return (
            np.nansum(np.logaddexp(0, z) - targets * z if bounded else (z - targets) ** 2 / 2) / 6
        )

    for name, actual in stage.step(p, {}, LabelledBatch(x, targets), rng)[0].items():
        assert_allclose(actual, compute_finite_differences(compute_loss, p[name]), atol=1e-5)


def test_an_up_down_step_is_the_textbook_formula(rng):
    x, y = 1.0 * (rng.random((8, 5)) < 0.5), np.arange(8) % 2
    settings = NetworkSettings(
        max_epochs=4, up_down={"top_alone": 0.5, "discriminative": 0, "temperatures": 1}
    )
    train = LabelledDataset(DataLoader.from_array(x), y)
    stage = UpDown(
        settings, [4, 3], Classification("ab"), [make_random_rbm(rng, 5, 4)], train, None, BERNOULLI
    )
    start, state = stage.init_parameters(0, "")
    p = {name: rng.normal(size=value.value.shape) for name, value in start.items()}
    early, state, _ = stage.step(p, state, UpDownBatch(x, y, is_lower_frozen=True), rng)
    frozen = [batch.is_lower_frozen for n in (2, 3) for batch in stage.iter_batches(n, rng)]
    assert frozen == [True, False]
    assert set(early) == {"weights", "visible_bias", "hidden_bias"}
    state = stage.step(p, state, UpDownBatch(x, y), rng)[1]
    gradients = stage.step(p, state, UpDownBatch(x, y), np.random.default_rng(1))[0]

    draws, top = np.random.default_rng(1), stage.build_model(p, state).stack[-1]
    up, c, down, b = (p[f"{n}_1"] for n in ("weights_up", "bias_up", "weights_down", "bias_down"))
    wake_states = BERNOULLI.sample(x @ up + c, draws)
    vk = top.visible.sample(
        top.compute_visible_preactivation(BERNOULLI.sample(state["chains"], draws)), draws
    )
    h = BERNOULLI.sample(top.compute_hidden_preactivation(vk), draws)
    sleep_states = top.visible.sample(top.compute_visible_preactivation(h), draws)[:, :4]
    generated = sigmoid(sleep_states @ down.T + b)
    wake_residual, sleep_residual = (
        sigmoid(wake_states @ down.T + b) - x,
        sigmoid(generated @ up + c) - sleep_states,
    )
    expected = {
        "visible_bias": (vk - np.hstack([wake_states, np.eye(2)[y]])).mean(axis=0),
        "weights_down_1": wake_residual.T @ wake_states / 8,
        "bias_down_1": wake_residual.mean(axis=0),
        "weights_up_1": generated.T @ sleep_residual / 8,
        "bias_up_1": sleep_residual.mean(axis=0),
    }
    for name, value in expected.items():
        assert_allclose(gradients[name], value, atol=1e-6)


def test_the_conditional_term_matches_finite_differences(rng):
    x, y = np.tile(rng.random((3, 4)), (5000, 1)), np.tile(np.arange(3), 5000)
    settings, task = RBMSettings(centred=True), Classification("abc")
    stage = LabelledRBM(settings, BERNOULLI, 5, 3, x, y, 2.0)
    start, state = stage.generative.init_parameters(0, "")
    p = {name: rng.normal(size=value.value.shape) for name, value in start.items()}

    def compute_loss():
        return 2 * task.compute_mean_loss(
            DeepBeliefNet.from_rbms(
                [], [stage.generative.build_model(p, state)], 3
            ).compute_outputs(x[:3]),
            y[:3],
        )

    for name, actual in stage.compute_conditional_gradients(p, state, x, np.eye(3)[y], rng).items():
        assert_allclose(actual, compute_finite_differences(compute_loss, p[name]), atol=0.02)


def test_patience_waits_for_the_next_likelihood():
    history, stops = History(RBMSettings(monitor="likelihood", patience=2, max_epochs=100)), []
    for epoch, likelihood in enumerate([-9.0, -8.0, None, None, None, -8.5], 1):
        history.append(EpochRecord(epoch, 1.0, 1.0, 1.0, log_likelihood=likelihood))
        stops.append(history.get_stop_reason())
    assert stops == [None] * 5 + ["patience"] and history.best_epoch == 2
