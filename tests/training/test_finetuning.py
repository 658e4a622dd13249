import numpy as np
import pytest
from helpers import compute_finite_differences, make_random_rbm, sigmoid, train_stage
from numpy.testing import assert_allclose

from dbnrun.config.stages import NetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.rbm import RBM
from dbnrun.tasks.classification import Classification
from dbnrun.training.stages.finetuning import Finetuning
from dbnrun.training.stages.network_stage import LabelledBatch, LabelledDataset
from dbnrun.training.trainer import Trainer

TASK = Classification("ab")


def build_stage(x, y, rbms=(), validation=None, **settings):
    settings = NetworkSettings(**{"max_epochs": 1, "momentum": 0.0, "batch_size": 16} | settings)
    validation = validation and LabelledDataset(DataLoader.from_array(validation[0]), validation[1])
    train = LabelledDataset(DataLoader.from_array(x), y)
    finetuning = Finetuning(settings, [4], TASK, rbms, train, validation)
    finetuning.init_parameters(0, "stage")
    return finetuning


def make_float32_rbm(rng):
    return RBM(*(array.astype(np.float32) for array in make_random_rbm(rng, 3, 4)[:3]))


@pytest.mark.parametrize("distance", [None, 0.5])
def test_a_step_is_the_textbook_formula(rng, distance):
    x, y = rng.normal(size=(6, 3)), rng.integers(2, size=6)
    w1, w2, b1, b2 = (rng.normal(size=shape) for shape in [(3, 4), (4, 2), 4, 2])
    parameters = {"weights_1": w1, "weights_2": w2, "bias_1": b1, "bias_2": b2}
    gradients, _, loss = build_stage(x, y, adversarial=distance).step(
        parameters, {}, LabelledBatch(x, y), rng
    )

    def backpropagate(x):
        a = sigmoid(x @ w1 + b1)
        p = np.exp(a @ w2 + b2) / np.exp(a @ w2 + b2).sum(axis=1, keepdims=True)
        d2 = (p - np.eye(2)[y]) / 6
        d1 = d2 @ w2.T * a * (1 - a)
        return [x.T @ d1, a.T @ d2, d1.sum(axis=0), d2.sum(axis=0)], d1 @ w1.T, p

    clean, input_gradient, p = backpropagate(x)
    perturbed = backpropagate(
        x + (distance or 0) * input_gradient / np.linalg.norm(input_gradient, axis=1)[:, None]
    )[0]
    for name, first, second in zip(parameters, clean, perturbed, strict=True):
        assert_allclose(gradients[name], (first + second) / 2, atol=1e-9)
    assert loss == pytest.approx(-np.log(p[np.arange(6), y]).sum())


def test_the_virtual_term_descends_the_divergence_from_the_first_probabilities(rng):
    x, y = rng.normal(size=(6, 3)), rng.integers(2, size=6)
    names, shapes = ["weights_1", "weights_2", "bias_1", "bias_2"], [(3, 4), (4, 2), 4, 2]
    parameters = {name: rng.normal(size=shape) for name, shape in zip(names, shapes, strict=True)}
    finetuning = build_stage(x, y, virtual_adversarial=0.5, label_smoothing=0.9)
    network, targets = finetuning.build_model(parameters, {}), 0.45 + 0.1 * np.eye(2)[y]

    def compute_cross_entropy(x, targets):
        return -(targets * np.log(TASK.compute_probabilities(network.compute_outputs(x)))).sum() / 6

    input_gradient = compute_finite_differences(lambda: compute_cross_entropy(x, np.eye(2)[y]), x)
    perturbed = x + 0.5 * input_gradient / np.linalg.norm(input_gradient, axis=1)[:, None]
    first = TASK.compute_probabilities(network.compute_outputs(x))
    for name, actual in finetuning.step(parameters, {}, LabelledBatch(x, y), rng)[0].items():
        expected = compute_finite_differences(
            lambda: (
                (compute_cross_entropy(x, targets) + compute_cross_entropy(perturbed, first)) / 2
            ),
            parameters[name],
        )
        assert_allclose(actual, expected, atol=1e-6)


def test_an_inputs_fill_value_is_its_mode_or_else_its_mean(rng):
    x = rng.random((400, 3), np.float32)
    x[::5, 0], x[::2, 1], x[1::4, 1] = 7, -1, 3
    assert_allclose(DataLoader.from_array(x).estimate_mode(), [7, -1, x[:, 2].mean()], rtol=1e-5)


@pytest.mark.parametrize(("reduction", "divisor"), [("sum", 1), ("mean", 6)])
def test_a_full_batch_step_adds_l2_to_weights_only(rng, reduction, divisor):
    x, y = rng.normal(size=(6, 3)), rng.integers(2, size=6)
    options = {"batch_size": "full", "learning_rate": 0.1, "l2": 0.5, "reduction": reduction}
    finetuning = build_stage(x, y, [make_float32_rbm(rng)], **options, pretrained_rate_factor=0.25)
    start = {
        name: p.value.astype(float) for name, p in finetuning.init_parameters(0, "stage")[0].items()
    }

    def compute_loss():
        return (
            TASK.compute_loss_and_gradient(finetuning.build_model(start, {}).compute_outputs(x), y)[
                0
            ].sum()
            / divisor
        )

    for name, actual in train_stage(finetuning).values.items():
        rate, l2 = 0.025 if name.endswith("1") else 0.1, 0.5 * name.startswith("weights")
        gradient = compute_finite_differences(compute_loss, start[name]) + l2 * start[name]
        assert_allclose(actual, start[name] - rate * gradient, atol=1e-5)


def test_centring_the_inputs_leaves_a_pretrained_layer_as_it_was(rng):
    x, rbm = rng.random((6, 3)), make_float32_rbm(rng)
    network = Trainer(
        "", 0, build_stage(x, np.arange(6) % 2, [rbm], centre_inputs=True)
    ).build_model()
    assert_allclose(network.compute_features(x, 1), rbm.compute_hidden_mean(x), atol=1e-6)
    network = Trainer(
        "", 0, build_stage(x, np.arange(6) % 2, [rbm], activation="rectified")
    ).build_model()
    assert_allclose(
        network.compute_features(x, 1),
        np.maximum(0, rbm.compute_hidden_preactivation(x)) / 4,
        atol=1e-6,
    )


def test_frozen_layers_stay_as_they_were(rng):
    x, rbm = rng.random((6, 3)), make_float32_rbm(rng)
    network = train_stage(
        build_stage(x, np.arange(6) % 2, [rbm], pretrained_rate_factor=0.0)
    ).build_model()
    assert (network.layers[0].weights == rbm.weights).all() and network.layers[1].bias.all()


@pytest.mark.parametrize(("keep", "pick"), [("best", min), ("last", lambda errors: errors[-1])])
def test_the_best_or_last_weights_are_kept(rng, keep, pick):
    x = rng.normal(size=(40, 3))
    y = (x[:, 0] > 0).astype(int)
    trainer = train_stage(
        build_stage(x, y, validation=(x, 1 - y), keep=keep, max_epochs=20, learning_rate=1.0)
    )
    errors = [epoch.validation_loss for epoch in trainer.history.records]
    assert min(errors) < errors[-1] / 2
    error = TASK.compute_mean_loss(trainer.build_model().compute_outputs(x), 1 - y)
    assert error == pytest.approx(pick(errors), rel=1e-4)


def test_a_weight_of_two_is_a_row_taken_twice(rng):
    x, y = rng.normal(size=(3, 3)), np.array([0, 1, 1])
    finetuning = build_stage(x, y, reduction="sum")
    parameters = {name: p.value for name, p in finetuning.init_parameters(0, "stage")[0].items()}
    weighted = finetuning.step(parameters, {}, LabelledBatch(x, y, np.array([2.0, 1, 0])), rng)[0]
    for name, actual in finetuning.step(
        parameters, {}, LabelledBatch(x[[0, 0, 1]], y[[0, 0, 1]]), rng
    )[0].items():
        assert_allclose(weighted[name], actual, atol=1e-9)


def test_averaged_weights_follow_the_running_mean(rng):
    x, y = rng.normal(size=(6, 3)), rng.integers(2, size=6)
    options = {"batch_size": "full", "max_epochs": 9, "learning_rate": 0.5, "keep": "last"}
    trainer, average = Trainer("", 0, build_stage(x, y, average=3.0, **options)), 0
    for epoch in (trainer.run_epoch() for _ in range(9)):
        average += (trainer.values["weights_2"] - average) / max(1, min(3, epoch.epoch / 2))
    assert_allclose(trainer.build_model().layers[1].weights, average, rtol=1e-4)
    assert np.abs(average - trainer.values["weights_2"]).max() > 1e-3


def test_the_group_lasso_adds_the_gradient_of_the_rows_norms(rng):
    x, y = rng.normal(size=(6, 3)), rng.integers(2, size=6)
    names, shapes = ["weights_1", "weights_2", "bias_1", "bias_2"], [(3, 4), (4, 2), 4, 2]
    parameters = {name: rng.normal(size=shape) for name, shape in zip(names, shapes, strict=True)}
    unpenalized, penalized = (
        build_stage(x, y, group_lasso=factor).step(parameters, {}, LabelledBatch(x, y), rng)[0]
        for factor in (0, 0.3)
    )
    w = parameters["weights_1"]
    expected = compute_finite_differences(lambda: 0.3 * np.linalg.norm(w, axis=1).sum(), w)
    assert_allclose(penalized["weights_1"] - unpenalized["weights_1"], expected, atol=1e-6)
    assert_allclose(penalized["weights_2"], unpenalized["weights_2"])
