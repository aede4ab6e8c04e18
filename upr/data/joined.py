"""Several sources, one after another, as one."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from upr import trees
from upr.data.images import Frame, Picture
from upr.data.source import Locate, Source, numbered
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

    def stamp(self, rows: np.ndarray, locate: Locate) -> str | None:
        stamps = [part.reader.stamp(part.reader_rows(index), locate) for part, _, index in self._split(rows)]
        if not any(stamps):
            return None
        digest = hashlib.sha256(rows.tobytes())
        for part, stamp in zip(self.parts, stamps, strict=True):
            digest.update(stamp.encode() if stamp else part.sample(256).pixels(Frame(8)).canvas)
        return digest.hexdigest()


def _with_labels(joined: Source, parts: Sequence[Source]) -> Source:
    """Classes are merged by name."""
    notes, doubts = tuple(note for part in parts for note in part.notes), [part.doubt for part in parts if part.doubt]
    doubts += [f"{part.spec} holds splits; add ::split= and one of them" for part in parts if part.splits]
    doubts += [f"{part.spec} has no labels; give it some, or leave it out" for part in parts if part.labels is None]
    if len({all(map(str.isdecimal, part.class_names)) for part in parts}) > 1:
        doubts.append("some parts number their classes and others name them; use names in all")
    joined = dataclasses.replace(joined, notes=notes, doubt="".join(doubts[:1]))
    if any(part.labels is None for part in parts):
        return joined
    names, labels = parts[0].class_names, [np.asarray(part.labels) for part in parts]
    if any(part.class_names != names for part in parts):
        _, names = numbered([name for part in parts for name in part.class_names])
        index = {name: label for label, name in enumerate(names)}
        tables = [np.array([*(index[name] for name in part.class_names), -1]) for part in parts]
        labels = [table[np.clip(own, -1, len(table) - 1)] for table, own in zip(tables, labels, strict=True)]
    first_numbers = {part.first_number for part in parts}
    first_number = first_numbers.pop() if len(first_numbers) == 1 else None
    return dataclasses.replace(joined, labels=np.concatenate(labels), class_names=names, first_number=first_number)


def join(*parts: Source) -> Source:
    """Keeps what all parts have: pixels in memory, hashes and labels."""
    if len(parts) == 1:
        return parts[0]
    bare = [dataclasses.replace(part, loaded=None) for part in parts]  # So that these pixels may be freed.
    joined = Source(SEPARATOR.join(part.spec for part in parts), JoinedReader(bare), range(sum(map(len, parts))))
    joined = _with_labels(joined, parts)
    if caches := [part.cache for part in parts if part.cache]:
        shrunk = join(*(part.cache[1] if part.cache else part for part in bare))
        joined = dataclasses.replace(joined, cache=(caches[0][0], shrunk))
    hashes = [part.hashes for part in parts if part.hashes is not None]
    if len(hashes) == len(parts):
        joined = dataclasses.replace(joined, hashes=np.concatenate(hashes))
    loaded = [part.loaded for part in parts if part.loaded]
    if len(loaded) == len(parts):
        joined = dataclasses.replace(joined, loaded=(loaded[0][0], trees.concatenate(pixels for _, pixels in loaded)))
    return joined
