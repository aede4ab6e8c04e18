"""Finding pool images that are copies of labeled or test images, even after resizing, recompression or mirroring."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from upr import console
from upr.data import identity, sketches
from upr.data.datasets import Datasets
from upr.data.images import Frame
from upr.data.source import Source, prefetched, spans


class Duplicate(NamedTuple):
    pool_row: int
    split: str
    row: int
    similarity: float
    exact: bool


def find(pool: Source, splits: Mapping[str, Source], frame: Frame) -> list[Duplicate]:
    """Streams the pool past the splits' images. Labels play no part."""
    described = [(sketches.of(b), identity.hashes_of(b)) for source in splits.values() for b in source.batches(frame)]
    references, digests = map(np.concatenate, zip(*described, strict=True))
    by_digest = {digest: index for index, digest in enumerate(digests.tolist())}
    names, starts = list(splits), np.cumsum([0, *map(len, splits.values())])

    def search(rows: np.ndarray) -> list[Duplicate]:
        batch = pool.read(rows, frame)
        best, similarity, is_copy = sketches.match(sketches.of(batch), references)
        same = np.array([by_digest.get(digest, -1) for digest in identity.hashes_of(batch).tolist()])
        exact = same >= 0
        best, shown = np.where(exact, same, best), np.where(exact, 1.0, np.minimum(similarity, 1.0))
        split = np.searchsorted(starts, best, side="right") - 1
        return [
            Duplicate(int(rows[i]), names[split[i]], int(best[i] - starts[split[i]]), float(shown[i]), bool(exact[i]))
            for i in np.flatnonzero(exact | is_copy)
        ]

    parts = spans(len(pool), 256)
    bar = console.progress(prefetched(search, parts), total=len(parts), desc="Seeking duplicates", delay=3, leave=False)
    return [duplicate for part in bar for duplicate in part]


def of_labeled(pool: Source, data: Datasets) -> tuple[list[Duplicate], np.ndarray]:
    """The pool's copies of labeled images, and its other rows."""
    copies = find(pool, data.parts("train", "validation", "test"), data.frame)
    return copies, np.delete(np.arange(len(pool)), [copy.pool_row for copy in copies])
