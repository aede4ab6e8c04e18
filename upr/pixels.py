"""Images as the host hands them to a device."""

from typing import Any, NamedTuple

import numpy as np


class Pixels(NamedTuple):
    """Images of one short side on canvases of one shape. A tall image lies transposed, so that all fit."""

    canvas: Any  # uint8 [N, short side, longest side, 3]
    length: Any  # int32 [N]: the columns that the image fills.
    tall: Any  # bool [N]

    @classmethod
    def of(cls, images: np.ndarray) -> Pixels:
        """From uint8 [N, H, W, 3]."""
        count, height, width, _ = images.shape
        canvas = images.swapaxes(1, 2) if height > width else images
        return cls(canvas, np.full(count, max(height, width), np.int32), np.full(count, height > width))

    def take(self, rows: Any) -> Pixels:
        return Pixels(*(field[rows] for field in self))

    def put(self, rows: np.ndarray | slice, pixels: Pixels) -> None:
        for whole, part in zip(self, pixels, strict=True):
            whole[rows] = part

    def upright(self, row: int) -> np.ndarray:
        image = self.canvas[row, :, : self.length[row]]
        return image.swapaxes(0, 1) if self.tall[row] else image


def as_index(mask: np.ndarray) -> np.ndarray | slice:
    """Selects what `mask` does, but without a copy if that is everything."""
    return slice(None) if mask.all() else mask


class Normalization(NamedTuple):
    """Each channel's mean and standard deviation, on the scale of 0 to 255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def mean_colour(self) -> np.ndarray:
        """In 0..1."""
        return np.array(self.mean, np.float32) / 255

    def apply(self, images: Any) -> Any:
        """A network's input, from images in 0..1."""
        return (images - self.mean_colour) * (255 / np.array(self.std, np.float32))

    def undo(self, inputs: Any) -> Any:
        return inputs * (np.array(self.std, np.float32) / 255) + self.mean_colour
