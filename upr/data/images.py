"""From a picture in any common form to 8-bit RGB pixels of the size that a run works at."""

import dataclasses
import errno
import io
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from upr.pixels import Pixels

pillow_heif.register_heif_opener()

MAX_PIXELS = 150_000_000
# Pillow's other decoders include some that run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "GIF", "BMP", "PPM", "JPEG2000")
_PASSING_ERRORS = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # They say nothing of the file.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here.

Picture = np.ndarray | bytes | Path  # Pixels [H, W] or [H, W, 1 to 4], an encoded file, or its path.


class Unreadable(Exception):
    """A picture cannot be decoded; the message says why."""


@dataclasses.dataclass(frozen=True)
class Frame:
    """Images get this short side and keep their aspect ratio up to `max_aspect`. Longer ones are cut, or squashed."""

    side: int
    max_aspect: float = 1.0
    squash: bool = False

    @property
    def length(self) -> int:
        return round(self.side * self.max_aspect)

    @property
    def bytes(self) -> int:
        return self.side * self.length * 3

    def blank(self, count: int) -> Pixels:
        canvas = np.zeros((count, self.side, self.length, 3), np.uint8)
        return Pixels(canvas, np.full(count, self.side, np.int32), np.zeros(count, bool))

    def fit(self, picture: Picture) -> np.ndarray:
        """uint8 [H, W, 3] whose short side is `side`."""
        if isinstance(picture, np.ndarray):
            height, width, *channels = picture.shape
            if channels == [3] and self.side == min(height, width) and max(height, width) <= self.length:
                return picture
            return self._resize(_rgb(Image.fromarray(picture[..., 0] if channels == [1] else picture)))
        return self._resize(_decode(picture, self.side))

    def _resize(self, image: Image.Image) -> np.ndarray:
        short = min(image.size)
        size = [min(round(extent * self.side / short), self.length) for extent in image.size]
        longest = max(image.size) if self.squash else round(short * self.length / self.side)
        kept = [min(extent, longest) for extent in image.size]
        left, top = ((extent - part) // 2 for extent, part in zip(image.size, kept, strict=True))
        # The paper averages areas; Pillow's box filter does that only for a whole factor.
        method = Image.Resampling.BOX if short % self.side == 0 and not self.squash else Image.Resampling.BICUBIC
        return np.asarray(image.resize((size[0], size[1]), method, (left, top, left + kept[0], top + kept[1])))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        values = np.asarray(image)
        top = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= top):
            raise Unreadable(f"its values leave the range 0 to {top}; save it with 8 or 16 bits")
        image = Image.fromarray(np.round(values * (255 / top)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def as_rgb(image: Image.Image) -> Image.Image:
    """Upright, and in 8-bit RGB."""
    return _rgb(ImageOps.exif_transpose(image))


def _decode(picture: bytes | Path, side: int) -> Image.Image:
    too_large = f"it has more than {MAX_PIXELS:,} pixels; shrink it"
    try:
        with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Unreadable(too_large)
            image.draft(None, (side, side))  # A JPEG decodes at a half, a quarter or an eighth of its size.
            return as_rgb(image)
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(too_large) from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable("it is not an image in a known format") from error
    except Exception as error:  # Decoders raise all kinds on damaged files.
        if isinstance(error, OSError) and error.errno in _PASSING_ERRORS:
            raise OSError(error.errno, error.strerror, str(picture) if isinstance(picture, Path) else None) from error
        raise Unreadable(
            getattr(error, "strerror", None) or f"it is damaged ({' '.join(str(error).split())})"
        ) from error
