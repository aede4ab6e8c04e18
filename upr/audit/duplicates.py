"""Finding pool images that are copies of labeled or test images, even after resizing, recompression or mirroring."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from upr import console, trees
from upr.data import identity, sketches
from upr.data.datasets import Datasets
from upr.data.images import Frame
from upr.data.sketch_index import Index
from upr.data.source import Source, spans

_SEARCHED_AT_ONCE = 8192


class Duplicate(NamedTuple):
    pool_row: int
    split: str
    row: int
    similarity: float
    exact: bool


def _described(source: Source, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Each image's sketch and hash."""
    return trees.concatenate((sketches.of(batch), identity.hashes_of(batch)) for batch in source.batches(frame))


def find(pool: Source, splits: Mapping[str, Source], frame: Frame) -> list[Duplicate]:
    """Streams the pool past the splits' images. Labels play no part."""
    references, hashes = trees.concatenate(_described(source, frame) for source in splits.values() if len(source))
    index, by_hash = Index(references), {value: row for row, value in enumerate(hashes.tolist())}
    names, starts = list(splits), np.cumsum([0, *map(len, splits.values())])

    def search(rows: np.ndarray) -> list[Duplicate]:
        queries, hashes = _described(pool.select(rows), frame)
        original, similarity = index.originals(queries)
        same = np.array([by_hash.get(value, -1) for value in hashes.tolist()])
        exact = same >= 0
        original, shown = np.where(exact, same, original), np.where(exact, 1.0, np.minimum(similarity, 1.0))
        split = np.searchsorted(starts, original, side="right") - 1
        row = original - starts[split]
        return [
            Duplicate(int(rows[i]), names[split[i]], int(row[i]), float(shown[i]), bool(exact[i]))
            for i in np.flatnonzero(original >= 0)
        ]

    bar = console.progress(spans(len(pool), _SEARCHED_AT_ONCE), desc="Seeking duplicates", delay=3, leave=False)
    return [duplicate for rows in bar for duplicate in search(rows)]


def of_labeled(pool: Source, data: Datasets) -> tuple[list[Duplicate], np.ndarray]:
    """The pool's copies of labeled images, and its other rows."""
    copies = find(pool, data.parts("train", "validation", "test"), data.frame)
    return copies, np.delete(np.arange(len(pool)), [copy.pool_row for copy in copies])
