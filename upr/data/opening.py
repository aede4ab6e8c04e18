"""From the text that names a source to its pictures. A new kind of source is a reader and a line here."""

import dataclasses
import importlib
import os
from collections.abc import Callable
from pathlib import Path

from upr.data import joined, prepared, specs
from upr.data.readers import arrays, folders, lists, tars
from upr.data.source import Source
from upr.errors import InputError

_BY_SUFFIX: dict[str, Callable[[Path], Source]] = {
    ".npz": arrays.open_npz,
    ".npy": arrays.open_npy,
    ".bin": arrays.open_bin,
    ".csv": lists.open_list,
    ".tsv": lists.open_list,
    ".txt": lists.open_list,
    ".tar": lambda path: tars.open_tars(path, [str(path)]),
}


def _open_folder(folder: Path) -> Source:
    if (folder / prepared.MANIFEST).exists():
        return prepared.open_prepared(folder)
    paths = list(folders.walk(str(folder)))
    if paths and all(path.endswith(".tar") for path in paths):
        return tars.open_tars(folder, paths)
    return folders.open_folder(folder, paths)


def _open_whole(spec: str) -> Source:
    scheme, _, rest = spec.partition(":")
    if spec.startswith(specs.SCHEMES) and rest:  # Some of these are slow imports, which other sources do not pay for.
        return getattr(importlib.import_module(f"upr.data.readers.{scheme}"), f"open_{scheme}")(rest)
    path = specs.existing(spec)
    if path.is_dir():
        return _open_folder(path)
    if opener := _BY_SUFFIX.get(path.suffix.lower()):
        return opener(path)
    return folders.from_files(spec, [str(path)])


def is_picture_file(spec: str) -> bool:
    """Whether a source is one picture, as opposed to a folder, a list or an array of them."""
    return os.path.isfile(spec) and Path(spec).suffix.lower() not in _BY_SUFFIX


def _row(end: str | None, count: int) -> int | None:
    """An end of a slice: absent, a number or a percentage."""
    if end is None:
        return None
    return round(count * int(end[:-1]) / 100) if end.endswith("%") else int(end)


def open_source(spec: str | os.PathLike[str]) -> Source:
    """Any source of docs/data.md, with an optional `[a:b]` after it, or several with ` + ` between them."""
    spec = os.fspath(spec)
    if len(parts := specs.parts(spec)) > 1:
        return joined.join(*map(open_source, parts))
    match = specs.sliced(spec)
    source = whole = _open_whole(match[1] if match else spec)
    if match:
        source = whole.select(slice(_row(match[2], len(whole)), _row(match[3], len(whole))))
    if not len(source):
        remedy = f"the slice must fall within its {len(whole)}" if len(whole) else "check the path"
        raise InputError(f"{spec} holds no images; {remedy}.")
    return dataclasses.replace(source, spec=spec)
