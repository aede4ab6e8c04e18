"""Uncompressed tars, read in place. Members are never extracted, so none can escape a folder."""

import dataclasses
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from upr import console
from upr.data.readers import folders, layout
from upr.data.source import Locate, Source
from upr.data.specs import Options
from upr.errors import InputError

MAX_MEMBER_BYTES = 2**30


@dataclasses.dataclass(frozen=True)
class SpanReader:
    """Byte ranges of large files: `spans` is int64 [N, 3], with a file's index, an offset and a length."""

    paths: Sequence[str]
    spans: np.ndarray
    names: Sequence[str] = ()

    def fetch(self, rows: np.ndarray) -> list[bytes]:
        return [
            np.fromfile(self.paths[file], np.uint8, size, offset=at).tobytes() for file, at, size in self.spans[rows]
        ]

    def name(self, row: int) -> str:
        return f"{self.paths[self.spans[row, 0]]}/{self.names[row]}"

    def stamp(self, rows: np.ndarray, locate: Locate) -> str:
        return folders.stamp_of(self.paths, rows, locate)


def _members(file: IO[bytes], *, nested: bool = False) -> Iterator[tuple[str, int, int]]:
    """Name, offset and size of each picture. A tar inside the tar, as in ImageNet's, counts as a folder."""
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if not member.isfile() or member.issparse() or any(map(layout.is_hidden, name.parts)):
                continue
            if name.suffix == ".tar" and not nested and (inner := archive.extractfile(member)):
                for below, offset, size in _members(inner, nested=True):
                    yield f"{name.stem}/{below}", member.offset_data + offset, size
            elif layout.is_picture(name.name):
                if member.size > MAX_MEMBER_BYTES:
                    raise InputError(f"{name} in a tar is over the limit of 1 GiB for a picture; take it out.")
                yield str(name), member.offset_data, member.size


def open_tars(origin: Path, paths: Sequence[str], options: Options) -> Source:
    """In a folder of tars each is a class. In a single tar, the first folder level that differs names the class."""
    spans, names = [], []
    for index, path in enumerate(console.progress(paths, desc="Indexing", unit=" tars", delay=2, leave=False)):
        try:
            with open(path, "rb") as file:
                members = sorted(_members(file))
        except InputError:
            raise
        except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
            raise InputError(f"{path} is damaged or compressed ({error}); give a whole, uncompressed tar.") from error
        names += [name for name, _, _ in members]
        spans.append(np.array([(index, offset, size) for _, offset, size in members], np.int64).reshape(-1, 3))
    reader = SpanReader(paths, np.concatenate(spans), names)
    source = Source(str(origin), reader, range(len(names)))
    if origin.is_dir():
        stems = [Path(path).stem for path in paths]
        return layout.with_classes(source, [stems[file] for file in reader.spans[:, 0]])
    return layout.by_folders(source, layout.without_wrapper(names), options)
