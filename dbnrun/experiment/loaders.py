"""The data loaders of the stages: rows are augmented, encoded, and propagated up the RBMs."""

from collections.abc import Sequence

import numpy as np

from dbnrun.arrays import Array, RowView
from dbnrun.backend import get_backend, ops
from dbnrun.backend.random import make_rng
from dbnrun.config.stage_names import get_rbm_stage_name
from dbnrun.config.stages import AugmentSettings
from dbnrun.data.loader import DataLoader
from dbnrun.data.preprocessing.augmentation import erase_rectangles, warp_images
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.experiment.experiment import Experiment
from dbnrun.models.composite_units import CompositeUnits
from dbnrun.models.rbm import RBM
from dbnrun.models.units import Units


def build_loader(
    rows: RowView,
    encoder: Encoder,
    augment: AugmentSettings | None = None,
    rbms: Sequence[RBM] = (),
) -> DataLoader:
    """Return a loader of the encoded `rows` or, given `rbms`, of their top hidden means."""
    backend, warp_arguments = get_backend(), augment.get_warp_arguments() if augment else {}
    rbms, is_image = [rbm.map_arrays(backend.to_device) for rbm in rbms], encoder.schema.is_image
    if (
        is_image
        and not backend.is_host
        and backend.can_cache(len(rows) * rows.feature_count * rows.dtype.itemsize)
    ):
        rows = RowView.from_array(backend.to_device(rows[np.arange(len(rows))]))

    def transform(raw: Array, rng: np.random.Generator | None) -> Array:
        if rng and warp_arguments:
            raw = warp_images(backend.to_device(raw), encoder.schema.shape, rng, **warp_arguments)
        x = encoder.transform_on_device(raw)
        if rng and augment and augment.noise:
            x = ops.flip_pixels(x, augment.noise, rng)
        if rng and augment and augment.cutout:
            x = erase_rectangles(x, encoder.schema.shape, rng, augment.cutout)
        for rbm in rbms:
            x = rbm.hidden.compute_mean(rbm.compute_output_preactivation(x))
        return x

    is_cheap = encoder.scaler.kind in ("none", "range") and not encoder.feature_encoders
    is_cheap = is_cheap and not rbms and (is_image or backend.is_host)
    return (
        DataLoader(rows, transform) if is_cheap or augment else DataLoader(rows, transform).cache()
    )


def build_loader_with_nan(
    rows: RowView, encoder: Encoder, units: Units | None = None
) -> DataLoader:
    """Return a loader that keeps missing values as NaN, and zeroes inputs that `units` ignore."""
    to_device = get_backend().to_device

    def transform(raw: Array, _: object) -> Array:
        return to_device(
            encoder.transform_for_rbm(raw, units) if units else encoder.transform_with_nan(raw)
        )

    return DataLoader(rows, transform, may_be_missing=True).cache()


def build_rbm_loader(
    experiment: Experiment, rows: RowView, lower_rbms: Sequence[RBM], split_name: str
) -> DataLoader:
    """Return the loader of the RBM above `lower_rbms`."""
    encoder, settings = experiment.encoder, experiment.config.pretrain[len(lower_rbms)]
    if not lower_rbms and isinstance(experiment.visible, CompositeUnits):
        return build_loader_with_nan(rows, encoder, experiment.visible)
    if not lower_rbms or settings.inputs == "probabilities":
        return build_loader(rows, encoder, settings.augment, lower_rbms)
    rng = make_rng(
        experiment.config.seed, get_rbm_stage_name(len(lower_rbms)), "states", split_name
    )
    *others, rbm = lower_rbms
    lower = (
        build_rbm_loader(experiment, rows, others, split_name)
        if others
        else build_loader(rows, encoder)
    )
    rbm = rbm.map_arrays(get_backend().to_device)
    preactivations = map(rbm.compute_output_preactivation, lower.iter_chunks())
    states = [ops.to_numpy(rbm.hidden.sample(z, rng)).astype(np.uint8) for z in preactivations]
    return DataLoader.from_array(np.concatenate(states))
