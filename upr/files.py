"""Files that are whole or absent, whenever the process dies."""

import codecs
import contextlib
import csv
import itertools
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from upr.errors import Busy, InputError

PARTIAL = ".partial."  # How the name of a file begins while it is written.
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def local_path(place: str | os.PathLike[str]) -> Path:
    """A place to write to. `pathlib` would turn the address of a bucket into a local folder."""
    if re.match(r"\w\w+:/", os.fspath(place)):
        raise InputError(
            f"{place} is not a local path, and upr cannot write to buckets; give a folder on a local disk or on a "
            "mount that can rename folders, such as NFS."
        )
    return Path(place).expanduser()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block succeeds."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}{path.suffix}")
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


def write_array(path: Path, array: Any) -> None:
    import numpy as np

    with replacing(path) as temporary:
        np.save(temporary, array)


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
        csv.writer(file).writerows(map(as_text, row, guards, strict=True) for row in itertools.chain([headers], rows))


def write_csv(path: Path, headers: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with replacing(path) as temporary:
        dump_csv(temporary, headers, rows)


def read_text(path: Path, encoding: str | None = None) -> str:
    """UTF-8; UTF-16 with its mark; or Windows-1252, if that gives only accented letters within Latin words."""
    content = path.read_bytes()
    encoding = encoding or ("utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None)
    try:
        return content.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError, LookupError:
        text = content.decode("cp1252", errors="replace")
    words = [word for word in re.findall(r"[a-zA-Z\x80-\uffff]+", text) if not word.isascii()]
    are_latin = (
        word.isalpha() and re.search("[a-zA-Z]", word) and not re.search("[^a-zA-Z]{3}", word) for word in words
    )
    if encoding or not all(are_latin):
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text; save it as UTF-8, or add ::encoding= and its own.")
    return text


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keeps other processes, on any host, from writing to a folder. The lock dies with the process."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock", blocking=wait).acquire()
    except filelock.Timeout:
        raise Busy(f"Another process is writing to {folder}; wait for it, or use another folder.") from None
    with held:
        yield
