"""Arrays in nested containers, on the host."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def concatenate(parts: Iterable[T]) -> T:
    """Trees of one structure, joined along the first axis of each leaf."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def take(tree: T, rows: Any) -> T:
    return jax.tree.map(lambda leaf: leaf[rows], tree)
