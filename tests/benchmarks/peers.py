"""The peers, each doing the same work as `ours.dbnrun`, through its own usual calls."""

import logging
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from work import load, make_random_parameters


def sklearn(work, x, y):
    from sklearn.neural_network import BernoulliRBM, MLPClassifier

    test_x, test_y = load(work, "test")
    shared = {"batch_size": work.batch, "random_state": 0}

    def pretrain():
        rbm = BernoulliRBM(*work.hidden, learning_rate=work.rate, n_iter=work.epochs, **shared)
        rbm.fit(x)
        return lambda: (rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_)

    def finetune():
        net = MLPClassifier(
            work.hidden,
            solver="sgd",
            alpha=0,
            learning_rate_init=work.rate,
            momentum=work.momentum,
            nesterovs_momentum=False,
            max_iter=work.epochs,
            **shared,
        )
        net.fit(x, y)
        return lambda: net.score(test_x, test_y)

    return pretrain if work.kind == "rbm" else finetune


def learnergy(work, x, y):
    import torch
    from learnergy.models.bernoulli import RBM
    from learnergy.models.gaussian import GaussianRBM

    logging.disable(logging.INFO)
    data = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))

    def run():
        settings = (x.shape[1], *work.hidden, work.steps, work.rate, work.momentum)
        if work.gaussian:
            rbm = GaussianRBM(*settings, normalize=False, input_normalize=False)
        else:
            rbm = RBM(*settings)
        rbm.fit(data, batch_size=work.batch, epochs=work.epochs)
        return lambda: [p.detach().numpy() for p in (rbm.W, rbm.a, rbm.b)]

    return run


def rbms(work, x, y):
    """Its own update step in a bare loop, without the file that its trainer writes each step."""
    import torch
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.partition_function.ais import compute_partition_function_ais
    from rbms.training.pcd import fit_batch_pcd

    data, ones = torch.from_numpy(x), torch.ones(work.batch)

    def anneal():
        rbm = BBRBM(*map(torch.from_numpy, make_random_parameters(work)))
        log_z = compute_partition_function_ais(work.batch, work.steps + 1, rbm)
        return lambda: log_z

    @torch.no_grad()
    def train():
        start = _torch_start(x.shape[1], *work.hidden)
        rbm = BBRBM(start.w, start.b, start.c)
        rbm.normalize_grad = lambda: None  # plain gradient steps, like everyone else's
        for parameter in rbm.parameters():
            parameter.grad = torch.zeros_like(parameter)
        optimiser = torch.optim.SGD(rbm.parameters(), work.rate, work.momentum, maximize=True)
        chains = rbm.init_chains(work.batch)
        for rows in _torch_batches(work):
            v = data[rows]
            if not work.persistent:
                chains = rbm.init_chains(work.batch, weights=ones, start_v=v)
            chains, _ = fit_batch_pcd((v, ones), chains, rbm, work.steps, 1.0, centered=False)
            optimiser.step()
        return lambda: [p.numpy() for p in (rbm.weight_matrix, rbm.vbias, rbm.hbias)]

    return anneal if work.kind == "ais" else train


def _torch_start(visible, hidden):
    import torch

    torch.manual_seed(0)
    w = 0.01 * torch.randn(visible, hidden)
    return SimpleNamespace(w=w, b=torch.zeros(visible), c=torch.zeros(hidden))


def _torch_batches(work):
    import torch

    for _ in range(work.epochs):
        yield from torch.randperm(work.rows).split(work.batch)


def torch_bfloat16(work, x, y):
    return torch(work, x, y, half=True)


def torch(work, x, y, half=False):
    """A plain loop with a fused optimiser. With `half`, its products are in bfloat16."""
    import torch
    from torch import nn

    kind = torch.bfloat16 if half else torch.float32
    data, labels = torch.from_numpy(x).to(kind), torch.from_numpy(y)
    test_x, test_y = map(torch.from_numpy, load(work, "test"))

    def sample(p):
        return (torch.rand_like(p) < p).to(kind)  # faster than torch.bernoulli

    @torch.no_grad()
    def pretrain():
        parameters = list(vars(_torch_start(x.shape[1], *work.hidden)).values())
        optimiser = torch.optim.SGD(parameters, work.rate, work.momentum, fused=True)
        h = torch.full((work.batch, *work.hidden), 0.5, dtype=kind)
        for rows in _torch_batches(work):
            v0, (w, b, c) = data[rows], (p.to(kind) for p in parameters)
            h0 = torch.addmm(c, v0, w).sigmoid_()
            h = h if work.persistent else h0
            for _ in range(work.steps):
                v = torch.addmm(b, sample(h), w.T)
                v = v if work.gaussian else v.sigmoid_()
                v = sample(v) if work.sample_visible else v
                h = torch.addmm(c, v, w).sigmoid_()
            dw = torch.cat([v, v0]).T @ (torch.cat([h, -h0]) / work.batch)
            for p, g in zip(parameters, [dw, (v - v0).mean(0), (h - h0).mean(0)], strict=True):
                p.grad = g.float()
            optimiser.step()
        return lambda: [p.numpy() for p in parameters]

    def finetune():
        torch.manual_seed(0)
        linear = [nn.Linear(*shape) for shape in pairwise([x.shape[1], *work.hidden, 10])]
        for layer in linear:
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        net = nn.Sequential(*[part for layer in linear for part in (layer, nn.ReLU())][:-1])
        optimiser = torch.optim.SGD(net.parameters(), work.rate, work.momentum, fused=True)
        for rows in _torch_batches(work):
            optimiser.zero_grad()
            with torch.autocast("cpu", enabled=half):
                loss = nn.functional.cross_entropy(net(data[rows]), labels[rows])
            loss.backward()
            optimiser.step()
        return lambda: (net(test_x).argmax(1) == test_y).float().mean().item()

    return pretrain if work.kind == "rbm" else finetune


def jax(work, x, y):
    """Each epoch is one compiled scan over its batches."""
    import jax
    import optax
    from jax import numpy as jnp
    from jax_recipes import chain, layers, outputs

    data, labels, (test_x, test_y) = jnp.asarray(x), jnp.asarray(y), load(work, "test")
    optimiser = optax.sgd(work.rate, work.momentum or None)

    def contrast(parameters, rows, h, key):
        v0, (w, _, c) = data[rows], parameters
        h0 = jax.nn.sigmoid(v0 @ w + c)
        start = h if work.persistent else h0
        v, h = chain(parameters, start, key, work.steps, work.gaussian, work.sample_visible)
        dw = jnp.concatenate([v, v0]).T @ (jnp.concatenate([h, -h0]) / work.batch)
        return [dw, (v - v0).mean(0), (h - h0).mean(0)], h

    def backpropagate(parameters, rows, h, key):
        loss = optax.softmax_cross_entropy_with_integer_labels
        return jax.grad(lambda p: loss(outputs(p, data[rows]), labels[rows]).mean())(parameters), h

    def step(carried, batch):
        parameters, state, h = carried
        rule = contrast if work.kind == "rbm" else backpropagate
        gradients, h = rule(parameters, batch[0], h, batch[1])
        updates, state = optimiser.update(gradients, state)
        return (optax.apply_updates(parameters, updates), state, h), None

    epoch, rng = jax.jit(lambda *both: jax.lax.scan(step, *both)[0]), np.random.default_rng(0)

    def run():
        w = 0.01 * rng.standard_normal((x.shape[1], work.hidden[0]), np.float32)
        rbm = [w, 0 * w[:, 0], 0 * w[0]]
        start = rbm if work.kind == "rbm" else layers([x.shape[1], *work.hidden, 10], rng)
        carried = start, optimiser.init(start), np.full((work.batch, len(w.T)), 0.5, np.float32)
        for number in range(work.epochs):
            order = rng.permutation(work.rows).reshape(-1, work.batch)
            carried = epoch(carried, (order, jax.random.split(jax.random.key(number), len(order))))
        actual = jax.block_until_ready(carried[0])
        if work.kind == "rbm":
            return lambda: [np.asarray(p) for p in actual]
        return lambda: float(np.mean(outputs(actual, test_x).argmax(1) == test_y))

    return run
