"""Image files, one by one or in folders. The first folder level below the source names the class."""

import dataclasses
import hashlib
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from upr.data.source import Locate, Source, numbered

# Extensions are often wrong, so every file counts as a picture unless it is of a kind that lies beside pictures.
_COMPANIONS = (
    ".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".md", ".html", ".pdf", ".py", ".ipynb",
    ".db", ".ini", ".xmp", ".aae", ".mov", ".mp4", ".zip", ".xlsx", ".docx", ".jax", ".onnx",
)  # fmt: skip
# A folder with one of these was made by upr or by Python, and its pictures are no one's data.
_MADE_BY_PROGRAMS = {"run.json", "sweep.json", "audit.html", "runs.csv", "prepared.json", "pyvenv.cfg"}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def is_picture(name: str) -> bool:
    return not (is_hidden(name) or name.lower().endswith(_COMPANIONS))


def class_name(text: str) -> str:
    """macOS writes an accent as a separate character, and other systems do not; both name the same class."""
    return unicodedata.normalize("NFC", text)


def stamp_of(paths: Iterable[str], rows: np.ndarray, locate: Locate) -> str:
    """A digest of which rows are meant, and of the names, sizes and times of the files that hold them."""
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


def from_files(spec: str, paths: Sequence[str], classes: Sequence[str | None] = ()) -> Source:
    labels, names = numbered([name and class_name(name) for name in classes])
    return Source(spec, FileReader(paths), range(len(paths)), labels if names else None, names)


def walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Pictures below a folder, sorted. Links are followed, except those that lead back up."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as entries:
        ordered = sorted(entries, key=lambda entry: entry.name)
    if above and any(entry.name in _MADE_BY_PROGRAMS for entry in ordered):
        return
    for entry in ordered:
        if entry.is_dir():
            if not is_hidden(entry.name):
                yield from walk(entry.path, (*above, real))
        elif is_picture(entry.name) and (entry.is_file() or not os.path.exists(entry.path)):  # A pipe would block.
            yield entry.path


def open_folder(folder: Path, paths: Sequence[str]) -> Source:
    start = len(os.path.join(folder, ""))
    parts = (path[start:].partition(os.sep) for path in paths)
    return from_files(str(folder), paths, [first if rest else None for first, _, rest in parts])
