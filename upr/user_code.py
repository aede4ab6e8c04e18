"""Names that stand for code: an entry of a table, or `FILE.py:NAME`."""

import ast
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from upr.errors import InputError


def split(name: str) -> tuple[Path, str] | None:
    """The file and the name within it, if `name` has that form."""
    file, _, inner = name.rpartition(":")
    return (Path(file).expanduser(), inner) if file.endswith(".py") else None


def load(path: Path, name: str) -> Any:
    """Runs a Python file, and returns what it defines as `name`."""
    if not path.is_file():
        raise InputError(f"There is no file {path}; check the path.")
    try:
        defined = runpy.run_path(str(path))
    except Exception as error:
        raise InputError(f"Running {path} raised {error!r}; mend that file.") from error
    if name not in defined:
        raise InputError(f"{path} does not define {name}; check the name.")
    return defined[name]


def lookup(what: str, name: str, table: Mapping[str, Any]) -> Any:
    if found := split(name):
        return load(*found)
    if name not in table:
        raise InputError(
            f"{what} is {name!r}; choose one of {', '.join(table)}, give FILE.py:NAME, or first run the code that "
            "adds it."
        )
    return table[name]


def is_same(one: Path, other: Path) -> bool:
    """Whether two files differ in nothing but comments and layout."""
    return ast.dump(ast.parse(one.read_bytes())) == ast.dump(ast.parse(other.read_bytes()))
