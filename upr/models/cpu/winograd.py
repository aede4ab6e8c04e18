"""The constant matrices of Winograd's minimal filtering (Lavin and Gray, 2016), by Toom-Cook interpolation."""

import functools
from typing import NamedTuple

import numpy as np

# The points that round least, beside infinity. No eighth point goes well with the first seven.
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, -2.0, 0.5)
_EIGHT_POINTS = (0.25, -0.25, 0.625, -0.625, 1.25, -1.25, 2.0, -2.0)


class Transforms(NamedTuple):
    """A bilinear algorithm for one tile: `outputs @ ((kernel @ w) * (inputs @ x))` correlates x with w."""

    inputs: np.ndarray
    kernel: np.ndarray
    outputs: np.ndarray


def minimal(tile: int, kernel_size: int) -> Transforms:
    """F(tile, kernel_size) on one axis: `tile` outputs from `tile + kernel_size - 1` inputs and products."""
    if kernel_size == 1:
        return Transforms(np.eye(tile), np.ones((tile, 1)), np.eye(tile))
    span = tile + kernel_size - 1
    points = _EIGHT_POINTS if span == 9 else _POINTS[: span - 1]

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(np.linalg.inv(evaluate(span)).T, evaluate(kernel_size), evaluate(tile).T)


@functools.cache
def strided(tile: int, kernel_size: int, stride: int) -> Transforms:
    """A strided correlation is a sum of plain ones, each of every `stride`-th input and tap."""
    window, taps = np.eye((tile - 1) * stride + kernel_size), np.eye(kernel_size)
    phases = [minimal(tile, len(taps[phase::stride])) for phase in range(stride)]
    return Transforms(
        inputs=np.vstack([each.inputs @ window[phase::stride] for phase, each in enumerate(phases)]),
        kernel=np.vstack([each.kernel @ taps[phase::stride] for phase, each in enumerate(phases)]),
        outputs=np.hstack([each.outputs for each in phases]),
    )


# A kernel of three on a padded map of two pixels. Its outer inputs are zeros, so three products are enough.
PADDED_PAIR = Transforms(
    inputs=np.array([[0.0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0]]),
    kernel=np.array([[1.0, -1, 0], [0, 1, 0], [0, -1, 1]]),
    outputs=np.array([[0.0, 1, 1], [1, 1, 0]]),
)
