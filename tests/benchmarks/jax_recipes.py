"""Nets and RBMs in JAX, with each epoch as one compiled scan."""

from itertools import pairwise

import jax
import numpy as np
import optax
from jax import numpy as jnp


def layers(sizes, rng):
    shapes = list(pairwise(sizes))
    weights = [(2 / sum(s)) ** 0.5 * rng.standard_normal(s, np.float32) for s in shapes]
    return [(w, 0 * w[0]) for w in weights]


def _apply_dropout(x, fraction, key):
    """From 8 random bits a unit, since JAX's own Bernoulli draws are slow on a CPU."""
    if key is None or not fraction:
        return x
    return jnp.where(
        _draw_bits(key, x.shape, jnp.uint8) >= round(256 * fraction), x / (1 - fraction), 0
    )


def _draw_bits(key, shape, kind):
    each = 4 // np.dtype(kind).itemsize
    words = jax.random.bits(key, (-(-np.prod(shape) // each),))
    return jax.lax.bitcast_convert_type(words, kind).ravel()[: np.prod(shape)].reshape(shape)


def outputs(parameters, x, key=None, dropouts=(0, 0), code=None):
    keys = [None] * len(parameters) if key is None else jax.random.split(key, len(parameters))
    for layer, (w, b) in enumerate(parameters):
        x = jax.nn.relu(x) if layer and layer != code else x
        x = _apply_dropout(x, dropouts[layer > 0], keys[layer]) @ w + b
    return x


def chain(parameters, h, key, steps=1, gaussian=False, sample_visible=True):
    w, b, c = parameters

    def sample(p, key):
        return (_draw_bits(key, p.shape, jnp.uint16) < 2**16 * p).astype(p.dtype)

    def step(last, keys):
        v = sample(last[1], keys[0]) @ w.T + b
        v = v if gaussian else jax.nn.sigmoid(v)
        v = sample(v, keys[1]) if sample_visible else v
        return (v, jax.nn.sigmoid(v @ w + c)), None

    start = jnp.zeros((len(h), len(b))), h
    return jax.lax.scan(step, start, jax.random.split(key, (steps, 2)), unroll=steps == 1)[0]


def _descend(recipe, parameters, state, rows, gradients):
    """Adam, under a cosine schedule. `gradients` gives them and the next state."""
    rng, count = np.random.default_rng(0), rows // recipe.batch
    total = count * recipe.epochs
    adam = optax.adam(optax.warmup_cosine_decay_schedule(0, recipe.rate, total // 50, total))

    def step(carried, batch):
        parameters, moments, state = carried
        actual, state = gradients(parameters, state, *batch)
        updates, moments = adam.update(actual, moments)
        return (optax.apply_updates(parameters, updates), moments, state), None

    epoch = jax.jit(lambda *both: jax.lax.scan(step, *both)[0])
    carried = parameters, adam.init(parameters), state
    for number in range(recipe.epochs):
        order = rng.permutation(rows)[: count * recipe.batch].reshape(count, -1)
        carried = epoch(carried, (order, jax.random.split(jax.random.key(number), count)))
    return carried[0], carried[2]


def network(recipe, x, y, test):
    """The outputs for the test rows. Without y it is an autoencoder."""
    mean, code = x.mean(axis=0), len(recipe.layers) if y is None else None
    sizes = [x.shape[1], *recipe.layers]
    sizes += sizes[-2::-1] if y is None else [10]

    def loss(parameters, data, rows, key):
        z = outputs(parameters, data[0][rows] - mean, key, recipe.dropouts, code)
        if y is None:
            return optax.sigmoid_binary_cross_entropy(z, data[0][rows]).sum(axis=1).mean()
        targets = optax.smooth_labels(jax.nn.one_hot(data[1][rows], 10), recipe.smoothing)
        return optax.softmax_cross_entropy(z, targets).mean()

    def gradients(parameters, data, rows, key):
        actual = jax.grad(loss)(parameters, data, rows, key)
        if recipe.l2:
            actual = [
                (dw + recipe.l2 * w, db)
                for (dw, db), (w, _) in zip(actual, parameters, strict=True)
            ]
        return actual, data

    start = layers(sizes, np.random.default_rng(0))
    actual, _ = _descend(recipe, start, jax.device_put((x, y)), len(x), gradients)
    return np.asarray(outputs(actual, test - mean, code=code))


def rbm(recipe, x):
    """Persistent CD on centred inputs."""
    mean = x.mean(axis=0).clip(1e-3, 1 - 1e-3)
    w = 0.01 * np.random.default_rng(0).standard_normal((len(mean), *recipe.layers), np.float32)

    def get_uncentred(parameters):
        w, b, c = parameters
        return w, b, c - mean @ w

    def gradients(parameters, state, rows, key):
        (data, h), (w, _, c) = state, get_uncentred(parameters)
        v0 = data[rows]
        h0 = jax.nn.sigmoid(v0 @ w + c)
        v, h = chain(get_uncentred(parameters), h, key, recipe.steps)
        dw = (jnp.concatenate([v, v0]) - mean).T @ (jnp.concatenate([h, -h0]) / len(h))
        return [dw + recipe.l2 * w, (v - v0).mean(0), (h - h0).mean(0)], (data, h)

    state = jnp.asarray(x), jnp.full((recipe.batch, *recipe.layers), 0.5, jnp.float32)
    actual, _ = _descend(recipe, [w, np.log(mean / (1 - mean)), 0 * w[0]], state, len(x), gradients)
    return [np.asarray(p) for p in get_uncentred(actual)]
