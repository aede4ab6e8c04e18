"""Telling whether images are the same: one by one for leaks between splits, and as a whole for resuming."""

import hashlib
import os

import numpy as np

from upr import console
from upr.data.images import Frame
from upr.data.source import Source
from upr.errors import InputError
from upr.pixels import Pixels

_MAX_NAMED = 2_000_000
_STRAY_SHARE = 0.01  # Public data sets hold a few images twice.


def _digest(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")


def digests(pixels: Pixels) -> np.ndarray:
    """uint64 [N]: a digest of each image as a network gets it."""
    return np.array([_digest(image.data) for image in pixels.canvas], np.uint64)


def of_pixels(source: Source, frame: Frame) -> np.ndarray:
    return np.concatenate([digests(batch) for batch in source.batches(frame)])


def _of_names(source: Source) -> np.ndarray:
    names = map(source.name, range(len(source)))
    return np.array(
        [_digest(os.fsencode(n if n.startswith("tfds:") else os.path.abspath(n))) for n in names], np.uint64
    )


def marks(source: Source, frame: Frame) -> np.ndarray:
    """Digests to recognise these images by: their pixels if they are in memory, or else where they are stored."""
    if source.loaded:
        return of_pixels(source, frame)
    return _of_names(source) if len(source) <= _MAX_NAMED else np.zeros(0, np.uint64)


def held_out(source: Source, frame: Frame, trained: np.ndarray) -> Source:
    """`source` without stray copies of the images that `trained` marks. More than a few are refused."""
    seen = np.isin(of_pixels(source, frame), trained) | np.isin(_of_names(source), trained)
    if not seen.any():
        return source
    found = f"{seen.sum():,} of the {len(source):,} images in {source.spec}, such as {source.name(int(seen.argmax()))}"
    if seen.mean() > _STRAY_SHARE:
        raise InputError(f"The run trains on {found}; give held-out images that it never saw.")
    console.say(f"Left out {found}: the run trains on them.")
    return source.select(np.flatnonzero(~seen))


def fingerprint(source: Source, frame: Frame, *, labeled: bool) -> str:
    """A digest of the count, the labels, and the pixels: all of those in memory, or else of 256 images."""
    digest = hashlib.sha256(str(len(source)).encode())
    if labeled and source.labels is not None:
        digest.update(source.labels.astype("<i4").data)
    for batch in (source if source.loaded else source.sample(256)).batches(frame):
        digest.update(batch.canvas)
    return digest.hexdigest()
