"""The text that names a source. Nothing heavy is imported here, so that a wrong path is refused at once."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from upr.config import Data
from upr.errors import InputError

SEPARATOR = " + "
_SLICED = re.compile(r"(.+)\[\s*(-?\d+%?)?\s*:\s*(-?\d+%?)?\s*\]", re.DOTALL)
LABELED = ("train", "validation", "test")
SCHEMES = ("tfds:", "digits:", "noise:")  # Each names a module of upr.data.readers, which has `open_SCHEME`.


def sliced(spec: str) -> re.Match[str] | None:
    """The source and the two ends of its `[a:b]`. A file whose own name ends that way has no slice."""
    return None if os.path.exists(spec) else _SLICED.fullmatch(spec)


def unsliced(spec: str) -> str:
    return match[1] if (match := sliced(spec)) else spec


def parts(spec: str) -> list[str]:
    return [spec] if os.path.exists(os.path.expanduser(unsliced(spec))) else spec.split(SEPARATOR)


def anchored(spec: str, locate: Callable[[str], str] = os.path.abspath) -> str:
    """A source that means the same from any working directory."""
    if len(found := parts(spec)) > 1:
        return SEPARATOR.join(anchored(part, locate) for part in found)
    if not spec or spec.startswith(SCHEMES):
        return spec
    path = unsliced(spec)
    return locate(os.path.expanduser(path)) + spec.removeprefix(path)


def paths(*specs: str) -> list[str]:
    """The files and folders that sources name."""
    return [os.path.expanduser(unsliced(part)) for spec in specs for part in parts(spec)]


def existing(spec: str) -> Path:
    path = Path(spec).expanduser()
    if not (spec and path.exists()):
        raise InputError(f"There is no file or folder {spec}; check the path.")
    return path


def check(*specs: str | None) -> None:
    """Refuses a source with a part that is not there. None stands for a flag that was not given."""
    for part in (part for spec in specs if spec for part in parts(spec)):
        if not part.startswith(SCHEMES):
            existing(unsliced(part))


def fields(data: Data, *, with_pool: bool) -> dict[str, str]:
    """The sources that a run reads, by field."""
    names = (*LABELED, "unknown", "universum") if with_pool else (*LABELED, "unknown")
    return {name: getattr(data, name) for name in names if getattr(data, name)}


@contextlib.contextmanager
def in_field(name: str, note: str) -> Iterator[None]:
    """An error within is given the field's name, and the pool's also the config's note."""
    try:
        yield
    except InputError as error:
        raise InputError(f"data.{name}: {error} {note if name == 'universum' else ''}".strip()) from error


def check_fields(data: Data, *, with_pool: bool, note: str = "") -> None:
    for name, spec in fields(data, with_pool=with_pool).items():
        with in_field(name, note):
            check(spec)
