"""Image files, one by one or in folders."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from upr.data.readers import layout
from upr.data.source import Locate, Source
from upr.data.specs import Options

# A folder with one of these was made by upr or by Python, and its pictures are no one's data.
_MADE_BY_PROGRAMS = {"run.json", "sweep.json", "audit.html", "runs.csv", "prepared.json", "pyvenv.cfg"}


def stamp_of(paths: Iterable[str], rows: np.ndarray, locate: Locate) -> str:
    """A hash of which rows are meant, and of the names, sizes and times of the files that hold them."""
    digest = hashlib.sha256(rows.tobytes())
    for path in paths:
        status = os.stat(path) if os.path.exists(path) else None
        digest.update(repr((locate(path), status and (status.st_size, status.st_ctime_ns))).encode())
    return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class FileReader:
    paths: Sequence[str]

    def fetch(self, rows: np.ndarray) -> list[Path]:
        return [Path(self.paths[row]) for row in rows]

    def name(self, row: int) -> str:
        return self.paths[row]

    def stamp(self, rows: np.ndarray, locate: Locate) -> str:
        return stamp_of((self.paths[row] for row in rows), rows, locate)

    def file_stamps(self, rows: np.ndarray) -> np.ndarray:
        """One for each file, whatever its row is."""
        return np.array([stamp_of([self.paths[row]], rows[:0], os.path.realpath)[:16] for row in rows], "S16")


def from_files(spec: str, paths: Sequence[str]) -> Source:
    return Source(spec, FileReader(paths), range(len(paths)))


def walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files below a folder, sorted; and each empty folder, with a slash at its end.

    Links are followed, except those that lead back up.
    """
    real = os.path.realpath(folder)
    with os.scandir(folder) as entries:
        visible = sorted((entry for entry in entries if not layout.is_hidden(entry.name)), key=lambda entry: entry.name)
    if real in above or (above and any(entry.name in _MADE_BY_PROGRAMS for entry in visible)):
        return
    if above and not visible:
        yield os.path.join(folder, "")
    for entry in visible:
        if entry.is_dir():
            yield from walk(entry.path, (*above, real))
        elif entry.is_file() or not os.path.exists(entry.path):  # A pipe would block.
            yield entry.path


def open_folder(folder: Path, paths: Sequence[str], options: Options) -> Source:
    start = len(os.path.join(folder, ""))
    return layout.by_folders(from_files(str(folder), paths), [path[start:] for path in paths], options)
