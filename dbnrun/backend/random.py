"""Random generators, each derived from the run's seed and its purpose.

So a resumed run needs no saved generator state, and drawing a figure cannot change a result.
"""

from zlib import crc32

import numpy as np


def make_rng(seed: int, *keys: str | int) -> np.random.Generator:
    """Return the generator for `seed` and `keys`, such as `("rbm-2", epoch, "order")`."""
    spawn_key = [crc32(key.encode()) if isinstance(key, str) else key for key in keys]
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=spawn_key)))
