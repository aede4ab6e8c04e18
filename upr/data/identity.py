"""Telling whether images are the same: one by one for leaks between splits, and as a whole for resuming."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from upr import cache, console, files
from upr.data import sketches
from upr.data.images import Frame
from upr.data.source import Source, prefetched, spans
from upr.errors import InputError
from upr.pixels import Pixels, as_index

MOST_HASHED = 2_000_000  # Of a pool.
_MOST_SKETCHED = 200_000
_USUAL_NEAR_COPIES = 0.05  # Public data sets have up to about this many, and their published figures include them.
_CHANCE_NEAR_COPIES, _RESAVED = 10, 0.985  # Simple pictures, such as drawings, can be nearly alike by chance.
_MOST_COPIES, _MOST_WITH_NEAR_COPIES = 0.1, 0.5


def _hash(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")


def hashes_of(pixels: Pixels) -> np.ndarray:
    """uint64 [N]: of each image as a network gets it."""
    return np.array([_hash(np.ascontiguousarray(image).data) for image in pixels.canvas], np.uint64)


def _mirrored(pixels: Pixels) -> Pixels:
    canvas = pixels.canvas.copy()
    canvas[pixels.tall] = canvas[pixels.tall, ::-1]
    for length in np.unique(pixels.length[~pixels.tall]):
        rows = as_index((pixels.length == length) & ~pixels.tall)
        for channel in range(3):  # NumPy is five times as slow at moving three bytes at a time.
            canvas[rows, :, :length, channel] = pixels.canvas[rows, :, length - 1 :: -1, channel]
    return pixels._replace(canvas=canvas)


def image_hashes(source: Source, frame: Frame) -> np.ndarray:
    """uint64 [N, 2]: of each image, and of its mirror image."""
    if source.hashes is not None:
        return source.hashes

    def of_rows(rows: np.ndarray) -> np.ndarray:
        pixels = source.read(rows, frame)
        return np.stack([hashes_of(pixels), hashes_of(_mirrored(pixels))], axis=1)

    batches = spans(len(source), 256)
    found = prefetched(of_rows, batches)
    return np.concatenate(list(console.progress(found, total=len(batches), desc="Hashing", delay=3, leave=False)))


def with_hashes(source: Source, frame: Frame) -> Source:
    """Those of a large source of pictures are kept for the next time."""
    stamp = None if source.loaded else source.reader.stamp(source.reader_rows(np.arange(len(source))), os.path.realpath)
    if not stamp:
        return dataclasses.replace(source, hashes=image_hashes(source, frame))
    path = cache.folder("hashes") / f"{_hash(repr((stamp, frame)).encode()):x}.npy"
    if not path.exists():
        files.write_array(path, image_hashes(source, frame))
    return dataclasses.replace(source, hashes=np.load(path))


def copy_groups(source: Source, frame: Frame) -> np.ndarray:
    """A number for each image, which its exact copies and their mirror images share."""
    return image_hashes(source, frame).min(axis=1)


def _name_hashes(source: Source) -> np.ndarray:
    """Releases up to 0.2 knew the images of a large source by these."""
    names = (
        name if name.startswith("tfds:") else os.path.abspath(name) for name in map(source.name, range(len(source)))
    )
    return np.array([_hash(os.fsencode(name)) for name in names], np.uint64)


def _sketches(source: Source, frame: Frame) -> np.ndarray:
    sample = source.sample(_MOST_SKETCHED)

    def of_rows(rows: np.ndarray) -> np.ndarray:
        return np.round(127 * sketches.of(sample.read(rows, frame))).astype(np.int8)

    return np.concatenate(list(prefetched(of_rows, spans(len(sample), 256))))


class Seen(NamedTuple):
    """The images that a run trains on: the hashes of all, and int8 sketches of the labeled ones."""

    frame: Frame
    hashes: np.ndarray
    sketches: np.ndarray
    by_name: bool = False

    @classmethod
    def of(cls, frame: Frame, labeled: Source) -> Seen:
        return cls(frame, image_hashes(labeled, frame)[:, 0], _sketches(labeled, frame))

    def with_hashes_of(self, sources: Sequence[Source]) -> Seen:
        hashes = [image_hashes(source, self.frame)[:, 0] for source in sources if len(source) <= MOST_HASHED]
        return self._replace(hashes=np.concatenate([self.hashes, *hashes]))

    def _near_copies(self, source: Source) -> np.ndarray:
        references = self.sketches / np.maximum(np.linalg.norm(self.sketches, axis=(1, 2), keepdims=True), 127).astype(
            "f4"
        )

        def among(rows: np.ndarray) -> np.ndarray:
            _, similarity, is_copy = sketches.match(sketches.of(source.read(rows, self.frame)), references)
            return is_copy & (similarity >= _RESAVED)

        sample = source.sample_rows(500)
        by_chance = min(_USUAL_NEAR_COPIES * len(sample) + _CHANCE_NEAR_COPIES, len(sample) / 2)
        if not len(references) or among(sample).sum() <= by_chance:
            return np.zeros(len(source), bool)
        return np.concatenate(list(prefetched(among, spans(len(source), 256))))

    def unseen(self, source: Source, *, own_split: bool = False) -> Source:
        """`source` without the images that were trained on. Many are refused, unless upr itself split them off."""
        exact = np.isin(image_hashes(source, self.frame), self.hashes).any(axis=1)
        if self.by_name:
            exact |= np.isin(_name_hashes(source), self.hashes)
        seen = exact | self._near_copies(source)
        if not seen.any():
            return source
        found = f"{seen.sum():,} of the {len(source):,} images in {source.spec}, such as {source.name(seen.argmax())}"
        too_many = exact.mean() > _MOST_COPIES or seen.mean() > _MOST_WITH_NEAR_COPIES
        if seen.all() or (too_many and not own_split):
            raise InputError(f"The run trains on {found}, or on copies of them; give images that it never saw.")
        console.say(f"Left out {found}: the run trains on them, or on copies of them.")
        return dataclasses.replace(source.select(np.flatnonzero(~seen)), left_out=source.left_out + int(seen.sum()))


def fingerprint(source: Source, frame: Frame, *, labeled: bool) -> str:
    """A hash of the count, the labels, and the pixels: all of those in memory, or else of 256 images."""
    digest = hashlib.sha256(str(len(source)).encode())
    if labeled and source.labels is not None:
        digest.update(source.labels.astype("<i4").data)
    for batch in (source if source.loaded else source.sample(256)).batches(frame):
        digest.update(batch.canvas)
    return digest.hexdigest()
