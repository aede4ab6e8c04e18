"""The text that names a source. Nothing heavy is imported here, so that a wrong path is refused at once."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from upr.config import Data, choose
from upr.errors import InputError

SEPARATOR = " + "
_SLICED = re.compile(r"(.+)\[\s*(-?\d+%?)?\s*:\s*(-?\d+%?)?\s*\]", re.DOTALL)
_OPTION = re.compile(r"::(\w+)=")
LABELED = ("train", "validation", "test")
SCHEMES = ("tfds:", "digits:", "noise:")  # Each names a module of upr.data.readers, which has `open_SCHEME`.


def sliced(spec: str) -> re.Match[str] | None:
    """The source and the two ends of its `[a:b]`. A file whose own name ends that way has no slice."""
    return None if os.path.exists(spec) else _SLICED.fullmatch(spec)


def unsliced(spec: str) -> str:
    return match[1] if (match := sliced(spec)) else spec


class Options(NamedTuple):
    """What `SOURCE::NAME=VALUE` can say. docs/data.md describes each."""

    path: str | None = None
    label: str | None = None
    images: str | None = None
    split: str | None = None
    encoding: str | None = None
    level: int | None = None
    first: int | None = None


def place(spec: str) -> str:
    """A source without its options and its slice."""
    whole = unsliced(spec)
    return whole if os.path.exists(whole) else _OPTION.split(whole)[0]


def options(spec: str) -> Options:
    _, *words = _OPTION.split(unsliced(spec).removeprefix(place(spec)))
    given: dict[str, Any] = dict(zip(words[::2], words[1::2], strict=True))
    for name, value in given.items():
        choose(f"An option of {place(spec)}", name, Options._fields)
        if name in ("level", "first"):
            choose(f"::{name}", value, ("1", "2", "3") if name == "level" else ("0", "1"))
            given[name] = int(value)
    return Options(**given)


def with_option(spec: str, name: str, value: str) -> str:
    whole = unsliced(spec)
    return f"{whole}::{name}={value}{spec.removeprefix(whole)}"


def is_of_bytes(spec: str) -> bool:
    """Whether it surely has 8 bits and no splits. That spares opening a large array twice."""
    return spec.startswith(SCHEMES) or place(spec).lower().endswith((".npz", ".npy", ".bin"))


def may_have_splits(spec: str) -> bool:
    return len(parts(spec)) == 1 and not is_of_bytes(spec) and options(spec).split is None


def parts(spec: str) -> list[str]:
    is_one = SEPARATOR in place(spec) and os.path.exists(os.path.expanduser(place(spec)))
    return [spec] if is_one else spec.split(SEPARATOR)


def anchored(spec: str, locate: Callable[[str], str] = os.path.abspath) -> str:
    """A source that means the same from any working directory."""
    if len(found := parts(spec)) > 1:
        return SEPARATOR.join(anchored(part, locate) for part in found)
    if not spec or spec.startswith(SCHEMES):
        return spec
    path = place(spec)
    return locate(os.path.expanduser(path)) + spec.removeprefix(path)


def paths(*specs: str) -> list[str]:
    """The files and folders that sources name."""
    return [os.path.expanduser(place(part)) for spec in specs for part in parts(spec)]


def existing(spec: str) -> Path:
    path = Path(spec).expanduser()
    if not (spec and path.exists()):
        raise InputError(f"There is no file or folder {spec}; check the path.")
    return path


def check(*specs: str | None) -> None:
    """Refuses a source with a part that is not there. None stands for a flag that was not given."""
    for part in (part for spec in specs if spec for part in parts(spec)):
        if not part.startswith(SCHEMES):
            existing(place(part))
            options(part)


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
