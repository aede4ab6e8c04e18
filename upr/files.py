"""Files that are whole or absent, whenever the process dies."""

import contextlib
import csv
import fcntl
import itertools
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import charset_normalizer

from upr.errors import Busy, InputError

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def cache_folder() -> Path:
    """Where compiled programs and shrunken images are kept. It is safe to delete between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "upr"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block succeeds."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial.{path.name}")
    try:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


@contextlib.contextmanager
def stored(path: Path) -> Iterator[None]:
    """Around the reading of a file that upr wrote: if it is not as it was written, that is said in one line."""
    try:
        yield
    except InputError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        RecursionError,
        BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{path} is damaged ({error!r:.200}); restore it from a copy, or use a new folder.") from error


def read_json(path: Path) -> Any:
    with stored(path):
        return json.loads(path.read_bytes())


def as_text(cell: Any, guard: str = "'") -> Any:
    """A CSV cell that no spreadsheet takes for a formula."""
    return guard + cell if isinstance(cell, str) and cell.startswith(_FORMULA) else cell


def from_text(cell: str) -> str:
    return cell[1:] if as_text(cell[1:]) == cell != cell[1:] else cell


def dump_csv(path: Path, headers: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """In a column named path, ./ keeps a name both text and a path."""
    guards = ["./" if header == "path" else "'" for header in headers]
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        csv.writer(file).writerows(map(as_text, row, guards) for row in itertools.chain([headers], rows))


def write_csv(path: Path, headers: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with replacing(path) as temporary:
        dump_csv(temporary, headers, rows)


def read_text(path: Path) -> str:
    """Text as editors and spreadsheets save it."""
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if text is None:
        raise InputError(f"{path} is not text in a known encoding; save it as UTF-8.")
    return str(text).removeprefix("\ufeff")


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keeps other processes from writing to a folder. The lock dies with the process and leaves no file."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise Busy(f"Another process is writing to {folder}; wait for it, or use another folder.") from None
        yield
    finally:
        os.close(descriptor)
