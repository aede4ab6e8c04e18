"""Files that are whole or absent, whenever the process dies."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from upr.errors import InputError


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


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}); restore it from a copy.") from error


def check_format(path: Path, found: Any, supported: int) -> None:
    if found != supported:
        raise InputError(f"{path} has format {found}, and this upr reads format {supported}; upgrade upr.")


def as_text(cell: Any, guard: str = "'") -> Any:
    """A CSV cell that no spreadsheet takes for a formula."""
    return guard + cell if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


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
            raise InputError(f"Another process is writing to {folder}; wait for it, or use another folder.") from None
        yield
    finally:
        os.close(descriptor)
