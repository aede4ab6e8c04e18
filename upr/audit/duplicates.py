"""Finding pool images that are copies of labeled or test images, even after resizing and recompression."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from upr import console
from upr.data import identity
from upr.data.datasets import Datasets
from upr.data.images import Frame
from upr.data.source import Source, prefetched, spans
from upr.pixels import Pixels

_LEAST_SIMILARITY = 0.85
_FREQUENCIES, _BLOCK, _GROUPS = 12, 8192, 16


class Duplicate(NamedTuple):
    pool_row: int
    split: str
    row: int
    similarity: float
    exact: bool


def describe(pixels: Pixels) -> np.ndarray:
    """Unit vectors [N, D] of the low frequencies of brightness, which resizing and JPEG leave alone.

    Each is weighted by its frequency. Otherwise the first few would decide, and all horizons would look alike.
    """
    count = min(_FREQUENCIES, pixels.canvas.shape[1])

    def cosines(extent: int) -> np.ndarray:
        return (
            np.cos(np.pi * np.arange(count)[:, None] * (np.arange(extent) + 0.5) / extent).astype(np.float32) / extent
        )

    spectra = np.zeros((len(pixels.length), count, count), np.float32)
    for length in np.unique(pixels.length):
        rows = pixels.length == length
        brightness = pixels.canvas[rows, :, :length] @ np.array([0.299, 0.587, 0.114], np.float32)
        spectra[rows] = cosines(brightness.shape[1]) @ brightness @ cosines(length).T
    spectra = np.where(pixels.tall[:, None, None], spectra.swapaxes(1, 2), spectra)
    vectors = (spectra * np.hypot(*np.indices((count, count), np.float32))).reshape(len(spectra), -1)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1.0)  # A blank image matches nothing.


def _nearest(queries: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nearest reference, its similarity, and about that of the fourth nearest. One block is in memory at a time."""
    best, by_group = np.zeros(len(queries), int), np.zeros((len(queries), _GROUPS), np.float32)
    for start in range(0, len(references), _BLOCK):
        block = queries @ references[start : start + _BLOCK].T
        found = block.argmax(axis=1)
        best = np.where(block[np.arange(len(block)), found] > by_group.max(axis=1), start + found, best)
        edges = np.unique(np.arange(_GROUPS) * block.shape[1] // _GROUPS)
        by_group[:, : len(edges)] = np.maximum(by_group[:, : len(edges)], np.maximum.reduceat(block, edges, axis=1))
    by_group.sort(axis=1)
    return best, by_group[:, -1], by_group[:, -4]


def _is_copy(similarity: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """A copy is far nearer to its original than to the rest. Where all images look alike, it must be nearer still."""
    distance, to_crowd = 1 - similarity, 1 - crowd
    allowed_fraction = np.maximum(0.1, 0.6 * to_crowd)  # Set on planted copies in CIFAR, and on Fashion-MNIST.
    return (similarity >= _LEAST_SIMILARITY) & (distance <= allowed_fraction * to_crowd)


def find(pool: Source, splits: Mapping[str, Source], frame: Frame) -> list[Duplicate]:
    """Streams the pool past the splits' images. Labels play no part."""
    described = [(describe(b), identity.digests(b)) for source in splits.values() for b in source.batches(frame)]
    references, digests = map(np.concatenate, zip(*described, strict=True))
    by_digest = {digest: index for index, digest in enumerate(digests.tolist())}
    names, starts = list(splits), np.cumsum([0, *map(len, splits.values())])

    def search(rows: np.ndarray) -> list[Duplicate]:
        batch = pool.read(rows, frame)
        best, similarity, crowd = _nearest(describe(batch), references)
        same = np.array([by_digest.get(digest, -1) for digest in identity.digests(batch).tolist()])
        exact = same >= 0
        best, shown = np.where(exact, same, best), np.where(exact, 1.0, np.minimum(similarity, 1.0))
        split = np.searchsorted(starts, best, side="right") - 1
        return [
            Duplicate(int(rows[i]), names[split[i]], int(best[i] - starts[split[i]]), float(shown[i]), bool(exact[i]))
            for i in np.flatnonzero(exact | _is_copy(similarity, crowd))
        ]

    parts = spans(len(pool), 256)
    bar = console.progress(prefetched(search, parts), total=len(parts), desc="Seeking duplicates", delay=3, leave=False)
    return [duplicate for part in bar for duplicate in part]


def of_labeled(pool: Source, data: Datasets) -> tuple[list[Duplicate], np.ndarray]:
    """The pool's copies of labeled images, and its other rows."""
    copies = find(pool, data.parts("train", "validation", "test"), data.frame)
    return copies, np.delete(np.arange(len(pool)), [copy.pool_row for copy in copies])
