import numpy as np
import pytest
from helpers import compute_finite_differences, compute_joint, make_random_rbm, sigmoid, train_stage
from numpy.testing import assert_allclose

from dbnrun.config.stages import RBMSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.rbm import RBM
from dbnrun.models.units import BERNOULLI
from dbnrun.training.stages.contrastive_divergence import ContrastiveDivergence, UnlabelledBatch
from dbnrun.training.trainer import Trainer

UNTRAINED = {"learning_rate": 1e-30, "max_epochs": 1}


def build_stage(x, hidden=5, **settings):
    settings = RBMSettings(**{"max_epochs": 3, "learning_rate": 0.1, "batch_size": 16} | settings)
    return ContrastiveDivergence(settings, BERNOULLI, hidden, DataLoader.from_array(x))


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("centred", [False, True])
def test_a_step_is_the_textbook_formula(rng, persistent, centred):
    w, b, c, *_ = make_random_rbm(rng, 6, 4)
    v0, chains, lam = (
        1.0 * (rng.random((8, 6)) < 0.4),
        rng.normal(size=(8, 4)),
        rng.random(4) * centred,
    )
    parameters = {"weights": w, "visible_bias": b, "hidden_bias": c}
    state = {"chains": chains, "hidden_offset": lam, "drift": np.zeros(6)}
    before = [array.copy() for array in (v0, *parameters.values(), *state.values())]
    cd = build_stage(
        v0, 4, gibbs_steps=2, persistent=persistent, centred=centred, sparsity_target=0.2, l1=0.01
    )
    gradients, after, _ = cd.step(parameters, state, UnlabelledBatch(v0), np.random.default_rng(1))

    draws, mu = np.random.default_rng(1), v0.mean(axis=0) * centred
    b, c = b - w @ lam, c - mu @ w
    h0, z = sigmoid(v0 @ w + c), chains if persistent else v0 @ w + c
    for _ in range(2):
        v = sigmoid(BERNOULLI.sample(z, draws) @ w.T + b)
        z = v @ w + c
    dw = ((v - mu).T @ (sigmoid(z) - lam) - (v0 - mu).T @ (h0 - lam)) / 8 + 0.01 * np.sign(w)
    dc = (sigmoid(z) - h0).mean(axis=0) + 0.1 * (h0.mean(axis=0) - 0.2)

    for actual, expected in zip(gradients.values(), [dw, (v - v0).mean(axis=0), dc], strict=True):
        assert_allclose(actual, expected, atol=1e-6)
    assert_allclose(after.get("chains", z), z, atol=1e-6)
    assert_allclose(
        cd.build_model(parameters, after).visible_bias, b, atol=1e-6
    )  # λ moved; b did not
    for old, new in zip(before, (v0, *parameters.values(), *state.values()), strict=True):
        assert (old == new).all()


def test_long_chain_cd_approaches_the_exact_gradient(rng):
    # Two modes, all on and all off, so that one step is far from enough to forget the data.
    rbm = RBM(np.full((4, 3), 2.0), rng.normal(-3, 0.2, 4), rng.normal(-4, 0.2, 3))
    data = np.array([[1.0, 1, 1, 0], [1, 1, 1, 1]])

    def compute_loss():
        v, _, weight = compute_joint(rbm)
        rows = [np.flatnonzero((v == row).all(axis=1))[0] for row in data]
        return -np.log(weight.sum(axis=1)[rows] / weight.sum()).mean()

    exact = [
        compute_finite_differences(compute_loss, p)
        for p in (rbm.weights, rbm.visible_bias, rbm.hidden_bias)
    ]
    x = np.tile(data, (10_000, 1))

    def compute_max_error(steps):
        cd = build_stage(x, 3, gibbs_steps=steps, sample_visible=True)
        estimate = cd.step(
            dict(zip(rbm._fields, rbm[:3], strict=False)), {}, UnlabelledBatch(x), rng
        )[0].values()
        return max(np.abs(a - b).max() for a, b in zip(estimate, exact, strict=True))

    tolerance = 4 * 0.5 / np.sqrt(len(x))  # four standard errors of a value in [0, 1]
    assert compute_max_error(200) < tolerance < compute_max_error(1)


def test_centred_learning_is_the_same_for_either_polarity(rng):
    x = (rng.random((40, 6)) < 0.2).astype(np.uint8)
    options = {"centred": True, "visible_bias": "data"}
    normal = train_stage(build_stage(x, **options)).build_model()
    trainer = Trainer("stage", 0, build_stage(1 - x, **options))
    trainer.values["weights"] *= -1
    inverted = trainer.fit()
    assert np.abs(normal.weights).max() > 0.01
    assert_allclose(inverted.weights, -normal.weights, atol=1e-4)
    assert_allclose(
        inverted.compute_hidden_mean(1.0 - x), normal.compute_hidden_mean(1.0 * x), atol=1e-4
    )


def test_biases_can_be_left_out_or_taken_from_the_data(rng):
    x = np.array([[1, 0], [1, 0], [1, 1], [0, 0]], np.uint8)
    rbm = train_stage(build_stage(x, biases=False)).build_model()
    assert not rbm.visible_bias.any() and not rbm.hidden_bias.any()
    start = train_stage(build_stage(x, visible_bias="data", **UNTRAINED)).build_model()
    assert_allclose(start.visible_bias, np.log([3, 1 / 3]), rtol=1e-5)


def test_a_sparsity_target_sets_the_mean_activity(rng):
    x = (rng.random((200, 6)) < 0.5).astype(np.uint8)
    rbm = train_stage(
        build_stage(x, sparsity_target=0.1, sparsity_cost=10.0, max_epochs=20)
    ).build_model()
    assert rbm.compute_hidden_mean(1.0 * x).mean() == pytest.approx(0.1, abs=0.02)
