"""A source: numbered pictures, perhaps with labels, read a few rows at a time."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import grain
import numpy as np

from upr.data.decoding import Unreadable
from upr.data.images import Frame, Picture
from upr.errors import InputError
from upr.pixels import Pixels

type Locate = Callable[[str], str]  # From a path as it was spelled to the one that identifies the file.
_BATCH = 256


class Reader(Protocol):
    """Random access to one kind of storage. `fetch` is called from several threads."""

    def fetch(self, rows: np.ndarray) -> Sequence[Picture] | np.ndarray: ...

    def name(self, row: int) -> str:
        """What a person would call this picture."""

    def stamp(self, rows: np.ndarray, locate: Locate) -> str | None:
        """Changes when these pictures do. None if they need no decoding, so that a cache would gain nothing."""


def prefetched[T](function: Callable[[Any], T], items: Sequence[Any], *, ahead: int = 0) -> Iterator[T]:
    """`map` on grain's threads. Pillow and ArrayRecord release the GIL while they work."""
    threads = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 32)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=max(ahead, threads))
    iterator = iter(grain.MapDataset.source(items).map(function).to_iter_dataset(options))
    try:
        yield from iterator
    finally:
        iterator.close()


def spans(count: int, size: int) -> list[np.ndarray]:
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Some rows of a reader.

    Attributes:
        spec: the text that named it.
        rows: the reader's rows, in order. A range stays a range, since a pool may have 79 million.
        labels: for each of `rows`, an index into `class_names` or -1. None if there are no labels at all.
        cache: a frame, and the same images already shrunk to it.
        loaded: the frame and pixels of `rows`, once `in_memory` has read them.
        hashes: what `identity.image_hashes` returns, once that is known.
        splits: the names of its splits, if it holds several.
        notes: what its reader would have a person know, such as the columns that it used.
        doubt: why its labels are absent or may be misread, and the remedy. That matters only where they are needed.
        first_number: what labels count from if they are numbers for named classes. None if that is not known.
        left_out: how many images were taken out of it because a run trains on them.
    """

    spec: str
    reader: Reader
    rows: range | np.ndarray
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] = ()
    cache: tuple[Frame, Source] | None = None
    loaded: tuple[Frame, Pixels] | None = None
    hashes: np.ndarray | None = None
    splits: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    doubt: str = ""
    first_number: int | None = 0
    left_out: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    def reader_rows(self, index: np.ndarray) -> np.ndarray:
        rows = self.rows
        return rows.start + rows.step * index.astype(np.int64) if isinstance(rows, range) else rows[index]

    def name(self, index: int | np.integer) -> str:
        return self.reader.name(int(self.rows[index]))

    def select(self, index: slice | np.ndarray) -> Source:
        """The images at a slice or an array of positions."""
        if isinstance(index, np.ndarray) and len(index) == len(self) and np.array_equal(index, np.arange(len(self))):
            index = slice(None)  # Which copies no pixels.
        return dataclasses.replace(
            self,
            rows=self.rows[index] if isinstance(index, slice) else self.reader_rows(index),
            labels=None if self.labels is None else self.labels[index],
            cache=self.cache and (self.cache[0], self.cache[1].select(index)),
            loaded=self.loaded and (self.loaded[0], self.loaded[1].take(index)),
            hashes=None if self.hashes is None else self.hashes[index],
        )

    def try_read(self, index: np.ndarray, frame: Frame) -> tuple[Pixels, dict[int, str]]:
        """The images, and for each position that stays blank, why it could not be read."""
        if self.loaded and self.loaded[0] == frame:
            return self.loaded[1].take(index), {}
        if self.cache and self.cache[0] == frame:
            return self.cache[1].try_read(index, frame)
        pictures, pixels, errors = self.reader.fetch(self.reader_rows(index)), frame.blank(len(index)), {}
        if isinstance(pictures, np.ndarray) and pictures.shape[1:] == (frame.side, frame.side, 3):
            pixels.canvas[:, :, : frame.side] = pictures
            return pixels, {}
        for slot, picture in enumerate(pictures):
            try:
                image = frame.fit(picture)
            except Unreadable as error:
                errors[int(index[slot])] = str(error)
                continue
            pixels.tall[slot], pixels.length[slot] = image.shape[0] > image.shape[1], max(image.shape[:2])
            pixels.canvas[slot, :, : pixels.length[slot]] = image.swapaxes(0, 1) if pixels.tall[slot] else image
        return pixels, errors

    def read(self, index: np.ndarray, frame: Frame) -> Pixels:
        pixels, errors = self.try_read(index, frame)
        if errors:
            position = min(errors)
            raise InputError(
                f"Cannot read {self.name(position)}: {errors[position]}. `upr prepare` leaves such files out."
            )
        return pixels

    def batches(self, frame: Frame) -> Iterator[Pixels]:
        return prefetched(lambda index: self.read(index, frame), spans(len(self), _BATCH))

    def pixels(self, frame: Frame) -> Pixels:
        """All the images."""
        if self.loaded and self.loaded[0] == frame:
            return self.loaded[1]
        pixels = frame.blank(len(self))
        for start, batch in zip(range(0, len(self), _BATCH), self.batches(frame), strict=True):
            pixels.put(slice(start, start + _BATCH), batch)
        return pixels

    def in_memory(self, frame: Frame) -> Source:
        return dataclasses.replace(self, loaded=(frame, self.pixels(frame)))

    def sample_rows(self, count: int) -> np.ndarray:
        """The positions of at most `count` images, one from each stretch of the source.

        Stored fingerprints rest on the choice, so it comes from the generator whose stream NumPy never changes.
        """
        count = min(count, len(self))
        edges = np.arange(count + 1) * len(self) // count
        return edges[:-1] + (np.random.RandomState(0).random_sample(count) * np.diff(edges)).astype(int)

    def sample(self, count: int) -> Source:
        return self if len(self) <= count else self.select(self.sample_rows(count))


def numbered(names: Sequence[str | None]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Labels and class names, from each image's class name or None. Names in digits are sorted by value."""
    classes = sorted(
        {name for name in names if name is not None}, key=lambda name: (name.isdecimal() * len(name), name)
    )
    index: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    return np.array([index.get(name, -1) for name in names], np.int32), tuple(classes)
