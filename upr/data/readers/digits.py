"""scikit-learn's 1,797 digits, split for the quickstart: 0 to 4 are known, 5 to 7 the pool, 8 and 9 never seen."""

import numpy as np

from upr import config
from upr.data.readers import arrays
from upr.data.source import Source

_KNOWN = 5
_PARTS = {
    "train": (range(_KNOWN), slice(0, 200)),
    "validation": (range(_KNOWN), slice(200, 400)),
    "test": (range(_KNOWN), slice(400, None)),
    "pool": (range(_KNOWN, 8), slice(None)),
    "unseen": (range(8, 10), slice(None)),
}


def open_digits(part: str) -> Source:
    from sklearn.datasets import load_digits

    config.choose("The part of digits", part, _PARTS)
    classes, rows = _PARTS[part]
    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))  # NumPy never changes this generator's stream.
    chosen = order[np.isin(digits.target[order], classes)][rows]
    images = np.round(digits.images[chosen] * 255 / 16).astype(np.uint8)
    return arrays.from_arrays(f"digits:{part}", images, digits.target[chosen] - classes.start, np.array(classes))
