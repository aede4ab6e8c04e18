"""From a picture file, as cameras and programs save it, to an upright 8-bit sRGB image."""

import contextlib
import errno
import functools
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms

pi_heif.register_heif_opener()
# Of large pictures, for which MAX_PIXELS is the limit here, and of odd metadata.
warnings.filterwarnings("ignore", module=r"PIL\.")

MAX_PIXELS = 150_000_000
# Pillow's other decoders include some that run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "GIF", "BMP", "PPM", "JPEG2000")
_PASSING_ERRORS = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # They say nothing of the file.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DEEP_COLOUR = re.compile(r"(RGBA?;16)([BLN])")
_WHITE_IS_ZERO = 0
_FAINTEST = 16  # Levels of 255. A picture within fewer has lost its content to its transparency or to its scale.
type Encoded = bytes | Path


class Unreadable(Exception):
    """A picture cannot be decoded; the message says why."""


def _content(picture: Encoded, count: int = -1) -> bytes:
    with io.BytesIO(picture) if isinstance(picture, bytes) else picture.open("rb") as file:
        return file.read(count)


@contextlib.contextmanager
def _opened(picture: Encoded) -> Iterator[Image.Image]:
    too_large = f"it has more than {MAX_PIXELS:,} pixels; shrink it"
    try:
        with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Unreadable(too_large)
            yield image
    except Unreadable, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(too_large) from error
    except Image.UnidentifiedImageError as error:
        if _content(picture, 2) in (b"II", b"MM"):
            raise Unreadable("it is a TIFF of float colour, or of over four bands; save it as grey or RGB") from error
        raise Unreadable("it is not an image in a known format") from error
    except Exception as error:  # Decoders raise all kinds on damaged files.
        if isinstance(error, OSError) and error.errno in _PASSING_ERRORS:
            raise OSError(error.errno, error.strerror, str(picture) if isinstance(picture, Path) else None) from error
        cause = getattr(error, "strerror", None) or f"it is damaged ({' '.join(str(error).split())})"
        raise Unreadable(cause) from error


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _deep_values(image: Image.Image, picture: Encoded | None) -> np.ndarray | None:
    """The values of an image of more than 8 bits, before it is loaded; otherwise None."""
    if _is_deep_grey(image):
        return np.asarray(image)
    if picture is None or not _DEEP_COLOUR.search(repr(getattr(image, "tile", ""))):
        return None

    def other_order(argument: object) -> object:
        if isinstance(argument, tuple):
            return tuple(map(other_order, argument))
        swap = {"B": "L", "L": "B", "N": "B"}
        return _DEEP_COLOUR.sub(lambda m: m[1] + swap[m[2]], argument) if isinstance(argument, str) else argument

    with _opened(
        picture
    ) as low:  # Pillow keeps the high byte of 16-bit colour. Told the other order, it keeps the low.
        low.tile = [tile._replace(args=other_order(tile.args)) for tile in low.tile]  # type: ignore[attr-defined]
        return (np.asarray(image, np.uint16) * 256 + np.asarray(low))[..., :3]


def brightest(picture: Encoded) -> float | None:
    """The largest value of a picture of more than 8 bits. None for any other, or for one that cannot be read."""
    with contextlib.suppress(Unreadable), _opened(picture) as image:
        values = _deep_values(image, picture)
        return None if values is None or not np.isfinite(values).all() else float(values.max())
    return None


def _to_bytes(values: np.ndarray, white: float, *, strict: bool) -> np.ndarray:
    top = white or (1 if values.dtype.kind == "f" else 65535)
    if not (values.min() >= 0 and values.max() <= top):
        raise Unreadable(f"its {values.dtype} values leave the range 0 to {top:g}; scale them, or set data.white")
    if strict and not white and float(values.max()) * 255 / top <= _FAINTEST:
        raise Unreadable(f"its values reach only {values.max():g} of {top:g}; scale them, or set data.white")
    return np.round(values * (255 / top)).astype(np.uint8)


@functools.lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to do, or if the profile is broken."""
    with contextlib.suppress(ImageCms.PyCMSError, OSError):
        opened = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" not in ImageCms.getProfileDescription(opened):
            flags = ImageCms.Flags.NOCACHE  # Threads share the transform.
            return ImageCms.buildTransform(opened, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    return None


def _orientation(image: Image.Image) -> Image.Transpose | None:
    with contextlib.suppress(Exception):  # Whatever is wrong with the metadata, the pixels are good.
        return _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def as_rgb(image: Image.Image, *, white: float = 0, rules: int = 2, picture: Encoded | None = None) -> Image.Image:
    """`white` is the value of white in a picture of more than 8 bits, or 0 for its type's largest.

    Under `rules` 1, as in release 0.2, colour profiles are ignored and nothing is refused for being faint.
    """
    values = _deep_values(image, picture if white else None)
    image.load()
    turn, profile = _orientation(image), image.info.get("icc_profile") if rules > 1 else None
    if values is not None:
        scaled = _to_bytes(values, white, strict=rules > 1)
        is_negative = (
            rules > 1 and getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
        )
        image = Image.fromarray(255 - scaled if is_negative else scaled)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        is_opaque = image.getchannel("A").getextrema() == (255, 255)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        if rules > 1 and not is_opaque and np.ptp(np.asarray(image)) < _FAINTEST:
            raise Unreadable("it is blank when its transparent parts are white; save it without transparency")
    image = image if image.mode in ("RGB", "CMYK", "L") else image.convert("RGB")
    transform = _to_srgb(profile, image.mode) if isinstance(profile, bytes) and profile else None
    image = transform.apply(image) if transform else image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _check_one_page(image: Image.Image) -> None:
    size, pages = image.size, 0
    for index in range(getattr(image, "n_frames", 1)):
        image.seek(index)
        pages += image.size == size  # Smaller ones are previews.
    image.seek(0)
    if pages > 1:
        raise Unreadable(f"it is a TIFF of {pages} pages; save each as a file of its own")


def _decode(picture: Encoded, side: int, white: float, rules: int) -> Image.Image:
    with _opened(picture) as image:
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (side, side))  # It decodes at a half, a quarter or an eighth of its size.
        if image.format == "TIFF" and rules > 1:
            _check_one_page(image)
        return as_rgb(image, white=white, rules=rules, picture=picture)


def _without_end_marker(picture: Encoded, side: int) -> Image.Image | None:
    """A JPEG that lacks only its last bytes. A decoder makes missing blocks flat, so the last block tells."""
    content = _content(picture)
    if not content.startswith(b"\xff\xd8"):
        return None
    with _opened(content + b"\xff\xd9") as image:
        last_block = np.asarray(image.convert("L"))[-(image.height % 8 or 8) :, -(image.width % 8 or 8) :]
        if image.info.get("progressive") or not np.ptp(last_block):
            return None
    return _decode(content + b"\xff\xd9", side, 0, 2)


def decode(picture: Encoded, side: int, *, white: float = 0, rules: int = 2) -> Image.Image:
    """At a size that is no smaller than `side`, if the picture is not."""
    try:
        image = _decode(picture, side, white, rules)
    except Unreadable as error:
        mended = _without_end_marker(picture, side) if rules > 1 and "truncated" in str(error) else None
        if mended is None:
            raise
        image = mended
    if rules > 1 and image.getcolors(1):
        raise Unreadable("it is one flat colour")
    return image
