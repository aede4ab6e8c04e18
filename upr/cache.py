"""The cache folder and its bound. Each entry is a file or a folder, two levels down."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

import filelock

DATA = ("images", "features", "hashes", "labels")  # Bounded together, by data.cache_gib.
COMPILED, COMPILED_GIB = "compiled", 2.0
_USERS = ".users"


def folder(kind: str) -> Path:
    """It is safe to delete between commands."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "upr" / kind


def _is_in_use(entry: Path) -> bool:
    for path in (entry / _USERS).glob("*"):
        try:
            with filelock.FileLock(path, blocking=False):
                path.unlink(missing_ok=True)
        except filelock.Timeout:
            return True
    return False


def use(entry: Path) -> filelock.BaseFileLock:
    """Keeps an entry from being trimmed, for as long as the result is referred to."""
    _is_in_use(entry)  # Clears what earlier users left.
    lease = filelock.FileLock(entry / _USERS / uuid.uuid4().hex, thread_local=False)
    lease.acquire()
    os.utime(entry)
    return lease


def trim(kinds: tuple[str, ...], gib: float) -> None:
    """Deletes the entries that were used longest ago, until the rest fit or are all in use."""
    entries = []
    for entry in (entry for kind in kinds for entry in folder(kind).glob("[!.]*")):
        with contextlib.suppress(FileNotFoundError):  # Another process may be trimming too.
            status = entry.stat()
            if entry.is_dir():
                entries.append((status.st_mtime, sum(path.stat().st_size for path in entry.rglob("*")), entry))
            else:
                entries.append((max(status.st_mtime, status.st_atime), status.st_size, entry))
    excess = sum(size for _, size, _ in entries) - gib * 2**30
    for _, size, entry in sorted(entries):
        if excess <= 0:
            break
        if not entry.is_dir():
            entry.unlink(missing_ok=True)
        elif _is_in_use(entry):
            continue
        shutil.rmtree(entry, ignore_errors=True)
        excess -= size
