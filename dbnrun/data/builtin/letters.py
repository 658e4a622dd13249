"""The noisy font letters."""

from pathlib import Path

import numpy as np

from dbnrun.arrays import Array, get_chunk_size
from dbnrun.backend import ops
from dbnrun.backend.random import make_rng
from dbnrun.config.data import GeneratedSplit, GenerateSettings
from dbnrun.data.builtin.captchas import render_captchas
from dbnrun.data.builtin.glyphs import draw_alphabet, find_font
from dbnrun.data.preprocessing.augmentation import draw_random_line, warp_images
from dbnrun.io import files, image_grid

_PREVIEW_ROWS = 8


def write_letters(settings: GenerateSettings, seed: int, directory: Path) -> dict[str, int]:
    """Write each split and a preview to `directory`, and return each split's number of images."""
    counts, previews = {}, []
    render = render_captchas if settings.length else render_split
    column_count = _PREVIEW_ROWS if settings.length else min(len(settings.alphabet), 64)
    for name, split in settings.get_splits().items():
        arrays = render(settings, split, make_rng(seed, "letters", name))
        files.write_arrays(directory / f"{name}.npz", arrays)
        counts[name] = len(arrays["x"])
        row_count = counts[name] // len(settings.alphabet)
        for row in np.unique(np.linspace(0, max(0, row_count - 1), _PREVIEW_ROWS).astype(int)):
            previews.append(arrays["x"][row * len(settings.alphabet) :][:column_count])
    image_grid.save_image_grid(
        directory / "preview.png", np.concatenate(previews), column_count, (0, 1)
    )
    return counts


def render_split(
    settings: GenerateSettings, split: GeneratedSplit, rng: np.random.Generator
) -> dict[str, Array]:
    """Return the arrays x, y and font. Letters vary fastest, then fonts, then noise levels."""
    glyphs = np.concatenate([draw_alphabet(font, settings) for font in split.fonts])
    levels = np.repeat(np.array(split.noise, np.float32), split.get_copies_by_level())
    round_number, glyph = np.divmod(np.arange(split.count_images(settings.alphabet)), len(glyphs))
    noise = levels[round_number % len(levels), None]
    shape = (settings.size, settings.size)
    x = np.empty((len(glyph), glyphs.shape[1]), np.uint8)
    step = get_chunk_size(x.shape[1])
    for start in range(0, len(x), step):
        chunk = slice(start, start + step)
        images = glyphs[glyph[chunk]]
        if settings.distort:
            images = warp_images(images, shape, rng, **settings.distort.get_warp_arguments())
            for _ in range(settings.distort.strokes):
                images = draw_random_line(images, shape, rng)
        x[chunk] = ops.flip_pixels(images.round(), noise[chunk], rng)
    font, letter = np.divmod(glyph, len(settings.alphabet))
    return {
        "x": (x if settings.polarity == "normal" else 1 - x).reshape(-1, *shape),
        "y": np.array(list(settings.alphabet))[letter],
        "font": np.array([find_font(name).stem for name in split.fonts])[font],
    }
