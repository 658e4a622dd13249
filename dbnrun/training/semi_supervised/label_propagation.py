"""Label propagation on a k-nearest-neighbour graph, by Poisson learning (Calder et al., 2020)."""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.random import make_rng
from dbnrun.data.loader import DataLoader
from dbnrun.models.neighbours import (
    Neighbours,
    find_nearest_neighbours,
    project_on_principal_components,
)

IGNORE_INDEX = -1  # the label of a row that has none
_NEIGHBOUR_COUNT = 10
_PCA_SAMPLE_ELEMENTS, _MIN_SAMPLE_SIZE = 5_000_000, 500
_ITERATIONS, _MOMENTUM = 50, 0.8  # equivalent to about 250 iterations without momentum
_BALANCING_ITERATIONS = 60


class NeighbourGraph:
    """A symmetric graph with Gaussian edge weights, scaled by each row's farthest neighbour."""

    def __init__(self, neighbours: Neighbours, median_distance: float = 0.0) -> None:
        from scipy.sparse import csr_array  # slow to import

        (row_count, k), distances = neighbours.indices.shape, neighbours.squared_distances
        weights = np.exp(-4 * distances / (distances[:, -1:] + 1e-12))
        edges = np.arange(row_count).repeat(k), neighbours.indices.ravel()
        directed = csr_array((weights.ravel(), edges), (row_count, row_count))
        self._adjacency = directed + directed.T
        self._degrees = self._adjacency.sum(axis=1)[:, None]
        self.median_distance = median_distance  # from a row's inputs to its nearest neighbour's

    def propagate_labels(
        self, indices: Array, targets: Array, class_count: int, balance: bool = False
    ) -> Array:
        """Return a class for every row, or `IGNORE_INDEX` where no label reaches.

        The labelled rows at `indices` are sources of their `targets` and sinks of other classes.
        The class scores u approach the solution of (D − W)u = sources. With `balance`, the result
        has the class frequencies of `targets`.
        """
        counts = np.bincount(targets, minlength=class_count)
        priors = counts / len(targets) if balance else _estimate_class_priors(counts)
        strengths = len(targets) * priors[targets] / counts[targets]
        sources = strengths[:, None] * (np.eye(class_count)[targets] - priors)
        u = previous = np.zeros((len(self._degrees), class_count), np.float32)
        for _ in range(_ITERATIONS):
            neighbour_sum = self._adjacency @ u
            neighbour_sum[indices] += sources
            u, previous = neighbour_sum / self._degrees + _MOMENTUM * (u - previous), u
        u = _match_class_priors(u, priors) if balance else u
        return np.where(u.any(axis=1), u.argmax(axis=1), IGNORE_INDEX)


def build_neighbour_graph(loader: DataLoader, seed: int) -> NeighbourGraph:
    """Return the graph of the rows of `loader`, searched in their principal components."""
    rng = make_rng(seed, "graph")
    sample = loader.subsample_evenly(
        max(_MIN_SAMPLE_SIZE, _PCA_SAMPLE_ELEMENTS // loader.input_count)
    )
    points = project_on_principal_components(sample, loader.iter_chunks(), rng)
    neighbours = find_nearest_neighbours(points, _NEIGHBOUR_COUNT, rng)
    x = loader.get_inputs(indices := rng.permutation(len(loader))[:_MIN_SAMPLE_SIZE])
    differences = (ops.to_numpy(x - loader.get_inputs(k)) for k in neighbours.indices[indices].T)
    distances = np.array([np.linalg.norm(difference, axis=1) for difference in differences])
    nearest = np.where(distances > 0, distances, np.inf).min(axis=0)  # ignoring duplicates
    nearest = nearest[np.isfinite(nearest)]
    return NeighbourGraph(neighbours, float(np.median(nearest)) if len(nearest) else 0.0)


def _estimate_class_priors(counts: Array) -> Array:
    """Return the class frequencies, with James–Stein shrinkage toward uniform.

    Propagation amplifies differences in label counts, so those due to chance would cost accuracy.
    """
    is_present = counts > 0
    uniform = is_present * counts.sum() / is_present.sum()
    chi_squared = np.square(counts - uniform).sum() / uniform.max()
    shrinkage = min(1.0, (is_present.sum() - 1) / max(chi_squared, 1e-9))
    return np.asarray((shrinkage * uniform + (1 - shrinkage) * counts) / counts.sum())


def _match_class_priors(u: Array, priors: Array) -> Array:
    """Shift each class's scores `u` until the argmax has the frequencies `priors`."""
    is_reached = np.asarray(u.any(axis=1, keepdims=True))
    for step in np.abs(u).mean() * np.geomspace(4, 0.5, _BALANCING_ITERATIONS):
        frequencies = (
            np.bincount(u.argmax(axis=1), is_reached[:, 0], len(priors)) / is_reached.sum()
        )
        u = u + is_reached * step * (priors - frequencies)
    return u
