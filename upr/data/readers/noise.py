"""A pool with no content, as a control: 32-pixel images of uniform noise."""

import numpy as np

from upr.data.readers.arrays import ArrayReader
from upr.data.source import Source
from upr.errors import InputError

_SHAPE = (32, 32, 3)


def _take(rows: np.ndarray) -> np.ndarray:
    """A bit generator's raw stream never changes, so a stored run finds the same pool again."""
    words = [np.random.PCG64(int(row)).random_raw(np.prod(_SHAPE) // 8) for row in rows]
    return np.array(words, "<u8").view(np.uint8).reshape(-1, *_SHAPE)


def open_noise(count: str) -> Source:
    if not (count.isdecimal() and len(count) < 10):
        raise InputError(f"noise:{count} names no number of images; give one below a billion, such as noise:50000.")
    return Source(f"noise:{count}", ArrayReader(f"noise:{count}", _take), range(int(count)))
