"""The text that names a source. Nothing heavy is imported here, so that a wrong path is refused at once."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from upr.config import Config
from upr.errors import InputError

SEPARATOR = " + "
_SLICED = re.compile(r"(.+)\[\s*(-?\d+%?)?\s*:\s*(-?\d+%?)?\s*\]", re.DOTALL)
LABELED = ("train", "validation", "test")
_SCHEMES = ("tfds:", "digits:", "noise:")


def sliced(spec: str) -> re.Match[str] | None:
    """The source and the two ends of its `[a:b]`. A file whose own name ends that way has no slice."""
    return None if os.path.exists(spec) else _SLICED.fullmatch(spec)


def unsliced(spec: str) -> str:
    return match[1] if (match := sliced(spec)) else spec


def parts(spec: str) -> list[str]:
    return [spec] if os.path.exists(os.path.expanduser(unsliced(spec))) else spec.split(SEPARATOR)


def anchored(spec: str) -> str:
    """A source that means the same from any working directory."""
    if len(found := parts(spec)) > 1:
        return SEPARATOR.join(map(anchored, found))
    return spec if not spec or spec.startswith(_SCHEMES) else os.path.abspath(os.path.expanduser(spec))


def existing(spec: str) -> Path:
    path = Path(spec).expanduser()
    if not (spec and path.exists()):
        raise InputError(f"There is no file or folder {spec}; check the path.")
    return path


def check(*specs: str | None) -> None:
    """Refuses a source with a part that is not there. None stands for a flag that was not given."""
    for part in (part for spec in specs if spec for part in parts(spec)):
        if not part.startswith(_SCHEMES):
            existing(unsliced(part))


def fields(config: Config) -> list[str]:
    """The fields of `config.data` that a run reads."""
    wanted = [*LABELED, "unknown", *["universum"] * (config.prescription.share > 0)]
    return [name for name in wanted if getattr(config.data, name)]


@contextlib.contextmanager
def of_field(config: Config, name: str) -> Iterator[str]:
    """A field's source. An error within is given the field's name."""
    try:
        yield getattr(config.data, name)
    except InputError as error:
        raise InputError(f"data.{name}: {error} {config.note if name == 'universum' else ''}".strip()) from error


def check_fields(config: Config, names: Iterable[str]) -> None:
    for name in names:
        with of_field(config, name) as spec:
            check(spec)
