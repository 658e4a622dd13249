"""Whole captchas: strings of distorted, overlapping letters."""

import numpy as np

from dbnrun.arrays import Array, get_chunk_size
from dbnrun.backend import ops
from dbnrun.config.data import GeneratedSplit, GenerateSettings
from dbnrun.data.builtin.glyphs import draw_alphabet
from dbnrun.data.preprocessing.augmentation import draw_random_line, warp_images


def render_captchas(
    settings: GenerateSettings, split: GeneratedSplit, rng: np.random.Generator
) -> dict[str, Array]:
    """Return the arrays x and y. Each letter has its own font and distortion."""
    glyphs = np.stack([draw_alphabet(font, settings) for font in split.fonts])
    count, (shortest, longest) = split.count_images(settings.alphabet), settings.get_length_range()
    letters = rng.integers(len(settings.alphabet), size=(count, longest))
    lengths = rng.integers(shortest, longest + 1, count)
    levels = np.repeat(np.array(split.noise, np.float32), split.get_copies_by_level())
    noise, shape = np.resize(levels, count)[:, None], settings.get_image_shape()
    x = np.empty((count, shape[0] * shape[1]), np.uint8)
    step = get_chunk_size(x.shape[1])
    for start in range(0, count, step):
        chunk = slice(start, start + step)
        images = _draw_strings(settings, glyphs, letters[chunk], lengths[chunk], rng)
        for _ in range(settings.distort.strokes if settings.distort else 0):
            images = draw_random_line(images, shape, rng)
        x[chunk] = ops.flip_pixels(images.round(), noise[chunk], rng)
    strings = map("".join, np.array(list(settings.alphabet))[letters].tolist())
    return {
        "x": (x if settings.polarity == "normal" else 1 - x).reshape(-1, *shape),
        "y": np.array([string[:length] for string, length in zip(strings, lengths, strict=True)]),
    }


def _draw_strings(
    settings: GenerateSettings,
    glyphs: Array,
    letters: Array,
    lengths: Array,
    rng: np.random.Generator,
) -> Array:
    """Return the pixel coverage of each row of `letters`, of which the first `lengths` show."""
    (count, longest), size, advance = letters.shape, settings.size, settings.get_advance()
    canvas = np.zeros((count, *settings.get_image_shape()), np.float32)
    lefts = rng.integers((longest - lengths) * advance + 1)
    warp_arguments = settings.distort.get_warp_arguments() if settings.distort else {}
    for index in range(longest):
        rows = np.flatnonzero(lengths > index)
        images = glyphs[rng.integers(len(glyphs), size=count), letters[:, index]]
        images = warp_images(images, (size, size), rng, **warp_arguments).reshape(-1, size, size)
        for row, left in zip(rows, lefts[rows] + index * advance, strict=True):
            cell = canvas[row, :, left : left + size]
            np.maximum(cell, images[row], out=cell)
    return canvas.reshape(count, -1)
