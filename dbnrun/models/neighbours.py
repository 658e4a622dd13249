"""PCA, approximate k-nearest neighbours in O(n log n), and k-means."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import get_backend, ops
from dbnrun.backend.ops import get_namespace

_COMPONENT_COUNT, _POWER_ITERATIONS = 50, 6
_TREE_COUNT, _LEAF_SIZE = 8, 800
_KMEANS_ITERATIONS, _MAX_DISTANCE_ELEMENTS = 20, 2**18


class Neighbours(NamedTuple):
    indices: Array  # shape (n_points, k), nearest first
    squared_distances: Array


def l2_normalize(x: Array) -> Array:
    """Return `x`, shape (n_samples, n_features), with each row scaled to length 1."""
    xp = get_namespace(x)
    return x / (xp.sqrt(xp.vecdot(x, x))[:, None] + 1e-18)


def compute_principal_components(centred: Array, count: int, rng: Generator) -> Array:
    """Return up to `count` components of `centred` as NumPy columns, by subspace iteration."""
    feature_count = centred.shape[1]
    components = rng.standard_normal((feature_count, min(feature_count, count)), np.float32)
    for _ in range(_POWER_ITERATIONS):
        product = centred.T @ (centred @ ops.to_device_of(centred, components))
        components = np.linalg.qr(ops.to_numpy(product))[0]
    return components


def project_on_principal_components(
    sample: Array, chunks: Iterable[Array], rng: Generator
) -> Array:
    """Return the rows of `chunks` in the principal components of `sample`, as a NumPy array."""
    mean = get_namespace(sample).mean(sample, axis=0)
    components = compute_principal_components(sample - mean, _COMPONENT_COUNT, rng)
    components = ops.to_device_of(mean, components)
    return np.concatenate([ops.to_numpy((chunk - mean) @ components) for chunk in chunks])


def compute_squared_distances(a: Array, b: Array) -> Array:
    """Return the squared distance of each row of `a` to each of `b`, shape (len(a), len(b))."""
    xp = get_namespace(a)
    return xp.subtract(xp.vecdot(a, a)[:, None] + xp.vecdot(b, b), 2 * a @ b.T)


def find_nearest_neighbours(points: Array, k: int, rng: Generator) -> Neighbours:
    """Find `k` neighbours of each of the `points`, within the leaves of random projection trees."""
    k, backend = min(k, len(points) - 1), get_backend()
    indices, distances = (
        np.full((len(points), k), -1),
        np.full((len(points), k), np.inf, np.float32),
    )

    def search_leaf(leaf: Array) -> tuple[Array, Array, Array]:
        """Merge the nearest points within `leaf` with those that earlier trees found."""
        leaf_points = backend.to_device(points[leaf])
        matrix = compute_squared_distances(leaf_points, leaf_points)
        matrix.reshape(-1)[:: len(leaf) + 1] = np.inf  # the diagonal
        new_distances, positions = map(ops.to_numpy, ops.find_smallest(matrix, k))
        is_known = (leaf[positions][:, :, None] == indices[leaf][:, None, :]).any(axis=2)
        merged = np.hstack([distances[leaf], np.where(is_known, np.inf, new_distances)])
        order = merged.argsort(kind="stable")[:, :k]
        candidates = np.hstack([indices[leaf], leaf[positions]])
        return leaf, np.take_along_axis(candidates, order, 1), np.take_along_axis(merged, order, 1)

    for _ in range(_TREE_COUNT if len(points) > _LEAF_SIZE else 1):
        leaves = _split_into_leaves(points, np.arange(len(points)), rng)
        for leaf, leaf_indices, leaf_distances in backend.map_chunks(search_leaf, leaves):
            indices[leaf], distances[leaf] = leaf_indices, leaf_distances
    return Neighbours(indices, distances.clip(0))


def _split_into_leaves(points: Array, indices: Array, rng: Generator) -> Iterator[Array]:
    """Halve `indices` recursively, along a random direction of high variance."""
    if len(indices) <= _LEAF_SIZE:
        yield indices
        return
    subset = points[indices]
    projection = subset @ np.subtract(*subset[rng.choice(len(subset), 2, replace=False)])
    projection = subset @ ((projection - projection.mean()) @ subset)
    for half in np.array_split(indices[projection.argsort(kind="stable")], 2):
        yield from _split_into_leaves(points, half, rng)


def fit_kmeans(points: Array, cluster_count: int, rng: Generator) -> Array:
    """Return the centroids, shape (cluster_count, n_features), with k-means++ initialisation."""
    seeds, distances = [int(rng.integers(len(points)))], np.full(len(points), np.inf)
    while len(seeds) < cluster_count:
        latest = compute_squared_distances(points, points[seeds[-1:]])[:, 0]
        distances = np.minimum(distances, latest.clip(1e-12))
        distances[seeds[-1]] = 0
        seeds.append(int(rng.choice(len(points), p=distances / distances.sum())))
    centroids = points[seeds]
    for _ in range(_KMEANS_ITERATIONS):
        clusters = assign_clusters(points, centroids)
        sizes = np.bincount(clusters, minlength=cluster_count)[:, None]
        totals = np.column_stack([np.bincount(clusters, axis, cluster_count) for axis in points.T])
        centroids = np.where(sizes, totals / sizes.clip(1), centroids).astype(points.dtype)
    return centroids


def assign_clusters(points: Array, centroids: Array) -> Array:
    """Return the index of the nearest of the `centroids` for each of the `points`."""
    half_norms = np.vecdot(centroids, centroids) / 2  # a point's norm is the same for all of them
    chunks = np.array_split(points, 1 + len(points) * len(centroids) // _MAX_DISTANCE_ELEMENTS)
    return np.concatenate([(chunk @ centroids.T - half_norms).argmax(axis=1) for chunk in chunks])


def find_representatives(points: Array, centroids: Array) -> Array:
    """Return, for each centroid in order, the index of the nearest point not yet selected."""
    half_norms, selected = np.vecdot(points, points) / 2, []
    for centroid in centroids:
        selected.append(int((points @ centroid - half_norms).argmax()))
        half_norms[selected[-1]] = np.inf
    return np.array(selected)
