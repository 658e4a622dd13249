"""Connectionist temporal classification, CTC (Graves et al., 2006).

A network gives a distribution over tokens at each frame. A path picks one token for each frame,
and spells a string once its repeats are merged and its blanks removed: `aa-ab-` spells `aab`. The
probability of a string is the sum over all paths that spell it.

`log_p` has shape (n_samples, n_frames, n_tokens). `targets`, shape (n_samples, max_length), holds
each string's tokens, padded with BLANK.
"""

from typing import NamedTuple

from dbnrun.arrays import Array
from dbnrun.backend.ops import get_namespace

BLANK = 0
_LOG_ZERO = -1e30  # finite, so that no difference is NaN


class _Lattice(NamedTuple):
    """The states of a path are the string's tokens, with a blank before, between and after them."""

    tokens: Array  # one-hot, shape (n_samples, n_states, n_tokens)
    emissions: Array  # log p of each state's token, shape (n_samples, n_frames, n_states)
    skips: Array  # log 1 where a state can be entered from two states back, and otherwise log 0
    initial: Array  # the same for the states at which a path can start,
    final: Array  # and end


def _build_lattice(log_p: Array, targets: Array) -> _Lattice:
    xp, device = get_namespace(log_p), log_p.device

    def to_log(mask: Array) -> Array:
        return _LOG_ZERO * xp.astype(~mask, log_p.dtype)

    blanks = xp.zeros_like(targets)
    states = xp.stack([blanks, targets], axis=2).reshape(len(targets), -1)
    states = xp.concat([states, blanks[:, :1]], axis=1)
    indices, last = xp.arange(states.shape[1], device=device), 2 * count_tokens(targets)[:, None]
    tokens = xp.astype(states[:, :, None] == xp.arange(log_p.shape[2], device=device), log_p.dtype)
    return _Lattice(
        tokens,
        log_p @ tokens.mT + to_log(indices <= last)[:, None],
        to_log((states != BLANK) & (states != xp.roll(states, 2, axis=1))),
        to_log(indices < 2),
        to_log((indices == last) | (indices == last - 1)),
    )


def _shift(x: Array, offset: int) -> Array:
    """Move the columns of `x` right by `offset`, and fill the gap with log 0."""
    xp = get_namespace(x)
    gap = xp.full_like(x[:, : abs(offset)], _LOG_ZERO)
    return xp.concat([gap, x[:, :-offset]] if offset > 0 else [x[:, -offset:], gap], axis=1)


def _sum_in_log_space(terms: Array) -> Array:
    """Return log Σ exp over the first axis of `terms`."""
    xp = get_namespace(terms)
    largest = xp.max(terms, axis=0)
    return xp.add(largest, xp.log(xp.sum(xp.exp(terms - largest), axis=0)))


def _run_forward(lattice: _Lattice) -> tuple[Array, Array]:
    """Return log α, the probability of each state at each frame, and log p of the string."""
    xp, emissions = get_namespace(lattice.emissions), lattice.emissions
    alphas = [lattice.initial + emissions[:, 0]]
    for frame in range(1, emissions.shape[1]):
        sources = [alphas[-1], _shift(alphas[-1], 1), _shift(alphas[-1], 2) + lattice.skips]
        alphas.append(_sum_in_log_space(xp.stack(sources)) + emissions[:, frame])
    return xp.stack(alphas, axis=1), _sum_in_log_space((alphas[-1] + lattice.final).T)


def _run_backward(lattice: _Lattice) -> Array:
    """Return log β, the probability of completing the string from each state at each frame."""
    xp, betas = get_namespace(lattice.emissions), [lattice.final]
    for frame in reversed(range(1, lattice.emissions.shape[1])):
        later = betas[0] + lattice.emissions[:, frame]
        successors = [later, _shift(later, -1), _shift(later + lattice.skips, -2)]
        betas.insert(0, _sum_in_log_space(xp.stack(successors)))
    return xp.stack(betas, axis=1)


def count_tokens(targets: Array) -> Array:
    """Return the length of each string."""
    return get_namespace(targets).sum(targets != BLANK, axis=1)


def count_required_frames(targets: Array) -> Array:
    """Return the length of each string's shortest path, which has a blank between repeats."""
    repeats = (targets[:, 1:] == targets[:, :-1]) & (targets[:, 1:] > BLANK)
    return get_namespace(targets).sum(repeats, axis=1) + count_tokens(targets)


def compute_log_probability(log_p: Array, targets: Array) -> Array:
    """Return log p of each string, shape (n_samples,)."""
    return _run_forward(_build_lattice(log_p, targets))[1]


def compute_posteriors(log_p: Array, targets: Array) -> tuple[Array, Array]:
    """Return log p of each string, and p(token at frame | string), in the shape of `log_p`.

    This is the forward-backward algorithm: a state's posterior is αβ / p(string).
    """
    lattice = _build_lattice(log_p, targets)
    (log_alpha, log_total), log_beta = _run_forward(lattice), _run_backward(lattice)
    log_posteriors = (log_alpha + log_beta - log_total[:, None, None]).clip(None, 0)
    return log_total, get_namespace(log_p).exp(log_posteriors) @ lattice.tokens


def decode_best_path(log_p: Array) -> Array:
    """Return the string that the most probable path spells, shape (n_samples, n_frames)."""
    xp = get_namespace(log_p)
    path = xp.argmax(log_p, axis=2)
    previous = xp.concat([xp.zeros_like(path[:, :1]), path[:, :-1]], axis=1)
    tokens = xp.where(path != previous, path, BLANK)
    order = xp.argsort(xp.astype(tokens == BLANK, xp.uint8), axis=1, stable=True)
    return xp.take_along_axis(tokens, order, axis=1)
