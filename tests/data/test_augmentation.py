import numpy as np
import pytest
from numpy.testing import assert_allclose

from dbnrun.backend.ops import flip_pixels
from dbnrun.data.preprocessing.augmentation import draw_random_line, warp_images

SHAPE = (21, 31)
Y, X = np.indices(SHAPE, np.float32)


def find_source_coordinates(**limits):
    """Where each pixel comes from, relative to the centre, read off two warped ramps."""
    ramps = [np.tile(ramp.ravel(), (2000, 1)) for ramp in (Y - 10, X - 15)]
    moved = [warp_images(r, SHAPE, np.random.default_rng(0), **limits) for r in ramps]
    return [images.reshape(-1, *SHAPE) for images in moved]


def test_no_distortion_changes_nothing(rng):
    images = rng.integers(256, size=(3, 21 * 31), dtype=np.uint8)
    assert_allclose(warp_images(images, SHAPE, rng), images)


def test_a_shift_moves_all_pixels_alike_within_its_limit():
    y, _ = find_source_coordinates(shift=2)
    assert_allclose(y[:, 12, 20] - 2, y[:, 10, 15], atol=1e-4)
    assert 1.95 < np.abs(y[:, 10, 15]).max() <= 2


def test_a_rotation_keeps_distances_and_its_limit():
    y, x = find_source_coordinates(rotation=30)
    assert_allclose(np.hypot(y[:, 10, 20], x[:, 10, 20]), 5, atol=1e-4)
    assert 29 < np.degrees(np.abs(np.arctan2(y[:, 10, 20], x[:, 10, 20]))).max() <= 30.001


def test_elastic_distortion_has_its_deviation_and_is_smooth():
    y, _ = find_source_coordinates(elastic=1.5)
    assert y[:, 10, 15].std() == pytest.approx(1.5, abs=4 * 1.5 / np.sqrt(4000))
    assert np.corrcoef(y[:, 10, 15], y[:, 10, 16])[0, 1] > 0.95


def test_the_border_extends_the_edge_so_polarity_does_not_matter(rng):
    white = np.full((5, 21 * 31), 255, np.uint8)
    assert_allclose(warp_images(white, SHAPE, rng, shift=9, rotation=45), 255)


def test_noise_flips_its_fraction_of_pixels(rng):
    flipped = flip_pixels(np.full((200, 200), 0.25, np.float32), 0.1, rng)
    assert set(np.unique(flipped)) == {0.25, 0.75}
    assert (flipped == 0.75).mean() == pytest.approx(0.1, abs=4 * 0.3 / 200)


def test_a_stroke_crosses_the_whole_image(rng):
    for image in draw_random_line(np.zeros((50, 29 * 29), np.float32), (29, 29), rng).reshape(
        -1, 29, 29
    ):
        assert 20 <= image.sum() <= 70
        assert max(image.any(axis=0).sum(), image.any(axis=1).sum()) >= 20
