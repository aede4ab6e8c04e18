"""From a picture to 8-bit RGB pixels of the size that a run works at."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image

from upr.data import decoding
from upr.pixels import Pixels

type Picture = np.ndarray | bytes | Path  # Pixels [H, W] or [H, W, 1 to 4], an encoded file, or its path.


@dataclasses.dataclass(frozen=True)
class Frame:
    """Images get this short side and keep their aspect ratio up to `max_aspect`. Longer ones are cut, or squashed.

    `white` and `rules` are as `decoding.as_rgb` takes them.
    """

    side: int
    max_aspect: float = 1.0
    squash: bool = False
    white: float = 0.0
    rules: int = 2

    @property
    def length(self) -> int:
        return round(self.side * self.max_aspect)

    @property
    def bytes(self) -> int:
        return self.side * self.length * 3

    def for_people(self, side: int) -> Frame:
        """Reads pictures as this one does, but shows all of each, in its own shape."""
        return dataclasses.replace(self, side=side, max_aspect=4.0, squash=True)

    def blank(self, count: int) -> Pixels:
        canvas = np.zeros((count, self.side, self.length, 3), np.uint8)
        return Pixels(canvas, np.full(count, self.side, np.int32), np.zeros(count, bool))

    def fit(self, picture: Picture) -> np.ndarray:
        """uint8 [H, W, 3] whose short side is `side`."""
        if isinstance(picture, np.ndarray):
            height, width, *channels = picture.shape
            if channels == [3] and self.side == min(height, width) and max(height, width) <= self.length:
                return picture
            return self._resize(
                decoding.as_rgb(Image.fromarray(picture[..., 0] if channels == [1] else picture), rules=1)
            )
        return self._resize(decoding.decode(picture, self.side, white=self.white, rules=self.rules))

    def _resize(self, image: Image.Image) -> np.ndarray:
        short = min(image.size)
        size = [min(round(extent * self.side / short), self.length) for extent in image.size]
        longest = max(image.size) if self.squash else round(short * self.length / self.side)
        kept = [min(extent, longest) for extent in image.size]
        left, top = ((extent - part) // 2 for extent, part in zip(image.size, kept, strict=True))
        # The paper averages areas; Pillow's box filter does that only for a whole factor.
        method = Image.Resampling.BOX if short % self.side == 0 and not self.squash else Image.Resampling.BICUBIC
        return np.asarray(image.resize((size[0], size[1]), method, (left, top, left + kept[0], top + kept[1])))
