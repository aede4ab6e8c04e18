"""Arrays in nested containers, on the host."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np


def concatenate[T](parts: Iterable[T]) -> T:
    """Trees of one structure, joined along the first axis of each leaf."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def take[T](tree: T, rows: Any) -> T:
    return jax.tree.map(lambda leaf: leaf[rows], tree)
