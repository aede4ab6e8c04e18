"""Several sources, one after another, as one."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from upr.data.images import Frame, Picture, Pixels
from upr.data.source import Source
from upr.data.specs import SEPARATOR


@dataclasses.dataclass(frozen=True)
class JoinedReader:
    parts: Sequence[Source]

    def _split(self, rows: np.ndarray) -> Iterator[tuple[Source, np.ndarray, np.ndarray]]:
        """Each part, which of `rows` it has, and their positions in it."""
        for part in self.parts:
            own = np.flatnonzero((rows >= 0) & (rows < len(part)))
            yield part, own, rows[own]
            rows = rows - len(part)

    def fetch(self, rows: np.ndarray) -> list[Picture]:
        pictures: dict[int, Picture] = {}
        for part, own, index in self._split(rows):
            pictures.update(zip(own, part.reader.fetch(part.reader_rows(index)) if len(own) else (), strict=True))
        return [pictures[slot] for slot in range(len(rows))]

    def name(self, row: int) -> str:
        for part in self.parts[:-1]:
            if row < len(part):
                return part.name(row)
            row -= len(part)
        return self.parts[-1].name(row)

    def stamp(self, rows: np.ndarray) -> str | None:
        stamps = [part.reader.stamp(part.reader_rows(index)) for part, _, index in self._split(rows)]
        if not any(stamps):
            return None
        digest = hashlib.sha256(rows.tobytes())
        for part, stamp in zip(self.parts, stamps, strict=True):
            digest.update(stamp.encode() if stamp else part.sample(256).pixels(Frame(8)).canvas)
        return digest.hexdigest()


def _concatenated(arrays: Sequence[Any]) -> np.ndarray | None:
    return None if any(array is None for array in arrays) else np.concatenate(arrays)


def join(*parts: Source) -> Source:
    """Keeps what all parts have: pixels in memory, features, and labels if their classes are the same."""
    if len(parts) == 1:
        return parts[0]
    same = len({part.class_names for part in parts}) == 1
    loaded, cached = [part.loaded for part in parts if part.loaded], [part.cache for part in parts if part.cache]
    pixels = len(loaded) == len(parts) and Pixels(*map(np.concatenate, zip(*(p for _, p in loaded), strict=True)))
    bare = [dataclasses.replace(part, loaded=None, features=None) for part in parts]  # These copies may be freed.
    return Source(
        SEPARATOR.join(part.spec for part in parts),
        JoinedReader(bare),
        range(sum(map(len, parts))),
        labels=_concatenated([part.labels for part in parts]) if same else None,
        class_names=parts[0].class_names if same else (),
        cache=(cached[0][0], join(*(part.cache[1] if part.cache else part for part in bare))) if cached else None,
        loaded=(loaded[0][0], pixels) if pixels else None,
        features=_concatenated([part.features for part in parts]),
    )
