"""Active learning: selecting the examples to label next, by uncertainty sampling and k-means."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from dbnrun.arrays import Array, RowView
from dbnrun.backend.random import make_rng
from dbnrun.data.dataset import Dataset
from dbnrun.data.duplicates import compute_fingerprints
from dbnrun.errors import DataError
from dbnrun.models import neighbours

_PCA_SAMPLE_SIZE = 4000
_CLUSTERS_PER_QUERY = 3  # where labels or uncertainty can select among them
_COVERAGE_LABELS_PER_CLASS = 10  # up to this many, coverage matters more than uncertainty
_MIN_CANDIDATE_FRACTION, _MIN_CANDIDATES_PER_QUERY = 0.1, 10

ChunkFunction = Callable[[Iterable[Array]], Iterator[Array]]


def select_queries(
    datasets: Sequence[Dataset],
    count: int,
    seed: int,
    iter_features: ChunkFunction,
    iter_confidences: ChunkFunction,
    class_count: int,
) -> Array:
    """Return the index of a representative row from each of `count` clusters, by priority.

    A cluster's priority rises with its size and uncertainty, and falls with its labels. The more
    labels exist, the fewer confident rows are candidates. `class_count` is 0 without a classifier.
    """
    all_rows = RowView([(data.x, np.arange(len(data))) for data in datasets])
    candidates, labelled = _partition_rows(all_rows, datasets)
    if count > len(candidates):
        raise DataError(
            f"{datasets[0].source}: has {len(candidates):,} different examples without a label, "
            f"fewer than the {count:,} requested"
        )
    uncertainty = np.ones(len(candidates))
    if class_count:
        chunks = iter_confidences(all_rows.take(candidates).iter_chunks())
        ranks = np.argsort(np.argsort(-np.concatenate(list(chunks)), kind="stable"))
        uncertainty = (1 + ranks) / len(ranks)
        fraction = max(
            _MIN_CANDIDATE_FRACTION,
            _COVERAGE_LABELS_PER_CLASS * class_count / max(1, len(labelled)),
        )
        mask = uncertainty >= 1 - max(fraction, _MIN_CANDIDATES_PER_QUERY * count / len(candidates))
        candidates, uncertainty = candidates[mask], uncertainty[mask]
    rows, rng = all_rows.take(candidates), make_rng(seed, "suggest")
    (sample,) = iter_features([rows.subsample_evenly(_PCA_SAMPLE_SIZE)])
    features = iter_features(chain(rows.iter_chunks(), all_rows.take(labelled).iter_chunks()))
    # Without normalisation, the faint examples near the overall mean would represent every cluster.
    projected = neighbours.l2_normalize(
        neighbours.project_on_principal_components(sample, features, rng)
    )
    points, labelled_points = np.split(projected, [len(candidates)])
    k = min(len(candidates), _CLUSTERS_PER_QUERY * count) if class_count or len(labelled) else count
    centroids = neighbours.fit_kmeans(points, k, rng)
    label_counts = np.bincount(neighbours.assign_clusters(labelled_points, centroids), minlength=k)
    priority = (
        np.bincount(neighbours.assign_clusters(points, centroids), uncertainty, k)
        / (1 + label_counts) ** 2
    )
    return candidates[
        neighbours.find_representatives(
            points, centroids[np.argsort(-priority, kind="stable")[:count]]
        )
    ]


def _partition_rows(rows: RowView, datasets: Sequence[Dataset]) -> tuple[Array, Array]:
    """Return the distinct unlabelled rows, and the labelled ones. If all are labelled, none is."""
    has_label = np.concatenate(
        [np.isin(np.arange(len(d)), d.get_labelled_indices()) for d in datasets]
    )
    labelled, fingerprints = (
        np.flatnonzero(has_label & ~has_label.all()),
        compute_fingerprints(rows),
    )
    distinct = np.sort(np.unique(fingerprints, return_index=True)[1])
    return distinct[~np.isin(fingerprints[distinct], fingerprints[labelled])], labelled
