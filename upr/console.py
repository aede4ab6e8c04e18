"""What a person sees while a command works. It goes to standard error; results go to standard output."""

import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

import tqdm


def _is_quiet() -> bool:
    """True on every host of a job but the first, whoever started the job."""
    jax = sys.modules.get("jax")
    return bool(jax and jax.distributed.is_initialized() and jax.process_index())


def printable(text: str) -> str:
    """A file's name may hold line breaks and escape codes, which a terminal would obey."""
    return "".join(c if unicodedata.category(c) not in ("Cc", "Cs") else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    if not _is_quiet():
        tqdm.tqdm.write(printable(message), file=sys.stderr)


def progress(items: Iterable[Any] | None = None, **options: Any) -> tqdm.tqdm:
    """A bar with rate and time left. Into a file or a pipe it writes seldom."""
    interval = 0.2 if sys.stderr.isatty() else 30.0
    return tqdm.tqdm(
        items, disable=_is_quiet(), dynamic_ncols=True, mininterval=interval, maxinterval=interval * 50, **options
    )


def table(rows: Iterable[Iterable[Any]], headers: Iterable[str] = (), **options: Any) -> str:
    """Aligned text. Cells are shown as they are: a class named 007 stays 007."""
    import tabulate

    return tabulate.tabulate(rows, headers=list(headers), disable_numparse=True, **options)
