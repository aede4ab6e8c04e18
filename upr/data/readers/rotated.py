"""Turned copies of images. Where a class has an upright, they are unknown images that only their content gives away."""

import dataclasses

import numpy as np

from upr.data.images import Frame
from upr.data.source import Locate, Source


@dataclasses.dataclass(frozen=True)
class RotatedReader:
    """Row r is a copy of image r mod N. Each turn is as frequent as the others, and no image has the same one twice."""

    images: Source
    frame: Frame

    def _origin(self, row: int) -> tuple[int, int]:
        """The image, and its number of quarter turns."""
        copy, image = divmod(row, len(self.images))
        return image, 1 + (image + copy) % 3

    def fetch(self, rows: np.ndarray) -> list[np.ndarray]:
        images, turns = zip(*map(self._origin, rows), strict=True)
        pixels = self.images.read(np.array(images), self.frame)
        return [np.rot90(pixels.upright(slot), count) for slot, count in enumerate(turns)]

    def name(self, row: int) -> str:
        image, turns = self._origin(row)
        return f"{self.images.name(image)}, turned by {90 * turns} degrees"

    def stamp(self, rows: np.ndarray, locate: Locate) -> None:
        return None


def copies(images: Source, count: int, frame: Frame) -> Source:
    """`count`, up to 3, of each image."""
    return Source(f"{images.spec}, rotated", RotatedReader(images, frame), range(count * len(images)))
